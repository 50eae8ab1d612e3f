//! The agent's Prometheus metrics.

use flotilla_proto::Sample;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

use crate::link::LinkMetrics;

type LabelledCounter = Family<[(&'static str, &'static str); 1], Counter>;

#[derive(Default)]
pub struct AgentMetrics {
    pub link: LinkMetrics,
    pub queue_depth: Gauge,
    pub open_queries: Gauge,
    pub applies: Counter,
    pub repairs: Counter,
    pub failed_reconciles: Counter,
    hook_runs: LabelledCounter,
    queries: LabelledCounter,
}

impl AgentMetrics {
    pub fn count_hook_outcome(&self, has_passed: bool) {
        self.hook_runs.get_or_create(&[("outcome", if has_passed { "passed" } else { "failed" })]).inc();
    }

    pub fn count_query(&self, sample: &Sample) {
        let result = match sample {
            Sample::Value(_) => "value",
            Sample::NoData => "no_data",
            Sample::Error(_) => "error",
        };
        self.queries.get_or_create(&[("result", result)]).inc();
    }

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
        registry.register(
            "open_queries",
            "Users' open queries for pods, Events, logs, exec and port-forward",
            self.open_queries.clone(),
        );
        registry.register("applies", "Children written", self.applies.clone());
        registry.register("repairs", "Children put back after a deletion or an edit", self.repairs.clone());
        registry.register(
            "failed_passes",
            "Reconciles of an app that left it unfinished",
            self.failed_reconciles.clone(),
        );
        // Each series starts at zero, so that `increase` sees its first event.
        for outcome in ["passed", "failed"] {
            drop(self.hook_runs.get_or_create(&[("outcome", outcome)]));
        }
        for result in ["value", "no_data", "error"] {
            drop(self.queries.get_or_create(&[("result", result)]));
        }
        registry.register("hook_runs", "Runs of hooks that have ended", self.hook_runs.clone());
        registry.register(
            "prometheus_queries",
            "Queries sent to Prometheus for checks",
            self.queries.clone(),
        );
        registry
    }
}
