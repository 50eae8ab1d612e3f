//! A rollout gate's reason for not updating a cluster yet, as `flotilla plan` and `flotilla explain` show it.

use flotilla_planner::preview::ClusterWait;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct WaitView {
    pub reason: String,
    pub message: String,
    /// When the wait will end, if that is known.
    until: Option<Timestamp>,
}

impl From<&ClusterWait> for WaitView {
    fn from(wait: &ClusterWait) -> Self {
        Self { reason: wait.reason.to_string(), message: wait.message.clone(), until: wait.until }
    }
}
