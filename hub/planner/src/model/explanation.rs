//! The reason and message of a condition or of a cluster's row.

use flotilla_crds::condition::Reason;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Explanation {
    pub reason: Reason,
    pub message: String,
}

impl Explanation {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}
