//! The released `world` module, on top of `state`.

use std::{sync::Arc, time::Duration};

use flotilla_crds::{MemberCluster, MemberClusterSpec, MemberClusterStatus, Stored, WebApp};
use flotilla_daemon::watch::Change;
use flotilla_planner::{Deliverable, Event, NeedsLiveRead, Plan, RequiredWrite, Verified};
use flotilla_proto::{AppId, ClusterName, Heartbeat, Instruction, Report, Stamp};

pub use crate::state::{
    AgentInfo as Introduction, LeaderState as World, Now, Outgoing, StoredTombstone, StreamId,
};
use crate::{
    commit::CommittedInstructions,
    observe::ObservedSecret,
    plan::{AcceptedPlan, MemberPlan},
    state::{ChangeMilestone, ChangeOutcome, FollowUp, MetricsSnapshot, StreamError, WatchedKind},
};

pub const ENDED: &str = StreamError::Ended.message();

pub struct Pass {
    pub plan: Plan,
    pub is_deciding: bool,
    pub app: Option<Arc<Stored<WebApp>>>,
    pub tombstone_version: Option<String>,
}

pub struct MemberPass {
    pub member: Arc<Stored<MemberCluster>>,
    pub status: Option<MemberClusterStatus>,
    pub event: Option<Event>,
    pub again_after: Option<Duration>,
}

#[derive(Default)]
pub struct Census {
    /// Ready, unreachable and pending.
    pub clusters: [usize; 3],
    /// Ready, stalled and reconciling.
    pub apps: [usize; 3],
    pub held_removals: usize,
    pub put_off: (Vec<AppId>, Vec<ClusterName>),
}

pub struct Milestone {
    pub app: AppId,
    pub stamp: Stamp,
    pub began: Now,
    pub is_ready: bool,
}

pub enum Wake {
    App(AppId, Duration),
    Member(ClusterName, Duration),
    Outage(bool),
    Reached(Milestone),
}

#[doc(hidden)]
impl World {
    pub fn is_whole(&self) -> bool {
        self.is_synced()
    }

    pub fn take_wakes(&mut self) -> Vec<Wake> {
        let to_wake = |follow_up| {
            Some(match follow_up {
                // The first release had no policies, priorities or pacing.
                FollowUp::SetUrgent { .. }
                | FollowUp::WakeStreams
                | FollowUp::WritePolicyStatuses
                | FollowUp::Notify { .. } => {
                    return None;
                }
                FollowUp::ReconcileApp { id, delay } => Wake::App(id, delay),
                FollowUp::ReconcileMember { cluster, delay } => Wake::Member(cluster, delay),
                FollowUp::AnnounceFailoverPaused => Wake::Outage(true),
                FollowUp::AnnounceFailoverResumed => Wake::Outage(false),
                FollowUp::RecordMilestone(ChangeMilestone { app, stamp, began, outcome }) => {
                    Wake::Reached(Milestone { app, stamp, began, is_ready: outcome == ChangeOutcome::Ready })
                }
            })
        };
        self.take_follow_ups().into_iter().filter_map(to_wake).collect()
    }

    pub fn committed(&self, id: &AppId) -> Option<Stamp> {
        self.committed_stamp(id)
    }

    pub fn note_committed(&mut self, id: &AppId, stamp: Stamp) {
        self.set_committed_stamp(id, stamp);
    }

    pub fn spec_of(&self, cluster: &ClusterName) -> Option<&MemberClusterSpec> {
        self.member_spec(cluster)
    }

    pub fn census(&self) -> Census {
        let MetricsSnapshot { clusters, apps, held_removals, delayed_apps, delayed_members, .. } =
            self.metrics_snapshot();
        Census {
            clusters: [clusters.ready, clusters.unreachable, clusters.pending],
            apps: [apps.ready, apps.stalled, apps.reconciling],
            held_removals,
            put_off: (delayed_apps, delayed_members),
        }
    }

    pub fn observe_secrets(&mut self, change: Change<(String, String, Deliverable)>) {
        // A released caller has no watch on kept Secrets or on policies to wait for. The list below then completes the sync.
        if matches!(change, Change::Listed(_)) {
            self.mark_unsynced(WatchedKind::Secrets);
            self.mark_synced(WatchedKind::KeptSecrets);
            self.mark_synced(WatchedKind::Policies);
        }
        let convert = |(namespace, name, secret)| ObservedSecret { namespace, name, secret };
        self.observe_deliverable_secrets(match change {
            Change::Listed(secrets) => Change::Listed(secrets.into_iter().map(convert).collect()),
            Change::Applied(secret) => Change::Applied(convert(secret)),
            Change::Deleted(secret) => Change::Deleted(convert(secret)),
            Change::Broken => Change::Broken,
        });
    }

    pub fn plan(
        &mut self,
        id: &AppId,
        verified: Option<Verified>,
        random: u64,
        now: Now,
    ) -> Result<Option<Pass>, NeedsLiveRead> {
        let Some(snapshot) = self.snapshot_app(id, verified, random, now) else { return Ok(None) };
        let AcceptedPlan { plan, app, tombstone_version, .. } = self.accept_plan(snapshot.plan(), now)?;
        let is_deciding =
            plan.required_writes.iter().any(|write| matches!(write, RequiredWrite::CommitDecision { .. }));
        Ok(Some(Pass { plan: plan.into(), is_deciding, app, tombstone_version }))
    }

    pub fn plan_member(&mut self, name: &ClusterName, now: Now) -> Option<MemberPass> {
        let MemberPlan { member, status, event, requeue_after } = self.plan_member_status(name, now)?;
        Some(MemberPass { member, status, event, again_after: requeue_after })
    }

    pub fn take_heartbeat(
        &mut self,
        id: &StreamId,
        heartbeat: Heartbeat,
        now: Now,
    ) -> Result<(), &'static str> {
        self.record_heartbeat(id, heartbeat, now).map_err(StreamError::message)
    }

    pub fn take_clock_skew(&mut self, id: &StreamId, seconds: i64) {
        self.record_clock_skew(id, seconds);
    }

    pub fn take_report(&mut self, id: &StreamId, report: Report, now: Now) -> Result<(), &'static str> {
        self.record_report(id, report, now).map_err(StreamError::message)
    }

    #[expect(deprecated, reason = "the released API leaves it to its caller to commit first")]
    pub fn send(&mut self, cluster: &ClusterName, instruction: Instruction) {
        self.deliver(CommittedInstructions::unchecked(cluster.clone(), instruction));
    }
}
