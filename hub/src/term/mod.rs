//! One term as leader. Its state starts empty, and all of its work ends when the future of `lead` is dropped.

mod api_calls;
mod failing_commits;
mod leader_label;
mod policy_statuses;
mod workers;

use std::sync::{Arc, Mutex, Weak};

use flotilla_daemon::lock;

use crate::{
    authority::{CertificateAuthority, KeyManager},
    cluster_profiles,
    context::HubContext,
    deliver,
    events::EventPublisher,
    leader::Leader,
    listener::Listeners,
    metrics::{HubMetrics, QueueDepths},
    observe, server,
    state::MetricsSnapshot,
};

/// How many apps are reconciled at a time, and also how many MemberClusters.
pub const CONCURRENT_RECONCILES: usize = 16;

/// Gives the metrics endpoint, which outlives every term, access to the current one.
#[derive(Clone, Default)]
pub struct CurrentLeader(Arc<Mutex<Weak<Leader>>>);

impl CurrentLeader {
    /// Sets the gauges that describe the current term. Outside a term they read 0.
    pub fn update_gauges(&self, metrics: &HubMetrics) {
        let leader = lock(&self.0).upgrade();
        let Some(leader) = leader else {
            metrics.set_gauges(&MetricsSnapshot::default(), QueueDepths::default());
            metrics.ca_expiry.set(0);
            metrics.failover_paused.set(0);
            return;
        };
        let snapshot = leader.with_state(|state| state.metrics_snapshot());
        let queue_depths = QueueDepths {
            apps: leader.app_queue.depth(&snapshot.delayed_apps),
            clusters: leader.member_queue.depth(&snapshot.delayed_members),
        };
        metrics.set_gauges(&snapshot, queue_depths);
        metrics.ca_expiry.set(leader.authority.expires.as_second());
    }
}

/// Does the leader's work. Returns only on an error that retrying cannot fix.
pub async fn lead(
    hub: Arc<HubContext>,
    listeners: &Listeners,
    current_leader: &CurrentLeader,
) -> anyhow::Result<()> {
    let mut key_manager = KeyManager::new(&hub);
    let mut authority = key_manager.initial_authority().await?;
    let work = async {
        loop {
            // A new CA restarts the work. That ends every stream, and each agent learns of the CA as it reconnects.
            authority = tokio::select! {
                () = run_tasks(hub.clone(), authority, listeners, current_leader) => return,
                next_authority = key_manager.wait_for_new_authority() => next_authority,
            };
        }
    };
    tokio::join!(work, leader_label::keep_on_this_pod(&hub), cluster_profiles::publish(&hub));
    Ok(())
}

async fn run_tasks(
    hub: Arc<HubContext>,
    authority: CertificateAuthority,
    listeners: &Listeners,
    current_leader: &CurrentLeader,
) {
    hub.metrics.failover_paused.set(0);
    let (events, write_events) = EventPublisher::new(hub.client.clone());
    let leader = Arc::new(Leader::new(hub, authority, events));
    *lock(&current_leader.0) = Arc::downgrade(&leader);
    let failing_commits = Mutex::default();
    let record_outcome =
        |secret: &str, failure| leader.with_state(|state| state.record_notification_outcome(secret, failure));
    tokio::join!(
        observe::watch_api_server(&leader),
        leader.app_queue.run(CONCURRENT_RECONCILES, |id| workers::process_app(&leader, &failing_commits, id)),
        leader.member_queue.run(CONCURRENT_RECONCILES, |cluster| workers::process_member(&leader, cluster)),
        leader.policy_queue.run(1, |()| policy_statuses::write_changed(&leader)),
        leader.notifier.run(record_outcome),
        server::serve(&leader, listeners),
        deliver::wake_streams(leader.clone()),
        write_events,
    );
}
