//! A model of the hub for one app: its stored objects, and the reconciles that change them.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
};

use flotilla_crds::{FINALIZER, Request, Stored, Usage, WebApp, WebAppStatus, blocks::StringMap};
use flotilla_proto::{Action, AppId, ClusterName, Instruction, Slot, Stamp};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{OwnerReference, Time};
use serde_json::{Value, json};

use super::{invariants, task_model::TaskModel};
use crate::{
    AppCopies, AppPlan, ConnectionHistory,
    ConnectionState::{self, Connected, Reconnecting},
    DeferrableWrite, DeliverableSecrets, Dependencies, DependencyState, DnsInput, FleetAvailability,
    FleetState, KeptSecret, LiveRead, MemberState, NeedsLiveRead, ObservedEndpoint, Policy, ReconcileCache,
    ReconcileInput, RequiredWrite, StoredRevision, Tombstone, UnreachableCause,
    preview::{Preview, PreviewInput},
    read_policy, reconcile_in_slices,
};

pub const UNREACHABLE: ConnectionState = ConnectionState::Unreachable(UnreachableCause::Agent);
const LOST_AFTER: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(Clone)]
pub struct HubModel {
    pub id: AppId,
    pub app: Option<Stored<WebApp>>,
    pub revisions: Vec<StoredRevision>,
    pub tombstone: Option<Tombstone>,
    pub secrets: DeliverableSecrets,
    pub kept_secrets: Vec<KeptSecret>,
    pub fleet: FleetState,
    pub availability: FleetAvailability,
    pub namespace_labels: Option<StringMap>,
    pub policies: Vec<Arc<Policy>>,
    pub usage_of_others: Option<Usage>,
    pub dns: DnsInput,
    /// The other apps of the namespace, by name.
    pub neighbours: BTreeMap<String, DependencyState>,
    pub has_failover_turn: bool,
    pub copies: AppCopies,
    pub last_committed: Option<Stamp>,
    pub is_crd_deleted: bool,
    pub now: Timestamp,
    /// What each agent has recorded.
    pub slots: BTreeMap<ClusterName, Slot>,
    /// Clusters on which nothing ever gets ready.
    pub never_ready: BTreeSet<ClusterName>,
    /// The replica count that each agent was last given.
    pub replicas: BTreeMap<ClusterName, u32>,
    /// The image that each agent was last given. One tagged `bad` cannot be pulled, while the old pods stay ready.
    pub images: BTreeMap<ClusterName, String>,
    /// The CronJobs that each agent reports.
    pub cron_jobs: BTreeMap<ClusterName, BTreeSet<String>>,
    /// Clusters on which a CronJob that has left the record stays, until `finish_deleting` is called.
    pub slow_to_delete: BTreeSet<ClusterName>,
    pub recorded_cron_jobs: BTreeMap<ClusterName, BTreeSet<String>>,
    pub tasks: BTreeMap<ClusterName, TaskModel>,
    /// The reason of each Event so far.
    pub events: Vec<String>,
    /// Clusters that can schedule only so many.
    pub capacity: BTreeMap<ClusterName, u32>,
    /// The addresses that each agent reports.
    pub addresses: BTreeMap<ClusterName, Vec<String>>,
    /// What autoscalers have chosen.
    pub scaled_to: BTreeMap<ClusterName, u32>,
    /// The upper bound of each cluster's autoscaler.
    pub bounds: BTreeMap<ClusterName, u32>,
    /// The replicas that the load on each cluster calls for. Its autoscaler follows that within its bounds.
    pub demand: BTreeMap<ClusterName, u32>,
    /// Instructions that were sent and have not been delivered.
    pub in_flight: Vec<(ClusterName, Instruction)>,
    pub orphans: BTreeSet<ClusterName>,
    pub live_reads: usize,
    /// How many calls of the planner returned no plan, because more remained to be rendered.
    pub slices: usize,
    cache: Rc<RefCell<ReconcileCache>>,
    random_counter: u64,
}

pub fn cluster_name(cluster: &str) -> ClusterName {
    ClusterName::new(cluster)
}

/// Returns a spec that places the app on these clusters.
pub fn on(clusters: &[&str]) -> Value {
    json!({"placement": {"clusters": clusters}})
}

