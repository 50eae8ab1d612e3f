//! Removes what Helm, kubectl and a cluster's controllers have added to the objects, and the defaults.

use flotilla_proto::{annotation, label};
use serde_json::{Value, json};

use super::{
    hook_timing::{ARGO_HOOK, ARGO_WAVE},
    portable,
};
use crate::commands::import::{
    defaults,
    fields::{
        AUTOSCALER, BUDGET, CRON_JOB, DEPLOYMENT, HTTP_ROUTE, INGRESS, JOB, copy_fields, entries,
        for_each_at, group_kind, is_from_cluster, items, kind_and_name, name, retain_entries, take,
        template_mut, text,
    },
    notes::ImportNotes,
    selectors::{self, PodSelector},
};

const CHART_LABEL: &str = "helm.sh/chart";

/// Prefixes of the annotations that tools and controllers add, and that no user would declare.
const GENERATED_ANNOTATIONS: [&str; 20] = [
    ARGO_HOOK,
    "argocd.argoproj.io/tracking-id",
    "deployment.kubernetes.io/",
    "deprecated.daemonset.template.generation",
    "flotilla.dev/",
    "helm.sh/hook",
    "helm.sh/resource-policy",
    "kubectl.kubernetes.io/",
    "meta.helm.sh/",
    // With these, one cluster's controllers report on the load balancer, autoscaler or volume that they run there.
    "autoscaling.alpha.kubernetes.io/conditions",
    "autoscaling.alpha.kubernetes.io/current-metrics",
    "cloud.google.com/neg-status",
    "field.cattle.io/publicEndpoints",
    "ingress.kubernetes.io/backends",
    "metallb.io/ip-allocated-from-pool",
    "metallb.universe.tf/ip-allocated-from-pool",
    "pv.kubernetes.io/",
    "volume.beta.kubernetes.io/storage-provisioner",
    "volume.kubernetes.io/selected-node",
    "volume.kubernetes.io/storage-",
];

/// The kinds that have named fields. Other kinds stay as their author wrote them, defaults included.
const CONVERTED_KINDS: [&str; 9] =
    [DEPLOYMENT, CRON_JOB, JOB, "Service", "ServiceAccount", AUTOSCALER, BUDGET, INGRESS, HTTP_ROUTE];

/// Cleans the objects of one namespace. `keeps_templates` leaves the bookkeeping in pod templates, where removing it
/// would restart the pods. Returns each object's kind and name, with the notes on it.
pub fn clean_namespace(objects: &mut [Value], keeps_templates: bool) -> Vec<(String, ImportNotes)> {
    let chart_selectors: Vec<PodSelector> =
        objects.iter().flat_map(selectors::of).filter(|selector| selector.uses_key(CHART_LABEL)).collect();
    let clean = |object: &mut Value| {
        let mut object_notes = ImportNotes::default();
        let notes = &mut object_notes;
        let keeps_chart_label = chart_selectors.iter().any(|selector| selector.labels_of(object).is_some());
        let is_from_cluster = is_from_cluster(object);
        upgrade_api_version(object, notes);
        if is_from_cluster {
            remove_cluster_state(object, notes);
        }
        if is_from_cluster || CONVERTED_KINDS.contains(&group_kind(object).as_str()) {
            defaults::remove(object);
        }
        if let Some(template) = template_mut(object) {
            let changes = portable::remove_duplicate_keys(&mut template["spec"]);
            notes.add_about(object, changes);
        }
        if !keeps_templates {
            clean_template(object, keeps_chart_label);
        }
        clean_metadata(object, keeps_chart_label, notes);
        // Flotilla gives this label its own value, so a selector that requires another would select nothing.
        selectors::for_each_mut(object, &mut |selector, _| {
            for_each_at(selector, "/matchLabels", &mut remove_manager_term);
            remove_manager_term(selector);
        });
        (kind_and_name(object), object_notes)
    };
    objects.iter_mut().map(clean).collect()
}

/// Cleans an object that the user will apply as it is.
pub fn clean_rest(object: &mut Value) {
    take(object, "/status");
    object["metadata"] =
        copy_fields(&object["metadata"], &["name", "namespace", "labels", "annotations", "finalizers"]);
    retain_entries(object, "/metadata/labels", |key, value| {
        key != CHART_LABEL && (key != label::MANAGED_BY || value != "Helm")
    });
    retain_entries(object, "/metadata/annotations", |key, _| {
        !["helm.sh/", "meta.helm.sh/", "kubectl.kubernetes.io/"].iter().any(|prefix| key.starts_with(prefix))
    });
}

fn remove_manager_term(labels: &mut Value) {
    let is_installer =
        |manager: &Value| ["Helm", "Tiller", "kustomize"].iter().any(|name| text(manager).starts_with(name));
    if let Some(labels) = labels.as_object_mut().filter(|labels| labels.len() > 1) {
        labels.retain(|key, value| key != label::MANAGED_BY || !is_installer(value));
    }
}

