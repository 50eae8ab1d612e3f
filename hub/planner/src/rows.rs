//! Says how an app is doing on each of its clusters.

use std::{cell::LazyCell, collections::BTreeMap};

use flotilla_crds::{ClusterRow, State, WaitingFor, WebAppStatus, condition::Reason};
use flotilla_proto::{Cause, ClusterName, Phase, truncate_message};

use crate::{
    Copy, Input, Loss, Member,
    decide::Decided,
    deliver::{Order, Verdict},
    holds::Holds,
    layout::{Layout, Share},
    roll::is_only_slow,
    unknown::Blocked,
};

/// A state with its reason and message.
type Finding = (State, String, String);

fn finding(state: State, reason: Reason, message: &str) -> Finding {
    (state, reason.to_string(), message.to_owned())
}

fn reported(state: State, cause: Option<&Cause>) -> Finding {
    let unexplained = || finding(state, Reason::Progressing, "the agent gave no cause");
    cause.map_or_else(unexplained, |cause| (state, cause.reason.to_string(), cause.message.clone()))
}

/// One row a cluster, worst first.
pub(crate) fn rows(
    input: &Input,
    before: &WebAppStatus,
    decided: &Decided,
    verdicts: &BTreeMap<ClusterName, Verdict>,
) -> Vec<ClusterRow> {
    let earlier = LazyCell::new(|| inheritable(before, decided));
    let holds = Holds::of(&decided.decision);
    let placed = decided.placed.layout.clusters().map(|name| {
        let share = decided.placed.layout.assigned.get(name);
        let (revision, replicas) = (
            share.map(|s| s.revision).filter(|&number| number != Share::NO_REVISION),
            share.map_or(0, |s| s.replicas),
        );
        let plain = |found| ClusterRow { revision, replicas, ..row(name, found) };
        let absence = input.fleet.get(name).map_or(Some(Loss::Agent.explain()), Member::absence);
        let mut row = match (input.live_copy(name), absence) {
            (_, Some((reason, message))) => plain(finding(State::Unreachable, reason, message)),
            (Some(copy), _) => {
                with_counts(plain(of_live_copy(decided, name, copy, verdicts.get(name))), copy)
            }
            (None, _) => earlier.get(name).cloned().unwrap_or_else(|| {
                plain(finding(State::Pending, Reason::AwaitingAgent, "waiting for the agent to connect"))
            }),
        };
        // Whatever it runs is not what the spec asks for, so only trouble says more than its wait does.
        let is_quiet = !matches!(row.state, State::Failed | State::Unreachable);
        if let Some((reason, message)) = decided.rolled.waits.get(name).filter(|_| is_quiet) {
            (row.state, row.reason, row.message) = finding(State::Pending, *reason, message);
        }
        if let Some(&waiting_for) = decided.placed.layout.leaving.get(name) {
            (row.state, row.reason, row.message) =
                as_leaving((row.state, row.reason, row.message), waiting_for);
        }
        if let Some(until) = holds.until(input, name).filter(|_| is_quiet) {
            let held = truncate_message(&holds.describe(name, until));
            (row.state, row.reason, row.message) = match row.state {
                State::Leaving if row.reason != Reason::Removing.as_ref() => {
                    (row.state, row.reason, row.message)
                }
                State::Leaving => {
                    finding(State::Leaving, Reason::ChangeHeld, &format!("its removal is {held}"))
                }
                State::Held if !decided.rolled.waits.contains_key(name) => {
                    (row.state, row.reason, row.message)
                }
                State::Ready => finding(State::Held, Reason::Held, &held),
                _ => finding(State::Held, Reason::ChangeHeld, &format!("a change is {held}")),
            };
        }
        row
    });

    let layout = &decided.placed.layout;
    let absent = decided.placed.choice.absent.iter().filter(|(name, _)| !layout.leaving.contains_key(*name));
    let absent = absent.map(|(name, obstacle)| {
        let (reason, message) = obstacle.explain();
        row(name, finding(State::Pending, reason, &message))
    });
    let mut rows: Vec<_> = placed.chain(absent).collect();
    rows.sort_by(|a, b| {
        (a.state, a.reason.is_empty(), &a.name).cmp(&(b.state, b.reason.is_empty(), &b.name))
    });
    rows
}

fn row(name: &ClusterName, (state, reason, message): Finding) -> ClusterRow {
    ClusterRow {
        name: name.clone(),
        state,
        revision: None,
        replicas: 0,
        ready_replicas: 0,
        reason,
        message,
        addresses: Vec::new(),
    }
}

