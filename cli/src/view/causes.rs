//! Groups the problems of many apps by state and reason, so that one outage shows as one entry.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{CronJobRow, CronJobState, State, Stored, WebApp, condition::Reason};
use flotilla_proto::ClusterName;
use kube::ResourceExt;

use super::display_state::DisplayState;
use crate::app::WebAppExt;

pub const CRON_JOB_UNASSIGNED: &str = "CronJobUnassigned";

/// Returns the reason for a job that no cluster runs. The hub's Event about it has the same one.
pub fn cron_job_reason(job: &CronJobRow) -> &'static str {
    if job.state == CronJobState::Unassigned { CRON_JOB_UNASSIGNED } else { "CronJobWaiting" }
}

/// Returns the reason and the message of a fault in the app's DNS, unless that is only that no cluster serves yet.
pub fn dns_problem(app: &Stored<WebApp>) -> Option<(&str, &str)> {
    let fault = app.dns_fault().filter(|fault| fault.reason != Reason::NothingServes.as_ref())?;
    // As a cause, AgentTooOld stands for a cluster that cannot take the app at all.
    let is_old_agent = fault.reason == Reason::AgentTooOld.as_ref();
    Some((if is_old_agent { Reason::NoAddress.as_ref() } else { &fault.reason }, &fault.message))
}

/// All the apps and clusters that have a problem with the same state and reason.
pub struct SharedCause<'a> {
    pub state: DisplayState,
    pub reason: &'a str,
    /// The message of the first app, or of the first cluster if no app is affected.
    pub message: &'a str,
    pub apps: Vec<&'a Stored<WebApp>>,
    pub clusters: BTreeSet<&'a ClusterName>,
}

impl SharedCause<'_> {
    /// Returns the message. If several apps are affected, it starts with the name of the app that it came from.
    pub fn sample_message(&self) -> String {
        match self.apps[..] {
            [first_app, _, ..] => format!("{}: {}", first_app.name_any(), self.message),
            _ => self.message.into(),
        }
    }
}

/// One problem of one app.
struct AppProblem<'a> {
    app: &'a Stored<WebApp>,
    message: &'a str,
    /// Empty if the whole app is stalled, no cluster runs one of its cron jobs, or its DNS has a fault.
    clusters: &'a [ClusterName],
}

/// Groups the apps' problems, worst first. With `only_clusters`, the problems on other clusters are left out.
pub fn group_by_cause<'a>(
    apps: impl IntoIterator<Item = &'a Stored<WebApp>>,
    only_clusters: Option<&BTreeSet<&ClusterName>>,
) -> Vec<SharedCause<'a>> {
    let is_shown = |cluster: &ClusterName| only_clusters.is_none_or(|shown| shown.contains(cluster));
    let mut problems_by_cause = BTreeMap::<(DisplayState, &str), Vec<AppProblem>>::new();
    for app in apps {
        let readiness = app.readiness();
        if readiness.is_stalled {
            let group = problems_by_cause.entry((DisplayState::Stalled, readiness.reason)).or_default();
            group.push(AppProblem { app, message: readiness.message, clusters: &[] });
        }
        if let Some(job) = app.unscheduled_cron_jobs().next() {
            let cause = (DisplayState::Is(State::Pending), cron_job_reason(job));
            problems_by_cause.entry(cause).or_default().push(AppProblem {
                app,
                message: &job.message,
                clusters: &[],
            });
        }
        if let Some((reason, message)) = dns_problem(app) {
            let group = problems_by_cause.entry((DisplayState::Is(State::Pending), reason)).or_default();
            group.push(AppProblem { app, message, clusters: &[] });
        }
        for problem in app.status.iter().flat_map(|status| &status.problems) {
            if problem.clusters.iter().any(is_shown) {
                let cause = (DisplayState::Is(problem.state), problem.reason.as_str());
                let group = problems_by_cause.entry(cause).or_default();
                group.push(AppProblem { app, message: &problem.message, clusters: &problem.clusters });
            }
        }
    }

    let mut causes = Vec::new();
    for ((state, reason), problems) in problems_by_cause {
        // In an outage, a thousand apps can each list the same thousands of clusters. Dropping the repeated lists is
        // much cheaper than inserting all their names into the set.
        let mut cluster_lists: Vec<_> = problems.iter().map(|problem| problem.clusters).collect();
        cluster_lists.dedup();
        causes.push(SharedCause {
            state,
            reason,
            message: problems.first().map_or("", |problem| problem.message),
            apps: problems.iter().map(|problem| problem.app).collect(),
            clusters: cluster_lists.into_iter().flatten().filter(|cluster| is_shown(cluster)).collect(),
        });
    }
    causes
}
