//! Decides which hook is next, and what the Jobs on the member mean for the ledger. `apply/hooks.rs` makes the calls.

use std::time::{Duration, Instant};

use super::{
    app_state::AppState,
    hook_progress::{HookProgress, start_timeout_message},
};
use crate::{
    children::HookJob,
    record::{MAX_ID_BYTES, RecordedHook, RecordedHookRun, RecordedTasks, RunState, TaskLedger},
};

/// The timeout for a Job that is found running, and that no task names.
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);

/// The next hook of `before` or of `after`.
pub struct NextHook {
    pub hook: RecordedHook,
    /// What it must wait for, apart from other Jobs.
    pub obstacle: Option<HookObstacle>,
}

pub enum HookObstacle {
    /// An object in `prepare` is not ready. The text names it and its cause.
    Prepare(String),
    /// The child set is not ready. The rollout's deadline limits this wait, and not the hook's timeout.
    ChildSet,
}

#[derive(Debug, PartialEq, Eq)]
pub enum HookStep {
    Start(RecordedHook),
    /// The hook has waited too long. This run is to be recorded.
    Fail(RecordedHookRun),
    /// Nothing is to be done until a watch event, or until this time has passed.
    Wait(Option<Duration>),
}

impl RecordedHook {
    pub(crate) fn run(&self, state: RunState) -> RecordedHookRun {
        RecordedHookRun { id: self.id.clone(), job: self.job.clone(), state }
    }
}

impl AppState {
    pub(crate) fn tasks(&self) -> Option<&RecordedTasks> {
        self.record.as_ref()?.tasks.as_deref()
    }

    pub(crate) fn ledger(&self) -> &TaskLedger {
        static EMPTY: TaskLedger = TaskLedger::EMPTY;
        self.record.as_ref().and_then(|record| record.ledger.as_deref()).unwrap_or(&EMPTY)
    }

    pub(crate) fn progress(&mut self) -> &mut HookProgress {
        self.hook_progress.get_or_insert_default()
    }

    /// Returns whether the tasks name or withdraw a hook, or prepare for one, or a hook is running.
    pub(crate) fn has_hook_work(&self) -> bool {
        self.ledger().running().is_some()
            || self.tasks().is_some_and(|tasks| !tasks.prepared.is_empty() || !tasks.hook_ids().is_empty())
    }

    /// Returns whether the tasks ask for this Job of this hook.
    pub(crate) fn wants_job(&self, hook_id: &str, job: &str) -> bool {
        self.slot().is_some_and(|slot| slot.intent.is_run())
            && self.tasks().is_some_and(|tasks| {
                tasks.hooks().any(|hook| hook.id == hook_id && hook.job == job)
                    && !tasks.withdrawn.iter().any(|id| id == hook_id)
            })
    }

    /// Returns the first hook of a list that has not passed, if it has yet to run under its Job's name.
    pub(crate) fn first_waiting<'a>(&self, hooks: &'a [RecordedHook]) -> Option<&'a RecordedHook> {
        let run_of = |hook: &RecordedHook| self.ledger().run_of(&hook.id);
        let hook = hooks.iter().find(|hook| run_of(hook).is_none_or(|run| run.state != RunState::Passed))?;
        let may_run = run_of(hook)
            .is_none_or(|run| matches!(run.state, RunState::Failed { .. }) && run.job != hook.job);
        (may_run && self.wants_job(&hook.id, &hook.job)).then_some(hook)
    }

    /// Chooses what to do about the hooks that are next. One list never holds up the other, but for a running Job.
    pub(crate) fn choose_hook_step(&mut self, mut next_hooks: Vec<NextHook>, now: Instant) -> HookStep {
        if self.ledger().running().is_some() {
            next_hooks.clear();
        }
        next_hooks.retain(|next| !matches!(next.obstacle, Some(HookObstacle::ChildSet)));
        let progress = self.progress();
        progress.waiting_since.retain(|job, _| next_hooks.iter().any(|next| next.hook.job == *job));
        let mut wait = None;
        for NextHook { hook, obstacle } in next_hooks {
            let Some(HookObstacle::Prepare(cause)) = obstacle else { return HookStep::Start(hook) };
            let time_left = progress.time_left_to_start(&hook.job, hook.timeout, now);
            if time_left.is_zero() {
                let message = start_timeout_message(hook.timeout, &cause);
                return HookStep::Fail(hook.run(RunState::failed(None, &message)));
            }
            wait = Some(time_left);
        }
        HookStep::Wait(wait)
    }

    /// Returns the run to record for a Job that has started and that the ledger does not know, as after the loss of
    /// a record. It is recorded as running, and the next poll finds its outcome.
    pub(crate) fn run_to_adopt(&self, jobs: &[HookJob]) -> Option<RecordedHookRun> {
        let named_ids = self.tasks().map(RecordedTasks::hook_ids).unwrap_or_default();
        let adopt = |job: &HookJob| {
            let name = &job.metadata.name;
            let by_name = self.tasks().and_then(|tasks| tasks.hooks().find(|hook| hook.job == *name));
            let id = by_name.map(|hook| hook.id.as_str()).or(job.hook_id())?;
            let is_news = match self.ledger().run_of(id) {
                None => job.is_running() || named_ids.contains(&id),
                Some(RecordedHookRun { state: RunState::Failed { .. }, job: failed, .. })
                    if failed != name =>
                {
                    job.is_running() || job.is_complete() || by_name.is_some()
                }
                Some(_) => false,
            };
            let timeout_seconds = by_name.map_or(DEFAULT_TIMEOUT, |hook| hook.timeout).as_secs();
            let state = RunState::Running { uid: job.metadata.uid.clone(), timeout_seconds };
            (is_news && !job.is_unstarted() && id.len() <= MAX_ID_BYTES).then(|| RecordedHookRun {
                id: id.into(),
                job: name.clone(),
                state,
            })
        };
        // A running Job comes first, because the objects that it uses are kept only once it is recorded.
        let (running, finished): (Vec<_>, Vec<_>) = jobs.iter().partition(|job| job.is_running());
        running.into_iter().chain(finished).find_map(adopt).filter(|_| self.ledger().running().is_none())
    }

    /// Returns whether a Job was created for a hook that will not start it, as when the hook was then withdrawn.
    pub(crate) fn is_abandoned(&self, job: &HookJob) -> bool {
        let lists = self.tasks().into_iter().flat_map(|tasks| [&tasks.before, &tasks.after]);
        let mut next_hooks = lists.filter_map(|hooks| self.first_waiting(hooks));
        job.is_unstarted()
            && job.metadata.deletion_timestamp.is_none()
            && !next_hooks.any(|hook| hook.job == job.metadata.name)
            && self.ledger().running().is_none()
    }
}