fn with_counts(mut row: ClusterRow, copy: &Copy) -> ClusterRow {
    if copy.runs() && row.revision.is_some() {
        row.replicas = copy.scaled_to().unwrap_or(row.replicas);
        row.ready_replicas = copy.ready().min(row.replicas);
        row.addresses.clone_from(&copy.health.addresses);
    }
    row
}

/// The last rows of the clusters that are still asked for the same as then.
fn inheritable(before: &WebAppStatus, decided: &Decided) -> BTreeMap<ClusterName, ClusterRow> {
    let (then, now) = (Layout::of(before), &decided.placed.layout);
    let content = before.decision.as_ref().and_then(|decision| decision.content);
    // With the same shares, only a label or a Secret can have changed the content, and perhaps for anyone.
    let is_in_doubt = content != decided.decision.content && then.assigned == now.assigned;
    let is_same = |row: &ClusterRow| {
        then.assigned.get(&row.name) == now.assigned.get(&row.name)
            && (row.state != State::Leaving || now.leaving.contains_key(&row.name))
    };
    before
        .all_rows()
        .into_iter()
        .filter(|row| !is_in_doubt && is_same(row))
        .map(|row| (row.name.clone(), row))
        .collect()
}

fn of_live_copy(decided: &Decided, name: &ClusterName, copy: &Copy, verdict: Option<&Verdict>) -> Finding {
    match verdict {
        None if let Some(error) = decided.unrendered.get(name) => {
            finding(State::Failed, Reason::RenderFailed, &truncate_message(error))
        }
        None => finding(
            State::Pending,
            Reason::RevisionMissing,
            "its revision is gone, so it is left as it runs until a rollout reaches it",
        ),
        Some(Verdict::InStep) => match copy.health.phase {
            Phase::Done if copy.health.cause.is_some() => reported(State::Ready, copy.health.cause.as_ref()),
            Phase::Done => (State::Ready, String::new(), String::new()),
            Phase::Failed
                if copy.health.cause.as_ref().is_some_and(is_only_slow)
                    && decided.rolled.in_time.contains(name) =>
            {
                reported(State::Progressing, copy.health.cause.as_ref())
            }
            Phase::Working => reported(State::Progressing, copy.health.cause.as_ref()),
            Phase::Failed => reported(State::Failed, copy.health.cause.as_ref()),
        },
        Some(Verdict::Withheld) if decided.decision.unknown.contains_key(name) => {
            finding(State::Failed, Reason::HubBehindFleet, "it holds a copy that this hub does not know")
        }
        Some(Verdict::Withheld) if decided.blocked != Blocked::TheirClusters => finding(
            State::Pending,
            Reason::HubBehindFleet,
            "nothing is sent while the hub is behind its fleet",
        ),
        Some(Verdict::Withheld) if decided.orders.get(name) == Some(&Order::Remove) && copy.runs() => {
            finding(
                State::Leaving,
                Reason::AwaitingReplacement,
                "it keeps running while no other copy serves",
            )
        }
        Some(Verdict::Lacks(capability)) => {
            let fix = if capability == "v1/Secret" {
                "set acceptSecrets in its chart"
            } else {
                "upgrade the agent"
            };
            let message = format!("it keeps what it runs, because its agent lacks {capability}; {fix}");
            finding(State::Pending, Reason::AgentTooOld, &message)
        }
        Some(Verdict::Sent) if copy.refused().is_some() => reported(State::Failed, copy.refused()),
        Some(_) => finding(State::Progressing, Reason::Sending, "the instruction is on its way to the agent"),
    }
}

/// A leaving cluster says what it waits for, unless something stands in the way of its removal.
fn as_leaving((state, reason, message): Finding, waiting_for: WaitingFor) -> Finding {
    let (why, words) = match waiting_for {
        WaitingFor::Approval => (Reason::AwaitingApproval, "it keeps running until its removal is approved"),
        WaitingFor::Replacement => {
            (Reason::AwaitingReplacement, "it keeps running until another cluster takes over")
        }
        WaitingFor::Removal if matches!(state, State::Failed | State::Unreachable | State::Leaving) => {
            return (State::Leaving, reason, message);
        }
        WaitingFor::Removal => (Reason::Removing, "the children are being deleted"),
    };
    finding(State::Leaving, why, words)
}
