//! The protocol on the wire: gRPC over TLS 1.3, with trust anchored in a pinned CA key.

mod activity;
mod convert;
mod convert_tasks;
mod dial;
mod key;
mod trust;
mod tunnel;
pub mod wire;

#[doc(hidden)]
pub use crate::compat::grpc::*;
pub use activity::{Activity, TrackedSocket};
pub use convert::{MAX_MESSAGE_BYTES, millis};
pub use dial::{Connection, Credential, DialError, Transport, dial};
pub use key::{ChannelBinding, PrivateKey, PublicKey};
pub use trust::{hub_name, pin_of, verify_hub};
