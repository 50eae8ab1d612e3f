//! One app on one cluster: what the agent last reported, and what the hub has sent since.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_proto::{
    AgentReason, Cause, CheckReport, ClusterName, Health, HookPhase, HookReport, Instruction, Intent, Phase,
    Refusal, Report, Slot, Stamp,
};
use jiff::Timestamp;

use super::flaps::ReadinessHistory;

/// What the current streams say about one app. A connected cluster that is not listed has an empty slot.
pub type AppCopies = BTreeMap<ClusterName, AppCopy>;

/// A hub holds a million of these, so the large parts are behind pointers.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AppCopy {
    /// `None` until the agent has reported.
    reported: Option<Arc<Reported>>,
    /// What the slot will hold once the instruction that is in flight arrives.
    in_flight: Option<Arc<Slot>>,
    /// Whether that instruction only moves a cron job or an autoscaler's upper bound, and so replaces no pod.
    keeps_pods: bool,
    /// A preview has made this copy up from its row in the status, so it has no reports on hooks and checks.
    pub(crate) is_from_status: bool,
    pub(crate) readiness: ReadinessHistory,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Reported {
    slot: Option<Slot>,
    health: Health,
    refusal: Option<Refusal>,
}

static NOTHING_REPORTED: Reported = Reported {
    slot: None,
    health: Health {
        phase: Phase::Working,
        ready_replicas: 0,
        cause: None,
        contents: None,
        awaits_gateway: false,
        scaled_to: None,
        autoscaler: None,
        addresses: Vec::new(),
        held_until: None,
        image: None,
        details: None,
    },
    refusal: None,
};

/// The last few distinct reports on one app. Most of its copies report the same, and then need it in memory only once.
#[derive(Default)]
pub struct RecentReports(Vec<Arc<Reported>>);

impl RecentReports {
    /// Enough for the steps of a rolling update.
    const CAPACITY: usize = 8;

    /// Makes a copy share its report with the others that have the same.
    pub fn share(&mut self, copy: &mut AppCopy) {
        let Some(reported) = &mut copy.reported else { return };
        if let Some(index) = self.0.iter().position(|recent| recent == reported) {
            *reported = self.0.remove(index);
        }
        self.0.retain(|recent| Arc::strong_count(recent) > 1);
        self.0.truncate(Self::CAPACITY - 1);
        self.0.insert(0, reported.clone());
    }
}

impl AppCopy {
    pub(crate) const EMPTY: &Self = &Self {
        reported: None,
        in_flight: None,
        keeps_pods: false,
        is_from_status: false,
        readiness: ReadinessHistory::EMPTY,
    };

    fn reported(&self) -> &Reported {
        self.reported.as_deref().unwrap_or(&NOTHING_REPORTED)
    }

    /// Returns the instruction that the agent has recorded.
    pub(crate) fn slot(&self) -> Option<Slot> {
        self.reported().slot
    }

    pub(crate) fn in_flight(&self) -> Option<Slot> {
        self.in_flight.as_deref().copied()
    }

    pub(crate) fn health(&self) -> &Health {
        &self.reported().health
    }

    #[cfg(test)]
    pub(crate) fn health_mut(&mut self) -> &mut Health {
        &mut Arc::make_mut(self.reported.as_mut().unwrap()).health
    }

    pub(crate) fn refusal(&self) -> Option<&Refusal> {
        self.reported().refusal.as_ref()
    }

