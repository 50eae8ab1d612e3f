//! The children that the user has written out in `objects`.

use flotilla_crds::{blocks::RawObject, without_nulls};
use flotilla_proto::{GroupKind, annotation, label};
use serde_json::{Value, json};

use super::builder::ChildBuilder;

/// The metadata that the API server sets. It comes with an object that was copied from a cluster, and is dropped.
const SERVER_METADATA: [&str; 6] =
    ["creationTimestamp", "generation", "managedFields", "resourceVersion", "selfLink", "uid"];

impl ChildBuilder<'_> {
    pub(super) fn user_objects(&self) -> Result<Vec<Value>, String> {
        let to_child = |object: &RawObject| {
            let mut object = without_nulls(json!(object));
            check_object(&object).map_err(|error| format!("objects: {} {error}", describe(&object)))?;
            let metadata = object["metadata"].take();
            let labels = serde_json::from_value(metadata["labels"].clone()).unwrap_or_default();
            // Another namespace is left in place, for the tenancy check to refuse.
            let namespace = metadata.get("namespace").cloned().unwrap_or(json!(self.app.namespace));
            object["metadata"] = json!({
                "name": metadata["name"],
                "namespace": namespace,
                "labels": self.labels(&labels),
                "annotations": metadata["annotations"],
            });
            object.as_object_mut().map(|fields| fields.remove("status"));
            Ok(without_nulls(object))
        };
        self.spec.objects.iter().flatten().map(to_child).collect()
    }
}

/// Returns an object's kind and name, for a message.
pub(crate) fn describe(object: &Value) -> String {
    let text = |value: &Value, default: &str| {
        value.as_str().unwrap_or(default).chars().take(253).collect::<String>()
    };
    format!("{} {}", text(&object["kind"], "an object"), text(&object["metadata"]["name"], "with no name"))
        .escape_debug()
        .to_string()
}

/// Returns why an object may not be in `objects`, as words that follow its kind and name.
pub(crate) fn check_object(object: &Value) -> Result<(), String> {
    let kind =
        GroupKind::of(object).ok_or("needs a valid apiVersion and kind, such as apps/v1 and StatefulSet")?;
    match kind.to_string().as_str() {
        "Secret" => return Err(
            "would put its values in the WebApp; create it beside the WebApp, and name it in spec.secrets"
                .into(),
        ),
        "Job.batch" | "Pod" => {
            return Err(
                "runs once, and repair would run it again; use spec.hooks, spec.cronJobs or spec.workers"
                    .into(),
            );
        }
        "List" => return Err("is a list; give each of its items as an entry of its own".into()),
        _ => {}
    }
    let mut metadata = object["metadata"].clone();
    if let Some(fields) = metadata.as_object_mut() {
        fields.retain(|key, _| !SERVER_METADATA.contains(&key.as_str()));
    }
    if !metadata["name"].is_string() {
        return Err("needs metadata.name".into());
    }
    check_metadata(&metadata)?;
    if let Some(key) = flotilla_labels(object).first().map(|(key, _)| key) {
        return Err(format!(
            "sets the label {key}, which is Flotilla's; leave it out, though a selector may use it"
        ));
    }
    let annotations = metadata["annotations"].as_object().into_iter().flatten();
    annotations.into_iter().try_for_each(|(key, value)| check_annotation(key, value))
}

/// Refuses metadata that the agent would not apply.
pub(super) fn check_metadata(metadata: &Value) -> Result<(), String> {
    for (field, value) in metadata.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null()) {
        match field.as_str() {
            "name" | "namespace" => {}
            "labels" | "annotations" => {
                let entries =
                    value.as_object().ok_or_else(|| format!("has metadata.{field} that is not a map"))?;
                if let Some((key, _)) = entries.iter().find(|(_, value)| !value.is_string()) {
                    return Err(format!(
                        "has a value for {key:?} in metadata.{field} that is not a string; quote it"
                    ));
                }
            }
            _ => {
                return Err(format!(
                    "sets metadata.{field}; a child has only a name, labels and annotations"
                ));
            }
        }
    }
    Ok(())
}

/// Refuses an annotation under `flotilla.dev/` that is not for users, which is most often a typo.
pub(super) fn check_annotation(key: &str, value: &Value) -> Result<(), String> {
    match key {
        annotation::KEEP | annotation::OPTIONAL if value != "true" && value != "false" => {
            Err(format!("has the annotation {key}, which must be \"true\" or \"false\""))
        }
        annotation::READY_WHEN if value == "" => {
            Err(format!("has the annotation {key}, which must name a condition"))
        }
        annotation::KEEP | annotation::OPTIONAL | annotation::READY_WHEN => Ok(()),
        _ if key.starts_with("flotilla.dev/") => Err(format!(
            "has the unknown annotation {key:?}; the known ones are {}, {} and {}",
            annotation::KEEP,
            annotation::OPTIONAL,
            annotation::READY_WHEN
        )),
        _ => Ok(()),
    }
}

/// Returns Flotilla's labels on an object and on every template in it, in a fixed order.
pub(super) fn flotilla_labels(value: &Value) -> Vec<(String, Value)> {
    let labels = value["metadata"]["labels"].as_object().into_iter().flatten();
    let is_flotillas = |key: &str| label::SET_BY_FLOTILLA.contains(&key);
    let mut found: Vec<_> = labels
        .filter(|(key, _)| is_flotillas(key))
        .map(|(key, value)| (key.clone(), value.clone()))
        .collect();
    match value {
        Value::Object(fields) => found.extend(fields.values().flat_map(flotilla_labels)),
        Value::Array(items) => found.extend(items.iter().flat_map(flotilla_labels)),
        _ => {}
    }
    found
}
