//! What the agent remembers of an app's tasks: the latest run of each hook, and the time of each baseline.
//!
//! It is stored in the record, and outlasts child sets and tasks. Only a finished Remove clears it.

use flotilla_proto::{CheckReport, HookReport, truncate_message};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::tasks::RecordedTasks;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TaskLedger {
    /// The app has had a hook, so a removal must look for Jobs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_have_jobs: bool,
    /// The one that was least recently named comes first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub runs: Vec<RecordedHookRun>,
    /// In the same order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    baselines: Vec<Baseline>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordedHookRun {
    /// The hook's id.
    pub id: String,
    /// The name of the Job. A run that failed while it waited to start has a name, but no Job.
    pub job: String,
    pub state: RunState,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum RunState {
    /// The Job with this UID exists, and may have pods.
    Running {
        uid: String,
        timeout_seconds: u64,
    },
    Passed,
    Failed {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        exit_code: Option<i32>,
        message: String,
    },
}

/// When the agent first recorded a check with this key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Baseline {
    key: String,
    time: Timestamp,
}

impl RunState {
    /// Returns a failure whose message is one line of bounded length.
    pub fn failed(exit_code: Option<i32>, message: &str) -> Self {
        Self::Failed { exit_code, message: one_line(message) }
    }
}

/// Bounds a message, and puts one space in place of each run of white space and control characters.
pub fn one_line(message: &str) -> String {
    let words = message.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    truncate_message(&words.collect::<Vec<_>>().join(" "))
}

impl TaskLedger {
    pub const EMPTY: Self = Self { may_have_jobs: false, runs: Vec::new(), baselines: Vec::new() };

    pub fn is_empty(&self) -> bool {
        *self == Self::EMPTY
    }

    pub fn run_of(&self, hook_id: &str) -> Option<&RecordedHookRun> {
        self.runs.iter().find(|run| run.id == hook_id)
    }

    /// Returns the run that has not ended. The agent never records a second one.
    pub fn running(&self) -> Option<&RecordedHookRun> {
        self.runs.iter().find(|run| matches!(run.state, RunState::Running { .. }))
    }

    /// Returns whether some run is known to have had a pod.
    pub(crate) fn has_started_a_job(&self) -> bool {
        self.runs.iter().any(|run| !matches!(run.state, RunState::Failed { exit_code: None, .. }))
    }

    pub fn baseline_time(&self, key: &str) -> Option<Timestamp> {
        self.baselines.iter().find(|baseline| baseline.key == key).map(|baseline| baseline.time)
    }

    /// Notes that these tasks are being recorded, which fixes the time of any new baseline.
    pub(super) fn note_tasks(&mut self, tasks: &RecordedTasks, now: Timestamp) {
        self.may_have_jobs |= tasks.hooks().next().is_some();
        let hook_ids = tasks.hook_ids();
        self.runs.sort_by_key(|run| hook_ids.contains(&run.id.as_str()));
        for key in tasks.checks.iter().filter_map(|check| check.baseline.clone()) {
            let time = self.baseline_time(&key).unwrap_or(now);
            self.baselines.retain(|baseline| baseline.key != key);
            self.baselines.push(Baseline { key, time });
        }
        self.baselines.drain(..self.baselines.len().saturating_sub(CheckReport::MAX_PER_REPORT));
    }

    /// Replaces a hook's run. If the ledger is then too long, it drops old runs that have ended and are not in `named`.
    pub(crate) fn put(&mut self, run: RecordedHookRun, named: &[&str]) {
        self.may_have_jobs = true;
        self.runs.retain(|other| other.id != run.id);
        let may_go = |run: &RecordedHookRun| {
            !named.contains(&run.id.as_str()) && !matches!(run.state, RunState::Running { .. })
        };
        while self.runs.len() >= HookReport::MAX_PER_REPORT
            && let Some(oldest) = self.runs.iter().position(may_go)
        {
            self.runs.remove(oldest);
        }
        self.runs.push(run);
    }
}
