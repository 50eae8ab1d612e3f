//! The rows of `status.cronJobs`, which say where each job runs and what a move waits for.

use std::collections::BTreeMap;

use flotilla_crds::{CronJobRow, CronJobState, WebAppSpec};
use flotilla_proto::{ClusterName, truncate_message};

use super::{
    clusters::{Reachability, RunnerObstacle},
    job::Job,
};
use crate::{
    format::{command, short_list},
    model::FleetState,
    revision::cron_jobs::{self, Scope},
};

/// The outcome for one group.
pub(super) enum GroupOutcome<'a> {
    Runs(&'a ClusterName),
    AwaitsStop {
        holders: Vec<&'a ClusterName>,
        next: Option<&'a ClusterName>,
    },
    AwaitsAgent(&'a ClusterName),
    /// With the members of the group.
    NoCandidate(Vec<&'a ClusterName>),
}

pub(super) fn row(job: &Job, scope: Scope, value: &str, verdict: &GroupOutcome) -> CronJobRow {
    let group = if let Scope::Label(key) = scope { Some(format!("{key}={value}")) } else { None };
    let cluster = if let GroupOutcome::Runs(runner) = *verdict { Some(runner.clone()) } else { None };
    let (state, message) = match verdict {
        GroupOutcome::Runs(runner) => describe_runner(job, runner),
        GroupOutcome::AwaitsStop { holders, next } => {
            (CronJobState::Waiting, describe_holders(job, holders, *next))
        }
        GroupOutcome::AwaitsAgent(cluster) => {
            (CronJobState::Waiting, format!("it waits for the agent of {cluster}, which may have it already"))
        }
        GroupOutcome::NoCandidate(members) => {
            let message =
                format!("none of {} is connected, free of holds and able to run it", short_list(members));
            (CronJobState::Unassigned, message)
        }
    };
    let row =
        CronJobRow { name: job.name.into(), group, cluster, state, message: truncate_message(&message) };

    // A reconnecting runner goes on showing its row.
    let is_reconnecting = |runner| job.facts(runner).reachability == Reachability::Reconnecting;
    let is_same = |previous: &&CronJobRow| {
        (&previous.name, &previous.group, &previous.cluster) == (&row.name, &row.group, &row.cluster)
    };
    let previous = row.cluster.as_ref().filter(|runner| is_reconnecting(runner));
    previous.and_then(|_| job.context.previous_rows.iter().find(is_same)).cloned().unwrap_or(row)
}

fn describe_runner(job: &Job, runner: &ClusterName) -> (CronJobState, String) {
    let facts = job.facts(runner);
    if facts.member.is_unavailable() {
        let until = match facts.reachability {
            Reachability::GivenUp => ", because no other cluster can take it".into(),
            _ => format!(" {}", until_unreachable_is_given_up(job, runner)),
        };
        return (CronJobState::Unreachable, format!("{runner} is unreachable, and keeps it{until}"));
    }
    if facts.is_connected() && !job.reporting.contains(runner) && !job.context.is_forecast {
        return (CronJobState::Starting, format!("{runner} has yet to confirm that it has it"));
    }
    let message = match facts.obstacle {
        _ if !facts.is_departing => String::new(),
        Some(obstacle) => format!("it should move, but {}", describe_obstacle(job, runner, obstacle)),
        None => format!("it should move off {runner}, but no other cluster can take it yet"),
    };
    (CronJobState::Scheduled, message)
}

fn until_unreachable_is_given_up(job: &Job, cluster: &ClusterName) -> String {
    match job.context.failover {
        Some(_) => "until it returns or failover gives it up".into(),
        None => format!(
            "until it returns, since the app has no placement.failover; if it is gone for good, run `flotilla cluster \
             remove {cluster}`"
        ),
    }
}

fn describe_holders(job: &Job, holders: &[&ClusterName], next: Option<&ClusterName>) -> String {
    let assigned: Vec<_> = holders.iter().filter(|holder| job.is_assigned_to(holder)).collect();
    if !assigned.is_empty() {
        return format!(
            "it runs on {}, where the revision gives it another per or perLabel",
            short_list(assigned)
        );
    }
    let why_slow = holders.iter().find_map(|holder| {
        let facts = job.facts(holder);
        if facts.member.is_unavailable() {
            let until = until_unreachable_is_given_up(job, holder);
            return Some(format!("; {holder} is unreachable, so that lasts {until}"));
        }
        facts.obstacle.map(|obstacle| format!("; {}", describe_obstacle(job, holder, obstacle)))
    });
    let action = next.map_or("it waits until".into(), |next| format!("it moves to {next} once"));
    format!("{action} it has stopped on {}{}", short_list(holders), why_slow.unwrap_or_default())
}

fn describe_obstacle(job: &Job, cluster: &ClusterName, obstacle: RunnerObstacle) -> String {
    match obstacle {
        RunnerObstacle::Orphan => {
            format!("the copy on {cluster} is an orphan, which `flotilla cluster orphans` can delete")
        }
        RunnerObstacle::UnknownCopy => {
            format!(
                "the copy on {cluster} is unknown to this hub; see {}",
                command("accept --plan", job.context.input.id)
            )
        }
        RunnerObstacle::Held => format!("{cluster} is held"),
        RunnerObstacle::Withheld => format!("nothing can be sent to {cluster} now, as its row explains"),
    }
}

pub(super) fn unlabelled_row(name: &str, scope: Scope, clusters: &[&ClusterName]) -> Option<CronJobRow> {
    let Scope::Label(key) = scope else { return None };
    (!clusters.is_empty()).then(|| CronJobRow {
        name: name.into(),
        group: None,
        cluster: None,
        state: CronJobState::Unassigned,
        message: truncate_message(&describe_unlabelled(key, clusters)),
    })
}

fn describe_unlabelled(key: &str, clusters: &[&ClusterName]) -> String {
    format!(
        "it does not run for {}, for lack of the label {key}; add that to each MemberCluster",
        short_list(clusters)
    )
}

/// Warns of the clusters that lack the label of a `perLabel` job.
pub(crate) fn label_warnings<'a>(
    spec: &WebAppSpec,
    fleet: &FleetState,
    clusters: impl Iterator<Item = &'a ClusterName>,
) -> Vec<String> {
    let mut unlabelled = BTreeMap::<_, Vec<_>>::new();
    for (cluster, member) in clusters.filter_map(|cluster| fleet.get_key_value(cluster)) {
        for job in cron_jobs::on_cluster(spec, cluster, &member.labels) {
            if let (Scope::Label(key), None) = (job.scope, job.scope.group_of(&member.labels)) {
                unlabelled.entry((job.name, key)).or_default().push(cluster);
            }
        }
    }
    let warning = |((name, key), clusters): (_, Vec<_>)| {
        format!("the cron job {name}: {}", describe_unlabelled(key, &clusters))
    };
    unlabelled.into_iter().map(warning).collect()
}
