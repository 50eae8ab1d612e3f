//! Annotations with which a user asks the hub to do something once. Each holds an id, and the status records
//! the last id that was handled. So a request is not repeated if a tool removes the annotation and later
//! restores it.

use kube::core::ObjectMeta;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// On a MemberCluster: the ids of the orphans to delete, separated by commas.
pub const DELETE_ORPHANS: &str = "flotilla.dev/delete-orphans";

/// On a WebApp: the id of a promotion, a slash and the name of the user who makes it. The hub's chart admits only one's
/// own name.
pub const APPROVED_BY: &str = "flotilla.dev/approved-by";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Request {
    Accept,
    ApproveRemovals,
    Rebalance,
    Promote,
    Abort,
    Retry,
    /// Its annotation holds [`SkippedGate::annotation_value`].
    Skip,
    /// Its annotation holds the id, a slash and the reason.
    Unfreeze,
    /// Its annotation holds the id, a slash and the reason.
    PromoteFull,
}

impl Request {
    pub fn annotation(self) -> &'static str {
        match self {
            Self::Accept => "flotilla.dev/accept",
            Self::ApproveRemovals => "flotilla.dev/approve-removals",
            Self::Rebalance => "flotilla.dev/rebalance",
            Self::Promote => "flotilla.dev/promote",
            Self::Abort => "flotilla.dev/abort",
            Self::Retry => "flotilla.dev/retry",
            Self::Skip => "flotilla.dev/skip",
            Self::Unfreeze => "flotilla.dev/unfreeze",
            Self::PromoteFull => "flotilla.dev/promote-full",
        }
    }

    /// Returns the id in this request's annotation, if the object has that annotation.
    pub fn id_in(self, metadata: &ObjectMeta) -> Option<&String> {
        metadata.annotations.as_ref()?.get(self.annotation())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Requests {
    /// For flotilla.dev/accept, which lets the hub replace copies that it does not know.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accept: Option<String>,
    /// For flotilla.dev/approve-removals, which lets the held removals go ahead.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approve_removals: Option<String>,
    /// For flotilla.dev/rebalance, which places the app from scratch. It accepts any id other than the last.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rebalance: Option<String>,
    /// For flotilla.dev/promote, which approves the stage that waits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promote: Option<String>,
    /// For flotilla.dev/abort, which ends the rollout and rolls it back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub abort: Option<String>,
    /// For flotilla.dev/retry, which starts a failed rollout or hook again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
    /// For flotilla.dev/skip, which passes a hook or a check for this revision. Set it to ID/hook/NAME or ID/check/NAME.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skip: Option<String>,
    /// For flotilla.dev/unfreeze, which lets one revision through the freezes. Set it to ID/REASON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unfreeze: Option<String>,
    /// For flotilla.dev/promote-full, which takes this revision past stages, soaks and windows. Set it to ID/REASON.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub promote_full: Option<String>,
}

impl Requests {
    pub fn id_mut(&mut self, request: Request) -> &mut Option<String> {
        match request {
            Request::Accept => &mut self.accept,
            Request::ApproveRemovals => &mut self.approve_removals,
            Request::Rebalance => &mut self.rebalance,
            Request::Promote => &mut self.promote,
            Request::Abort => &mut self.abort,
            Request::Retry => &mut self.retry,
            Request::Skip => &mut self.skip,
            Request::Unfreeze => &mut self.unfreeze,
            Request::PromoteFull => &mut self.promote_full,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A hook or a check that a user passes for one revision, by its name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum SkippedGate {
    Hook(String),
    Check(String),
}

impl SkippedGate {
    /// `id` is the one in `status.awaiting.skip`.
    pub fn annotation_value(&self, id: &str) -> String {
        match self {
            Self::Hook(name) => format!("{id}/hook/{name}"),
            Self::Check(name) => format!("{id}/check/{name}"),
        }
    }
}

/// Reads like "the hook migrate".
impl std::fmt::Display for SkippedGate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Hook(name) => write!(f, "the hook {name}"),
            Self::Check(name) => write!(f, "the check {name}"),
        }
    }
}
