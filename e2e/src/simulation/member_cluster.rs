//! A model of one member cluster: its API server, its Deployment controller and its pods. It outlives the agent.

use std::{
    cell::{Cell, RefCell},
    collections::{BTreeMap, VecDeque},
    rc::Rc,
};

use flotilla_agent::{
    children::{ChildId, ObservedChild},
    kinds::ChildKind,
    record::AppRecord,
};
use flotilla_daemon::watch::WatchEvent;
use flotilla_proto::{AppId, ClusterName, FleetId, Sample};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{
    api_server::api_error,
    environment::Environment,
    job::{JobBehavior, SimulatedJob},
    member_capacity::ClusterCapacity,
    release::Release,
    user::from_json,
};

/// The base kinds that the simulated apps use.
pub const KINDS: [ChildKind; 5] = [
    ChildKind::CONFIG_MAP,
    ChildKind::SECRET,
    ChildKind::SERVICE,
    ChildKind::DEPLOYMENT,
    ChildKind::AUTOSCALER,
];
pub const FLEET: FleetId = FleetId(1);

/// An object's app, and its kind and name.
pub type ObjectKey = (AppId, ChildId);

/// Whether the API server can serve a kind.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum KindAvailability {
    #[default]
    Served,
    /// Its CRD has been deleted, and its objects with it.
    Missing,
    /// Its objects exist, and every request for them fails.
    Failing,
}

/// Answers a query about a cluster, at a time or else now.
pub type PrometheusModel = Box<dyn Fn(&SimulatedCluster, &str, Option<Timestamp>) -> Sample>;
/// Chooses what a Job will do, from the object that is created.
pub type JobModel = Box<dyn Fn(&Value) -> JobBehavior>;

pub struct SimulatedCluster {
    pub name: ClusterName,
    pub env: Rc<Environment>,
    /// The objects that have an app's labels.
    pub children: RefCell<BTreeMap<ObjectKey, DynamicObject>>,
    /// Objects that someone else has made under a child's name. They lack the labels, so no watch delivers them.
    pub foreign_objects: RefCell<BTreeMap<ObjectKey, DynamicObject>>,
    /// The objects that an app has released and may take back. They lack the labels too.
    pub kept_objects: RefCell<BTreeMap<ObjectKey, DynamicObject>>,
    pub widgets: Cell<KindAvailability>,
    /// The Secrets that hold the agent's records, by name.
    pub records: RefCell<BTreeMap<String, Secret>>,
    /// The pod template of each app's ready pods. They stay until those of a later template are ready.
    pub serving_templates: RefCell<BTreeMap<AppId, Value>>,
    /// The watch events that have not reached the agent yet.
    pub watch_events: RefCell<VecDeque<(ChildKind, WatchEvent<ObservedChild>)>>,
    /// While this is true, no new pod becomes ready.
    pub blocks_new_pods: Cell<bool>,
    /// While this is true, no Service has an address.
    pub blocks_load_balancers: Cell<bool>,
    pub capacity: ClusterCapacity,
    /// Every Job that has ever been created, oldest first.
    pub jobs: RefCell<Vec<SimulatedJob>>,
    pub job_behavior: RefCell<JobModel>,
    /// With `None` the agent has no Prometheus, which it tells the hub when it next connects.
    pub prometheus: RefCell<Option<PrometheusModel>>,
    resource_version: Cell<u64>,
}

