//! The hub's Prometheus metrics. Every label value comes from a closed set.

use flotilla_crds::{CheckState, HookState, condition::Reason};
use flotilla_planner::Event;
use flotilla_proto::Action;
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};
use tonic::Code;

use crate::state::{ChangeMilestone, ChangeOutcome, MetricsSnapshot};

/// A metric with one label.
type Labelled<M> = Family<[(&'static str, &'static str); 1], M>;

/// A change may take a moment, or soak for hours.
const CHANGE_BUCKETS_SECONDS: [f64; 14] =
    [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 180.0, 600.0, 3600.0, 21_600.0];

#[derive(Default)]
pub struct QueueDepths {
    pub apps: usize,
    pub clusters: usize,
}

#[derive(Clone, Copy)]
pub enum NotificationOutcome {
    Sent,
    Failed,
    Dropped,
}

impl NotificationOutcome {
    fn label(self) -> [(&'static str, &'static str); 1] {
        let outcome = match self {
            Self::Sent => "sent",
            Self::Failed => "failed",
            Self::Dropped => "dropped",
        };
        [("outcome", outcome)]
    }
}

pub struct HubMetrics {
    pub leader: Gauge,
    pub agents: Gauge,
    pub connections_without_stream: Gauge,
    pub access_sessions: Gauge,
    pub access_relays: Gauge,
    pub failover_paused: Gauge,
    pub ca_expiry: Gauge,
    pub reconciles: Counter,
    pub failed_reconciles: Counter,
    clusters: Labelled<Gauge>,
    apps: Labelled<Gauge>,
    held_removals: Gauge,
    cron_jobs: Labelled<Gauge>,
    hooks: Labelled<Gauge>,
    checks: Labelled<Gauge>,
    unsupported_copies: Gauge,
    frozen_apps: Gauge,
    over_quota_apps: Gauge,
    dns_apps: Labelled<Gauge>,
    dns_withdrawals: Gauge,
    queue_depth: Labelled<Gauge>,
    change_applied: Histogram,
    change_ready: Histogram,
    rollbacks: Counter,
    failovers: Counter,
    headroom_moves: Counter,
    instructions: Labelled<Counter>,
    enrolments: Labelled<Counter>,
    notifications: Labelled<Counter>,
}

/// Registers metrics, and returns a handle to each.
struct Registrar(Registry);

impl Registrar {
    fn add<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        let metric = M::default();
        self.0.register(name, help, metric.clone());
        metric
    }

    fn add_histogram(&mut self, name: &str, help: &str) -> Histogram {
        let histogram = Histogram::new(CHANGE_BUCKETS_SECONDS);
        self.0.register(name, help, histogram.clone());
        histogram
    }
}

impl HubMetrics {
    pub fn new() -> (Self, Registry) {
        let mut registrar = Registrar(flotilla_daemon::admin::registry("flotilla_hub"));
        let metrics = Self {
            leader: registrar.add("leader", "1 while this replica holds the Lease"),
            agents: registrar.add("agents", "Agents with an open stream"),
            connections_without_stream: registrar
                .add("strangers", "Connections that carry no member's stream"),
            access_sessions: registrar.add("access_sessions", "Commands that are looking inside members"),
            access_relays: registrar
                .add("access_relays", "Queries of those commands that agents are answering"),
            failover_paused: registrar
                .add("failover_paused", "1 while over half of the fleet is unreachable"),
            ca_expiry: registrar.add("ca_expiry_timestamp_seconds", "When the fleet's CA expires"),
            reconciles: registrar.add("passes", "Reconciles of an app"),
            failed_reconciles: registrar.add("failed_passes", "Reconciles cut short by an API error"),
            clusters: registrar.add("clusters", "Member clusters, by state"),
            apps: registrar.add("apps", "WebApps, by state"),
            held_removals: registrar.add("held_removals", "Copies whose removal waits for approval"),
            cron_jobs: registrar.add("cron_jobs", "Cron jobs that run on a chosen cluster, by state"),
            hooks: registrar
                .add("hooks", "Hooks of each app's latest rollout, once for each cluster, by state"),
            checks: registrar.add("checks", "Checks of each app's latest rollout, by their worst state"),
            unsupported_copies: registrar
                .add("unsupported_copies", "Copies with a kind that their cluster cannot take"),
            frozen_apps: registrar.add("frozen_apps", "Apps whose new revision waits for a freeze"),
            over_quota_apps: registrar.add("over_quota_apps", "Apps whose growth a quota holds back"),
            dns_apps: registrar.add("dns_apps", "Apps that ask for DNS records, by state"),
            dns_withdrawals: registrar
                .add("dns_withdrawals", "Copies that have left DNS, and that clients may still reach"),
            queue_depth: registrar
                .add("queue_depth", "Apps and clusters that wait for a reconcile or a write"),
            change_applied: registrar
                .add_histogram("change_applied_seconds", "From an edit until its clusters have applied it"),
            change_ready: registrar
                .add_histogram("change_ready_seconds", "From an edit until its app is Ready"),
            rollbacks: registrar.add("rollbacks", "Rollouts that were rolled back"),
            failovers: registrar.add("failovers", "Times that an app has failed over"),
            headroom_moves: registrar
                .add("headroom_moves", "Decisions that moved only autoscalers' upper bounds"),
            instructions: registrar.add("instructions", "Instructions sent to agents, by action"),
            enrolments: registrar.add("enrolments", "Attempts to enrol, by outcome"),
            notifications: registrar.add("notifications", "Messages for policies' targets, by outcome"),
        };
        // Each series starts at 0, so that a first failure shows as an increase.
        for outcome in [NotificationOutcome::Sent, NotificationOutcome::Failed, NotificationOutcome::Dropped]
        {
            _ = metrics.notifications.get_or_create(&outcome.label());
        }
        (metrics, registrar.0)
    }

