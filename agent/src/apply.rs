//! One pass over one app: record what the hub asked for, then make the member match the record.

use std::time::Duration;

use flotilla_daemon::{api, queue::Next};
use flotilla_proto::{AgentReason, AppId, Cause, Intent, Refusal, Slot, annotation::HOLD_UNTIL};
use tracing::{debug, info, warn};

use crate::{
    app::{Answer, Write},
    child::{ChildId, Kind},
    member::{Member, failed},
    old_copies,
    ownership::is_our_entry,
    record::{self, Record},
    seen::Seen,
};

/// The record has changed under the pass, so the next one starts from the new record.
const START_OVER: Next = Next::After(Duration::ZERO);

pub async fn pass(member: &impl Member, id: &AppId) -> Next {
    // A pass that only repeats a refused write need not read the record each time.
    member.ledger(|ledger| {
        let app = ledger.app(id);
        app.record_is_confirmed &=
            app.failure.as_ref().is_some_and(|cause| cause.reason != AgentReason::ApiError);
    });
    // An instruction that cannot be recorded must not stop the repair of what was.
    let recorded = take_instruction(member, id).await;
    let outcome = converge(member, id).await;

    let failure = outcome.as_ref().err();
    let before = member.ledger(|ledger| {
        ledger.passed(id);
        std::mem::replace(&mut ledger.app(id).failure, failure.cloned())
    });
    if let Some(Cause { reason, message, .. }) = failure.filter(|cause| before.as_ref() != Some(cause)) {
        warn!(app = %id, %reason, error = message, "cannot finish an app; trying again");
    }
    outcome.ok().filter(|_| recorded).unwrap_or(Next::Retry)
}

/// False if it is to be tried again.
async fn take_instruction(member: &impl Member, id: &AppId) -> bool {
    let (instruction, in_doubt) = member.ledger(|ledger| {
        let app = ledger.app(id);
        (app.inbox.clone(), app.record_in_doubt)
    });
    let attempt = async {
        if in_doubt {
            record::reload(member, id).await?;
        }
        let Some(instruction) = &instruction else { return Ok(None) };
        match member.ledger(|ledger| ledger.app(id).answer(instruction, member.fleet())) {
            Answer::Record(record) => {
                info!(app = %id, stamp = %instruction.stamp, action = ?instruction.action, "taking an instruction");
                record::save(member, id, Some(record)).await.map(|()| None)
            }
            Answer::Mismatch => {
                info!(app = %id, stamp = %instruction.stamp, "dropped an instruction, because the slot has moved on");
                Ok(None)
            }
            Answer::Refuse(cause) => Ok(Some(cause)),
        }
    };
    let outcome = attempt.await.map_err(|error| failed("record the instruction", &error));
    let settled = outcome.is_ok();
    let cause = outcome.unwrap_or_else(Some);
    cause.iter().for_each(|cause| warn!(app = %id, error = cause.message, "cannot take an instruction"));

    member.ledger(|ledger| {
        let app = ledger.app(id);
        // A later instruction may have come in the meantime.
        if let Some(instruction) = instruction.filter(|taken| app.inbox.as_ref() == Some(taken)) {
            app.refusal = cause.map(|cause| Refusal { stamp: instruction.stamp, cause });
            app.inbox.take_if(|_| settled);
        }
    });
    settled
}

async fn converge(member: &impl Member, id: &AppId) -> Result<Next, Cause> {
    if member.ledger(|ledger| !ledger.is_whole() || ledger.is_standing_by()) {
        return Ok(Next::Rest);
    }
    let Some(record) = member.ledger(|ledger| ledger.app(id).record.clone()) else {
        // Children with no record may be another agent's, whose app this one has not heard of.
        let has_children = member.ledger(|ledger| ledger.app(id).has_leftovers());
        return Ok(if has_children && !is_current(member, id).await? { START_OVER } else { Next::Rest });
    };
    let now = || member.now().1;
    let (held_for, malformed) = member.ledger(|ledger| {
        let app = ledger.app(id);
        (app.check_hold(now()), app.seen.values().find_map(|seen| seen.hold.clone()?.err()))
    });
    if let Some(text) = malformed {
        warn!(app = %id, text, "{HOLD_UNTIL} holds nothing, because it is not a time such as 2027-01-05T12:00:00Z");
    }
    if let Some(left) = held_for {
        member.wake_after(id, left);
        return Ok(diagnose(member, id).await);
    }

    let save = async |record| {
        record::save(member, id, record).await.map_err(|error| failed("update the record", &error))
    };
    let time_left =
        record.time_left(now()).filter(|_| !member.ledger(|ledger| ledger.app(id).has_leftovers()));
    match (&record.children, time_left) {
        (Some(_), _) => run(member, id).await,
        (None, _) if member.ledger(|ledger| ledger.app(id).may_be_overtaken()) => Ok(Next::Retry),
        (None, Some(left)) if !left.is_zero() => Ok(Next::After(left)),
        (None, Some(_)) => save(None).await.map(|()| Next::Rest),
        (None, None) => {
            if !clear(member, id, record.slot.intent == Intent::Release).await? {
                return Ok(Next::Retry);
            }
            info!(app = %id, "no child is left");
            let finished = Record { finished: Some(now()), ..record };
            let next = finished.time_left(now()).map_or(Next::Rest, Next::After);
            save(Some(finished)).await.map(|()| next)
        }
    }
}

