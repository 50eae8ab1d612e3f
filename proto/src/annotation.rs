//! Annotations that tell the agent how to treat a child.

/// Set by hand on a member's Deployment: until this time, the agent writes nothing for the app.
pub const HOLD_UNTIL: &str = "flotilla.dev/hold-until";
/// Tells the agent to take over an existing object of this name that Flotilla does not manage yet.
pub const ADOPT: &str = "flotilla.dev/adopt";
/// `"true"` makes the agent release the object where it would delete it. That is the default for a claim.
///
/// On a Secret it marks a stub: the hub no longer has the content, and the agent keeps the Secret that it has.
pub const KEEP: &str = "flotilla.dev/keep";
/// `"true"` makes the agent skip the object on a member that lacks its kind, or does not allow it.
pub const OPTIONAL: &str = "flotilla.dev/optional";
/// The type of the condition that must be True for the object to be ready.
pub const READY_WHEN: &str = "flotilla.dev/ready-when";
/// On the app's Deployment: the name of the main container, unless that is `app`.
pub const MAIN_CONTAINER: &str = "flotilla.dev/container";
