//! Rolls a decision and its rows up into a WebApp's status.

use std::collections::BTreeMap;

use flotilla_crds::{
    ClusterRow, Columns, Gate, Problem, RolloutPhase, RolloutStatus, State, Stored, Summary, WebApp,
    WebAppStatus,
    condition::{ConditionBuilder, Reason, Type},
};
use flotilla_proto::truncate_message;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use crate::{Input, decide::Decided, secret_status, words};

/// A status write slows down with each row, so the rest are only named, in groups.
const ROWS_LISTED: usize = 100;

pub(crate) fn roll_up(
    input: &Input,
    app: &Stored<WebApp>,
    before: &WebAppStatus,
    decided: &Decided,
    mut rows: Vec<ClusterRow>,
) -> WebAppStatus {
    let summary = summarise(&rows);
    let staying = || rows.iter().filter(|row| row.state != State::Leaving);
    let replicas = staying().map(|row| i64::from(row.replicas)).sum();
    let ready_replicas = rows.iter().map(|row| i64::from(row.ready_replicas)).sum();
    let problems = problems(&rows);

    let member = |row: &ClusterRow| input.fleet.get(&row.name);
    let placement = app.spec.as_ref().ok().and_then(|spec| spec.placement.as_ref());
    let may_be_away =
        placement.and_then(|own| own.max_unreachable).map_or(0, |own| own.of(staying().count()));
    let is_settled = |row: &&ClusterRow| match row.state {
        State::Ready => true,
        State::Held => row.reason == Reason::Held.as_ref(),
        State::Unreachable => {
            summary.ready + summary.held > 0 && summary.unreachable.unsigned_abs() as usize <= may_be_away
        }
        // Taking an app off a dead cluster is how users get it Ready again, so that removal does not count.
        State::Leaving => {
            member(row).is_some_and(|member| member.absence().is_some())
                || row.reason == Reason::AgentUnreachable.as_ref()
        }
        _ => false,
    };
    let maker =
        ConditionBuilder { before: &before.conditions, generation: app.metadata.generation, now: input.now };
    // A cluster that only waits for its turn says less about the app than one that is at work.
    let unsettled = || rows.iter().filter(|row| !is_settled(row));
    let is_queued =
        |row: &&ClusterRow| row.state == State::Pending && decided.rolled.waits.contains_key(&row.name);
    let worst = unsettled().find(|row| !is_queued(row)).or(unsettled().next());
    let rollout = decided.rolled.status.as_ref();
    let from_rollout =
        rollout.and_then(|rollout| Some((of_rollout(rollout, worst.is_some())?, rollout.message.clone())));
    let remark = decided.placed.remark.as_ref();
    let mut conditions = match (&decided.stall, worst) {
        (Some(stall), _) => stalled(app, &before.conditions, stall, input.now),
        _ if decided.placed.awaits_agents => {
            let why = "waiting for the agents to connect, since some may hold the app already";
            not_ready(&maker, Type::Reconciling, &(Reason::AwaitingAgent, why.into()))
        }
        _ if let Some(why) = from_rollout => {
            let has_failed = matches!(why.0, Reason::RolledBack | Reason::RolloutHalted);
            not_ready(&maker, if has_failed { Type::Stalled } else { Type::Reconciling }, &why)
        }
        (None, Some(worst)) => not_ready(&maker, Type::Reconciling, &hold_up(&summary, worst)),
        (None, None) => {
            let away =
                (summary.unreachable > 0).then(|| format!(", with {} unreachable", summary.unreachable));
            let remark = remark.map(|(_, message)| format!("; {message}"));
            let amiss = rows.iter().find(|row| row.state == State::Ready && !row.message.is_empty());
            let amiss = amiss.map(|row| format!("; on {}, {}", row.name, row.message));
            let [away, remark, amiss] = [away, remark, amiss].map(Option::unwrap_or_default);
            let message = format!(
                "Ready on {}{away}{remark}{amiss}",
                words::count(summary.ready + summary.held, "cluster")
            );
            vec![maker.make(Type::Ready, true, Reason::Ready, &truncate_message(&message))]
        }
    };
    conditions.extend(
        remark.map(|(reason, message)| maker.make(Type::Placed, false, *reason, &truncate_message(message))),
    );

    let undelivered = secret_status::undelivered(input, decided, &rows);
    conditions.extend(undelivered.map(|(reason, message)| {
        maker.make(Type::SecretsDelivered, false, reason, &truncate_message(&message))
    }));

    let revision = decided.revision.or(before.revision);
    let complete = rollout.filter(|rollout| rollout.phase == RolloutPhase::Complete);
    let stable_revision = complete.map(|rollout| rollout.revision).or(before.stable_revision);

    let assignments = decided.placed.layout.assignments();
    let mut decision = decided.decision.clone();
    decision.arriving = decided.placed.layout.arriving.iter().cloned().collect();
    decision.revisions.retain(|used| {
        [revision, stable_revision].contains(&Some(used.number))
            || decided.decision.releases.failed.iter().any(|failure| failure.revision == used.number)
            || assignments.iter().any(|assignment| assignment.revision == used.number)
    });

    rows.truncate(ROWS_LISTED);
    WebAppStatus {
        observed_generation: app.metadata.generation.unwrap_or_default(),
        conditions,
        revision,
        stable_revision,
        replicas,
        ready_replicas,
        replicas_per_cluster: app
            .spec
            .as_ref()
            .map_or(before.replicas_per_cluster, |spec| spec.replicas.unwrap_or(1)),
        columns: Some(Columns {
            clusters: format!("{}/{}", summary.ready, summary.clusters),
            replicas: format!("{ready_replicas}/{replicas}"),
        }),
        summary: Some(summary),
        clusters: rows,
        problems,
        assignments,
        leaving: decided.placed.layout.leaving_groups(),
        rollout: rollout.cloned(),
        awaiting: decided.desk.awaiting.clone(),
        handled: decided.desk.handled.clone(),
        decision: Some(decision),
    }
}

