//! The steps that starting, following and removing hooks have in common: listing Jobs, deleting one, and storing a run.

use flotilla_daemon::api;
use flotilla_proto::{AgentReason, AppId, Cause};
use kube::api::Preconditions;
use tracing::{info, warn};

use super::{
    context::AgentContext,
    errors::{Interruption, api_failure},
    record_store::{read_record_status, store_record},
};
use crate::{
    children::HookJob,
    record::{AppRecord, RecordedHookRun, RecordedTasks, RunState},
};

/// Makes calls that were decided from one record, and stops as soon as the app has another.
pub struct HookJobs<'a, Context> {
    pub context: &'a Context,
    pub app_id: &'a AppId,
    pub record: AppRecord,
}

impl<'a, Context: AgentContext> HookJobs<'a, Context> {
    pub fn new(context: &'a Context, app_id: &'a AppId) -> Result<Self, Interruption> {
        let record = context.with_app(app_id, |app| app.record.clone()).ok_or(Interruption::RecordChanged)?;
        Ok(Self { context, app_id, record })
    }

    /// Lists the app's hook Jobs. If one has started that the ledger does not know, it is recorded, and the
    /// reconcile starts again.
    pub async fn list(&mut self) -> Result<Vec<HookJob>, Interruption> {
        let jobs = self.context.list_hook_jobs(self.app_id).await;
        self.adopt_from(jobs.map_err(|error| job_failure("list the hooks' Jobs", &error))?).await
    }

    pub async fn adopt_from(&mut self, jobs: Vec<HookJob>) -> Result<Vec<HookJob>, Interruption> {
        if let Some(run) = self.context.with_app(self.app_id, |app| app.run_to_adopt(&jobs)) {
            self.store_run(run).await?;
            return Err(Interruption::RecordChanged);
        }
        let running = jobs.iter().find(|job| job.is_running()).map(|job| job.metadata.name.clone());
        self.context.with_app(self.app_id, |app| app.progress().other_job = running);
        Ok(jobs)
    }

    /// Deletes the Jobs that were created but will never be started.
    pub async fn delete_abandoned(&self, jobs: &[HookJob]) -> Result<(), Interruption> {
        for job in jobs {
            if self.context.with_app(self.app_id, |app| app.is_abandoned(job)) {
                self.verify_stored_record().await?;
                self.delete(job).await?;
            }
        }
        Ok(())
    }

    /// Deletes a Job with its pods, unless it has changed since it was read. So none is deleted that has just started.
    pub async fn delete(&self, job: &HookJob) -> Result<(), Cause> {
        let (name, resource_version) = (&job.metadata.name, job.metadata.resource_version.clone());
        let unchanged = Preconditions { uid: Some(job.metadata.uid.clone()), resource_version };
        api::ignore_not_found(self.context.delete_job(self.app_id, name, unchanged).await)
            .map_err(|error| job_failure(&format!("delete the Job {name}"), &error))?;
        info!(app = %self.app_id, job = name, "deleted a hook's Job");
        Ok(())
    }

    /// Checks that no other agent has recorded anything since, before a Job that has been read is changed.
    pub async fn verify_stored_record(&self) -> Result<(), Interruption> {
        let status = read_record_status(self.context, self.app_id).await;
        status.map_err(|error| api_failure("read the record", &error))?;
        self.current_record().map(drop)
    }

    /// Stores a hook's run. Only then is it reported.
    pub async fn store_run(&mut self, run: RecordedHookRun) -> Result<(), Interruption> {
        let tasks = self.record.tasks.clone();
        let named = tasks.as_deref().map(RecordedTasks::hook_ids).unwrap_or_default();
        let mut record = self.current_record()?;
        record.ledger_mut().put(run.clone(), &named);
        self.store(record).await?;

        let (app, RecordedHookRun { job, state, .. }) = (self.app_id, run);
        match state {
            RunState::Running { .. } => info!(%app, job, "running a hook"),
            RunState::Passed => info!(%app, job, "a hook has passed"),
            RunState::Failed { exit_code, .. } => warn!(%app, job, exit_code, "a hook has failed"),
        }
        if !matches!(state, RunState::Running { .. }) {
            self.context.count_hook_outcome(state == RunState::Passed);
        }
        Ok(())
    }

    /// Takes a run whose Job never started out of the ledger.
    pub async fn forget_run(&mut self, hook_id: &str) -> Result<(), Interruption> {
        let mut record = self.current_record()?;
        record.ledger_mut().runs.retain(|run| run.id != hook_id);
        self.store(record).await
    }

    async fn store(&mut self, record: AppRecord) -> Result<(), Interruption> {
        let stored = store_record(self.context, self.app_id, record.clone()).await;
        stored.map_err(|error| api_failure("update the record", &error))?;
        self.record = record;
        Ok(())
    }

    /// Returns the record in memory, if it is known to be stored and still has the same slot and ledger.
    pub fn current_record(&self) -> Result<AppRecord, Interruption> {
        self.context.with_app(self.app_id, |app| {
            if app.unconfirmed_write.is_some() {
                return Err(
                    Cause::new(AgentReason::ApiError, "the last write of the record got no answer").into()
                );
            }
            let is_same =
                |record: &AppRecord| record.slot == self.record.slot && record.ledger == self.record.ledger;
            app.record.clone().filter(is_same).ok_or(Interruption::RecordChanged)
        })
    }
}

/// Describes a failed call for a Job or its pods.
pub fn job_failure(action: &str, error: &kube::Error) -> Cause {
    let cause = api_failure(action, error);
    // Only the authorizer words a refusal in this way. A quota has the same status code.
    if api::status_code(error) == Some(403) && cause.message.contains(" in API group ") {
        return Cause::new(
            AgentReason::KindNotAllowed,
            format!("upgrade the agent's chart; {}", cause.message),
        );
    }
    cause
}
