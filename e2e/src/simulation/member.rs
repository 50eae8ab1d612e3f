//! One member: its API server and Deployment controller, and the real agent's ledger and passes on top.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, BTreeSet, VecDeque},
    rc::Rc,
    time::{Duration, Instant},
};

use flotilla_agent::{
    app::Write,
    apply,
    child::{Child, ChildId, Kind},
    ledger::Ledger,
    member::Member,
    record::{self, Record},
    seen::Sighting,
};
use flotilla_daemon::watch::Change;
use flotilla_proto::{AgentReason, AppId, Cause, ClusterName, Digest, FleetId, Slot};
use futures::FutureExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::DynamicObject, core::ObjectMeta};
use serde_json::{Value, json};

use super::{
    oracle::Touch,
    stage::{Stage, refusal},
    tasks::Tasks,
};

pub const KINDS: [Kind; 3] = [Kind::ConfigMap, Kind::Service, Kind::Deployment];
const FLEET: FleetId = FleetId(1);

/// What outlives the agent.
pub struct Cluster {
    pub name: ClusterName,
    pub children: RefCell<BTreeMap<(AppId, ChildId), DynamicObject>>,
    /// No new pod gets ready.
    pub is_jammed: Cell<bool>,
    stage: Rc<Stage>,
    /// The pod template of each app's ready pods. They stay until those of a later template are ready.
    serving: RefCell<BTreeMap<AppId, Value>>,
    records: RefCell<BTreeMap<String, Secret>>,
    version: Cell<u64>,
    /// What the agent's watches have yet to hear.
    events: RefCell<VecDeque<(Kind, Change<Sighting>)>>,
}

pub struct Agent {
    cluster: Rc<Cluster>,
    ledger: RefCell<Ledger>,
    wakes: RefCell<Vec<(AppId, Duration)>>,
}

pub struct Process {
    pub agent: Rc<Agent>,
    pub tasks: Tasks<AppId>,
}

