//! Writes a backup's objects. What exists already, as from Git, keeps its own spec.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use flotilla_crds::{Backup, FINALIZER, MemberCluster, Stored, WebApp};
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
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams},
};
use kube_runtime::wait::{await_condition, conditions::is_crd_established};
use serde_json::{Value, json};

use super::RESTORED_FROM;
use crate::{
    cluster,
    connect::{Session, patch_params, post_params},
    hub,
    mirror::Mirror,
    objects::{self, address},
};

const WIDTH: usize = 8;

pub async fn all_but_keys(session: &Session, backup: &Backup, hub_namespace: &str) -> Result<()> {
    definitions(session, backup).await?;
    let own = json!({"metadata": {"name": hub_namespace}});
    each(backup.namespaces.iter().chain([&own]), |namespace| {
        ensure_labelled::<Namespace>(session, namespace)
    })
    .await?;
    each(&backup.secrets, |secret| ensure::<Secret>(session, secret)).await?;

    each(&backup.clusters, async |cluster| {
        let stored = ensure_labelled::<MemberCluster>(session, cluster).await?;
        let identity = &cluster["spec"]["identity"];
        if identity.is_object() && !stored.data["spec"]["identity"].is_object() {
            let patch = json!({"spec": {"identity": identity, "approved": cluster["spec"]["approved"]}});
            change::<MemberCluster>(session, cluster, &patch_params(), &Patch::Merge(patch)).await?;
        }
        Ok(())
    })
    .await?;
    let_hub_catch_up(session).await?;
    each(&backup.tombstones, async |tombstone| {
        ensure::<ConfigMap>(session, &moved(tombstone, hub_namespace)).await
    })
    .await?;

    let mut revisions = BTreeMap::<_, Vec<_>>::new();
    for revision in &backup.revisions {
        revisions
            .entry((
                address(revision).0,
                revision["metadata"]["labels"][label::APP].as_str().unwrap_or_default(),
            ))
            .or_default()
            .push(revision);
    }
    each(&backup.apps, |object| {
        app(session, object, revisions.get(&address(object)).map_or(&[], Vec::as_slice))
    })
    .await
}

pub async fn keys(session: &Session, backup: &Backup, hub_namespace: &str, is_whole: bool) -> Result<()> {
    ensure::<Namespace>(session, &json!({"metadata": {"name": hub_namespace}})).await?;
    let mut keys = backup.keys.clone();
    keys["metadata"]["annotations"] =
        if is_whole { json!({RESTORED_FROM: backup.checksum()}) } else { json!({}) };
    for secret in backup.ca.iter().chain([&keys]).map(|secret| moved(secret, hub_namespace)) {
        change::<Secret>(session, &secret, &patch_params().force(), &Patch::Apply(secret.clone())).await?;
    }
    Ok(())
}

async fn each<'a, T, Write: Future<Output = Result<T>>>(
    objects: impl IntoIterator<Item = &'a Value>,
    write: impl Fn(&'a Value) -> Write,
) -> Result<()> {
    stream::iter(objects).map(write).buffer_unordered(WIDTH).try_for_each(async |_| Ok(())).await
}

/// A hub that is running drops from an app or a tombstone every cluster that it has not heard of.
async fn let_hub_catch_up(session: &Session) -> Result<()> {
    let is_known = |member: &Stored<MemberCluster>| {
        member.status.as_ref().is_ok_and(|status| status.observed_generation == member.metadata.generation)
    };
    let mut mirror = Mirror::new(cluster::members(session), ListParams::default());
    let waiting = async {
        mirror.refreshed().await;
        while !mirror.iter().all(is_known) && !hub::is_stale(session).await {
            tokio::time::timeout(Duration::from_secs(2), mirror.refreshed()).await.ok();
        }
    };
    tokio::time::timeout(Duration::from_secs(300), waiting)
        .await
        .ok()
        .context("the hub has not taken note of the clusters; check its log, and run this again")
}

fn moved(object: &Value, namespace: &str) -> Value {
    let mut object = object.clone();
    object["metadata"]["namespace"] = json!(namespace);
    object
}

async fn definitions(session: &Session, backup: &Backup) -> Result<()> {
    for mut definition in flotilla_crds::definitions() {
        let name = definition.name_any();
        if let Some(former) = backup.definitions.iter().find(|former| former["name"] == name) {
            let strings = |key: &str| {
                serde_json::from_value::<BTreeMap<String, String>>(former[key].clone()).unwrap_or_default()
            };
            definition.labels_mut().extend(strings("labels"));
            definition.annotations_mut().extend(strings("annotations"));
        }
        let api = Api::<CustomResourceDefinition>::all(session.client.clone());
        if session.call("look for the CRDs", api.get_metadata_opt(&name)).await?.is_none() {
            let mut params = patch_params();
            // Helm 4 refuses to change a field that another manager has set, which would fail the next upgrade.
            if definition.annotations().contains_key("meta.helm.sh/release-name") {
                params.field_manager = Some("helm".into());
            }
            session
                .call(
                    &format!("restore the CRD {name}"),
                    api.patch(&name, &params, &Patch::Apply(definition)),
                )
                .await?;
        }
        let established = await_condition(api, &name, is_crd_established());
        tokio::time::timeout(Duration::from_secs(30), established)
            .await
            .with_context(|| format!("the CRD {name} is not served yet; run this again"))??;
    }
    Ok(())
}

