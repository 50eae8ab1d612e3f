//! One pass over one app: the order of the steps.

use std::time::Duration;

use flotilla_crds::{Stored, WebApp, WebAppStatus, condition::Reason};

use crate::{
    Input, NeedsLiveRead, Plan, Revision, Write, bury,
    catalogue::Catalogue,
    decide::{decide, first_decision},
    deliver::Verdict,
    events, orphans,
    place::Placed,
    revision, rows, status, throttle, tombstone,
};

/// How many bytes of children `plan_in_slices` renders in one call, which takes some tens of milliseconds.
const SLICE_BYTES: usize = 4 * 1024 * 1024;
/// Between two slices. Another app's change takes several API calls in a row, and must not wait a slice for each.
pub const SLICE_PAUSE: Duration = Duration::from_millis(25);

pub fn plan(input: &Input) -> Result<Plan, NeedsLiveRead> {
    input.memo.renderings.borrow_mut().allowance = None;
    let plan = plan_app(input)?;
    input.memo.renderings.borrow_mut().sweep();
    Ok(plan)
}

/// The same, for a caller that has other work to do in between. It gives `None` until enough calls with the same
/// memo have rendered all that the plan needs.
pub fn plan_in_slices(input: &Input) -> Result<Option<Plan>, NeedsLiveRead> {
    let cache = || input.memo.renderings.borrow_mut();
    cache().allowance = Some(SLICE_BYTES);
    render_postponed(input);
    if !cache().postponed.is_empty() {
        return Ok(None);
    }
    let plan = plan_app(input);
    if !cache().postponed.is_empty() {
        return Ok(None);
    }
    cache().sweep();
    plan.map(Some)
}

/// Works off what an earlier call could not render, without the cost of planning again.
fn render_postponed(input: &Input) {
    let mut postponed = std::mem::take(&mut input.memo.renderings.borrow_mut().postponed);
    let Some(app) = input.app.filter(|_| !postponed.is_empty()) else { return };
    let (Ok(status), current) = (&app.status, input.memo.revision(input, app).ok()) else { return };
    let mut decision = status.decision.clone().unwrap_or_else(|| first_decision(input));
    decision.adopt = app.spec.as_ref().map_or(decision.adopt, |spec| spec.adopt == Some(true));
    let number = |current: &Revision| revision::number(input, app, Some(&decision), current.hash()).0.number;
    let catalogue =
        Catalogue::new(input, &decision, current.as_deref().map(|current| (number(current), current)))
            .keeping_secrets_of(status.stable_revision, &decision);
    while !input.memo.renderings.borrow().is_spent()
        && let Some((cluster, share)) = postponed.pop()
    {
        catalogue.render(&cluster, share);
    }
    input.memo.renderings.borrow_mut().postponed.append(&mut postponed);
}

fn plan_app(input: &Input) -> Result<Plan, NeedsLiveRead> {
    let mut plan = match input.app {
        Some(app) if app.metadata.deletion_timestamp.is_none() => match &app.status {
            Ok(before) => keep_running(input, app, before)?,
            Err(unreadable) => {
                // What the decision assigns is unknown, so no copy can be called an orphan or be removed.
                let problem = (Reason::InvalidStatus, format!("the hub cannot read {}", unreadable.error));
                let conditions = status::stalled(app, &unreadable.conditions, &problem, input.now);
                let write =
                    (conditions != unreadable.conditions).then_some(Write::SaveConditions(conditions));
                return Ok(Plan { writes: write.into_iter().collect(), ..Plan::default() });
            }
        },
        Some(app) if app.has_finalizer() => bury::bury(input, app)?,
        _ => {
            let mut plan = Plan::default();
            tombstone::sweep(input, input.tombstone, |_| false).finish(input.tombstone, &mut plan);
            plan
        }
    };
    orphans::find(input, &mut plan);
    Ok(plan)
}

/// Finalizer, then revision, then decision: each is stored before anything comes to depend on it.
fn keep_running(input: &Input, app: &Stored<WebApp>, before: &WebAppStatus) -> Result<Plan, NeedsLiveRead> {
    let mut plan = Plan::default();
    if !app.has_finalizer() {
        plan.writes.push(Write::AddFinalizer);
    }
    let mut decided = decide(input, app, before)?;
    plan.writes.extend(decided.revision_to_save.take());

    // A copy of an earlier life is its tombstone's business, unless this life runs there too.
    let swept = tombstone::sweep(input, input.tombstone, |cluster| {
        decided.placed.layout.assigned.contains_key(cluster)
    });
    let mut verdicts = decided.judge_copies(input, &swept.claimed);
    let has_more_to_send = throttle::release(input, &mut decided, &mut verdicts);
    decided.drop_confirmed_removals(input, &verdicts);

    let rows = rows::rows(input, before, &decided, &verdicts);
    let after = status::roll_up(input, app, before, &decided, rows);
    plan.events = events::between(before, &after, input.turnout.is_outage);
    let unused = revision::unused(input, app, &after);
    let stamp = |status: &WebAppStatus| status.decision.as_ref().map(|decision| decision.stamp);
    plan.commits = stamp(&after).filter(|_| stamp(&after) != stamp(before));
    if after != *before {
        plan.writes.push(Write::SaveStatus(Box::new(after)));
    }
    plan.writes.extend(unused.into_iter().map(Write::DropRevision));

    let Placed { layout, choice, awaits_agents, .. } = decided.placed;
    // A copy that is about to be taken back is no orphan.
    let found = input.copies.keys().filter(|_| awaits_agents);
    plan.concerns = layout.clusters().chain(found).cloned().collect();
    (plan.is_seeking, plan.wants_failover_turn) = (choice.is_seeking, choice.wants_failover_turn);
    plan.again_after = has_more_to_send.then_some(SLICE_PAUSE).or(decided.alarm.time_left());
    plan.sends.extend(verdicts.into_iter().filter_map(|(cluster, verdict)| match verdict {
        Verdict::Send(instruction) => Some((cluster, instruction)),
        _ => None,
    }));
    swept.finish(input.tombstone, &mut plan);
    Ok(plan)
}
