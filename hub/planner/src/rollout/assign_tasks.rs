//! Works out the tasks of each cluster, once the rollout has taken its step.

use flotilla_crds::{HookTime, decision::HookRun};
use flotilla_proto::{ClusterName, HookPhase};

use super::{active::ActiveRollout, context::RolloutContext};
use crate::tasks::{PlannedHook, PlannedHooks};

impl ActiveRollout<'_> {
    /// Adds to the `before` hooks that the gates have started. `is_progressing` is false once the revision has failed.
    pub(super) fn assign_tasks(&mut self, is_progressing: bool) {
        let RolloutContext { revision, stable_revision, wanted, .. } = *self.context;
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for (number, run, is_skipped) in self.memories.unfinished() {
            let is_wanted =
                !is_skipped && (stable_revision == Some(number) || (number == revision && is_progressing));
            let attempt =
                self.gate_set.all_hooks(number).iter().find(|attempt| attempt.hook.name == run.hook);
            let HookRun { cluster, report, .. } = run.clone();
            match attempt.filter(|_| is_wanted && wanted.contains_key(&cluster)) {
                Some(attempt) => {
                    let planned = PlannedHook { job_name: report.job, ..attempt.planned.clone() };
                    let list = if attempt.hook.when == HookTime::Before { &mut before } else { &mut after };
                    list.push((cluster, number, planned));
                }
                None => self.tasks.entry(cluster).or_default().withdrawn.push(report.id),
            }
        }

        for (cluster, number, planned) in before {
            self.add_hooks(&cluster, number, HookTime::Before, vec![planned]);
        }
        if !self.gate_set.is_empty() {
            for cluster in wanted.keys() {
                self.add_tasks_of_assigned_revision(cluster);
                if is_progressing && !self.is_updated(cluster) && !self.runs_before_hooks(cluster) {
                    self.follow_started_hooks(cluster);
                }
            }
        }
        for (cluster, number, planned) in after {
            if self.assignments.revision_of(&cluster) == Some(number) && !self.runs_before_hooks(&cluster) {
                self.add_hooks(&cluster, number, HookTime::After, vec![planned]);
            }
        }
    }

    pub(super) fn runs_before_hooks(&self, cluster: &ClusterName) -> bool {
        self.tasks.get(cluster).is_some_and(|tasks| tasks.before.is_some())
    }

    /// Keeps a cluster reporting on the `before` hooks that it started before another gate closed, such as a pause.
    fn follow_started_hooks(&mut self, cluster: &ClusterName) {
        let copy = self.context.input.live_copy(cluster);
        for attempt in self.gate_set.cluster_hooks(self.context.revision, HookTime::Before) {
            if attempt.report_on(copy).is_some_and(|report| report.phase != HookPhase::NotStarted) {
                self.tasks.entry(cluster.clone()).or_default().withdrawn.push(attempt.planned.id.clone());
            }
        }
    }

    /// A cluster keeps these for as long as it has the revision. Its agent remembers which hooks have passed.
    fn add_tasks_of_assigned_revision(&mut self, cluster: &ClusterName) {
        let Some((revision, member)) =
            self.assignments.revision_of(cluster).zip(self.context.input.member(cluster))
        else {
            return;
        };
        // `before` hooks may be sent ahead of the children that the other tasks are about.
        if self.runs_before_hooks(cluster) {
            return;
        }
        let planned =
            |when| self.gate_set.cluster_hooks(revision, when).map(|attempt| attempt.planned.clone());
        let (finished, after): (Vec<_>, Vec<_>) =
            (planned(HookTime::Before).map(|hook| hook.id).collect(), planned(HookTime::After).collect());
        let is_measured = revision == self.context.revision && self.needs_verification();
        let checks = self.gate_set.checks.iter().filter(|_| is_measured);
        let checks: Vec<_> = checks.flat_map(|attempt| attempt.task(cluster, &member.labels)).collect();

        self.add_hooks(cluster, revision, HookTime::After, after);
        if !checks.is_empty() || !finished.is_empty() {
            let tasks = self.tasks.entry(cluster.clone()).or_default();
            tasks.checks = checks;
            // This only keeps their outcomes in the agent's reports, and so in the status.
            tasks.withdrawn.extend(finished);
        }
    }

    /// Appends hooks to a cluster's tasks, unless the revision cannot be rendered there.
    pub(super) fn add_hooks(
        &mut self,
        cluster: &ClusterName,
        revision: i64,
        when: HookTime,
        hooks: Vec<PlannedHook>,
    ) {
        if hooks.is_empty() {
            return;
        }
        let rendered = match self.assignments.shares.get(cluster) {
            Some(&share) if share.revision == revision => self.context.revisions.render(cluster, share),
            Some(_) => self.context.revisions.render_with_any_counts(cluster, revision),
            None => None,
        };
        let Some(summary) = rendered.and_then(|rendered| rendered.ok()?.hooks) else { return };
        let is_install = when == HookTime::Before && self.has_no_revision(cluster);
        let tasks = self.tasks.entry(cluster.clone()).or_default();
        tasks.is_install |= is_install;
        let list = if when == HookTime::Before { &mut tasks.before } else { &mut tasks.after };
        let planned =
            list.get_or_insert(PlannedHooks { revision, digest: summary.digest, hooks: Vec::new() });
        if planned.revision == revision {
            planned.hooks.extend(hooks);
        }
    }
}
