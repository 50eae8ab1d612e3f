//! One reconcile of an app, or of a MemberCluster's status: its steps, in order. The simulation runs this same code.

use std::{sync::Arc, time::Duration};

use flotilla_daemon::{api, work_queue::Requeue};
use flotilla_planner::{LiveRead, NeedsLiveRead, SLICE_PAUSE};
use flotilla_proto::{AppId, ClusterName};
use kube::Resource;

use crate::{
    commit,
    io::HubIo,
    plan::{AcceptedPlan, AppSnapshot},
    state::LeaderState,
};

/// Plans the app, commits the plan, and delivers its instructions.
pub async fn reconcile_app(io: &impl HubIo, id: &AppId) -> kube::Result<Requeue> {
    let accepted = match plan_app(io, id, |state| state.snapshot_app(id, None, io.random(), io.now())).await {
        None => return Ok(Requeue::No),
        Some(Ok(accepted)) => accepted,
        Some(Err(NeedsLiveRead)) => match plan_app_after_live_read(io, id).await? {
            Some(accepted) => accepted,
            None => return Ok(Requeue::WithBackoff),
        },
    };
    let planned_at = accepted.planned_at;
    let committed = commit::write_required(io, accepted).await?;
    io.with_state(|state| state.deliver(committed.instructions));
    committed.remaining_writes.write().await?;

    // A timer, such as a failing canary's, must not run late by the time that the writes took. A pause stays a pause.
    let elapsed = io.now().steady - planned_at;
    let time_left = |delay: Duration| delay.saturating_sub(elapsed).max(delay.min(SLICE_PAUSE));
    Ok(committed.requeue_after.map(time_left).map_or(Requeue::No, Requeue::After))
}

/// Takes a snapshot under the lock, plans without the lock, and accepts the plan under the lock again.
///
/// Returns `None` if `take_snapshot` does.
async fn plan_app(
    io: &impl HubIo,
    id: &AppId,
    take_snapshot: impl FnOnce(&mut LeaderState) -> Option<AppSnapshot>,
) -> Option<Result<AcceptedPlan, NeedsLiveRead>> {
    // The thread is reserved first. A snapshot that waited for one would age, and would keep old values in memory.
    let _reservation = io.reserve_planner(id).await;
    let snapshot = io.with_state(take_snapshot)?;
    let output = io.run_planner(snapshot).await;
    Some(io.with_state(|state| state.accept_plan(output, io.now())))
}

/// Plans the app as the API server has it now. Returns `None` if it has changed again, or another replica leads.
async fn plan_app_after_live_read(io: &impl HubIo, id: &AppId) -> kube::Result<Option<AcceptedPlan>> {
    // The WebApp is read first, because a CRD is marked for deletion before any of its objects is.
    let app = match io.read_app(id).await {
        Err(error) if api::status_code(&error) == Some(404) => None,
        outcome => Some(Arc::new(outcome?)),
    };
    let (crd, is_leader) = futures::future::try_join(io.read_app_crd_metadata(), io.holds_lease()).await?;
    if !is_leader {
        return Ok(None);
    }
    // A WebApp that outlived its CRD reappears, still marked for deletion, when the CRD is installed again.
    let deleted_with_crd = crd.deletion_timestamp.is_some()
        || app.as_ref().is_some_and(|app| crd.creation_timestamp > app.metadata.deletion_timestamp);

    let take_snapshot = |state: &mut LeaderState| {
        if let Some(app) = &app {
            state.refresh_app(app.clone());
        }
        // The live read holds only for the version that was read.
        if state.cached_app(id).as_ref().map(|cached| &cached.metadata)
            != app.as_ref().map(|app| &app.metadata)
        {
            return None;
        }
        state.snapshot_app(id, Some(LiveRead { deleted_with_crd }), io.random(), io.now())
    };
    Ok(plan_app(io, id, take_snapshot).await.and_then(Result::ok))
}

/// Plans the MemberCluster's status, and writes it if it has changed and the budget allows.
pub async fn reconcile_member(io: &impl HubIo, cluster: &ClusterName) -> kube::Result<Requeue> {
    let Some(plan) = io.with_state(|state| state.plan_member_status(cluster, io.now())) else {
        return Ok(Requeue::No);
    };
    if let Some(status) = &plan.status {
        let written = io.save_member_status(&plan.member, status).await?;
        io.with_state(|state| state.refresh_member(written, io.now()));
        if let Some(event) = plan.event {
            io.publish_event(&plan.member.object_ref(&()), event);
        }
    }
    Ok(plan.requeue_after.map_or(Requeue::No, Requeue::After))
}
