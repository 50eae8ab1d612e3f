//! Reads what the planner needs to know about the fleet, its policies and an app's neighbours in order to preview it.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use anyhow::Result;
use flotilla_crds::{FleetPolicy, MemberCluster, Stored, Usage, WebApp, blocks::StringMap};
use flotilla_planner::{
    Dependencies, DependencyState, EffectiveSpec, FleetState, MemberState, NamespacePolicies, Policy,
    StoredRevision,
    preview::{Preview, PreviewInput},
    read_policy,
};
use flotilla_proto::{AppId, ClusterName};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt, api::ListParams};

use super::api_client::ApiClient;
use crate::{
    app::WebAppExt,
    view::{policies::PolicyEffects, terminal},
};

/// The fleet at one moment, as its MemberClusters and FleetPolicies describe it.
#[derive(Clone, Default)]
pub struct ObservedFleet {
    pub members: FleetState,
    /// Sorted by name.
    pub policies: Vec<Arc<Policy>>,
    /// Whether the user may not read all that decides which policies apply.
    pub leaves_out_policies: bool,
    /// `None` for a namespace whose labels the user may not read.
    namespace_labels: BTreeMap<String, Option<StringMap>>,
    /// The apps by namespace and name, where a quota or a dependency makes them matter.
    apps: BTreeMap<String, BTreeMap<String, Neighbour>>,
    listed_namespaces: BTreeSet<String>,
    /// The hub's `--dns-domains`, or `None` if they cannot be read. Clones share them, so they are read at most once.
    dns_domains: Arc<OnceLock<Option<Vec<String>>>>,
    observed_at: Timestamp,
}

#[derive(Clone)]
struct Neighbour {
    app: Arc<Stored<WebApp>>,
    /// `None` if the hub has not counted it, as no quota applies yet.
    usage: Option<Usage>,
}

impl ObservedFleet {
    pub async fn read(client: &ApiClient) -> Result<Self> {
        let mut fleet = Self::read_members(client).await?;
        fleet.load_policies(client).await?;
        Ok(fleet)
    }

    /// Leaves out the policies, which have no bearing on what the clusters run now.
    pub async fn read_members(client: &ApiClient) -> Result<Self> {
        let members = client.list_clusters().await?;
        let mut fleet = Self { observed_at: Timestamp::now(), ..Self::default() };
        for member in &members {
            fleet.insert_member(member);
        }
        Ok(fleet)
    }

    pub async fn load_policies(&mut self, client: &ApiClient) -> Result<()> {
        match client.list_policies().await? {
            Some(policies) => policies.iter().for_each(|policy| self.insert_policy(policy)),
            None => self.leave_out_policies("list FleetPolicies, so this preview leaves them out"),
        }
        Ok(())
    }

    fn leave_out_policies(&mut self, what: &str) {
        if !std::mem::replace(&mut self.leaves_out_policies, true) {
            terminal::warn(&format!(
                "you may not {what}; `flotilla status APP` shows what an app gets from them"
            ));
        }
    }

    /// Adds a member, or replaces the one with the same name.
    pub fn insert_member(&mut self, member: &Stored<MemberCluster>) {
        let state = MemberState::from_status(member, self.observed_at);
        self.members.insert(ClusterName::new(&member.name_any()), state.into());
    }

    /// Adds a policy, or replaces the one with the same name.
    pub fn insert_policy(&mut self, stored: &Stored<FleetPolicy>) {
        let policy = Arc::new(read_policy(stored));
        match self.policies.binary_search_by(|known| known.name.cmp(&policy.name)) {
            Ok(index) => self.policies[index] = policy,
            Err(index) => self.policies.insert(index, policy),
        }
    }

    /// Adds an app, or replaces the one with the same name, for the previews of the others in its namespace.
    pub fn insert_app(&mut self, id: &AppId, app: &Stored<WebApp>) {
        self.apps
            .entry(id.namespace.to_string())
            .or_default()
            .insert(id.name.to_string(), Neighbour::new(app));
    }

    /// Takes note of every app that there is, so that no namespace has to be listed.
    pub fn insert_all_apps(&mut self, apps: &[Stored<WebApp>]) {
        for app in apps {
            self.listed_namespaces.insert(app.namespace().unwrap_or_default());
            self.insert_app(&app.id(), app);
        }
    }

    /// Has later previews count an app at what its preview says that it would use.
    pub fn record_usage(&mut self, id: &AppId, usage: Option<Usage>) {
        if let Some(neighbour) = self.apps.get_mut(&*id.namespace).and_then(|apps| apps.get_mut(&*id.name)) {
            neighbour.usage = usage;
        }
    }

    /// Reads what a preview of the app needs: its namespace's labels, and the other apps and the hub's DNS domains if
    /// they matter.
    pub async fn load_surroundings(
        &mut self,
        client: &ApiClient,
        id: &AppId,
        app: &Stored<WebApp>,
    ) -> Result<()> {
        let namespace = &*id.namespace;
        self.load_namespace_labels(client, namespace).await?;
        if app.dns_settings().is_some() && self.dns_domains.get().is_none() {
            let domains = client.dns_domains().await.inspect_err(|error| {
                terminal::warn(&format!("this preview does not check spec.dns: {error:#}"));
            });
            self.dns_domains.get_or_init(|| domains.ok());
        }
        let needs_apps = app.dependencies().next().is_some() || self.policies_of(namespace).has_quota();
        if needs_apps && self.listed_namespaces.insert(namespace.to_owned()) {
            let api = Api::<Stored<WebApp>>::namespaced(client.kube(), namespace);
            let apps = self.apps.entry(namespace.to_owned()).or_default();
            for other in client.call("list the WebApps", api.list(&ListParams::default())).await? {
                apps.entry(other.name_any()).or_insert_with(|| Neighbour::new(&other));
            }
        }
        Ok(())
    }

