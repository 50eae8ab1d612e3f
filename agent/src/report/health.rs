//! Builds an app's report from its state, and decides when its pods must be read to explain it.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use flotilla_proto::{AgentReason, AppId, Cause, Health, Intent, Phase, Report};

use super::pod_causes;
use crate::{
    kinds::{ChildProblem, PhaseWithCause, WorkloadStatus},
    record::AppRecord,
    state::{AppState, PodDiagnosis},
};

/// When to read the pods of an app that is not ready, and which.
pub struct PodRead {
    pub delay: Duration,
    pub replica_set: Option<String>,
}

impl AppState {
    pub(crate) fn build_report(&self, app_id: &AppId) -> Report {
        let mut health = self.record.as_ref().map(|record| self.health(record)).unwrap_or_default();
        // A lost Secret overrides any other cause. Running pods do not notice it, and new pods cannot say why it is
        // not repaired.
        if let Some(cause) =
            self.retained_secrets.lost_secret(|child_id| self.observed.contains_key(child_id))
        {
            health.phase = Phase::Failed;
            health.cause = Some(cause);
        }
        Report { app: app_id.clone(), slot: self.slot(), health, refusal: self.refusal.clone() }
    }

    fn health(&self, record: &AppRecord) -> Health {
        let PhaseWithCause { phase, cause } = self.phase(record);
        let children = self.desired().iter().filter_map(|(child_id, _)| self.observed.get(child_id));
        let addresses: BTreeSet<_> = children.flat_map(|observed| observed.addresses.clone()).collect();
        let autoscaled_workload = self.workloads().next().filter(|_| self.is_autoscaled());
        Health {
            details: None,
            phase,
            cause,
            ready_replicas: self
                .workloads()
                .map(|workload| workload.ready_replicas)
                .fold(0, u32::saturating_add),
            contents: self.contents.clone(),
            awaits_gateway: self.current_problems().any(|problem| *problem == ChildProblem::AwaitingGateway),
            scaled_to: autoscaled_workload.and_then(|workload| workload.desired_replicas.try_into().ok()),
            addresses: addresses.into_iter().collect(),
            held_until: self.held_until,
        }
    }

    fn phase(&self, record: &AppRecord) -> PhaseWithCause {
        let out_of_sync = self.out_of_sync_children().next();
        match record.slot.intent {
            Intent::Remove | Intent::Release if record.finished_at.is_some() => return PhaseWithCause::DONE,
            // With every child in sync, a failure can only be a prune's. That is retried, and the app is healthy.
            Intent::Run(_) if out_of_sync.is_none() => return self.phase_when_in_sync(),
            _ => {}
        }
        if let Some(failure) = &self.failure {
            let phase = if failure.reason == AgentReason::ApiError { Phase::Working } else { Phase::Failed };
            return PhaseWithCause::new(phase, failure.clone());
        }
        match out_of_sync {
            Some(child_id) if self.is_terminating(child_id) => PhaseWithCause::working(
                AgentReason::Applying,
                format!("waiting for the old {child_id} to finish terminating"),
            ),
            Some(child_id) => PhaseWithCause::working(AgentReason::Applying, format!("applying {child_id}")),
            None => PhaseWithCause::working(AgentReason::Removing, "waiting for the children to go"),
        }
    }

    /// Returns the phase of the first workload that is not ready. If all are, the app is done, even with a fault in
    /// another child.
    fn phase_when_in_sync(&self) -> PhaseWithCause {
        let mut phases = self.workloads().map(|workload| self.workload_phase(workload));
        phases.find(|workload| workload.phase != Phase::Done).unwrap_or_else(|| {
            let fault = self.current_problems().find_map(|problem| match problem {
                ChildProblem::Fault(cause) => Some(cause.clone()),
                ChildProblem::AwaitingGateway => None,
            });
            PhaseWithCause { phase: Phase::Done, cause: fault }
        })
    }

    /// Returns a workload's phase. A cause that was found in its pods replaces the one from its status.
    fn workload_phase(&self, workload: &WorkloadStatus) -> PhaseWithCause {
        let from_status = workload.phase();
        let pod_cause = self
            .diagnosis
            .as_ref()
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

    /// Returns the next read of the pods, or `None` if no workload needs one. Drops a diagnosis that is out of date.
    pub(crate) fn schedule_pod_read(&mut self, now: Instant) -> Option<PodRead> {
        let Some(workload) = self.workloads().find(|workload| workload.needs_diagnosis()) else {
            self.diagnosis = None;
            return None;
        };
        let (generation, replica_set) = (workload.generation, workload.replica_set.clone());
        self.diagnosis.take_if(|diagnosis| diagnosis.generation != generation);
        let diagnosis = self.diagnosis.get_or_insert(PodDiagnosis::new(generation, now));
        Some(PodRead { delay: diagnosis.time_until_read(now), replica_set })
    }

    /// Stores what a read of the pods has found.
    pub(crate) fn set_pod_cause(&mut self, cause: Option<Cause>, now: Instant) {
        if let Some(diagnosis) = &mut self.diagnosis {
            diagnosis.update(cause, now);
        }
    }
}
