//! What the pages are rendered from: as much of the fleet as the user may read, and whether that is still current.

use std::sync::Arc;

use flotilla_crds::{MemberCluster, Stored, WebApp};
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use kube::ResourceExt;

use crate::view::display_state::{ClusterReadiness, DisplayState};

/// It is cheap to clone, so that a request can take a copy and hold no lock while it renders.
#[derive(Clone, Default)]
pub struct DashboardData {
    pub apps: Arc<[Arc<Stored<WebApp>>]>,
    /// Sorted by name. It is empty for a user who may not read MemberClusters.
    pub members: Arc<[Arc<Stored<MemberCluster>>]>,
    /// The one namespace that is shown, or `None` if all are.
    pub namespace: Option<String>,
    /// Set while a watch is broken.
    pub watch_staleness: Option<Staleness>,
    /// Set while no hub is leading, or the API server does not answer.
    pub hub_staleness: Option<Staleness>,
}

/// Why the data may be out of date, and since when.
#[derive(Clone, Copy)]
pub struct Staleness {
    pub cause: &'static str,
    pub since: Timestamp,
}

impl Staleness {
    /// Sets or clears the cause. If the data was stale already, the start time is kept.
    pub fn update(staleness: &mut Option<Self>, cause: Option<&'static str>) {
        let since = staleness.map_or_else(Timestamp::now, |previous| previous.since);
        *staleness = cause.map(|cause| Self { cause, since });
    }
}

impl DashboardData {
    pub fn app(&self, namespace: &str, name: &str) -> Option<&Stored<WebApp>> {
        let mut apps = self.apps.iter().map(AsRef::as_ref);
        apps.find(|app| app.name_any() == name && app.metadata.namespace.as_deref() == Some(namespace))
    }

    pub fn member(&self, name: &str) -> Option<&Stored<MemberCluster>> {
        let index =
            self.members.binary_search_by_key(&Some(name), |member| member.metadata.name.as_deref()).ok()?;
        Some(&self.members[index])
    }

    /// Returns a cluster's readiness if it has a MemberCluster and that is not Ready.
    pub fn unready_member(&self, name: &ClusterName) -> Option<ClusterReadiness<'_>> {
        let readiness = ClusterReadiness::of(self.member(name.as_str())?);
        (readiness.state != DisplayState::READY).then_some(readiness)
    }

    /// Returns the staleness to show. The hub's comes first, since a silent API server also explains a broken watch.
    pub fn staleness(&self) -> Option<Staleness> {
        self.hub_staleness.or(self.watch_staleness)
    }
}
