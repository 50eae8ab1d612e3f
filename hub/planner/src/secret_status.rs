//! Says when a Secret that an app needs is not being delivered.

use flotilla_crds::{ClusterRow, condition::Reason};

use crate::{Input, decide::Decided, words};

/// The reason and the message of a false `SecretsDelivered` condition.
pub(crate) fn undelivered(input: &Input, decided: &Decided, rows: &[ClusterRow]) -> Option<(Reason, String)> {
    let revision = decided.catalogue(input).revision(decided.running_revision()?)?;
    let missing = revision.secrets.iter().filter(|name| !input.secrets.contains_key(*name));
    let (withdrawn, others): (Vec<_>, Vec<_>) =
        missing.partition(|name| decided.decision.secrets.contains_key(*name));
    if !withdrawn.is_empty() {
        let message = format!(
            "the Secret {} is no longer delivered, so members keep the value that they have; check that it exists \
             with the label flotilla.dev/deliver=true, which `kubectl replace` drops, and that the hub's chart sets \
             deliverSecrets",
            words::some_of(withdrawn)
        );
        return Some((Reason::SecretWithdrawn, message));
    }

    // A Secret that was never delivered is expected on the member, so only a member can say that it is a fault.
    let lacking = rows.iter().filter(|row| row.reason == flotilla_proto::Reason::MissingSecret.as_ref());
    let (name, cluster) = lacking
        .filter_map(|row| {
            Some((others.iter().find(|name| row.message.contains(&format!("\"{name}\"")))?, &row.name))
        })
        .next()?;
    let message = format!(
        "the hub does not deliver the Secret {name}, and {cluster} lacks it; make it there, or label it \
         flotilla.dev/deliver=true beside the WebApp and set deliverSecrets in the hub's chart"
    );
    Some((Reason::SecretNotDelivered, message))
}
