//! The decision that a reconcile is building.

use std::collections::BTreeMap;

use flotilla_crds::{CheckRun, Decision, Gate, RolloutPhase, WebAppStatus, blocks::StringMap};
use flotilla_proto::{Born, ClusterName, FormatVersion, StampHistory};

use super::{
    context::AppContext,
    desired::{DesiredSlot, DesiredTasks},
    quota_outcome::QuotaOutcome,
};
use crate::{
    cron_jobs::CronJobOutcome,
    dns::DnsOutcome,
    model::{
        AppCopy, AppPlan, Approvals, Assignments, ClusterMap, Explanation, ReconcileInput, RequeueAt,
        RequiredWrite, Restriction,
    },
    placement::PlacementOutcome,
    render::RevisionSet,
    revision::NumberedRevision,
    rollout::{RolloutOutcome, differs_only_by_reports},
};

/// It starts out as the previous decision, and each step in `reconcile::decide` changes a part of it.
pub(crate) struct NextDecision<'a> {
    pub context: AppContext<'a>,
    /// The previous assignments, without the clusters that are no longer members.
    pub previous: Assignments,
    /// Whether such a cluster had a share.
    pub(super) has_lost_members: bool,

    /// What the planner remembers, in `status.decision`.
    pub decision: Decision,
    pub assignments: Assignments,
    pub approvals: Approvals,
    /// `None` if the spec is invalid.
    pub spec_revision: Option<NumberedRevision<'a>>,
    pub stable_revision: Option<i64>,
    pub revisions: RevisionSet<'a>,

    pub placement: PlacementOutcome,
    pub quota: QuotaOutcome,
    pub rollout: RolloutOutcome,
    pub cron_jobs: CronJobOutcome,
    pub dns: DnsOutcome,
    /// A cluster whose revision is missing or cannot be rendered is not listed, and is left as it runs.
    pub desired: ClusterMap<DesiredSlot>,
    pub tasks: BTreeMap<ClusterName, DesiredTasks>,
    /// The rollout has not run, so a cluster that is not in `tasks` may keep those that it has.
    pub keeps_tasks: bool,
    /// The answer to `flotilla rollout check`.
    pub check_run: Option<Box<CheckRun>>,
    pub render_errors: BTreeMap<ClusterName, String>,
    pub restriction: Restriction,
    /// Why the app needs the user to act. This becomes the `Stalled` condition.
    pub stall: Option<Explanation>,
    pub requeue: RequeueAt,
}

impl<'a> NextDecision<'a> {
    pub fn from_previous(context: AppContext<'a>) -> Self {
        let AppContext { input, app, previous: status, render_cache, .. } = context;
        let decision = status.decision.clone().unwrap_or_else(|| first_decision(input));
        let mut previous = Assignments::from_status(status);
        let has_lost_members = previous.forget_former_members(input.fleet);
        let unready =
            decision.releases.progress.iter().flat_map(|progress| progress.unready.clone()).collect();
        Self {
            context,
            assignments: previous.clone(),
            previous,
            has_lost_members,
            approvals: Approvals::new(&app.metadata, status, input.random),
            spec_revision: None,
            stable_revision: status.stable_revision,
            revisions: RevisionSet::new(input, render_cache, &decision, None, status.stable_revision),
            decision,
            placement: PlacementOutcome::default(),
            quota: QuotaOutcome::default(),
            rollout: RolloutOutcome { status: status.rollout.clone(), unready, ..RolloutOutcome::default() },
            cron_jobs: CronJobOutcome::default(),
            dns: DnsOutcome::default(),
            desired: ClusterMap::default(),
            tasks: BTreeMap::new(),
            keeps_tasks: false,
            check_run: None,
            render_errors: BTreeMap::new(),
            restriction: Restriction::default(),
            stall: None,
            requeue: RequeueAt::new(input.now),
        }
    }

    /// Returns whether any cluster has gained or lost a share, or has a different one.
    pub fn has_new_shares(&self) -> bool {
        self.has_lost_members || self.assignments.shares != self.previous.shares
    }

