//! Chooses the next message for the hub. Only reports that have changed are sent.

use flotilla_proto::{Heartbeat, Report, grpc::MAX_MESSAGE_BYTES};

use crate::state::AgentState;

/// Bounds the work that one message makes for the hub.
pub const REPORTS_PER_MESSAGE: usize = 200;
/// A message takes no more reports once it has this size, which leaves room for the largest report. The hub closes a
/// stream whose message is over the limit, and the agent would send the same message on the next stream.
const FULL_MESSAGE_BYTES: usize = MAX_MESSAGE_BYTES / 2;

/// One message from the agent to the hub.
#[derive(Debug, PartialEq, Eq)]
pub enum AgentUpdate {
    Reports(Vec<Report>),
    Heartbeat(Heartbeat),
}

impl AgentState {
    /// Returns whether [`Self::next_update`] may have something to send.
    pub fn has_updates(&self) -> bool {
        self.is_heartbeat_due || !self.apps_to_report.is_empty()
    }

    /// Returns the next message, and counts it as sent. A heartbeat tells the hub that the reports before it are
    /// current, so it is sent only when no report is waiting.
    pub fn next_update(&mut self) -> Option<AgentUpdate> {
        let reports = self.take_changed_reports();
        if !reports.is_empty() {
            return Some(AgentUpdate::Reports(reports));
        }
        std::mem::take(&mut self.is_heartbeat_due).then(|| {
            AgentUpdate::Heartbeat(Heartbeat {
                watching: self.is_watching() && !self.is_standing_by(),
                member: self.member_facts.clone(),
                other_agents: self.other_agents.clone(),
            })
        })
    }

    fn take_changed_reports(&mut self) -> Vec<Report> {
        let mut reports = Vec::new();
        let mut bytes = 0;
        while reports.len() < REPORTS_PER_MESSAGE
            && bytes < FULL_MESSAGE_BYTES
            && let Some(app_id) = self.apps_to_report.pop_first()
        {
            let app = self.app(&app_id);
            let report = app.build_report(&app_id);
            let has_changed = match &app.last_report {
                Some(previous) => *previous != report,
                None => report.slot.is_some() || report.refusal.is_some(),
            };
            if has_changed {
                app.last_report = Some(report.clone());
                bytes += report.encoded_len();
                reports.push(report);
            }
            if app.is_empty() {
                self.apps.remove(&app_id);
            }
        }
        reports
    }
}
