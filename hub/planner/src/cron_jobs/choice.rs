//! Keeps, dismisses or names the runner of each group.

use flotilla_crds::CronJobRow;
use flotilla_proto::ClusterName;

use super::{
    clusters::Reachability,
    explain::{self, GroupOutcome},
    job::{Group, Job},
};
use crate::model::affinity;

pub(super) fn choose(job: &mut Job) -> Vec<CronJobRow> {
    let mut rows = Vec::new();
    for scope in job.scopes() {
        let groups = job.groups(scope);
        for (value, group) in &groups.by_value {
            let verdict = GroupChoice { job, group, ungrouped: &groups.ungrouped }.decide();
            rows.push(explain::row(job, scope, value, &verdict));
        }
        rows.extend(explain::unlabelled_row(job.name, scope, &groups.unlabelled));
    }
    rows
}

struct GroupChoice<'a, 'b> {
    job: &'b mut Job<'a>,
    group: &'b Group<'a>,
    ungrouped: &'b [&'a ClusterName],
}

impl<'a> GroupChoice<'a, '_> {
    fn decide(&mut self) -> GroupOutcome<'a> {
        // A change of labels can bring two runners into one group.
        let mut runners: Vec<_> =
            self.members().filter(|cluster| self.job.runners.contains(cluster)).collect();
        runners.sort_by_key(|cluster| self.preference(cluster));
        let kept = runners.first().copied().filter(|runner| !self.must_give_up(runner));
        runners
            .into_iter()
            .filter(|&runner| Some(runner) != kept)
            .for_each(|runner| self.job.dismiss(runner));
        if let Some(runner) = kept {
            return GroupOutcome::Runs(runner);
        }

        let best = self
            .members()
            .filter(|cluster| self.is_candidate(cluster))
            .min_by_key(|cluster| self.preference(cluster));
        if !best.is_some_and(|best| self.may_keep(best)) {
            let holders: Vec<_> = self.holders().filter(|&holder| Some(holder) != best).collect();
            if !holders.is_empty() {
                return GroupOutcome::AwaitsStop { holders, next: best };
            }
            if let Some(cluster) = self.undetermined().find(|&cluster| Some(cluster) != best) {
                return GroupOutcome::AwaitsAgent(cluster);
            }
        }
        let Some(best) = best else { return GroupOutcome::NoCandidate(self.group.members.clone()) };
        self.job.stopping.remove(best);
        self.job.runners.insert(best);
        GroupOutcome::Runs(best)
    }

    fn members(&self) -> impl Iterator<Item = &'a ClusterName> {
        self.group.members.iter().copied()
    }

    /// Returns the clusters that have the job or may still receive it.
    fn holders(&self) -> impl Iterator<Item = &'a ClusterName> {
        let clusters = self.group.members.iter().chain(&self.group.outsiders).chain(self.ungrouped).copied();
        clusters.filter(|cluster| !self.job.context.is_forecast && self.job.may_run_on(cluster))
    }

    fn undetermined(&self) -> impl Iterator<Item = &'a ClusterName> {
        self.job.clusters.undetermined.iter().copied().filter(|_| !self.job.context.is_forecast)
    }

    /// Returns whether the cluster has the job, and the hub cannot stop it there.
    fn is_stuck_with_job(&self, cluster: &ClusterName) -> bool {
        self.job.facts(cluster).obstacle.is_some() && self.job.reporting.contains(cluster)
    }

    /// Returns whether a cluster of the group is stuck with the job although it is not to run it.
    fn has_unstoppable_copy(&self) -> bool {
        let mut clusters = self.group.members.iter().chain(&self.group.outsiders);
        clusters.any(|cluster| self.job.stopping.contains(cluster) && self.is_stuck_with_job(cluster))
    }

    fn is_candidate(&self, cluster: &ClusterName) -> bool {
        let facts = self.job.facts(cluster);
        self.is_stuck_with_job(cluster) || (facts.is_connected() && facts.can_run && facts.obstacle.is_none())
    }

    /// The lowest comes first. The last key ranks the clusters differently for each app, which spreads the apps.
    fn preference(&self, cluster: &ClusterName) -> impl Ord + use<> {
        let facts = self.job.facts(cluster);
        (
            !self.is_stuck_with_job(cluster),
            facts.is_departing,
            !self.job.reporting.contains(cluster),
            facts.is_troubled,
            affinity(self.job.context.input.id, cluster),
        )
    }

    fn must_give_up(&self, runner: &ClusterName) -> bool {
        let facts = self.job.facts(runner);
        let candidates = || self.members().filter(|&other| other != runner && self.is_candidate(other));
        if self.is_stuck_with_job(runner) {
            return false;
        }
        // Of two clusters that have the job, the one that can be stopped must go.
        if self.has_unstoppable_copy() {
            return true;
        }
        match facts.reachability {
            Reachability::GivenUp => return candidates().next().is_some(),
            Reachability::Reconnecting | Reachability::Unreachable => return false,
            Reachability::Connected => {}
        }

        // The job has yet to be sent, and what made that safe may no longer hold, as after a restart or a restore.
        let has_job = self.job.reporting.contains(runner);
        if !has_job && !facts.is_receiving {
            let is_elsewhere =
                self.holders().any(|other| other != runner && self.job.facts(other).is_reachable());
            if is_elsewhere || (facts.obstacle.is_none() && self.undetermined().any(|other| other != runner))
            {
                return true;
            }
        }
        let is_better = |other| {
            let other = self.job.facts(other);
            other.has_copy && !other.is_departing && !other.is_troubled
        };
        (facts.is_departing || (facts.has_refused && !has_job)) && candidates().any(is_better)
    }

    /// Returns whether a cluster that has the job already may go on with it while the others stop. That starts nothing.
    fn may_keep(&self, cluster: &ClusterName) -> bool {
        let is_assigned = |other| self.job.is_assigned_to(other) && self.job.facts(other).is_reachable();
        self.is_stuck_with_job(cluster)
            || (self.job.reporting.contains(cluster)
                && !self.job.dismissed.contains(cluster)
                && !self.has_unstoppable_copy()
                && !self.holders().any(is_assigned))
    }
}
