//! One agent process: the real agent's state and reconciles, connected to a simulated cluster.

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::{Duration, Instant},
};

use flotilla_agent::{
    apply::{self, AgentContext, ConfigReferrers, NO_PROMETHEUS, kind_failure, record_store},
    children::{ChildId, DesiredChild, HookJob, RELEASED_ANNOTATION},
    kinds::{ChildKind, PodQuery},
    record::AppRecord,
    report::PodEvent,
    state::{AgentState, CheckId, KindStatus, PendingWrite},
};
use flotilla_daemon::watch::WatchEvent;
use flotilla_proto::{AgentReason, AppId, Cause, FleetId, Sample};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::Preconditions, core::ObjectMeta};
use serde_json::{Value, json};

use super::{
    api_server::api_error,
    invariants::{ChildOperation, check_record_covers},
    member_cluster::{FLEET, KINDS, KindAvailability, SimulatedCluster, image_of},
    object_api::{SimulatedObjectApi, check_child_write},
    queue::SimulatedQueue,
    user::from_json,
};

/// An agent with its work queues. Dropping it is a crash.
pub struct AgentProcess {
    pub agent: Rc<ModelledAgent>,
    pub queue: SimulatedQueue<AppId>,
    pub check_queue: SimulatedQueue<CheckId>,
}

pub struct ModelledAgent {
    cluster: Rc<SimulatedCluster>,
    state: RefCell<AgentState>,
    /// The kinds beyond the base ones that the agent watches, each as it last found it.
    watched_kinds: RefCell<BTreeMap<ChildKind, KindAvailability>>,
    /// The apps that are not in the queue yet, each with the virtual time at which it is due.
    requeues: RefCell<Vec<(AppId, Duration)>>,
}

impl AgentProcess {
    pub fn start(cluster: &Rc<SimulatedCluster>) -> Self {
        let agent = ModelledAgent {
            cluster: cluster.clone(),
            state: RefCell::default(),
            watched_kinds: RefCell::default(),
            requeues: RefCell::default(),
        };
        cluster
            .records
            .borrow()
            .values()
            .for_each(|secret| record_store::load_record(&agent, secret.clone()));
        if let Some(facts) = cluster.capacity.facts() {
            agent.with_state(|state| state.set_member_facts(facts));
        }
        agent.restart_watches();
        Self { agent: agent.into(), queue: SimulatedQueue::default(), check_queue: SimulatedQueue::default() }
    }

    /// Lists one kind, or starts or continues one reconcile or one query. Returns false if none is due.
    pub fn work(&mut self) -> bool {
        // The real agent lists while it reconciles, so a reconcile sometimes comes first.
        let env = self.agent.cluster.env.clone();
        let has_used_kinds = !self.agent.stop_unused_watches().is_empty();
        if has_used_kinds && env.has_faults.get() && env.one_in(2) && self.reconcile() {
            return true;
        }
        let Some(kind) = self.agent.update_kind_watch() else { return self.reconcile() || self.measure() };
        self.agent.cluster.watch_events.borrow_mut().retain(|(of_kind, _)| *of_kind != kind);
        true
    }

    fn measure(&mut self) -> bool {
        let (agent, env) = (self.agent.clone(), &self.agent.cluster.env);
        for check_id in agent.with_state(AgentState::take_checks_to_measure) {
            self.check_queue.add(check_id, env.elapsed.get());
        }
        self.check_queue
            .step(env, |check_id| async move { apply::measure(&*agent, &check_id).await }.boxed_local())
    }

    fn reconcile(&mut self) -> bool {
        self.agent.requeues.take().into_iter().for_each(|(app_id, due)| self.queue.add(app_id, due));
        let agent = self.agent.clone();
        self.queue.step(&self.agent.cluster.env, |app_id| {
            async move { apply::reconcile(&*agent, &app_id).await }.boxed_local()
        })
    }
}

impl ModelledAgent {
    /// Breaks the watches, which loses the events that they had not delivered, and lists again.
    pub fn restart_watches(&self) {
        self.cluster.watch_events.borrow_mut().clear();
        self.list_all_kinds();
    }

