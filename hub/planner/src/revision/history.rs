//! An app's stored revisions: how they are found, numbered and expired.

use std::cmp::Reverse;

use flotilla_crds::{Decision, RevisionRef, Stored, WebApp, WebAppSpec, WebAppStatus};
use flotilla_proto::Digest;

use super::{content::Revision, stored::StoredRevision};

/// How many of the latest revisions are kept, whether or not they are in use.
const HISTORY_LIMIT: usize = 10;

/// The spec's revision, with its number.
#[derive(Clone, Copy)]
pub(crate) struct NumberedRevision<'a> {
    pub number: i64,
    pub content: &'a Revision,
    /// Whether a ControllerRevision already holds it under this number.
    pub is_stored: bool,
}

pub(crate) fn find(revisions: &[StoredRevision], hash: Digest) -> Option<&Revision> {
    revisions.iter().filter_map(StoredRevision::revision).find(|revision| revision.hash() == hash)
}

/// Returns the spec's revision, without pins. If an earlier release already made one from this spec, that one is kept.
pub(crate) fn for_spec(revisions: &[StoredRevision], app: &Stored<WebApp>, spec: &WebAppSpec) -> Revision {
    let decision = app.status.as_ref().ok().and_then(|status| status.decision.as_ref());
    let in_use = || decision.iter().flat_map(|decision| &decision.revisions);
    Revision::of(spec).or_with_earlier_renderer(|hash| {
        in_use().any(|used| used.hash == hash)
            || decision.iter().flat_map(|decision| &decision.pins).any(|pins| pins.spec == hash)
            || revisions.iter().any(|stored| stored.belongs_to(app) && stored.hash() == Some(hash))
    })
}

/// Gives a revision the number that it had before, or else the next free one.
pub(crate) fn number<'a>(
    revisions: &[StoredRevision],
    app: &Stored<WebApp>,
    decision: &Decision,
    content: &'a Revision,
) -> NumberedRevision<'a> {
    let owned = || revisions.iter().filter(|stored| stored.belongs_to(app));
    let in_decision =
        decision.revisions.iter().find(|used| used.hash == content.hash()).map(|used| used.number);
    let in_store = owned().find(|stored| stored.hash() == Some(content.hash())).map(|stored| stored.number);
    let is_free = |number: &i64| decision.revisions.iter().all(|used| used.number != *number);
    let highest = owned().map(|stored| stored.number).fold(decision.last_revision, i64::max);

    let number = in_decision.or(in_store.filter(is_free)).unwrap_or(highest.saturating_add(1));
    NumberedRevision { number, content, is_stored: in_store == Some(number) }
}

/// Returns whether the garbage collector has removed the owner from the app's current revision. It does that only for
/// `kubectl delete --cascade=orphan`.
pub(crate) fn are_orphaned(revisions: &[StoredRevision], status: &WebAppStatus) -> bool {
    let mut in_use = status.decision.iter().flat_map(|decision| &decision.revisions);
    let Some(current) = in_use.find(|used| Some(used.number) == status.revision) else { return false };
    revisions.iter().any(|stored| stored.hash() == Some(current.hash) && stored.owner_uid.is_none())
}

/// Returns the names of the revisions that are neither in use nor among the latest.
pub(crate) fn expired(
    revisions: &[StoredRevision],
    app: &Stored<WebApp>,
    in_use: &[RevisionRef],
) -> Vec<String> {
    let mut owned: Vec<_> = revisions.iter().filter(|stored| stored.belongs_to(app)).collect();
    owned.sort_by_key(|stored| Reverse(stored.number));
    // A revision that cannot be read may come from a later release, so it is kept.
    let is_unused = |stored: &&StoredRevision| {
        stored.hash().is_some_and(|hash| in_use.iter().all(|used| used.hash != hash))
    };
    owned.into_iter().skip(HISTORY_LIMIT).filter(is_unused).map(|stored| stored.name.clone()).collect()
}
