//! Annotations that tell the agent how to treat a child. Those from the hub are not written to the member.

/// Set by hand on a member's Deployment: until this time, the agent writes nothing for the app.
pub const HOLD_UNTIL: &str = "flotilla.dev/hold-until";
/// Tells the agent to take over an existing object of this name that Flotilla does not manage yet.
pub const ADOPT: &str = "flotilla.dev/adopt";
/// The hub no longer has this child's content. The agent keeps the object on the member, and neither writes
/// nor prunes it.
pub const KEEP: &str = "flotilla.dev/keep";
