//! Records what agents do on their streams: connect, report, send heartbeats and disconnect.

use std::sync::Arc;

use flotilla_planner::{AppCopy, Progress};
use flotilla_proto::{ClusterName, Digest, Heartbeat, Phase, Report};
use tokio::sync::Notify;

use crate::state::{AgentInfo, FollowUp, LeaderState, Now, StreamError, StreamId};

/// Bounds what one member can make the hub remember.
const MAX_APPS_PER_STREAM: usize = 50_000;
/// A smaller change in clock skew may only be the time that a heartbeat took to arrive.
const CLOCK_SKEW_TOLERANCE_SECONDS: u64 = 2;

impl LeaderState {
    /// Registers a stream and ends the cluster's previous one. Returns its id, and the signal that its outbox has changed.
    ///
    /// Returns `None` unless `fingerprint` is that of the cluster's approved identity.
    pub fn open_stream(
        &mut self,
        cluster: &ClusterName,
        fingerprint: Digest,
        agent: AgentInfo,
        now: Now,
    ) -> Option<(StreamId, Arc<Notify>)> {
        if !self.is_approved_as(cluster, fingerprint) {
            return None;
        }
        self.end_stream(cluster, now);
        let opened = self.connections.open_stream(cluster, agent);
        self.update_member_state(cluster, now);
        opened
    }

    /// Records that a stream has closed. Does nothing if the hub had ended it already.
    pub fn close_stream(&mut self, stream_id: &StreamId, now: Now) {
        if self.connections.current_stream_mut(stream_id).is_ok() {
            self.end_stream(&stream_id.cluster, now);
            self.update_member_state(&stream_id.cluster, now);
        }
    }

    pub fn record_heartbeat(
        &mut self,
        stream_id: &StreamId,
        heartbeat: Heartbeat,
        now: Now,
    ) -> Result<(), StreamError> {
        let cluster = &stream_id.cluster;
        let previous =
            self.connections.current_stream_mut(stream_id)?.last_heartbeat.replace(heartbeat.clone());
        if heartbeat.watching {
            self.connections.reset_lost_after_timer(cluster, now.steady);
        }
        if previous.as_ref() != Some(&heartbeat) {
            self.update_member_state(cluster, now);
            // The first facts about the cluster, such as its Kubernetes version, are shown without delay.
            if previous.is_none_or(|previous| previous.member.is_none()) {
                self.follow_ups.push(FollowUp::reconcile_member_now(cluster.clone()));
            }
            self.schedule_member_reconcile(cluster);
        }
        Ok(())
    }

    /// Records how far the agent's clock is ahead of the hub's.
    pub fn record_clock_skew(&mut self, stream_id: &StreamId, seconds: i64) {
        let Ok(stream) = self.connections.current_stream_mut(stream_id) else { return };
        if stream.clock_skew_seconds.abs_diff(seconds) > CLOCK_SKEW_TOLERANCE_SECONDS {
            stream.clock_skew_seconds = seconds;
            self.schedule_member_reconcile(&stream_id.cluster);
        }
    }

    /// Records a report on one app. A report names no cluster, so an agent cannot report for another's.
    pub fn record_report(
        &mut self,
        stream_id: &StreamId,
        mut report: Report,
        now: Now,
    ) -> Result<(), StreamError> {
        let (id, cluster) = (report.app.clone(), &stream_id.cluster);
        let stream = self.connections.current_stream_mut(stream_id)?;

        let entry = self.apps.entry(id.clone()).or_default();
        if report.health.phase == Phase::Failed {
            entry.record_failure(&id, &mut self.follow_ups);
        }
        let copies = Arc::make_mut(&mut entry.copies);
        AppCopy::share_contents(&mut report, copies.values());
        let copy = copies.entry(cluster.clone()).or_default();
        let before = copy.clone();
        copy.record_report(report, now.wall);
        entry.recent_reports.share(copy);

        let (progress, is_running) = (Progress::between(&before, copy), copy.runs());
        stream.slots = stream.slots + usize::from(!copy.is_empty()) - usize::from(!before.is_empty());
        stream.running_apps = stream.running_apps + usize::from(is_running) - usize::from(before.runs());
        if copy.is_empty() {
            copies.remove(cluster);
        }
        if stream.slots > MAX_APPS_PER_STREAM {
            return Err(StreamError::TooManyApps);
        }
        if is_running != before.runs() || entry.orphans.contains(cluster) {
            self.schedule_member_reconcile(cluster);
        }
        self.schedule_for_report(&id, progress, now);
        self.schedule_waiting_dependents(&id, now);
        Ok(())
    }
}
