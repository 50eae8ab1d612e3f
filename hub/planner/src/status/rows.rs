//! The rows of `status.clusters`, which say how an app is doing on each of its clusters.

use std::cell::LazyCell;

use flotilla_crds::{ClusterRow, State, condition::Reason};
use flotilla_proto::{AgentReason, AutoscalerStatus, Cause, ClusterName, Phase, truncate_message};

use super::{images, notes};
use crate::{
    decision::{DesiredSlot, NextDecision},
    delivery::{SyncState, SyncStates},
    model::{
        AppCopy, ClusterMap, Explanation, Holds, MemberState, RemovalState, Restriction, Share,
        UnreachableCause, is_only_slow,
    },
    render::explain_missing_capability,
};

/// Returns one row for each cluster, worst first.
pub(super) fn build(next: &NextDecision, sync_states: &SyncStates) -> Vec<ClusterRow> {
    let (input, assignments, holds) = (next.context.input, &next.assignments, Holds::of(&next.decision));
    let previous_rows = LazyCell::new(|| still_valid_rows(next));
    let mut rows = Vec::with_capacity(assignments.shares.len());
    for cluster in assignments.clusters() {
        let mut row = blank_row(cluster, assignments.shares.get(cluster));
        let why_unavailable = input
            .member(cluster)
            .map_or_else(|| Some(UnreachableCause::Agent.explain()), MemberState::why_unavailable);
        if let Some(Explanation { reason, message }) = why_unavailable {
            set(&mut row, State::Unreachable, reason, message);
        } else if let Some(copy) = input.live_copy(cluster) {
            describe_copy(&mut row, next, copy, sync_states.get(cluster));
            add_counts(&mut row, copy);
            row.notes = notes::of_copy(copy);
        } else if let Some(previous) = previous_rows.get(cluster) {
            row = previous.clone();
        } else {
            set(&mut row, State::Pending, Reason::AwaitingAgent, "waiting for the agent to connect");
        }

        // A wait, a removal or a hold matters more than the health of the current copy, unless that is in trouble.
        let is_in_trouble = matches!(row.state, State::Failed | State::Unreachable);
        let wait = next.rollout.waits.get(cluster).filter(|_| !is_in_trouble);
        if let Some(wait) = wait {
            set(&mut row, State::Pending, wait.reason, &wait.message);
        }
        // A hook or a check speaks only for a cluster that has nothing else wrong with it.
        let is_otherwise_fine =
            wait.map_or(row.state == State::Ready, |wait| wait.reason == Reason::HookFailed);
        if let Some((state, why)) = next.rollout.gate_states.get(cluster).filter(|_| is_otherwise_fine) {
            set(&mut row, *state, why.reason, truncate_message(&why.message));
        }
        describe_removal(&mut row, next);
        if let Some(until) = holds.active_until(input, cluster).filter(|_| !is_in_trouble) {
            describe_hold(&mut row, &truncate_message(&holds.describe(cluster, until)));
        }
        row.image = images::on_cluster(next, cluster);
        rows.push(row);
    }

    for (cluster, exclusion) in
        next.placement.selection.excluded.iter().filter(|(cluster, _)| !assignments.is_leaving(cluster))
    {
        let (mut row, why) = (blank_row(cluster, None), exclusion.explain());
        set(&mut row, State::Pending, why.reason, why.message);
        rows.push(row);
    }
    if let Some(why) = &next.quota.holds_size {
        for cluster in
            next.placement.selection.over_quota.iter().filter(|cluster| !assignments.is_leaving(cluster))
        {
            let mut row = blank_row(cluster, None);
            set(&mut row, State::Pending, why.reason, &why.message);
            rows.push(row);
        }
    }
    let rank =
        |row: &ClusterRow| (row.state, row.reason.is_empty(), !row.scaling_limited, row.notes.is_empty());
    rows.sort_by(|a, b| (rank(a), &a.name).cmp(&(rank(b), &b.name)));
    rows
}

fn blank_row(cluster: &ClusterName, share: Option<&Share>) -> ClusterRow {
    ClusterRow {
        revision: share.map(|share| share.revision).filter(|&revision| revision != Share::NO_REVISION),
        replicas: share.map_or(0, |share| share.replicas),
        ..ClusterRow::blank(cluster)
    }
}

fn set(row: &mut ClusterRow, state: State, reason: Reason, message: impl Into<String>) {
    (row.state, row.reason, row.message) = (state, reason.to_string(), message.into());
}

fn set_from_agent(row: &mut ClusterRow, state: State, cause: Option<&Cause>) {
    match cause {
        Some(cause) => {
            (row.state, row.reason, row.message) = (state, cause.reason.to_string(), cause.message.clone())
        }
        None if state == State::Ready => row.state = state,
        None => set(row, state, Reason::Progressing, "the agent gave no cause"),
    }
}

fn add_counts(row: &mut ClusterRow, copy: &AppCopy) {
    if copy.runs() && row.revision.is_some() {
        row.replicas = copy.scaled_to().unwrap_or(row.replicas);
        row.ready_replicas = copy.ready_replicas().min(row.replicas);
        row.scaling_limited = copy.health().autoscaler.is_some_and(AutoscalerStatus::is_at_bound);
        row.addresses.clone_from(&copy.health().addresses);
    }
}

