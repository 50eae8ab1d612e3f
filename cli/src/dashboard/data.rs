//! What the pages are rendered from: as much of the fleet as the user may read, and whether that is still current.

use std::sync::Arc;

use flotilla_crds::{MemberCluster, Stored, WebApp};
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use kube::ResourceExt;

use crate::{
    client::hub::HubLiveness,
    view::display_state::{ClusterReadiness, DisplayState},
};

/// It is cheap to clone, so that a request can take a copy and hold no lock while it renders.
#[derive(Clone, Default)]
pub struct DashboardData {
    pub apps: Arc<[Arc<Stored<WebApp>>]>,
    /// Sorted by name. It is empty for a user who may not read MemberClusters.
    pub members: Arc<[Arc<Stored<MemberCluster>>]>,
    /// The one namespace that is shown, or `None` if all are.
    pub namespace: Option<String>,
    pub hub: HubLiveness,
    /// When the API server last answered, while it does not.
    pub api_silent_since: Option<Timestamp>,
    pub watch_broken_since: Option<Timestamp>,
}

/// Why the data may be out of date.
pub struct Staleness {
    pub cause: &'static str,
    /// The last time at which the data is known to have been current.
    pub since: Option<Timestamp>,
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

    /// A silent API server is named first, since it explains the rest. The time is the earliest of all the causes.
    pub fn staleness(&self) -> Option<Staleness> {
        let (cause, last_sign) = match self.hub {
            HubLiveness::Stopped { last_sign } => (Some("No hub holds the Lease"), last_sign),
            HubLiveness::Leading | HubLiveness::Unknown => (None, None),
        };
        let silence = self.api_silent_since.map(|_| "The API server does not answer");
        let broken_watch = self.watch_broken_since.map(|_| "The watch on the API server is broken");
        let since = [last_sign, self.api_silent_since, self.watch_broken_since].into_iter().flatten().min();
        Some(Staleness { cause: silence.or(cause).or(broken_watch)?, since })
    }

    pub fn is_known_current(&self) -> bool {
        self.hub == HubLiveness::Leading && self.staleness().is_none()
    }
}
