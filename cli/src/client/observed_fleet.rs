//! Reads what the planner needs to know about the fleet in order to preview an app.

use std::collections::BTreeMap;

use anyhow::Result;
use flotilla_crds::{MemberCluster, Stored, WebApp, blocks::StringMap};
use flotilla_planner::{FleetState, MemberState, StoredRevision, preview::PreviewInput};
use flotilla_proto::{AppId, ClusterName};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt};

use super::api_client::ApiClient;

/// The fleet at one moment, as its MemberClusters describe it.
#[derive(Clone)]
pub struct ObservedFleet {
    pub members: FleetState,
    namespace_labels: BTreeMap<String, StringMap>,
    observed_at: Timestamp,
}

impl ObservedFleet {
    pub async fn read(client: &ApiClient) -> Result<Self> {
        let members = client.list_clusters().await?;
        let mut fleet = Self {
            members: FleetState::new(),
            namespace_labels: BTreeMap::new(),
            observed_at: Timestamp::now(),
        };
        for member in &members {
            fleet.insert_member(member);
        }
        Ok(fleet)
    }

    /// Adds a member, or replaces the one with the same name.
    pub fn insert_member(&mut self, member: &Stored<MemberCluster>) {
        let state = MemberState::from_status(member, self.observed_at);
        self.members.insert(ClusterName::new(&member.name_any()), state.into());
    }

    /// Reads a namespace's labels, but only if some member admits namespaces by label. In other fleets, users therefore
    /// need no right to read namespaces.
    pub async fn load_namespace_labels(&mut self, client: &ApiClient, namespace: &str) -> Result<()> {
        let mut admission_rules = self.members.values().filter_map(|member| member.spec.namespaces.as_ref());
        let are_labels_needed = admission_rules.any(|rule| rule.selector.is_some());
        if !are_labels_needed || self.namespace_labels.contains_key(namespace) {
            return Ok(());
        }
        let api = Api::<Namespace>::all(client.kube());
        if let Some(object) =
            client.call("read the namespace's labels", api.get_metadata_opt(namespace)).await?
        {
            self.namespace_labels.insert(namespace.to_owned(), object.labels().clone());
        }
        Ok(())
    }

    /// Returns the planner's input for previewing an app on this fleet.
    pub fn preview_input<'a>(
        &'a self,
        id: &'a AppId,
        app: &'a Stored<WebApp>,
        revisions: &'a [StoredRevision],
    ) -> PreviewInput<'a> {
        let namespace_labels = self.namespace_labels.get(&*id.namespace);
        PreviewInput {
            id,
            app,
            revisions,
            fleet: &self.members,
            namespace_labels,
            policies: &[],
            usage_of_others: Default::default(),
            dependencies: None,
            now: self.observed_at,
        }
    }
}
