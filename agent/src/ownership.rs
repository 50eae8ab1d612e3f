//! Reads `managedFields`: whether an object is ours, and which of its fields were set by hand.

use flotilla_proto::{AppId, FleetId, label};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{FieldsV1, ManagedFieldsEntry};
use kube::core::ObjectMeta;
use serde_json::{Value, json};

pub const MANAGER: &str = "flotilla-agent";

/// Set by `kubectl rollout restart`. Undoing it would restart the pods a second time.
const RESTART: [&str; 5] =
    ["f:spec", "f:template", "f:metadata", "f:annotations", "f:kubectl.kubernetes.io/restartedAt"];

const HOLD: [&str; 3] = ["f:metadata", "f:annotations", "f:flotilla.dev/hold-until"];

/// These tell the former tool of an adopted object not to delete it, so they stay with that tool.
const KEEP_MARKS: [&str; 3] =
    ["f:helm.sh/resource-policy", "f:argocd.argoproj.io/sync-options", "f:kustomize.toolkit.fluxcd.io/prune"];

const REPLICAS: [&str; 2] = ["f:spec", "f:replicas"];

pub fn is_our_entry(entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(MANAGER) && entry.operation.as_deref() == Some("Apply")
}

/// An object is ours if it has our labels, or if it had them until someone else changed them.
pub fn is_ours(object: &ObjectMeta, app: &AppId, fleet: FleetId) -> bool {
    let ours = object.managed_fields.iter().flatten().find(|entry| is_our_entry(entry));
    let applied_labels =
        ours.and_then(|entry| entry.fields_v1.as_ref()).map(|set| &set.0["f:metadata"]["f:labels"]);
    [(label::APP, app.name.to_string()), (label::FLEET, fleet.to_string())].iter().all(|(key, value)| {
        object.labels.as_ref().and_then(|labels| labels.get(*key)) == Some(value)
            || applied_labels.is_some_and(|labels| labels[format!("f:{key}")].is_null())
    })
}

/// The entries with all that kubectl set handed over to the agent, or `None` if it set nothing.
///
/// An apply, even a forced one, leaves alone the fields that another manager added. Once they are ours, the
/// next apply removes them.
pub fn claim_hand_edits(entries: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
    claim(entries, |manager, fields| {
        if !manager.starts_with("kubectl") {
            return json!({});
        }
        let mut edits = std::mem::replace(fields, json!({}));
        // A forced apply takes the count back, unless an autoscaler is to have it.
        for spared in [&REPLICAS[..], &RESTART, &HOLD] {
            if take(&mut edits, spared) {
                merge(fields, &only(spared));
            }
        }
        edits
    })
}

/// Whether no agent and no controller has a claim on the object.
pub fn is_free(object: &ObjectMeta) -> bool {
    !object.managed_fields.iter().flatten().any(is_our_entry)
        && !object.owner_references.iter().flatten().any(|owner| owner.controller == Some(true))
}

/// The entries with all that declared the object handed over to the agent, so that the next apply replaces it in one
/// step.
///
/// A manager declared the object if it set any of its content, or a label or annotation that `wanted` has too. The
/// labels and annotations of any other manager are a controller's additions, and stay.
pub fn claim_content(entries: &[ManagedFieldsEntry], wanted: &Value) -> Option<Vec<ManagedFieldsEntry>> {
    const MARKS: [&str; 2] = ["labels", "annotations"];
    claim(entries, |_, fields| {
        let shares_a_mark = MARKS.iter().any(|marks| {
            let mut keys = wanted["metadata"][marks].as_object().into_iter().flat_map(|marks| marks.keys());
            keys.any(|key| !fields["f:metadata"][format!("f:{marks}")][format!("f:{key}")].is_null())
        });
        let mut claimed: Value = ["f:spec", "f:data", "f:binaryData"]
            .iter()
            .filter_map(|key| fields.as_object_mut()?.remove_entry(*key))
            .collect();
        if shares_a_mark || claimed != json!({}) {
            for key in MARKS.map(|marks| format!("f:{marks}")) {
                if let Some(marks) = fields.get_mut("f:metadata").and_then(|metadata| metadata.get_mut(&key))
                {
                    claimed["f:metadata"][&key] = std::mem::replace(marks, json!({}));
                    take(fields, &["f:metadata", &key]);
                    for path in KEEP_MARKS.map(|mark| ["f:metadata", &key, mark]) {
                        if take(&mut claimed, &path) {
                            merge(fields, &only(&path));
                        }
                    }
                }
            }
        }
        claimed
    })
}

/// The entries with the agent as the only owner of its fields, or `None` if it is already.
///
/// A field that leaves an apply stays on the object for as long as another manager owns it too.
pub fn claim_shared(entries: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
    fn split_off(theirs: &mut Value, ours: &Value) -> Value {
        let mut shared = json!({});
        let Some(theirs) = theirs.as_object_mut() else { return shared };
        theirs.retain(|key, inner| {
            let Some(ours) = ours.get(key) else { return true };
            let (is_leaf, deeper) = (*inner == json!({}), split_off(inner, ours));
            if is_leaf || deeper != json!({}) {
                shared[key] = deeper;
            }
            *inner != json!({})
        });
        shared
    }
    let ours = entries.iter().find(|entry| is_our_entry(entry))?.fields_v1.as_ref()?;
    claim(entries, |_, theirs| split_off(theirs, &ours.0))
}