/// Returns the previous rows of the clusters whose share has not changed. A reconnecting cluster goes on showing its row.
fn still_valid_rows(next: &NextDecision) -> ClusterMap<ClusterRow> {
    let (status, previous, current) = (next.context.previous, &next.previous, &next.assignments);
    // If the content has changed and the shares have not, a label or a Secret did it, which may affect any cluster.
    let previous_content = status.decision.as_ref().and_then(|decision| decision.content);
    if previous_content != next.decision.content && !next.has_new_shares() {
        return ClusterMap::default();
    }
    let is_valid = |row: &ClusterRow| {
        previous.shares.get(&row.name) == current.shares.get(&row.name)
            && (row.state != State::Leaving || current.is_leaving(&row.name))
    };
    status.all_rows().into_iter().filter(is_valid).map(|row| (row.name.clone(), row)).collect()
}

fn describe_copy(row: &mut ClusterRow, next: &NextDecision, copy: &AppCopy, sync_state: Option<&SyncState>) {
    let (cluster, cause) = (&row.name, copy.health().cause.as_ref());
    let is_unknown = next.decision.unknown.contains_key(cluster);
    let sync_state = match sync_state {
        _ if next.desired.get(cluster) == Some(&DesiredSlot::TasksOnly)
            && !is_unknown
            && copy.refusal_cause().is_none() =>
        {
            None
        }
        Some(state) if changes_only_tasks(state, copy) => Some(&SyncState::InSync),
        other => other,
    };
    match sync_state {
        None if let Some(error) = next.render_errors.get(cluster) => {
            set(row, State::Failed, Reason::RenderFailed, truncate_message(error))
        }
        None => {
            let message = "its revision is gone, so it is left as it runs until a rollout reaches it";
            set(row, State::Pending, Reason::RevisionMissing, message)
        }
        Some(SyncState::InSync) => {
            let state = match copy.health().phase {
                // The revision is not at fault, so the agent says Done and nothing is rolled back.
                Phase::Done if copy.reason() == Some(AgentReason::BudgetsOverlap) => State::Failed,
                Phase::Done => State::Ready,
                Phase::Working => State::Progressing,
                Phase::Failed
                    if cause.is_some_and(is_only_slow) && next.rollout.within_deadline.contains(cluster) =>
                {
                    State::Progressing
                }
                Phase::Failed => State::Failed,
            };
            set_from_agent(row, state, cause)
        }
        Some(SyncState::Withheld) if is_unknown => {
            set(row, State::Failed, Reason::HubBehindFleet, "it holds a copy that this hub does not know")
        }
        Some(SyncState::Withheld) if next.restriction != Restriction::UnknownCopiesOnly => set(
            row,
            State::Pending,
            Reason::HubBehindFleet,
            "nothing is sent while the hub is behind its fleet",
        ),
        Some(SyncState::Withheld)
            if next.desired.get(cluster) == Some(&DesiredSlot::Remove) && copy.runs() =>
        {
            set(
                row,
                State::Leaving,
                Reason::AwaitingReplacement,
                "it keeps running while no other copy serves",
            )
        }
        Some(SyncState::MissingCapability(capability)) => {
            let Explanation { reason, message } = explain_missing_capability(capability);
            set(row, State::Pending, reason, format!("it keeps what it runs, because {message}"))
        }
        Some(SyncState::InFlight) if copy.refusal_cause().is_some() => {
            set_from_agent(row, State::Failed, copy.refusal_cause())
        }
        Some(_) => {
            set(row, State::Progressing, Reason::Sending, "the instruction is on its way to the agent")
        }
    }
}

/// Returns whether the instruction that is on its way leaves the children and the hold as they are.
fn changes_only_tasks(sync_state: &SyncState, copy: &AppCopy) -> bool {
    let sent = match sync_state {
        SyncState::Send(instruction) => instruction.applied_to(copy.slot()),
        SyncState::InFlight if copy.refusal_cause().is_none() => copy.in_flight(),
        _ => None,
    };
    sent.zip(copy.slot()).is_some_and(|(sent, slot)| {
        sent.tasks != slot.tasks && (sent.intent, sent.held_until) == (slot.intent, slot.held_until)
    })
}

/// A leaving cluster's row says what the removal waits for, or keeps the reason why it cannot be carried out.
fn describe_removal(row: &mut ClusterRow, next: &NextDecision) {
    let (reason, message) = match next.assignments.removal_state(&row.name) {
        RemovalState::AwaitingDns => {
            return set(row, State::Leaving, Reason::AwaitingDns, next.dns.explain_wait(&row.name));
        }
        RemovalState::Staying | RemovalState::Removed => return,
        RemovalState::AwaitingApproval => {
            (Reason::AwaitingApproval, "it keeps running until its removal is approved")
        }
        RemovalState::AwaitingReplacement => {
            (Reason::AwaitingReplacement, "it keeps running until another cluster takes over")
        }
        RemovalState::Removing
            if matches!(row.state, State::Failed | State::Unreachable | State::Leaving) =>
        {
            return row.state = State::Leaving;
        }
        RemovalState::Removing => (Reason::Removing, "the children are being deleted"),
    };
    set(row, State::Leaving, reason, message);
}

/// `held` reads like "held until 12:00".
fn describe_hold(row: &mut ClusterRow, held: &str) {
    match row.state {
        State::Leaving if row.reason == Reason::Removing.as_ref() => {
            set(row, State::Leaving, Reason::ChangeHeld, format!("its removal is {held}"))
        }
        // A row is already Held only if it was carried over from the previous status.
        State::Leaving | State::Held => {}
        State::Ready => set(row, State::Held, Reason::Held, held),
        _ => set(row, State::Held, Reason::ChangeHeld, format!("a change is {held}")),
    }
}
