//! The released items of the `link` module.

use std::{sync::Arc, time::Duration};

use flotilla_proto::{AppId, Instruction, Refusal};
use prometheus_client::metrics::{counter::Counter, gauge::Gauge};
use tokio::sync::{Notify, watch};

use super::child::Kind;
use crate::{
    link::{AgentIdentity, DEFAULT_LOST_AFTER, LinkHost, LinkMetrics, Membership, stay_connected},
    options::AgentOptions,
    report::AgentUpdate,
};

pub trait Host: Send + Sync {
    fn options(&self) -> &AgentOptions;
    fn line(&self) -> &Line;
    fn writes(&self, kind: Kind) -> bool;
    fn start_stream(&self);
    fn receive(&self, instruction: Instruction);
    fn refuse(&self, app: &AppId, refusal: Refusal);
    fn take_news(&self) -> Option<AgentUpdate>;
    fn may_connect(&self) -> bool {
        true
    }
    fn stream_was_taken(&self) {}
}

pub struct Line {
    pub lost_after: watch::Sender<Duration>,
    pub news: Notify,
    pub connected: Gauge,
    pub certificates: Counter,
    pub certificate_expiry: Gauge,
}

impl Default for Line {
    fn default() -> Self {
        Self {
            lost_after: watch::Sender::new(DEFAULT_LOST_AFTER),
            news: Notify::new(),
            connected: Gauge::default(),
            certificates: Counter::default(),
            certificate_expiry: Gauge::default(),
        }
    }
}

pub async fn stay_linked(host: Arc<dyn Host>, identity: AgentIdentity, membership: Membership) {
    let line = host.line();
    // A clone of a metric shares its value.
    let metrics = LinkMetrics {
        connected: line.connected.clone(),
        certificates: line.certificates.clone(),
        certificate_expiry: line.certificate_expiry.clone(),
    };
    stay_connected(Arc::new(HostAdapter { host, metrics }), identity, membership).await;
}

/// Lets a [`Host`] serve as a [`LinkHost`].
struct HostAdapter {
    host: Arc<dyn Host>,
    metrics: LinkMetrics,
}

impl LinkHost for HostAdapter {
    fn options(&self) -> &AgentOptions {
        self.host.options()
    }

    fn metrics(&self) -> &LinkMetrics {
        &self.metrics
    }

    fn lost_after(&self) -> &watch::Sender<Duration> {
        &self.host.line().lost_after
    }

    fn update_ready(&self) -> &Notify {
        &self.host.line().news
    }

    fn capabilities(&self) -> Vec<String> {
        let written = Kind::ALL.into_iter().filter(|&kind| self.host.writes(kind));
        written.filter_map(|kind| kind.to_current().base_capability()).collect()
    }

    fn start_stream(&self) {
        self.host.start_stream();
    }

    fn receive(&self, instruction: Instruction) {
        self.host.receive(instruction);
    }

    fn refuse(&self, app_id: &AppId, refusal: Refusal) {
        self.host.refuse(app_id, refusal);
    }

    fn next_update(&self) -> Option<AgentUpdate> {
        self.host.take_news()
    }

    fn may_connect(&self) -> bool {
        self.host.may_connect()
    }

    fn on_stream_replaced(&self) {
        self.host.stream_was_taken();
    }
}