/// The entries without our claim on the replica count, or `None` if we have none. Only dropping the field from an
/// apply would reset it to 1.
pub fn give_up_replicas(entries: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
    let at = entries.iter().position(|entry| is_our_entry(entry) && owns_replicas(entry))?;
    let mut entries = entries.to_vec();
    take(&mut entries[at].fields_v1.as_mut()?.0, &REPLICAS);
    Some(entries)
}

pub fn owns_replicas(entry: &ManagedFieldsEntry) -> bool {
    entry.fields_v1.as_ref().is_some_and(|fields| !fields.0[REPLICAS[0]][REPLICAS[1]].is_null())
}

/// Who last set fields besides the agent, and which: names only, never values.
pub fn last_edit(entries: &[ManagedFieldsEntry]) -> Option<String> {
    fn leaves(fields: &Value, path: &str, found: &mut Vec<String>) {
        let inner: Vec<_> = fields.as_object().into_iter().flatten().filter(|(key, _)| *key != ".").collect();
        found.extend(inner.is_empty().then(|| path.trim_start_matches('.').to_owned()));
        for (key, fields) in inner {
            let step = key.strip_prefix("f:").map_or_else(
                || format!("[{}]", key.get(2..).unwrap_or_default().replace(['{', '}', '"'], "")),
                |name| format!(".{name}"),
            );
            leaves(fields, &format!("{path}{step}"), found);
        }
    }
    let ours = entries.iter().find(|entry| is_our_entry(entry)).and_then(|entry| entry.time.as_ref());
    // A write to the scale subresource leaves no time.
    let is_since = |entry: &&ManagedFieldsEntry| entry.time.is_none() || entry.time.as_ref() >= ours;
    let others =
        entries.iter().filter(|entry| !is_our_entry(entry) && entry.subresource.as_deref() != Some("status"));
    let entry = others.filter(is_since).max_by_key(|entry| &entry.time)?;
    let mut paths = Vec::new();
    leaves(&entry.fields_v1.as_ref()?.0, "", &mut paths);
    paths.truncate(4);
    Some(format!("{} changed {}", entry.manager.as_deref()?, paths.join(", ")))
}

fn only(path: &[&str]) -> Value {
    path.iter().rev().fold(json!({}), |inner, key| json!({*key: inner}))
}

