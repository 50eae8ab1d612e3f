//! What the leader keeps for one MemberCluster, apart from its connection.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_crds::{Identity, MemberCluster, Stored};
use flotilla_proto::AppId;

use super::budget::WriteTurn;

pub(crate) struct MemberEntry {
    pub member: Arc<Stored<MemberCluster>>,
    /// The apps that have an orphan on this cluster. It mirrors `AppEntry::orphans`.
    pub orphans: BTreeSet<AppId>,
    pub is_reconcile_scheduled: bool,
    pub write_turn: Option<WriteTurn>,
}

impl MemberEntry {
    pub fn new(member: Arc<Stored<MemberCluster>>) -> Self {
        Self { member, orphans: BTreeSet::new(), is_reconcile_scheduled: false, write_turn: None }
    }

    /// Returns the identity that may open a stream for this cluster, if there is one.
    pub fn approved_identity(&self) -> Option<&Identity> {
        self.member.identity().filter(|_| !self.is_unapproved())
    }

    pub fn is_unapproved(&self) -> bool {
        self.member.spec.as_ref().is_ok_and(|spec| !spec.approved)
    }
}
