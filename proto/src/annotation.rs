//! Annotations by which the hub tells the agent how to treat a child. They are not written to the member.

/// Take over an object of this name that is not yet ours.
pub const ADOPT: &str = "flotilla.dev/adopt";
/// The hub no longer has this child's content. Keep the one on the member, and neither write nor prune it.
pub const KEEP: &str = "flotilla.dev/keep";
