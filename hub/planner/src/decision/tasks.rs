//! The steps that put hooks and checks into the next decision.

use flotilla_proto::{ClusterName, HookPhase};

use super::{
    context::AppContext,
    desired::{DesiredSlot, DesiredTasks},
    next::NextDecision,
};
use crate::tasks::{self, TaskPlan};

impl NextDecision<'_> {
    /// Settles each cluster's tasks, and adds them to the decision's `content`. The children must be rendered first.
    pub(super) fn add_tasks(&mut self, content: &mut Vec<u8>) {
        let AppContext { input, app, spec, .. } = self.context;
        self.keeps_tasks = self.rollout.tasks.is_none();
        let mut plans = self.rollout.tasks.take().unwrap_or_default();
        let spec = spec.map(|valid| valid.spec);
        self.check_run =
            tasks::plan_check_run(input, &app.metadata, spec, &self.assignments, &mut plans).map(Box::new);

        for (cluster, mut plan) in plans {
            if !self.desired.contains_key(&cluster) {
                // These are about children that the cluster is not given.
                (plan.after, plan.checks) = (None, Vec::new());
            }
            if plan != TaskPlan::default() && self.assignments.shares.contains_key(&cluster) {
                let id = plan.id();
                content.extend(cluster.as_str().bytes().chain(id.0.get().to_be_bytes()));
                self.tasks.insert(cluster, DesiredTasks { id, plan });
            }
        }

        if self.desired.len() == self.assignments.shares.len() {
            return;
        }
        // A cluster that is given no children still gets its tasks, and loses those that have ended.
        for cluster in self.assignments.shares.keys() {
            let has_tasks = || input.live_copy(cluster).and_then(|copy| copy.slot()?.tasks).is_some();
            let needs_slot = self.tasks.contains_key(cluster) || (!self.keeps_tasks && has_tasks());
            if needs_slot && !self.desired.contains_key(cluster) {
                self.desired.insert(cluster.clone(), DesiredSlot::TasksOnly);
            }
        }
    }

    /// Forgets each withdrawn run that its agent has confirmed it will not start. Other hooks may then run.
    pub fn confirm_withdrawn_hooks(&mut self) {
        let input = self.context.input;
        let is_confirmed = |cluster: &ClusterName, id: &String, job: &str| {
            let Some((copy, tasks)) = input.live_copy(cluster).zip(self.tasks.get(cluster)) else {
                return false;
            };
            tasks.plan.withdrawn.contains(id)
                && copy.in_flight().is_none()
                && copy.slot().is_some_and(|slot| slot.tasks == Some(tasks.id))
                && copy.hook(id, job).is_none_or(|report| report.phase == HookPhase::NotStarted)
        };
        for memory in &mut self.decision.releases.gates {
            let count = memory.runs.len();
            memory.runs.retain(|run| {
                run.report.phase != HookPhase::NotStarted
                    || !is_confirmed(&run.cluster, &run.report.id, &run.report.job)
            });
            if memory.runs.len() < count {
                self.requeue.schedule_soon();
            }
        }
    }
}
