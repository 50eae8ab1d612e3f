//! Decides when each check and query of an app is sent, and adds up the answers. Readings are kept only in memory.

use std::time::{Duration, Instant};

use flotilla_proto::{AppId, CheckReport, CheckTask, Sample, truncate_message};
use jiff::Timestamp;

use super::{
    agent_state::AgentState,
    app_state::AppState,
    readiness::ReadyStreak,
    readings::{CheckId, Readings},
};
use crate::record::bounded_duration;

const MIN_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Debug, PartialEq, Eq)]
pub enum CheckStep {
    Send(DueQuery),
    Wait(Duration),
    /// Nothing is due until the tasks or the app's readiness change.
    Rest,
}

#[derive(Debug, PartialEq, Eq)]
pub struct DueQuery {
    pub query: String,
    /// The time to evaluate the query at, if it is for the baseline.
    pub time: Option<Timestamp>,
    sent_at: Instant,
    /// When the child set became ready. `None` for a one-off query, which does not depend on that.
    ready_since: Option<Instant>,
}

impl AgentState {
    /// Returns the checks and queries that may have become due since the last call.
    pub fn take_checks_to_measure(&mut self) -> impl Iterator<Item = CheckId> + use<> {
        std::mem::take(&mut self.checks_to_measure).into_iter()
    }

    pub(crate) fn queue_checks(&mut self, app_id: &AppId) {
        let ids =
            self.apps.get(app_id).and_then(AppState::tasks).into_iter().flat_map(|tasks| tasks.reading_ids());
        self.checks_to_measure.extend(ids.map(|id| CheckId { app_id: app_id.clone(), id: id.clone() }));
    }
}

impl AppState {
    /// Gives each check and query of the record its readings, and drops all others.
    pub(super) fn align_readings(&mut self) {
        let mut previous = std::mem::take(&mut self.readings);
        let Some(tasks) = self.tasks() else { return };
        let checks =
            tasks.checks.iter().map(|check| (&check.id, (check.query.clone(), check.baseline.clone())));
        let queries = tasks.queries.iter().map(|query| (&query.id, (query.query.clone(), None)));
        let readings = checks.chain(queries).map(|(id, source)| {
            let kept = previous.extract_if(.., |kept| kept.report.id == *id && kept.source == source).next();
            let report = CheckReport { id: id.clone(), ..CheckReport::default() };
            kept.unwrap_or(Readings { report, source, last_sent: None, errors_since: None })
        });
        self.readings = readings.collect();
    }

    /// Stores the child set's readiness. A check has no latest reading while there is none.
    pub(crate) fn set_readiness(&mut self, readiness: Option<ReadyStreak>) {
        self.readiness = readiness;
        if readiness.is_none() {
            let check_count = self.tasks().map_or(0, |tasks| tasks.checks.len());
            for readings in self.readings.iter_mut().take(check_count) {
                (readings.report.latest, readings.report.error_seconds) = (None, 0);
                (readings.last_sent, readings.errors_since) = (None, None);
            }
        }
    }

    pub(crate) fn check_reports(&self) -> Vec<CheckReport> {
        self.readings.iter().map(|readings| readings.report.clone()).collect()
    }

    fn check_task(&self, id: &str) -> Option<&CheckTask> {
        self.tasks()?.checks.iter().find(|check| check.id == id)
    }

    pub(crate) fn next_check_step(&self, id: &str, now: Instant) -> CheckStep {
        let Some(readings) = self.readings.iter().find(|readings| readings.report.id == id) else {
            return CheckStep::Rest;
        };
        let send = |time, ready_since| {
            CheckStep::Send(DueQuery { query: readings.source.0.clone(), time, sent_at: now, ready_since })
        };
        let Some(check) = self.check_task(id) else {
            return if readings.report.latest.is_none() { send(None, None) } else { CheckStep::Rest };
        };
        let Some(ReadyStreak { since, .. }) = self.readiness else { return CheckStep::Rest };
        let due = match readings.last_sent {
            Some(last_sent) => last_sent + bounded_duration(check.interval_seconds).max(MIN_INTERVAL),
            None => since + bounded_duration(check.delay_seconds),
        };
        if now < due {
            return CheckStep::Wait(due - now);
        }
        let lacks_baseline = matches!(readings.report.baseline, None | Some(Sample::Error(_)));
        let key = check.baseline.as_ref().filter(|_| lacks_baseline);
        send(key.and_then(|key| self.ledger().baseline_time(key)), Some(since))
    }

    /// Adds an answer, unless the task or the app's readiness has changed while the query was in flight.
    pub(crate) fn record_answer(&mut self, id: &str, sent: DueQuery, mut sample: Sample, now: Instant) {
        let current = self.next_check_step(id, sent.sent_at);
        if !matches!(current, CheckStep::Send(due) if due == sent) {
            return;
        }
        let keep = self.check_task(id).map_or(1, |check| check.keep);
        let Some(readings) = self.readings.iter_mut().find(|readings| readings.report.id == id) else {
            return;
        };
        if sent.time.is_some() {
            readings.report.baseline = Some(sample.clone());
            // Once the baseline is known, the reading itself is still due.
            let Sample::Error(message) = sample else { return };
            sample = Sample::Error(truncate_message(&format!("cannot read the baseline: {message}")));
        }
        readings.last_sent = Some(sent.sent_at);
        readings.errors_since =
            matches!(sample, Sample::Error(_)).then(|| readings.errors_since.unwrap_or(now));
        readings.report.error_seconds = readings.errors_since.map_or(0, |since| (now - since).as_secs());
        readings.report.record(sample, keep);
    }
}