fn held_slot(member: &impl Member, id: &AppId) -> Option<Slot> {
    member.ledger(|ledger| ledger.app(id).slot())
}

async fn is_current(member: &impl Member, id: &AppId) -> Result<bool, Cause> {
    record::is_current(member, id).await.map_err(|error| failed("read the record", &error))
}

async fn run(member: &impl Member, id: &AppId) -> Result<Next, Cause> {
    let (slot, mut written) = (held_slot(member, id), Ok(()));
    let writes = member.ledger(|ledger| ledger.app(id).start_writing());
    if let Some(first) = writes.first() {
        if writes.iter().all(|write| write.is_repair)
            && let Err(wait) = member.ledger(|ledger| ledger.app(id).take_repair_turn(member.now().0))
        {
            member.wake_after(id, wait);
            let by = first
                .over
                .as_ref()
                .and_then(|seen| seen.last_edit.as_deref())
                .unwrap_or("it or a field was deleted");
            return Err(Cause::new(
                AgentReason::Fight,
                format!("{} keeps being undone; last, {by}", first.child),
            ));
        }
        if !is_current(member, id).await? {
            return Ok(START_OVER);
        }
        member.admit_namespace(&id.namespace).await?;
        written = write_all(member, id, &writes).await;
        if held_slot(member, id) != slot {
            return Ok(START_OVER);
        }
    }
    // A write may have failed for want of the room that old copies take up.
    if !prune_old_copies(member, id).await {
        return Ok(START_OVER);
    }
    written?;
    let prunes = member.ledger(|ledger| ledger.app(id).prunes());
    if !prune(member, id, prunes).await? {
        return Ok(START_OVER);
    }
    // One write can make another due, as making a Deployment does for handing its count to an autoscaler.
    if !writes.is_empty() && !member.ledger(|ledger| ledger.app(id).lost_a_child) {
        return Ok(Next::After(Duration::ZERO));
    }
    Ok(diagnose(member, id).await)
}

/// False if the record has changed, and nothing was deleted.
async fn prune(member: &impl Member, id: &AppId, children: Vec<(ChildId, Seen)>) -> Result<bool, Cause> {
    if !children.is_empty() && !is_current(member, id).await? {
        return Ok(false);
    }
    for (child, seen) in children {
        delete(member, id, &child, seen.uid).await?;
        member.ledger(|ledger| ledger.app(id).seen.remove(&child));
    }
    Ok(true)
}

/// Deletes the ConfigMap and Secret copies that nothing uses, without waiting for a rollout that may never end. An
/// error here says nothing about the app's health. False if the record has changed.
async fn prune_old_copies(member: &impl Member, id: &AppId) -> bool {
    let due = member.ledger(|ledger| {
        let app = ledger.app(id);
        let (mut copies, users) = app.old_copies();
        // Once the rollout has ended they all go, with no need to look.
        if !app.prunes().is_empty() {
            copies.clear();
        }
        let names = copies.iter().map(|(child, _)| child.clone()).collect();
        Some((app.old_copy_checks.next_check(names, &users, member.now().0)?, copies, users))
    });
    let Some((wait, mut copies, users)) = due else { return true };
    if !wait.is_zero() {
        member.wake_after(id, wait);
        return true;
    }
    let children: Vec<_> = users.iter().map(|(child, _)| child.clone()).collect();
    let outcome = match member.read_with_replica_sets(id, &children).await {
        Ok(Some(objects)) => {
            let in_use = old_copies::names_in_use(&objects);
            copies.retain(|(child, _)| !in_use.contains(child.name.as_str()));
            prune(member, id, copies).await
        }
        Ok(None) => Ok(true),
        // Trying again would not help: the chart of an earlier release does not give this right.
        Err(error) if api::code(&error) == Some(403) => {
            warn!(app = %id, error = api::cause(&error), "old copies stay until the rollout ends; upgrade the agent's chart");
            Ok(true)
        }
        Err(error) => Err(failed("read the ReplicaSets", &error)),
    };
    let now = member.now().0;
    match &outcome {
        Ok(true) => member.ledger(|ledger| ledger.app(id).old_copy_checks.checked(users, now)),
        Ok(false) => {}
        Err(cause) => {
            warn!(app = %id, error = cause.message, "cannot prune old copies; trying again");
            member.wake_after(id, member.ledger(|ledger| ledger.app(id).old_copy_checks.failed(now)));
        }
    }
    outcome.unwrap_or(true)
}

