//! A WebApp's conditions. They follow kstatus: `Reconciling` or `Stalled` is listed only while `Ready` is false.

use flotilla_crds::{
    ClusterRow, Gate, RolloutPhase, RolloutStatus, State, Stored, Summary, WebApp,
    condition::{ConditionBuilder, Reason, Type},
};
use flotilla_proto::truncate_message;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::secrets;
use crate::{
    decision::{AppContext, NextDecision},
    format::plural,
    model::{Explanation, MemberState, ReconcileInput},
};

pub(super) enum ReadyCondition {
    Ready(String),
    /// The app will become Ready by itself if all goes well.
    Reconciling(Explanation),
    /// The app needs the user to act.
    Stalled(Explanation),
}

impl ReadyCondition {
    pub fn into_conditions(self, builder: &ConditionBuilder) -> Vec<Condition> {
        let (cause, why) = match self {
            Self::Ready(message) => {
                return vec![condition(
                    builder,
                    Type::Ready,
                    true,
                    &Explanation::new(Reason::Ready, message),
                )];
            }
            Self::Reconciling(why) => (Type::Reconciling, why),
            Self::Stalled(why) => (Type::Stalled, why),
        };
        vec![condition(builder, Type::Ready, false, &why), condition(builder, cause, true, &why)]
    }
}

pub(super) fn builder<'a>(
    input: &ReconcileInput,
    app: &Stored<WebApp>,
    previous: &'a [Condition],
) -> ConditionBuilder<'a> {
    ConditionBuilder { before: previous, generation: app.metadata.generation, now: input.now }
}

fn condition(builder: &ConditionBuilder, kind: Type, is_true: bool, why: &Explanation) -> Condition {
    builder.build(kind, is_true, why.reason, &truncate_message(&why.message))
}

pub(super) fn build(next: &NextDecision, rows: &[ClusterRow], summary: &Summary) -> Vec<Condition> {
    let AppContext { input, app, previous, .. } = next.context;
    let builder = builder(input, app, &previous.conditions);
    let mut conditions = readiness(next, rows, summary).into_conditions(&builder);
    conditions
        .extend(next.placement.deviation.as_ref().map(|why| condition(&builder, Type::Placed, false, why)));
    conditions.extend(
        secrets::undelivered(next, rows).map(|why| condition(&builder, Type::SecretsDelivered, false, &why)),
    );
    conditions.extend(next.dns.fault.as_ref().map(|why| condition(&builder, Type::DnsPublished, false, why)));
    let fault = input.dependencies.and_then(|dependencies| dependencies.fault(&input.id.name, app));
    conditions.extend(fault.map(|why| condition(&builder, Type::DependenciesFound, false, &why)));
    conditions
}

fn readiness(next: &NextDecision, rows: &[ClusterRow], summary: &Summary) -> ReadyCondition {
    if let Some(stall) = &next.stall {
        return ReadyCondition::Stalled(stall.clone());
    }
    if let Some(why) = &next.quota.holds_size {
        return ReadyCondition::Reconciling(why.clone());
    }
    if next.placement.awaits_agents {
        let message = "waiting for the agents to connect, since some may hold the app already";
        return ReadyCondition::Reconciling(Explanation::new(Reason::AwaitingAgent, message));
    }
    let worst = worst_blocking_row(next, rows, summary);
    let of_rollout =
        next.rollout.status.as_ref().and_then(|rollout| rollout_readiness(rollout, worst.is_some()));
    of_rollout.unwrap_or_else(|| match worst {
        Some(worst) => ReadyCondition::Reconciling(explain_blocking_row(worst, summary)),
        None => ReadyCondition::Ready(ready_message(next, rows, summary)),
    })
}

