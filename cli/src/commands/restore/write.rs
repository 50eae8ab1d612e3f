//! Writes a backup's objects. An object that exists already, for example because it was applied from Git, keeps its spec.

use std::{collections::BTreeMap, fmt::Debug, time::Duration};

use anyhow::{Context, Result};
use flotilla_crds::{Backup, FINALIZER, FleetPolicy, MemberCluster, WebApp, blocks::StringMap};
use flotilla_planner::KeptSecret;
use flotilla_proto::label;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::{
    api::{
        apps::v1::ControllerRevision,
        core::v1::{ConfigMap, Namespace, Secret},
    },
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    Api, CustomResourceExt, Resource, ResourceExt,
    api::{ApiResource, DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};
use kube_runtime::wait::{await_condition, conditions::is_crd_established};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::preflight::{RESTORED_FROM, RestoreScope};
use crate::client::{ApiClient, WatchCache, patch_params, post_params, raw_objects::NamespacedName};

const CONCURRENT_WRITES: usize = 8;
const CRD_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a running hub gets to observe all the restored clusters, or policies.
const HUB_TIMEOUT: Duration = Duration::from_secs(300);
const LEADER_CHECK_INTERVAL: Duration = Duration::from_secs(2);
/// The fields of an app's status that describe its health, which is out of date by the time of a restore.
const HEALTH_FIELDS: [&str; 7] =
    ["conditions", "clusters", "problems", "summary", "columns", "readyReplicas", "cronJobs"];

/// Restores everything except the fleet's keys. Each step needs the objects from the steps above it.
pub async fn restore_objects(client: &ApiClient, backup: &Backup, hub_namespace: &str) -> Result<()> {
    restore_crds(client, backup).await?;

    let hub_namespace_object = json!({"metadata": {"name": hub_namespace}});
    let namespaces = backup.namespaces.iter().chain([&hub_namespace_object]);
    write_each(namespaces, |namespace| create_or_add_labels::<Namespace>(client, namespace)).await?;
    write_each(&backup.secrets, |secret| create_if_missing::<Secret>(client, secret)).await?;

    write_each(&backup.clusters, |cluster| restore_cluster(client, cluster)).await?;
    // The hub drops from the apps and the tombstones any cluster that it does not know.
    wait_until_hub_observes(client, client.clusters_api(), |member| {
        member.status.as_ref().ok()?.observed_generation
    })
    .await?;

    write_each(&backup.notify_secrets, async |secret| {
        create_if_missing::<Secret>(client, &with_namespace(secret, hub_namespace)).await
    })
    .await?;
    write_each(&backup.policies, |policy| create_if_missing::<FleetPolicy>(client, policy)).await?;
    if !backup.policies.is_empty() {
        // Without its policies, the hub would place an app elsewhere, or roll it out with no stages.
        wait_until_hub_observes(client, client.policies_api(), |policy| {
            policy.status.as_ref().ok()?.observed_generation
        })
        .await?;
    }

    write_each(&backup.tombstones, async |tombstone| {
        create_if_missing::<ConfigMap>(client, &with_namespace(tombstone, hub_namespace)).await
    })
    .await?;

    write_each(&backup.kept_secrets, async |kept| {
        let mut kept = with_namespace(kept, hub_namespace);
        // Without this, a running hub would delete the value before its app is restored.
        kept["metadata"]["annotations"][KeptSecret::RESTORED_ANNOTATION] = json!("true");
        create_if_missing::<Secret>(client, &kept).await
    })
    .await?;

    let revisions_by_app = group_by_app(&backup.revisions);
    write_each(&backup.apps, |app| {
        let revisions = revisions_by_app.get(&NamespacedName::of(app)).map_or(&[][..], Vec::as_slice);
        restore_app(client, app, revisions)
    })
    .await
}

/// Overwrites the hub's Secret, and the Secret of an external CA if the backup has one.
pub async fn restore_keys(
    client: &ApiClient,
    backup: &Backup,
    hub_namespace: &str,
    scope: RestoreScope,
) -> Result<()> {
    create_if_missing::<Namespace>(client, &json!({"metadata": {"name": hub_namespace}})).await?;
    let mut hub_secret = backup.keys.clone();
    hub_secret["metadata"]["annotations"] =
        if scope == RestoreScope::Everything { json!({RESTORED_FROM: backup.checksum()}) } else { json!({}) };
    for secret in backup.ca.iter().chain([&hub_secret]) {
        let secret = with_namespace(secret, hub_namespace);
        patch_object::<Secret>(client, &secret, &patch_params().force(), &Patch::Apply(secret.clone()))
            .await?;
    }
    Ok(())
}

/// Creates the CRDs that are missing, with the labels and annotations from the backup, and waits until they are served.
async fn restore_crds(client: &ApiClient, backup: &Backup) -> Result<()> {
    for mut crd in flotilla_crds::all_definitions() {
        let name = crd.name_any();
        // A backup does not describe the requests' CRDs. Whatever manages the WebApp's CRD manages those too.
        let in_backup = |name: &str| backup.definitions.iter().find(|metadata| metadata["name"] == name);
        if let Some(metadata) = in_backup(&name).or_else(|| in_backup(WebApp::crd_name())) {
            crd.labels_mut().extend(StringMap::deserialize(&metadata["labels"]).unwrap_or_default());
            crd.annotations_mut()
                .extend(StringMap::deserialize(&metadata["annotations"]).unwrap_or_default());
        }
        let api = Api::<CustomResourceDefinition>::all(client.kube());
        if client.call("look for the CRDs", api.get_metadata_opt(&name)).await?.is_none() {
            let mut params = patch_params();
            // Helm 4 refuses to change a field that another manager has set, which would fail the next upgrade.
            if crd.annotations().contains_key("meta.helm.sh/release-name") {
                params.field_manager = Some("helm".into());
            }
            client
                .call(&format!("restore the CRD {name}"), api.patch(&name, &params, &Patch::Apply(crd)))
                .await?;
        }
        timeout(CRD_TIMEOUT, await_condition(api, &name, is_crd_established()))
            .await
            .with_context(|| format!("the CRD {name} is not served yet; run this again"))??;
    }
    Ok(())
}

/// Restores a MemberCluster. If it exists without an identity, as it would when applied from Git, it gets the backup's.
async fn restore_cluster(client: &ApiClient, cluster: &Value) -> Result<()> {
    let stored = create_or_add_labels::<MemberCluster>(client, cluster).await?;
    let identity = &cluster["spec"]["identity"];
    if identity.is_object() && !stored.data["spec"]["identity"].is_object() {
        let patch = json!({"spec": {"identity": identity, "approved": cluster["spec"]["approved"]}});
        patch_object::<MemberCluster>(client, cluster, &patch_params(), &Patch::Merge(patch)).await?;
    }
    Ok(())
}

/// Waits until the hub, if one is running, has observed every object of a kind.
async fn wait_until_hub_observes<K>(
    client: &ApiClient,
    api: Api<K>,
    observed_generation: fn(&K) -> Option<i64>,
) -> Result<()>
where
    K: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + Sync + 'static,
{
    let is_observed = |object: &K| observed_generation(object) == object.meta().generation;
    let mut cache = WatchCache::new(api, ListParams::default());
    let wait = async {
        cache.wait_for_fresh_data().await;
        while !cache.iter().all(is_observed) && !client.has_no_leader().await {
            timeout(LEADER_CHECK_INTERVAL, cache.wait_for_fresh_data()).await.ok();
        }
    };
    let finished = timeout(HUB_TIMEOUT, wait).await.ok();
    finished.with_context(|| {
        format!("the hub has not taken note of the {}; check its log, and run this again", K::plural(&()))
    })
}

fn group_by_app(revisions: &[Value]) -> BTreeMap<NamespacedName<'_>, Vec<&Value>> {
    let mut revisions_by_app = BTreeMap::<_, Vec<_>>::new();
    for revision in revisions {
        let app = NamespacedName {
            namespace: NamespacedName::of(revision).namespace,
            name: revision["metadata"]["labels"][label::APP].as_str().unwrap_or_default(),
        };
        revisions_by_app.entry(app).or_default().push(revision);
    }
    revisions_by_app
}

