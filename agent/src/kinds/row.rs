//! The columns of the table of kinds, and the default row.
//!
//! The functions in a row take objects as JSON, with `spec`, `status` and so on at the top level.

use flotilla_proto::AutoscalerStatus;
use kube::api::DynamicObject;
use serde_json::Value;

use super::{
    condition::ChildProblem,
    kept_fields::KeptFields,
    readiness,
    workload::{PhaseWithCause, WorkloadStatus},
};

pub struct KindRow {
    /// Empty for the core group.
    pub group: &'static str,
    /// The value of `kind` in an object.
    pub name: &'static str,
    /// `None` for a kind that is found by discovery, and watched only while an app uses it.
    pub base: Option<BaseApi>,
    /// For a base kind that a member may lack: what to install there, in words for an error message.
    pub installed_by: Option<&'static str>,
    /// The kind is written only with `--accept-secrets`, and error messages about it are not passed on.
    pub holds_secrets: bool,
    /// Such an object is released rather than deleted, unless its `flotilla.dev/keep` is "false".
    pub holds_data: bool,
    pub order: ApplyOrder,
    pub health: HealthSource,
    /// The object sets the replica count of the one that its `spec.scaleTargetRef` names.
    pub is_autoscaler: bool,
    /// Returns whether such an autoscaler takes its target to zero replicas, and starts it again by itself.
    pub scales_to_zero: fn(object: &Value) -> bool,
    /// Returns an autoscaler's upper bound and its demand, which are reported to the hub.
    pub autoscaler_status: fn(object: &Value) -> Option<AutoscalerStatus>,
    /// The selectors in the spec are of pods.
    pub selects_pods: bool,
    /// The `flotilla.dev/hold-until` annotation on such an object stops all writes for its app.
    pub can_hold_app: bool,
    pub pruning: Pruning,
    /// The spec may name ConfigMaps or Secrets, which are not pruned while it does.
    pub refers_to_config: bool,
    pub adoption: AdoptionRules,
    /// Returns whether the live object cannot be updated to the desired one, and must be deleted and created again.
    pub must_recreate: fn(live: &Value, desired: &Value) -> bool,
    /// Names the fields that differ and cannot change, for a kind whose refusals by the API server do not.
    pub immutable_changes: fn(live: &Value, desired: &Value) -> Vec<String>,
    /// Returns why an apply that the API server accepted has not given the desired object, if it has not.
    pub check_applied: fn(applied: &Value, desired: &Value) -> Result<(), &'static str>,
    /// Returns the addresses at which the object serves, which are reported to the hub.
    pub addresses: fn(object: &Value) -> Vec<String>,
    /// Returns the node ports that the object uses. Only one object in a cluster can have each.
    pub node_ports: fn(object: &Value) -> Vec<u64>,
}

/// Where a base kind is watched.
pub struct BaseApi {
    pub version: &'static str,
    /// The resource's name in API paths.
    pub plural: &'static str,
}

/// The default row. Such an object is applied after the workloads, is ready by the kstatus rules, keeps nothing when it
/// is adopted, and is pruned when the rollout has ended.
pub const DEFAULT: KindRow = KindRow {
    group: "",
    name: "",
    base: None,
    installed_by: None,
    holds_secrets: false,
    holds_data: false,
    order: ApplyOrder::Dependents,
    health: HealthSource::Status(readiness::by_convention),
    is_autoscaler: false,
    scales_to_zero: |_| false,
    autoscaler_status: |_| None,
    selects_pods: false,
    can_hold_app: false,
    pruning: Pruning::AfterRollout,
    refers_to_config: false,
    adoption: AdoptionRules {
        needs_services: false,
        replaces_content: true,
        may_keep_template: false,
        fields_to_keep: |_, _| KeptFields::default(),
        restore: |_, _| {},
        kept_until: KeptUntil::RolloutEnds,
    },
    must_recreate: |_, _| false,
    immutable_changes: |_, _| Vec::new(),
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
    /// The status says why the object is not ready. The app is Ready only when it is.
    Status(fn(&DynamicObject) -> Option<PhaseWithCause>),
    /// Another controller sets conditions on the object. A problem is reported, but does not fail the app.
    Conditions(fn(&DynamicObject) -> Option<ChildProblem>),
}

/// When an object that has left the child set is deleted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pruning {
    /// When every child is in sync and no old pod is left.
    AfterRollout,
    /// Also before then, as soon as no child and no ReplicaSet that has or wants pods refers to it.
    WhenUnreferenced,
    /// As soon as every child is in sync, because the object may be what keeps the rollout from ending.
    WhenInSync,
    /// At once, before any other write, because another cluster may be waiting to take its work over.
    First,
}

/// What an object keeps of its former spec when an app adopts it.
pub struct AdoptionRules {
    /// `fields_to_keep` needs the Services of the namespace. Otherwise it is given none.
    pub needs_services: bool,
    /// The fields that other managers have set are removed, unless the app sets them too.
    pub replaces_content: bool,
    /// The pod template keeps its labels for as long as nothing else in it changes.
    pub may_keep_template: bool,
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
