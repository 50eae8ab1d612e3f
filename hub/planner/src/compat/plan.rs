//! The released input and result of a reconcile.

use std::{cell::RefCell, collections::BTreeSet, time::Duration};

use flotilla_crds::{MemberClusterStatus, Stored, WebApp, WebAppStatus, blocks::StringMap};
use flotilla_proto::{AppId, ClusterName, Instruction, Stamp};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::fleet::{Fleet, to_fleet_state};
use crate::{
    AppCopies, AppPlan, DeferrableWrite, DeliverableSecrets, Event, FleetAvailability, FleetView, LiveRead,
    NeedsLiveRead, ReconcileCache, ReconcileInput, RequiredWrite, Revision, StatusPriority, StoredRevision,
    Tombstone, finalize_before_caches_sync, reconcile,
};

/// Now [`ReconcileCache`].
#[derive(Default)]
pub struct Memo(RefCell<ReconcileCache>);

/// Now [`ReconcileInput`].
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub id: &'a AppId,
    pub app: Option<&'a Stored<WebApp>>,
    pub revisions: &'a [StoredRevision],
    pub tombstone: Option<&'a Tombstone>,
    pub secrets: &'a DeliverableSecrets,
    pub namespace_labels: Option<&'a StringMap>,
    pub fleet: &'a Fleet,
    pub turnout: &'a FleetAvailability,
    pub has_failover_turn: bool,
    pub copies: &'a AppCopies,
    pub committed: Option<Stamp>,
    pub memo: &'a Memo,
    pub verified: Option<LiveRead>,
    pub random: u64,
    pub now: Timestamp,
}

impl Input<'_> {
    fn convert<T>(&self, act: impl FnOnce(&ReconcileInput, &mut ReconcileCache) -> T) -> T {
        let members = to_fleet_state(self.fleet);
        let input = ReconcileInput {
            id: self.id,
            app: self.app,
            revisions: self.revisions,
            tombstone: self.tombstone,
            secrets: self.secrets,
            kept_secrets: &[],
            policies: &[],
            usage_of_others: None,
            dependencies: None,
            dns: &Default::default(),
            namespace_labels: self.namespace_labels,
            fleet: &FleetView::new(&members, self.copies),
            availability: self.turnout,
            has_failover_turn: self.has_failover_turn,
            last_committed: self.committed,
            live_read: self.verified,
            random: self.random,
            now: self.now,
        };
        act(&input, &mut self.memo.0.borrow_mut())
    }
}

/// Now [`reconcile()`].
pub fn plan(input: &Input) -> Result<Plan, NeedsLiveRead> {
    input.convert(reconcile).map(Plan::from)
}

/// Now [`finalize_before_caches_sync`].
pub fn plan_without_caches(app: &Stored<WebApp>, verified: Option<LiveRead>) -> Result<Plan, NeedsLiveRead> {
    finalize_before_caches_sync(app, verified).map(Plan::from)
}

/// Now [`AppPlan`].
#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub writes: Vec<Write>,
    pub sends: Vec<(ClusterName, Instruction)>,
    pub events: Vec<Event>,
    pub commits: Option<Stamp>,
    pub concerns: BTreeSet<ClusterName>,
    pub is_seeking: bool,
    pub wants_failover_turn: bool,
    pub orphans: BTreeSet<ClusterName>,
    pub again_after: Option<Duration>,
}

impl Plan {
    pub fn status(&self) -> Option<&WebAppStatus> {
        self.writes
            .iter()
            .find_map(|write| if let Write::SaveStatus(status) = write { Some(&**status) } else { None })
    }
}

/// Now [`RequiredWrite`] and [`DeferrableWrite`]. It has no way to keep a Secret's value, so once a staged Secret
/// changes, the revisions that pinned the earlier value tell members to keep their copies.
#[derive(Debug, PartialEq)]
pub enum Write {
    AddFinalizer,
    SaveRevision { number: i64, revision: Box<Revision> },
    SaveStatus(Box<WebAppStatus>),
    SaveConditions(Vec<Condition>),
    DropRevision(String),
    SaveTombstone(Tombstone),
    DropTombstone,
    DropFinalizer,
}

