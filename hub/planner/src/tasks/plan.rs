//! The tasks that one cluster is to have. They are rendered only when they are sent.

use flotilla_proto::{CheckTask, ClusterName, Digest, HookTask, QueryTask, TaskSetId, Tasks, capability};
use serde_json::{Value, json};

use super::hook::PlannedHook;
use crate::{model::MemberState, render::RevisionSet};

/// The most that a cluster's children and its hooks' objects may take together. With 32 queries, that still fits in one
/// message and in the agent's record.
pub(crate) const MAX_BYTES_WITH_HOOKS: usize = 860 * 1024;

/// The fields mean what they do in [`Tasks`].
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct TaskPlan {
    pub before: Option<PlannedHooks>,
    /// The cluster does not run the app yet, so the `before` hooks need its `objects` too.
    pub is_install: bool,
    pub after: Option<PlannedHooks>,
    pub withdrawn: Vec<String>,
    pub checks: Vec<CheckTask>,
    pub queries: Vec<QueryTask>,
}

/// Some hooks of one revision, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PlannedHooks {
    pub revision: i64,
    /// The digest of what the revision's hooks render to on the cluster.
    pub digest: Digest,
    pub hooks: Vec<PlannedHook>,
}

impl TaskPlan {
    /// Returns a hash of all that the tasks depend on.
    pub fn id(&self) -> TaskSetId {
        let [before, after] = [&self.before, &self.after].map(|planned| {
            let PlannedHooks { digest, hooks, .. } = planned.as_ref()?;
            Some((digest, Vec::from_iter(hooks.iter().map(|hook| (&hook.id, &hook.job_name)))))
        });
        let checks = self.checks.iter().map(|check| &check.id);
        let ids = Vec::from_iter(checks.chain(self.queries.iter().map(|query| &query.id)));
        Digest::of(json!([before, self.is_install, after, self.withdrawn, ids]).to_string()).into()
    }

    /// Returns whether the tasks would start nothing on the cluster.
    pub fn only_withdraws(&self) -> bool {
        self.before.is_none() && self.after.is_none() && self.checks.is_empty() && self.queries.is_empty()
    }

    /// Returns whether the member's agent records tasks. One that does not would never echo their id.
    pub fn is_understood_by(member: &MemberState) -> bool {
        [capability::HOOKS, capability::CHECKS].iter().any(|name| member.capabilities.contains(*name))
    }

    /// Returns `None` if a revision cannot be rendered for the cluster.
    pub fn render(&self, revisions: &RevisionSet, cluster: &ClusterName) -> Option<Tasks> {
        let Self { withdrawn, checks, queries, .. } = self.clone();
        let mut tasks = Tasks { withdrawn, checks, queries, ..Tasks::default() };
        if let Some(planned) = &self.before {
            let objects = revisions.hook_objects(cluster, planned.revision)?;
            tasks.before = planned.with_jobs(&objects.jobs)?;
            tasks.prepare = objects.pod_dependencies;
            tasks.prepare.extend(objects.other_objects.into_iter().filter(|_| self.is_install));
        }
        if let Some(planned) = &self.after {
            tasks.after = planned.with_jobs(&revisions.hook_objects(cluster, planned.revision)?.jobs)?;
        }
        Some(tasks)
    }
}

impl PlannedHooks {
    fn with_jobs(&self, jobs: &[Value]) -> Option<Vec<HookTask>> {
        let to_task = |hook: &PlannedHook| {
            let mut job = jobs.iter().find(|job| job["metadata"]["name"] == hook.base_name)?.clone();
            job["metadata"]["name"] = json!(hook.job_name);
            Some(HookTask { id: hook.id.clone(), job, timeout_seconds: hook.timeout_seconds })
        };
        self.hooks.iter().map(to_task).collect()
    }
}
