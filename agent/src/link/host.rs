//! The rest of the agent, as the link sees it. The benchmark's simulated agents stand in here.

use std::time::Duration;

use flotilla_proto::{AppId, Instruction, Refusal};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::sync::{Notify, watch};

use crate::{child::Kind, ledger::News, options::Options};

pub trait Host: Send + Sync {
    fn options(&self) -> &Options;
    fn line(&self) -> &Line;
    fn writes(&self, kind: Kind) -> bool;
    /// From now on, the news starts from all the slots.
    fn start_stream(&self);
    fn receive(&self, instruction: Instruction);
    /// For an instruction that cannot even be read.
    fn refuse(&self, app: &AppId, refusal: Refusal);
    fn take_news(&self) -> Option<News>;
    /// False while another agent on this member has the stream.
    fn may_connect(&self) -> bool {
        true
    }
    /// The hub has ended the stream because another agent of this cluster opened one.
    fn stream_was_taken(&self) {}
}

/// What the link and its host signal to each other.
pub struct Line {
    /// How long the hub lets a stream be silent.
    pub lost_after: watch::Sender<Duration>,
    /// Signalled when there is something to tell the hub.
    pub news: Notify,
    pub connected: Gauge,
    pub certificates: Counter,
    pub certificate_expiry: Gauge,
}

impl Default for Line {
    fn default() -> Self {
        // It holds until a hub says otherwise.
        let lost_after = watch::Sender::new(Duration::from_secs(30));
        Self {
            lost_after,
            news: Notify::new(),
            connected: Gauge::default(),
            certificates: Counter::default(),
            certificate_expiry: Gauge::default(),
        }
    }
}
