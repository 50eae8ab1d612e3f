//! Reads and rewrites `metadata.managedFields`, the record of which field manager owns which field.
//!
//! Server-side apply removes a field only if the applier is its sole owner. To remove a field that someone else has
//! set, the agent first claims it: it moves the field to its own entry. Each `claim_*` function returns the new list
//! of entries, or `None` if there is nothing to claim.
//!
//! An entry lists its fields as a *field set*: nested JSON objects, such as `{"f:spec": {"f:replicas": {}}}`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::core::ObjectMeta;
use serde_json::{Value, json};

/// The agent's name as a field manager.
pub const FIELD_MANAGER: &str = "flotilla-agent";

const REPLICAS_PATH: &[&str] = &["f:spec", "f:replicas"];
/// Set by `kubectl rollout restart`. Undoing it would restart the pods a second time.
const RESTARTED_AT_PATH: &[&str] =
    &["f:spec", "f:template", "f:metadata", "f:annotations", "f:kubectl.kubernetes.io/restartedAt"];
const HOLD_UNTIL_PATH: &[&str] = &["f:metadata", "f:annotations", "f:flotilla.dev/hold-until"];
/// These labels and annotations tell the former tool of an adopted object not to delete it, so that tool keeps them.
const DELETION_GUARDS: [&str; 3] =
    ["f:helm.sh/resource-policy", "f:argocd.argoproj.io/sync-options", "f:kustomize.toolkit.fluxcd.io/prune"];
/// How many fields [`describe_last_edit`] names.
const MAX_FIELDS_DESCRIBED: usize = 4;

pub fn is_agent_entry(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(FIELD_MANAGER) && entry.operation.as_deref() == Some("Apply")
}

/// Returns whether some agent has applied the object, for any app and any fleet.
pub fn is_applied_by_agent(metadata: &ObjectMeta) -> bool {
    metadata.managed_fields.iter().flatten().any(is_agent_entry)
}

/// Returns the field set that the agent owns.
pub fn agent_fields(entries: &[ManagedFieldsEntry]) -> Option<&Value> {
    Some(&entries.iter().find(|entry| is_agent_entry(entry))?.fields_v1.as_ref()?.0)
}

pub fn agent_owns_replicas(entries: &[ManagedFieldsEntry]) -> bool {
    agent_fields(entries).is_some_and(|fields| has_path(fields, REPLICAS_PATH))
}

/// Claims the fields that kubectl has set. Even a forced apply leaves alone a field that another manager has added.
pub fn claim_hand_edits(entries: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
    claim(entries, |manager, fields| {
        if !manager.starts_with("kubectl") {
            return json!({});
        }
        let mut claimed = std::mem::replace(fields, json!({}));
        // The replica count needs no claim: a forced apply takes it back, unless an autoscaler is to have it.
        for path in [REPLICAS_PATH, RESTARTED_AT_PATH, HOLD_UNTIL_PATH] {
            move_path(path, &mut claimed, fields);
        }
        claimed
    })
}

/// Claims the fields of the tools that declared an object that is being adopted, so that the next apply replaces its
/// content in one step.
///
/// A manager declared the object if it set any of its content, or a label or annotation that `desired` has too. Any
/// other manager is taken to be a controller, and keeps its labels and annotations.
pub fn claim_for_adoption(
    entries: &[ManagedFieldsEntry],
    desired: &Value,
) -> Option<Vec<ManagedFieldsEntry>> {
    claim(entries, |_, fields| {
        let set_a_desired_key = ["labels", "annotations"].iter().any(|map_name| {
            let owned = &fields["f:metadata"][format!("f:{map_name}")];
            let mut desired_entries = desired["metadata"][map_name].as_object().into_iter().flatten();
            desired_entries.any(|(key, _)| !owned[format!("f:{key}")].is_null())
        });
        let mut claimed: Value = ["f:spec", "f:data", "f:binaryData"]
            .iter()
            .filter_map(|key| fields.as_object_mut()?.remove_entry(*key))
            .collect();
        move_path(RESTARTED_AT_PATH, &mut claimed, fields);
        if !set_a_desired_key && is_empty(&claimed) {
            return claimed;
        }
        for map_key in ["f:labels", "f:annotations"] {
            let Some(owned) = fields.get_mut("f:metadata").and_then(|metadata| metadata.get_mut(map_key))
            else {
                continue;
            };
            claimed["f:metadata"][map_key] = std::mem::replace(owned, json!({}));
            remove_path(fields, &["f:metadata", map_key]);
            for guard in DELETION_GUARDS {
                move_path(&["f:metadata", map_key, guard], &mut claimed, fields);
            }
        }
        claimed
    })
}

