//! Answers the calls by which an agent writes one object, and shows each write to the invariant checker.

use flotilla_agent::{apply::ObjectApi, children::DesiredChild, kinds::ChildKind};
use flotilla_proto::AppId;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    ResourceExt,
    api::{DynamicObject, Preconditions},
};
use serde_json::{Value, json};

use super::{
    api_server::api_error,
    invariants::{ChildOperation, check_foreign_object_write},
    member_autoscalers::upper_bound_of,
    member_cluster::{ObjectKey, SimulatedCluster},
    release::Release,
    user::from_json,
};

pub struct SimulatedObjectApi<'a> {
    cluster: &'a SimulatedCluster,
    key: ObjectKey,
    child: &'a DesiredChild,
}

impl<'a> SimulatedObjectApi<'a> {
    pub fn new(cluster: &'a SimulatedCluster, app_id: &AppId, child: &'a DesiredChild) -> Self {
        Self { cluster, key: (app_id.clone(), child.id.clone()), child }
    }

    /// Fails as the API server does if the live object is not the one that the write names. Otherwise checks that the
    /// agent may make the write, and returns the live object.
    fn begin_write(
        &self,
        uid: Option<String>,
        version: Option<String>,
    ) -> kube::Result<Option<DynamicObject>> {
        self.cluster.check_served(self.key.1.kind)?;
        let live = self.cluster.get(&self.key);
        let is_conflict = match &live {
            Some(live) => live.resource_version() != version,
            None => uid.is_some(),
        };
        if is_conflict {
            return Err(api_error(409));
        }
        let (app_id, child_id) = &self.key;
        check_child_write(self.cluster, ChildOperation::Apply, &self.key);
        let record = self.cluster.stored_record(app_id).expect("the checker has seen a record");
        assert!(
            record
                .desired
                .iter()
                .chain(record.prepared())
                .any(|wanted| *wanted == (child_id.clone(), self.child.digest))
                || (record.stubs.contains(child_id) && self.cluster.retains(&self.child.object)),
            "{} applies {child_id} from a record that has been replaced",
            self.cluster.name,
        );
        assert!(
            record.inventory.covers(child_id),
            "{} applies {child_id} before recording it",
            self.cluster.name
        );
        if let Some(foreign_object) = self.cluster.foreign_objects.borrow().get(&self.key) {
            check_foreign_object_write(&self.cluster.name, foreign_object, &record);
        }
        Ok(live)
    }

    fn apply_now(&self, object: Value) -> kube::Result<DynamicObject> {
        let mut object: DynamicObject = from_json(object);
        let live = self.begin_write(object.uid(), object.resource_version())?;
        if self.key.1.kind == ChildKind::DEPLOYMENT {
            let release_of =
                |deployment: &DynamicObject| Release::of_pods(&deployment.data["spec"]["template"]);
            let checker = self.cluster.env.checker.borrow();
            checker.on_deployment_applied(
                &self.key.0,
                &self.cluster.name,
                live.as_ref().map(release_of),
                &release_of(&object),
            );
        } else if self.key.1.kind == ChildKind::AUTOSCALER {
            let (env, cluster, bound) = (&self.cluster.env, &self.cluster.name, upper_bound_of(&object));
            env.trace(|| format!("{cluster} has the bound {bound}"));
            env.checker.borrow_mut().bounds.on_autoscaler_applied(cluster, bound);
        }
        let Some(mut live) = live else {
            (object.metadata.uid, object.metadata.generation) = (self.cluster.next_version(), Some(1));
            object.metadata.managed_fields = Some(vec![agent_entry(&object)]);
            return Ok(self.cluster.put(self.key.clone(), object));
        };
        // An adoption starts with an apply that sets only an annotation.
        if object.metadata.labels.is_none() {
            live.managed_fields_mut().push(agent_entry(&object));
            live.metadata.annotations = object.metadata.annotations;
            return Ok(self.cluster.put(self.key.clone(), live));
        }
        object.metadata.managed_fields = Some(vec![agent_entry(&object)]);
        if leaves_out_replicas(&object) {
            // A field that its only manager leaves out goes back to its default.
            let is_owned = !json!(live.managed_fields())[0]["fieldsV1"]["f:spec"]["f:replicas"].is_null();
            object.data["spec"]["replicas"] =
                if is_owned { json!(1) } else { live.data["spec"]["replicas"].clone() };
        }
        let is_new_spec = live.data["spec"] != object.data["spec"];
        object.metadata.generation = Some(live.metadata.generation.unwrap_or(0) + i64::from(is_new_spec));
        object.metadata.uid = live.uid();
        object.data["status"] = live.data["status"].take();
        Ok(self.cluster.put(self.key.clone(), object))
    }
}

