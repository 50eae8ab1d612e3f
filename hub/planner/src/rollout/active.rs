//! The state that a rollout changes during one reconcile.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{
    CheckRow, Decision,
    decision::{Promotion, RolloutProgress},
};
use flotilla_proto::ClusterName;
use jiff::Timestamp;

use super::{
    answer::ClusterWait, context::RolloutContext, gate_memory::GateMemories, gate_set::GateSet,
    update_state::UpdateState,
};
use crate::{
    model::{AppCopy, Approvals, Assignments, ClusterMap, Explanation, Restriction, Share, runs_known_copy},
    tasks::TaskPlan,
};

pub(super) struct ActiveRollout<'a> {
    pub context: &'a RolloutContext<'a>,
    pub gate_set: &'a GateSet<'a>,
    pub assignments: &'a mut Assignments,
    pub approvals: &'a mut Approvals,
    pub progress: RolloutProgress,
    /// Each wanted cluster's state. It is filled in only while the rollout advances through its stages.
    pub states: ClusterMap<UpdateState, &'a ClusterName>,
    pub waits: BTreeMap<ClusterName, ClusterWait>,
    /// When each cluster that is not Ready yet was given its revision.
    pub unready: BTreeMap<ClusterName, Timestamp>,
    /// How many of those have missed the deadline, and so no longer count against `maxConcurrent`.
    pub overdue: usize,
    /// How many further clusters count against it, because they run a hook or wait for a check.
    pub busy: usize,
    /// The clusters to which nothing may be sent, because of an unknown copy.
    pub restricted: BTreeSet<&'a ClusterName>,
    /// Each wanted cluster's share as the placement left it, before `adjust_counts`.
    placed: ClusterMap<Share, &'a ClusterName>,

    pub memories: GateMemories,
    /// The revision that a user has let through the freezes.
    pub unfrozen: Option<i64>,
    /// Those that users have made since the previous decision.
    pub promotions: Vec<Promotion>,
    pub tasks: BTreeMap<ClusterName, TaskPlan>,
    /// For the id of a singleton hook: the groups in which a cluster has its revision. It is filled in when first needed.
    pub groups_with_revision: BTreeMap<String, BTreeSet<String>>,
    /// Whether a cluster has yet to connect to this leader. It is filled in when first needed.
    pub awaits_agents: Option<bool>,
    /// The clusters on which a `before` hook of the revision has started and not ended. They are counted in `busy`.
    pub running_hooks: BTreeSet<&'a ClusterName>,
    /// Set only while the rollout advances through its stages.
    pub check_rows: Option<Vec<CheckRow>>,
    /// How many clusters the health gate waits for, if that gate is the closed one.
    pub awaited_clusters: Option<usize>,
    pub stall: Option<Explanation>,
}

impl<'a> ActiveRollout<'a> {
    pub fn new(
        context: &'a RolloutContext<'a>,
        gate_set: &'a GateSet<'a>,
        decision: &Decision,
        assignments: &'a mut Assignments,
        approvals: &'a mut Approvals,
        progress: RolloutProgress,
        timers: &[(Timestamp, Vec<ClusterName>)],
    ) -> Self {
        let RolloutContext { input, wanted, .. } = *context;
        let is_restricted = |cluster: &&ClusterName| {
            context.unknown_copies.contains_key(*cluster)
                || (context.restriction == Restriction::NoMoves && !runs_known_copy(input, decision, cluster))
        };
        let unready = timers
            .iter()
            .flat_map(|(since, clusters)| clusters.iter().map(|cluster| (cluster.clone(), *since)));
        let mut rollout = Self {
            context,
            gate_set,
            placed: wanted
                .keys()
                .filter_map(|cluster| Some((cluster, *assignments.shares.get(cluster)?)))
                .collect(),
            assignments,
            approvals,
            progress,
            states: ClusterMap::default(),
            waits: BTreeMap::new(),
            unready: unready.filter(|(cluster, _)| wanted.contains_key(cluster)).collect(),
            overdue: 0,
            busy: 0,
            memories: GateMemories::default(),
            unfrozen: None,
            promotions: Vec::new(),
            tasks: BTreeMap::new(),
            groups_with_revision: BTreeMap::new(),
            awaits_agents: None,
            running_hooks: BTreeSet::new(),
            check_rows: None,
            awaited_clusters: None,
            stall: None,
            restricted: wanted.keys().filter(is_restricted).collect(),
        };
        for cluster in wanted.keys() {
            rollout.adjust_counts(cluster);
            // After a restore, the cluster may have the revision from a rollout that this hub has forgotten.
            let stamp = input.live_copy(cluster).and_then(AppCopy::stamp);
            if stamp.is_some_and(|stamp| !decision.history.contains(stamp))
                && rollout.copy_has_revision(cluster)
            {
                rollout.assign(cluster, context.revision);
            }
        }
        rollout
    }

