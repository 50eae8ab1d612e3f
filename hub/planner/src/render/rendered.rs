//! A rendered child set, with the facts about it that the planner needs.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_crds::{Usage, blocks::StringMap};
use flotilla_proto::{ChildSet, Digest, capability};

use super::hooks::HookSummary;
use crate::model::MemberState;

/// The error is a message for the user.
pub(crate) type RenderResult = Result<Arc<Rendered>, String>;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Rendered {
    pub digest: Digest,
    pub bytes: usize,
    /// `None` if the cache had no room to keep them.
    pub children: Option<ChildSet>,
    /// The capabilities that an agent needs in order to apply the children.
    pub capabilities: BTreeSet<String>,
    /// The short hash of each source Secret that the children deliver or keep.
    pub secrets: StringMap,
    /// The names of the delivered Secrets on the member.
    pub secret_copies: Vec<String>,
    /// A hash of the HTTPRoute and the Services, which are all that a gateway looks at. `None` without a route.
    pub routing: Option<Digest>,
    /// The main container's image.
    pub image: Option<String>,
    /// `None` if the revision has no hooks.
    pub hooks: Option<HookSummary>,
    /// What the children count for against a quota.
    pub usage: Usage,
}

impl Rendered {
    /// Returns a capability that the children need and the member's agent lacks.
    pub fn missing_capability(&self, member: &MemberState) -> Option<&String> {
        // An agent that needs an upgrade allows no kinds either, so that comes first.
        let upgrades = [capability::WHOLE_APPS, capability::HOOKS].map(|name| self.capabilities.get(name));
        let mut needed = upgrades.into_iter().flatten().chain(&self.capabilities);
        needed.find(|capability| !member.capabilities.contains(*capability))
    }
}
