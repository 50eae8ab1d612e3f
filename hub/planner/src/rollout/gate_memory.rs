//! What the hub remembers about each revision's hooks and checks: retries, skips, and the hooks that run on one cluster.

use std::cmp::Reverse;

use flotilla_crds::{
    SkippedGate,
    decision::{GateMemory, HookRun},
};
use flotilla_proto::{ClusterName, HookPhase};

use crate::{
    model::{Assignments, MemberState, ReconcileInput},
    tasks::TaskPlan,
};

/// How many runs one revision may have. Each is stored in the status.
pub(super) const MAX_RUNS: usize = 256;
/// How many revisions are remembered besides the spec's and the stable one, and how many passed runs for each.
const EARLIER_REVISIONS_KEPT: usize = 10;
const EARLIER_RUNS_KEPT: usize = 16;

#[derive(Default)]
pub(super) struct GateMemories(Vec<GateMemory>);

pub(super) fn is_unfinished(run: &HookRun) -> bool {
    !matches!(run.report.phase, HookPhase::Passed | HookPhase::Failed)
}

/// Returns whether the run's cluster can no longer tell how it ends: it is unreachable, has left the app, or has an agent
/// that is too old.
pub(super) fn has_unknown_outcome(run: &HookRun, input: &ReconcileInput, assignments: &Assignments) -> bool {
    let cannot_report = |member: &MemberState| {
        member.is_unavailable() || (member.is_available() && !TaskPlan::is_understood_by(member))
    };
    is_unfinished(run) && (input.member(&run.cluster).is_none_or(cannot_report) || has_left(run, assignments))
}

fn has_left(run: &HookRun, assignments: &Assignments) -> bool {
    !assignments.shares.contains_key(&run.cluster) && !assignments.is_leaving(&run.cluster)
}

impl GateMemories {
    /// Takes in the outcomes that the agents have reported since the memories were stored.
    pub fn with_new_outcomes(mut stored: Vec<GateMemory>, input: &ReconcileInput) -> Self {
        for GateMemory { runs, .. } in &mut stored {
            let mut has_message = runs.iter().any(|run| !run.report.message.is_empty());
            for run in runs.iter_mut().filter(|run| is_unfinished(run)) {
                let report =
                    input.live_copy(&run.cluster).and_then(|copy| copy.hook(&run.report.id, &run.report.job));
                let Some(report) =
                    report.filter(|report| matches!(report.phase, HookPhase::Passed | HookPhase::Failed))
                else {
                    continue;
                };
                run.report = report.clone();
                // One message is enough to say why the revision failed, and many would not fit in the status.
                if report.phase == HookPhase::Passed || std::mem::replace(&mut has_message, true) {
                    run.report.message.clear();
                }
            }
        }
        Self(stored)
    }

    pub fn get(&self, revision: i64) -> Option<&GateMemory> {
        self.0.iter().find(|memory| memory.revision == revision)
    }

    pub fn entry(&mut self, revision: i64) -> &mut GateMemory {
        let index = self.0.iter().position(|memory| memory.revision == revision).unwrap_or_else(|| {
            self.0.push(GateMemory { revision, ..GateMemory::default() });
            self.0.len() - 1
        });
        &mut self.0[index]
    }

    pub fn runs_of<'a>(&'a self, revision: i64, hook: &'a str) -> impl Iterator<Item = &'a HookRun> {
        self.get(revision).into_iter().flat_map(|memory| &memory.runs).filter(move |run| run.hook == hook)
    }

    /// Returns each run that may still be going on, with its revision and whether a user has skipped its hook.
    pub fn unfinished(&self) -> impl Iterator<Item = (i64, &HookRun, bool)> {
        self.0.iter().flat_map(|memory| {
            let is_skipped = |run: &HookRun| memory.skipped.contains(&SkippedGate::Hook(run.hook.clone()));
            let runs = memory.runs.iter().filter(|run| is_unfinished(run));
            runs.map(move |run| (memory.revision, run, is_skipped(run)))
        })
    }

    /// Returns whether the cluster missed the rollout of the stable revision, and so has yet to run its `before` hooks.
    pub fn is_behind(&self, revision: i64, cluster: &ClusterName) -> bool {
        self.get(revision).is_some_and(|memory| memory.behind.contains(cluster))
    }

    /// Starts a new attempt at these revisions' hooks and checks. What has passed stays passed.
    pub fn retry(&mut self, revisions: impl IntoIterator<Item = i64>) {
        for revision in revisions {
            let memory = self.entry(revision);
            memory.retries = memory.retries.saturating_add(1);
            memory.runs.retain(|run| run.report.phase != HookPhase::Failed);
        }
    }

    pub fn forget_runs(&mut self, is_forgotten: impl Fn(&HookRun) -> bool) {
        self.0.iter_mut().for_each(|memory| memory.runs.retain(|run| !is_forgotten(run)));
    }

    /// Returns what is worth storing. `current` has the spec's revision and the stable one. Of any other, this keeps what
    /// may still be running and, in case the user applies it again, what has passed.
    pub fn into_stored(
        mut self,
        current: [Option<i64>; 2],
        were_stable: &[i64],
        assignments: &Assignments,
    ) -> Vec<GateMemory> {
        let mut earlier_count = 0;
        self.0.sort_by_key(|memory| Reverse(memory.revision));
        self.0.retain_mut(|memory| {
            let revision = memory.revision;
            memory.behind.retain(|cluster| {
                assignments.revision_of(cluster).is_some_and(|assigned| assigned != revision)
            });
            if !current.contains(&Some(revision)) {
                earlier_count += 1;
                let may_roll_out =
                    earlier_count <= EARLIER_REVISIONS_KEPT && !were_stable.contains(&revision);
                let mut passed_count = 0;
                memory.behind.clear();
                memory.runs.retain(|run| match run.report.phase {
                    HookPhase::Passed => {
                        passed_count += 1;
                        may_roll_out && passed_count <= EARLIER_RUNS_KEPT
                    }
                    HookPhase::Failed => false,
                    HookPhase::NotStarted | HookPhase::Running => !has_left(run, assignments),
                });
                if memory.runs.is_empty() && !may_roll_out {
                    return false;
                }
            }
            *memory != GateMemory { revision, ..GateMemory::default() }
        });
        self.0
    }
}
