//! Builds the status of WebApps and MemberClusters, and the Events that describe their changes.

mod app;
mod completion;
mod conditions;
mod events;
mod member;
mod notes;
mod notifications;
mod rows;
mod secrets;

pub(crate) use app::{deleting, plan_write, report_unreadable};
pub use completion::{RolloutCompletion, rollout_completion};
pub use member::{AgentDetails, build_member_status};
pub use notifications::{Notification, StatusChange};
