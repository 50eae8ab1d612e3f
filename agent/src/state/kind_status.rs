//! How far the agent has got with watching a kind beyond the base ones.

use flotilla_proto::{AgentReason, Cause};

use crate::kinds::ChildKind;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum KindStatus {
    /// The first list has no outcome yet.
    Listing,
    Synced,
    /// The watch has just broken, as any does from time to time. Reports do not change unless the next list fails.
    Relisting,
    /// Discovery has answered, and no version of the group has the kind. So no object of it exists.
    Missing,
    /// The kind is not allowed, or cannot be listed. Nothing is known about its objects.
    Unusable(Cause),
}

impl KindStatus {
    pub(crate) fn is_listing(&self) -> bool {
        matches!(self, Self::Listing | Self::Relisting)
    }

    /// Returns why objects of the kind cannot be written, if that is known.
    pub(crate) fn cause(&self, kind: ChildKind) -> Option<Cause> {
        match self {
            Self::Listing | Self::Synced | Self::Relisting => None,
            Self::Missing => {
                let message = format!("the member has no {} kind; install its CRD there", kind.group_kind());
                Some(Cause::new(AgentReason::KindMissing, message))
            }
            Self::Unusable(cause) => Some(cause.clone()),
        }
    }
}