impl From<AppPlan> for Plan {
    fn from(plan: AppPlan) -> Self {
        let (mut events, mut commits) = (plan.events, None);
        let mut writes: Vec<_> = (plan.required_writes.into_iter())
            .filter_map(|write| match write {
                RequiredWrite::AddFinalizer => Some(Write::AddFinalizer),
                RequiredWrite::KeepSecret(_) => None,
                RequiredWrite::SaveRevision { number, revision } => {
                    Some(Write::SaveRevision { number, revision })
                }
                RequiredWrite::CommitDecision { status, new_stamp } => {
                    commits = new_stamp;
                    Some(Write::SaveStatus(status))
                }
                RequiredWrite::SaveTombstone(tombstone) => Some(Write::SaveTombstone(tombstone)),
                RequiredWrite::DeleteTombstone => Some(Write::DropTombstone),
                RequiredWrite::RemoveFinalizer => Some(Write::DropFinalizer),
            })
            .collect();
        let deferrable = plan.deferrable_writes.into_iter().filter_map(|write| match write {
            DeferrableWrite::UpdateStatus(update) => {
                events.extend(update.events);
                Some(Write::SaveStatus(update.status))
            }
            DeferrableWrite::SetConditions(conditions) => Some(Write::SaveConditions(conditions)),
            DeferrableWrite::DeleteRevision(name) => Some(Write::DropRevision(name)),
            DeferrableWrite::DeleteKeptSecret(_)
            | DeferrableWrite::SaveDnsEndpoint(_)
            | DeferrableWrite::DeleteDnsEndpoint(_) => None,
        });
        // In the released order, a live app's writes come before those of an earlier app's tombstone.
        let is_for_tombstone =
            |write: &Write| matches!(write, Write::SaveTombstone(_) | Write::DropTombstone);
        let position = writes.iter().position(is_for_tombstone).unwrap_or(writes.len());
        writes.splice(position..position, deferrable);
        Self {
            writes,
            sends: plan.instructions,
            events,
            commits,
            concerns: plan.watched_clusters,
            is_seeking: plan.watches_fleet,
            wants_failover_turn: plan.wants_failover_turn,
            orphans: plan.orphans,
            again_after: plan.requeue_after,
        }
    }
}

/// Now [`StatusPriority`], and the type of the write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    Decision,
    LossOfReady,
    Outcome,
    Detail,
    PartAnswer,
    Counts,
}

impl From<StatusPriority> for Urgency {
    fn from(priority: StatusPriority) -> Self {
        match priority {
            StatusPriority::LossOfReady => Self::LossOfReady,
            StatusPriority::Outcome => Self::Outcome,
            StatusPriority::Detail => Self::Detail,
            StatusPriority::PartialReports => Self::PartAnswer,
            StatusPriority::Counts => Self::Counts,
        }
    }
}

impl Urgency {
    /// With only two statuses to go by, this has to compare the fields that hold decisions.
    pub fn of_app(previous: &WebAppStatus, next: &WebAppStatus) -> Self {
        fn decided(status: &WebAppStatus) -> impl PartialEq {
            let WebAppStatus { observed_generation, stable_revision, leaving, awaiting, handled, .. } =
                status;
            let rollout =
                status.rollout.as_ref().map(|rollout| (rollout.phase, &rollout.stage, rollout.waiting_for));
            let mut decision = status.decision.clone();
            if let Some(decision) = &mut decision {
                decision.arriving.clear();
                decision.releases.progress.iter_mut().for_each(|progress| progress.unready.clear());
            }
            (observed_generation, stable_revision, leaving, awaiting, handled, rollout, decision)
        }
        if decided(previous) != decided(next) {
            Self::Decision
        } else {
            StatusPriority::of_app(previous, next).into()
        }
    }

    pub fn of_member(previous: &MemberClusterStatus, next: &MemberClusterStatus) -> Self {
        StatusPriority::of_member(previous, next).into()
    }
}
