//! One singleton job: which clusters have it, and which of them compete for it.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_proto::ClusterName;

use super::{
    clusters::{ClusterFacts, Clusters, Reachability},
    context::CronJobContext,
};
use crate::{
    model::JobClusters,
    revision::cron_jobs::{self, ClusterCronJob, Scope},
};

pub(super) struct Job<'a> {
    pub context: &'a CronJobContext<'a>,
    pub clusters: &'a Clusters<'a>,
    pub name: &'a str,
    pub runners: BTreeSet<&'a ClusterName>,
    pub stopping: BTreeSet<&'a ClusterName>,
    /// The clusters whose agents say that the job may run there.
    pub reporting: BTreeSet<&'a ClusterName>,
    /// The stopping clusters that have been told to stop, or are about to be for a reason of their own.
    pub dismissed: BTreeSet<&'a ClusterName>,
}

/// The clusters among which the job runs once.
#[derive(Default)]
pub(super) struct Group<'a> {
    /// Those whose revision has the job with this scope.
    pub members: Vec<&'a ClusterName>,
    /// Those that belong here by their labels and have the job, but not with this scope: an orphan, for example, or a
    /// cluster on a revision with `per: Cluster`.
    pub outsiders: Vec<&'a ClusterName>,
}

/// The groups of one scope.
#[derive(Default)]
pub(super) struct Groups<'a> {
    pub by_value: BTreeMap<&'a str, Group<'a>>,
    /// Clusters that have the job and may be doing the work of any group.
    pub ungrouped: Vec<&'a ClusterName>,
    /// Clusters that lack the scope's label.
    pub unlabelled: Vec<&'a ClusterName>,
}

impl<'a> Job<'a> {
    pub fn new(
        context: &'a CronJobContext<'a>,
        clusters: &'a Clusters<'a>,
        name: &'a str,
        object_names: Option<&BTreeSet<String>>,
    ) -> Self {
        let reports = |facts: &ClusterFacts| {
            // Two jobs of one revision may have swapped their names.
            let is_another_jobs = |object: &String| {
                facts.jobs.iter().any(|job| job.name == name)
                    && facts
                        .jobs
                        .iter()
                        .any(|job| job.name != name && job.object_name(context.input.id) == *object)
            };
            let is_this_job = |object| object_names.is_some_and(|names| names.contains(object));
            facts.reported.iter().any(|object| is_this_job(object) && !is_another_jobs(object))
        };
        let reporting =
            clusters.facts.iter().filter(|(_, facts)| reports(facts)).map(|(&cluster, _)| cluster);
        let [runners, stopping, dismissed] = Default::default();
        Self { context, clusters, name, runners, stopping, dismissed, reporting: reporting.collect() }
    }

    /// Takes over the stored runners that can go on, and brings the stopping clusters up to date with the reports.
    pub fn resume(&mut self, runners: &JobClusters, stopping: &JobClusters) {
        for (&cluster, facts) in &self.clusters.facts {
            let (scope, previous_scope) = (self.scope_in(&facts.jobs), self.scope_in(&facts.previous_jobs));
            let (was_runner, reports) =
                (runners.contains(self.name, cluster), self.reporting.contains(cluster));
            let was_stopping = stopping.contains(self.name, cluster);
            let can_go_on = scope.is_some_and(|scope| scope.group_of(facts.labels()).is_some())
                && scope == previous_scope
                && (facts.can_run || reports || !facts.is_connected());
            let may_have_it = was_runner
                || reports
                || previous_scope == Some(Scope::Cluster)
                || (was_stopping && !(facts.is_connected() && facts.is_settled));
            if was_runner && can_go_on {
                self.runners.insert(cluster);
            } else if may_have_it
                && scope != Some(Scope::Cluster)
                && facts.reachability != Reachability::GivenUp
            {
                self.stopping.insert(cluster);
                self.dismissed.extend(was_stopping.then_some(cluster));
            }
        }
        // A job that is a singleton nowhere is remembered only for a rollback, and only where no report shows it.
        if self.scopes().is_empty() {
            self.stopping.retain(|cluster| {
                let facts = &self.clusters.facts[cluster];
                !facts.is_connected() || facts.is_receiving || runners.contains(self.name, cluster)
            });
        }
    }

    pub fn facts(&self, cluster: &ClusterName) -> &'a ClusterFacts<'a> {
        &self.clusters.facts[cluster]
    }

    fn scope_in<'b>(&self, jobs: &[ClusterCronJob<'b>]) -> Option<Scope<'b>> {
        jobs.iter().find(|job| job.name == self.name).map(|job| job.scope)
    }

    /// Returns the job's singleton scopes. It has several if overrides or revisions differ.
    pub fn scopes(&self) -> BTreeSet<Scope<'a>> {
        let scopes = self.clusters.facts.values().filter_map(|facts| self.scope_in(&facts.jobs));
        scopes.filter(|scope| scope.is_singleton()).collect()
    }

    /// Returns whether the decision has the cluster run the job.
    pub fn is_assigned_to(&self, cluster: &ClusterName) -> bool {
        self.runners.contains(cluster) || self.scope_in(&self.facts(cluster).jobs) == Some(Scope::Cluster)
    }

    /// Returns whether the cluster has the job or may still receive it, unless failover has given the cluster up.
    pub fn may_run_on(&self, cluster: &ClusterName) -> bool {
        (self.stopping.contains(cluster) || self.is_assigned_to(cluster))
            && self.facts(cluster).reachability != Reachability::GivenUp
    }

    /// Takes the job from a runner.
    pub fn dismiss(&mut self, cluster: &'a ClusterName) {
        self.runners.remove(cluster);
        if self.facts(cluster).reachability != Reachability::GivenUp {
            self.stopping.insert(cluster);
            self.dismissed.insert(cluster);
        }
    }

    pub fn groups(&self, scope: Scope<'a>) -> Groups<'a> {
        let (members, others): (Vec<_>, Vec<_>) =
            self.clusters.facts.iter().partition(|(_, facts)| self.scope_in(&facts.jobs) == Some(scope));
        let mut groups = Groups::default();
        for &(&cluster, facts) in &members {
            match scope.group_of(facts.labels()) {
                Some(value) => groups.by_value.entry(value).or_default().members.push(cluster),
                None => groups.unlabelled.push(cluster),
            }
        }
        groups.ungrouped.extend(groups.unlabelled.iter().filter(|cluster| self.may_run_on(cluster)));

        let revisions: BTreeSet<_> = members.iter().filter_map(|(_, facts)| facts.revision).collect();
        for (&cluster, facts) in others.into_iter().filter(|(cluster, _)| self.may_run_on(cluster)) {
            let own_scope = self.scope_in(&facts.jobs);
            // An override that gives a cluster another scope takes it out of these groups. Another revision does not.
            let is_overridden = |number: &i64| {
                let revision = self.context.revisions.get(*number);
                let jobs =
                    revision.map(|revision| cron_jobs::on_cluster(&revision.spec, cluster, facts.labels()));
                jobs.and_then(|jobs| self.scope_in(&jobs)).is_some_and(|other| other != scope)
            };
            if own_scope.is_some() && revisions.iter().all(is_overridden) {
                continue;
            }
            let spans_groups = scope != Scope::Fleet && own_scope.is_some_and(Scope::is_singleton);
            match scope.group_of(facts.labels()).filter(|_| !spans_groups) {
                Some(value) => {
                    groups.by_value.get_mut(value).into_iter().for_each(|group| group.outsiders.push(cluster))
                }
                None => groups.ungrouped.push(cluster),
            }
        }
        groups
    }
}
