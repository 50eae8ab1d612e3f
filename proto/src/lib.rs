//! What the hub and its agents say to each other, as plain types.
//!
//! The `grpc` feature adds the wire form and the TLS that carries it.

mod address;
pub mod annotation;
pub mod capability;
mod child_set;
mod compat;
mod contents;
mod digest;
mod format_version;
#[cfg(feature = "grpc")]
pub mod grpc;
mod id;
mod instruction;
pub mod label;
pub mod proxy;
mod report;
mod stamp;
mod token;

pub use address::HubAddress;
pub use child_set::{ChildSet, MAX_CHILD_SET_BYTES};
#[doc(hidden)]
pub use compat::{Format, History, Reason, clip};
pub use contents::Contents;
pub use digest::Digest;
pub use format_version::FormatVersion;
pub use id::{AppId, ClusterName, FleetId};
pub use instruction::{Action, Born, Instruction, Intent, Slot};
pub use report::{
    AgentReason, Cause, Health, Heartbeat, MemberFacts, Phase, Refusal, Report, truncate_message,
};
pub use stamp::{RunId, Stamp, StampHistory};
pub use token::{JoinToken, TokenError, TokenSecret};

/// Text or bytes that do not spell the value they should.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub String);

/// The innermost error's first line. Parsers go on to quote their input, which may hold credentials.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string().lines().take(1).collect(), root_cause)
}

/// Stores a type as the text that its `Display` and `FromStr` agree on.
macro_rules! serde_as_text {
    ($($name:ty),+) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )+};
}

serde_as_text!(Digest, FleetId, HubAddress, Stamp);
