//! Says when a Secret that an app needs is not being delivered.

use flotilla_crds::{ClusterRow, condition::Reason};
use flotilla_proto::AgentReason;

use crate::{decision::NextDecision, format::short_list, model::Explanation, staged_secrets};

/// Returns why the `SecretsDelivered` condition is false, if it is.
pub(super) fn undelivered(next: &NextDecision, rows: &[ClusterRow]) -> Option<Explanation> {
    let revision = next.revisions.get(next.target_revision()?)?;
    let undeliverable =
        revision.secrets.iter().filter(|name| !next.context.input.secrets.contains_key(*name));
    let (withdrawn, never_delivered): (Vec<_>, Vec<_>) =
        undeliverable.partition(|name| next.decision.secrets.contains_key(*name));
    if !withdrawn.is_empty() {
        let message = format!(
            "the Secret {} is no longer delivered, so members keep the value that they have; check that it exists \
             with the label flotilla.dev/deliver=true, which `kubectl replace` drops, and that the hub's chart sets \
             deliverSecrets",
            short_list(withdrawn)
        );
        return Some(Explanation::new(Reason::SecretWithdrawn, message));
    }

    let lost = staged_secrets::lost_values(next.context.input, &next.decision.pins);
    if !lost.is_empty() {
        let message = format!(
            "the hub does not have the value of the Secret {} that a revision in use has pinned, so members keep the \
             value that they have, and a rollback may not bring it back; finish the rollout, or put that value back \
             in the Secret",
            short_list(lost)
        );
        return Some(Explanation::new(Reason::SecretNotDelivered, message));
    }

    let requested: Vec<_> = never_delivered
        .iter()
        .filter(|name| revision.spec.secrets.iter().flatten().any(|listed| listed == **name))
        .collect();
    if !requested.is_empty() {
        let message = format!(
            "spec.secrets names {}, which the hub cannot deliver; create it beside the WebApp with the label \
             flotilla.dev/deliver=true, and set deliverSecrets in the hub's chart",
            short_list(requested)
        );
        return Some(Explanation::new(Reason::SecretNotDelivered, message));
    }

    // Any other Secret that was never delivered is expected to exist on the member, so it is a fault only if a member says so.
    let (name, cluster) =
        rows.iter().filter(|row| row.reason == AgentReason::MissingSecret.as_ref()).find_map(|row| {
            Some((
                never_delivered.iter().find(|name| row.message.contains(&format!("\"{name}\"")))?,
                &row.name,
            ))
        })?;
    let message = format!(
        "the hub does not deliver the Secret {name}, and {cluster} lacks it; make it there, or label it \
         flotilla.dev/deliver=true beside the WebApp and set deliverSecrets in the hub's chart"
    );
    Some(Explanation::new(Reason::SecretNotDelivered, message))
}