impl HubModel {
    pub fn new(clusters: &[&str]) -> Self {
        let capabilities = Arc::new(
            [
                "v1/ConfigMap",
                "v1/Service",
                "apps/v1/Deployment",
                "autoscaling/v2/HorizontalPodAutoscaler",
                "gateway.networking.k8s.io/v1/HTTPRoute",
                "whole-apps",
                "hooks",
                "checks",
                "prometheus",
                "entry-addresses",
                "autoscaler-status",
                "allows:CronJob.batch",
                "allows:PersistentVolumeClaim",
                "allows:StatefulSet.apps",
            ]
            .map(String::from)
            .into(),
        );
        let now = "2027-01-05T12:00:00Z".parse().unwrap();
        let member = |cluster: &&str| {
            let spec = json!({"identity": {"key": "0".repeat(64), "clusterUid": format!("uid-{cluster}")}});
            let stored = serde_json::from_value(json!({"metadata": {}, "spec": spec})).unwrap();
            let mut history = ConnectionHistory::new(now);
            history.record(Reconnecting, Connected, now, LOST_AFTER);
            let member = MemberState::new(&stored, Connected, history);
            (
                cluster_name(cluster),
                Arc::new(MemberState { capabilities: Arc::clone(&capabilities), ..member }),
            )
        };
        let (fleet, mut availability): (FleetState, _) =
            (clusters.iter().map(member).collect(), FleetAvailability::new(LOST_AFTER));
        fleet.values().for_each(|member| _ = availability.record(None, Some(member), now));
        Self {
            id: AppId::new("team", "shop"),
            app: None,
            revisions: Vec::new(),
            tombstone: None,
            fleet,
            availability,
            namespace_labels: Some([].into()),
            policies: Vec::new(),
            usage_of_others: Some(Usage::default()),
            neighbours: BTreeMap::new(),
            dns: DnsInput {
                domains: ["example.com".into()].into(),
                endpoint: ObservedEndpoint::Absent,
                ..DnsInput::default()
            },
            addresses: BTreeMap::new(),
            has_failover_turn: true,
            capacity: BTreeMap::new(),
            images: BTreeMap::new(),
            cron_jobs: BTreeMap::new(),
            slow_to_delete: BTreeSet::new(),
            recorded_cron_jobs: BTreeMap::new(),
            tasks: BTreeMap::new(),
            events: Vec::new(),
            replicas: BTreeMap::new(),
            scaled_to: BTreeMap::new(),
            bounds: BTreeMap::new(),
            demand: BTreeMap::new(),
            secrets: [].into(),
            kept_secrets: Vec::new(),
            copies: AppCopies::new(),
            last_committed: None,
            is_crd_deleted: false,
            now,
            slots: BTreeMap::new(),
            never_ready: BTreeSet::new(),
            in_flight: Vec::new(),
            orphans: BTreeSet::new(),
            live_reads: 0,
            slices: 0,
            cache: Default::default(),
            random_counter: 0,
        }
    }

    /// Returns a model in which the spec has been applied and has settled.
    pub fn running(clusters: &[&str], spec: Value) -> Self {
        let mut model = Self::new(clusters);
        model.apply(spec);
        model.settle();
        model
    }

    /// Creates or replaces the spec. It has the image `shop:1` on all clusters, unless `fields` says otherwise.
    pub fn apply(&mut self, fields: Value) {
        let mut spec = json!({"image": "shop:1", "placement": {"all": true}});
        spec.as_object_mut().unwrap().extend(fields.as_object().cloned().unwrap());
        let metadata = json!({"namespace": "team", "name": "shop", "uid": format!("uid-{}", self.random_counter), "generation": 1});
        let fresh: Stored<WebApp> =
            serde_json::from_value(json!({"metadata": metadata, "spec": spec})).unwrap();
        // A clone of the model may give the same generation another spec.
        self.cache = Default::default();
        match &mut self.app {
            Some(app) => {
                (app.spec, app.metadata.generation) =
                    (fresh.spec, app.metadata.generation.map(|generation| generation + 1))
            }
            None => self.app = Some(fresh),
        }
    }

