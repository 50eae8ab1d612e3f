//! The messages between the hub and its agents, as plain types.
//!
//! The `grpc` feature adds the wire form and the TLS that carries it.

mod address;
pub mod annotation;
pub mod capability;
mod child_set;
mod compat;
mod contents;
mod digest;
mod error;
mod format_version;
mod group_kind;
#[cfg(feature = "grpc")]
pub mod grpc;
mod id;
mod instruction;
pub mod label;
mod number;
pub mod proxy;
pub mod quantity;
mod report;
mod serde_text;
mod stamp;
mod task_report;
mod tasks;
pub mod tenancy;
mod token;

pub use address::HubAddress;
pub use child_set::{ChildSet, MAX_CHILD_SET_BYTES};
#[doc(hidden)]
pub use compat::{Format, History, Reason, clip};
pub use contents::{Contents, main_image};
pub use digest::Digest;
pub use error::{Malformed, root_cause};
pub use format_version::FormatVersion;
pub use group_kind::GroupKind;
pub use id::{AppId, ClusterName, FleetId};
pub use instruction::{Action, Born, Instruction, Intent, Slot};
pub use number::Number;
pub use report::{
    AgentReason, AutoscalerStatus, Cause, CopyDetails, Health, Heartbeat, MAX_MESSAGE_BYTES, MemberFacts,
    Phase, Refusal, Report, truncate_message,
};
pub use stamp::{RunId, Stamp, StampHistory};
pub use task_report::{CheckReport, HookPhase, HookReport, Sample};
pub use tasks::{CheckTask, HookTask, QueryTask, TaskSet, TaskSetId, Tasks};
pub use token::{JoinToken, TokenError, TokenSecret};
