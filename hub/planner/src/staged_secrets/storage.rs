//! Keeps each pinned value in a Secret of the hub's, and deletes it once no revision needs it.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::SecretPins;
use jiff::SignedDuration;

use crate::{
    model::{AppPlan, DeferrableWrite, KeptSecret, NeedsLiveRead, ReconcileInput, RequiredWrite},
    revision::pin,
};

/// A restore writes the kept values before the apps and their decisions, so at first nothing needs them.
const RESTORE_GRACE: SignedDuration = SignedDuration::from_hours(1);

/// Returns a write for each pinned value that only its source has. These must come before the revision and the
/// decision, because the source may change at any moment.
pub(crate) fn save_missing(input: &ReconcileInput, pins: &[SecretPins]) -> Vec<RequiredWrite> {
    let kept: BTreeSet<_> = input.kept_secrets.iter().map(|kept| (&kept.source, kept.value.hash)).collect();
    let missing = pins.iter().flat_map(SecretPins::iter).filter_map(|(name, pin)| {
        let source = input.secrets.get(name)?;
        (!kept.contains(&(name, source.hash)) && pin::matches(pin, source.hash)).then_some((name, source))
    });
    let writes = missing.collect::<BTreeMap<_, _>>().into_iter().map(|(name, source)| {
        let kept =
            KeptSecret { app: input.id.clone(), source: name.clone(), value: source.clone(), restored: None };
        RequiredWrite::KeepSecret(Box::new(kept))
    });
    writes.collect()
}

/// Plans to delete each kept value that is not among `pins`.
pub(crate) fn delete_unneeded(input: &ReconcileInput, pins: &[SecretPins], plan: &mut AppPlan) {
    let is_needed = |kept: &KeptSecret| {
        pins.iter().filter_map(|pins| pins.get(&kept.source)).any(|pin| pin::matches(pin, kept.value.hash))
    };
    for kept in input.kept_secrets.iter().filter(|kept| !is_needed(kept)) {
        let grace_left = kept.restored.map(|restored| RESTORE_GRACE - input.now.duration_since(restored));
        match grace_left.filter(SignedDuration::is_positive) {
            Some(left) => {
                plan.requeue_after = plan.requeue_after.into_iter().chain([left.unsigned_abs()]).min()
            }
            None => plan.deferrable_writes.push(DeferrableWrite::DeleteKeptSecret(kept.object_name())),
        }
    }
}

/// Plans to delete the kept values if the app is gone or is being deleted. Nothing is rendered for it any more.
pub(crate) fn delete_after_app(input: &ReconcileInput, plan: &mut AppPlan) {
    match input.app {
        None => delete_unneeded(input, &[], plan),
        Some(app) if app.metadata.deletion_timestamp.is_some() => {
            let names = input.kept_secrets.iter().map(KeptSecret::object_name);
            plan.deferrable_writes.extend(names.map(DeferrableWrite::DeleteKeptSecret));
        }
        Some(_) => {}
    }
}

/// Asks for a live read if the plan deletes a value, and nothing shows that the cached app is current.
///
/// Kept values and apps come by separate watches. So the cache may have a value, but not yet the decision that pins it.
pub(crate) fn confirm_deletions(input: &ReconcileInput, plan: &AppPlan) -> Result<(), NeedsLiveRead> {
    let deletes_value =
        plan.deferrable_writes.iter().any(|write| matches!(write, DeferrableWrite::DeleteKeptSecret(_)));
    // A commit is conditional on the cached version, and nothing is deleted if it fails.
    let commits =
        plan.required_writes.iter().any(|write| matches!(write, RequiredWrite::CommitDecision { .. }));
    if deletes_value && !commits && input.live_read.is_none() { Err(NeedsLiveRead) } else { Ok(()) }
}

/// Returns the Secrets that are still delivered, but whose pinned value is neither in the source nor kept.
pub(crate) fn lost_values<'a>(input: &ReconcileInput, pins: &'a [SecretPins]) -> BTreeSet<&'a String> {
    let is_lost = |(name, pin): &(&String, &String)| {
        let mut kept = input.kept_secrets.iter().filter(|kept| kept.source == **name);
        input.secrets.get(*name).is_some_and(|source| !pin::matches(pin, source.hash))
            && !kept.any(|kept| pin::matches(pin, kept.value.hash))
    };
    pins.iter().flat_map(SecretPins::iter).filter(is_lost).map(|(name, _)| name).collect()
}
