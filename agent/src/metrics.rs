//! The agent's Prometheus metrics.

use prometheus_client::{
    metrics::{counter::Counter, gauge::Gauge},
    registry::Registry,
};

use crate::link::LinkMetrics;

#[derive(Default)]
pub struct AgentMetrics {
    pub link: LinkMetrics,
    pub queue_depth: Gauge,
    pub applies: Counter,
    pub repairs: Counter,
    pub failed_reconciles: Counter,
}

impl AgentMetrics {
    /// Returns a registry that serves these metrics.
    pub fn registry(&self) -> Registry {
        let mut registry = flotilla_daemon::admin::registry("flotilla_agent");
        registry.register("connected", "1 while the stream to the hub is open", self.link.connected.clone());
        registry.register(
            "certificates",
            "TLS certificates obtained from the hub",
            self.link.certificates.clone(),
        );
        registry.register(
            "certificate_expiry_timestamp_seconds",
            "When the last of those expires",
            self.link.certificate_expiry.clone(),
        );
        registry.register("queue_depth", "Apps that wait for a reconcile", self.queue_depth.clone());
        registry.register("applies", "Children written", self.applies.clone());
        registry.register("repairs", "Children put back after a deletion or an edit", self.repairs.clone());
        registry.register(
            "failed_passes",
            "Reconciles of an app that left it unfinished",
            self.failed_reconciles.clone(),
        );
        registry
    }
}
