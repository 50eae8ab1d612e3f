//! The three places at which a reconcile deals with hooks. `state/hooks.rs` decides which hook is next.
//!
//! A hook starts in three writes: its Job is created suspended, its run is stored in the record, and the Job is
//! resumed. The write of the record is conditional, so of two agents only one can start it.
//!
//! A failure here is not the running copy's. It shows in the hook's message, and holds up no repair.

use std::time::Duration;

use flotilla_daemon::api;
use flotilla_proto::{AgentReason, AppId, Cause, Intent};
use tracing::{debug, warn};

use super::{
    context::AgentContext,
    errors::Interruption,
    hook_jobs::{HookJobs, job_failure},
    sync::write_prepared,
};
use crate::{
    children::HookJob,
    record::{RecordedHook, RunState},
    state::{HookStep, start_timeout_message},
};

/// How often the Jobs are listed, while one runs that the ledger has no place for.
const OTHER_JOB_POLL_INTERVAL: Duration = Duration::from_secs(2);

/// Brings the ledger up to date. This comes before the children are pruned or removed, which waits for a running hook.
pub async fn follow_hooks(
    context: &impl AgentContext,
    app_id: &AppId,
    is_held: bool,
) -> Result<(), Interruption> {
    if !context.with_app(app_id, |app| app.has_hook_work()) {
        context.with_app(app_id, |app| app.hook_progress = None);
        return Ok(());
    }
    if is_held {
        context.with_app(app_id, |app| app.progress().restart_waits());
    }
    let mut jobs = HookJobs::new(context, app_id)?;
    let outcome = match context.with_app(app_id, |app| app.ledger().running().cloned()) {
        Some(run) => jobs.poll(run, is_held).await,
        None if is_held || jobs.record.slot.intent == Intent::Release => Ok(()),
        None => jobs.survey_once().await,
    };
    retry_if_failed(context, app_id, outcome)
}

/// Writes the objects in `prepare`, and starts the next hook if it may start.
pub async fn advance_hooks(context: &impl AgentContext, app_id: &AppId) -> Result<(), Interruption> {
    if !context.with_app(app_id, |app| app.has_hook_work()) {
        return Ok(());
    }
    let preparing = write_prepared(context, app_id).await;
    let prepare_failure = match &preparing {
        Ok(()) => None,
        Err(Interruption::Failed(cause)) => Some(cause.clone()),
        Err(Interruption::RecordChanged) => return preparing,
    };
    let now = context.monotonic_now();
    let step = context.with_app(app_id, |app| {
        app.progress().prepare_failure = prepare_failure;
        app.choose_hook_step(app.next_hooks(), now)
    });
    let mut jobs = HookJobs::new(context, app_id)?;
    let stepping = match step {
        HookStep::Start(hook) => jobs.start_or_give_up(&hook).await,
        // The other list may have a hook that can start.
        HookStep::Fail(run) => {
            jobs.store_run(run).await.inspect(|()| context.requeue_after(app_id, Duration::ZERO))
        }
        HookStep::Wait(delay) => {
            delay.inspect(|delay| context.requeue_after(app_id, *delay));
            Ok(())
        }
    };
    let outcome = stepping.and(preparing);
    context.with_app(app_id, |app| {
        let tasks_id = app.slot().and_then(|slot| slot.tasks);
        if outcome.is_ok() && app.progress().surveyed == tasks_id {
            app.progress().failures = 0;
        }
    });
    retry_if_failed(context, app_id, outcome)
}

pub enum JobRemoval {
    NoneLeft,
    /// They have been deleted, which the next list must confirm.
    Deleted,
    /// A hook is running, so nothing has been deleted. A reconcile is scheduled.
    Waiting,
}

/// Deletes the app's hook Jobs with their pods, once none is running.
pub async fn remove_hook_jobs(
    context: &impl AgentContext,
    app_id: &AppId,
) -> Result<JobRemoval, Interruption> {
    let ledger = context.with_app(app_id, |app| app.ledger().clone());
    if ledger.running().is_some() {
        return Ok(JobRemoval::Waiting);
    }
    if !ledger.may_have_jobs {
        return Ok(JobRemoval::NoneLeft);
    }
    let mut jobs = HookJobs::new(context, app_id)?;
    let listed = match context.list_hook_jobs(app_id).await {
        Ok(listed) => jobs.adopt_from(listed).await?,
        // An agent that may not list Jobs has started none.
        Err(error) if api::status_code(&error) == Some(403) && !ledger.has_started_a_job() => Vec::new(),
        Err(error) => return Err(job_failure("list the hooks' Jobs", &error).into()),
    };
    if listed.iter().any(HookJob::is_running) {
        context.requeue_after(app_id, OTHER_JOB_POLL_INTERVAL);
        return Ok(JobRemoval::Waiting);
    }
    if listed.is_empty() {
        return Ok(JobRemoval::NoneLeft);
    }
    jobs.verify_stored_record().await?;
    for job in listed.iter().filter(|job| job.metadata.deletion_timestamp.is_none()) {
        jobs.delete(job).await?;
    }
    Ok(JobRemoval::Deleted)
}