fn leaves_out_replicas(applied: &DynamicObject) -> bool {
    let is_deployment = applied.types.as_ref().is_some_and(|types| types.kind == "Deployment");
    is_deployment && applied.data["spec"]["replicas"].is_null()
}

/// Returns the agent's entry in `managedFields`, with the only fields whose owner the agent looks up.
fn agent_entry(applied: &DynamicObject) -> ManagedFieldsEntry {
    let labels: Value = applied.labels().keys().map(|key| (format!("f:{key}"), json!({}))).collect();
    let spec = if leaves_out_replicas(applied) { json!({}) } else { json!({"f:replicas": {}}) };
    let fields = json!({"f:metadata": {"f:labels": labels}, "f:spec": spec});
    from_json(json!({"manager": "flotilla-agent", "operation": "Apply", "fieldsV1": fields}))
}

/// Traces a write of a child, and has the invariant checker check it.
pub fn check_child_write(cluster: &SimulatedCluster, operation: ChildOperation, key: &ObjectKey) {
    let (SimulatedCluster { env, name, .. }, (app_id, child_id)) = (cluster, key);
    env.trace(|| format!("{name} does {operation:?} on {child_id}"));
    let is_in_use = cluster.is_in_use(key);
    env.checker.borrow().on_child_written(app_id, name, operation, child_id.kind, is_in_use, env.now().wall);
}

impl ObjectApi for SimulatedObjectApi<'_> {
    async fn get(&self) -> kube::Result<Option<DynamicObject>> {
        self.cluster
            .env
            .api_call(|| self.cluster.check_served(self.key.1.kind).map(|()| self.cluster.get(&self.key)))
            .await
    }

    async fn apply(&self, object: Value) -> kube::Result<DynamicObject> {
        self.cluster.env.api_write(|| self.apply_now(object)).await
    }

    async fn set_managed_fields(
        &self,
        resource_version: Option<String>,
        entries: Vec<ManagedFieldsEntry>,
    ) -> kube::Result<DynamicObject> {
        let patch = || {
            self.cluster.get(&self.key).ok_or_else(|| api_error(404))?;
            let mut live = self.begin_write(None, resource_version)?.expect("the object was just read");
            live.metadata.managed_fields = Some(entries);
            Ok(self.cluster.put(self.key.clone(), live))
        };
        self.cluster.env.api_write(patch).await
    }

    async fn dry_run_apply(&self, _: Value) -> kube::Result<DynamicObject> {
        panic!("{} is being adopted, though the only foreign objects are Services", self.child.id)
    }

    async fn remove_annotation(&self, key: &str) -> kube::Result<DynamicObject> {
        panic!("{} still has {key}, though a simulated apply replaces all annotations", self.child.id)
    }

    async fn dry_run_create(&self, _: &Value) -> kube::Result<()> {
        panic!("{} is to be recreated, though no simulated object is immutable", self.child.id)
    }

    async fn delete(&self, _: Preconditions) -> kube::Result<()> {
        panic!("{} is being recreated, though no simulated object is immutable", self.child.id)
    }

    async fn list_services(&self) -> kube::Result<Vec<Value>> {
        panic!("{} is being adopted, though the only foreign objects are Services", self.child.id)
    }
}
