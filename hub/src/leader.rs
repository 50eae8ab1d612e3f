//! One term as leader. All its state starts empty, and all its work ends when its future is dropped.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use flotilla_crds::{Identity, hub::NAME};
use flotilla_daemon::{
    api, lock,
    queue::{Next, Queue},
    trace::{self, Span},
};
use flotilla_planner::Event;
use flotilla_proto::{AppId, ClusterName, Digest};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Resource;
use kube_runtime::reflector::ObjectRef;
use tokio::net::TcpListener;
use tracing::{debug, warn};

use crate::{
    authority::{Authority, Keeper},
    commit,
    events::Events,
    failing::FailingCommits,
    leader_label, observe,
    run::Hub,
    serve,
    world::{Milestone, Wake, World},
};

/// How many apps, and how many MemberClusters, are written at a time.
const WIDTH: usize = 16;
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);

pub struct Leader {
    pub hub: Arc<Hub>,
    pub authority: Authority,
    pub events: Events,
    world: Mutex<World>,
    apps: Queue<AppId>,
    members: Queue<ClusterName>,
    former_members: Mutex<BTreeSet<Digest>>,
    failing_commits: Mutex<FailingCommits>,
}

impl Leader {
    /// Reads or changes the world, then queues whatever that change woke.
    pub fn world<T>(&self, act: impl FnOnce(&mut World) -> T) -> T {
        let mut world = lock(&self.world);
        let outcome = act(&mut world);
        for wake in world.take_wakes() {
            match wake {
                Wake::App(app, Duration::ZERO) => self.apps.add(app),
                Wake::App(app, delay) => self.apps.add_after(app, delay),
                Wake::Member(cluster, delay) => self.members.add_after(cluster, delay),
                Wake::Outage(is_on) => self.announce_outage(is_on),
                Wake::Reached(milestone) => self.note(&milestone),
            }
        }
        outcome
    }

    fn note(&self, milestone @ Milestone { app, stamp, began, is_ready }: &Milestone) {
        self.hub.metrics.time(milestone);
        let name = if *is_ready { "ready" } else { "applied" };
        self.hub.tracer.record(Span { name, app, stamp: *stamp, began: began.wall, error: None });
    }

    /// The Lease is the one object that stands for the hub.
    fn announce(&self, event: Event) {
        self.events.publish(&ObjectRef::<Lease>::new(NAME).within(&self.hub.options.namespace).into(), event);
    }

    /// Only the user can tell a cluster that was removed from one that a restore has lost. Each is announced once a term.
    pub fn announce_former_member(&self, cluster: &ClusterName, identity: &Identity) {
        if lock(&self.former_members).insert(identity.fingerprint()) {
            let Identity { key, cluster_uid } = identity;
            let note = format!(
                "{cluster} once joined this fleet and still dials in; if a restore lost it, run \
                 `flotilla cluster readmit {cluster} --key {key} --cluster-uid {cluster_uid}`, with -l for each of its labels"
            );
            self.announce(Event::warning("FormerMember", note));
        }
    }

    fn announce_outage(&self, is_on: bool) {
        self.hub.metrics.failover_paused.set(is_on.into());
        let event = if is_on {
            let note =
                "Over half of the fleet is unreachable, so no app fails over; check the hub's own network";
            Event::warning("FailoverPaused", note.into())
        } else {
            Event::normal(
                "FailoverResumed",
                "At least half of the fleet is back; failover's timers start afresh".into(),
            )
        };
        self.announce(event);
    }
}

/// Returns only on an error that leading cannot mend.
pub async fn lead(hub: Arc<Hub>, listener: &TcpListener) -> anyhow::Result<()> {
    let mut keeper = Keeper::new(&hub);
    let mut authority = keeper.establish().await?;
    let work = async {
        loop {
            // A new CA ends every stream, and each agent learns of it as it connects again.
            authority = tokio::select! {
                () = work_under(hub.clone(), authority, listener) => return,
                next = keeper.next() => next,
            };
        }
    };
    tokio::join!(work, leader_label::keep(&hub));
    Ok(())
}

async fn work_under(hub: Arc<Hub>, authority: Authority, listener: &TcpListener) {
    hub.metrics.failover_paused.set(0);
    let (events, publishing) = Events::new(hub.client.clone());
    let leader = Arc::new(Leader {
        world: Mutex::new(World::new(hub.options.lost_after, hub.options.failovers_per_minute)),
        apps: Queue::new(LONGEST_RETRY_PAUSE),
        members: Queue::new(LONGEST_RETRY_PAUSE),
        former_members: Mutex::default(),
        failing_commits: Mutex::default(),
        hub,
        authority,
        events,
    });
    *lock(&leader.hub.term) = Arc::downgrade(&leader);
    tokio::join!(
        observe::observe(&leader),
        leader.apps.work(WIDTH, |app| pass_over_app(&leader, app)),
        leader.members.work(WIDTH, |cluster| pass_over_member(&leader, cluster)),
        serve::serve(&leader, listener),
        publishing,
    );
}

/// Sets the gauges that describe the current term. Outside one they read 0.
pub fn sample(hub: &Hub) {
    let term = lock(&hub.term).upgrade();
    let census = term.as_ref().map(|leader| leader.world(|world| world.census())).unwrap_or_default();
    let depths = term
        .as_ref()
        .map(|leader| [leader.apps.depth(&census.put_off.0), leader.members.depth(&census.put_off.1)]);
    hub.metrics.take_census(census, depths.unwrap_or_default());
    hub.metrics.ca_expiry.set(term.as_ref().map_or(0, |leader| leader.authority.expires.as_second()));
    if term.is_none() {
        hub.metrics.failover_paused.set(0);
    }
}

/// A conflict only means that the cache was behind.
fn is_routine(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if status.is_not_found() || status.is_conflict())
}

async fn pass_over_app(leader: &Leader, id: AppId) -> Next {
    leader.hub.metrics.passes.inc();
    let committed = || leader.world(|world| world.committed(&id));
    let (began, before) = (Timestamp::now(), committed());
    let outcome = match observe::has_seen_secrets_of(leader, &id).await {
        Ok(true) => commit::pass_over_app(leader, &id).await,
        Ok(false) => Ok(Next::Retry),
        Err(error) => Err(error),
    };
    let event =
        lock(&leader.failing_commits).follow(&id, outcome.as_ref().err().map(api::cause), Instant::now());
    if let Some(event) = event
        && let Some(app) = leader.world(|world| world.app(&id))
    {
        leader.events.publish(&app.object_ref(&()), event);
    }
    if let Some(stamp) = committed().filter(|&stamp| Some(stamp) != before) {
        leader.hub.tracer.record(Span { name: trace::ROOT, app: &id, stamp, began, error: None });
    }
    outcome.unwrap_or_else(|error| {
        if is_routine(&error) {
            debug!(app = %id, error = api::cause(&error), "planning again");
        } else {
            leader.hub.metrics.failed_passes.inc();
            warn!(app = %id, error = api::cause(&error), "cannot commit; trying again");
        }
        Next::Retry
    })
}

async fn pass_over_member(leader: &Leader, cluster: ClusterName) -> Next {
    commit::pass_over_member(leader, &cluster).await.unwrap_or_else(|error| {
        if !is_routine(&error) {
            warn!(%cluster, error = api::cause(&error), "cannot write a MemberCluster's status; trying again");
        }
        Next::Retry
    })
}
