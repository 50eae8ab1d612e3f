//! The columns of the table of kinds, and the default row.
//!
//! The functions in a row take objects as JSON, with `spec`, `status` and so on at the top level.

use kube::api::DynamicObject;
use serde_json::Value;

use super::{condition::ChildProblem, kept_fields::KeptFields, workload::WorkloadStatus};

pub struct KindRow {
    pub api_version: &'static str,
    /// The value of `kind` in an object.
    pub name: &'static str,
    /// The resource's name in API paths.
    pub plural: &'static str,
    /// For a kind that a member may lack: what to install there, in words for an error message.
    pub installed_by: Option<&'static str>,
    /// The kind is written only with `--accept-secrets`, and error messages about it are not passed on.
    pub holds_secrets: bool,
    pub order: ApplyOrder,
    pub health: HealthSource,
    pub scaling: Scaling,
    /// The `flotilla.dev/hold-until` annotation on such an object stops all writes for its app.
    pub can_hold_app: bool,
    pub pruning: Pruning,
    /// The spec may name ConfigMaps or Secrets, which are not pruned while it does.
    pub refers_to_config: bool,
    pub adoption: AdoptionRules,
    /// Returns whether the live object cannot be updated to the desired one, and must be deleted and created again.
    pub must_recreate: fn(live: &Value, desired: &Value) -> bool,
    /// Returns why an apply that the API server accepted has not given the desired object, if it has not.
    pub check_applied: fn(applied: &Value, desired: &Value) -> Result<(), &'static str>,
    /// Returns the addresses at which the object serves, which are reported to the hub.
    pub addresses: fn(object: &Value) -> Vec<String>,
    /// Returns the node ports that the object uses. Only one object in a cluster can have each.
    pub node_ports: fn(object: &Value) -> Vec<u64>,
}

/// The default row. Such an object is applied after the workloads, is healthy once it exists, keeps nothing when it
/// is adopted, and is pruned when the rollout has ended.
pub const DEFAULT: KindRow = KindRow {
    api_version: "",
    name: "",
    plural: "",
    installed_by: None,
    holds_secrets: false,
    order: ApplyOrder::Dependents,
    health: HealthSource::Existence,
    scaling: Scaling::NotScaled,
    can_hold_app: false,
    pruning: Pruning::AfterRollout,
    refers_to_config: false,
    adoption: AdoptionRules {
        needs_services: false,
        fields_to_keep: |_, _| KeptFields::default(),
        restore: |_, _| {},
        kept_until: KeptUntil::RolloutEnds,
    },
    must_recreate: |_, _| false,
    check_applied: |_, _| Ok(()),
    addresses: |_| Vec::new(),
    node_ports: |_| Vec::new(),
};

/// When a kind is applied, and what a failure to apply it holds up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ApplyOrder {
    /// Pods cannot start without these, so a failure stops all later writes.
    PodDependencies,
    /// A failure stops the dependents.
    Services,
    /// A failure stops the dependents.
    Workloads,
    /// These refer to a Service or a workload by name. If that was not applied, the name may be someone else's.
    Dependents,
}

/// Where a kind's health is read from.
pub enum HealthSource {
    /// The object is healthy once it has been applied.
    Existence,
    /// The object runs pods. The app is Ready only when all of them are updated and available.
    Workload(fn(&DynamicObject) -> WorkloadStatus),
    /// Another controller sets conditions on the object. A problem is reported, but does not fail the app.
    Conditions(fn(&DynamicObject) -> Option<ChildProblem>),
}

/// The part that a kind plays in autoscaling.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scaling {
    NotScaled,
    /// The object has `spec.replicas`, which the agent leaves to an autoscaler if one targets it.
    HasReplicas,
    /// The object sets the replica count of the app's workload.
    Autoscaler,
}

/// When an object that has left the child set is deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pruning {
    /// When every child is in sync and no old pod is left.
    AfterRollout,
    /// Also before then, as soon as no child and no ReplicaSet that has or wants pods refers to it.
    WhenUnreferenced,
}

/// What an object keeps of its former spec when an app adopts it.
pub struct AdoptionRules {
    /// `fields_to_keep` needs the Services of the namespace. Otherwise it is given none.
    pub needs_services: bool,
    /// Picks the fields to keep from the spec of the object that is being adopted.
    pub fields_to_keep: fn(spec: &Value, services: &[Value]) -> KeptFields,
    /// Puts the kept fields into the desired object, before each apply.
    pub restore: fn(kept: &KeptFields, desired: &mut Value),
    pub kept_until: KeptUntil,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeptUntil {
    /// Until all of the app's pods come from its own template, and so have the label that Flotilla selects by.
    RolloutEnds,
    /// For as long as the object belongs to the app.
    Removal,
}