/// Schedules another try after a failure, and passes on only a change of the record.
fn retry_if_failed(
    context: &impl AgentContext,
    app_id: &AppId,
    outcome: Result<(), Interruption>,
) -> Result<(), Interruption> {
    let Err(Interruption::Failed(Cause { message, .. })) = outcome else { return outcome };
    let (is_first, delay) =
        context.with_app(app_id, |app| (app.progress().failures == 0, app.progress().note_failure()));
    if is_first {
        warn!(app = %app_id, error = message, "cannot go on with the hooks; trying again");
    } else {
        debug!(app = %app_id, error = message, "still cannot go on with the hooks");
    }
    context.requeue_after(app_id, delay);
    Ok(())
}

impl<Context: AgentContext> HookJobs<'_, Context> {
    /// Lists the Jobs once for each set of tasks, to find those that a crash or a lost record has left behind.
    async fn survey_once(&mut self) -> Result<(), Interruption> {
        let tasks_id = self.record.slot.tasks;
        if self.context.with_app(self.app_id, |app| app.progress().surveyed) != tasks_id {
            let jobs = self.list().await?;
            self.delete_abandoned(&jobs).await?;
            self.context.with_app(self.app_id, |app| app.progress().surveyed = tasks_id);
        }
        Ok(())
    }

    /// Tries to start a hook. It fails at once if its Job is invalid, and otherwise when its timeout has passed.
    async fn start_or_give_up(&mut self, hook: &RecordedHook) -> Result<(), Interruption> {
        let (context, app_id) = (self.context, self.app_id);
        let cause = match self.start(hook).await {
            Err(Interruption::Failed(cause)) => cause,
            outcome => {
                context.with_app(app_id, |app| app.progress().start_failure = None);
                return outcome;
            }
        };
        let now = context.monotonic_now();
        let time_left = context.with_app(app_id, |app| {
            app.progress().start_failure = Some((hook.job.clone(), cause.message.clone()));
            app.progress().time_left_to_start(&hook.job, hook.timeout, now)
        });
        if !time_left.is_zero() || context.with_app(app_id, |app| app.ledger().running().is_some()) {
            context.requeue_after(app_id, time_left.max(OTHER_JOB_POLL_INTERVAL));
            return Err(cause.into());
        }
        self.fail(hook, &start_timeout_message(hook.timeout, &cause.message)).await
    }

    async fn fail(&mut self, hook: &RecordedHook, message: &str) -> Result<(), Interruption> {
        self.store_run(hook.run(RunState::failed(None, message))).await?;
        // A create that got no answer may have left a suspended Job.
        self.context.with_app(self.app_id, |app| app.progress().surveyed = None);
        self.context.requeue_after(self.app_id, Duration::ZERO);
        Ok(())
    }

    async fn start(&mut self, hook: &RecordedHook) -> Result<(), Interruption> {
        let (context, app_id) = (self.context, self.app_id);
        let tasks = self.current_record()?.tasks.ok_or(Interruption::RecordChanged)?;
        let jobs = self.list().await?;
        if jobs.iter().any(HookJob::is_running) {
            context.with_app(app_id, |app| app.progress().restart_waits());
            context.requeue_after(app_id, OTHER_JOB_POLL_INTERVAL);
            return Ok(());
        }
        self.verify_stored_record().await?;
        context.ensure_namespace(&app_id.namespace).await?;

        let job = match jobs.into_iter().find(|job| job.metadata.name == hook.job) {
            Some(job) => job,
            None => {
                match context.create_job(app_id, tasks.decode_job(&hook.id, app_id, context.fleet())?).await {
                    Ok(job) => job,
                    Err(error) => {
                        let cause = job_failure("create its Job", &error);
                        return match api::status_code(&error) {
                            Some(400 | 422) => self.fail(hook, &cause.message).await,
                            Some(409) => Err(name_conflict(&hook.job).into()),
                            _ => Err(cause.into()),
                        };
                    }
                }
            }
        };
        let (uid, timeout_seconds) = (job.metadata.uid.clone(), hook.timeout.as_secs());
        self.store_run(hook.run(RunState::Running { uid, timeout_seconds })).await?;
        // The first poll resumes the Job if this call does not.
        context.requeue_after(app_id, Duration::ZERO);
        let resumed = context.patch_job(app_id, &hook.job, job.resume_patch()).await;
        resumed.map_err(|error| job_failure("resume its Job", &error).into())
    }
}

fn name_conflict(job: &str) -> Cause {
    Cause::new(AgentReason::Conflict, format!("the Job {job} exists and is not this app's; delete it"))
}
