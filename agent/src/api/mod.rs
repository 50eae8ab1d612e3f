//! The agent's calls to its API server.

mod namespaces;
mod pods;
pub mod presence;
pub mod probe;
mod replica_sets;
mod write;

use std::time::{Duration, Instant};

use anyhow::Context;
use flotilla_daemon::api;
use flotilla_proto::{AppId, Cause, FleetId, label};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::ObjectMeta,
};
pub use namespaces::Namespaces;
use serde_json::{Value, json};

use crate::{
    agent::Agent,
    app::Write,
    child::{CONTENT_ANNOTATION, Child, ChildId, Kind},
    ledger::Ledger,
    member::Member,
    ownership::is_our_entry,
    record,
    terms::KEPT_ANNOTATION,
};

impl Member for Agent {
    fn ledger<T>(&self, act: impl FnOnce(&mut Ledger) -> T) -> T {
        self.ledger(act)
    }

    fn fleet(&self) -> FleetId {
        self.fleet
    }

    fn kinds(&self) -> impl DoubleEndedIterator<Item = Kind> {
        self.kinds()
    }

    fn now(&self) -> (Instant, Timestamp) {
        (Instant::now(), Timestamp::now())
    }

    fn wake_after(&self, app: &AppId, delay: Duration) {
        self.apps.add_after(app.clone(), delay);
    }

    async fn read_record(&self, name: &str) -> kube::Result<Option<Secret>> {
        api::call(records(self).get_opt(name)).await
    }

    async fn save_record(&self, record: &Secret) -> kube::Result<Option<String>> {
        let (records, params, record) = (records(self), PostParams::default(), &mut record.clone());
        // One empty entry stops the API server from tracking who owns which field, which every change would wait for.
        record.metadata.managed_fields = Some(vec![Default::default()]);
        let stored = match record.metadata.resource_version {
            Some(_) => api::call(records.replace(&record.name_any(), &params, record)).await,
            None => api::call(records.create(&params, record)).await,
        };
        Ok(stored?.metadata.resource_version)
    }

    async fn drop_record(&self, name: &str, version: Option<String>) -> kube::Result<()> {
        let params =
            DeleteParams::default().preconditions(Preconditions { resource_version: version, uid: None });
        api::call(records(self).delete(name, &params)).await.map(drop)
    }

    async fn admit_namespace(&self, name: &str) -> Result<(), Cause> {
        self.namespaces.admit(&self.client, name).await
    }

    async fn write_child(&self, app: &AppId, child: Child, write: &Write) -> Result<(), Cause> {
        write::write(self, app, child, write).await?;
        if write.child.kind.may_be_missing() {
            self.kind_arrived.notify_waiters();
        }
        Ok(())
    }

    async fn list_children(&self, app: &AppId, kind: Kind) -> kube::Result<Vec<ObjectMeta>> {
        let params = ListParams::default().labels(&format!(
            "{}={},{}={}",
            label::APP,
            app.name,
            label::FLEET,
            self.fleet
        ));
        Ok(api::call(children_api(self, app, kind).list_metadata(&params))
            .await?
            .into_iter()
            .map(|object| object.metadata)
            .collect())
    }

    async fn delete_child(&self, app: &AppId, child: &ChildId, uid: Option<String>) -> kube::Result<()> {
        let params = DeleteParams::background().preconditions(Preconditions { uid, resource_version: None });
        api::call(children_api(self, app, child.kind).delete(&child.name, &params)).await.map(drop)
    }

    /// The pod template keeps its labels, so no pod restarts.
    async fn release_child(&self, app: &AppId, child: &ChildId, metadata: ObjectMeta) -> kube::Result<()> {
        let mut others: Vec<_> =
            metadata.managed_fields.into_iter().flatten().filter(|entry| !is_our_entry(entry)).collect();
        if others.is_empty() {
            // The API server reads an empty list as "no change", and one empty entry as "none".
            others.push(Default::default());
        }
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": metadata.resource_version,
            "labels": {label::APP: null, label::FLEET: null, label::MANAGED_BY: null},
            "annotations": {CONTENT_ANNOTATION: null, KEPT_ANNOTATION: null},
            "managedFields": others,
        }}));
        api::call(children_api(self, app, child.kind).patch(&child.name, &PatchParams::default(), &patch))
            .await
            .map(drop)
    }

    async fn read_pods(&self, app: &AppId, replica_set: Option<&str>) -> kube::Result<Option<Cause>> {
        pods::look(self, app, replica_set).await
    }

    async fn read_with_replica_sets(
        &self,
        app: &AppId,
        children: &[ChildId],
    ) -> kube::Result<Option<Vec<Value>>> {
        replica_sets::with_children(self, app, children).await.map(Some)
    }

    fn met_another_agent(&self) {
        self.suspect_another_agent();
    }
}

pub async fn load_records(agent: &Agent) -> anyhow::Result<()> {
    let labels = format!("{}={},{}={}", label::HOLDS, record::HOLDS, label::FLEET, agent.fleet);
    let mut params = ListParams::default().labels(&labels).limit(50);
    loop {
        let page =
            api::call(records(agent).list(&params)).await.context("cannot list the agent's records")?;
        page.items.into_iter().for_each(|secret| record::load(agent, secret));
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(()),
        }
    }
}

fn records(agent: &Agent) -> Api<Secret> {
    Api::namespaced(agent.client.clone(), &agent.options.namespace)
}

fn children_api(agent: &Agent, app: &AppId, kind: Kind) -> Api<DynamicObject> {
    Api::namespaced_with(agent.client.clone(), &app.namespace, &kind.resource())
}
