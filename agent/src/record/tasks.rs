//! The tasks in a record, with the few facts about them that the agent needs at every reconcile.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use flotilla_proto::{
    AgentReason, AppId, Cause, CheckReport, CheckTask, ChildSet, Digest, FleetId, HookReport, HookTask,
    QueryTask, TaskSet, Tasks,
};
use serde_json::Value;

use super::outline::Outline;
use crate::children::{self, ChildId, DesiredChild, hook_job};

/// The hub ignores a report with a longer id.
pub const MAX_ID_BYTES: usize = 128;
/// Longer times are cut to this, so that adding one to a clock cannot overflow.
const MAX_SECONDS: u64 = 365 * 24 * 3600;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordedTasks {
    /// The tasks as the hub sent them.
    pub set: Arc<TaskSet>,
    /// Every object that `prepare` names, including stubs and objects of the child set. None of them is pruned.
    pub named: Vec<ChildId>,
    /// The objects that the `before` hooks wait for, in the order of applying. Stubs are not among them.
    pub awaited: Vec<ChildId>,
    /// The id and the digest of each object that is written for the hooks alone, in the order of applying.
    pub prepared: Vec<(ChildId, Digest)>,
    /// The outline of the objects in `prepared`.
    pub outline: Outline,
    pub before: Vec<RecordedHook>,
    pub after: Vec<RecordedHook>,
    pub withdrawn: Vec<String>,
    pub checks: Vec<CheckTask>,
    pub queries: Vec<QueryTask>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RecordedHook {
    pub id: String,
    /// The name of its Job.
    pub job: String,
    pub timeout: Duration,
}

pub fn bounded_duration(seconds: u64) -> Duration {
    Duration::from_secs(seconds.min(MAX_SECONDS))
}

/// The children of the record that the tasks are part of.
pub(super) struct RecordedChildren<'a> {
    pub desired: &'a [(ChildId, Digest)],
    pub stubs: &'a [ChildId],
}

impl RecordedTasks {
    /// Decodes the tasks. `children` is `None` in a removal, for which nothing is prepared.
    pub(super) fn new(
        set: Arc<TaskSet>,
        children: Option<RecordedChildren>,
        app_id: &AppId,
        fleet: FleetId,
    ) -> Result<Self, Cause> {
        let Tasks { prepare, before, after, withdrawn, checks, queries } = decode(&set)?;
        let (mut named, mut objects, mut awaited) = (Vec::new(), Vec::new(), Vec::new());
        if let Some(RecordedChildren { desired, stubs }) = children {
            objects = children::decode(&ChildSet::new(prepare), app_id, fleet)?;
            objects.sort_by(|one, other| one.id.cmp(&other.id));
            objects.dedup_by(|one, other| one.id == other.id);
            named = objects.iter().map(|object| object.id.clone()).collect();
            objects.retain(|object| !object.is_stub && !stubs.contains(&object.id));
            awaited = objects.iter().map(|object| object.id.clone()).collect();
            objects.retain(|object| desired.iter().all(|(child_id, _)| *child_id != object.id));
        }
        let tasks = Self {
            set,
            named,
            awaited,
            outline: Outline::of(&objects, app_id),
            prepared: objects.into_iter().map(|object| (object.id, object.digest)).collect(),
            before: before.into_iter().map(RecordedHook::new).collect::<Result<_, _>>()?,
            after: after.into_iter().map(RecordedHook::new).collect::<Result<_, _>>()?,
            withdrawn,
            checks,
            queries,
        };
        tasks.check_ids().map_err(|problem| Cause::new(AgentReason::Refused, problem))?;
        Ok(tasks)
    }

    pub fn hooks(&self) -> impl Iterator<Item = &RecordedHook> {
        self.before.iter().chain(&self.after)
    }

    /// Returns the id of each hook that is named or withdrawn, once.
    pub fn hook_ids(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let ids = self.hooks().map(|hook| &hook.id).chain(&self.withdrawn);
        ids.map(String::as_str).filter(|id| seen.insert(*id)).collect()
    }

    /// Returns the id of each check, and then of each query.
    pub fn reading_ids(&self) -> impl Iterator<Item = &String> {
        self.checks.iter().map(|check| &check.id).chain(self.queries.iter().map(|query| &query.id))
    }

    /// Decodes the objects in `prepared`.
    pub(crate) fn decode_prepared(&self, app_id: &AppId, fleet: FleetId) -> Result<Vec<DesiredChild>, Cause> {
        let mut objects = children::decode(&ChildSet::new(decode(&self.set)?.prepare), app_id, fleet)?;
        objects.retain(|object| self.prepared.contains(&(object.id.clone(), object.digest)));
        Ok(objects)
    }

    /// Returns the Job to create for a hook.
    pub(crate) fn decode_job(&self, hook_id: &str, app_id: &AppId, fleet: FleetId) -> Result<Value, Cause> {
        let Tasks { before, after, .. } = decode(&self.set)?;
        let mut hooks = (before.into_iter().map(|hook| ("before", hook)))
            .chain(after.into_iter().map(|hook| ("after", hook)));
        let (when, hook) = hooks
            .find(|(_, hook)| hook.id == hook_id)
            .ok_or_else(|| Cause::new(AgentReason::Refused, "the tasks do not name the hook"))?;
        hook_job::manifest(hook, when, app_id, fleet)
    }

    /// Refuses ids that a report could not carry, or could not tell apart.
    fn check_ids(&self) -> Result<(), String> {
        let hook_ids = self.hook_ids();
        if hook_ids.len() > HookReport::MAX_PER_REPORT
            || self.reading_ids().count() > CheckReport::MAX_PER_REPORT
        {
            return Err(format!(
                "the tasks may have at most {} hooks, and {} checks and queries",
                HookReport::MAX_PER_REPORT,
                CheckReport::MAX_PER_REPORT
            ));
        }
        let baselines = self.checks.iter().filter_map(|check| check.baseline.as_ref());
        let mut ids = self.reading_ids().chain(baselines).map(String::as_str).chain(hook_ids);
        if ids.any(|id| id.is_empty() || id.len() > MAX_ID_BYTES) {
            return Err(format!("the id of a task must have 1 to {MAX_ID_BYTES} bytes"));
        }
        let repeated = first_repeated(self.hooks().map(|hook| &hook.id))
            .or_else(|| first_repeated(self.hooks().map(|hook| &hook.job)))
            .or_else(|| first_repeated(self.reading_ids()));
        repeated.map_or(Ok(()), |name| Err(format!("the tasks have {name} twice")))
    }
}

impl RecordedHook {
    fn new(HookTask { id, job, timeout_seconds }: HookTask) -> Result<Self, Cause> {
        Ok(Self { id, job: hook_job::checked_name(&job)?.into(), timeout: bounded_duration(timeout_seconds) })
    }
}

/// The parser's own message is left out, because it may quote a Secret.
fn decode(set: &TaskSet) -> Result<Tasks, Cause> {
    set.decode().map_err(|_| Cause::new(AgentReason::Unsupported, "cannot read the tasks; upgrade the agent"))
}

fn first_repeated<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<&'a String> {
    let mut seen = BTreeSet::new();
    names.find(|name| !seen.insert(*name))
}
