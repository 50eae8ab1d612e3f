//! The calls that list, read, create, patch and delete hooks' Jobs, and that list their pods.

use flotilla_daemon::api;
use flotilla_proto::{AppId, label};
use kube::{
    api::{DeleteParams, GetParams, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::{Request, request},
};
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::pods;
use crate::{
    agent::Agent,
    children::{HookJob, managed_fields::FIELD_MANAGER},
};

/// A Job has one pod for each try.
const MAX_PODS_READ: u32 = 100;

fn jobs(app_id: &AppId) -> Request {
    Request::new(format!("/apis/batch/v1/namespaces/{}/jobs", app_id.namespace))
}

async fn send<T: DeserializeOwned>(
    agent: &Agent,
    request: Result<http::Request<Vec<u8>>, request::Error>,
) -> kube::Result<T> {
    api::call(agent.client.request(request.map_err(kube::Error::BuildRequest)?)).await
}

pub async fn list(agent: &Agent, app_id: &AppId) -> kube::Result<Vec<HookJob>> {
    let selector = format!("{}={},{}={},{}", label::APP, app_id.name, label::FLEET, agent.fleet, label::HOOK);
    pods::list_at(&agent.client, jobs(app_id), &ListParams::default().labels(&selector)).await
}

pub async fn read(agent: &Agent, app_id: &AppId, name: &str) -> kube::Result<Option<HookJob>> {
    api::ignore_not_found(send(agent, jobs(app_id).get(name, &GetParams::default())).await)
}

pub async fn create(agent: &Agent, app_id: &AppId, job: Value) -> kube::Result<HookJob> {
    let params = PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() };
    send(agent, jobs(app_id).create(&params, job.to_string().into())).await
}

pub async fn patch(agent: &Agent, app_id: &AppId, name: &str, patch: Value) -> kube::Result<()> {
    let params = PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() };
    send(agent, jobs(app_id).patch(name, &params, &Patch::Merge(patch))).await.map(|IgnoredAny| ())
}

/// The API server's default for a Job would leave its pods behind.
pub async fn delete(
    agent: &Agent,
    app_id: &AppId,
    name: &str,
    preconditions: Preconditions,
) -> kube::Result<()> {
    let params = DeleteParams::background().preconditions(preconditions);
    send(agent, jobs(app_id).delete(name, &params)).await.map(|IgnoredAny| ())
}

/// A pod keeps the label that is selected here even if its Job is deleted without it.
pub async fn list_pods(agent: &Agent, app_id: &AppId, job_uid: &str) -> kube::Result<Vec<Value>> {
    let selector = format!("batch.kubernetes.io/controller-uid={job_uid}");
    let params = ListParams::default().labels(&selector).limit(MAX_PODS_READ);
    pods::list(&agent.client, &app_id.namespace, "pods", &params).await
}
