//! What a hub had seen when it planned an app, and what the policies that it had seen make of the app's spec.

use std::collections::BTreeMap;

use flotilla_crds::{FleetPolicy, FleetPolicySpec, Stored, WebApp, WebAppSpec};
use jiff::Timestamp;

use crate::simulation::api_server::{HubApiServer, WatchPosition};

pub(super) type Policies = BTreeMap<String, Stored<FleetPolicy>>;

#[derive(Clone)]
pub struct HubView {
    pub time: Timestamp,
    pub apps: WatchPosition,
    pub policies: WatchPosition,
    /// The resource version of the hub's own last write of each app. It knows of those before its watch does.
    pub own_writes: BTreeMap<String, usize>,
    /// The same, at the time of the write that is being checked.
    pub latest_own_writes: BTreeMap<String, usize>,
}

impl HubView {
    /// A hub that has yet to list the policies must go by those that exist.
    pub(super) fn policies(&self, api_server: &HubApiServer) -> Policies {
        api_server.policies.objects_at(self.policies)
    }

    /// Returns each version of an app that the hub may have had since, with `None` for one that is gone or is going.
    pub(super) fn versions_of<'a>(
        &self,
        name: &str,
        api_server: &'a HubApiServer,
    ) -> impl Iterator<Item = Option<&'a Stored<WebApp>>> + use<'a> {
        let position = self.apps.max(self.own_writes.get(name).copied());
        let versions = api_server.apps.versions_since(position, name).into_iter();
        versions.map(|app| app.filter(|app| app.metadata.deletion_timestamp.is_none()))
    }
}

/// Returns the specs that apply to the apps, by name. The user names namespaces only to leave theirs out.
pub(super) fn applicable(policies: &Policies) -> impl Iterator<Item = &FleetPolicySpec> {
    policies.values().filter_map(|policy| policy.spec.as_ref().ok()).filter(|spec| spec.namespaces.is_none())
}

/// Applies the two things that the user's policies give: the clusters of an app with no placement, and enforced stages.
pub fn effective_spec(own: &WebAppSpec, policies: &Policies) -> WebAppSpec {
    let mut spec = own.clone();
    if spec.placement.is_none() {
        spec.placement = applicable(policies).find_map(|policy| policy.defaults.clone()?.placement);
    }
    if let Some(stages) = applicable(policies).find_map(|policy| policy.enforce.clone()?.rollout?.stages) {
        spec.rollout.get_or_insert_default().stages = Some(stages);
    }
    spec
}
