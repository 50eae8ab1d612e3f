//! Builds an app's report from its state, and decides when its pods must be read to explain it.

use std::time::{Duration, Instant};

use flotilla_proto::{AgentReason, AppId, Cause, Health, Intent, Phase, Report, truncate_message};

use super::pod_causes;
use crate::{
    children::ChildId,
    kinds::{ChildProblem, PhaseWithCause, PodQuery, WorkloadStatus},
    record::AppRecord,
    state::{AppState, PodDiagnosis, ReadinessInput, ReadyStreak},
};

/// When to read the pods of an app that is not ready, and which.
pub struct PodRead {
    pub delay: Duration,
    pub workload: ChildId,
    pub pods: PodQuery,
}

impl AppState {
    pub(crate) fn build_report(&self, app_id: &AppId) -> Report {
        let health = self.record.as_ref().map(|record| self.health(record)).unwrap_or_default();
        Report { app: app_id.clone(), slot: self.slot(), health, refusal: self.refusal.clone() }
    }

    fn health(&self, record: &AppRecord) -> Health {
        let PhaseWithCause { phase, cause } = self.phase(record);
        let addresses = self.addresses();
        let (ready_replicas, scaled_to) = self.main_replicas();
        Health {
            details: self.details(record, &addresses),
            phase,
            cause,
            ready_replicas,
            contents: self.contents.clone(),
            awaits_gateway: self.current_problems().any(|problem| *problem == ChildProblem::AwaitingGateway),
            scaled_to,
            autoscaler: record
                .outline
                .main_autoscaler()
                .and_then(|main| self.observed.get(&main.id)?.autoscaler),
            addresses,
            held_until: self.held_until,
            image: Some(
                self.observed.values().find_map(|observed| observed.image.clone()).unwrap_or_default(),
            ),
        }
    }

    /// Returns the main Deployment's ready replicas, and the count that an autoscaler has chosen if one owns it.
    fn main_replicas(&self) -> (u32, Option<u32>) {
        let main = self.workloads().find(|(child_id, _)| Some(*child_id) == self.main_workload());
        let autoscaled_main = main.filter(|(child_id, _)| self.is_autoscaled(child_id));
        (
            main.map_or(0, |(_, workload)| workload.ready_replicas),
            autoscaled_main.and_then(|(_, workload)| workload.desired_replicas.try_into().ok()),
        )
    }

    /// Returns the phase of the child set, or `None` if the app is not to run.
    fn running_phase(&self) -> Option<PhaseWithCause> {
        self.record.as_ref().filter(|record| record.slot.intent.is_run()).map(|record| self.phase(record))
    }

    pub(super) fn is_ready(&self) -> bool {
        self.running_phase().is_some_and(|running| running.phase == Phase::Done)
    }

    /// Notes whether the child set has become ready, or has stopped being so.
    pub(crate) fn track_readiness(&mut self, now: impl FnOnce() -> Instant) {
        let readiness = self.running_phase().and_then(|PhaseWithCause { phase, cause }| {
            let (ready_replicas, scaled_to) = self.main_replicas();
            let input = ReadinessInput { is_done: phase == Phase::Done, cause, ready_replicas, scaled_to };
            ReadyStreak::next(self.readiness, &input, now)
        });
        self.set_readiness(readiness);
    }

    fn phase(&self, record: &AppRecord) -> PhaseWithCause {
        // A lost Secret overrides any other cause. Running pods do not notice it, and new pods cannot say why it is
        // not repaired.
        if let Some(cause) =
            self.retained_secrets.lost_secret(|child_id| self.observed.contains_key(child_id))
        {
            return PhaseWithCause::new(Phase::Failed, cause);
        }
        if record.is_placeholder() {
            return PhaseWithCause::working(AgentReason::Applying, "the app has not been sent here yet");
        }
        let out_of_sync = self.out_of_sync_children().next();
        match record.slot.intent {
            Intent::Remove | Intent::Release if record.finished_at.is_some() => return PhaseWithCause::DONE,
            // With every child in sync, a failure can only be a prune's. That is retried, and the app is healthy.
            Intent::Run(_) if out_of_sync.is_none() => return self.phase_when_in_sync(),
            _ => {}
        }
        if let Some(failure) =
            self.failure.clone().or_else(|| self.blocked_child(self.out_of_sync_children()))
        {
            let may_pass = matches!(failure.reason, AgentReason::ApiError | AgentReason::KindUnavailable);
            return PhaseWithCause::new(if may_pass { Phase::Working } else { Phase::Failed }, failure);
        }
        match out_of_sync {
            Some(child_id) if self.is_terminating(child_id) => PhaseWithCause::working(
                AgentReason::Applying,
                format!("waiting for the old {child_id} to finish terminating"),
            ),
            Some(child_id) => PhaseWithCause::working(AgentReason::Applying, format!("applying {child_id}")),
            None => {
                let for_job = self.wait_for_job_message().filter(|_| record.slot.intent == Intent::Remove);
                let message = for_job.as_deref().unwrap_or("waiting for the children to go");
                PhaseWithCause::working(AgentReason::Removing, message)
            }
        }
    }

