//! Says which tasks may be sent, and renders each distinct set of them once.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_proto::{ClusterName, TaskSet, TaskSetId};

use crate::{
    decision::{DesiredTasks, NextDecision},
    model::{Restriction, runs_known_copy},
    tasks::TaskPlan,
};

/// Returns the cluster's tasks, unless its agent is too old for them or it may be given nothing new.
pub(super) fn sendable_tasks<'a>(next: &'a NextDecision, cluster: &ClusterName) -> Option<&'a DesiredTasks> {
    let (input, tasks) = (next.context.input, next.tasks.get(cluster)?);
    let member = input.member(cluster)?;
    let may_start_tasks =
        || !next.placement.disqualified.contains(cluster) && input.is_admitted_by(member) == Some(true);
    let may_send = TaskPlan::is_understood_by(member)
        && (next.restriction == Restriction::UnknownCopiesOnly
            || runs_known_copy(input, &next.decision, cluster))
        && (tasks.plan.only_withdraws() || may_start_tasks());
    may_send.then_some(tasks)
}

/// The task sets that one reconcile has rendered. Clusters that have the same tasks share one.
#[derive(Default)]
pub(super) struct TaskSets(BTreeMap<TaskSetId, Option<Arc<TaskSet>>>);

impl TaskSets {
    pub fn contains(&self, tasks: &DesiredTasks) -> bool {
        self.0.contains_key(&tasks.id)
    }

    /// Returns `None` if the tasks cannot be rendered.
    pub fn render(
        &mut self,
        next: &NextDecision,
        cluster: &ClusterName,
        tasks: &DesiredTasks,
    ) -> Option<Arc<TaskSet>> {
        let render = || Some(Arc::new(TaskSet::new(tasks.id, &tasks.plan.render(&next.revisions, cluster)?)));
        self.0.entry(tasks.id).or_insert_with(render).clone()
    }
}
