//! The summary that the agent keeps of each child on the member, in place of the whole object.

use std::sync::Arc;

use flotilla_proto::{
    AppId, AutoscalerStatus, Digest,
    annotation::{HOLD_UNTIL, MAIN_CONTAINER},
    label, main_image, truncate_message,
};
use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Value, json};

use super::{desired::ChildId, managed_fields};
use crate::kinds::{
    ChildKind, KEPT_ANNOTATION, PhaseWithCause, WorkloadStatus, deployment::REVISION_ANNOTATION,
};

/// An object on the member, with the app that its label names.
#[derive(Clone)]
pub struct ObservedChild {
    pub app_id: AppId,
    pub id: ChildId,
    pub observed: ObservedObject,
}

impl ObservedChild {
    pub fn new(kind: ChildKind, object: &DynamicObject) -> Self {
        let namespace = object.metadata.namespace.as_deref().unwrap_or_default();
        let app_name = object.labels().get(label::APP).map_or("", String::as_str);
        Self {
            app_id: AppId::new(namespace, app_name),
            id: ChildId { kind, name: object.name_any() },
            observed: ObservedObject::new(kind, object),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObservedObject {
    pub uid: Option<String>,
    pub resource_version: Option<String>,
    /// Changes whenever any field that an apply could set changes, except the replica count.
    pub fingerprint: Digest,
    /// False for an object that only has the agent's labels, such as one made by `kubectl expose`.
    pub is_applied_by_agent: bool,
    /// kubectl owns fields that the agent must undo.
    pub is_hand_edited: bool,
    pub agent_owns_replicas: bool,
    /// Which other field manager last changed which fields, in words.
    pub last_edit: Option<String>,
    /// The value of [`KEPT_ANNOTATION`], on an adopted object.
    pub kept: Option<String>,
    pub hold: Option<HoldAnnotation>,
    /// The addresses of its load balancers.
    pub addresses: Vec<String>,
    pub node_ports: Vec<u64>,
    pub is_terminating: bool,
    /// The state of its pods, if it runs any.
    pub workload: Option<WorkloadStatus>,
    /// The value of `spec.replicas`, on any kind.
    pub(crate) replicas: Option<u64>,
    /// Its upper bound and its demand, if it is an autoscaler.
    pub(crate) autoscaler: Option<AutoscalerStatus>,
    /// Its main container's image, if it is the app's own Deployment.
    pub(crate) image: Option<Arc<str>>,
    /// Why it is not ready, apart from the state of its pods.
    pub(crate) unreadiness: Option<Box<PhaseWithCause>>,
    /// It is released where other objects are deleted.
    pub(crate) is_kept: bool,
}

/// The value of `flotilla.dev/hold-until`, which someone has set by hand on the member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HoldAnnotation {
    Until(Timestamp),
    /// The text is not a time, and holds nothing.
    Malformed(String),
}

impl HoldAnnotation {
    fn parse(text: &str) -> Self {
        text.trim().parse().map_or_else(|_| Self::Malformed(truncate_message(text)), Self::Until)
    }
}

impl ObservedObject {
    fn new(kind: ChildKind, object: &DynamicObject) -> Self {
        let (row, entries) = (kind.row(), object.managed_fields());
        let hold = object.annotations().get(HOLD_UNTIL).filter(|_| row.can_hold_app);
        Self {
            uid: object.uid(),
            resource_version: object.resource_version(),
            fingerprint: fingerprint(object),
            is_applied_by_agent: managed_fields::is_applied_by_agent(&object.metadata),
            is_hand_edited: managed_fields::claim_hand_edits(entries).is_some(),
            agent_owns_replicas: managed_fields::agent_owns_replicas(entries),
            last_edit: managed_fields::describe_last_edit(entries),
            kept: object.annotations().get(KEPT_ANNOTATION).cloned(),
            hold: hold.map(|text| HoldAnnotation::parse(text)),
            addresses: (row.addresses)(&object.data),
            node_ports: (row.node_ports)(&object.data),
            is_terminating: object.metadata.deletion_timestamp.is_some(),
            workload: kind.workload_status(object),
            replicas: object.data["spec"]["replicas"].as_u64(),
            autoscaler: (row.autoscaler_status)(&object.data),
            image: main_image_of(kind, object).map(Into::into),
            unreadiness: kind.unreadiness(object).map(Box::new),
            is_kept: kind.is_kept(&object.metadata),
        }
    }

    pub fn desired_replicas(&self) -> Option<u64> {
        self.replicas
    }

    /// Returns whether the two agree in every field that an apply could set.
    pub fn has_same_content(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint && self.desired_replicas() == other.desired_replicas()
    }

    /// Returns whether the agent has applied the object, and nobody has deleted it yet.
    pub fn is_deletable(&self) -> bool {
        self.is_applied_by_agent && !self.is_terminating
    }
}

fn main_image_of(kind: ChildKind, object: &DynamicObject) -> Option<&str> {
    let is_main =
        kind == ChildKind::DEPLOYMENT && object.labels().get(label::APP) == object.metadata.name.as_ref();
    let container_name = object.annotations().get(MAIN_CONTAINER).map(String::as_str);
    main_image(&object.data["spec"]["template"]["spec"], container_name).filter(|_| is_main)
}

fn fingerprint(object: &DynamicObject) -> Digest {
    let mut annotations = object.annotations().clone();
    // The Deployment controller sets the first after each change of the template, and a person sets the second.
    annotations.remove(REVISION_ANNOTATION);
    annotations.remove(HOLD_UNTIL);
    let mut body = object.data.as_object().cloned().unwrap_or_default();
    body.remove("status");
    if let Some(spec) = body.get_mut("spec").and_then(Value::as_object_mut)
        && spec.get("replicas").is_some_and(Value::is_u64)
    {
        spec.remove("replicas");
    }
    Digest::of(json!([object.labels(), annotations, body]).to_string())
}
