//! Finalizes a deleted WebApp: it withdraws it from DNS, stores the tombstone, sends the instructions, and then removes the finalizer.

use std::{collections::BTreeSet, time::Duration};

use flotilla_crds::{Decision, DeletionPolicy, Stored, WebApp, WebAppStatus};
use flotilla_proto::ClusterName;

use super::sweep::sweep;
use crate::{
    dns,
    format::short_list,
    model::{
        AppPlan, Assignments, Event, JoinState, LiveRead, NeedsLiveRead, PendingDeletion, ReconcileInput,
        RequeueAt, RequiredWrite, Tombstone,
    },
    revision, status,
};

/// How long the finalizer waits for the clusters to confirm. After that, the tombstone finishes the deletion.
const FINALIZER_TIMEOUT: Duration = Duration::from_secs(10);

const CRD_IS_BEING_DELETED: &str = "the WebApp CRD is being deleted";

pub(crate) fn finalize(input: &ReconcileInput, app: &Stored<WebApp>) -> Result<AppPlan, NeedsLiveRead> {
    let (Ok(spec), Ok(previous)) = (&app.spec, &app.status) else {
        return Ok(abandon(input, Some("the hub cannot read this WebApp")));
    };
    let Some(decision) = &previous.decision else { return Ok(abandon(input, None)) };

    let mut plan = AppPlan::default();
    let tombstone = match input.tombstone.filter(|tombstone| tombstone.covers(decision.stamp)) {
        Some(stored) => stored.clone(),
        None if input.live_read.ok_or(NeedsLiveRead)?.deleted_with_crd => {
            return Ok(abandon(input, Some(CRD_IS_BEING_DELETED)));
        }
        None => {
            let is_orphaning = app.is_orphaning() || revision::are_orphaned(input.revisions, previous);
            let policy =
                if is_orphaning { DeletionPolicy::Keep } else { spec.deletion_policy.unwrap_or_default() };
            // Copies that are kept go on serving, so their records stay too.
            if policy == DeletionPolicy::Delete
                && let Some(plan) = withdraw_from_dns(input, app, previous, decision)
            {
                return Ok(plan);
            }
            let tombstone = new_tombstone(input, policy, previous, decision);
            plan.required_writes.push(RequiredWrite::SaveTombstone(tombstone.clone()));
            plan.events.extend(unknown_copies_event(input, decision));
            tombstone
        }
    };

    let sweep = sweep(input, Some(&tombstone), |_| false);
    let started = tombstone.deletions.iter().map(|deletion| deletion.started).max().unwrap_or(input.now);
    let time_left = FINALIZER_TIMEOUT.saturating_sub(input.now.duration_since(started).unsigned_abs());
    let may_answer =
        |cluster| input.member(cluster).is_some_and(|member| !member.connection.is_unreachable());
    if !time_left.is_zero() && sweep.unconfirmed().any(may_answer) {
        let status = status::removing(input, app, previous);
        if status != *previous {
            plan.required_writes
                .insert(0, RequiredWrite::CommitDecision { status: Box::new(status), new_stamp: None });
        }
        plan.requeue_after = Some(time_left);
        // No progress is stored while the WebApp exists. If the tombstone emptied, the next reconcile would recreate it.
        sweep.add_without_progress(&mut plan);
        return Ok(plan);
    }

    let unconfirmed: BTreeSet<_> = sweep.unconfirmed().collect();
    if !unconfirmed.is_empty() {
        let note = format!(
            "The deletion will be finished on {} as each one reconnects, or its hold ends",
            short_list(unconfirmed)
        );
        plan.events.push(Event::normal("DeletionDeferred", note));
    }
    plan.required_writes.push(RequiredWrite::RemoveFinalizer);
    sweep.add_with_progress(Some(&tombstone), &mut plan);
    Ok(plan)
}