    /// Counts the running apps that a quota has come to cover, and that the hub has not counted yet.
    pub fn count_new_usage(&mut self) {
        let covered = self.apps.iter().filter(|(namespace, _)| self.policies_of(namespace).has_quota());
        let counted: Vec<_> = covered
            .flat_map(|(_, apps)| apps.values())
            .filter(|Neighbour { app, usage }| usage.is_none() && app.rollout().is_some())
            .filter_map(|Neighbour { app, .. }| {
                let id = app.id();
                // With no room left, the preview gives what the app has without any growth.
                let usage_of_others = Usage::from_fn(|_| u64::MAX);
                let usage = PreviewInput { usage_of_others, ..self.preview_input(&id, app, &[]) }
                    .preview()
                    .ok()?
                    .usage;
                Some((id, usage))
            })
            .collect();
        counted.into_iter().for_each(|(id, usage)| self.record_usage(&id, usage));
    }

    /// Reads a namespace's labels, but only if some member or policy selects namespaces by label. In other fleets, users
    /// therefore need no right to read namespaces.
    pub async fn load_namespace_labels(&mut self, client: &ApiClient, namespace: &str) -> Result<()> {
        let mut admission_rules = self.members.values().filter_map(|member| member.spec.namespaces.as_ref());
        let members_need_them = admission_rules.any(|rule| rule.selector.is_some());
        let policies_need_them =
            self.policies.iter().any(|policy| policy.applies_to(namespace, None).is_none());
        if !(members_need_them || policies_need_them) || self.namespace_labels.contains_key(namespace) {
            return Ok(());
        }
        let read = async {
            match Api::<Namespace>::all(client.kube()).get_metadata_opt(namespace).await {
                Err(kube::Error::Api(status)) if status.code == 403 && !members_need_them => Ok(None),
                response => response.map(Some),
            }
        };
        let object = client.call("read the namespace's labels", read).await?;
        if object.is_none() {
            self.leave_out_policies(&format!(
                "read the namespace {namespace}, so this preview leaves out the FleetPolicies that select by label"
            ));
        }
        self.namespace_labels
            .insert(namespace.to_owned(), object.flatten().map(|object| object.labels().clone()));
        Ok(())
    }

    fn labels_of(&self, namespace: &str) -> Option<&StringMap> {
        self.namespace_labels.get(namespace)?.as_ref()
    }

    pub fn policies_of(&self, namespace: &str) -> NamespacePolicies {
        NamespacePolicies::new(&self.policies, namespace, self.labels_of(namespace))
    }

    /// Returns a copy of the app whose spec is the effective one. It is for reading, and must not be previewed.
    pub fn with_effective_spec(&self, id: &AppId, app: &Stored<WebApp>) -> Stored<WebApp> {
        let policies = self.policies_of(&id.namespace);
        let spec = app.spec.clone().map(|own| EffectiveSpec::new(&own, &policies).spec(&own).clone());
        Stored { metadata: app.metadata.clone(), spec, status: app.status.clone() }
    }

    pub fn neighbour(&self, id: &AppId, name: &str) -> Option<&Arc<Stored<WebApp>>> {
        Some(&self.apps.get(&*id.namespace)?.get(name)?.app)
    }

    fn usage_of_others(&self, id: &AppId) -> Usage {
        let apps = self.apps.get(&*id.namespace).into_iter().flatten();
        apps.filter(|(name, _)| **name != *id.name).filter_map(|(_, neighbour)| neighbour.usage).sum()
    }

    /// Returns the planner's input for an app on this fleet, without its dependencies.
    pub fn preview_input<'a>(
        &'a self,
        id: &'a AppId,
        app: &'a Stored<WebApp>,
        revisions: &'a [StoredRevision],
    ) -> PreviewInput<'a> {
        PreviewInput {
            id,
            app,
            revisions,
            fleet: &self.members,
            namespace_labels: self.labels_of(&id.namespace),
            policies: &self.policies,
            usage_of_others: self.usage_of_others(id),
            dependencies: None,
            dns_domains: self.dns_domains.get().and_then(Option::as_deref),
            now: self.observed_at,
        }
    }

    /// Previews an app whose surroundings have been loaded.
    pub fn preview(
        &self,
        id: &AppId,
        app: &Stored<WebApp>,
        revisions: &[StoredRevision],
    ) -> Result<Preview, String> {
        let find =
            |name: &str| Some(DependencyState { app: self.neighbour(id, name)?.clone(), copies: None });
        let dependencies = Dependencies::collect(app, find);
        PreviewInput { dependencies: Some(&dependencies), ..self.preview_input(id, app, revisions) }.preview()
    }

    /// Describes what the policies do to an app, given its preview.
    pub fn policy_effects(&self, id: &AppId, preview: &Preview) -> PolicyEffects {
        let policies = self.policies_of(&id.namespace);
        PolicyEffects::new(&policies, preview, &self.members, self.usage_of_others(id), self.observed_at)
    }
}

impl Neighbour {
    fn new(app: &Stored<WebApp>) -> Self {
        let memory = app.status.as_ref().ok().and_then(|status| status.decision.as_ref()?.quota);
        Self { app: Arc::new(app.clone()), usage: memory.map(|memory| memory.usage) }
    }
}
