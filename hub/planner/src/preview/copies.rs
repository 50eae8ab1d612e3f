//! Rebuilds the agents' reports from a WebApp's status, since a preview has no streams.

use flotilla_crds::{State, WebAppStatus};
use flotilla_proto::{AutoscalerStatus, CopyDetails, Digest, Health, Intent, Phase, Report, Slot};

use crate::{
    model::{AppCopies, AppCopy, Assignments, Holds, ReconcileInput},
    render::{RenderCache, RevisionSet},
};

/// Assumes that each cluster has the children that the stored decision gives it, and is as healthy as its row says.
pub(super) fn from_status(input: &ReconcileInput, status: &WebAppStatus, cache: &RenderCache) -> AppCopies {
    let Some(decision) = &status.decision else { return AppCopies::new() };
    let revisions = RevisionSet::new(input, cache, decision, None, status.stable_revision);
    let (assignments, holds) = (Assignments::from_status(status), Holds::of(decision));

    let mut copies = AppCopies::new();
    for row in status.all_rows().into_iter().filter(|row| row.revision.is_some()) {
        let share = assignments.shares.get(&row.name).copied();
        let rendered = share.and_then(|share| revisions.render(&row.name, share)?.ok());
        let slot = decision.unknown.get(&row.name).copied().unwrap_or(Slot {
            stamp: decision.stamp,
            born: decision.born,
            intent: Intent::Run(rendered.map_or(Digest([0; 32]), |rendered| rendered.digest)),
            held_until: holds.in_spec(&row.name),
            tasks: None,
        });
        let phase = if row.state == State::Ready { Phase::Done } else { Phase::Working };
        let cron_jobs = share.map(|share| revisions.cron_jobs_held_by(&row.name, share)).unwrap_or_default();
        let details = CopyDetails { cron_jobs, ..CopyDetails::default() }.if_any();
        // A preview shows what an edit does to the bounds, and leaves new loans to the hub.
        let autoscaler = share.and_then(|share| share.max_replicas).map(|max| AutoscalerStatus {
            max_replicas: max.unsigned_abs(),
            desired_replicas: row.replicas.unsigned_abs(),
            wants_more: false,
        });
        let health = Health {
            phase,
            ready_replicas: row.ready_replicas.unsigned_abs(),
            autoscaler,
            details,
            image: row.image.as_deref().map(Into::into),
            ..Health::default()
        };
        let mut copy = AppCopy::default();
        copy.is_from_status = true;
        copy.record_report(
            Report { app: input.id.clone(), slot: Some(slot), health, refusal: None },
            input.now,
        );
        copies.insert(row.name, copy);
    }
    copies
}