    /// Delivers one watch event. Returns false if none is waiting.
    pub fn receive_watch_event(&self) -> bool {
        let next = self.cluster.watch_events.borrow_mut().pop_front();
        let Some((kind, event)) = next else { return false };
        if kind.is_base() || self.watched_kinds.borrow().get(&kind) == Some(&KindAvailability::Served) {
            self.with_state(|state| state.observe_children(kind, event));
        }
        true
    }

    /// Returns the kinds that are still used.
    fn stop_unused_watches(&self) -> BTreeMap<ChildKind, String> {
        let used = self.with_state(AgentState::kinds_to_watch);
        self.watched_kinds.borrow_mut().retain(|kind, _| used.contains_key(kind));
        used
    }

    /// Lists one kind that an app has come to use, or whose availability has changed, and returns it.
    fn update_kind_watch(&self) -> Option<ChildKind> {
        let used = self.stop_unused_watches();
        let mut watched = self.watched_kinds.borrow_mut();
        let kind =
            used.into_keys().find(|kind| watched.get(kind) != Some(&self.cluster.availability(*kind)))?;
        watched.insert(kind, self.cluster.availability(kind));
        self.with_state(|state| match self.cluster.availability(kind) {
            KindAvailability::Served => self.list_kind(state, kind),
            KindAvailability::Missing => state.set_kind_status(kind, KindStatus::Missing),
            KindAvailability::Failing => {
                state.set_kind_status(kind, KindStatus::Unusable(kind_failure(kind, &api_error(500))))
            }
        });
        Some(kind)
    }

    /// Acts as an agent that has been replaced and has no stream, but still runs: it lists the children and reconciles
    /// every app. Nothing interrupts it and it never stands by, so only the check of its records can stop a write.
    pub fn act_as_old_agent(&self) {
        let env = &self.cluster.env;
        let had_faults = env.has_faults.replace(false);
        self.with_state(AgentState::start_stream);
        self.list_all_kinds();
        while self.update_kind_watch().is_some() {}
        let app_ids: BTreeSet<_> = self.requeues.take().into_iter().map(|(app_id, _)| app_id).collect();
        app_ids.iter().for_each(|app_id| _ = apply::reconcile(self, app_id).now_or_never());
        env.has_faults.set(had_faults);
    }

    /// Lists the base kinds at once. The others are left to [`Self::update_kind_watch`].
    fn list_all_kinds(&self) {
        self.with_state(|state| {
            for kind in ChildKind::base().chain(self.watched_kinds.take().into_keys()) {
                state.observe_children(kind, WatchEvent::Broken);
            }
            state.observe_autoscalers(WatchEvent::Listed(Vec::new()));
            ChildKind::base().for_each(|kind| self.list_kind(state, kind));
            state.set_api_server_ready(true);
        });
    }

    fn list_kind(&self, state: &mut AgentState, kind: ChildKind) {
        let children = self.cluster.children.borrow();
        let of_kind = children.iter().filter(|((_, child_id), _)| child_id.kind == kind);
        let listed = of_kind.map(|(_, object)| state.summarize(kind, object, FLEET)).collect();
        state.observe_children(kind, WatchEvent::Listed(listed));
    }
}

impl AgentContext for ModelledAgent {
    fn with_state<T>(&self, access: impl FnOnce(&mut AgentState) -> T) -> T {
        let mut state = self.state.borrow_mut();
        let result = access(&mut state);
        state.take_apps_to_reconcile().iter().for_each(|app_id| self.requeue_after(app_id, Duration::ZERO));
        result
    }

    fn fleet(&self) -> FleetId {
        FLEET
    }

    fn supports(&self, kind: ChildKind) -> bool {
        !kind.is_base() || KINDS.contains(&kind)
    }

    fn monotonic_now(&self) -> Instant {
        self.cluster.env.now().steady
    }

    fn wall_clock_now(&self) -> Timestamp {
        self.cluster.env.now().wall
    }

    fn requeue_after(&self, app_id: &AppId, delay: Duration) {
        self.requeues.borrow_mut().push((app_id.clone(), self.cluster.env.elapsed.get() + delay));
    }

