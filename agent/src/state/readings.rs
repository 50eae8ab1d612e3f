//! What the agent holds in memory for each check and query.

use std::time::Instant;

use flotilla_proto::{AppId, CheckReport};

/// One check or query of one app.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CheckId {
    pub app_id: AppId,
    pub id: String,
}

/// What one check or query has read.
pub struct Readings {
    pub report: CheckReport,
    /// The readings start again if the query or the baseline's key changes under the same id.
    pub source: (String, Option<String>),
    /// When the last query that gave a reading was sent, since the child set became ready.
    pub last_sent: Option<Instant>,
    pub errors_since: Option<Instant>,
}