/// Restores a WebApp, its revisions and its status, and deletes it again if it was being deleted.
async fn restore_app(client: &ApiClient, app: &Value, revisions: &[&Value]) -> Result<()> {
    let mut app_with_finalizer = app.clone();
    app_with_finalizer["metadata"]["finalizers"] = json!([FINALIZER]);
    let stored = create_if_missing::<WebApp>(client, &app_with_finalizer).await?;

    let owner = stored.controller_owner_ref(&ApiResource::erase::<WebApp>(&()));
    for &revision in revisions {
        let mut revision = revision.clone();
        revision["metadata"]["ownerReferences"] = json!([owner]);
        restore_revision(client, &revision).await?;
    }

    // This replaces any decision that a running hub has made in the meantime. That is safe, because no agent can
    // connect until the keys are restored, so none has received such a decision.
    let mut status = app["status"].clone();
    if let Some(fields) = status.as_object_mut() {
        fields.retain(|key, _| !HEALTH_FIELDS.contains(&key.as_str()));
        fields.insert("observedGeneration".into(), json!(-1));
    }
    let patch = Patch::<()>::Json(serde_json::from_value(
        json!([{"op": "add", "path": "/status", "value": status}]),
    )?);
    let NamespacedName { namespace, name } = NamespacedName::of(app);
    let api = client.raw_api::<WebApp>(namespace);
    client
        .call(&format!("restore the status of {name}"), api.patch_status(name, &patch_params(), &patch))
        .await?;

    if app["metadata"]["deletionTimestamp"].is_string() {
        client.call(&format!("carry on deleting {name}"), api.delete(name, &DeleteParams::default())).await?;
    }
    Ok(())
}

