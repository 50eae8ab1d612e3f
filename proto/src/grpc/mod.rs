//! The protocol on the wire: gRPC over TLS 1.3, with trust anchored in a pinned CA key.

mod activity;
mod convert;
mod dial;
mod key;
mod trust;
mod tunnel;

pub use activity::{Activity, TrackedSocket};
pub use dial::{Connection, Credential, DialError, Transport, dial};
pub use key::{Binding, PrivateKey, PublicKey};
pub use trust::{hub_name, pin_of, verify_hub};

/// The largest message either side takes: one child set and its envelope.
pub const MAX_MESSAGE_BYTES: usize = 1024 * 1024;

/// Code generated from `fleet.proto`.
pub mod wire {
    tonic::include_proto!("flotilla.v1");

    /// Hides the token's secret.
    impl std::fmt::Debug for EnrolRequest {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.debug_struct("EnrolRequest").finish_non_exhaustive()
        }
    }

    /// Hides the children, which may hold secrets.
    impl std::fmt::Debug for Instruction {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.debug_struct("Instruction").field("app", &self.app).finish_non_exhaustive()
        }
    }

    impl From<link_request::Message> for LinkRequest {
        fn from(message: link_request::Message) -> Self {
            Self { message: Some(message) }
        }
    }

    impl From<link_response::Message> for LinkResponse {
        fn from(message: link_response::Message) -> Self {
            Self { message: Some(message) }
        }
    }
}

/// A duration as the wire carries it.
pub fn millis(duration: std::time::Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
