//! The protocol on the wire: gRPC over TLS 1.3, with trust anchored in a pinned CA key.

mod access;
mod activity;
mod convert;
mod convert_reports;
mod convert_tasks;
mod dial;
mod key;
mod trust;
mod tunnel;
mod websocket;
pub mod wire;

#[doc(hidden)]
pub use crate::compat::grpc::*;
pub use access::{ACCESS_IDLE_TIMEOUT, ACCESS_WINDOW_BYTES, AccessConnection, MAX_ACCESS_MESSAGE_BYTES};
pub use activity::{Activity, TrackedSocket};
pub use convert::{MAX_MESSAGE_BYTES, millis};
pub use dial::{Connection, Credential, DialError, Transport, dial};
pub use key::{ChannelBinding, PrivateKey, PublicKey};
pub use trust::{hub_name, pin_of, verify_hub};
pub use websocket::websocket_bytes;