pub fn image_of(deployment: &DynamicObject) -> &str {
    deployment.data["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
}

impl Cluster {
    pub fn new(stage: &Rc<Stage>, name: ClusterName) -> Rc<Self> {
        let (children, is_jammed, serving, records, version, events) = Default::default();
        Rc::new(Self { name, children, is_jammed, stage: stage.clone(), serving, records, version, events })
    }

    fn next_version(&self) -> Option<String> {
        self.version.update(|version| version + 1);
        Some(self.version.get().to_string())
    }

    fn put(&self, key: (AppId, ChildId), mut object: DynamicObject) -> Sighting {
        object.metadata.resource_version = self.next_version();
        let (kind, sighting) = (key.1.kind, Sighting::of(key.1.kind, &object));
        self.events.borrow_mut().push_back((kind, Change::Applied(sighting.clone())));
        self.children.borrow_mut().insert(key, object);
        sighting
    }

    pub fn remove(&self, key: &(AppId, ChildId)) -> kube::Result<()> {
        let mut object = self.children.borrow_mut().remove(key).ok_or_else(|| refusal(404))?;
        if key.1.kind == Kind::Deployment {
            self.serving.borrow_mut().remove(&key.0);
        }
        object.metadata.resource_version = self.next_version();
        self.events.borrow_mut().push_back((key.1.kind, Change::Deleted(Sighting::of(key.1.kind, &object))));
        Ok(())
    }

    fn set_status(&self, key: &(AppId, ChildId), status: Value) {
        let mut object = self.children.borrow()[key].clone();
        object.data["status"] = status;
        self.put(key.clone(), object);
    }

    /// Takes one Deployment one step. Old pods stay ready until the new ones are, as with no pod unavailable.
    pub fn control(&self) -> bool {
        let next = self
            .children
            .borrow()
            .iter()
            .filter(|((_, child), _)| child.kind == Kind::Deployment)
            .find_map(|(key, object)| {
                let (status, image, generation) =
                    (&object.data["status"], image_of(object), object.metadata.generation);
                let wanted = object.data["spec"]["replicas"].as_u64()?;
                let ready = status["readyReplicas"].as_u64().unwrap_or(0).min(wanted);
                let (updated, ready) = match status["observedGeneration"].as_i64() == generation {
                    false => (0, ready),
                    true if self.is_jammed.get() || image.ends_with("bad") => return None,
                    true if status["updatedReplicas"] == wanted && ready == wanted => return None,
                    true => (wanted, wanted),
                };
                if updated == wanted {
                    self.serving.borrow_mut().insert(key.0.clone(), object.data["spec"]["template"].clone());
                    self.stage.oracle.borrow_mut().became_well(
                        &key.0,
                        &self.name,
                        image,
                        wanted,
                        self.stage.elapsed.get(),
                    );
                }
                let status = json!({
                    "observedGeneration": generation, "replicas": wanted, "updatedReplicas": updated,
                    "readyReplicas": ready, "availableReplicas": ready,
                });
                Some((key.clone(), status))
            });
        next.map(|(key, status)| self.set_status(&key, status)).is_some()
    }

    pub fn crash_a_pod(&self, key: &(AppId, ChildId)) {
        let mut status = self.children.borrow()[key].data["status"].clone();
        if let Some(left) = status["readyReplicas"].as_u64().and_then(|ready| ready.checked_sub(1)) {
            (status["readyReplicas"], status["availableReplicas"]) = (left.into(), left.into());
            self.set_status(key, status);
        }
    }

    /// Whether the stored record asks for exactly this child.
    fn is_recorded(&self, app: &AppId, child: &ChildId, digest: Digest) -> bool {
        let records = self.records.borrow();
        let stored =
            records.values().filter(|secret| Self::slot_in(secret).is_some_and(|(own, _)| own == *app));
        let mut stored = stored.filter_map(|secret| Record::from_secret(secret.clone(), FLEET).ok());
        stored.any(|(_, record)| record.wanted.contains(&(child.clone(), digest)))
    }

    fn slot_in(record: &Secret) -> Option<(AppId, Slot)> {
        let mut header: Value = serde_json::from_slice(&record.data.as_ref()?.get("slot")?.0).ok()?;
        serde_json::from_value(json!([header["app"].take(), header["slot"].take()])).ok()
    }
}

impl Process {
    pub fn start(cluster: &Rc<Cluster>) -> Self {
        let agent = Agent { cluster: cluster.clone(), ledger: RefCell::default(), wakes: RefCell::default() };
        cluster.records.borrow().values().for_each(|secret| record::load(&agent, secret.clone()));
        agent.list_again();
        Self { agent: agent.into(), tasks: Tasks::default() }
    }

    pub fn work(&mut self) -> bool {
        self.agent.wakes.take().into_iter().for_each(|(app, at)| self.tasks.add(app, at));
        let agent = self.agent.clone();
        self.tasks.step(&self.agent.cluster.stage, |app| {
            async move { apply::pass(&*agent, &app).await }.boxed_local()
        })
    }
}

impl Agent {
    /// The watches break, and what they had yet to hear is lost.
    pub fn list_again(&self) {
        self.cluster.events.borrow_mut().clear();
        self.list();
    }

    /// What an agent does that has been replaced, has no stream, and runs on: it sees the children as they are, and
    /// makes its passes. They are not interrupted, and it never stands by, so only its records hold it back.
    pub fn act_as_old_agent(&self) {
        let stage = &self.cluster.stage;
        let had_faults = stage.has_faults.replace(false);
        self.ledger(Ledger::start_stream);
        self.list();
        let apps: BTreeSet<_> = self.wakes.take().into_iter().map(|(app, _)| app).collect();
        apps.iter().for_each(|app| _ = apply::pass(self, app).now_or_never());
        stage.has_faults.set(had_faults);
    }

    fn list(&self) {
        self.ledger(|ledger| {
            Kind::ALL.into_iter().for_each(|kind| ledger.observe(kind, Change::Broken));
            ledger.observe_autoscalers(Change::Listed(Vec::new()));
            for kind in Kind::ALL {
                let children = self.cluster.children.borrow();
                let listed = children.iter().filter(|((_, child), _)| child.kind == kind);
                let listed = listed.map(|(_, object)| ledger.recognise(kind, object, FLEET)).collect();
                ledger.observe(kind, Change::Listed(listed));
            }
            ledger.probed(true);
        });
    }

    pub fn observe(&self) -> bool {
        let event = self.cluster.events.borrow_mut().pop_front();
        event.map(|(kind, change)| self.ledger(|ledger| ledger.observe(kind, change))).is_some()
    }

    fn touch(&self, touch: Touch, app: &AppId, child: &ChildId) {
        let Cluster { stage, name, children, serving, .. } = &*self.cluster;
        stage.note(|| format!("{name} does {touch:?} on {child}"));
        let names_it = |template: &Value| template.to_string().contains(&format!("\"{}\"", child.name));
        let is_in_use = child.kind != Kind::ConfigMap
            || serving.borrow().get(app).is_some_and(names_it)
            || children.borrow().iter().any(|((owner, other), object)| {
                owner == app && other.kind == Kind::Deployment && names_it(&object.data["spec"]["template"])
            });
        stage.oracle.borrow().child_touched(app, name, touch, child.kind, is_in_use, stage.now().wall);
    }
}

impl Member for Agent {
    fn ledger<T>(&self, act: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = self.ledger.borrow_mut();
        let outcome = act(&mut ledger);
        ledger.take_wakes().iter().for_each(|app| self.wake_after(app, Duration::ZERO));
        outcome
    }

    fn fleet(&self) -> FleetId {
        FLEET
    }

    fn kinds(&self) -> impl DoubleEndedIterator<Item = Kind> {
        KINDS.into_iter()
    }

    fn now(&self) -> (Instant, Timestamp) {
        let now = self.cluster.stage.now();
        (now.steady, now.wall)
    }

    fn wake_after(&self, app: &AppId, delay: Duration) {
        self.wakes.borrow_mut().push((app.clone(), self.cluster.stage.elapsed.get() + delay));
    }

    async fn read_record(&self, name: &str) -> kube::Result<Option<Secret>> {
        self.cluster.stage.call(|| Ok(self.cluster.records.borrow().get(name).cloned())).await
    }

    async fn save_record(&self, record: &Secret) -> kube::Result<Option<String>> {
        let Cluster { stage, name, records, .. } = &*self.cluster;
        let write = || {
            if records.borrow().get(&record.name_any()).and_then(ResourceExt::resource_version)
                != record.resource_version()
            {
                return Err(refusal(409));
            }
            let (app, slot) = Cluster::slot_in(record).expect("a record names its app and its slot");
            stage.note(|| format!("{name} records {} {:?} {:?}", app.name, slot.stamp, slot.intent));
            stage.oracle.borrow_mut().recorded(&app, name, slot);
            let mut stored = record.clone();
            stored.metadata.resource_version = self.cluster.next_version();
            Ok(records.borrow_mut().entry(stored.name_any()).insert_entry(stored).get().resource_version())
        };
        stage.write(write).await
    }

    async fn drop_record(&self, name: &str, _: Option<String>) -> kube::Result<()> {
        panic!("{name} was dropped, though no simulation lasts a month")
    }

    async fn admit_namespace(&self, _: &str) -> Result<(), Cause> {
        Ok(())
    }

    async fn write_child(&self, app: &AppId, child: Child, write: &Write) -> Result<(), Cause> {
        let (cluster, key) = (&self.cluster, (app.clone(), child.id));
        let apply = || {
            self.touch(Touch::Apply, app, &key.1);
            assert!(
                cluster.is_recorded(app, &key.1, child.digest),
                "{} applies {} from a record that has been replaced",
                cluster.name,
                key.1
            );
            let mut object: DynamicObject =
                serde_json::from_value(child.object).map_err(kube::Error::SerdeError)?;
            let ours = json!([{"manager": "flotilla-agent", "operation": "Apply", "fieldsV1": {"f:spec": {"f:replicas": {}}}}]);
            object.metadata.managed_fields = serde_json::from_value(ours).map_err(kube::Error::SerdeError)?;
            (object.metadata.uid, object.metadata.generation) = (cluster.next_version(), Some(1));
            if let Some(live) = cluster.children.borrow().get(&key) {
                let is_new_spec = live.data["spec"] != object.data["spec"];
                object.metadata.generation =
                    live.metadata.generation.map(|generation| generation + i64::from(is_new_spec));
                (object.metadata.uid, object.data["status"]) = (live.uid(), live.data["status"].clone());
            }
            Ok(cluster.put(key.clone(), object))
        };
        let written = cluster
            .stage
            .write(apply)
            .await
            .map_err(|error| Cause::new(AgentReason::ApiError, error.to_string()))?;
        self.ledger(|ledger| ledger.wrote(written, child.digest, write.terms.clone()));
        Ok(())
    }

    async fn list_children(&self, app: &AppId, kind: Kind) -> kube::Result<Vec<ObjectMeta>> {
        let list = || {
            let children = self.cluster.children.borrow();
            let listed = children.iter().filter(|((owner, child), _)| owner == app && child.kind == kind);
            Ok(listed.map(|(_, object)| object.metadata.clone()).collect())
        };
        self.cluster.stage.call(list).await
    }

    async fn delete_child(&self, app: &AppId, child: &ChildId, uid: Option<String>) -> kube::Result<()> {
        let key = (app.clone(), child.clone());
        let delete = || {
            if self.cluster.children.borrow().get(&key).is_some_and(|live| live.uid() != uid) {
                return Err(refusal(409));
            }
            self.touch(Touch::Delete, app, child);
            self.cluster.remove(&key)
        };
        self.cluster.stage.write(delete).await
    }

    /// Without its labels, the object is no longer seen.
    async fn release_child(&self, app: &AppId, child: &ChildId, _: ObjectMeta) -> kube::Result<()> {
        let release = || {
            self.touch(Touch::Release, app, child);
            self.cluster.remove(&(app.clone(), child.clone()))
        };
        self.cluster.stage.write(release).await
    }

    async fn read_pods(&self, app: &AppId, _: Option<&str>) -> kube::Result<Option<Cause>> {
        let read = || {
            let is_bad = self
                .cluster
                .children
                .borrow()
                .iter()
                .any(|((owner, _), object)| owner == app && image_of(object).ends_with("bad"));
            Ok(is_bad.then(|| Cause::new(AgentReason::ImagePullBackOff, "no such image")))
        };
        self.cluster.stage.call(read).await
    }

    async fn read_with_replica_sets(
        &self,
        app: &AppId,
        children: &[ChildId],
    ) -> kube::Result<Option<Vec<Value>>> {
        let read = || {
            let (live, serving) = (self.cluster.children.borrow(), self.cluster.serving.borrow());
            let live = children.iter().filter_map(|child| live.get(&(app.clone(), child.clone())));
            let replica_set =
                |template| json!({"kind": "ReplicaSet", "spec": {"replicas": 1, "template": template}});
            Ok(Some(live.map(|object| json!(object)).chain(serving.get(app).map(replica_set)).collect()))
        };
        self.cluster.stage.call(read).await
    }
}
