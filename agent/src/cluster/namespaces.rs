//! Checks that an app may use its namespace, and creates the namespace if it is missing. None is ever deleted.

use std::time::{Duration, Instant};

use flotilla_daemon::{api, lock};
use flotilla_proto::Cause;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt, api::PostParams, core::ObjectMeta};

use crate::{agent::Agent, apply::api_failure};

/// How long a namespace counts as allowed without being read again.
const CHECK_VALIDITY: Duration = Duration::from_secs(60);

pub async fn ensure(agent: &Agent, name: &str) -> Result<(), Cause> {
    let is_recent = |checked_at: &Instant| checked_at.elapsed() < CHECK_VALIDITY;
    if lock(&agent.checked_namespaces).get(name).is_some_and(is_recent) {
        return Ok(());
    }
    agent.namespace_policy.check_name(name)?;
    let namespace = api::call(get_or_create(agent, name))
        .await
        .map_err(|error| api_failure(&format!("make the namespace {name}"), &error))?;
    agent.namespace_policy.check_existing(name, namespace.labels())?;

    let mut checked_namespaces = lock(&agent.checked_namespaces);
    checked_namespaces.retain(|_, checked_at| is_recent(checked_at));
    checked_namespaces.insert(name.to_owned(), Instant::now());
    Ok(())
}

/// Makes the next [`ensure`] read the namespace again, because it may have been deleted.
pub fn forget(agent: &Agent, name: &str) {
    lock(&agent.checked_namespaces).remove(name);
}

async fn get_or_create(agent: &Agent, name: &str) -> kube::Result<Namespace> {
    let namespaces = Api::<Namespace>::all(agent.client.clone());
    if let Some(namespace) = namespaces.get_opt(name).await? {
        return Ok(namespace);
    }
    let labels = agent.namespace_policy.labels_for_new.clone();
    let metadata = ObjectMeta { name: Some(name.into()), labels: Some(labels), ..ObjectMeta::default() };
    match namespaces.create(&PostParams::default(), &Namespace { metadata, ..Namespace::default() }).await {
        Err(error) if api::status_code(&error) == Some(409) => namespaces.get(name).await,
        outcome => outcome,
    }
}
