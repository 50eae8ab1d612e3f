//! Checks that an agent writes to a child only as its stored record allows.

use flotilla_agent::{children::ChildId, kinds::ChildKind, record::AppRecord};
use flotilla_proto::{AppId, ClusterName, Intent, annotation};
use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};

use super::checker::{CopyId, InvariantChecker};

#[derive(Clone, Copy, Debug)]
pub enum ChildOperation {
    Apply,
    Delete,
    Release,
}

impl InvariantChecker {
    /// Checks one write of a child. `is_in_use` says whether the app's pods or clients depend on that child.
    pub fn on_child_written(
        &self,
        app: &AppId,
        cluster: &ClusterName,
        operation: ChildOperation,
        kind: ChildKind,
        is_in_use: bool,
        now: Timestamp,
    ) {
        let slot = self.slots.get(&CopyId::new(&app.name, cluster)).map(|recorded| recorded.slot);
        let Some(slot) = slot.filter(|slot| slot.held_until.is_none_or(|until| until <= now)) else {
            panic!("{cluster} writes for {app}, which is held or not recorded")
        };
        match operation {
            ChildOperation::Apply => {
                assert!(slot.intent.is_run(), "{cluster} applies a {kind:?} of {app} with no Run")
            }
            ChildOperation::Delete if kind == ChildKind::CLAIM => {
                panic!("{cluster} deletes a claim of {app}")
            }
            // Exception: a child that nothing uses any more is pruned while the app runs.
            ChildOperation::Delete => assert!(
                slot.intent == Intent::Remove || (slot.intent.is_run() && !is_in_use),
                "{cluster} deletes a {kind:?} of {app} with no Remove"
            ),
            ChildOperation::Release if kind == ChildKind::CLAIM => {
                assert!(!is_in_use, "{cluster} releases a claim that {app} still wants")
            }
            ChildOperation::Release => {
                assert!(slot.intent == Intent::Release, "{cluster} releases {app} with no Release")
            }
        }
    }
}

/// Checks a record that is being stored against the app's children: a restarted agent must be able to find them all,
/// and a removal is finished only when none of a discovered kind is left.
pub fn check_record_covers<'a>(
    cluster: &ClusterName,
    record: &AppRecord,
    children: impl Iterator<Item = &'a ChildId>,
) {
    for child_id in children.filter(|child_id| !child_id.kind.is_base()) {
        assert!(record.inventory.covers(child_id), "{cluster} forgets {child_id}, which still exists");
        assert!(record.finished_at.is_none(), "{cluster} confirms a removal, though {child_id} still exists");
    }
}

/// Checks a write to an object that someone else has made: the app must ask for adoption, and no controller own it.
pub fn check_foreign_object_write(cluster: &ClusterName, object: &DynamicObject, record: &AppRecord) {
    let name = object.name_any();
    assert!(object.owner_references().is_empty(), "{cluster} writes to {name}, which a controller owns");
    let mut children =
        record.child_set.as_ref().and_then(|child_set| child_set.decode().ok()).unwrap_or_default();
    children.extend(record.tasks.iter().flat_map(|tasks| tasks.set.decode()).flat_map(|tasks| tasks.prepare));
    assert!(
        children.iter().any(|child| child["metadata"]["annotations"].get(annotation::ADOPT).is_some()),
        "{cluster} takes over {name}, though its app does not ask for that"
    );
}
