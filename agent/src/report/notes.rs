//! Lists a copy's cron jobs, hooks and checks, and the facts about its objects that do not affect its phase.

use flotilla_proto::{AgentReason, Cause, CopyDetails};

use crate::{record::AppRecord, state::AppState};

impl AppState {
    pub(super) fn details(&self, record: &AppRecord, addresses: &[String]) -> Option<Box<CopyDetails>> {
        let kept = record.inventory.kept.iter().map(|child_id| {
            let message = format!(
                "{child_id} has left the app and is kept; delete it on the member if it is not needed"
            );
            Cause::new(AgentReason::Kept, message)
        });
        let skipped = record.outline.optional.iter().filter_map(|child_id| {
            let Cause { reason, message, .. } = self.skip_cause(child_id)?;
            Some(Cause::new(reason, format!("{child_id} is optional and is skipped: {message}")))
        });
        let left_kinds = record
            .inventory
            .kinds
            .keys()
            .filter(|kind| !record.outlines().any(|outline| outline.kinds.contains_key(kind)));
        let unpruned = left_kinds.filter(|_| record.slot.intent.is_run()).filter_map(|&kind| {
            let Cause { reason, message, .. } = self.kind_status(kind).cause(kind)?;
            Some(Cause::new(reason, format!("a {kind} that has left the app cannot be pruned: {message}")))
        });
        CopyDetails {
            entry_addresses: Some(self.entry_addresses()).filter(|entry| entry != addresses),
            cron_jobs: self
                .possible_cron_jobs()
                .into_iter()
                .take(CopyDetails::MAX_CRON_JOBS)
                .cloned()
                .collect(),
            notes: unpruned.chain(kept).chain(skipped).take(CopyDetails::MAX_NOTES).collect(),
            hooks: self.hook_reports(),
            checks: self.check_reports(),
        }
        .if_any()
    }
}
