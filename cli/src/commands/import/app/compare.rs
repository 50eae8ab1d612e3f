//! Compares a rendered child with the object that it stands for, apart from what Flotilla adds to every app.

use flotilla_proto::{annotation, label};
use serde_json::{Value, json};

use super::{
    context::NamespaceContext,
    diff::{DiffOptions, diff},
};
use crate::commands::import::{
    defaults,
    fields::{
        DEPLOYMENT, JOB, hook_timeout, is_kind, name, retain_entries, take, take_fields, template_path,
    },
};

/// Returns the patch that would make `rendered` equivalent to `wanted`, or `None` if it is already.
pub fn difference(
    rendered: &Value,
    wanted: &Value,
    app: &str,
    context: &NamespaceContext,
    deletes: bool,
) -> Option<Value> {
    let (mut actual, mut wanted) = (rendered.clone(), wanted.clone());
    ignore_added_labels(&mut actual, &wanted, context);
    take(&mut actual, "/metadata/namespace");
    retain_entries(&mut actual, "/metadata/annotations", |key, _| key != annotation::MAIN_CONTAINER);

    // `selectors::changed_selections` checks that Flotilla's selector chooses the same pods.
    let selector = &actual["spec"]["selector"];
    let has_own_selector = [selector, &selector["matchLabels"]]
        .iter()
        .any(|labels| labels.get(label::APP).or(labels.get(label::PROCESS_OF)).is_some());
    let is_autoscaled = is_kind(&wanted, DEPLOYMENT) && context.autoscaler_of(&wanted).is_some();
    for object in [&mut actual, &mut wanted] {
        defaults::remove(object);
        for parent in ["", "/spec/jobTemplate", template_path(object)] {
            retain_entries(object, &format!("{parent}/metadata/labels"), |key, _| !is_flotillas(key));
        }
        if has_own_selector {
            take(object, "/spec/selector");
        }
        if is_kind(object, DEPLOYMENT) {
            spell_out_strategy(object);
        }
    }
    if is_kind(&wanted, JOB) {
        align_hook(&mut actual, &mut wanted);
    }
    if is_autoscaled {
        // The agent leaves the app's own count to an autoscaler. A worker's count has to be patched away.
        take(&mut wanted, "/spec/replicas");
        if name(&wanted) == app {
            take(&mut actual, "/spec/replicas");
        }
    } else if is_kind(&wanted, DEPLOYMENT) {
        for object in [&mut actual, &mut wanted] {
            object["spec"]["replicas"] = object["spec"].get("replicas").cloned().unwrap_or(json!(1));
        }
    }
    diff(&actual, &wanted, DiffOptions { deletes, keeps_order: context.is_running })
}

pub fn is_flotillas(key: &str) -> bool {
    key == label::MANAGED_BY || label::SET_BY_FLOTILLA.contains(&key)
}

/// Ignores the labels that Flotilla adds, unless a selector would notice them.
fn ignore_added_labels(actual: &mut Value, wanted: &Value, context: &NamespaceContext) {
    let is_noticed = context.selectors.iter().any(|selector| {
        let (Some(before), Some(after)) = (selector.labels_of(wanted), selector.labels_of(actual)) else {
            return false;
        };
        selector.uses_key(label::NAME) && selector.matches(before) != selector.matches(after)
    });
    let has_label =
        |path: &str, key: &str| wanted.pointer(path).is_some_and(|labels| labels.get(key).is_some());
    let pod_labels = format!("{}/metadata/labels", template_path(wanted));
    let selected_labels = if is_kind(wanted, "Service") { "/metadata/labels" } else { &pod_labels };
    for path in ["/metadata/labels", &pod_labels] {
        let counts = has_label(path, label::NAME) || (is_noticed && path == selected_labels);
        if !counts {
            retain_entries(actual, path, |key, _| key != label::NAME);
        }
    }
    // No selector chooses Jobs, so they may have the labels that are common to the app.
    let job_labels = "/spec/jobTemplate/metadata/labels";
    retain_entries(actual, job_labels, |key, _| has_label(job_labels, key));
}

/// A hook's timeout is the deadline of its pod. Flotilla derives the Job's own from it, and decides the other two fields.
fn align_hook(actual: &mut Value, wanted: &mut Value) {
    let (timeout, rendered) =
        (hook_timeout(wanted), &actual["spec"]["template"]["spec"]["activeDeadlineSeconds"]);
    let pod_deadline = &mut wanted["spec"]["template"]["spec"]["activeDeadlineSeconds"];
    if pod_deadline.is_null() {
        *pod_deadline = timeout.map_or_else(|| rendered.clone(), Value::from);
    }
    for object in [actual, wanted] {
        take_fields(
            object,
            "/spec",
            &["activeDeadlineSeconds", "podReplacementPolicy", "ttlSecondsAfterFinished"],
        );
    }
}

/// Flotilla's default strategy is not Kubernetes', so a patch should name the values, not delete them.
fn spell_out_strategy(deployment: &mut Value) {
    let strategy = &mut deployment["spec"]["strategy"];
    if strategy["type"] != "Recreate" {
        let limit = |key: &str| strategy["rollingUpdate"].get(key).cloned().unwrap_or(json!("25%"));
        let limits = json!({"maxSurge": limit("maxSurge"), "maxUnavailable": limit("maxUnavailable")});
        *strategy = json!({"type": "RollingUpdate", "rollingUpdate": limits});
    }
}
