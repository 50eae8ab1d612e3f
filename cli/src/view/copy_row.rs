//! The table row for one copy: one app on one cluster.

use std::fmt;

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
    /// `None` unless the copy is assigned an autoscaler.
    pub autoscaler: Option<AutoscalerUse>,
}

/// Returns whether the cluster has anything of the app. One that waits for its first revision has not.
pub fn has_copy(row: &ClusterRow) -> bool {
    row.revision.is_some() || row.image.is_some()
}

/// One cluster's share of an autoscaled app, and how much of it is in use.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AutoscalerUse {
    min_replicas: i32,
    pub max_replicas: i32,
    /// What the autoscaler has chosen. `None` if the cluster is unreachable, or is not in `status.clusters`.
    pub replicas: Option<i32>,
    /// It is known to want more than `max_replicas`.
    pub at_bound: bool,
}

impl fmt::Display for AutoscalerUse {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let replicas = self.replicas.map_or("?".into(), |replicas| replicas.to_string());
        let limit = if self.at_bound { ", at bound" } else { "" };
        write!(formatter, "{replicas} in {}..{}{limit}", self.min_replicas, self.max_replicas)
    }
}

impl CopyRow {
    pub fn new(app_status: &WebAppStatus, status: ClusterRow) -> Self {
        let from_group = app_status.clusters.iter().all(|listed| listed.name != status.name);
        let is_use_known = !from_group && status.state != State::Unreachable && status.revision.is_some();
        let autoscaler = app_status.assignments.iter().find_map(|group| {
            let max_replicas = group.max_replicas?;
            group.clusters.binary_search(&status.name).ok()?;
            Some(AutoscalerUse {
                min_replicas: group.replicas,
                max_replicas,
                replicas: is_use_known.then_some(status.replicas),
                at_bound: status.scaling_limited,
            })
        });
        Self { status, from_group, autoscaler }
    }

    /// Returns a row for each of the app's clusters, worst first.
    pub fn all(app_status: &WebAppStatus) -> impl Iterator<Item = Self> {
        app_status.all_rows().into_iter().map(|status| Self::new(app_status, status))
    }

    /// Formats the ready and the desired replicas, as in `2/3` or `?/3`.
    pub fn replicas(&self) -> String {
        // The groups give only an autoscaler's minimum.
        if self.from_group && self.autoscaler.is_some() {
            return "?/?".into();
        }
        let ClusterRow { state, ready_replicas, replicas, .. } = self.status;
        let is_ready_count_known = state == State::Ready || (!self.from_group && state != State::Unreachable);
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
