//! Follows the hook that is running until its outcome is stored, whether or not a task still names it.

use std::time::Duration;

use flotilla_proto::Intent;
use serde_json::Value;
use tracing::warn;

use super::{
    context::AgentContext,
    errors::Interruption,
    hook_jobs::{HookJobs, job_failure},
};
use crate::{
    children::HookJob,
    record::{RecordedHookRun, RunState, bounded_duration},
    report::job_causes,
    state::{Holdup, HoldupKind},
};

impl<Context: AgentContext> HookJobs<'_, Context> {
    /// Reads the running Job if that is due, and schedules the next read. While the app is held, the Job is only read.
    pub async fn poll(&mut self, run: RecordedHookRun, is_held: bool) -> Result<(), Interruption> {
        let RunState::Running { uid, timeout_seconds } = &run.state else { return Ok(()) };
        let (context, app_id, timeout) = (self.context, self.app_id, bounded_duration(*timeout_seconds));
        let now = context.monotonic_now();
        let (is_due, delay) = context.with_app(app_id, |app| app.progress().schedule_poll(uid, now));
        context.requeue_after(app_id, delay);
        if !is_due {
            return Ok(());
        }

        let job = context.read_job(app_id, &run.job).await;
        let job = job.map_err(|error| job_failure("read the hook's Job", &error))?;
        let job = job.filter(|job| job.metadata.uid == *uid);
        if let Some(job) = job.as_ref().filter(|job| job.is_unstarted()) {
            return if is_held { Ok(()) } else { self.resume_or_cancel(run, job, timeout).await };
        }
        let mut pods = Vec::new();
        if !job.as_ref().is_some_and(HookJob::is_complete) {
            let listed = context.list_job_pods(app_id, uid).await;
            pods = listed.map_err(|error| job_failure("read the hook's pods", &error))?;
        }
        let outcome = context.with_app(app_id, |app| {
            job_causes::outcome(job.as_ref(), &pods, app.progress().holdup_message(uid))
        });
        if let Some(state) = outcome {
            return self.store_run(RecordedHookRun { state, ..run }).await;
        }

        let holdup = self.find_holdup(job.as_ref(), &pods).await?;
        if let Some((cause, job)) = self.note_holdup(holdup, timeout).zip(job)
            && !is_held
            && self.record.slot.intent != Intent::Release
        {
            // The run is recorded as failed only once the Job controller has failed the Job, and its pod is gone.
            self.verify_stored_record().await?;
            let stopped = context.patch_job(app_id, &run.job, job.stop_patch(&cause)).await;
            stopped.map_err(|error| job_failure("stop the hook's Job", &error))?;
            warn!(app = %app_id, job = run.job, cause, "stopped a hook that cannot start");
        }
        Ok(())
    }

    async fn find_holdup(
        &self,
        job: Option<&HookJob>,
        pods: &[Value],
    ) -> Result<Option<Holdup>, Interruption> {
        let mut events = Vec::new();
        if let Some(uid) = job.and_then(|job| job_causes::events_subject(job, pods)) {
            let listed = self.context.list_events(self.app_id, uid).await;
            events = listed.map_err(|error| job_failure("read the hook's Events", &error))?;
        }
        Ok(job_causes::holdup(job, pods, &events))
    }

    fn note_holdup(&self, holdup: Option<Holdup>, timeout: Duration) -> Option<String> {
        let now = self.context.monotonic_now();
        self.context.with_app(self.app_id, |app| app.progress().note_holdup(holdup, timeout, now))
    }

    /// Deals with a Job that is recorded but was never resumed, because the agent crashed or the call failed.
    async fn resume_or_cancel(
        &mut self,
        run: RecordedHookRun,
        job: &HookJob,
        timeout: Duration,
    ) -> Result<(), Interruption> {
        self.verify_stored_record().await?;
        if !self.context.with_app(self.app_id, |app| app.wants_job(&run.id, &run.job)) {
            // The Job goes first, because a resume that got no answer may yet arrive.
            self.delete(job).await?;
            return self.forget_run(&run.id).await;
        }
        let Err(error) = self.context.patch_job(self.app_id, &run.job, job.resume_patch()).await else {
            return Ok(());
        };
        let message = job_failure("resume its Job", &error).message;
        let holdup = Holdup { kind: HoldupKind::Waiting, pod: String::new(), message };
        let Some(cause) = self.note_holdup(Some(holdup), timeout) else { return Ok(()) };
        self.delete(job).await?;
        self.store_run(RecordedHookRun { state: RunState::failed(None, &cause), ..run }).await
    }
}
