//! Sorts the input into namespaces, and sets aside what no app can hold.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_planner::format::short_list;
use flotilla_proto::{GroupKind, tenancy};
use serde_json::Value;

use super::hook_timing::{ARGO_HOOK, HELM_HOOK, events_in};
use crate::commands::import::{
    fields::{
        DEPLOYMENT, JOB, group_kind, is_from_cluster, is_kind, items, kind_and_name, name, template, text,
    },
    notes::ImportNotes,
};

/// The Helm hooks that run when a release is installed or upgraded.
const INSTALL_HOOKS: [&str; 5] =
    ["pre-install", "post-install", "pre-upgrade", "post-upgrade", "crd-install"];

#[derive(Default)]
pub struct InputNamespace {
    /// Whether any object names the namespace. If none does, the output does not either.
    pub is_explicit: bool,
    pub objects: Vec<Value>,
}

/// An object for `--rest`.
pub struct RestObject {
    pub object: Value,
    /// Why no app holds it, as words that follow its kind and name.
    pub reason: String,
}

pub fn triage(
    objects: Vec<Value>,
    default_namespace: Option<&str>,
    notes: &mut ImportNotes,
) -> (BTreeMap<String, InputNamespace>, Vec<RestObject>) {
    let implied_namespace = implied_namespace(&objects).or(default_namespace).unwrap_or("default").to_owned();
    let cluster_scoped_kinds = cluster_scoped_custom_kinds(&objects);
    let (mut namespaces, mut rest) = (BTreeMap::<String, InputNamespace>::new(), Vec::new());
    let (mut positions, mut tests) = (BTreeMap::new(), Vec::new());
    for object in objects.into_iter().filter(|object| !is_made_by_cluster(object)) {
        if is_helm_test(&object) {
            tests.push(kind_and_name(&object));
        } else if let Some(reason) = why_left_out(&object) {
            notes.add_loss(kind_and_name(&object), &format!("is left out: {reason}"));
        } else if let Some(reason) = why_no_app_holds(&object, &cluster_scoped_kinds) {
            rest.push(RestObject { object, reason: reason.into() });
        } else {
            let delete_policy = object["metadata"]["annotations"]["helm.sh/hook-delete-policy"].as_str();
            if delete_policy.is_some_and(|policy| policy.contains("hook-succeeded")) && !is_kind(&object, JOB)
            {
                notes
                    .add_about(&object, ["Helm deletes it after its hook has run, but here it stays".into()]);
            }
            let namespace_name = explicit_namespace(&object).unwrap_or(&implied_namespace).to_owned();
            let namespace = namespaces.entry(namespace_name.clone()).or_default();
            namespace.is_explicit |= explicit_namespace(&object).is_some();
            // Jobs with generateName have no name, and are never the same object.
            if name(&object).is_empty() {
                namespace.objects.push(object);
                continue;
            }
            let id = (namespace_name, group_kind(&object), name(&object).to_owned());
            let position = *positions.entry(id).or_insert(namespace.objects.len());
            match namespace.objects.get_mut(position) {
                None => namespace.objects.push(object),
                Some(earlier) if *earlier == object => {}
                Some(earlier) => {
                    notes.add_about(
                        &object,
                        ["it is given twice, and as with kubectl the last counts".into()],
                    );
                    *earlier = object;
                }
            }
        }
    }
    if !tests.is_empty() {
        notes.add(format!("Helm's tests are dropped: {}", short_list(tests)));
    }
    (namespaces, rest)
}

fn explicit_namespace(object: &Value) -> Option<&str> {
    object["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty())
}

/// Guesses the namespace of the objects that name none. A chart and its subcharts often name the release's namespace
/// on only some objects. Monitors, dashboards and Roles often go elsewhere, so they are no evidence.
fn implied_namespace(objects: &[Value]) -> Option<&str> {
    let is_evidence = |object: &&Value| {
        template(object).is_some() || ["Service", "ServiceAccount"].contains(&group_kind(object).as_str())
    };
    let named: BTreeSet<_> = objects.iter().filter(is_evidence).filter_map(explicit_namespace).collect();
    named.first().copied().filter(|_| named.len() == 1)
}

fn cluster_scoped_custom_kinds(objects: &[Value]) -> BTreeSet<String> {
    let definitions = objects.iter().filter(|object| object["kind"] == "CustomResourceDefinition");
    let specs = definitions.map(|definition| &definition["spec"]).filter(|spec| spec["scope"] == "Cluster");
    specs.map(|spec| format!("{}.{}", text(&spec["names"]["kind"]), text(&spec["group"]))).collect()
}

/// Returns whether a cluster made the object, and so will make it again on each member.
pub(super) fn is_made_by_cluster(object: &Value) -> bool {
    let is_controlled =
        items(&object["metadata"]["ownerReferences"]).any(|owner| owner["controller"] == true);
    let is_standard = match group_kind(object).as_str() {
        "ConfigMap" => name(object) == "kube-root-ca.crt",
        "ServiceAccount" => name(object) == "default",
        "Secret" => object["type"] == "helm.sh/release.v1",
        _ => false,
    };
    let is_run_of_cron_job = is_kind(object, JOB)
        && items(&object["metadata"]["ownerReferences"]).any(|owner| owner["kind"] == "CronJob");
    is_run_of_cron_job
        || (is_from_cluster(object) && (is_standard || (is_controlled && !is_kind(object, DEPLOYMENT))))
}

pub(super) fn is_helm_test(object: &Value) -> bool {
    let events = events_in(object, HELM_HOOK);
    let is_argo_job = is_kind(object, JOB) && !events_in(object, ARGO_HOOK).is_empty();
    !events.is_empty() && events.iter().all(|event| event.starts_with("test")) && !is_argo_job
}

pub(super) fn is_kustomization(object: &Value) -> bool {
    text(&object["apiVersion"]).starts_with("kustomize.config.k8s.io/")
}

fn why_left_out(object: &Value) -> Option<&'static str> {
    let events = events_in(object, HELM_HOOK);
    if is_kind(object, JOB) {
        // `prepare_jobs` decides which of them can be hooks.
        None
    } else if is_kind(object, "Pod") {
        Some("a WebApp cannot hold a bare Pod; make it a Job, or run it yourself")
    } else if is_kustomization(object) {
        Some("import reads finished manifests; pipe the output of `kustomize build` into it")
    } else if !events.is_empty() && !events.iter().any(|event| INSTALL_HOOKS.contains(event)) {
        Some("Helm creates it only to delete or roll back a release")
    } else {
        None
    }
}

fn why_no_app_holds(object: &Value, cluster_scoped_kinds: &BTreeSet<String>) -> Option<&'static str> {
    let kind = GroupKind::of(object)?;
    // By convention, the cluster-scoped twin of a custom kind has this prefix.
    let looks_cluster_scoped = explicit_namespace(object).is_none()
        && kind.kind.strip_prefix("Cluster").is_some_and(|rest| !rest.is_empty());
    if kind.group == "flotilla.dev" {
        Some("is one of Flotilla's own resources")
    } else if tenancy::is_known_cluster_scoped(&kind)
        || cluster_scoped_kinds.contains(&kind.to_string())
        || looks_cluster_scoped
    {
        Some("is cluster-scoped")
    } else if is_kind(object, "Secret") && object["type"] == "kubernetes.io/service-account-token" {
        Some("is filled in by each cluster")
    } else {
        None
    }
}