pub(crate) fn stalled(
    app: &Stored<WebApp>,
    before: &[Condition],
    why: &(Reason, String),
    now: Timestamp,
) -> Vec<Condition> {
    not_ready(&ConditionBuilder { before, generation: app.metadata.generation, now }, Type::Stalled, why)
}

pub(crate) fn deleting(input: &Input, app: &Stored<WebApp>, before: &WebAppStatus) -> WebAppStatus {
    let maker =
        ConditionBuilder { before: &before.conditions, generation: app.metadata.generation, now: input.now };
    let why = (Reason::Deleting, "waiting for its clusters to confirm the deletion".to_owned());
    WebAppStatus {
        observed_generation: app.metadata.generation.unwrap_or_default(),
        conditions: not_ready(&maker, Type::Reconciling, &why),
        ..before.clone()
    }
}

fn not_ready(
    maker: &ConditionBuilder,
    because: Type,
    (reason, message): &(Reason, String),
) -> Vec<Condition> {
    let message = truncate_message(message);
    vec![maker.make(Type::Ready, false, *reason, &message), maker.make(because, true, *reason, &message)]
}

/// `None` where the clusters' rows say it better.
fn of_rollout(rollout: &RolloutStatus, has_unsettled_rows: bool) -> Option<Reason> {
    match (rollout.phase, rollout.waiting_for) {
        (RolloutPhase::Complete, _) => None,
        (RolloutPhase::RolledBack, _) => Some(Reason::RolledBack),
        (RolloutPhase::Halted, _) => Some(Reason::RolloutHalted),
        (_, Some(Gate::Soak)) => Some(Reason::Soaking),
        (_, Some(Gate::Approval)) => Some(Reason::AwaitingPromotion),
        (_, Some(Gate::Resume)) => Some(Reason::Paused),
        (_, Some(Gate::Window)) => Some(Reason::WindowClosed),
        (_, Some(Gate::Hold)) => Some(Reason::ChangeHeld),
        (_, Some(Gate::Clusters | Gate::Reachability) | None) => {
            (!has_unsettled_rows).then_some(Reason::Progressing)
        }
    }
}

fn hold_up(summary: &Summary, worst: &ClusterRow) -> (Reason, String) {
    let reason = match worst.state {
        State::Failed => Reason::ClustersFailed,
        State::Unreachable => Reason::ClustersUnreachable,
        State::Pending => Reason::ClustersPending,
        State::Held => Reason::ChangeHeld,
        State::Progressing | State::Leaving | State::Ready => Reason::Progressing,
    };
    let ClusterRow { name, state, message, .. } = worst;
    let total = words::count(summary.clusters, "cluster");
    (reason, format!("Ready on {} of {total}; {name} is {state}: {message}", summary.ready))
}

fn summarise(rows: &[ClusterRow]) -> Summary {
    let mut summary = Summary::default();
    for row in rows {
        summary.clusters += i32::from(row.state != State::Leaving);
        *match row.state {
            State::Ready => &mut summary.ready,
            State::Progressing => &mut summary.progressing,
            State::Pending => &mut summary.pending,
            State::Failed => &mut summary.failed,
            State::Unreachable => &mut summary.unreachable,
            State::Held => &mut summary.held,
            State::Leaving => &mut summary.leaving,
        } += 1;
    }
    summary
}

fn problems(rows: &[ClusterRow]) -> Vec<Problem> {
    let mut groups = BTreeMap::new();
    for ClusterRow { name, state, reason, message, .. } in rows.iter().filter(|row| row.state != State::Ready)
    {
        let first =
            || Problem { state: *state, reason: reason.clone(), message: message.clone(), clusters: vec![] };
        groups.entry((state, reason)).or_insert_with(first).clusters.push(name.clone());
    }
    groups.into_values().collect()
}
