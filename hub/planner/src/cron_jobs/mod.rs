//! Chooses the cluster that runs each singleton cron job: one with `per: Fleet` or `perLabel`.
//!
//! The chosen cluster is the job's runner, and no other gets the CronJob. A move takes two decisions. The first takes
//! the job from its runner, and lists that cluster as stopping. The second names the next runner, once no cluster of
//! the group has the job or could still receive it.

mod choice;
mod clusters;
mod context;
mod explain;
mod job;

use std::collections::{BTreeMap, BTreeSet};

pub(crate) use context::CronJobContext;
pub(crate) use explain::label_warnings;
use flotilla_crds::{CronJobRow, CronJobState, decision::CronJobMemory};
use flotilla_proto::{AppId, ClusterName};

use self::{clusters::Clusters, job::Job};
use crate::{
    model::JobClusters,
    revision::{StoredRevision, cron_jobs},
};

/// A status write slows down with each row.
pub(crate) const MAX_ROWS: usize = 100;

#[derive(Default)]
pub(crate) struct CronJobOutcome {
    /// The value for `status.cronJobs`.
    pub rows: Vec<CronJobRow>,
    /// The clusters that have a job or are waited for, whether or not they have a share.
    pub watched_clusters: BTreeSet<ClusterName>,
    /// Whether a job waits for something, which the end of an outage may change.
    pub watches_fleet: bool,
}

/// Returns the memory that follows the one in `context.decision`.
pub(crate) fn choose_runners(context: &CronJobContext) -> (CronJobMemory, CronJobOutcome) {
    let memory = &context.decision.cron_jobs;
    if *memory == CronJobMemory::default() && !context.revisions.all().any(|revision| revision.has_singletons)
    {
        return Default::default();
    }
    let [mut runners, mut stopping] =
        [&memory.runners, &memory.stopping].map(|groups| JobClusters::from_groups(groups));
    let clusters = Clusters::observe(context, runners.0.values().chain(stopping.0.values()).flatten());
    let mut names: BTreeSet<_> = clusters.singleton_names().into_iter().map(str::to_owned).collect();
    names.extend(runners.0.keys().chain(stopping.0.keys()).cloned());

    let (object_names, mut outcome) = (object_names(context), CronJobOutcome::default());
    for name in &names {
        let mut job = Job::new(context, &clusters, name, object_names.get(name.as_str()));
        job.resume(&runners, &stopping);
        outcome.rows.extend(choice::choose(&mut job));
        outcome.watched_clusters.extend(job.stopping.iter().copied().cloned());
        runners.0.insert(name.clone(), job.runners.into_iter().cloned().collect());
        stopping.0.insert(name.clone(), job.stopping.into_iter().cloned().collect());
    }

    let is_waiting =
        |row: &CronJobRow| matches!(row.state, CronJobState::Waiting | CronJobState::Unreachable);
    if outcome.rows.iter().any(is_waiting) {
        outcome.watches_fleet = true;
        outcome.watched_clusters.extend(clusters.undetermined.iter().copied().cloned());
    }
    outcome.rows.sort_by_key(|row| row.state);
    outcome.rows.truncate(MAX_ROWS);
    (CronJobMemory { runners: runners.to_groups(), stopping: stopping.to_groups() }, outcome)
}

/// Returns every name that each job's CronJob has in any stored revision. Agents report those names, and a copy may
/// still have a revision in which the job had another `fullName`.
fn object_names<'a>(context: &CronJobContext<'a>) -> BTreeMap<&'a str, BTreeSet<String>> {
    let AppId { name: app_name, .. } = context.input.id;
    let stored = context.input.revisions.iter().filter_map(StoredRevision::revision);
    let mut names = BTreeMap::<_, BTreeSet<_>>::new();
    for entry in stored.chain(context.revisions.all()).flat_map(|revision| cron_jobs::entries(&revision.spec))
    {
        let object_name = cron_jobs::process_object_name(app_name, &entry.name, entry.full_name.as_deref());
        names.entry(entry.name.as_str()).or_default().insert(object_name);
    }
    names
}
