//! The few facts about a child set that the agent needs at every reconcile, so that it need not decode the set.

use std::collections::BTreeMap;

use flotilla_proto::{AppId, Digest, annotation};

use super::entry_point::EntryPoint;
use crate::{
    children::{ChildId, DesiredChild},
    kinds::ChildKind,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Outline {
    /// The Deployment that is named like the app.
    pub main: Option<ChildId>,
    pub entry_point: Option<EntryPoint>,
    /// The app's own autoscalers that target one of its children.
    pub autoscalers: Vec<Autoscaler>,
    /// The children that are skipped where their kind is missing or not allowed.
    pub optional: Vec<ChildId>,
    /// The children whose annotation says that they must never be deleted.
    pub annotated_to_keep: Vec<ChildId>,
    /// The kinds beyond the base ones, each with the version of one of its children.
    pub kinds: BTreeMap<ChildKind, String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Autoscaler {
    pub id: ChildId,
    pub target: ChildId,
    pub scales_to_zero: bool,
    /// The digest of its spec without `maxReplicas`.
    pub spec_without_bound: Digest,
}

impl Autoscaler {
    fn of(child: &DesiredChild, children: &[DesiredChild]) -> Option<Self> {
        let row = Some(child.id.kind.row()).filter(|row| row.is_autoscaler)?;
        let mut spec = child.object["spec"].clone();
        spec.as_object_mut()?.remove("maxReplicas");
        let target = &spec["scaleTargetRef"];
        // A ScaledObject may leave the kind out.
        let kind = target["kind"].as_str().unwrap_or(ChildKind::DEPLOYMENT.name());
        let is_target =
            |other: &&DesiredChild| other.id.kind.name() == kind && target["name"] == other.id.name;
        Some(Self {
            id: child.id.clone(),
            target: children.iter().find(is_target)?.id.clone(),
            scales_to_zero: (row.scales_to_zero)(&child.object),
            spec_without_bound: Digest::of(spec.to_string()),
        })
    }
}

impl Outline {
    /// Returns the HorizontalPodAutoscaler that the hub renders for `spec.autoscaling`.
    pub fn main_autoscaler(&self) -> Option<&Autoscaler> {
        let main = self.main.as_ref()?;
        self.autoscalers
            .iter()
            .find(|Autoscaler { id, target, .. }| id.kind.is_base() && id.name == main.name && target == main)
    }

    pub fn of(children: &[DesiredChild], app_id: &AppId) -> Self {
        let ids = || children.iter().map(|child| &child.id);
        let mut outline = Self {
            main: ids().find(|id| id.kind == ChildKind::DEPLOYMENT && id.name == *app_id.name).cloned(),
            entry_point: EntryPoint::of(children, app_id),
            ..Self::default()
        };
        for child in children {
            outline.autoscalers.extend(Autoscaler::of(child, children));
            if child.object["metadata"]["annotations"][annotation::OPTIONAL] == "true" {
                outline.optional.push(child.id.clone());
            }
            if !child.is_stub && child.object["metadata"]["annotations"][annotation::KEEP] == "true" {
                outline.annotated_to_keep.push(child.id.clone());
            }
            if !child.id.kind.is_base() {
                outline.kinds.insert(child.id.kind, child.version().into());
            }
        }
        outline
    }
}
