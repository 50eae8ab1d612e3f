//! Applies `patches` to the children, and refuses a patch that would change what a child is or whose it is.

use flotilla_crds::ChildPatch;
use flotilla_proto::{AppId, label};
use serde_json::{Value, json};

use super::{
    merge::merge_child,
    objects::{check_annotation, check_metadata, describe, flotilla_labels},
};
use crate::format::short_list;

/// The fields that no patch may change, each with its name in a message.
const FIXED_FIELDS: [(&str, &str); 6] = [
    ("/apiVersion", "apiVersion"),
    ("/kind", "kind"),
    ("/metadata/name", "name"),
    ("/metadata/namespace", "namespace"),
    ("/spec/selector", "selector"),
    ("/metadata/labels/app.kubernetes.io~1managed-by", label::MANAGED_BY),
];

pub(super) fn apply(patches: &[ChildPatch], children: &mut [Value], app: &AppId) -> Result<(), String> {
    for patch in patches {
        let is_target = |child: &Value| {
            child["kind"] == patch.kind
                && patch.name.as_ref().is_none_or(|name| child["metadata"]["name"] == *name)
        };
        if !children.iter().any(is_target) {
            return Err(explain_no_match(patch, children));
        }
        for child in children.iter_mut().filter(|child| is_target(child)) {
            let original = child.clone();
            merge_child(child, json!(patch.patch));
            remove_deleted(child)
                .and_then(|()| check_change(&original, child, app))
                .map_err(|error| format!("patches: the patch of {} {error}", describe(&original)))?;
        }
    }
    Ok(())
}

fn explain_no_match(patch: &ChildPatch, children: &[Value]) -> String {
    let target =
        [Some(&patch.kind), patch.name.as_ref()].into_iter().flatten().cloned().collect::<Vec<_>>().join(" ");
    let same_kind: Vec<_> =
        children.iter().filter(|child| child["kind"] == patch.kind).map(describe).collect();
    let advice = match patch.kind.as_str() {
        "Secret" => "a delivered Secret cannot be patched".to_owned(),
        _ if same_kind.is_empty() => {
            "the app has no child of that kind, which `flotilla render` shows".to_owned()
        }
        _ => format!("the app has {}", short_list(same_kind)),
    };
    format!("patches: {} matches no child; {advice}", target.escape_debug())
}

/// Removes the fields and list items into which a patch has merged `$patch: delete`.
fn remove_deleted(value: &mut Value) -> Result<(), String> {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !ChildPatch::is_deletion(field));
            let is_directive = |key: &&String| {
                ["$patch", "$retainKeys", "$setElementOrder/", "$deleteFromPrimitiveList/"]
                    .iter()
                    .any(|prefix| key.starts_with(prefix))
            };
            if let Some(directive) = fields.keys().find(is_directive) {
                return Err(format!(
                    "uses {directive:?}; the only directive is $patch: delete, on a field or a list item"
                ));
            }
            fields.values_mut().try_for_each(remove_deleted)
        }
        Value::Array(items) => {
            items.retain(|item| !ChildPatch::is_deletion(item));
            items.iter_mut().try_for_each(remove_deleted)
        }
        _ => Ok(()),
    }
}

fn check_change(original: &Value, patched: &Value, app: &AppId) -> Result<(), String> {
    let changes = |pointer: &str| original.pointer(pointer) != patched.pointer(pointer);
    if let Some((_, field)) = FIXED_FIELDS.iter().find(|(pointer, _)| changes(pointer)) {
        return Err(format!("changes its {field}, which a patch may not"));
    }
    if flotilla_labels(original) != flotilla_labels(patched) {
        return Err("changes Flotilla's labels, which a patch may not".into());
    }
    // The hub divides these counts between clusters, and waits for them before it removes a copy.
    let counts: &[&str] =
        match original["kind"].as_str().filter(|_| original["metadata"]["name"] == *app.name) {
            Some("Deployment") => &["/spec/replicas"],
            Some("HorizontalPodAutoscaler") => &["/spec/minReplicas", "/spec/maxReplicas"],
            _ => &[],
        };
    if counts.iter().any(|pointer| changes(pointer)) {
        return Err("changes the replica count; set spec.replicas or spec.autoscaling".into());
    }
    check_metadata(&patched["metadata"])?;
    let annotations = patched["metadata"]["annotations"].as_object().into_iter().flatten();
    annotations
        .filter(|(key, value)| original["metadata"]["annotations"].get(key) != Some(value))
        .try_for_each(|(key, value)| check_annotation(key, value))
}