/// Returns a plan that removes no copy, for as long as DNS may lead clients to one.
fn withdraw_from_dns(
    input: &ReconcileInput,
    app: &Stored<WebApp>,
    previous: &WebAppStatus,
    decision: &Decision,
) -> Option<AppPlan> {
    let requeue = RequeueAt::new(input.now);
    let outcome = dns::withdraw_all(input, decision.dns.as_deref(), &requeue);
    if outcome.memory.is_none() && outcome.write.is_none() {
        return None;
    }
    let withdrawals = outcome.status.iter().flat_map(|status| &status.withdrawing);
    let until = withdrawals.map(|withdrawal| withdrawal.until.as_ref()).collect::<Option<Vec<_>>>();
    let message = match (until.and_then(|times| times.into_iter().max()), &input.dns.error) {
        (Some(until), _) => {
            format!("it is withdrawn from DNS, and its copies keep running until {:.0}", until.0)
        }
        (None, Some(error)) => {
            format!("its copies keep running until the hub can delete its DNSEndpoint: {error}")
        }
        (None, None) => "it is being withdrawn from DNS".into(),
    };
    let mut status = Box::new(status::deleting(input, app, previous, &message));
    status.dns = outcome.status.map(Box::new);
    status.decision = Some(Decision { dns: outcome.memory.map(Box::new), ..decision.clone() });

    let mut plan = AppPlan { requeue_after: requeue.delay(), ..AppPlan::default() };
    plan.required_writes
        .extend((*status != *previous).then_some(RequiredWrite::CommitDecision { status, new_stamp: None }));
    plan.deferrable_writes.extend(outcome.write);
    plan.watched_clusters.extend(Assignments::from_status(previous).clusters().cloned());
    // A copy that this app was to take over from an earlier one of the same name may be in its records too.
    let in_dns = dns::clusters_in_dns(input, decision.dns.as_deref());
    sweep(input, input.tombstone, |cluster| in_dns.contains(cluster))
        .add_with_progress(input.tombstone, &mut plan);
    Some(plan)
}

/// Adds this app's clusters to the tombstone of any earlier app of the same name.
fn new_tombstone(
    input: &ReconcileInput,
    policy: DeletionPolicy,
    previous: &WebAppStatus,
    decision: &Decision,
) -> Tombstone {
    let cluster_uid = |cluster| match &input.member(cluster)?.join_state {
        JoinState::Joined { cluster_uid } => Some(cluster_uid.clone()),
        JoinState::Invited | JoinState::Unreadable => None,
    };
    let stamp = input.new_run_stamp();
    let mut history = decision.history.clone();
    history.add(stamp);

    let assignments = Assignments::from_status(previous);
    // A removal that was decided before the deletion goes ahead, whatever the policy.
    let groups: [(_, Vec<&ClusterName>); 2] = [
        (DeletionPolicy::Delete, assignments.removing().collect()),
        (policy, assignments.shares.keys().collect()),
    ];

    let mut tombstone = input.tombstone.cloned().unwrap_or_else(|| Tombstone::new(input.id));
    for (policy, clusters) in groups {
        tombstone.add(PendingDeletion {
            policy,
            started: input.now,
            born: decision.born,
            stamp,
            history: history.clone(),
            clusters: clusters.into_iter().map(|cluster| (cluster.clone(), cluster_uid(cluster))).collect(),
        });
    }
    tombstone
}

fn unknown_copies_event(input: &ReconcileInput, decision: &Decision) -> Option<Event> {
    let running: Vec<_> = decision
        .unknown
        .iter()
        .filter(|(_, slot)| slot.intent.is_run())
        .map(|(cluster, _)| cluster)
        .collect();
    (!running.is_empty()).then(|| {
        let note = format!(
            "The copy on {} keeps running as an orphan, because this hub does not know it; to remove it, run \
             `flotilla cluster orphans --app {} --delete`",
            short_list(running),
            input.id
        );
        Event::warning("ChildrenKept", note)
    })
}

/// Removes the finalizer and leaves this app's copies running. Deletions of earlier apps of the same name continue.
fn abandon(input: &ReconcileInput, why: Option<&str>) -> AppPlan {
    let mut plan = remove_finalizer(why);
    sweep(input, input.tombstone, |_| false).add_with_progress(input.tombstone, &mut plan);
    plan
}

fn remove_finalizer(why: Option<&str>) -> AppPlan {
    let event =
        why.map(|why| Event::warning("ChildrenKept", format!("The children keep running, because {why}")));
    AppPlan {
        required_writes: vec![RequiredWrite::RemoveFinalizer],
        events: Vec::from_iter(event),
        ..AppPlan::default()
    }
}

/// Plans the one thing that is safe before the caches have synced: removing the finalizer when the CRD is being deleted.
///
/// That relies only on live reads, and sends nothing. Without it, deleting the MemberCluster CRD first would keep the
/// caches from ever syncing, and the WebApp CRD's deletion from ever finishing.
pub fn finalize_before_caches_sync(
    app: &Stored<WebApp>,
    live_read: Option<LiveRead>,
) -> Result<AppPlan, NeedsLiveRead> {
    if app.metadata.deletion_timestamp.is_none() || !app.has_finalizer() {
        return Ok(AppPlan::default());
    }
    if live_read.ok_or(NeedsLiveRead)?.deleted_with_crd {
        return Ok(remove_finalizer(Some(CRD_IS_BEING_DELETED)));
    }
    // Deleting the CRD causes no watch event for a WebApp that is already being deleted, so this polls.
    Ok(AppPlan { requeue_after: Some(FINALIZER_TIMEOUT), ..AppPlan::default() })
}