/// Creates or overwrites a revision. A running hub may have created the same one already, perhaps with another number.
///
/// A revision's data is immutable, and the API server compares it byte for byte. A create or an update stores the bytes
/// as they were sent, while a patch escapes `&`, `<` and `>`. Nothing shows which kind of write made the existing
/// revision, so both are tried.
async fn restore_revision(client: &ApiClient, revision: &Value) -> Result<()> {
    let NamespacedName { namespace, name } = NamespacedName::of(revision);
    let api = client.raw_api::<ControllerRevision>(namespace);
    let object: DynamicObject = serde_json::from_value(revision.clone())?;
    let write = async {
        match api.create(&post_params(), &object).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            response => return response,
        }
        match api.replace(name, &post_params(), &object).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409 | 422) => {}
            response => return response,
        }
        api.patch(name, &patch_params().force(), &Patch::Apply(revision)).await
    };
    client.call(&format!("restore the ControllerRevision {name}"), write).await.map(drop)
}

/// Calls `write` for each object, several at a time, and stops at the first error.
async fn write_each<'a, T, F: Future<Output = Result<T>>>(
    objects: impl IntoIterator<Item = &'a Value>,
    write: impl Fn(&'a Value) -> F,
) -> Result<()> {
    stream::iter(objects).map(write).buffer_unordered(CONCURRENT_WRITES).try_for_each(async |_| Ok(())).await
}

/// Creates the object unless one of that name exists, and returns whichever is stored.
async fn create_if_missing<K: Resource<DynamicType = ()>>(
    client: &ApiClient,
    object: &Value,
) -> Result<DynamicObject> {
    let NamespacedName { namespace, name } = NamespacedName::of(object);
    let api = client.raw_api::<K>(namespace);
    let mut new_object: DynamicObject = serde_json::from_value(object.clone())?;
    new_object.metadata.deletion_timestamp = None;
    let get_or_create = async {
        if let Some(stored) = api.get_opt(name).await? {
            return Ok(stored);
        }
        match api.create(&post_params(), &new_object).await {
            Err(kube::Error::Api(status)) if status.code == 409 => api.get(name).await,
            response => response,
        }
    };
    client.call(&format!("restore the {} {name}", K::kind(&())), get_or_create).await
}

/// Creates the object, or adds the labels that the existing one lacks. Placements select by labels, so a missing label
/// could take an app off a cluster.
async fn create_or_add_labels<K: Resource<DynamicType = ()>>(
    client: &ApiClient,
    object: &Value,
) -> Result<DynamicObject> {
    let stored = create_if_missing::<K>(client, object).await?;
    let mut missing_labels = object["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    missing_labels.retain(|key, _| !stored.labels().contains_key(key));
    if !missing_labels.is_empty() {
        let patch = Patch::Merge(json!({"metadata": {"labels": missing_labels}}));
        patch_object::<K>(client, object, &patch_params(), &patch).await?;
    }
    Ok(stored)
}

/// Patches the stored object that has the namespace and name of `object`.
async fn patch_object<K: Resource<DynamicType = ()>>(
    client: &ApiClient,
    object: &Value,
    params: &PatchParams,
    patch: &Patch<Value>,
) -> Result<()> {
    let NamespacedName { namespace, name } = NamespacedName::of(object);
    let api = client.raw_api::<K>(namespace);
    let action = format!("restore the {} {name}", K::kind(&()));
    client.call(&action, api.patch(name, params, patch)).await.map(drop)
}

fn with_namespace(object: &Value, namespace: &str) -> Value {
    let mut object = object.clone();
    object["metadata"]["namespace"] = json!(namespace);
    object
}