/// Makes the agent the sole owner of the fields that it owns together with other managers. A field that leaves an
/// apply stays on the object for as long as another manager owns it too.
pub fn claim_co_owned(entries: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
    fn take_overlap(other_fields: &mut Value, agent_fields: &Value) -> Value {
        let mut overlap = json!({});
        let Some(other_fields) = other_fields.as_object_mut() else { return overlap };
        other_fields.retain(|key, other_inner| {
            let Some(agent_inner) = agent_fields.get(key) else { return true };
            let is_leaf = is_empty(other_inner);
            let inner_overlap = take_overlap(other_inner, agent_inner);
            if is_leaf || !is_empty(&inner_overlap) {
                overlap[key] = inner_overlap;
            }
            !is_empty(other_inner)
        });
        overlap
    }
    let agent_fields = agent_fields(entries)?;
    claim(entries, |_, other_fields| take_overlap(other_fields, agent_fields))
}

/// Claims every list of ports.
///
/// Ports are merged by number, but must be unique by name. Once any tool has changed a port's number, an apply adds
/// the right port beside the wrong one, and the API server refuses it every time.
pub fn claim_ports(entries: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
    fn take_ports(fields: &mut Value) -> Value {
        let Some(fields) = fields.as_object_mut() else { return json!({}) };
        let ports = fields.remove_entry("f:ports");
        let nested = fields.iter_mut().map(|(key, inner)| (key.clone(), take_ports(inner)));
        nested.filter(|(_, nested_ports)| !is_empty(nested_ports)).chain(ports).collect()
    }
    claim(entries, |_, fields| take_ports(fields))
}

/// Returns the entries without the agent's ownership of the replica count, or `None` if it has none. Only leaving
/// the field out of an apply would reset the count to 1.
pub fn disown_replicas(entries: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
    let mut entries = entries.to_vec();
    let agent_entry = entries.iter_mut().find(|entry| is_agent_entry(entry))?;
    remove_path(&mut agent_entry.fields_v1.as_mut()?.0, REPLICAS_PATH).then_some(entries)
}

/// Describes the last change by another manager since the agent's last apply. It names fields, never their values.
pub fn describe_last_edit(entries: &[ManagedFieldsEntry]) -> Option<String> {
    let applied_at = entries.iter().find(|entry| is_agent_entry(entry)).and_then(|entry| entry.time.as_ref());
    let last_edit = entries
        .iter()
        .filter(|entry| !is_agent_entry(entry) && !is_status_entry(entry))
        // A write to the scale subresource has no time.
        .filter(|entry| entry.time.is_none() || entry.time.as_ref() >= applied_at)
        .max_by_key(|entry| &entry.time)?;
    let mut paths = Vec::new();
    collect_leaf_paths(&last_edit.fields_v1.as_ref()?.0, "", &mut paths);
    paths.truncate(MAX_FIELDS_DESCRIBED);
    Some(format!("{} changed {}", last_edit.manager.as_deref()?, paths.join(", ")))
}