    pub fn set_gauges(&self, snapshot: &MetricsSnapshot, queue_depths: QueueDepths) {
        let MetricsSnapshot { clusters, apps, held_removals, cron_jobs, unsupported_copies, .. } = snapshot;
        let hooks = |state| snapshot.hooks.get(&state).copied().unwrap_or(0);
        let checks = |state| snapshot.checks.get(&state).copied().unwrap_or(0);
        for (family, label, count) in [
            (&self.clusters, ("state", "ready"), clusters.ready),
            (&self.clusters, ("state", "unreachable"), clusters.unreachable),
            (&self.clusters, ("state", "pending"), clusters.pending),
            (&self.apps, ("state", "ready"), apps.ready),
            (&self.apps, ("state", "stalled"), apps.stalled),
            (&self.apps, ("state", "reconciling"), apps.reconciling),
            (&self.cron_jobs, ("state", "scheduled"), cron_jobs.scheduled),
            (&self.cron_jobs, ("state", "unreachable"), cron_jobs.unreachable),
            (&self.cron_jobs, ("state", "waiting"), cron_jobs.waiting),
            (&self.cron_jobs, ("state", "unassigned"), cron_jobs.unassigned),
            (&self.hooks, ("state", "failed"), hooks(HookState::Failed)),
            (&self.hooks, ("state", "unknown"), hooks(HookState::Unknown)),
            (&self.hooks, ("state", "running"), hooks(HookState::Running)),
            (&self.hooks, ("state", "waiting"), hooks(HookState::Waiting)),
            (&self.hooks, ("state", "passed"), hooks(HookState::Passed)),
            (&self.hooks, ("state", "skipped"), hooks(HookState::Skipped)),
            (&self.checks, ("state", "failed"), checks(CheckState::Failed)),
            (&self.checks, ("state", "error"), checks(CheckState::Error)),
            (&self.checks, ("state", "out_of_bounds"), checks(CheckState::OutOfBounds)),
            (&self.checks, ("state", "no_data"), checks(CheckState::NoData)),
            (&self.checks, ("state", "waiting"), checks(CheckState::Waiting)),
            (&self.checks, ("state", "passed"), checks(CheckState::Passed)),
            (&self.checks, ("state", "skipped"), checks(CheckState::Skipped)),
            (&self.dns_apps, ("state", "published"), snapshot.dns.published),
            (&self.dns_apps, ("state", "waiting"), snapshot.dns.waiting),
            (&self.dns_apps, ("state", "failing"), snapshot.dns.failing),
            (&self.queue_depth, ("queue", "apps"), queue_depths.apps),
            (&self.queue_depth, ("queue", "clusters"), queue_depths.clusters),
        ] {
            family.get_or_create(&[label]).set(count as i64);
        }
        self.held_removals.set(*held_removals as i64);
        self.unsupported_copies.set(*unsupported_copies as i64);
        self.dns_withdrawals.set(snapshot.dns.withdrawals as i64);
        self.frozen_apps.set(snapshot.frozen_apps as i64);
        self.over_quota_apps.set(snapshot.over_quota_apps as i64);
    }

    pub fn count_notification(&self, outcome: NotificationOutcome) {
        self.notifications.get_or_create(&outcome.label()).inc();
    }

    pub fn record_change_duration(&self, milestone: &ChangeMilestone) {
        let histogram = match milestone.outcome {
            ChangeOutcome::Applied => &self.change_applied,
            ChangeOutcome::Ready => &self.change_ready,
        };
        histogram.observe(milestone.began.steady.elapsed().as_secs_f64());
    }

    pub fn count_event(&self, event: &Event) {
        if event.reason == Reason::RolledBack.as_ref() {
            self.rollbacks.inc();
        } else if event.reason == Event::FAILING_OVER {
            self.failovers.inc();
        } else if event.reason == Event::HEADROOM_MOVED {
            self.headroom_moves.inc();
        }
    }

    pub fn count_enrolment(&self, error_code: Option<Code>) {
        let outcome = match error_code {
            None => "joined",
            Some(Code::ResourceExhausted) => "throttled",
            Some(Code::Unavailable) => "failed",
            Some(_) => "refused",
        };
        self.enrolments.get_or_create(&[("outcome", outcome)]).inc();
    }

    pub fn count_instruction(&self, action: &Action) {
        let action = match action {
            Action::Run(_) => "run",
            Action::Restamp => "restamp",
            Action::Remove => "remove",
            Action::Release => "release",
        };
        self.instructions.get_or_create(&[("action", action)]).inc();
    }
}
