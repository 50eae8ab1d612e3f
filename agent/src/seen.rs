//! The little that the agent keeps of each child on the member.

use flotilla_proto::{AppId, Digest, annotation::HOLD_UNTIL, label};
use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use crate::{
    api::probe::quantity,
    child::{ChildId, Kind},
    health::{REVISION_ANNOTATION, Rollout},
    ownership,
    terms::KEPT_ANNOTATION,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    pub uid: Option<String>,
    pub version: Option<String>,
    /// Changes whenever anything that an apply could set does, but for the replica count.
    pub fingerprint: Digest,
    /// False for an object that only has our labels, as one made by `kubectl expose` does.
    pub applied_by_us: bool,
    pub hand_edited: bool,
    pub owns_replicas: bool,
    /// Who else last changed what.
    pub last_edit: Option<String>,
    /// What it keeps from before it was adopted.
    pub kept: Option<String>,
    /// The time in a Deployment's hold annotation, or its text if that is no time.
    pub hold: Option<Result<Timestamp, String>>,
    /// Of a load balancer or an Ingress.
    pub addresses: Vec<String>,
    pub node_ports: Vec<u64>,
    pub terminating: bool,
    /// For a Deployment.
    pub rollout: Option<Rollout>,
}

impl Seen {
    pub fn replicas(&self) -> Option<u64> {
        self.rollout.as_ref().map(|rollout| rollout.wanted)
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        (self.fingerprint, self.replicas()) == (other.fingerprint, other.replicas())
    }

    pub fn is_ours_to_delete(&self) -> bool {
        self.applied_by_us && !self.terminating
    }
}

#[derive(Clone)]
pub struct Sighting {
    pub app: AppId,
    pub child: ChildId,
    pub seen: Seen,
}

impl Sighting {
    pub fn of(kind: Kind, object: &DynamicObject) -> Self {
        let metadata = &object.metadata;
        let app = object.labels().get(label::APP).map_or("", String::as_str);
        Self {
            app: AppId::new(metadata.namespace.as_deref().unwrap_or_default(), app),
            child: ChildId { kind, name: object.name_any() },
            seen: Seen {
                uid: metadata.uid.clone(),
                version: metadata.resource_version.clone(),
                fingerprint: fingerprint(object),
                applied_by_us: object.managed_fields().iter().any(ownership::is_our_entry),
                hand_edited: ownership::claim_hand_edits(object.managed_fields()).is_some(),
                owns_replicas: object
                    .managed_fields()
                    .iter()
                    .any(|entry| ownership::is_our_entry(entry) && ownership::owns_replicas(entry)),
                last_edit: ownership::last_edit(object.managed_fields()),
                kept: object.annotations().get(KEPT_ANNOTATION).cloned(),
                hold: object
                    .annotations()
                    .get(HOLD_UNTIL)
                    .filter(|_| kind == Kind::Deployment)
                    .map(|text| text.trim().parse().map_err(|_| flotilla_proto::truncate_message(text))),
                addresses: addresses(&object.data["status"]["loadBalancer"]["ingress"]),
                node_ports: node_ports(&object.data),
                terminating: metadata.deletion_timestamp.is_some(),
                rollout: (kind == Kind::Deployment).then(|| Rollout::of_deployment(object)),
            },
        }
    }
}

pub fn node_ports(service: &Value) -> Vec<u64> {
    service["spec"]["ports"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|port| port["nodePort"].as_u64())
        .collect()
}

fn addresses(points: &Value) -> Vec<String> {
    points
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(|point| point["ip"].as_str().or(point["hostname"].as_str()))
        .map(str::to_owned)
        .collect()
}

fn fingerprint(object: &DynamicObject) -> Digest {
    let mut annotations = object.annotations().clone();
    // The Deployment controller sets this after each change of ours.
    annotations.remove(REVISION_ANNOTATION);
    annotations.remove(HOLD_UNTIL);
    let mut body = object.data.as_object().cloned().unwrap_or_default();
    body.remove("status");
    body.get_mut("spec").and_then(Value::as_object_mut).map(|spec| spec.remove("replicas"));
    Digest::of(json!([object.labels(), annotations, body]).to_string())
}

/// Whether `live` has all that `wanted` says, with anything else besides.
pub fn contains(live: &Value, wanted: &Value) -> bool {
    field_contains(["", ""], live, wanted)
}

/// The same, for a field with this name in an object with that name.
fn field_contains([parent, name]: [&str; 2], live: &Value, wanted: &Value) -> bool {
    match wanted {
        Value::Object(fields) => {
            fields.iter().all(|(key, field)| field_contains([name, key], &live[key], field))
        }
        Value::Array(items) => live.as_array().is_some_and(|found| {
            found.len() == items.len() && found.iter().zip(items).all(|(found, item)| contains(found, item))
        }),
        _ => live == wanted || (holds_quantity(parent, name) && is_same_quantity(live, wanted)),
    }
}

/// The API server rewrites these fields, for example `0.5` as `500m`.
fn holds_quantity(parent: &str, name: &str) -> bool {
    matches!(
        (parent, name),
        ("limits" | "requests" | "overhead", _)
            | ("emptyDir", "sizeLimit")
            | ("resourceFieldRef", "divisor")
            | ("target", "value" | "averageValue")
    )
}

fn is_same_quantity(live: &Value, wanted: &Value) -> bool {
    let [live, wanted] = [live, wanted].map(|value| value.as_f64().or_else(|| quantity(value.as_str()?)));
    // The margin covers only the rounding of floating-point numbers.
    live.zip(wanted).is_some_and(|(live, wanted)| (live - wanted).abs() <= wanted.abs() * 1e-14)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quantity_that_the_api_server_has_rewritten_is_the_same_and_other_text_is_not() {
        for (parent, live, wanted, is_same) in [
            ("requests", "100m", "0.1", true),
            ("limits", "1536Mi", "1.5Gi", true),
            ("limits", "1001m", "1", false),
            ("limits", "1G", "1Gi", false),
            ("data", "100m", "0.1", false),
        ] {
            let [live, wanted] = [live, wanted].map(|text| json!([{parent: {"cpu": text}}]));
            assert_eq!(contains(&live, &wanted), is_same, "{live} and {wanted}");
        }
    }
}
