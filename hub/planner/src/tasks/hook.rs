//! The current attempt at one hook of one revision.

use flotilla_crds::{SkippedGate, decision::GateMemory};
use flotilla_proto::{AppId, HookPhase, HookReport};

use crate::{
    model::AppCopy,
    revision::{
        Revision,
        hooks::{RevisionHook, hooks_of},
    },
};

pub(crate) struct HookAttempt<'a> {
    pub hook: RevisionHook<'a>,
    pub planned: PlannedHook,
    /// A user has passed it with `flotilla rollout skip`.
    pub is_skipped: bool,
}

/// A hook's task, with the Job still to be rendered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PlannedHook {
    pub id: String,
    pub base_name: String,
    pub job_name: String,
    pub timeout_seconds: u64,
}

impl<'a> HookAttempt<'a> {
    /// Returns a revision's hooks, in the order in which they run.
    pub fn all(app: &AppId, revision: &'a Revision, memory: &GateMemory) -> Vec<Self> {
        let attempt = memory.retries.saturating_add(1);
        let to_attempt = |hook: RevisionHook<'a>| Self {
            planned: PlannedHook {
                id: hook.id(revision.hash()),
                base_name: hook.base_name(app),
                job_name: hook.job_name(app, memory.revision, revision.hash(), attempt),
                timeout_seconds: hook.timeout.0.as_secs(),
            },
            is_skipped: memory.skipped.contains(&SkippedGate::Hook(hook.name.into())),
            hook,
        };
        hooks_of(&revision.spec).map(to_attempt).collect()
    }

    /// Returns what a copy reports about this hook, unless that is the failure of an earlier attempt.
    pub fn report_on<'c>(&self, copy: Option<&'c AppCopy>) -> Option<&'c HookReport> {
        copy?.hook(&self.planned.id, &self.planned.job_name)
    }

    /// Returns why this attempt failed on a copy, if it did.
    pub fn failure_on(&self, copy: Option<&AppCopy>) -> Option<String> {
        let report = self.report_on(copy).filter(|report| report.phase == HookPhase::Failed)?;
        Some(self.describe_failure(report))
    }

    pub fn describe_failure(&self, HookReport { job, message, .. }: &HookReport) -> String {
        format!("the hook {} failed (Job {job}): {message}", self.hook.name)
    }
}
