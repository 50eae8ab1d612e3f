//! The calls that list, read, write and delete the Secrets that hold records.

use anyhow::Context;
use flotilla_daemon::api;
use flotilla_proto::label;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, PostParams, Preconditions},
};

use crate::{agent::Agent, apply::record_store, record::RECORD_LABEL_VALUE};

const RECORDS_PER_PAGE: u32 = 50;

fn secrets(agent: &Agent) -> Api<Secret> {
    Api::namespaced(agent.client.clone(), &agent.options.namespace)
}

/// Loads all of this fleet's records into memory.
pub async fn load_records(agent: &Agent) -> anyhow::Result<()> {
    let selector = format!("{}={RECORD_LABEL_VALUE},{}={}", label::HOLDS, label::FLEET, agent.fleet);
    let mut params = ListParams::default().labels(&selector).limit(RECORDS_PER_PAGE);
    loop {
        let page =
            api::call(secrets(agent).list(&params)).await.context("cannot list the agent's records")?;
        for secret in page.items {
            record_store::load_record(agent, secret);
        }
        match page.metadata.continue_.filter(|token| !token.is_empty()) {
            Some(token) => params = params.continue_token(&token),
            None => return Ok(()),
        }
    }
}

pub async fn read(agent: &Agent, name: &str) -> kube::Result<Option<Secret>> {
    api::call(secrets(agent).get_opt(name)).await
}

/// Creates the Secret or, if it has a resource version, replaces that version. Returns the new version.
pub async fn save(agent: &Agent, mut secret: Secret) -> kube::Result<Option<String>> {
    // One empty entry stops the API server from tracking field ownership, which would slow down every change.
    secret.metadata.managed_fields = Some(vec![Default::default()]);
    let params = PostParams::default();
    let stored = match secret.metadata.resource_version {
        Some(_) => api::call(secrets(agent).replace(&secret.name_any(), &params, &secret)).await?,
        None => api::call(secrets(agent).create(&params, &secret)).await?,
    };
    Ok(stored.metadata.resource_version)
}

pub async fn delete(agent: &Agent, name: &str, resource_version: Option<String>) -> kube::Result<()> {
    let params = DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
    api::call(secrets(agent).delete(name, &params)).await.map(drop)
}