/// Moves an object to the version that Kubernetes serves, where the two have the same fields or nearly so.
fn upgrade_api_version(object: &mut Value, notes: &mut ImportNotes) {
    let old = text(&object["apiVersion"]).to_owned();
    let new = match (old.as_str(), text(&object["kind"])) {
        ("batch/v1beta1", "CronJob") => "batch/v1",
        ("policy/v1beta1", "PodDisruptionBudget") => "policy/v1",
        ("autoscaling/v1" | "autoscaling/v2beta2", "HorizontalPodAutoscaler") => "autoscaling/v2",
        ("gateway.networking.k8s.io/v1beta1", "HTTPRoute") => "gateway.networking.k8s.io/v1",
        _ => return,
    };
    object["apiVersion"] = json!(new);
    if let percent @ Value::Number(_) = take(object, "/spec/targetCPUUtilizationPercentage") {
        let target = json!({"type": "Utilization", "averageUtilization": percent});
        object["spec"]["metrics"] =
            json!([{"type": "Resource", "resource": {"name": "cpu", "target": target}}]);
    }
    notes.add_about(object, [format!("{old} is now written as {new}")]);
}

/// Removes what is true only of the cluster that the object was read from.
fn remove_cluster_state(object: &mut Value, notes: &mut ImportNotes) {
    defaults::remove_pull_policies(object);
    take(object, "/metadata/finalizers");
    take(object, "/metadata/ownerReferences");
    match group_kind(object).as_str() {
        "Service" => {
            let changes = portable::remove_allocations(object);
            notes.add_about(object, changes);
        }
        "PersistentVolumeClaim"
            if object["metadata"]["annotations"]["pv.kubernetes.io/bound-by-controller"] == "yes" =>
        {
            take(object, "/spec/volumeName");
        }
        "ServiceAccount" => {
            let token_prefix = format!("{}-token-", name(object));
            if items(&object["secrets"]).all(|secret| text(&secret["name"]).starts_with(&token_prefix)) {
                take(object, "/secrets");
            }
        }
        _ => {}
    }
}

fn clean_template(workload: &mut Value, keeps_chart_label: bool) {
    // A workload that stays an object keeps its selector, which cannot change, and so the labels in that.
    let own_selector = workload["spec"]["selector"].to_string();
    let keep = |key: &str, value: &Value| match key {
        _ if own_selector.contains(&format!("\"{key}\"")) => true,
        CHART_LABEL => keeps_chart_label,
        label::MANAGED_BY => value != "Helm" && value != "Tiller",
        _ => true,
    };
    retain_entries(workload, "/spec/jobTemplate/metadata/labels", keep);
    if let Some(template) = template_mut(workload) {
        retain_entries(template, "/metadata/labels", keep);
        retain_entries(template, "/metadata/annotations", |key, _| !key.starts_with("meta.helm.sh/"));
        // A chart writes these empty blocks where its values leave them out.
        let is_empty_block = |key: &str, value: &Value| {
            ["affinity", "lifecycle", "securityContext"].contains(&key) && *value == json!({})
        };
        for path in ["/spec", "/spec/containers/*", "/spec/initContainers/*"] {
            for_each_at(template, path, &mut |fields| {
                retain_entries(fields, "", |key, value| !is_empty_block(key, value))
            });
        }
    }
}

fn clean_metadata(object: &mut Value, keeps_chart_label: bool, notes: &mut ImportNotes) {
    take(object, "/status");
    for field in ["finalizers", "ownerReferences"] {
        if items(&object["metadata"][field]).next().is_some() {
            let predicate =
                format!("loses metadata.{field}: a child has only a name, labels and annotations");
            notes.add_loss(kind_and_name(object), &predicate);
        }
    }
    object["metadata"] = copy_fields(&object["metadata"], &["name", "labels", "annotations"]);
    retain_entries(object, "/metadata/labels", |key, _| match key {
        CHART_LABEL => keeps_chart_label,
        _ => key != label::MANAGED_BY && !label::SET_BY_FLOTILLA.contains(&key),
    });

    if object["metadata"]["annotations"].get(ARGO_HOOK).is_some() {
        retain_entries(object, "/metadata/annotations", |key, _| key != ARGO_WAVE);
    }
    let is_kept = entries(&object["metadata"]["annotations"])
        .any(|(key, value)| key == "helm.sh/resource-policy" && text(value).trim() == "keep");
    retain_entries(object, "/metadata/annotations", |key, _| {
        [annotation::KEEP, annotation::OPTIONAL, annotation::READY_WHEN].contains(&key)
            || !GENERATED_ANNOTATIONS.iter().any(|prefix| key.starts_with(prefix))
    });
    if is_kept && object["kind"] != "Secret" {
        object["metadata"]["annotations"][annotation::KEEP] = json!("true");
    }
}
