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

/// Returns the reason and the message of each caveat that lasts until someone acts, such as a blocked drain.
pub fn caveat_problems(app: &Stored<WebApp>) -> impl Iterator<Item = (&str, &str)> {
    let lasting =
        [Reason::CannotMove, Reason::TooFewClusters, Reason::SecretWithdrawn, Reason::SecretNotDelivered];
    let caveats =
        app.caveats().filter(move |caveat| lasting.iter().any(|reason| reason.as_ref() == caveat.reason));
    caveats.map(|caveat| (caveat.reason.as_str(), caveat.message.as_str()))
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
    /// Empty if the problem is with the app as a whole.
    clusters: &'a [ClusterName],
}

/// Groups the apps' problems, worst first. With `only_clusters`, the problems on other clusters are left out.
pub fn group_by_cause<'a>(
    apps: impl IntoIterator<Item = &'a Stored<WebApp>>,
    only_clusters: Option<&BTreeSet<&ClusterName>>,
) -> Vec<SharedCause<'a>> {
    let is_shown = |cluster: &ClusterName| only_clusters.is_none_or(|shown| shown.contains(cluster));
    let mut problems_by_cause = BTreeMap::<(DisplayState, &str, Option<&str>), Vec<AppProblem>>::new();
    for app in apps {
        let readiness = app.readiness();
        if readiness.is_stalled {
            let group = problems_by_cause.entry((DisplayState::Stalled, readiness.reason, None)).or_default();
            group.push(AppProblem { app, message: readiness.message, clusters: &[] });
        }
        // An app can be unready with nothing wrong on any cluster, as while the hub has yet to see it.
        if !readiness.is_ready
            && !readiness.is_stalled
            && app.status.iter().all(|status| status.problems.is_empty())
        {
            let group =
                problems_by_cause.entry((DisplayState::of_app(app), readiness.reason, None)).or_default();
            group.push(AppProblem { app, message: readiness.message, clusters: &[] });
        }
        if let Some(job) = app.unscheduled_cron_jobs().next() {
            let cause = (DisplayState::Is(State::Pending), cron_job_reason(job), None);
            problems_by_cause.entry(cause).or_default().push(AppProblem {
                app,
                message: &job.message,
                clusters: &[],
            });
        }
        for (reason, message) in dns_problem(app).into_iter().chain(caveat_problems(app)) {
            let group =
                problems_by_cause.entry((DisplayState::Is(State::Pending), reason, None)).or_default();
            group.push(AppProblem { app, message, clusters: &[] });
        }
        for problem in app.status.iter().flat_map(|status| &status.problems) {
            if problem.clusters.iter().any(is_shown) {
                // Such a message names a stage, which is true only of its own clusters.
                let stage =
                    (problem.reason == Reason::AwaitingStage.as_ref()).then_some(problem.message.as_str());
                let cause = (DisplayState::Is(problem.state), problem.reason.as_str(), stage);
                let group = problems_by_cause.entry(cause).or_default();
                group.push(AppProblem { app, message: &problem.message, clusters: &problem.clusters });
            }
        }
    }

    let mut causes = Vec::new();
    for ((state, reason, _), problems) in problems_by_cause {
        // In an outage, a thousand apps can each list the same thousands of clusters. Dropping the repeated lists is
        // much cheaper than inserting all their names into the set.
        let mut cluster_lists: Vec<_> = problems.iter().map(|problem| problem.clusters).collect();
        cluster_lists.dedup();
        let mut apps: Vec<_> = problems.iter().map(|problem| problem.app).collect();
        apps.dedup_by(|a, b| std::ptr::eq(*a, *b));
        causes.push(SharedCause {
            state,
            reason,
            message: problems.first().map_or("", |problem| problem.message),
            apps,
            clusters: cluster_lists.into_iter().flatten().filter(|cluster| is_shown(cluster)).collect(),
        });
    }
    causes
}
