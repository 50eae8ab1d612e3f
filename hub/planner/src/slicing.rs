//! Runs a reconcile in short steps, so that an app with thousands of large child sets does not hold up the others.

pub use crate::delivery::SLICE_PAUSE;
use crate::{
    decision::{NextDecision, ReconcileCache},
    model::{AppPlan, NeedsLiveRead, ReconcileInput},
    reconcile::plan_app,
};

/// How many bytes of children one call renders. This takes some tens of milliseconds.
const SLICE_BYTES: usize = 4 * 1024 * 1024;

/// Works like [`reconcile`](crate::reconcile()), but renders a bounded amount in each call.
///
/// Returns `None` if more remains to be rendered. Call it again with the same cache after [`SLICE_PAUSE`].
pub fn reconcile_in_slices(
    input: &ReconcileInput,
    cache: &mut ReconcileCache,
) -> Result<Option<AppPlan>, NeedsLiveRead> {
    cache.render_cache.set_allowance(Some(SLICE_BYTES));
    render_postponed(input, cache);
    if cache.render_cache.has_postponed() {
        return Ok(None);
    }
    let plan = plan_app(input, cache);
    if cache.render_cache.has_postponed() {
        return Ok(None);
    }
    cache.render_cache.evict_unused();
    plan.map(Some)
}

/// Renders what the previous call had to postpone, which costs less than planning again.
fn render_postponed(input: &ReconcileInput, cache: &mut ReconcileCache) {
    let mut postponed = cache.render_cache.take_postponed();
    let Some(app) = input.app.filter(|_| !postponed.is_empty()) else { return };
    let Ok(previous) = &app.status else { return };

    let context = cache.context(input, app, previous);
    let mut next = NextDecision::from_previous(context);
    if let Ok(spec) = context.spec {
        next.record_spec(spec);
    }
    while !context.render_cache.is_allowance_spent()
        && let Some((cluster, share)) = postponed.pop()
    {
        next.revisions.render(&cluster, share);
    }
    context.render_cache.postpone(postponed);
}
