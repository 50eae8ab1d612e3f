//! The table row for one copy: one app on one cluster.

use flotilla_crds::{ClusterRow, State, WebAppStatus};
use serde::Serialize;

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CopyRow {
    #[serde(flatten)]
    pub status: ClusterRow,
    /// `status.clusters` has room for only some clusters, and this one appears only in the grouped lists. Its message
    /// may then be that of another cluster in its group, and its ready replicas are unknown unless it is Ready.
    from_group: bool,
}

impl CopyRow {
    pub fn new(app_status: &WebAppStatus, status: ClusterRow) -> Self {
        let from_group = app_status.clusters.iter().all(|listed| listed.name != status.name);
        Self { status, from_group }
    }

    /// Returns a row for each of the app's clusters, worst first.
    pub fn all(app_status: &WebAppStatus) -> impl Iterator<Item = Self> {
        app_status.all_rows().into_iter().map(|status| Self::new(app_status, status))
    }

    /// Formats the ready and the desired replicas, as in `2/3` or `?/3`.
    pub fn replicas(&self) -> String {
        let ClusterRow { state, ready_replicas, replicas, .. } = self.status;
        let is_ready_count_known = !self.from_group || state == State::Ready;
        if is_ready_count_known { format!("{ready_replicas}/{replicas}") } else { format!("?/{replicas}") }
    }

    /// Returns the copy's message, or its addresses if it has no message.
    pub fn detail(&self) -> String {
        match self.status.message.as_str() {
            "" => self.status.addresses.join(","),
            message if self.from_group => format!("such as: {message}"),
            message => message.into(),
        }
    }
}