    /// Creates or replaces a FleetPolicy, or with `null` deletes it.
    pub fn apply_policy(&mut self, name: &str, spec: Value) {
        self.policies.retain(|policy| policy.name != name);
        if !spec.is_null() {
            let stored = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec})).unwrap();
            self.policies.push(Arc::new(read_policy(&stored)));
            self.policies.sort_by(|a, b| a.name.cmp(&b.name));
        }
    }

    pub fn delete(&mut self) {
        self.app.take_if(|app| app.metadata.finalizers.is_none());
        self.app.iter_mut().for_each(|app| app.metadata.deletion_timestamp = Some(Time(self.now)));
    }

    pub fn member(&mut self, cluster: &str) -> &mut MemberState {
        Arc::make_mut(self.fleet.get_mut(cluster).unwrap())
    }

    pub fn lose_capabilities(&mut self, cluster: &str, names: &[&str]) {
        Arc::make_mut(&mut self.member(cluster).capabilities).retain(|name| !names.contains(&name.as_str()));
    }

    /// Ends the cluster's stream, and with `Connected` opens a new one.
    pub fn set_connection(&mut self, cluster: &str, connection: ConnectionState) {
        let (previous, now) = (self.member(cluster).clone(), self.now);
        let member = Arc::make_mut(self.fleet.get_mut(cluster).unwrap());
        member.connection = connection;
        member.history.record(previous.connection, connection, now, LOST_AFTER);
        self.availability.record(Some(&previous), Some(member), now);
        self.copies.remove(cluster);
        self.in_flight.retain(|(to, _)| to.as_str() != cluster);
        self.report(&cluster_name(cluster));
    }

    pub fn restart_hub(&mut self) {
        (self.last_committed, self.cache) = Default::default();
        for (cluster, member) in self.fleet.clone() {
            self.member(cluster.as_str()).history.since = self.now;
            self.set_connection(cluster.as_str(), member.connection);
        }
    }

    pub fn wait(&mut self, seconds: i64) {
        self.now += SignedDuration::from_secs(seconds);
    }

    pub fn annotate(&mut self, request: Request, id: &str) {
        let annotations = self.app.as_mut().unwrap().metadata.annotations.get_or_insert_default();
        annotations.insert(request.annotation().into(), id.into());
    }

    /// Annotates the app with the id that the hub has offered.
    pub fn grant(&mut self, request: Request) {
        let id = self.status().awaiting.clone().id_mut(request).take().unwrap();
        self.annotate(request, &id);
    }

    /// Returns the next plan, without carrying it out.
    pub fn plan(&mut self) -> AppPlan {
        self.random_counter += 1;
        self.now += SignedDuration::from_millis(1);
        let cache = self.cache.clone();
        let find = |name: &str| match &self.app {
            Some(app) if name == &*self.id.name => {
                Some(DependencyState { app: Arc::new(app.clone()), copies: None })
            }
            _ => self.neighbours.get(name).cloned(),
        };
        let dependencies = self.app.as_ref().map(|app| Dependencies::collect(app, find));
        let mut input = ReconcileInput {
            id: &self.id,
            app: self.app.as_ref(),
            revisions: &self.revisions,
            tombstone: self.tombstone.as_ref(),
            secrets: &self.secrets,
            kept_secrets: &self.kept_secrets,
            namespace_labels: self.namespace_labels.as_ref(),
            policies: &self.policies,
            usage_of_others: self.usage_of_others,
            dns: &self.dns,
            dependencies: dependencies.as_ref(),
            fleet: &crate::FleetView::new(&self.fleet, &self.copies),
            availability: &self.availability,
            has_failover_turn: self.has_failover_turn,
            last_committed: self.last_committed,
            live_read: None,
            random: self.random_counter.wrapping_mul(0x9e37_79b9_7f4a_7c15),
            now: self.now,
        };
        loop {
            match reconcile_in_slices(&input, &mut cache.borrow_mut()) {
                Ok(Some(plan)) => return plan,
                Ok(None) => self.slices += 1,
                Err(NeedsLiveRead) => {
                    self.live_reads += 1;
                    assert_eq!(
                        input.live_read.replace(LiveRead { deleted_with_crd: self.is_crd_deleted }),
                        None
                    );
                }
            }
        }
    }

    pub fn preview(&self) -> Preview {
        self.preview_input().preview().unwrap()
    }

    /// Returns the webhook's answer. The webhook has no revisions.
    pub fn review(&self) -> Result<Vec<String>, String> {
        PreviewInput { revisions: &[], ..self.preview_input() }.review()
    }

    pub fn preview_input(&self) -> PreviewInput<'_> {
        let Self { id, revisions, fleet, now, .. } = self;
        let (app, namespace_labels) = (self.app.as_ref().unwrap(), self.namespace_labels.as_ref());
        PreviewInput {
            id,
            app,
            revisions,
            fleet,
            namespace_labels,
            policies: &self.policies,
            usage_of_others: self.usage_of_others.unwrap_or_default(),
            dependencies: None,
            dns_domains: Some(&self.dns.domains),
            now: *now,
        }
    }

    /// Plans once, checks the invariants and carries the plan out. Returns whether it wrote or sent anything.
    pub fn reconcile(&mut self) -> bool {
        let plan = self.plan();
        invariants::check(self, &plan);
        let AppPlan { required_writes, instructions, same_pods, deferrable_writes, orphans, events, .. } =
            plan;
        self.events.extend(events.into_iter().map(|event| event.reason));
        let has_acted =
            !required_writes.is_empty() || !instructions.is_empty() || !deferrable_writes.is_empty();
        required_writes.into_iter().for_each(|write| self.write_required(write));
        for (cluster, instruction) in instructions {
            let copy = self.copies.entry(cluster.clone()).or_default();
            assert!(copy.record_sent(&instruction));
            if same_pods.contains(&cluster) {
                copy.record_same_pods();
            }
            self.in_flight.push((cluster, instruction));
        }
        deferrable_writes.into_iter().for_each(|write| self.write_deferrable(write));
        self.orphans = orphans;
        has_acted
    }

    /// Carries out the first `count` writes of the next plan, sends nothing, and restarts the hub.
    pub fn crash_after_writes(&mut self, count: usize) {
        let AppPlan { required_writes, deferrable_writes, .. } = self.plan();
        let remaining = count.saturating_sub(required_writes.len());
        required_writes.into_iter().take(count).for_each(|write| self.write_required(write));
        deferrable_writes.into_iter().take(remaining).for_each(|write| self.write_deferrable(write));
        self.restart_hub();
    }

    pub fn write_required(&mut self, write: RequiredWrite) {
        match write {
            RequiredWrite::AddFinalizer => {
                self.app.as_mut().unwrap().metadata.finalizers = Some(vec![FINALIZER.into()])
            }
            RequiredWrite::RemoveFinalizer => (self.app, self.revisions) = (None, Vec::new()),
            RequiredWrite::CommitDecision { status, new_stamp } => {
                self.write_status(&status);
                self.last_committed = new_stamp.or(self.last_committed);
            }
            RequiredWrite::KeepSecret(kept) => self.kept_secrets.push(*kept),
            RequiredWrite::SaveRevision { number, revision } => {
                let uid = self.app.as_ref().unwrap().metadata.uid.clone().unwrap();
                let owner = OwnerReference { uid, ..Default::default() };
                let (_, stored) =
                    StoredRevision::read(revision.to_object(&self.id, number, Some(owner))).unwrap();
                self.revisions.retain(|other| other.name != stored.name);
                self.revisions.push(stored);
            }
            RequiredWrite::SaveTombstone(tombstone) => self.tombstone = Some(tombstone),
            RequiredWrite::DeleteTombstone => self.tombstone = None,
        }
    }

    fn write_deferrable(&mut self, write: DeferrableWrite) {
        match write {
            DeferrableWrite::UpdateStatus(update) => {
                self.write_status(&update.status);
                self.events.extend(update.events.into_iter().map(|event| event.reason));
            }
            DeferrableWrite::DeleteRevision(name) => self.revisions.retain(|stored| stored.name != name),
            DeferrableWrite::DeleteKeptSecret(name) => {
                self.kept_secrets.retain(|kept| kept.object_name() != name)
            }
            DeferrableWrite::SaveDnsEndpoint(_) | DeferrableWrite::DeleteDnsEndpoint(_)
                if self.dns.error.is_some() => {}
            DeferrableWrite::SaveDnsEndpoint(endpoint) => {
                self.dns.endpoint = ObservedEndpoint::Present(endpoint.into())
            }
            DeferrableWrite::DeleteDnsEndpoint(_) => self.dns.endpoint = ObservedEndpoint::Absent,
            DeferrableWrite::SetConditions(_) => panic!("the model's status is always readable"),
        }
    }

    /// The status goes through JSON, so that whatever is not stored is lost.
    fn write_status(&mut self, status: &WebAppStatus) {
        self.app.as_mut().unwrap().status = Ok(serde_json::from_value(json!(status)).unwrap());
    }

    /// Reconciles and delivers until there is nothing to do. Returns what was delivered, as `CLUSTER ACTION`.
    pub fn settle(&mut self) -> Vec<String> {
        let mut delivered = Vec::new();
        for _ in 0..40 {
            if !self.reconcile() && self.in_flight.is_empty() {
                return delivered;
            }
            for (cluster, instruction) in std::mem::take(&mut self.in_flight) {
                let action = format!("{:?}", instruction.action);
                delivered.push(format!("{cluster} {}", action.split('(').next().unwrap()));
                self.deliver(&cluster, &instruction);
            }
        }
        panic!("the planner does not converge: {:#?}", self.plan());
    }

    /// Settles, lets a fault last for as long as it takes to fail a revision, and settles again.
    pub fn settle_past_grace(&mut self) -> Vec<String> {
        let first = self.settle();
        self.wait(30);
        [first, self.settle()].concat()
    }
}

/// Returns the names of the CronJobs that an instruction carries.
pub fn cron_jobs_in(instruction: &Instruction) -> BTreeSet<String> {
    let Action::Run(children) = &instruction.action else { return BTreeSet::new() };
    let cron_jobs = children.decode().unwrap().into_iter().filter(|child| child["kind"] == "CronJob");
    cron_jobs.map(|child| child["metadata"]["name"].as_str().unwrap().to_owned()).collect()
}

pub const NOTHING: [&str; 0] = [];

/// Returns the stamp of the decision that a plan commits, if that stamp is new.
pub fn new_stamp(plan: &AppPlan) -> Option<Stamp> {
    plan.required_writes.iter().find_map(|write| match write {
        RequiredWrite::CommitDecision { new_stamp, .. } => *new_stamp,
        _ => None,
    })
}
