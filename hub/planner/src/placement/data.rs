//! Keeps an app that has data where it is, because a volume does not follow its app to another cluster.

use std::collections::BTreeSet;

use flotilla_crds::{WebAppSpec, blocks::RawObject};

use crate::{
    model::{Assignments, Share},
    render::RevisionSet,
};

pub(super) const WHY_PINNED: &str = "it has a PersistentVolumeClaim or a StatefulSet, whose data would stay behind; set \
                                     placement.moveWithoutData to move it anyway";

/// Returns whether the spec, or a revision that a cluster runs, has data. `had_data` is the previous answer, which
/// stands in for a revision that is missing, as all are in the webhook.
pub(super) fn has_data(
    spec: &WebAppSpec,
    previous: &Assignments,
    revisions: &RevisionSet,
    had_data: bool,
) -> bool {
    let mut in_use = BTreeSet::new();
    in_use.extend(previous.shares.values().map(|share| share.revision));
    let revision_has_data =
        |number| revisions.get(number).map_or(had_data, |revision| lists_data(&revision.spec));
    lists_data(spec)
        || in_use.into_iter().filter(|&number| number != Share::NO_REVISION).any(revision_has_data)
}

fn lists_data(spec: &WebAppSpec) -> bool {
    let overridden = spec.overrides.iter().flatten().map(|entry| &entry.objects);
    // The group is not checked, since the StatefulSets of other projects keep data too.
    let holds_data = |object: &RawObject| {
        object.0.get("kind").is_some_and(|kind| kind == "PersistentVolumeClaim" || kind == "StatefulSet")
    };
    overridden.chain([&spec.objects]).flatten().flatten().any(holds_data)
}

/// Warns of settings that have no effect because the app has data.
pub(crate) fn warning(spec: &WebAppSpec, has_data: bool) -> Option<String> {
    let placement =
        spec.placement.as_ref().filter(|placement| has_data && placement.move_without_data != Some(true))?;
    let spills = placement.split.as_ref().is_some_and(|split| split.spill_after.is_some());
    let field = placement.failover.as_ref().map(|_| "failover").or(spills.then_some("split.spillAfter"));
    let field = field.or(placement.prefer.as_ref().map(|_| "prefer"))?;
    Some(format!("spec.placement.{field} will not move the app, because {WHY_PINNED}"))
}
