//! Builds a WebApp's status, and plans its write.

use std::collections::BTreeMap;

use flotilla_crds::{
    ClusterRow, Columns, Problem, State, Stored, Summary, UnreadableStatus, WebApp, WebAppStatus,
    condition::Reason,
};

use super::{
    conditions::{self, ReadyCondition},
    events, ignored_edits, images, notes, rollout_events, rows,
};
use crate::{
    decision::{AppContext, NextDecision},
    delivery::SyncStates,
    model::{
        AppPlan, DeferrableWrite, Event, Explanation, ReconcileInput, RequiredWrite, StatusPriority,
        StatusUpdate,
    },
};

/// A status write slows down with each row, so further clusters are only named, in groups.
const MAX_ROWS: usize = 100;

/// Adds the status write to a plan, if the status changes. It is a required write if the decision changes.
///
/// Returns how many clusters are in each state.
pub(crate) fn plan_write(next: &NextDecision, sync_states: &SyncStates, plan: &mut AppPlan) -> Summary {
    let AppContext { input, previous, .. } = next.context;
    let mut status = Box::new(previous.clone());
    next.write_to(&mut status);
    let has_decided = *status != *previous;
    write_observations(next, sync_states, &mut status);
    let summary = status.summary.clone().unwrap_or_default();

    let events = || {
        let image = next.context.spec.ok().map(|valid| valid.spec.image.as_str());
        let mut events = rollout_events::for_app(previous, &status, image);
        events.extend(events::for_app(previous, &status, input.availability.is_outage));
        events.extend(ignored_edits(next));
        events.extend(
            next.placement
                .refused_rebalance
                .clone()
                .map(|why| Event::warning(why.reason.as_ref(), why.message)),
        );
        events
    };
    if has_decided {
        let previous_stamp = previous.decision.as_ref().map(|decision| decision.stamp);
        let new_stamp = Some(next.decision.stamp).filter(|&stamp| Some(stamp) != previous_stamp);
        plan.events.extend(events());
        plan.required_writes.push(RequiredWrite::CommitDecision { status, new_stamp });
    } else if *status != *previous {
        let (priority, events) = (StatusPriority::of_app(previous, &status), events());
        plan.deferrable_writes.push(DeferrableWrite::UpdateStatus(StatusUpdate { status, priority, events }));
    }
    summary
}

/// Writes the parts of the status that follow the agents' reports. No instruction may depend on these being stored.
fn write_observations(next: &NextDecision, sync_states: &SyncStates, status: &mut WebAppStatus) {
    let rows = rows::build(next, sync_states);
    status.conditions = conditions::build(next, &rows, &summarise(&rows));
    write_rows(rows, status);
    if let Ok(spec) = &next.context.app.spec {
        status.replicas_per_cluster = spec.replicas.unwrap_or(1);
    }
    if let Ok(valid) = next.context.spec {
        status.from_policies.clone_from(&valid.effective.fields);
    }
    status.cron_jobs.clone_from(&next.cron_jobs.rows);

    status.dns = next.dns.status.clone().map(Box::new);
    status.check_run.clone_from(&next.check_run);
    status.rollout.clone_from(&next.rollout.status);
    if let Some(decision) = &mut status.decision {
        decision.arriving = next.assignments.arriving.iter().cloned().collect();
        if let Some(progress) = &mut decision.releases.progress {
            progress.unready.clone_from(&next.rollout.unready);
        }
    }
}

/// Writes the rows, which must be sorted worst first, and all that sums them up.
pub(super) fn write_rows(mut rows: Vec<ClusterRow>, status: &mut WebAppStatus) {
    let summary = summarise(&rows);
    let staying = rows.iter().filter(|row| row.state != State::Leaving);
    status.replicas = staying.map(|row| i64::from(row.replicas)).sum();
    status.ready_replicas = rows.iter().map(|row| i64::from(row.ready_replicas)).sum();
    status.columns = Some(Columns {
        clusters: format!("{}/{}", summary.ready, summary.clusters),
        replicas: format!("{}/{}", status.ready_replicas, status.replicas),
        image: images::column(&rows),
    });
    status.summary = Some(summary);
    status.problems = group_problems(&rows);
    status.more_images = images::group(rows.get(MAX_ROWS..).unwrap_or_default());
    rows.truncate(MAX_ROWS);
    rows.shrink_to_fit();
    notes::limit(&mut rows);
    status.clusters = rows;
}

/// Plans for an app whose status cannot be read: it only says so in the conditions.
pub(crate) fn report_unreadable(
    input: &ReconcileInput,
    app: &Stored<WebApp>,
    unreadable: &UnreadableStatus,
) -> AppPlan {
    let why = Explanation::new(Reason::InvalidStatus, format!("the hub cannot read {}", unreadable.error));
    let conditions = ReadyCondition::Stalled(why).into_conditions(&conditions::builder(
        input,
        app,
        &unreadable.conditions,
    ));
    let write = (conditions != unreadable.conditions).then_some(DeferrableWrite::SetConditions(conditions));
    AppPlan { deferrable_writes: Vec::from_iter(write), ..AppPlan::default() }
}

fn summarise(rows: &[ClusterRow]) -> Summary {
    let mut summary = Summary::default();
    for row in rows {
        summary.clusters += i32::from(row.state != State::Leaving);
        match row.state {
            State::Ready => summary.ready += 1,
            State::Progressing => summary.progressing += 1,
            State::Pending => summary.pending += 1,
            State::Failed => summary.failed += 1,
            State::Unreachable => summary.unreachable += 1,
            State::Held => summary.held += 1,
            State::Leaving => summary.leaving += 1,
        }
    }
    summary
}

/// Groups the clusters that are not Ready by state and reason. Each group takes its first cluster's message.
fn group_problems(rows: &[ClusterRow]) -> Vec<Problem> {
    let mut groups = BTreeMap::new();
    for ClusterRow { name, state, reason, message, .. } in rows.iter().filter(|row| row.state != State::Ready)
    {
        let new_group =
            || Problem { state: *state, reason: reason.clone(), message: message.clone(), clusters: vec![] };
        // Clusters that wait for different stages must not share a message, which names the stage.
        let stage = (reason == Reason::AwaitingStage.as_ref()).then_some(message);
        groups.entry((state, reason, stage)).or_insert_with(new_group).clusters.push(name.clone());
    }
    groups.into_values().collect()
}
