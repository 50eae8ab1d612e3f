//! Turns a change of status into the Events that `kubectl describe` shows.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{
    CronJobRow, CronJobState, Hold, WebAppStatus,
    condition::{self, Reason, Type},
};
use flotilla_proto::{ClusterName, truncate_message};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::{
    cron_jobs,
    format::{plural, short_list},
    model::{Assignments, Event},
};

pub(super) fn for_app(previous: &WebAppStatus, next: &WebAppStatus, is_outage: bool) -> Vec<Event> {
    // These reasons are routine, or have an Event of their own below.
    let mut ignored = vec![
        Reason::Progressing,
        Reason::ClustersPending,
        Reason::AwaitingAgent,
        Reason::FailoverPaused,
        Reason::Soaking,
        Reason::AwaitingHook,
        Reason::AwaitingCheck,
        Reason::AwaitingDependency,
        Reason::AwaitingQuota,
        Reason::NothingServes,
        Reason::RolledBack,
    ];
    // An outage is announced once for the whole fleet, not for each app.
    ignored.extend(is_outage.then_some(Reason::ClustersUnreachable));
    let of_conditions =
        [Type::SecretsDelivered, Type::DependenciesFound, Type::DnsPublished, Type::Placed, Type::Ready]
            .map(|kind| for_condition(kind, &previous.conditions, &next.conditions, &ignored));
    let of_decision = [failing_over, dns_changed, placed, secret_rotated, hold_set, hold_ended]
        .map(|event| event(previous, next));
    of_decision
        .into_iter()
        .chain(of_conditions)
        .flatten()
        .chain(for_cron_jobs(previous, next, is_outage))
        .collect()
}

/// Returns one Event for each kind of change in `status.cronJobs`, however many rows have it.
fn for_cron_jobs(previous: &WebAppStatus, next: &WebAppStatus, is_outage: bool) -> Vec<Event> {
    let mut changes = BTreeMap::<_, Vec<_>>::new();
    for CronJobRow { name, group, cluster, state, message } in &next.cron_jobs {
        let mut before =
            previous.cron_jobs.iter().filter(|row| (&row.name, &row.group) == (name, group)).peekable();
        // A row may only have come into view because another has left the list.
        if before.peek().is_none() && previous.cron_jobs.len() >= cron_jobs::MAX_ROWS {
            continue;
        }
        let job = group.as_ref().map_or(name.clone(), |group| format!("{name} for {group}"));
        let (is_warning, reason, note) = match (state, cluster) {
            (_, Some(runner)) if before.clone().all(|row| row.cluster != *cluster) => {
                (false, "CronJobAssigned", format!("The cron job {job} runs on {runner}"))
            }
            _ if before.any(|row| row.state == *state) => continue,
            (CronJobState::Waiting, _) => (false, "CronJobWaiting", format!("The cron job {job}: {message}")),
            (CronJobState::Unassigned, _) => {
                (true, "CronJobUnassigned", format!("The cron job {job}: {message}"))
            }
            (CronJobState::Unreachable, _) if !is_outage => {
                (true, "CronJobUnreachable", format!("The cron job {job}: {message}"))
            }
            _ => continue,
        };
        changes.entry((is_warning, reason)).or_default().push(note);
    }
    let to_event = |((warning, reason), notes): ((bool, &str), Vec<String>)| Event {
        warning,
        reason: reason.into(),
        note: truncate_message(&notes.join(". ")),
    };
    changes.into_iter().map(to_event).collect()
}

/// Returns an Event if a condition has a new reason, unless that reason is ignored.
pub(super) fn for_condition(
    kind: Type,
    previous: &[Condition],
    next: &[Condition],
    ignored: &[Reason],
) -> Option<Event> {
    let current = condition::find(next, kind)?;
    let is_new = condition::find(previous, kind).is_none_or(|previous| previous.reason != current.reason);
    (is_new && ignored.iter().all(|reason| reason.as_ref() != current.reason)).then(|| Event {
        warning: !condition::is_true(next, kind),
        reason: current.reason.clone(),
        note: current.message.clone(),
    })
}

fn dns_changed(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let [before, now] = [previous, next].map(|status| {
        let published =
            status.decision.iter().flat_map(|decision| &decision.dns).flat_map(|memory| &memory.published);
        BTreeSet::from_iter(published.map(|entry| &entry.cluster))
    });
    let changes = [("publishes", now.difference(&before)), ("withdraws", before.difference(&now))];
    let changes = changes.into_iter().filter(|(_, clusters)| clusters.clone().next().is_some());
    let changes: Vec<_> =
        changes.map(|(verb, clusters)| format!("{verb} {}", short_list(clusters))).collect();
    (!changes.is_empty()).then(|| Event::normal("DnsChanged", format!("The hub {}", changes.join(" and "))))
}

