//! Turns a change of status into the Events that `kubectl describe` shows.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{
    CronJobRow, CronJobState, RolloutPhase, RolloutStatus, WebAppStatus,
    condition::{self, Reason, Type},
    decision::Unfrozen,
};
use flotilla_proto::truncate_message;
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
    let of_decision = [failing_over, gate_skipped, unfrozen, dns_changed, placed, stage_reached, rolled_back]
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

fn gate_skipped(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let revision = next.revision?;
    let skipped = |status: &WebAppStatus| {
        let memories = status.decision.iter().flat_map(|decision| &decision.releases.gates);
        BTreeSet::from_iter(
            memories.filter(|memory| memory.revision == revision).flat_map(|memory| memory.skipped.clone()),
        )
    };
    let gate = skipped(next).difference(&skipped(previous)).next()?.clone();
    Some(Event::warning(
        Reason::GateSkipped.as_ref(),
        format!("A user skipped {gate} for revision {revision}"),
    ))
}

fn unfrozen(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let is_new = next.handled.unfreeze != previous.handled.unfreeze;
    let Unfrozen { revision, reason } =
        next.decision.as_ref()?.releases.unfrozen.as_ref().filter(|_| is_new)?;
    let note = format!("A user let revision {revision} through the freezes: {reason}");
    Some(Event::warning(Reason::Unfrozen.as_ref(), note))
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

/// Announces a new revision in the spec, or a change of clusters or replica counts. A cluster's step to the next revision
/// is left to the rollout's Events.
fn placed(previous_status: &WebAppStatus, status: &WebAppStatus) -> Option<Event> {
    let is_same_revision = previous_status.revision == status.revision;
    if status.assignments.is_empty()
        || (is_same_revision && previous_status.assignments == status.assignments)
    {
        return None;
    }
    let [previous, next] = [previous_status, status].map(Assignments::from_status);
    let [previous_counts, next_counts] = [&previous, &next].map(|assignments| {
        assignments.shares.iter().map(|(cluster, share)| (cluster, share.replicas, share.max_replicas))
    });
    if is_same_revision && previous_counts.eq(next_counts) {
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
    let mut note = format!("Revision {} with {replicas} on {clusters}", status.revision.unwrap_or_default());
    let removed: Vec<_> = next.removing().filter(|cluster| previous.shares.contains_key(cluster)).collect();
    if !removed.is_empty() {
        note += &format!("; removing from {}", short_list(removed));
    }
    Some(Event::normal("Placed", note))
}

fn stage_reached(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    let rollout = next
        .rollout
        .as_ref()
        .filter(|rollout| rollout.stages.len() > 1 && rollout.phase == RolloutPhase::Progressing)?;
    let is_new = previous
        .rollout
        .as_ref()
        .is_none_or(|previous| (previous.revision, &previous.stage) != (rollout.revision, &rollout.stage));
    let stage = rollout.stage.as_ref().filter(|_| is_new)?;
    Some(Event::normal(
        "StageReached",
        format!("Revision {} has reached the stage {stage}", rollout.revision),
    ))
}

fn rolled_back(previous: &WebAppStatus, next: &WebAppStatus) -> Option<Event> {
    Some(Event::warning(Reason::RolledBack.as_ref(), new_rollback(previous, next)?.message.clone()))
}

/// This goes by the rollout's phase, because another stall can hide a rollback from the conditions.
pub(super) fn new_rollback<'a>(
    previous: &'a WebAppStatus,
    next: &'a WebAppStatus,
) -> Option<&'a RolloutStatus> {
    let [previous, next] = [previous, next]
        .map(|status| status.rollout.as_ref().filter(|rollout| rollout.phase == RolloutPhase::RolledBack));
    next.filter(|next| previous.is_none_or(|previous| previous.revision != next.revision))
}