    /// Returns whether the cluster is assigned the new revision.
    pub fn is_updated(&self, cluster: &ClusterName) -> bool {
        self.assignments.revision_of(cluster) == Some(self.context.revision)
    }

    /// Returns whether the cluster is still waiting for the app's first revision.
    pub fn has_no_revision(&self, cluster: &ClusterName) -> bool {
        self.assignments.revision_of(cluster) == Some(Share::NO_REVISION)
    }

    /// Returns whether giving a cluster this revision is a release, rather than a rollback or a move. Policies and
    /// dependencies hold back only releases.
    pub fn is_new_to(&self, cluster: &ClusterName, revision: i64) -> bool {
        let is_stable = self.context.stable_revision == Some(revision);
        let was_stable = is_stable || self.progress.is_return;
        let is_rollback = was_stable && self.assignments.revision_of(cluster) > Some(revision);
        let runs_it = |other| self.assignments.revision_of(other) == Some(revision);
        let is_move = self.has_no_revision(cluster)
            && self.assignments.arriving.contains(cluster)
            && (is_stable || self.assignments.leaving().any(runs_it));
        !is_rollback && !is_move
    }

    /// Returns whether the cluster's copy has the new revision's children, whichever revision it is assigned.
    pub fn copy_has_revision(&self, cluster: &ClusterName) -> bool {
        self.assignments.shares.get(cluster).is_some_and(|&share| {
            let share = Share { revision: self.context.revision, ..share };
            self.context.revisions.copy_with_children(cluster, share).is_some()
        })
    }

    /// Returns whether an instruction would reach the cluster, now or after a short reconnect.
    pub fn can_send_to(&self, cluster: &ClusterName) -> bool {
        self.context.input.member(cluster).is_some_and(|member| !member.is_unavailable())
            && !self.restricted.contains(cluster)
    }

    pub fn is_in_state(&self, cluster: &ClusterName, state: &UpdateState) -> bool {
        self.states.get(cluster) == Some(state)
    }

    /// Gives a cluster a revision without asking any gate.
    pub fn assign(&mut self, cluster: &ClusterName, revision: i64) {
        if let Some(share) = self.assignments.shares.get_mut(cluster) {
            share.revision = revision;
            self.adjust_counts(cluster);
        }
    }

    /// Replica counts come from the spec, but whether there is an autoscaler comes from the cluster's revision. While
    /// the two disagree, this keeps the cluster at the size that it has.
    fn adjust_counts(&mut self, cluster: &ClusterName) {
        let RolloutContext { input, spec, previous, revisions, .. } = self.context;
        let Some((share, member)) = self.assignments.shares.get_mut(cluster).zip(input.member(cluster))
        else {
            return;
        };
        let Some(revision) = revisions.get(share.revision) else { return };
        let placed =
            Share { revision: share.revision, ..self.placed.get(cluster).copied().unwrap_or(*share) };
        let previous_share = previous.shares.get(cluster);
        let has_autoscaler = Share::is_autoscaled(&revision.spec, cluster, &member.labels);
        *share = match (has_autoscaler, placed.max_replicas) {
            // The spec has turned autoscaling on, and this revision has no autoscaler.
            (false, Some(_)) => {
                let scaled_to = input.live_copy(cluster).and_then(AppCopy::scaled_to);
                // A quota has counted the autoscaler's bounds, and not `spec.replicas`.
                let fixed = spec.replicas.filter(|_| !self.context.policies.has_quota());
                let sizes = [fixed, previous_share.map(|share| share.replicas), scaled_to];
                Share {
                    replicas: sizes.into_iter().flatten().fold(placed.replicas, i32::max),
                    max_replicas: None,
                    ..placed
                }
            }
            // The spec has turned autoscaling off, and this revision still has an autoscaler.
            (true, None) => match previous_share.filter(|share| share.max_replicas.is_some()) {
                Some(&previous_share) => Share { revision: placed.revision, ..previous_share },
                None => Share {
                    replicas: placed.replicas.max(1),
                    max_replicas: Some(placed.replicas.max(1)),
                    ..placed
                },
            },
            _ => placed,
        };
    }
}
