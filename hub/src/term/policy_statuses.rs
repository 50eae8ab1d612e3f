//! Writes the FleetPolicies' statuses. One pass covers them all, since each depends on the others.

use std::time::Duration;

use flotilla_daemon::{api, work_queue::Requeue};
use jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::sleep;
use tracing::warn;

use super::{api_calls::replace_status, workers::is_from_stale_cache};
use crate::leader::Leader;

/// However many changes arrive during this pause, they cost one more pass.
const PAUSE_AFTER_PASS: Duration = Duration::from_secs(1);
const PAUSE_AFTER_WRITE: Duration = Duration::from_millis(50);
/// Timers follow the monotonic clock and freezes the wall clock, so a long wait is checked on the way.
const MAX_WAIT: Duration = Duration::from_secs(600);

pub(super) async fn write_changed(leader: &Leader) -> Requeue {
    let snapshot = leader.with_state(|state| {
        Some((state.policy_status_input(Timestamp::now())?, state.stored_policies.clone()))
    });
    let Some((input, stored_policies)) = snapshot else { return Requeue::No };
    let next_change = input.next_change();
    let find_changed = async move {
        let changed = input.policies.iter().filter_map(|policy| {
            let stored = stored_policies.get(&policy.name)?;
            let status = input.status_of(policy, stored);
            (stored.status.as_ref().ok() != Some(&status)).then(|| (stored.clone(), status))
        });
        changed.collect::<Vec<_>>()
    };

    let mut has_failed = false;
    for (stored, status) in leader.hub.planner_threads.run(find_changed).await {
        if let Err(error) = api::call(replace_status(&leader.hub.client, &*stored, &status)).await {
            has_failed = true;
            if !is_from_stale_cache(&error) {
                let (policy, error) = (stored.name_any(), api::error_message(&error));
                warn!(policy, error, "cannot write a FleetPolicy's status; trying again");
            }
        }
        sleep(PAUSE_AFTER_WRITE).await;
    }
    sleep(PAUSE_AFTER_PASS).await;
    if has_failed {
        return Requeue::WithBackoff;
    }
    let wait_for = |time| Duration::try_from(Timestamp::now().duration_until(time)).unwrap_or_default();
    next_change.map_or(Requeue::No, |time| Requeue::After(wait_for(time).min(MAX_WAIT)))
}
