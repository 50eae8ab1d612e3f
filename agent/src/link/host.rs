//! What the link needs from the rest of the agent. The benchmark's simulated agents implement it too.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use flotilla_proto::{AppId, Digest, FleetId, HubAddress, Instruction, Refusal, grpc::Credential};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::sync::{Notify, watch};

use crate::{options::AgentOptions, report::AgentUpdate};

/// The value of [`LinkHost::lost_after`] until a hub has sent its setting.
pub const DEFAULT_LOST_AFTER: Duration = Duration::from_secs(30);

pub trait LinkHost: Send + Sync {
    fn options(&self) -> &AgentOptions;
    fn metrics(&self) -> &LinkMetrics;
    /// Returns how long the hub lets a stream be silent. The link sets it on each new stream.
    fn lost_after(&self) -> &watch::Sender<Duration>;
    /// Returns the signal that the host gives whenever [`Self::next_update`] may have something to send.
    fn update_ready(&self) -> &Notify;
    /// Returns what the host can do, which the link tells the hub.
    fn capabilities(&self) -> Vec<String>;
    /// Prepares for a new stream, whose first updates must report every slot.
    fn start_stream(&self);
    fn receive(&self, instruction: Instruction);
    /// Refuses an instruction that could not be decoded.
    fn refuse(&self, app_id: &AppId, refusal: Refusal);
    fn next_update(&self) -> Option<AgentUpdate>;
    /// Returns false while another agent on this member has the stream.
    fn may_connect(&self) -> bool {
        true
    }
    /// Notes that the hub has ended the stream because another agent of this cluster has opened one.
    fn on_stream_replaced(&self) {}
    /// Starts to answer a user's query, and returns at once. Only a host with the capability `access` is asked to.
    fn on_summons(self: Arc<Self>, _summons: Summons) {}
}

/// The hub's request for a second connection, with all that it takes to dial the hub that asked.
pub struct Summons {
    pub(crate) ticket: Bytes,
    pub(crate) address: HubAddress,
    pub(crate) fleet: FleetId,
    pub(crate) pin: Digest,
    pub(crate) credential: Credential,
}

#[derive(Default)]
pub struct LinkMetrics {
    /// 1 while the stream is open, and otherwise 0.
    pub connected: Gauge,
    /// How many TLS certificates the hub has issued to this process.
    pub certificates: Counter,
    /// When the last certificate expires, in Unix seconds.
    pub certificate_expiry: Gauge,
}
