//! The released `child` module.

use std::fmt;

use flotilla_proto::{AppId, Cause, ChildSet, Digest, FleetId};
use kube::api::ApiResource;
use serde_json::Value;

pub use crate::children::CONTENT_ANNOTATION;
use crate::{
    children::{self, DesiredChild},
    kinds::{ApplyOrder, ChildKind},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ServiceAccount,
    ConfigMap,
    Secret,
    Service,
    Deployment,
    Autoscaler,
    DisruptionBudget,
    Ingress,
    HttpRoute,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::ServiceAccount,
        Self::ConfigMap,
        Self::Secret,
        Self::Service,
        Self::Deployment,
        Self::Autoscaler,
        Self::DisruptionBudget,
        Self::Ingress,
        Self::HttpRoute,
    ];

    pub fn resource(self) -> ApiResource {
        self.to_current().base_resource().expect("every released kind is a base kind")
    }

    pub fn is_needed_by_pods(self) -> bool {
        self.to_current().row().order == ApplyOrder::PodDependencies
    }

    pub fn may_be_missing(self) -> bool {
        self.to_current().may_be_missing()
    }

    pub(super) fn to_current(self) -> ChildKind {
        match self {
            Self::ServiceAccount => const { ChildKind::named("ServiceAccount") },
            Self::ConfigMap => ChildKind::CONFIG_MAP,
            Self::Secret => ChildKind::SECRET,
            Self::Service => ChildKind::SERVICE,
            Self::Deployment => ChildKind::DEPLOYMENT,
            Self::Autoscaler => const { ChildKind::named("HorizontalPodAutoscaler") },
            Self::DisruptionBudget => const { ChildKind::named("PodDisruptionBudget") },
            Self::Ingress => const { ChildKind::named("Ingress") },
            Self::HttpRoute => const { ChildKind::named("HTTPRoute") },
        }
    }

    pub(super) fn from_current(kind: ChildKind) -> Option<Self> {
        Self::ALL.into_iter().find(|released| released.to_current() == kind)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChildId {
    pub kind: Kind,
    pub name: String,
}

impl ChildId {
    pub(super) fn to_current(&self) -> children::ChildId {
        children::ChildId { kind: self.kind.to_current(), name: self.name.clone() }
    }

    pub(super) fn from_current(child_id: &children::ChildId) -> Option<Self> {
        Some(Self { kind: Kind::from_current(child_id.kind)?, name: child_id.name.clone() })
    }
}

impl fmt::Display for ChildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_current().fmt(f)
    }
}

pub struct Child {
    pub id: ChildId,
    pub digest: Digest,
    pub adopt: bool,
    pub spared: bool,
    pub object: Value,
}

impl Child {
    pub(super) fn from_current(
        DesiredChild { id, digest, may_adopt, is_stub, object }: DesiredChild,
    ) -> Option<Self> {
        Some(Self { id: ChildId::from_current(&id)?, digest, adopt: may_adopt, spared: is_stub, object })
    }
}

pub fn decode(child_set: &ChildSet, app_id: &AppId, fleet: FleetId) -> Result<Vec<Child>, Cause> {
    Ok(children::decode(child_set, app_id, fleet)?.into_iter().filter_map(Child::from_current).collect())
}
