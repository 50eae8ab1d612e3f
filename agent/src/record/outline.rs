//! The few facts about a child set that the agent needs at every reconcile, so that it need not decode the set.

use std::collections::BTreeMap;

use flotilla_proto::{AppId, annotation};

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
    /// The children that one of the app's own autoscalers targets.
    pub autoscaled: Vec<ChildId>,
    /// The children that are skipped where their kind is missing or not allowed.
    pub optional: Vec<ChildId>,
    /// The children whose annotation says that they must never be deleted.
    pub annotated_to_keep: Vec<ChildId>,
    /// The kinds beyond the base ones, each with the version of one of its children.
    pub kinds: BTreeMap<ChildKind, String>,
}

impl Outline {
    pub fn of(children: &[DesiredChild], app_id: &AppId) -> Self {
        let ids = || children.iter().map(|child| &child.id);
        let mut outline = Self {
            main: ids().find(|id| id.kind == ChildKind::DEPLOYMENT && id.name == *app_id.name).cloned(),
            entry_point: EntryPoint::of(children, app_id),
            ..Self::default()
        };
        for child in children {
            if child.id.kind.row().is_autoscaler {
                let target = &child.object["spec"]["scaleTargetRef"];
                let is_target = |id: &&ChildId| target["kind"] == id.kind.name() && target["name"] == id.name;
                outline.autoscaled.extend(ids().filter(is_target).cloned());
            }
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