    /// Returns the value for `status.revision`, which an invalid spec leaves unchanged.
    pub fn latest_revision(&self) -> Option<i64> {
        self.spec_revision.map(|revision| revision.number).or(self.context.previous.revision)
    }

    /// Returns the revision that the clusters run, or are on their way to.
    pub fn target_revision(&self) -> Option<i64> {
        let is_rolled_back = self.rollout_phase() == Some(RolloutPhase::RolledBack);
        self.spec_revision
            .filter(|_| !is_rolled_back)
            .map(|revision| revision.number)
            .or(self.stable_revision)
    }

    pub(super) fn rollout_phase(&self) -> Option<RolloutPhase> {
        self.rollout.status.as_ref().map(|rollout| rollout.phase)
    }

    /// Returns the write that stores the spec's revision, unless it is stored already.
    pub fn revision_write(&self) -> Option<RequiredWrite> {
        let revision = self.spec_revision.filter(|revision| !revision.is_stored)?;
        Some(RequiredWrite::SaveRevision {
            number: revision.number,
            revision: Box::new(revision.content.clone()),
        })
    }

    /// Writes everything that was decided into a status. If that changes the status, it must be stored before any
    /// instruction is sent.
    pub fn write_to(&self, status: &mut WebAppStatus) {
        status.observed_generation = self.context.app.metadata.generation.unwrap_or_default();
        status.revision = self.latest_revision();
        status.stable_revision = self.stable_revision;
        status.assignments = self.assignments.share_groups();
        status.leaving = self.assignments.leaving_groups();
        status.awaiting.clone_from(&self.approvals.awaiting);
        status.handled.clone_from(&self.approvals.handled);
        status.decision = Some(self.decision.clone());
        // A rollout's counts and message follow the reports, but reaching another phase, stage or gate is a decision.
        match (&status.rollout, &self.rollout.status) {
            (Some(previous), Some(next)) if differs_only_by_reports(previous, next) => {}
            (_, next) => status.rollout = next.clone(),
        }
    }

    /// Tells the hub which events and timers should cause the next reconcile.
    pub fn add_triggers(&self, plan: &mut AppPlan) {
        // While the placement waits for agents, it may yet take over any running copy, so none is an orphan.
        let adoptable = self.context.input.fleet.copies.keys().filter(|_| self.placement.awaits_agents);
        plan.watched_clusters = self.assignments.clusters().chain(adoptable).cloned().collect();
        // Watching a running copy would hide it as an orphan, and its reports cause a reconcile anyway.
        let is_silent = |cluster: &&ClusterName| {
            !self.context.input.fleet.copies.get(*cluster).is_some_and(AppCopy::runs)
        };
        plan.watched_clusters.extend(self.cron_jobs.watched_clusters.iter().filter(is_silent).cloned());
        plan.watches_fleet = self.placement.selection.watches_fleet || self.cron_jobs.watches_fleet;
        plan.watches_outages = self.decision.dns.is_some();
        plan.wants_failover_turn = self.placement.selection.wants_failover_turn;
        plan.awaits_dependencies =
            self.rollout.waits.values().any(|wait| wait.gate() == Some(Gate::Dependency));
        plan.quota_claim.clone_from(&self.quota.claim);
        plan.requeue_after = plan.requeue_after.or(self.requeue.delay());
    }
}

fn first_decision(input: &ReconcileInput) -> Decision {
    let stamp = input.new_run_stamp();
    let mut history = StampHistory::default();
    history.add(stamp);
    Decision {
        format: FormatVersion,
        born: Born(input.now.as_millisecond()),
        stamp,
        fence: stamp,
        history,
        revisions: Vec::new(),
        last_revision: 0,
        content: None,
        secrets: StringMap::new(),
        pins: Vec::new(),
        adopt: false,
        arriving: Vec::new(),
        unknown: BTreeMap::new(),
        unknown_contents: Vec::new(),
        moves: Default::default(),
        removals: Default::default(),
        unmatched: Default::default(),
        releases: Default::default(),
        holds: Vec::new(),
        cron_jobs: Default::default(),
        quota: None,
        dns: None,
        default_placement: None,
        placed_with: None,
    }
}