/// Adds the path of each field in a field set to `paths`, in the form `spec.ports[port:80].name`.
fn collect_leaf_paths(fields: &Value, path: &str, paths: &mut Vec<String>) {
    // The key "." stands for the enclosing field itself.
    let inner_fields: Vec<_> =
        fields.as_object().into_iter().flatten().filter(|(key, _)| *key != ".").collect();
    if inner_fields.is_empty() {
        paths.push(path.trim_start_matches('.').to_owned());
    }
    for (key, inner) in inner_fields {
        let segment = match key.strip_prefix("f:") {
            Some(field_name) => format!(".{field_name}"),
            // Other keys select a list item, as `k:{"port":80}` does.
            None => format!("[{}]", key.get(2..).unwrap_or_default().replace(['{', '}', '"'], "")),
        };
        collect_leaf_paths(inner, &format!("{path}{segment}"), paths);
    }
}

fn is_status_entry(entry: &ManagedFieldsEntry) -> bool {
    entry.subresource.as_deref() == Some("status")
}

/// Moves fields to the agent's entry. `take_fields` gets the name and the field set of each other manager, removes
/// the fields to claim from that set, and returns them.
fn claim(
    entries: &[ManagedFieldsEntry],
    take_fields: impl Fn(&str, &mut Value) -> Value,
) -> Option<Vec<ManagedFieldsEntry>> {
    let mut claimed = json!({});
    let mut next_entries = Vec::new();
    for mut entry in entries.iter().filter(|entry| !is_agent_entry(entry)).cloned() {
        if !is_status_entry(&entry)
            && let Some(FieldsV1(fields)) = &mut entry.fields_v1
        {
            merge(&mut claimed, &take_fields(entry.manager.as_deref().unwrap_or_default(), fields));
        }
        if entry.fields_v1.as_ref().is_none_or(|fields| !is_empty(&fields.0)) {
            next_entries.push(entry);
        }
    }
    if is_empty(&claimed) {
        return None;
    }

    if let Some(already_owned) = agent_fields(entries) {
        merge(&mut claimed, already_owned);
    }
    let agent_entry = entries.iter().find(|entry| is_agent_entry(entry));
    next_entries.push(ManagedFieldsEntry {
        manager: Some(FIELD_MANAGER.into()),
        operation: Some("Apply".into()),
        api_version: agent_entry.or(entries.first())?.api_version.clone(),
        fields_type: Some("FieldsV1".into()),
        fields_v1: Some(FieldsV1(claimed)),
        ..agent_entry.cloned().unwrap_or_default()
    });
    Some(next_entries)
}

fn is_empty(fields: &Value) -> bool {
    fields.as_object().is_some_and(|fields| fields.is_empty())
}

fn has_path(fields: &Value, path: &[&str]) -> bool {
    !path.iter().fold(fields, |fields, key| &fields[key]).is_null()
}

/// Removes a path from a field set, with the parents that were there only for it. Returns whether it was there.
fn remove_path(fields: &mut Value, path: &[&str]) -> bool {
    let (Some(fields), Some((&key, rest))) = (fields.as_object_mut(), path.split_first()) else {
        return false;
    };
    let Some(inner) = fields.get_mut(key) else { return false };
    let is_removed = rest.is_empty() || remove_path(inner, rest);
    if is_removed && inner.as_object().is_none_or(|remaining| remaining.keys().all(|key| key == ".")) {
        fields.remove(key);
    }
    is_removed
}

/// Moves a path from one field set to another, if the first has it.
fn move_path(path: &[&str], from: &mut Value, to: &mut Value) {
    if remove_path(from, path) {
        merge(to, &path.iter().rev().fold(json!({}), |inner, key| json!({*key: inner})));
    }
}