/// The entries with everyone's ports handed over to the agent.
///
/// Ports are keyed by number but unique by name. Once any tool has changed a number, an apply adds the right
/// port beside the wrong one, and is refused for ever.
pub fn claim_ports(entries: &[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> {
    fn split_off(fields: &mut Value) -> Value {
        let Some(fields) = fields.as_object_mut() else { return json!({}) };
        let ports = fields.remove_entry("f:ports");
        let deeper = fields.iter_mut().map(|(key, inner)| (key.clone(), split_off(inner)));
        deeper.filter(|(_, found)| *found != json!({})).chain(ports).collect()
    }
    claim(entries, |_, fields| split_off(fields))
}

/// `split_off` takes from one manager's field set what is to be ours.
fn claim(
    entries: &[ManagedFieldsEntry],
    split_off: impl Fn(&str, &mut Value) -> Value,
) -> Option<Vec<ManagedFieldsEntry>> {
    let (mut claimed, mut kept) = (json!({}), Vec::new());
    for mut entry in entries.iter().filter(|entry| !is_our_entry(entry)).cloned() {
        if let Some(FieldsV1(fields)) =
            entry.fields_v1.as_mut().filter(|_| entry.subresource.as_deref() != Some("status"))
        {
            merge(&mut claimed, &split_off(entry.manager.as_deref().unwrap_or_default(), fields));
        }
        kept.extend(Some(entry).filter(|entry| entry.fields_v1 != Some(FieldsV1(json!({})))));
    }
    if claimed == json!({}) {
        return None;
    }

    let ours = entries.iter().find(|entry| is_our_entry(entry));
    ours.iter()
        .filter_map(|entry| entry.fields_v1.as_ref())
        .for_each(|fields| merge(&mut claimed, &fields.0));
    kept.push(ManagedFieldsEntry {
        manager: Some(MANAGER.into()),
        operation: Some("Apply".into()),
        api_version: ours.or(entries.first())?.api_version.clone(),
        fields_type: Some("FieldsV1".into()),
        fields_v1: Some(FieldsV1(claimed)),
        ..ours.cloned().unwrap_or_default()
    });
    Some(kept)
}

/// Removes a path from a field set, with the parents that were there only for it.
fn take(fields: &mut Value, path: &[&str]) -> bool {
    let (Some(fields), Some((&key, rest))) = (fields.as_object_mut(), path.split_first()) else {
        return false;
    };
    let Some(inner) = fields.get_mut(key) else { return false };
    let taken = rest.is_empty() || take(inner, rest);
    if taken && inner.as_object().is_none_or(|left| left.keys().all(|key| key == ".")) {
        fields.remove(key);
    }
    taken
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
        let operation = if manager == MANAGER { "Apply" } else { "Update" };
        let entry =
            json!({"manager": manager, "operation": operation, "fieldsType": "FieldsV1", "fieldsV1": fields});
        serde_json::from_value(entry).unwrap()
    }

    #[test]
    fn adoption_leaves_the_former_tool_its_mark_against_deletion() {
        let mark = json!({"f:helm.sh/resource-policy": {}});
        let annotations = json!({"f:helm.sh/resource-policy": {}, "f:meta.helm.sh/release-name": {}});
        let helm = json!([{"manager": "helm", "fieldsV1": {"f:metadata": {"f:annotations": annotations}, "f:spec": {"f:type": {}}}}]);
        let entries: Vec<_> = serde_json::from_value(helm).unwrap();
        let after = json!(claim_content(&entries, &json!({})).unwrap());
        assert_eq!(after[0]["fieldsV1"], json!({"f:metadata": {"f:annotations": mark}}));
        assert_eq!(
            after[1]["fieldsV1"]["f:metadata"],
            json!({"f:annotations": {"f:meta.helm.sh/release-name": {}}})
        );
    }

    #[test]
    fn what_kubectl_added_becomes_ours_and_what_a_controller_added_does_not() {
        let controller = entry("injector", json!({"f:data": {"f:theirs": {}}}));
        let before = [
            entry(MANAGER, json!({"f:data": {"f:a": {}}})),
            entry("kubectl-edit", json!({"f:data": {"f:b": {}}})),
            controller.clone(),
        ];
        let after = vec![controller, entry(MANAGER, json!({"f:data": {"f:a": {}, "f:b": {}}}))];
        assert_eq!(claim_hand_edits(&before).as_ref(), Some(&after));
        assert_eq!(claim_hand_edits(&after), None);
    }

    #[test]
    fn adoption_takes_the_labels_and_annotations_of_the_tool_that_made_the_object_and_no_finalizer() {
        let marks = |key: &str| json!({"f:annotations": {format!("f:{key}"): {}}});
        let controller = entry("cloud", json!({"f:metadata": marks("cloud")}));
        let before = [
            entry(
                "helm",
                json!({"f:metadata": {"f:labels": {"f:a": {}}, "f:finalizers": {}}, "f:spec": {"f:b": {}}}),
            ),
            entry("argo", json!({"f:metadata": marks("note")})),
            controller.clone(),
        ];
        let ours = json!({"f:metadata": {"f:labels": {"f:a": {}}, "f:annotations": {"f:note": {}}}, "f:spec": {"f:b": {}}});
        let after = vec![
            entry("helm", json!({"f:metadata": {"f:finalizers": {}}})),
            controller,
            entry(MANAGER, ours),
        ];
        assert_eq!(claim_content(&before, &json!({"metadata": {"annotations": {"note": "x"}}})), Some(after));
    }

    #[test]
    fn another_manager_loses_only_the_fields_that_it_shares_with_the_agent() {
        let ours = entry(MANAGER, json!({"f:data": {"f:a": {}}, "f:type": {}}));
        let before = [ours.clone(), entry("helm", json!({"f:data": {"f:a": {}, "f:b": {}}, "f:type": {}}))];
        let after = vec![entry("helm", json!({"f:data": {"f:b": {}}})), ours];
        assert_eq!(claim_shared(&before).as_ref(), Some(&after));
        assert_eq!(claim_shared(&after), None);
    }

    #[test]
    fn a_rollout_restart_is_no_hand_edit() {
        let annotations = json!({".": {}, "f:kubectl.kubernetes.io/restartedAt": {}});
        let restart = json!({"f:spec": {"f:template": {"f:metadata": {"f:annotations": annotations}}}});
        assert_eq!(claim_hand_edits(&[entry("kubectl-rollout", restart)]), None);
    }

    #[test]
    fn an_object_stays_ours_when_its_labels_are_stripped_but_another_fleets_never_is() {
        let (app, fleet) = (AppId::new("team", "shop"), FleetId(1));
        let owns_labels =
            json!({"f:metadata": {"f:labels": {"f:flotilla.dev/app": {}, "f:flotilla.dev/fleet": {}}}});
        let judge = |labels: Value, entry: ManagedFieldsEntry| {
            is_ours(
                &serde_json::from_value(json!({"labels": labels, "managedFields": [entry]})).unwrap(),
                &app,
                fleet,
            )
        };
        let labels = |fleet| json!({label::APP: "shop", label::FLEET: FleetId(fleet)});
        assert!(judge(labels(1), entry("velero", json!({}))));
        assert!(judge(json!({}), entry(MANAGER, json!({"f:spec": {}}))));
        assert!(!judge(labels(2), entry(MANAGER, owns_labels)));
        assert!(!judge(json!({label::APP: "shop"}), entry("helm", json!({}))));
    }
}