/// Makes the object unless one of its name exists, and gives whichever is stored.
async fn ensure<K: Resource<DynamicType = ()>>(session: &Session, object: &Value) -> Result<DynamicObject> {
    let (namespace, name) = address(object);
    let (api, mut new) =
        (objects::api::<K>(session, namespace), serde_json::from_value::<DynamicObject>(object.clone())?);
    new.metadata.deletion_timestamp = None;
    let write = async {
        match api.get_opt(name).await? {
            Some(stored) => Ok(stored),
            None => match api.create(&post_params(), &new).await {
                Err(kube::Error::Api(status)) if status.code == 409 => api.get(name).await,
                outcome => outcome,
            },
        }
    };
    session.call(&format!("restore the {} {name}", K::kind(&())), write).await
}

/// Placements go by labels, so one that is missing from what exists already could take an app off a cluster.
async fn ensure_labelled<K: Resource<DynamicType = ()>>(
    session: &Session,
    object: &Value,
) -> Result<DynamicObject> {
    let stored = ensure::<K>(session, object).await?;
    let mut missing = object["metadata"]["labels"].as_object().cloned().unwrap_or_default();
    missing.retain(|key, _| !stored.labels().contains_key(key));
    if !missing.is_empty() {
        change::<K>(
            session,
            object,
            &patch_params(),
            &Patch::Merge(json!({"metadata": {"labels": missing}})),
        )
        .await?;
    }
    Ok(stored)
}

async fn change<K: Resource<DynamicType = ()>>(
    session: &Session,
    object: &Value,
    params: &PatchParams,
    patch: &Patch<Value>,
) -> Result<()> {
    let (namespace, name) = address(object);
    let api = objects::api::<K>(session, namespace);
    session
        .call(&format!("restore the {} {name}", K::kind(&())), api.patch(name, params, patch))
        .await
        .map(drop)
}

/// A running hub may have made the same revision already, perhaps under another number.
///
/// A revision's data is immutable, and the API server compares it byte for byte. A create or an update stores the bytes
/// as they were sent, while a patch escapes `&`, `<` and `>`. Nothing shows which kind of write made the one that exists,
/// so both are tried.
async fn save_revision(session: &Session, revision: &Value) -> Result<()> {
    let (namespace, name) = address(revision);
    let api = objects::api::<ControllerRevision>(session, namespace);
    let object: DynamicObject = serde_json::from_value(revision.clone())?;
    let write = async {
        match api.create(&post_params(), &object).await {
            Err(kube::Error::Api(status)) if status.code == 409 => {}
            outcome => return outcome,
        }
        match api.replace(name, &post_params(), &object).await {
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409 | 422) => {}
            outcome => return outcome,
        }
        api.patch(name, &patch_params().force(), &Patch::Apply(revision)).await
    };
    session.call(&format!("restore the ControllerRevision {name}"), write).await.map(drop)
}

async fn app(session: &Session, object: &Value, revisions: &[&Value]) -> Result<()> {
    let (namespace, name) = address(object);
    let mut new = object.clone();
    new["metadata"]["finalizers"] = json!([FINALIZER]);
    let stored = ensure::<WebApp>(session, &new).await?;

    let owner = stored.controller_owner_ref(&kube::api::ApiResource::erase::<WebApp>(&()));
    for &revision in revisions {
        let mut revision = revision.clone();
        revision["metadata"]["ownerReferences"] = json!([owner]);
        save_revision(session, &revision).await?;
    }

    // It replaces whatever a running hub has decided meanwhile, of which no agent can have heard. The health in it is
    // a thing of the past.
    let mut status = object["status"].clone();
    if let Some(fields) = status.as_object_mut() {
        fields.retain(|key, _| {
            !["conditions", "clusters", "problems", "summary", "columns", "readyReplicas"]
                .contains(&key.as_str())
        });
        fields.insert("observedGeneration".into(), json!(-1));
    }
    let (api, patch) = (
        objects::api::<WebApp>(session, namespace),
        serde_json::from_value(json!([{"op": "add", "path": "/status", "value": status}]))?,
    );
    session
        .call(
            &format!("restore the status of {name}"),
            api.patch_status(name, &patch_params(), &Patch::<()>::Json(patch)),
        )
        .await?;

    if object["metadata"]["deletionTimestamp"].is_string() {
        session
            .call(&format!("carry on deleting {name}"), api.delete(name, &DeleteParams::default()))
            .await?;
    }
    Ok(())
}