fn failing_over(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let (previous, next) = (previous.decision.as_ref()?, next.decision.as_ref()?);
    let clusters: Vec<_> = next.moves.displaced.difference(&previous.moves.displaced).collect();
    (!clusters.is_empty())
        .then(|| Event::warning(Event::FAILING_OVER, format!("Failing over from {}", short_list(clusters))))
}

fn secret_rotated(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let [before, now] =
        [previous, next].map(|status| Some(status.decision.as_ref()?.secret_hashes(status.revision)));
    let (before, now) = before.zip(now)?;
    let rotated = now.iter().filter(|(name, hash)| before.get(*name).is_some_and(|earlier| earlier != *hash));
    let names: Vec<_> = rotated.map(|(name, _)| name).collect();
    (!names.is_empty())
        .then(|| Event::normal("SecretRotated", format!("The Secret {} has a new value", short_list(names))))
}

fn hold_set(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let [before, now] = [previous, next].map(holds_in);
    let new: Vec<_> = now.values().filter(|hold| before.get(&hold.cluster) != Some(hold)).collect();
    let Hold { until, reason, .. } = new.first()?;
    let reason = reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let clusters = short_list(new.iter().map(|hold| &hold.cluster));
    Some(Event::normal(
        "HoldSet",
        truncate_message(&format!("Held on {clusters} until {:.0}{reason}", until.0)),
    ))
}

fn hold_ended(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let [before, now] = [previous, next].map(holds_in);
    let ended: Vec<_> = before.into_keys().filter(|cluster| !now.contains_key(cluster)).collect();
    (!ended.is_empty())
        .then(|| Event::normal("HoldRemoved", format!("No longer held on {}", short_list(ended))))
}

fn holds_in(status: &WebAppStatus) -> BTreeMap<&ClusterName, &Hold> {
    status.decision.iter().flat_map(|decision| &decision.holds).map(|hold| (&hold.cluster, hold)).collect()
}

/// Announces a change of clusters or replica counts. Which revision a cluster has is left to the rollout's Events.
fn placed(previous_status: &WebAppStatus, status: &WebAppStatus) -> Option<Event> {
    let is_same_revision = previous_status.revision == status.revision;
    if status.assignments.is_empty() || previous_status.assignments == status.assignments {
        return None;
    }
    let [previous, next] = [previous_status, status].map(Assignments::from_status);
    let [previous_counts, next_counts] = [&previous, &next].map(|assignments| {
        assignments.shares.iter().map(|(cluster, share)| (cluster, share.replicas, share.max_replicas))
    });
    if previous_counts.eq(next_counts) {
        return None;
    }
    let [previous_minimums, next_minimums] = [&previous, &next]
        .map(|assignments| assignments.shares.iter().map(|(cluster, share)| (cluster, share.replicas)));
    let is_edited = previous_status.observed_generation != status.observed_generation;
    if is_same_revision && !is_edited && previous_minimums.eq(next_minimums) {
        let changes =
            previous.shares.values().zip(next.shares.iter()).filter_map(|(before, (cluster, after))| {
                let (from, to) =
                    before.max_replicas.zip(after.max_replicas).filter(|(from, to)| from != to)?;
                Some(format!("{cluster} from {from} to {to}"))
            });
        let changes: Vec<_> = changes.collect();
        if !changes.is_empty() {
            return Some(Event::normal(
                Event::HEADROOM_MOVED,
                format!("Autoscalers have new upper bounds: {}", short_list(changes)),
            ));
        }
    }

    let fewest = next.staying().map(|(_, share)| share.replicas).min().unwrap_or_default();
    let most = next
        .staying()
        .map(|(_, share)| share.max_replicas.unwrap_or(share.replicas))
        .max()
        .unwrap_or_default();
    let replicas =
        if most > fewest { format!("{fewest} to {most} replicas") } else { plural(fewest, "replica") };
    let clusters = short_list(next.staying().map(|(cluster, _)| cluster));
    let mut note = format!("Placed on {clusters}, with {replicas} each");
    let removed: Vec<_> = next.removing().filter(|cluster| previous.shares.contains_key(cluster)).collect();
    if !removed.is_empty() {
        note += &format!("; removing from {}", short_list(removed));
    }
    Some(Event::normal("Placed", note))
}