    async fn read_record(&self, name: &str) -> kube::Result<Option<Secret>> {
        self.cluster.env.api_call(|| Ok(self.cluster.records.borrow().get(name).cloned())).await
    }

    async fn save_record(&self, secret: &Secret) -> kube::Result<Option<String>> {
        let SimulatedCluster { env, name, records, .. } = &*self.cluster;
        let write = || {
            let stored_version = records.borrow().get(&secret.name_any()).and_then(Secret::resource_version);
            if stored_version != secret.resource_version() {
                return Err(api_error(409));
            }
            let (app_id, record) =
                AppRecord::from_secret(secret.clone(), FLEET).expect("the agent writes valid records");
            let (slot, children) = (record.slot, self.cluster.children.borrow());
            check_record_covers(
                name,
                &record,
                children.keys().filter(|key| key.0 == app_id).map(|key| &key.1),
            );
            env.trace(|| format!("{name} records {} {:?} {:?}", app_id.name, slot.stamp, slot.intent));
            env.checker.borrow().check_is_out_of_dns(&app_id, name, slot, env.elapsed.get());
            env.checker.borrow_mut().on_slot_recorded(&app_id, name, slot);
            let mut stored = secret.clone();
            let version = self.cluster.next_version();
            stored.metadata.resource_version = version.clone();
            records.borrow_mut().insert(stored.name_any(), stored);
            Ok(version)
        };
        env.api_write(write).await
    }

    async fn delete_record(&self, name: &str, _: Option<String>) -> kube::Result<()> {
        panic!("{name} is deleted, though no simulation lasts a month")
    }

    async fn ensure_namespace(&self, _: &str) -> Result<(), Cause> {
        Ok(())
    }

    async fn write_child(
        &self,
        app_id: &AppId,
        child: DesiredChild,
        write: &PendingWrite,
    ) -> Result<(), Cause> {
        let object_api = SimulatedObjectApi::new(&self.cluster, app_id, &child);
        let outcome = apply::write_child(self, &object_api, app_id, &child, write).await;
        outcome.map(drop).map_err(|error| error.to_cause(&child))
    }

    async fn list_children(&self, app_id: &AppId, kind: ChildKind) -> kube::Result<Vec<ObjectMeta>> {
        let list = || {
            self.cluster.check_served(kind)?;
            let children = self.cluster.children.borrow();
            let listed =
                children.iter().filter(|((owner, child_id), _)| owner == app_id && child_id.kind == kind);
            Ok(listed.map(|(_, object)| object.metadata.clone()).collect())
        };
        self.cluster.env.api_call(list).await
    }

    async fn delete_child(
        &self,
        app_id: &AppId,
        child_id: &ChildId,
        uid: Option<String>,
    ) -> kube::Result<()> {
        let key = (app_id.clone(), child_id.clone());
        let delete = || {
            self.cluster.check_served(child_id.kind)?;
            if self.cluster.get(&key).ok_or_else(|| api_error(404))?.uid() != uid {
                return Err(api_error(409));
            }
            let is_foreign = self.cluster.foreign_objects.borrow().contains_key(&key);
            assert!(!is_foreign, "{} deletes {child_id}, which is not the app's", self.cluster.name);
            check_child_write(&self.cluster, ChildOperation::Delete, &key);
            self.cluster.remove_child(&key)
        };
        self.cluster.env.api_write(delete).await
    }

    /// A released object loses its labels. The model then forgets it, unless the app may take it back.
    async fn release_child(
        &self,
        app_id: &AppId,
        child_id: &ChildId,
        metadata: ObjectMeta,
        released_by: Option<String>,
    ) -> kube::Result<()> {
        let key = (app_id.clone(), child_id.clone());
        let release = || {
            self.cluster.check_served(child_id.kind)?;
            let mut object = self.cluster.get(&key).ok_or_else(|| api_error(404))?;
            if object.resource_version() != metadata.resource_version {
                return Err(api_error(409));
            }
            check_child_write(&self.cluster, ChildOperation::Release, &key);
            self.cluster.remove_child(&key)?;
            if let Some(mark) = released_by {
                object.metadata = ObjectMeta {
                    labels: None,
                    annotations: Some([(RELEASED_ANNOTATION.into(), mark)].into()),
                    managed_fields: None,
                    resource_version: self.cluster.next_version(),
                    ..object.metadata
                };
                self.cluster.kept_objects.borrow_mut().insert(key.clone(), object);
            }
            Ok(())
        };
        self.cluster.env.api_write(release).await
    }

