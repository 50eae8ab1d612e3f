//! Turns a change of status into the Events that `kubectl describe` shows.

use std::collections::BTreeSet;

use flotilla_crds::{
    RolloutPhase, WebAppStatus,
    condition::{self, Reason, Type},
};
use flotilla_proto::ClusterName;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::{layout::Layout, words};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub note: String,
}

impl Event {
    pub const FAILING_OVER: &str = "FailingOver";

    pub fn normal(reason: &str, note: String) -> Self {
        Self { warning: false, reason: reason.to_owned(), note }
    }

    pub fn warning(reason: &str, note: String) -> Self {
        Self { warning: true, ..Self::normal(reason, note) }
    }
}

pub(crate) fn between(before: &WebAppStatus, after: &WebAppStatus, is_outage: bool) -> Vec<Event> {
    // A cluster's step to the next revision is the rollout's news.
    let counts = |status| {
        Layout::of(status)
            .assigned
            .into_iter()
            .map(|(cluster, share)| (cluster, share.replicas, share.max_replicas))
    };
    let has_moved = before.revision != after.revision
        || (before.assignments != after.assignments && !counts(before).eq(counts(after)));
    let placed = (has_moved && !after.assignments.is_empty()).then(|| placed(before, after));
    let staged = after
        .rollout
        .as_ref()
        .filter(|rollout| rollout.stages.len() > 1 && rollout.phase == RolloutPhase::Progressing)
        .and_then(|rollout| {
            let is_new = before.rollout.as_ref().is_none_or(|earlier| {
                (earlier.revision, &earlier.stage) != (rollout.revision, &rollout.stage)
            });
            let stage = rollout.stage.as_ref().filter(|_| is_new)?;
            Some(Event::normal(
                "StageReached",
                format!("Revision {} has reached the stage {stage}", rollout.revision),
            ))
        });
    // An outage is announced once, for the whole fleet.
    let mut routine = vec![
        Reason::Progressing,
        Reason::ClustersPending,
        Reason::AwaitingAgent,
        Reason::FailoverPaused,
        Reason::Soaking,
        Reason::RolledBack,
    ];
    routine.extend(is_outage.then_some(Reason::ClustersUnreachable));
    let news = [Type::SecretsDelivered, Type::Placed, Type::Ready]
        .map(|kind| of_condition(kind, &before.conditions, &after.conditions, &routine));
    failing_over(before, after)
        .into_iter()
        .chain(placed)
        .chain(staged)
        .chain(rolled_back(before, after))
        .chain(news.into_iter().flatten())
        .collect()
}

/// By the rollout's phase, since another stall can hide it from the conditions for a while.
fn rolled_back(before: &WebAppStatus, after: &WebAppStatus) -> Option<Event> {
    let [earlier, rollout] = [before, after]
        .map(|status| status.rollout.as_ref().filter(|own| own.phase == RolloutPhase::RolledBack));
    let rollout = rollout.filter(|own| earlier.is_none_or(|earlier| earlier.revision != own.revision))?;
    Some(Event::warning(Reason::RolledBack.as_ref(), rollout.message.clone()))
}

fn failing_over(before: &WebAppStatus, after: &WebAppStatus) -> Option<Event> {
    let [earlier, displaced] =
        [before, after].map(|status| status.decision.as_ref().map(|own| &own.moves.displaced));
    let left: Vec<_> = displaced?.difference(earlier?).collect();
    (!left.is_empty())
        .then(|| Event::warning(Event::FAILING_OVER, format!("Failing over from {}", words::some_of(left))))
}

/// An Event for a new reason on a condition, unless that reason is routine.
pub(crate) fn of_condition(
    kind: Type,
    before: &[Condition],
    after: &[Condition],
    routine: &[Reason],
) -> Option<Event> {
    let now = condition::find(after, kind)?;
    let is_new = condition::find(before, kind).is_none_or(|earlier| earlier.reason != now.reason);
    (is_new && routine.iter().all(|reason| reason.as_ref() != now.reason)).then(|| Event {
        warning: !condition::is_true(after, kind),
        reason: now.reason.clone(),
        note: now.message.clone(),
    })
}

fn placed(before: &WebAppStatus, after: &WebAppStatus) -> Event {
    let (earlier, layout) = (Layout::of(before), Layout::of(after));
    let staying: BTreeSet<_> =
        layout.assigned.keys().filter(|name| !layout.leaving.contains_key(*name)).collect();
    let removed: Vec<_> = layout.removing().filter(|name| earlier.assigned.contains_key(*name)).collect();
    let mut note = format!(
        "Revision {} with {} on {}",
        after.revision.unwrap_or_default(),
        shares(&layout, &staying),
        words::some_of(staying),
    );
    if !removed.is_empty() {
        note += &format!("; removing from {}", words::some_of(removed));
    }
    Event::normal("Placed", note)
}

fn shares(layout: &Layout, staying: &BTreeSet<&ClusterName>) -> String {
    let shares: BTreeSet<_> = staying.iter().filter_map(|name| layout.assigned.get(*name)).collect();
    let fewest = shares.iter().map(|share| share.replicas).min().unwrap_or_default();
    match shares.iter().map(|share| share.max_replicas.unwrap_or(share.replicas)).max().unwrap_or_default() {
        most if most > fewest => format!("{fewest} to {most} replicas"),
        _ => words::count(fewest, "replica"),
    }
}
