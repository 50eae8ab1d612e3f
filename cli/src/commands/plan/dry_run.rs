//! Finds out what the API server would store for a manifest, without changing anything.

use anyhow::{Context, Result, anyhow};
use flotilla_crds::{FleetPolicy, MemberCluster, Stored, WebApp};
use kube::{
    Api,
    api::{DynamicObject, PostParams},
};
use serde_json::{Value, json};

use super::merge::apply_manifest;
use crate::client::{ApiClient, post_params};

const MAX_ATTEMPTS: usize = 5;

pub struct DryRunResult {
    /// The object as it is stored now, if it exists.
    pub live: Option<Value>,
    /// The object as it would be stored after the manifest is applied.
    pub proposed: Value,
}

/// Merges the manifest into the live object, and has the API server default and validate the result in a dry run.
pub async fn dry_run(
    client: &ApiClient,
    api: &Api<DynamicObject>,
    name: &str,
    manifest: &Value,
) -> Result<DryRunResult> {
    let live = client.call(&format!("read {name}"), api.get_opt(name)).await?.map(|live| json!(live));
    let mut merged = match &live {
        Some(live) => apply_manifest(live, manifest),
        None => manifest.clone(),
    };
    let object = serde_json::from_value(merged.clone())
        .with_context(|| format!("the metadata of {name} is malformed"))?;

    let response =
        client.call(&format!("apply {name}"), send_dry_run(api, name, object, live.is_some())).await?;
    let Some(response) = response else {
        // The API server would increase the generation, which is how the planner recognises an edit.
        if let Some(live) = &live
            && live["spec"] != merged["spec"]
        {
            let next_generation = live["metadata"]["generation"].as_i64().map(|generation| generation + 1);
            merged["metadata"]["generation"] = json!(next_generation);
        }
        return Ok(DryRunResult { live, proposed: merged });
    };

    // The API server has silently dropped any unknown field, but `kubectl apply` would refuse it.
    let spec_error = match manifest["kind"].as_str() {
        Some("WebApp") => serde_json::from_value::<Stored<WebApp>>(merged)?.spec.err(),
        Some("FleetPolicy") => serde_json::from_value::<Stored<FleetPolicy>>(merged)?.spec.err(),
        _ => serde_json::from_value::<Stored<MemberCluster>>(merged)?.spec.err(),
    };
    match spec_error {
        Some(error) => Err(anyhow!("{name} is invalid: {error}")),
        None => Ok(DryRunResult { live, proposed: json!(response) }),
    }
}

/// Returns the API server's response to a dry run, or `None` if a dry run is not possible.
async fn send_dry_run(
    api: &Api<DynamicObject>,
    name: &str,
    mut object: DynamicObject,
    exists: bool,
) -> kube::Result<Option<DynamicObject>> {
    let params = PostParams { dry_run: true, ..post_params() };
    for _ in 0..MAX_ATTEMPTS {
        let response = if exists {
            api.replace(name, &params, &object).await
        } else {
            api.create(&params, &object).await
        };
        match response {
            // The hub has written a status in the meantime, so try again with the latest resource version.
            Err(kube::Error::Api(status)) if status.is_conflict() => {
                let mut metadata = api.get(name).await?.metadata;
                metadata.labels = object.metadata.labels.take();
                metadata.annotations = object.metadata.annotations.take();
                object.metadata = metadata;
            }
            // The user may only read, or the namespace does not exist yet because the same file creates it.
            Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => break,
            response => return response.map(Some),
        }
    }
    Ok(None)
}