    async fn diagnose_pods(&self, app_id: &AppId, _: &PodQuery) -> kube::Result<Option<Cause>> {
        let read = || {
            let children = self.cluster.children.borrow();
            let has_bad_image = children
                .iter()
                .any(|((owner, _), object)| owner == app_id && image_of(object).ends_with("bad"));
            let lacks_room = children.iter().any(|((owner, _), object)| {
                let pods = object.data["spec"]["replicas"].as_u64().unwrap_or(0);
                owner == app_id && self.cluster.capacity.schedulable(pods) < pods
            });
            let of_image = has_bad_image.then(|| Cause::new(AgentReason::ImagePullBackOff, "no such image"));
            Ok(of_image
                .or_else(|| lacks_room.then(|| Cause::new(AgentReason::Unschedulable, "no node has room"))))
        };
        self.cluster.env.api_call(read).await
    }

    async fn read_config_referrers(
        &self,
        app_id: &AppId,
        child_ids: &[ChildId],
    ) -> kube::Result<Option<ConfigReferrers>> {
        let read = || {
            let children =
                child_ids.iter().filter_map(|child_id| self.cluster.get(&(app_id.clone(), child_id.clone())));
            let serving_template = self.cluster.serving_templates.borrow().get(app_id).cloned();
            let replica_set =
                serving_template.map(|template| json!({"spec": {"replicas": 1, "template": template}}));
            Ok(Some(ConfigReferrers {
                children: children.map(|object| json!(object)).collect(),
                replica_sets: replica_set.into_iter().collect(),
                jobs: Vec::new(),
            }))
        };
        self.cluster.env.api_call(read).await
    }

    async fn list_hook_jobs(&self, app_id: &AppId) -> kube::Result<Vec<HookJob>> {
        self.cluster.env.api_call(|| Ok(from_json(self.cluster.live_jobs(app_id).into()))).await
    }

    async fn read_job(&self, app_id: &AppId, name: &str) -> kube::Result<Option<HookJob>> {
        let find = || self.cluster.live_jobs(app_id).into_iter().find(|job| job["metadata"]["name"] == name);
        self.cluster.env.api_call(|| Ok(find().map(from_json))).await
    }

    async fn create_job(&self, app_id: &AppId, job: Value) -> kube::Result<HookJob> {
        self.cluster.env.api_write(|| self.cluster.create_job(app_id, job).map(from_json)).await
    }

    async fn patch_job(&self, app_id: &AppId, name: &str, patch: Value) -> kube::Result<()> {
        self.cluster.env.api_write(|| self.cluster.patch_job(app_id, name, &patch)).await
    }

    async fn delete_job(&self, app_id: &AppId, name: &str, unchanged: Preconditions) -> kube::Result<()> {
        self.cluster.env.api_write(|| self.cluster.delete_job(app_id, name, &unchanged)).await
    }

    async fn list_job_pods(&self, _: &AppId, job_uid: &str) -> kube::Result<Vec<Value>> {
        self.cluster.env.api_call(|| Ok(self.cluster.job_pods(job_uid))).await
    }

    async fn list_events(&self, _: &AppId, _: &str) -> kube::Result<Vec<PodEvent>> {
        self.cluster.env.api_call(|| Ok(Vec::new())).await
    }

    async fn query_prometheus(&self, query: &str, time: Option<Timestamp>) -> Sample {
        let answer = || match &*self.cluster.prometheus.borrow() {
            Some(prometheus) => Ok(prometheus(&self.cluster, query, time)),
            None => Ok(Sample::Error(NO_PROMETHEUS.into())),
        };
        self.cluster
            .env
            .api_call(answer)
            .await
            .unwrap_or_else(|_| Sample::Error("Prometheus did not answer".into()))
    }
}
