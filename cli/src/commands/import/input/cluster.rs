//! Reads the objects of a running namespace that may belong to a Deployment.

use std::collections::BTreeSet;

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use kube::{
    api::{GetParams, ListParams},
    core::Request,
};
use serde_json::{Value, json};

use crate::{
    client::ApiClient,
    commands::import::{
        fields::{STATEFUL_SET, is_kind, items, name, text},
        notes::ImportNotes,
        references::References,
    },
};

const PAGE_SIZE: u32 = 200;

/// The API version, kind and plural of each kind that may belong to an app.
const LISTED_KINDS: [(&str, &str, &str); 24] = [
    ("apps/v1", "Deployment", "deployments"),
    ("apps/v1", "StatefulSet", "statefulsets"),
    ("apps/v1", "DaemonSet", "daemonsets"),
    ("batch/v1", "CronJob", "cronjobs"),
    ("batch/v1", "Job", "jobs"),
    ("v1", "Service", "services"),
    ("v1", "ServiceAccount", "serviceaccounts"),
    ("v1", "ConfigMap", "configmaps"),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims"),
    ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
    ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
    ("networking.k8s.io/v1", "Ingress", "ingresses"),
    ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies"),
    ("rbac.authorization.k8s.io/v1", "Role", "roles"),
    ("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings"),
    ("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes"),
    ("gateway.networking.k8s.io/v1", "GRPCRoute", "grpcroutes"),
    ("monitoring.coreos.com/v1", "ServiceMonitor", "servicemonitors"),
    ("monitoring.coreos.com/v1", "PodMonitor", "podmonitors"),
    ("monitoring.coreos.com/v1", "PrometheusRule", "prometheusrules"),
    ("cert-manager.io/v1", "Certificate", "certificates"),
    ("external-secrets.io/v1", "ExternalSecret", "externalsecrets"),
    ("keda.sh/v1alpha1", "ScaledObject", "scaledobjects"),
    ("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "verticalpodautoscalers"),
];

/// Lists the namespace's objects of [`LISTED_KINDS`]. With `reads_secrets`, it adds the Secrets that these name.
pub async fn read_namespace(
    client: &ApiClient,
    deployment: &str,
    reads_secrets: bool,
    notes: &mut ImportNotes,
) -> Result<Vec<Value>> {
    let namespace = client.namespace();
    let lists = try_join_all(LISTED_KINDS.map(|kind| list(client, kind))).await?;
    let (mut objects, mut forbidden) = (Vec::new(), Vec::new());
    for (list, (_, _, plural)) in lists.into_iter().zip(LISTED_KINDS) {
        match list {
            Some(list) => objects.extend(list),
            None if plural == "deployments" => {
                bail!("you may not list the deployments in the namespace {namespace} at {}", client.server)
            }
            None => forbidden.push(plural),
        }
    }
    ensure!(
        objects.iter().any(|object| object["kind"] == "Deployment" && name(object) == deployment),
        "each WebApp starts from a Deployment, and there is no such Deployment in the namespace {namespace} at {}; \
         check -n and --context",
        client.server
    );
    if !forbidden.is_empty() {
        let subject = format!("the namespace's {}", forbidden.join(", "));
        notes.add_loss(subject, "are left out, because you may not list them");
    }
    remove_stateful_set_claims(&mut objects);
    if reads_secrets {
        let secrets = read_named_secrets(client, &objects, notes).await?;
        objects.extend(secrets);
    }
    Ok(objects)
}

/// Returns `None` if the user may not list the kind, and no objects if the cluster does not serve it.
async fn list(
    client: &ApiClient,
    (api_version, kind, plural): (&str, &str, &str),
) -> Result<Option<Vec<Value>>> {
    let root = if api_version == "v1" { "api" } else { "apis" };
    let collection =
        Request::new(format!("/{root}/{api_version}/namespaces/{}/{plural}", client.namespace()));
    let (mut params, mut objects) = (ListParams::default().limit(PAGE_SIZE), Vec::new());
    loop {
        let request = client.kube();
        let request = if_allowed(request.request(collection.list(&params)?));
        let Some(page) = client.call(&format!("list the {plural}"), request).await? else { return Ok(None) };
        for mut object in items(&page["items"]).filter(|item| item.is_object()).cloned() {
            // The items of a list do not repeat their type.
            (object["apiVersion"], object["kind"]) = (json!(api_version), json!(kind));
            objects.push(flotilla_crds::without_nulls(object));
        }
        match text(&page["metadata"]["continue"]) {
            "" => return Ok(Some(objects)),
            token => params = params.continue_token(token),
        }
    }
}

/// Turns Forbidden into `None`, and Not Found into null.
async fn if_allowed(request: impl Future<Output = kube::Result<Value>>) -> kube::Result<Option<Value>> {
    match request.await {
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(None),
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(Some(Value::Null)),
        response => response.map(Some),
    }
}

/// Removes the claims that a StatefulSet has made from its templates. They have no owner that would show this.
fn remove_stateful_set_claims(objects: &mut Vec<Value>) {
    let mut prefixes = Vec::new();
    for set in objects.iter().filter(|object| is_kind(object, STATEFUL_SET)) {
        let templates = items(&set["spec"]["volumeClaimTemplates"]);
        prefixes.extend(templates.map(|template| format!("{}-{}-", name(template), name(set))));
    }
    objects.retain(|object| {
        let is_numbered = |prefix: &String| {
            name(object).strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok())
        };
        object["kind"] != "PersistentVolumeClaim" || !prefixes.iter().any(is_numbered)
    });
}

async fn read_named_secrets(
    client: &ApiClient,
    objects: &[Value],
    notes: &mut ImportNotes,
) -> Result<Vec<Value>> {
    let references: Vec<_> = objects.iter().map(References::of).collect();
    let names: BTreeSet<_> =
        references.iter().flat_map(|references| references.names_of_kind("Secret")).collect();
    let collection = Request::new(format!("/api/v1/namespaces/{}/secrets", client.namespace()));
    let (kube, mut secrets) = (client.kube(), Vec::new());
    for name in names.into_iter().filter(|name| flotilla_proto::tenancy::is_valid_name(name)) {
        let request = if_allowed(kube.request(collection.get(name, &GetParams::default())?));
        match client.call(&format!("read the Secret {name}"), request).await? {
            Some(Value::Null) => {}
            Some(secret) => secrets.push(flotilla_crds::without_nulls(secret)),
            None => notes.add_loss(format!("Secret {name}"), "is left out, because you may not read it"),
        }
    }
    Ok(secrets)
}
