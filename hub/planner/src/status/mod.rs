//! Builds the status of WebApps and MemberClusters, and the Events that describe their changes.

mod app;
mod completion;
mod conditions;
mod deleting;
mod events;
mod ignored_edits;
mod images;
mod member;
mod notes;
mod notifications;
mod rollout_events;
mod rows;
mod secrets;

pub(crate) use app::{plan_write, report_unreadable};
pub use completion::{RolloutCompletion, rollout_completion};
pub(crate) use deleting::{after_finalizer, deleting, removing};
pub(crate) use ignored_edits::ignored_edits;
pub use ignored_edits::warn_of_ignored_replicas;
pub use member::{AgentDetails, build_member_status, describe_orphan};
pub use notifications::{Notification, StatusChange};
