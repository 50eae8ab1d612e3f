//! Says how an app is doing on each of its clusters.

use std::{cell::LazyCell, collections::BTreeMap};

use flotilla_crds::{ClusterRow, State, WaitingFor, WebAppStatus, condition::Reason};
use flotilla_proto::{Cause, ClusterName, Phase};

use crate::{Copy, Input, Link, Loss, Standing, decide::Decided, deliver::Verdict};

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
    let earlier = LazyCell::new(|| -> BTreeMap<_, _> {
        before.all_rows().into_iter().map(|row| (row.name.clone(), row)).collect()
    });
    let placed = decided.layout.clusters().map(|name| {
        let share = decided.layout.assigned.get(name);
        let (revision, replicas) = (share.map(|s| s.revision), share.map_or(0, |s| s.replicas));
        let copy = input.live_copy(name);
        let mut ready_replicas = copy.filter(|copy| copy.runs()).map_or(0, |copy| copy.health.ready_replicas);

        let link = input.fleet.get(name).map_or(Link::Lost(Loss::Agent), |member| member.link);
        let mut found = match (copy, link) {
            (Some(copy), _) => of_live_copy(decided, name, copy, verdicts.get(name)),
            (None, Link::Lost(loss)) => finding(State::Unreachable, loss.explain().0, loss.explain().1),
            (None, _) => {
                match earlier.get(name).filter(|row| (row.revision, row.replicas) == (revision, replicas)) {
                    Some(row) if row.state != State::Leaving || decided.layout.leaving.contains_key(name) => {
                        ready_replicas = row.ready_replicas.unsigned_abs();
                        (row.state, row.reason.clone(), row.message.clone())
                    }
                    _ => finding(State::Pending, Reason::AwaitingAgent, "waiting for the agent to connect"),
                }
            }
        };
        if let Some(&waiting_for) = decided.layout.leaving.get(name) {
            found = as_leaving(found, waiting_for);
        }
        let (state, reason, message) = found;
        let ready_replicas = i32::try_from(ready_replicas).map_or(replicas, |ready| ready.min(replicas));
        ClusterRow { name: name.clone(), state, revision, replicas, ready_replicas, reason, message }
    });

    let absent = decided.absent.iter().filter(|name| decided.layout.clusters().all(|placed| placed != *name));
    let mut rows: Vec<_> = placed.chain(absent.map(|name| of_absent(input, name))).collect();
    rows.sort_by(|a, b| (a.state, &a.name).cmp(&(b.state, &b.name)));
    rows
}

fn of_live_copy(decided: &Decided, name: &ClusterName, copy: &Copy, verdict: Option<&Verdict>) -> Finding {
    let refusal =
        copy.refusal.as_ref().filter(|refusal| copy.sent.is_some_and(|sent| sent.stamp == refusal.stamp));
    match verdict {
        None => {
            finding(State::Pending, Reason::RevisionMissing, "its revision is gone, so it is left as it runs")
        }
        Some(Verdict::InStep) => match copy.health.phase {
            Phase::Done => (State::Ready, String::new(), String::new()),
            Phase::Working => reported(State::Progressing, copy.health.cause.as_ref()),
            Phase::Failed => reported(State::Failed, copy.health.cause.as_ref()),
        },
        Some(Verdict::Withheld) if decided.decision.unknown.contains_key(name) => {
            finding(State::Failed, Reason::HubBehindFleet, "it holds a copy that this hub does not know")
        }
        Some(Verdict::Withheld) if !decided.decision.unknown.is_empty() => finding(
            State::Pending,
            Reason::HubBehindFleet,
            "nothing is sent while the hub is behind its fleet",
        ),
        Some(Verdict::Lacks(capability)) => {
            let message =
                format!("it keeps what it runs, because its agent lacks {capability}; upgrade the agent");
            finding(State::Pending, Reason::AgentTooOld, &message)
        }
        Some(Verdict::Sent) if refusal.is_some() => {
            reported(State::Failed, refusal.map(|refusal| &refusal.cause))
        }
        Some(_) => finding(State::Progressing, Reason::Sending, "the instruction is on its way to the agent"),
    }
}

/// A leaving cluster says what it waits for, unless something stands in the way of its removal.
fn as_leaving((state, reason, message): Finding, waiting_for: WaitingFor) -> Finding {
    let (why, words) = match waiting_for {
        WaitingFor::Placement => {
            (Reason::AwaitingPlacement, "it keeps running until the placement matches a cluster")
        }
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

fn of_absent(input: &Input, name: &ClusterName) -> ClusterRow {
    let (reason, message) = match input.fleet.get(name).map(|member| &member.standing) {
        None => (Reason::UnknownCluster, "no MemberCluster has this name; mend spec.placement, or invite it"),
        Some(Standing::Unreadable) => (Reason::InvalidSpec, "the hub cannot read its MemberCluster"),
        Some(Standing::Joined { .. }) => Loss::Approval.explain(),
        Some(Standing::Invited) => (Reason::NotJoined, "it is invited, but its agent has not enrolled"),
    };
    let (state, reason, message) = finding(State::Pending, reason, message);
    ClusterRow { name: name.clone(), state, revision: None, replicas: 0, ready_replicas: 0, reason, message }
}
