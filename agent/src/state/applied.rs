//! What the agent remembers of its last apply of a child.

use flotilla_proto::Digest;

use crate::children::{ApplyOptions, ObservedObject};

/// What was applied, and what the API server made of it. Drift is measured against the second, so defaulting and
/// mutating webhooks do not cause a loop of repairs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppliedChild {
    pub desired_digest: Digest,
    pub(super) options: ApplyOptions,
    returned_fingerprint: Digest,
    /// `None` if an autoscaler owns the count, or if the kind has none.
    returned_replicas: Option<u64>,
}

impl AppliedChild {
    pub fn new(desired_digest: Digest, options: ApplyOptions, returned: &ObservedObject) -> Self {
        Self {
            desired_digest,
            returned_fingerprint: returned.fingerprint,
            returned_replicas: returned.desired_replicas().filter(|_| !options.autoscaled),
            options,
        }
    }
}
