//! Reports on an app's hooks, and says what those that are next are waiting for.

use flotilla_proto::{HookPhase, HookReport};

use crate::{
    children::ChildId,
    record::{RecordedHookRun, RecordedTasks, RunState, one_line},
    state::{AppState, HookObstacle, NextHook},
};

impl AppState {
    /// Returns the next hook of `before` and of `after`, for those that have one.
    pub(crate) fn next_hooks(&self) -> Vec<NextHook> {
        let Some(tasks) = self.tasks() else { return Vec::new() };
        let before = self.first_waiting(&tasks.before).map(|hook| NextHook {
            hook: hook.clone(),
            obstacle: self.unready_prepared_object(tasks).map(HookObstacle::Prepare),
        });
        let after = self.first_waiting(&tasks.after).map(|hook| NextHook {
            hook: hook.clone(),
            obstacle: (!self.is_ready()).then_some(HookObstacle::ChildSet),
        });
        before.into_iter().chain(after).collect()
    }

    /// Names an object in `prepare` that is not applied or not ready, with its cause.
    fn unready_prepared_object(&self, tasks: &RecordedTasks) -> Option<String> {
        // An object of the child set need only exist. The new revision may be what brings it back in sync.
        let is_missing = |id: &&ChildId| !self.observed.contains_key(id) && self.skip_cause(id).is_none();
        let mut unapplied = self.out_of_sync(&tasks.prepared).chain(tasks.awaited.iter().filter(is_missing));
        if let Some(first) = unapplied.next() {
            let prepare_failure = self.hook_progress.as_ref().and_then(|hooks| hooks.prepare_failure.clone());
            let failure = prepare_failure
                .or_else(|| self.blocked_child(self.out_of_sync(&tasks.prepared)))
                .or_else(|| self.failure.clone().filter(|_| self.is_desired(first)));
            return Some(
                failure.map_or_else(|| format!("{first} is not applied yet"), |cause| cause.message),
            );
        }
        let (child_id, phase) = self.least_ready(tasks.awaited.iter())?;
        let cause = phase.cause.map(|cause| format!(": {}", cause.message)).unwrap_or_default();
        Some(format!("{child_id} is not ready{cause}"))
    }

    /// Reports on each hook that the tasks name or withdraw, and on any other that is running.
    pub(super) fn hook_reports(&self) -> Vec<HookReport> {
        let mut ids = self.tasks().map(RecordedTasks::hook_ids).unwrap_or_default();
        if let Some(running) = self.ledger().running().filter(|run| !ids.contains(&run.id.as_str())) {
            ids.insert(0, &running.id);
        }
        let next_hooks = self.next_hooks();
        let report = |id: &str| {
            let run = self.ledger().run_of(id);
            let (phase, exit_code, message) = match next_hooks.iter().find(|next| next.hook.id == id) {
                Some(next) => (HookPhase::NotStarted, None, self.waiting_message(next)),
                None => self.describe_run(run),
            };
            let job = run.map(|run| run.job.clone()).unwrap_or_default();
            HookReport { id: id.into(), job, phase, exit_code, message: one_line(&message) }
        };
        ids.into_iter().take(HookReport::MAX_PER_REPORT).map(report).collect()
    }

    fn describe_run(&self, run: Option<&RecordedHookRun>) -> (HookPhase, Option<i32>, String) {
        match run.map(|run| &run.state) {
            None => (HookPhase::NotStarted, None, String::new()),
            Some(RunState::Running { uid, .. }) => {
                let holdup = self.hook_progress.as_ref().and_then(|progress| progress.holdup_message(uid));
                (HookPhase::Running, None, holdup.unwrap_or_default().into())
            }
            Some(RunState::Passed) => (HookPhase::Passed, Some(0), String::new()),
            Some(RunState::Failed { exit_code, message }) => (HookPhase::Failed, *exit_code, message.clone()),
        }
    }

    /// Says which Job must end before a hook can start or the app can be removed, if one must.
    pub(super) fn wait_for_job_message(&self) -> Option<String> {
        let other_job = || self.hook_progress.as_ref()?.other_job.as_ref();
        let job = self.ledger().running().map(|run| &run.job).or_else(other_job)?;
        Some(format!("waiting for the Job {job} to end"))
    }

    fn waiting_message(&self, NextHook { hook, obstacle }: &NextHook) -> String {
        if self.held_until.is_some() {
            return "waiting for the hold on the app to end".into();
        }
        let start_failure = self.hook_progress.as_ref().and_then(|progress| progress.start_failure.as_ref());
        match (obstacle, start_failure) {
            (Some(HookObstacle::Prepare(cause)), _) => cause.clone(),
            (Some(HookObstacle::ChildSet), _) => "waiting for the app to be ready".into(),
            (None, Some((job, cause))) if *job == hook.job => cause.clone(),
            (None, _) => self.wait_for_job_message().unwrap_or_default(),
        }
    }
}
