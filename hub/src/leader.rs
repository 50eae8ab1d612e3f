//! What the leader's tasks share during one term: its state, its work queues and its Event publisher.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use flotilla_crds::{Identity, hub::NAME};
use flotilla_daemon::{lock, trace::Span, work_queue::WorkQueue};
use flotilla_planner::Event;
use flotilla_proto::{AppId, ClusterName, Digest};
use k8s_openapi::api::coordination::v1::Lease;
use kube_runtime::reflector::ObjectRef;
use tokio::sync::{Notify, Semaphore};

use crate::{
    authority::CertificateAuthority,
    context::HubContext,
    events::EventPublisher,
    notify::Notifier,
    state::{ChangeMilestone, ChangeOutcome, FollowUp, LeaderState},
};

const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

pub struct Leader {
    pub hub: Arc<HubContext>,
    pub authority: CertificateAuthority,
    pub events: EventPublisher,
    pub app_queue: WorkQueue<AppId>,
    pub member_queue: WorkQueue<ClusterName>,
    /// Its one key stands for the statuses of all FleetPolicies.
    pub policy_queue: WorkQueue<()>,
    pub notifier: Notifier,
    /// One permit for each planner thread.
    pub planner_permits: Semaphore,
    pub large_write_permit: Semaphore,
    pub streams_are_waiting: Notify,
    state: Mutex<LeaderState>,
    /// The fingerprints of the identities for which a `FormerMember` Event has been published.
    announced_former_members: Mutex<BTreeSet<Digest>>,
}

impl Leader {
    pub fn new(hub: Arc<HubContext>, authority: CertificateAuthority, events: EventPublisher) -> Self {
        let mut state = LeaderState::new(hub.options.lost_after, hub.options.failovers_per_minute);
        state.set_dns_domains(hub.dns_domains.clone());
        Self {
            app_queue: WorkQueue::new(MAX_RETRY_DELAY),
            member_queue: WorkQueue::new(MAX_RETRY_DELAY),
            policy_queue: WorkQueue::new(MAX_RETRY_DELAY),
            notifier: Notifier::new(hub.clone()),
            planner_permits: Semaphore::new(hub.planner_threads.count()),
            large_write_permit: Semaphore::new(1),
            streams_are_waiting: Notify::new(),
            state: Mutex::new(state),
            announced_former_members: Mutex::default(),
            hub,
            authority,
            events,
        }
    }

    /// Runs `access` with the state locked, and carries out the follow-ups of whatever it changed.
    ///
    /// Every stream needs this lock, so `access` must be quick.
    pub fn with_state<T>(&self, access: impl FnOnce(&mut LeaderState) -> T) -> T {
        let mut state = lock(&self.state);
        let result = access(&mut state);
        for follow_up in state.take_follow_ups() {
            match follow_up {
                FollowUp::ReconcileApp { id, delay: Duration::ZERO } => self.app_queue.add(id),
                FollowUp::ReconcileApp { id, delay } => self.app_queue.add_after(id, delay),
                FollowUp::SetUrgent { id, is_urgent } => self.app_queue.set_urgent(id, is_urgent),
                FollowUp::ReconcileMember { cluster, delay } => self.member_queue.add_after(cluster, delay),
                FollowUp::WakeStreams => self.streams_are_waiting.notify_one(),
                FollowUp::AnnounceFailoverPaused => self.announce_failover_paused(),
                FollowUp::AnnounceFailoverResumed => self.announce_failover_resumed(),
                FollowUp::RecordMilestone(milestone) => self.record_milestone(&milestone),
                FollowUp::WritePolicyStatuses => self.policy_queue.add(()),
                FollowUp::Notify { notification, targets } => self.notifier.enqueue(&notification, targets),
            }
        }
        result
    }

    /// Publishes a warning, once a term, that a cluster which is no longer a member still connects.
    ///
    /// Only the user can tell whether it was removed on purpose or was lost in a restore.
    pub fn announce_former_member(&self, cluster: &ClusterName, identity: &Identity) {
        if lock(&self.announced_former_members).insert(identity.fingerprint()) {
            let Identity { key, cluster_uid } = identity;
            let note = format!(
                "{cluster} once joined this fleet and still dials in; if a restore lost it, run \
                 `flotilla cluster readmit {cluster} --key {key} --cluster-uid {cluster_uid}`, with -l for each of its labels"
            );
            self.publish_hub_event(Event::warning("FormerMember", note));
        }
    }

    fn announce_failover_paused(&self) {
        self.hub.metrics.failover_paused.set(1);
        let note = "Over half of the fleet is unreachable, so no app fails over; check the hub's own network";
        self.publish_hub_event(Event::warning("FailoverPaused", note.into()));
    }

    fn announce_failover_resumed(&self) {
        self.hub.metrics.failover_paused.set(0);
        let note = "At least half of the fleet is back; failover's timers start afresh";
        self.publish_hub_event(Event::normal("FailoverResumed", note.into()));
    }

    /// Publishes an Event on the Lease, which is the only object that stands for the hub as a whole.
    fn publish_hub_event(&self, event: Event) {
        let lease = ObjectRef::<Lease>::new(NAME).within(&self.hub.options.namespace);
        self.events.publish(&lease.into(), event);
    }

    fn record_milestone(&self, milestone: &ChangeMilestone) {
        self.hub.metrics.record_change_duration(milestone);
        let ChangeMilestone { app, stamp, began, outcome } = milestone;
        let name = match outcome {
            ChangeOutcome::Applied => "applied",
            ChangeOutcome::Ready => "ready",
        };
        self.hub.tracer.record(Span { name, app, stamp: *stamp, began: began.wall, error: None });
    }
}
