//! What happens to the clusters when no revision is advancing: they converge on the stable revision, or halt.

use flotilla_crds::{condition::Reason, decision::RolloutHistory};
use flotilla_proto::ClusterName;

use super::{
    active::ActiveRollout,
    answer::ClusterWait,
    context::RolloutContext,
    gates::{ability, before_hooks},
};

impl ActiveRollout<'_> {
    /// Brings every cluster to the stable revision. One that runs a failed or unproven revision goes at once. One that
    /// only missed a rollout passes the cluster gates first.
    pub(super) fn converge_on_stable(&mut self, stable_revision: i64, history: &RolloutHistory) {
        let RolloutContext { revision, wanted, disqualified, .. } = *self.context;
        self.waits.clear();
        self.tasks.clear();
        (self.overdue, self.busy) = (0, 0);
        self.progress.is_return = false;
        let is_finished = |cluster: &&ClusterName| {
            self.assignments.revision_of(cluster) != Some(stable_revision) || !self.is_still_updating(cluster)
        };
        for cluster in self.unready.keys().filter(is_finished).cloned().collect::<Vec<_>>() {
            self.unready.remove(&cluster);
        }

        let outdated: Vec<_> = (self.assignments.shares.iter())
            .filter(|(cluster, share)| share.revision != stable_revision && !disqualified.contains(*cluster))
            .map(|(cluster, share)| (cluster.clone(), share.revision))
            .collect();
        for (cluster, assigned) in outdated {
            if assigned == revision {
                self.assign(&cluster, stable_revision);
            } else if !history.were_stable.contains(&assigned) {
                // The stable revision may be newer than the one that this cluster was left with.
                match self.release_wait(&cluster, stable_revision) {
                    Some(wait) => _ = self.waits.insert(cluster, wait),
                    None => self.assign_after_hooks(&cluster, stable_revision),
                }
            } else if wanted.contains_key(&cluster) {
                self.try_update(&cluster, stable_revision, self.context.max_concurrent(None));
            }
        }
    }

    /// Gives the stable revision to the clusters that have gained the app, and had to run its `before` hooks first. That
    /// way a move does not wait for a rollout.
    pub(super) fn install_stable(&mut self) {
        let RolloutContext { stable_revision, wanted, .. } = *self.context;
        let Some(stable_revision) = stable_revision.filter(|_| !self.gate_set.is_empty()) else { return };
        for cluster in wanted.keys() {
            let is_runner = || {
                self.memories
                    .unfinished()
                    .any(|(revision, run, _)| revision != stable_revision && run.cluster == *cluster)
            };
            if self.has_no_revision(cluster)
                && !self.runs_before_hooks(cluster)
                && !is_runner()
                && self.release_wait(cluster, stable_revision).is_none()
            {
                self.assign_after_hooks(cluster, stable_revision);
            }
        }
    }

    /// Gives a cluster a revision without asking any gate but the `before` hooks.
    fn assign_after_hooks(&mut self, cluster: &ClusterName, revision: i64) {
        if !self.context.wanted.contains_key(cluster)
            && !before_hooks::required(self, cluster, revision).is_empty()
        {
            return;
        }
        let obstacle = ability::obstacle_to_hooks(self, cluster, revision).map(ClusterWait::because);
        match obstacle.or_else(|| before_hooks::run_for_cluster(self, cluster, revision)) {
            Some(wait) => _ = self.waits.insert(cluster.clone(), wait),
            None => self.assign(cluster, revision),
        }
    }

    /// Leaves every cluster on the revision that it has.
    pub(super) fn halt(&mut self) {
        let RolloutContext { input, revision, stable_revision, wanted, .. } = *self.context;
        self.unready.clear();
        self.waits.clear();
        self.tasks.clear();

        // A drain or a failover must still work. With no stable revision, the new cluster can only get the halted one,
        // which is allowed if it replaces a copy that serves that revision, or if there are no stages to skip.
        let serves_revision = |cluster| self.is_updated(cluster) && input.is_serving(cluster) != Some(false);
        let allows_moves = stable_revision.is_none()
            && (!self.context.has_stages() || self.assignments.leaving().any(serves_revision));
        for cluster in wanted.keys() {
            if allows_moves
                && self.has_no_revision(cluster)
                && self.assignments.arriving.contains(cluster)
                && self.may_release(cluster, revision)
                && before_hooks::have_singletons_passed(self, cluster, revision)
            {
                self.assign_after_hooks(cluster, revision);
            } else if !self.is_updated(cluster) {
                self.waits.insert(
                    cluster.clone(),
                    ClusterWait::new(Reason::RolloutHalted, "the rollout has halted"),
                );
            }
        }
    }
}
