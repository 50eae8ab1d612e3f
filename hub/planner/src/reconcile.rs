//! One reconcile of one app: its steps, in order.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_proto::{ClusterName, Slot};

use crate::{
    awaited,
    decision::{AppContext, NextDecision, ReconcileCache},
    deletion, delivery,
    model::{AppPlan, DeferrableWrite, NeedsLiveRead, Policy, ReconcileInput, RequiredWrite, Restriction},
    revision, staged_secrets, status,
};

/// Plans what to write and what to send for one app.
pub fn reconcile(input: &ReconcileInput, cache: &mut ReconcileCache) -> Result<AppPlan, NeedsLiveRead> {
    cache.render_cache.set_allowance(None);
    let plan = plan_app(input, cache)?;
    cache.render_cache.evict_unused();
    Ok(plan)
}

pub(crate) fn plan_app(input: &ReconcileInput, cache: &mut ReconcileCache) -> Result<AppPlan, NeedsLiveRead> {
    // A new app may be seen before its namespace is. The namespace's arrival causes another reconcile.
    let is_undecided =
        |policy: &Arc<Policy>| policy.applies_to(&input.id.namespace, input.namespace_labels).is_none();
    if input.app.is_some_and(|app| app.metadata.deletion_timestamp.is_none())
        && input.policies.iter().any(is_undecided)
    {
        return Ok(AppPlan::default());
    }
    let mut plan = match input.app {
        Some(app) if app.metadata.deletion_timestamp.is_none() => match &app.status {
            Ok(previous) => plan_live_app(cache.context(input, app, previous))?,
            // Without the assignments, no copy can be removed or called an orphan.
            Err(unreadable) => return Ok(status::report_unreadable(input, app, unreadable)),
        },
        Some(app) if app.has_finalizer() => deletion::finalize(input, app)?,
        _ => deletion::continue_pending_deletions(input),
    };
    staged_secrets::delete_after_app(input, &mut plan);
    staged_secrets::confirm_deletions(input, &plan)?;
    deletion::find_orphans(input, &mut plan);
    Ok(plan)
}

/// Plans for an app that is not being deleted.
fn plan_live_app(context: AppContext) -> Result<AppPlan, NeedsLiveRead> {
    let AppContext { input, app, .. } = context;

    // 1. Decide what each cluster is to run.
    let mut next = decide(context)?;

    // 2. Carry on deleting any earlier app of the same name, except where this app takes over its copy.
    let sweep =
        deletion::sweep(input, input.tombstone, |cluster| next.assignments.shares.contains_key(cluster));

    // 3. Compare the decision with what the agents report, and limit how much is sent at once.
    let mut sync_states = delivery::diff(&next, &sweep.claimed);
    let can_send_more = delivery::throttle(&mut next, &mut sync_states);
    delivery::confirm_removals(&mut next, &sync_states);

    // 4. Plan the writes. The finalizer, pinned values, the revision and the decision are each stored before anything
    //    depends on them.
    let mut plan = AppPlan::default();
    plan.required_writes.extend((!app.has_finalizer()).then_some(RequiredWrite::AddFinalizer));
    plan.required_writes.extend(staged_secrets::save_missing(input, &next.decision.pins));
    plan.required_writes.extend(next.revision_write());
    let summary = status::plan_write(&next, &sync_states, &mut plan);
    let expired = revision::expired(input.revisions, app, &next.decision.revisions);
    plan.deferrable_writes.extend(expired.into_iter().map(DeferrableWrite::DeleteRevision));

    // 5. Add the instructions, and say what should cause the next reconcile.
    plan.awaited = awaited::progress(&next, &sync_states, summary.progressing.unsigned_abs() as usize);
    delivery::add_instructions(sync_states, can_send_more, &mut plan);
    delivery::mark_same_pods(&next, &mut plan);
    awaited::follow_unanswered_decision(&next, &plan);
    next.add_triggers(&mut plan);
    sweep.add_with_progress(input.tombstone, &mut plan);

    // 6. Delete the values that this decision no longer pins.
    staged_secrets::delete_unneeded(input, &next.decision.pins, &mut plan);

    // 7. Bring the DNS records up to date. That goes last, so that its failure holds up no other write.
    plan.deferrable_writes.extend(next.dns.write);
    Ok(plan)
}

/// Makes the next decision. A preview calls this too, so it cannot differ from what the hub does.
///
/// The rollout skips clusters that hold a copy which this hub does not know, but those are only found after rendering.
/// So this assumes that they are the same as last time, and decides a second time if they are not.
pub(crate) fn decide(context: AppContext) -> Result<NextDecision, NeedsLiveRead> {
    let none = BTreeMap::new();
    let assumed = context.previous.decision.as_ref().map_or(&none, |decision| &decision.unknown);
    let first = decide_assuming(context, assumed)?;
    let found = &first.decision.unknown;
    if first.restriction == Restriction::NoChanges || found.keys().eq(assumed.keys()) {
        return Ok(first);
    }

    // The second rollout may stop before a cluster has its first revision, which would hide that cluster's copy.
    let second = decide_assuming(context, found)?;
    let finds_them_all = found.keys().all(|cluster| second.decision.unknown.contains_key(cluster));
    Ok(if finds_them_all { second } else { first })
}

fn decide_assuming<'a>(
    context: AppContext<'a>,
    unknown_copies: &BTreeMap<ClusterName, Slot>,
) -> Result<NextDecision<'a>, NeedsLiveRead> {
    let mut next = NextDecision::from_previous(context);
    match context.spec {
        Ok(spec) => {
            let revision = next.record_spec(spec);
            next.place_within_quota(spec, revision);
            next.roll_out(spec, revision, unknown_copies);
        }
        Err(error) => next.keep_previous(error),
    }
    next.record_usage();
    next.choose_dns_records();
    next.choose_cron_job_runners();
    next.forget_unused_revisions();
    next.render();
    next.confirm_withdrawn_hooks();
    let takeover = next.check_unknown_copies()?;
    next.stamp(takeover);
    Ok(next)
}
