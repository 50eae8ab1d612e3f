//! Says from an app's status whether its latest change has finished. `flotilla rollout status` waits on this.

use flotilla_crds::{
    ClusterRow, RolloutPhase, State, WebAppSpec, WebAppStatus,
    condition::{self, Reason, Type},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RolloutCompletion {
    /// With what it waits for.
    InProgress(String),
    /// With the rows of the clusters where the revision is not running, such as unreachable ones.
    Complete { skipped: Vec<ClusterRow> },
    /// With the cause.
    Failed(String),
}

/// The status must have observed this spec's generation.
pub fn rollout_completion(spec: &WebAppSpec, status: &WebAppStatus) -> RolloutCompletion {
    if let Some(stall) = condition::find(&status.conditions, Type::Stalled) {
        return RolloutCompletion::Failed(stall.message.clone());
    }
    match &status.rollout {
        None => return RolloutCompletion::InProgress("waiting for the hub to place it".into()),
        Some(rollout) if rollout.phase != RolloutPhase::Complete => {
            return RolloutCompletion::InProgress(rollout.message.clone());
        }
        Some(_) => {}
    }

    // Scaling, and returning to the stable revision, both happen while the rollout's phase is Complete.
    let rows: Vec<_> = status.all_rows().into_iter().filter(|row| row.state != State::Leaving).collect();
    let failed: Vec<_> = rows.iter().filter(|row| row.state == State::Failed).collect();
    let from_policy = status.from_policies.iter().find(|field| field.path == "rollout.maxFailures");
    let max_failures = from_policy
        .and_then(|field| serde_json::from_str(&field.value).ok())
        .or_else(|| spec.rollout.as_ref()?.max_failures)
        .map_or(0, |limit| limit.of(rows.len()));
    if let Some(row) = failed.first().filter(|_| failed.len() > max_failures) {
        return RolloutCompletion::Failed(format!(
            "{} has failed: {}: {}",
            row.name, row.reason, row.message
        ));
    }
    if let Some(row) = rows.iter().find(|row| will_update_soon(row)) {
        return RolloutCompletion::InProgress(format!("{} is {}: {}", row.name, row.state, row.message));
    }
    let (running, skipped): (Vec<_>, Vec<_>) =
        rows.into_iter().partition(|row| row.state == State::Ready || row.reason == Reason::Held.as_ref());
    if running.is_empty() {
        let example = skipped.first().map(|row| {
            let image = row.image.as_ref().map(|image| format!(", with {image}")).unwrap_or_default();
            format!("; {} is {}{image}: {}", row.name, row.state, row.message)
        });
        return RolloutCompletion::InProgress(format!(
            "it is Ready on no cluster{}",
            example.unwrap_or_default()
        ));
    }
    RolloutCompletion::Complete { skipped }
}

/// A cluster that waits for a window or a hold is not worth waiting for, but one that waits for its turn or a hook is.
fn will_update_soon(row: &ClusterRow) -> bool {
    let is_short_wait = [Reason::AwaitingAgent, Reason::AwaitingTurn, Reason::AwaitingHook]
        .iter()
        .any(|reason| reason.as_ref() == row.reason);
    row.state == State::Progressing || (row.state == State::Pending && is_short_wait)
}
