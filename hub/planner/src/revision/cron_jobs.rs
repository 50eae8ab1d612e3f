//! Which cron jobs a revision has on a cluster, and on how many clusters each runs. This needs no rendering.

use flotilla_crds::{CronJob, Per, WebAppSpec, blocks::StringMap};
use flotilla_proto::{AppId, ClusterName};

/// Among which clusters a cron job or a hook runs once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Scope<'a> {
    Cluster,
    Fleet,
    /// Those that have the same value for this label.
    Label(&'a str),
}

impl<'a> Scope<'a> {
    fn of(cron_job: &'a CronJob) -> Option<Self> {
        let per = cron_job.per.map(|per| if per == Per::Fleet { Self::Fleet } else { Self::Cluster });
        per.or(cron_job.per_label.as_deref().map(Self::Label))
    }

    /// Returns whether the hub must choose the clusters that run the job.
    pub fn is_singleton(self) -> bool {
        self != Self::Cluster
    }

    /// Returns what a cluster shares with the others of its group, or `None` if it is in no group.
    pub fn group_of(self, labels: &StringMap) -> Option<&str> {
        match self {
            Self::Cluster => None,
            Self::Fleet => Some(""),
            Self::Label(key) => labels.get(key).map(String::as_str),
        }
    }
}

/// A cron job after one cluster's overrides.
#[derive(Clone, Copy)]
pub(crate) struct ClusterCronJob<'a> {
    pub name: &'a str,
    full_name: Option<&'a str>,
    pub scope: Scope<'a>,
}

impl ClusterCronJob<'_> {
    pub fn object_name(&self, app: &AppId) -> String {
        process_object_name(&app.name, self.name, self.full_name)
    }
}

/// Returns the name of a process's Deployment, CronJob or Job.
pub(crate) fn process_object_name(app_name: &str, process_name: &str, full_name: Option<&str>) -> String {
    full_name.map_or_else(|| format!("{app_name}-{process_name}"), str::to_owned)
}

/// Returns every entry of `cronJobs`, in the spec itself and in its overrides.
pub(crate) fn entries(spec: &WebAppSpec) -> impl Iterator<Item = &CronJob> {
    let overridden = spec.overrides.iter().flatten().map(|entry| &entry.cron_jobs);
    overridden.chain([&spec.cron_jobs]).flatten().flatten()
}

pub(super) fn has_singletons(spec: &WebAppSpec) -> bool {
    entries(spec).filter_map(Scope::of).any(Scope::is_singleton)
}

/// Merges the overrides by name, as the renderer does.
pub(crate) fn on_cluster<'a>(
    spec: &'a WebAppSpec,
    cluster: &ClusterName,
    labels: &StringMap,
) -> Vec<ClusterCronJob<'a>> {
    let overrides = spec.overrides.iter().flatten().filter(|entry| entry.applies_to(cluster, labels));
    let layers = overrides.map(|entry| (entry.unset.as_ref(), &entry.cron_jobs));
    let mut jobs = Vec::<ClusterCronJob>::new();
    for (unset, entries) in [(None, &spec.cron_jobs)].into_iter().chain(layers) {
        for name in unset.iter().flat_map(|unset| unset.cron_jobs.iter().flatten()) {
            jobs.retain(|job| job.name != name);
        }
        for entry in entries.iter().flatten() {
            let (full_name, scope) = (entry.full_name.as_deref(), Scope::of(entry));
            match jobs.iter_mut().find(|job| job.name == entry.name) {
                Some(job) => {
                    (job.full_name, job.scope) = (full_name.or(job.full_name), scope.unwrap_or(job.scope))
                }
                // The renderer refuses a job that ends up with no scope.
                None => jobs.push(ClusterCronJob {
                    name: &entry.name,
                    full_name,
                    scope: scope.unwrap_or(Scope::Cluster),
                }),
            }
        }
    }
    jobs
}
