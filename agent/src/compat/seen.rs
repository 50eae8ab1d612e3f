//! The released `seen` module.

use flotilla_proto::{AppId, Digest};
use jiff::Timestamp;
use kube::api::DynamicObject;
use serde_json::Value;

use super::child::{ChildId, Kind};
pub use crate::children::contains;
use crate::{
    children::{HoldAnnotation, ObservedChild, ObservedObject},
    kinds::{ChildKind, WorkloadStatus},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    pub uid: Option<String>,
    pub version: Option<String>,
    pub fingerprint: Digest,
    pub applied_by_us: bool,
    pub hand_edited: bool,
    pub owns_replicas: bool,
    pub last_edit: Option<String>,
    pub kept: Option<String>,
    pub hold: Option<Result<Timestamp, String>>,
    pub addresses: Vec<String>,
    pub node_ports: Vec<u64>,
    pub terminating: bool,
    pub rollout: Option<WorkloadStatus>,
}

impl Seen {
    pub fn replicas(&self) -> Option<u64> {
        self.to_current().desired_replicas()
    }

    pub fn has_content_of(&self, other: &Self) -> bool {
        self.to_current().has_same_content(&other.to_current())
    }

    pub fn is_ours_to_delete(&self) -> bool {
        self.to_current().is_deletable()
    }

    pub(super) fn to_current(&self) -> ObservedObject {
        let seen = self.clone();
        ObservedObject {
            uid: seen.uid,
            resource_version: seen.version,
            fingerprint: seen.fingerprint,
            is_applied_by_agent: seen.applied_by_us,
            is_hand_edited: seen.hand_edited,
            agent_owns_replicas: seen.owns_replicas,
            last_edit: seen.last_edit,
            kept: seen.kept,
            hold: seen.hold.map(|hold| hold.map_or_else(HoldAnnotation::Malformed, HoldAnnotation::Until)),
            addresses: seen.addresses,
            node_ports: seen.node_ports,
            is_terminating: seen.terminating,
            replicas: seen.rollout.as_ref().map(|workload| workload.desired_replicas),
            workload: seen.rollout,
            autoscaler: None,
            image: None,
            unreadiness: None,
            is_kept: false,
        }
    }

    pub(super) fn from_current(observed: ObservedObject) -> Self {
        Self {
            uid: observed.uid,
            version: observed.resource_version,
            fingerprint: observed.fingerprint,
            applied_by_us: observed.is_applied_by_agent,
            hand_edited: observed.is_hand_edited,
            owns_replicas: observed.agent_owns_replicas,
            last_edit: observed.last_edit,
            kept: observed.kept,
            hold: observed.hold.map(|hold| match hold {
                HoldAnnotation::Until(until) => Ok(until),
                HoldAnnotation::Malformed(text) => Err(text),
            }),
            addresses: observed.addresses,
            node_ports: observed.node_ports,
            terminating: observed.is_terminating,
            rollout: observed.workload,
        }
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
        Self::from_current(kind, ObservedChild::new(kind.to_current(), object))
    }

    pub(super) fn into_current(self) -> ObservedChild {
        ObservedChild { app_id: self.app, id: self.child.to_current(), observed: self.seen.to_current() }
    }

    pub(super) fn from_current(kind: Kind, ObservedChild { app_id, id, observed }: ObservedChild) -> Self {
        Self { app: app_id, child: ChildId { kind, name: id.name }, seen: Seen::from_current(observed) }
    }
}

pub fn node_ports(service: &Value) -> Vec<u64> {
    (ChildKind::SERVICE.row().node_ports)(service)
}