    /// Makes a report share its `contents` with another copy that has the same. Most copies of an app do, so a large
    /// fleet then holds them in memory once.
    pub fn share_contents<'a>(report: &mut Report, others: impl Iterator<Item = &'a Self>) {
        let mut candidates = others.take(8).map(|copy| &copy.health().contents);
        if let Some(same) = candidates.find(|contents| **contents == report.health.contents) {
            report.health.contents = same.clone();
        }
    }

    pub fn record_report(&mut self, mut report: Report, now: Timestamp) {
        let keeps_pods = self.keeps_pods && self.in_flight.is_some() && report.slot == self.in_flight();
        if self.slot().map(|slot| slot.intent) != report.slot.map(|slot| slot.intent) && !keeps_pods {
            self.readiness = ReadinessHistory::EMPTY;
        }
        // The agent reports a refused route as Done, so that an older hub, which cannot tell whether the revision is at
        // fault, rolls nothing back.
        if report.health.cause.as_ref().is_some_and(|cause| cause.reason == AgentReason::RouteRefused) {
            report.health.phase = Phase::Failed;
        }
        self.readiness.record(
            &self.reported.as_deref().unwrap_or(&NOTHING_REPORTED).health,
            &report.health,
            now,
        );
        // If the slot has changed, the instruction in flight has either arrived or will be refused.
        if self.slot() != report.slot {
            self.in_flight = None;
        }
        self.reported =
            Some(Arc::new(Reported { slot: report.slot, health: report.health, refusal: report.refusal }));
    }

    /// Records an instruction as sent. Returns false if the slot has changed since it was planned, in which case the
    /// agent would refuse it.
    pub fn record_sent(&mut self, instruction: &Instruction) -> bool {
        let slot = instruction.applied_to(self.slot());
        slot.map(|slot| (self.in_flight, self.keeps_pods) = (Some(Arc::new(slot)), false)).is_some()
    }

    /// Makes the slot that is in flight share its memory with that of another copy, if the two are the same.
    pub fn share_in_flight(&mut self, other: &Self) {
        if self.in_flight == other.in_flight {
            self.in_flight.clone_from(&other.in_flight);
        }
    }

    /// Records that the instruction just sent is one of `AppPlan::same_pods`. The copy then keeps its history of
    /// readiness, so that no soak starts again.
    pub fn record_same_pods(&mut self) {
        self.keeps_pods = true;
    }

    /// Returns the names of the CronJobs that may run on the member.
    pub(crate) fn cron_jobs(&self) -> &[String] {
        self.health().details.as_ref().map_or(&[], |details| &details.cron_jobs)
    }

    /// Returns the report on a hook, unless it is the failure of a Job other than `job`.
    pub(crate) fn hook(&self, id: &str, job: &str) -> Option<&HookReport> {
        let report = self.health().details.as_ref()?.hooks.iter().find(|report| report.id == id)?;
        Some(report).filter(|report| report.phase != HookPhase::Failed || report.job == job)
    }

    pub(crate) fn check(&self, id: &str) -> Option<&CheckReport> {
        self.health().details.as_ref()?.checks.iter().find(|report| report.id == id)
    }

    /// Returns whether the slot tells the agent to run the app.
    pub fn runs(&self) -> bool {
        self.slot().is_some_and(|slot| slot.intent.is_run())
    }

    pub fn stamp(&self) -> Option<Stamp> {
        self.slot().map(|slot| slot.stamp)
    }

    pub fn is_empty(&self) -> bool {
        self.slot().is_none() && self.in_flight.is_none()
    }

    /// Returns why the agent refused the instruction in flight, unless that was an API error, which the agent retries.
    pub(crate) fn refusal_cause(&self) -> Option<&Cause> {
        let refusal = self.refusal().filter(|refusal| refusal.cause.reason != AgentReason::ApiError)?;
        self.in_flight().filter(|sent| sent.stamp == refusal.stamp).map(|_| &refusal.cause)
    }

    /// Returns the reason that the agent gives for the copy's health.
    pub(crate) fn reason(&self) -> Option<AgentReason> {
        self.health().cause.as_ref().map(|cause| cause.reason)
    }

    pub(crate) fn ready_replicas(&self) -> i32 {
        self.health().ready_replicas.try_into().unwrap_or(i32::MAX)
    }

    /// Returns when the hold ends that keeps the copy running, although its agent has been told to remove it.
    pub fn removal_held_until(&self) -> Option<Timestamp> {
        self.health().held_until.filter(|_| self.slot().is_some_and(|slot| slot.intent == Intent::Remove))
    }

    /// Returns the replica count that an autoscaler has chosen.
    pub(crate) fn scaled_to(&self) -> Option<i32> {
        self.health().scaled_to.map(|count| count.try_into().unwrap_or(i32::MAX))
    }

    /// Returns the upper bound that the autoscaler has on the member.
    pub(crate) fn autoscaler_bound(&self) -> Option<i32> {
        self.health().autoscaler.map(|autoscaler| autoscaler.max_replicas.try_into().unwrap_or(i32::MAX))
    }

    /// Returns whether the agent has carried out exactly this intent, with no other instruction in flight.
    pub(crate) fn has_completed(&self, intent: Intent) -> bool {
        self.slot().is_some_and(|slot| slot.intent == intent)
            && self.in_flight.is_none()
            && self.health().phase == Phase::Done
    }
}