fn merge(into: &mut Value, fields: &Value) {
    let Some(into) = into.as_object_mut() else { return };
    for (key, inner) in fields.as_object().into_iter().flatten() {
        merge(into.entry(key).or_insert_with(|| json!({})), inner);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn entry(manager: &str, fields: Value) -> ManagedFieldsEntry {
        let operation = if manager == FIELD_MANAGER { "Apply" } else { "Update" };
        let entry =
            json!({"manager": manager, "operation": operation, "fieldsType": "FieldsV1", "fieldsV1": fields});
        serde_json::from_value(entry).unwrap()
    }

    #[test]
    fn adoption_leaves_the_former_tool_its_deletion_guard() {
        let annotations = json!({"f:helm.sh/resource-policy": {}, "f:meta.helm.sh/release-name": {}});
        let helm =
            entry("helm", json!({"f:metadata": {"f:annotations": annotations}, "f:spec": {"f:type": {}}}));
        let claimed = json!(claim_for_adoption(&[helm], &json!({})).unwrap());
        assert_eq!(
            claimed[0]["fieldsV1"],
            json!({"f:metadata": {"f:annotations": {"f:helm.sh/resource-policy": {}}}})
        );
        assert_eq!(
            claimed[1]["fieldsV1"]["f:metadata"],
            json!({"f:annotations": {"f:meta.helm.sh/release-name": {}}})
        );
    }

    #[test]
    fn fields_added_by_kubectl_are_claimed_and_those_added_by_a_controller_are_not() {
        let controller = entry("injector", json!({"f:data": {"f:theirs": {}}}));
        let entries = [
            entry(FIELD_MANAGER, json!({"f:data": {"f:a": {}}})),
            entry("kubectl-edit", json!({"f:data": {"f:b": {}}})),
            controller.clone(),
        ];
        let expected = vec![controller, entry(FIELD_MANAGER, json!({"f:data": {"f:a": {}, "f:b": {}}}))];
        assert_eq!(claim_hand_edits(&entries).as_ref(), Some(&expected));
        assert_eq!(claim_hand_edits(&expected), None);
    }

    #[test]
    fn adoption_claims_the_labels_and_annotations_of_the_declaring_tools_but_no_finalizer() {
        let annotation = |key: &str| json!({"f:metadata": {"f:annotations": {format!("f:{key}"): {}}}});
        let controller = entry("cloud", annotation("cloud"));
        let entries = [
            entry(
                "helm",
                json!({"f:metadata": {"f:labels": {"f:a": {}}, "f:finalizers": {}}, "f:spec": {"f:b": {}}}),
            ),
            entry("argo", annotation("note")),
            controller.clone(),
        ];
        let claimed_metadata = json!({"f:labels": {"f:a": {}}, "f:annotations": {"f:note": {}}});
        let expected = vec![
            entry("helm", json!({"f:metadata": {"f:finalizers": {}}})),
            controller,
            entry(FIELD_MANAGER, json!({"f:metadata": claimed_metadata, "f:spec": {"f:b": {}}})),
        ];
        let desired = json!({"metadata": {"annotations": {"note": "x"}}});
        assert_eq!(claim_for_adoption(&entries, &desired), Some(expected));
    }

    #[test]
    fn another_manager_loses_only_the_fields_that_it_co_owns_with_the_agent() {
        let agent = entry(FIELD_MANAGER, json!({"f:data": {"f:a": {}}, "f:type": {}}));
        let entries = [agent.clone(), entry("helm", json!({"f:data": {"f:a": {}, "f:b": {}}, "f:type": {}}))];
        let expected = vec![entry("helm", json!({"f:data": {"f:b": {}}})), agent];
        assert_eq!(claim_co_owned(&entries).as_ref(), Some(&expected));
        assert_eq!(claim_co_owned(&expected), None);
    }

    #[test]
    fn a_rollout_restart_is_not_a_hand_edit() {
        let annotations = json!({".": {}, "f:kubectl.kubernetes.io/restartedAt": {}});
        let restart = json!({"f:spec": {"f:template": {"f:metadata": {"f:annotations": annotations}}}});
        assert_eq!(claim_hand_edits(&[entry("kubectl-rollout", restart)]), None);
    }
}