pub fn image_of(deployment: &DynamicObject) -> &str {
    deployment.data["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
}

impl SimulatedCluster {
    pub fn new(env: &Rc<Environment>, name: ClusterName) -> Rc<Self> {
        Rc::new(Self {
            name,
            env: env.clone(),
            children: RefCell::default(),
            foreign_objects: RefCell::default(),
            kept_objects: RefCell::default(),
            widgets: Cell::default(),
            records: RefCell::default(),
            serving_templates: RefCell::default(),
            watch_events: RefCell::default(),
            blocks_new_pods: Cell::default(),
            blocks_load_balancers: Cell::default(),
            capacity: ClusterCapacity::default(),
            jobs: RefCell::default(),
            job_behavior: RefCell::new(Box::new(JobBehavior::by_image)),
            prometheus: RefCell::default(),
            // An apply names version 1 to say that no object may exist, so no object has that version.
            resource_version: Cell::new(1),
        })
    }

    pub fn next_version(&self) -> Option<String> {
        self.resource_version.update(|version| version + 1);
        Some(self.resource_version.get().to_string())
    }

    /// Returns the object with this name, whoever has made it.
    pub fn get(&self, key: &ObjectKey) -> Option<DynamicObject> {
        let stores = [&self.children, &self.foreign_objects, &self.kept_objects];
        stores.iter().find_map(|objects| objects.borrow().get(key).cloned())
    }

    /// Stores an object under a new resource version, and returns it. It counts as a child if it has any label.
    pub fn put(&self, key: ObjectKey, mut object: DynamicObject) -> DynamicObject {
        object.metadata.resource_version = self.next_version();
        if object.metadata.labels.is_none() {
            self.foreign_objects.borrow_mut().insert(key, object.clone());
            return object;
        }
        let event = WatchEvent::Applied(ObservedChild::new(key.1.kind, &object));
        self.watch_events.borrow_mut().push_back((key.1.kind, event));
        self.foreign_objects.borrow_mut().remove(&key);
        self.kept_objects.borrow_mut().remove(&key);
        self.children.borrow_mut().insert(key, object.clone());
        object
    }

    pub fn remove_child(&self, key: &ObjectKey) -> kube::Result<()> {
        let (app_id, ChildId { kind, .. }) = key;
        let mut object = self.children.borrow_mut().remove(key).ok_or_else(|| api_error(404))?;
        if *kind == ChildKind::DEPLOYMENT {
            self.serving_templates.borrow_mut().remove(app_id);
            self.env.checker.borrow_mut().on_all_pods_lost(app_id, &self.name);
        } else if *kind == ChildKind::AUTOSCALER {
            self.env.checker.borrow_mut().bounds.on_autoscaler_removed(&self.name);
        }
        object.metadata.resource_version = self.next_version();
        let event = WatchEvent::Deleted(ObservedChild::new(*kind, &object));
        self.watch_events.borrow_mut().push_back((*kind, event));
        Ok(())
    }

    /// Creates a Service with the app's name, as Helm or some operator might. Any Service of the app is deleted first.
    pub fn create_foreign_service(&self, app_id: &AppId, has_controller: bool) {
        let key = (app_id.clone(), ChildId { kind: ChildKind::SERVICE, name: app_id.name.to_string() });
        self.remove_child(&key).ok();
        let controller =
            json!({"apiVersion": "v1", "kind": "Operator", "name": "other", "uid": "1", "controller": true});
        let service = from_json(json!({
            "metadata": {
                "name": app_id.name,
                "namespace": app_id.namespace,
                "uid": self.next_version(),
                "ownerReferences": has_controller.then_some([controller]),
                "managedFields": [{"manager": "helm", "operation": "Update", "fieldsV1": {"f:spec": {"f:selector": {}}}}],
            },
            "spec": {"selector": {"app": "former"}},
        }));
        self.put(key, service);
    }

    /// Returns the record that is stored for an app.
    pub fn stored_record(&self, app_id: &AppId) -> Option<AppRecord> {
        let read =
            |secret: &Secret| AppRecord::from_secret(secret.clone(), FLEET).expect("a record can be read");
        self.records.borrow().values().map(read).find(|(owner, _)| owner == app_id).map(|(_, record)| record)
    }

    /// Returns whether a stored record has kept the values of this Secret, which the hub no longer sends.
    pub fn retains(&self, secret: &Value) -> bool {
        let records = self.records.borrow();
        let lists = records.values().filter_map(|record| record.data.as_ref()?.get("retained"));
        let mut retained = lists
            .flat_map(|json| serde_json::from_slice::<Vec<Value>>(&json.0).expect("a record can be read"));
        retained.any(|other| {
            other["metadata"]["name"] == secret["metadata"]["name"] && other["data"] == secret["data"]
        })
    }

    /// Returns whether the app's pods or clients depend on a child. Of the base kinds, only a ConfigMap or a
    /// Secret can be unused. Any other object is in use for as long as the record wants it.
    pub fn is_in_use(&self, (app_id, child_id): &ObjectKey) -> bool {
        let names_child = |template: &Value| template.to_string().contains(&format!("\"{}\"", child_id.name));
        let is_config = [ChildKind::CONFIG_MAP, ChildKind::SECRET].contains(&child_id.kind);
        // A prepared object is in use while the tasks name it. A running hook uses the config that it names, and may
        // reach any other object.
        let is_used_by_job = self.jobs.borrow().iter().any(|job| {
            job.app_id == *app_id
                && job.is_running()
                && (!is_config || names_child(&job.object["spec"]["template"]))
        });
        let is_for_hooks = |record: AppRecord| {
            record.prepared().iter().any(|(id, _)| id == child_id)
                || (record.slot.intent.is_run() && is_used_by_job && child_id.kind != ChildKind::CRON_JOB)
        };
        if self.stored_record(app_id).is_some_and(is_for_hooks) {
            return true;
        }
        let wants_child = |record: AppRecord| {
            record.desired.iter().any(|(id, _)| id == child_id) || record.stubs.contains(child_id)
        };
        let is_wanted = || self.stored_record(app_id).is_some_and(wants_child);
        if !child_id.kind.is_base() {
            return is_wanted();
        }
        !is_config
            || (child_id.kind == ChildKind::SECRET && is_wanted())
            || self.serving_templates.borrow().get(app_id).is_some_and(names_child)
            || self.children.borrow().iter().any(|((owner, other), object)| {
                owner == app_id
                    && other.kind == ChildKind::DEPLOYMENT
                    && names_child(&object.data["spec"]["template"])
            })
    }

    /// Takes one Deployment one step further. Returns false if none has a step to take.
    pub fn step_deployment_controller(&self) -> bool {
        let next_step = self.children.borrow().iter().find_map(|(key, object)| {
            (key.1.kind == ChildKind::DEPLOYMENT).then_some(())?;
            Some((key.clone(), self.advance_deployment(&key.0, object)?))
        });
        next_step.map(|(key, status)| self.set_status(&key, status)).is_some()
    }

    /// Returns the Deployment's next status. Old pods stay ready until the new ones are, as with `maxUnavailable: 0`.
    fn advance_deployment(&self, app_id: &AppId, deployment: &DynamicObject) -> Option<Value> {
        let (spec, status) = (&deployment.data["spec"], &deployment.data["status"]);
        let (image, generation) = (image_of(deployment), deployment.metadata.generation);
        let desired = spec["replicas"].as_u64()?;
        let ready = status["readyReplicas"].as_u64().unwrap_or(0).min(desired);
        let scheduled = self.capacity.schedulable(desired);
        let (updated, ready) = match status["observedGeneration"].as_i64() == generation {
            false => (0, ready),
            true if self.blocks_new_pods.get() || image.ends_with("bad") => return None,
            true if status["updatedReplicas"] == desired && ready == scheduled => return None,
            true => (desired, scheduled),
        };
        if updated == desired && scheduled == 0 && desired > 0 {
            self.serving_templates.borrow_mut().remove(app_id);
            self.env.checker.borrow_mut().on_all_pods_lost(app_id, &self.name);
        } else if updated == desired {
            self.serving_templates.borrow_mut().insert(app_id.clone(), spec["template"].clone());
            let (release, now) = (Release::of_pods(&spec["template"]), self.env.elapsed.get());
            self.env
                .checker
                .borrow_mut()
                .on_deployment_available(app_id, &self.name, release, scheduled, now);
        }
        Some(json!({
            "observedGeneration": generation, "replicas": desired, "updatedReplicas": updated,
            "readyReplicas": ready, "availableReplicas": ready,
        }))
    }

    pub fn crash_a_pod(&self, key: &ObjectKey) {
        let mut status = self.children.borrow()[key].data["status"].clone();
        if let Some(left) = status["readyReplicas"].as_u64().and_then(|ready| ready.checked_sub(1)) {
            (status["readyReplicas"], status["availableReplicas"]) = (left.into(), left.into());
            if left == 0 {
                self.env.checker.borrow_mut().on_all_pods_lost(&key.0, &self.name);
            }
            self.set_status(key, status);
        }
    }

    pub fn set_status(&self, key: &ObjectKey, status: Value) {
        let mut object = self.children.borrow()[key].clone();
        object.data["status"] = status;
        self.put(key.clone(), object);
    }
}