/// Goes on past a failure wherever the rest does not depend on it, and gives the first. Stops if the record changes.
async fn write_all(member: &impl Member, id: &AppId, writes: &[Write]) -> Result<(), Cause> {
    let slot = held_slot(member, id);
    let mut children = member.ledger(|ledger| ledger.app(id).children(id, member.fleet()))?;
    let (mut first_failure, mut lacks_workload) = (None, false);
    for write in writes.iter().take_while(|_| held_slot(member, id) == slot) {
        // The rest refer to the Deployment and the Services by name, which may be someone else's.
        if lacks_workload && write.child.kind > Kind::Deployment {
            break;
        }
        let Some(child) = children.extract_if(.., |child| child.id == write.child).next() else { continue };
        for (holder, seen) in member.ledger(|ledger| ledger.app(id).in_the_way_of(&child.object)) {
            delete(member, id, &holder, seen.uid).await?;
        }
        if let Err(cause) = member.write_child(id, child, write).await {
            lacks_workload |= write.child.kind <= Kind::Deployment;
            first_failure.get_or_insert(cause);
            if write.child.kind.is_needed_by_pods() {
                break;
            }
        }
    }
    first_failure.map_or(Ok(()), Err)
}

/// Deletes or releases all children, dependents first. True once a live list finds none. An object that only
/// copied their labels is not one of them.
async fn clear(member: &impl Member, app: &AppId, keep_running: bool) -> Result<bool, Cause> {
    let mut found_none = true;
    for kind in member.kinds().rev() {
        let listed = api::found(member.list_children(app, kind).await)
            .map_err(|error| failed("list the children", &error))?;
        let ours: Vec<_> = listed
            .into_iter()
            .flatten()
            .filter(|object| object.managed_fields.iter().flatten().any(is_our_entry))
            .collect();
        // They may belong to an app that another agent has since been told to run again.
        if !ours.is_empty()
            && !record::is_current_now(member, app)
                .await
                .map_err(|error| failed("read the record", &error))?
        {
            return Ok(false);
        }
        for object in ours {
            found_none = false;
            let child = ChildId { kind, name: object.name.clone().unwrap_or_default() };
            if keep_running {
                let released = api::found(member.release_child(app, &child, object).await);
                released.map_err(|error| failed(&format!("release {child}"), &error))?;
                info!(%app, %child, "released a child");
            } else if object.deletion_timestamp.is_none() {
                delete(member, app, &child, object.uid).await?;
            }
        }
    }
    Ok(found_none)
}

async fn delete(
    member: &impl Member,
    app: &AppId,
    child: &ChildId,
    uid: Option<String>,
) -> Result<(), Cause> {
    api::found(member.delete_child(app, child, uid).await)
        .map_err(|error| failed(&format!("delete {child}"), &error))?;
    info!(%app, %child, "deleted a child");
    Ok(())
}

/// Pods are not watched, so those of an app that is not ready are read from time to time.
async fn diagnose(member: &impl Member, id: &AppId) -> Next {
    let due = || member.ledger(|ledger| ledger.app(id).next_diagnosis(member.now().0));
    if let Some((_, replica_set)) = due().filter(|(wait, _)| wait.is_zero()) {
        let cause = member.read_pods(id, replica_set.as_deref()).await;
        let cause =
            cause.inspect_err(|error| debug!(app = %id, error = api::cause(error), "cannot read the pods"));
        member.ledger(|ledger| ledger.app(id).diagnosed(cause.unwrap_or_default(), member.now().0));
    }
    due().map_or(Next::Rest, |(wait, _)| Next::After(wait))
}