/// Returns the row that best explains why the app is not Ready, or `None` if no cluster keeps it from being so.
fn worst_blocking_row<'a>(
    next: &NextDecision,
    rows: &'a [ClusterRow],
    summary: &Summary,
) -> Option<&'a ClusterRow> {
    let AppContext { input, spec, .. } = next.context;
    let max_unreachable = spec.ok().and_then(|valid| valid.spec.placement.as_ref()?.max_unreachable);
    let max_unreachable =
        max_unreachable.map_or(0, |limit| limit.of(summary.clusters.unsigned_abs() as usize));
    let tolerates_unreachable =
        summary.ready + summary.held > 0 && summary.unreachable.unsigned_abs() as usize <= max_unreachable;
    let is_blocking = |row: &&ClusterRow| match row.state {
        State::Ready => false,
        State::Held => row.reason != Reason::Held.as_ref(),
        State::Unreachable => !tolerates_unreachable,
        // Users take an app off a dead cluster to get it Ready again, so that removal does not count.
        State::Leaving => {
            !input.member(&row.name).is_some_and(MemberState::is_unavailable)
                && row.reason != Reason::AgentUnreachable.as_ref()
        }
        State::Failed | State::Pending | State::Progressing => true,
    };

    // A cluster that only waits at a gate says less about the app than one that is updating, or that lacks something.
    let is_at_gate = |row: &ClusterRow| {
        let lacks =
            [Reason::NoPrometheus, Reason::AgentTooOld, Reason::SecretsNotAccepted, Reason::KindNotAllowed];
        row.state == State::Pending
            && next.rollout.waits.get(&row.name).is_some_and(|wait| !lacks.contains(&wait.reason))
    };
    let blocking = || rows.iter().filter(is_blocking);
    blocking().find(|row| !is_at_gate(row)).or_else(|| blocking().next())
}

/// Returns `None` if the rollout is complete, or if a cluster's row explains the wait better.
fn rollout_readiness(rollout: &RolloutStatus, has_blocking_row: bool) -> Option<ReadyCondition> {
    let why = |reason| Explanation::new(reason, &rollout.message);
    let reason = match (rollout.phase, rollout.waiting_for) {
        (RolloutPhase::Complete, _) => return None,
        (RolloutPhase::RolledBack, _) => return Some(ReadyCondition::Stalled(why(Reason::RolledBack))),
        (RolloutPhase::Halted, _) => return Some(ReadyCondition::Stalled(why(Reason::RolloutHalted))),
        (_, Some(Gate::Soak)) => Reason::Soaking,
        (_, Some(Gate::Approval)) => Reason::AwaitingPromotion,
        (_, Some(Gate::Resume)) => Reason::Paused,
        (_, Some(Gate::Window)) => Reason::WindowClosed,
        (_, Some(Gate::Hold)) => Reason::ChangeHeld,
        (_, Some(Gate::Hook)) => Reason::AwaitingHook,
        (_, Some(Gate::Check)) => Reason::AwaitingCheck,
        (_, Some(Gate::Freeze)) => Reason::Frozen,
        (_, Some(Gate::Dependency)) => Reason::AwaitingDependency,
        // Any other cause at this gate is a stall.
        (_, Some(Gate::Policy)) => Reason::AwaitingQuota,
        (_, Some(Gate::Clusters | Gate::Reachability) | None) if has_blocking_row => return None,
        (_, Some(Gate::Clusters | Gate::Reachability) | None) => Reason::Progressing,
    };
    Some(ReadyCondition::Reconciling(why(reason)))
}

fn explain_blocking_row(
    ClusterRow { name, state, message, .. }: &ClusterRow,
    summary: &Summary,
) -> Explanation {
    let reason = match state {
        State::Failed => Reason::ClustersFailed,
        State::Unreachable => Reason::ClustersUnreachable,
        State::Pending => Reason::ClustersPending,
        State::Held => Reason::ChangeHeld,
        State::Progressing | State::Leaving | State::Ready => Reason::Progressing,
    };
    let total = plural(summary.clusters, "cluster");
    Explanation::new(reason, format!("Ready on {} of {total}; {name} is {state}: {message}", summary.ready))
}

fn ready_message(next: &NextDecision, rows: &[ClusterRow], summary: &Summary) -> String {
    let mut message = format!("Ready on {}", plural(summary.ready, "cluster"));
    let others = [(summary.held, "held"), (summary.unreachable, "unreachable")];
    let others =
        others.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}"));
    for (joiner, other) in [", with", " and"].into_iter().zip(others) {
        message += &format!("{joiner} {other}");
    }
    if let Some(deviation) = &next.placement.deviation {
        message += &format!("; {}", deviation.message);
    }
    if let Some(row) = rows.iter().find(|row| row.state == State::Ready && !row.message.is_empty()) {
        message += &format!("; on {}, {}", row.name, row.message);
    }
    message
}