    /// Describes the first of these objects that cannot be applied because of its kind.
    pub(super) fn blocked_child<'a>(&self, mut ids: impl Iterator<Item = &'a ChildId>) -> Option<Cause> {
        ids.find_map(|child_id| {
            let Cause { reason, message, .. } = self.kind_status(child_id.kind).cause(child_id.kind)?;
            Some(Cause::new(reason, format!("cannot apply {child_id}: {message}")))
        })
    }

    /// Returns the one of these objects that is furthest from ready, or `None` if all are ready.
    pub(super) fn least_ready<'a>(
        &self,
        ids: impl Iterator<Item = &'a ChildId>,
    ) -> Option<(&'a ChildId, PhaseWithCause)> {
        let unready = ids.filter_map(|child_id| Some((child_id, self.unreadiness(child_id)?)));
        unready
            .min_by_key(|(child_id, phase)| (severity_rank(phase), Some(*child_id) != self.main_workload()))
    }

    /// Returns the phase of the child that is furthest from ready, so that a slow one does not hide one that has
    /// failed. If all are ready, the app is done, even with a fault in a route, an autoscaler or a budget.
    fn phase_when_in_sync(&self) -> PhaseWithCause {
        let worst = self.least_ready(self.desired().iter().map(|(child_id, _)| child_id));
        worst.map(|(child_id, phase)| self.naming(child_id, phase)).unwrap_or_else(|| {
            let fault = self.current_problems().find_map(|problem| match problem {
                ChildProblem::Fault(cause) => Some(cause.clone()),
                ChildProblem::AwaitingGateway => None,
            });
            let overlap = || self.budget_check.as_ref()?.overlap.clone();
            PhaseWithCause { phase: Phase::Done, cause: fault.or_else(overlap) }
        })
    }

    fn unreadiness(&self, child_id: &ChildId) -> Option<PhaseWithCause> {
        let observed = self.observed.get(child_id).filter(|_| self.skip_cause(child_id).is_none())?;
        let of_pods = observed.workload.as_ref().map(|workload| self.workload_phase(child_id, workload));
        of_pods.filter(|pods| pods.phase != Phase::Done).or_else(|| observed.unreadiness.as_deref().cloned())
    }

    /// Starts a cause with the child that it is about, unless that is the main Deployment.
    fn naming(&self, child_id: &ChildId, mut phase: PhaseWithCause) -> PhaseWithCause {
        if let Some(cause) = phase.cause.as_mut().filter(|_| Some(child_id) != self.main_workload()) {
            cause.message = truncate_message(&format!("{child_id}: {}", cause.message));
            cause.is_outside_main_deployment = true;
        }
        phase
    }

    /// Returns a workload's phase. A cause that was found in its pods replaces the one from its status.
    fn workload_phase(&self, child_id: &ChildId, workload: &WorkloadStatus) -> PhaseWithCause {
        let from_status = workload.phase();
        let pod_cause = self
            .diagnoses
            .iter()
            .find_map(|(diagnosed_id, diagnosis)| (diagnosed_id == child_id).then_some(diagnosis))
            .filter(|diagnosis| diagnosis.generation == workload.generation && workload.needs_diagnosis())
            .and_then(|diagnosis| diagnosis.cause.clone());
        match pod_cause {
            Some(cause) if from_status.phase == Phase::Failed => PhaseWithCause::new(Phase::Failed, cause),
            Some(cause) => PhaseWithCause::new(pod_causes::phase_for(cause.reason), cause),
            None => from_status,
        }
    }

    /// Returns the problems of the desired children, in the reverse order of applying. That puts a route's before an
    /// autoscaler's, because a refused route keeps users out.
    fn current_problems(&self) -> impl Iterator<Item = &ChildProblem> {
        self.problems
            .iter()
            .rev()
            .filter(|(child_id, _)| self.is_desired(child_id))
            .map(|(_, problem)| problem)
    }

    /// Returns the next read of pods, or `None` if no workload needs one. Drops the diagnoses that are out of date.
    pub(crate) fn schedule_pod_read(&mut self, now: Instant) -> Option<PodRead> {
        let mut previous = std::mem::take(&mut self.diagnoses);
        let unready = self
            .wanted_ids()
            .filter_map(|id| Some((id, self.observed.get(id)?.workload.as_ref()?)))
            .filter(|(id, workload)| workload.needs_diagnosis() && self.is_kind_synced(id.kind));
        let diagnoses = unready.map(|(child_id, workload)| {
            let generation = workload.generation;
            let current = previous
                .extract_if(.., |(id, found)| id == child_id && found.generation == generation)
                .next();
            current.unwrap_or_else(|| (child_id.clone(), PodDiagnosis::new(generation, now)))
        });
        self.diagnoses = diagnoses.collect();
        let (child_id, next) =
            self.diagnoses.iter().min_by_key(|(_, diagnosis)| diagnosis.time_until_read(now))?;
        let pods = self.observed.get(child_id)?.workload.as_ref()?.pods.clone();
        Some(PodRead { delay: next.time_until_read(now), workload: child_id.clone(), pods })
    }

    /// Stores what a read of a workload's pods has found.
    pub(crate) fn set_pod_cause(&mut self, workload: &ChildId, cause: Option<Cause>, now: Instant) {
        if let Some((_, diagnosis)) = self.diagnoses.iter_mut().find(|(child_id, _)| child_id == workload) {
            diagnosis.update(cause, now);
        }
    }
}

/// Sorts first what the hub acts on soonest. It treats a missed deadline, or a pod that is starting, as only slow.
fn severity_rank(PhaseWithCause { phase, cause }: &PhaseWithCause) -> (bool, u8) {
    use AgentReason::{ObjectNotReady, ProbeFailing, ProgressDeadlineExceeded, RollingOut, Unschedulable};
    let rank = match cause {
        Some(Cause { reason: ProbeFailing, pod_is_starting: false, .. }) => 1,
        Some(Cause { reason: ProbeFailing | ProgressDeadlineExceeded | Unschedulable, .. }) => 2,
        Some(Cause { reason: ObjectNotReady | RollingOut, .. }) | None => 3,
        Some(_) => 0,
    };
    (*phase != Phase::Failed, rank)
}
