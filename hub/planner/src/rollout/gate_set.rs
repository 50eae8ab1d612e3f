//! The hooks and checks that apply during one reconcile.

use flotilla_crds::{Check, HookTime, SkippedGate, decision::GateMemory};

use super::{context::RolloutContext, gate_memory::GateMemories};
use crate::tasks::{CheckAttempt, HookAttempt};

pub(super) struct GateSet<'a> {
    /// The hooks of the spec's revision, and of the stable one if that is another.
    hooks: Vec<(i64, Vec<HookAttempt<'a>>)>,
    /// The checks that no user has skipped.
    pub checks: Vec<CheckAttempt<'a>>,
}

impl<'a> GateSet<'a> {
    pub fn new(context: &'a RolloutContext<'a>, memories: &GateMemories) -> Self {
        let RolloutContext { input, revisions, revision, stable_revision, .. } = *context;
        let memory_of = |revision| {
            memories.get(revision).cloned().unwrap_or(GateMemory { revision, ..GateMemory::default() })
        };
        let numbers = [revision].into_iter().chain(stable_revision.filter(|&stable| stable != revision));
        let hooks = numbers.filter_map(|number| {
            let content = revisions.get(number).filter(|content| content.spec.hooks.is_some())?;
            Some((number, HookAttempt::all(input.id, content, &memory_of(number))))
        });

        let mut checks = Vec::new();
        if let Some((in_spec, content)) = context.strategy.checks.as_ref().zip(revisions.get(revision)) {
            let (memory, hash) = (memory_of(revision), content.hash().short(16));
            let attempt = format!("{hash}-{}", memory.retries);
            // Before an app's first revision there is nothing to compare with.
            let baseline = stable_revision.map(|_| hash.as_str());
            let is_skipped = |check: &Check| memory.skipped.contains(&SkippedGate::Check(check.name.clone()));
            let active = in_spec.iter().filter(|check| !is_skipped(check));
            checks.extend(active.map(|check| CheckAttempt::new(check, &attempt, baseline)));
        }
        Self { hooks: hooks.collect(), checks }
    }

    pub fn is_empty(&self) -> bool {
        self.hooks.is_empty() && self.checks.is_empty()
    }

    /// Returns all of a revision's hooks, in order.
    pub fn all_hooks(&self, revision: i64) -> &[HookAttempt<'a>] {
        self.hooks.iter().find(|(number, _)| *number == revision).map_or(&[], |(_, hooks)| hooks)
    }

    /// Returns those that run at this time, and that no user has skipped.
    pub fn hooks(&self, revision: i64, when: HookTime) -> impl Iterator<Item = &HookAttempt<'a>> {
        self.all_hooks(revision)
            .iter()
            .filter(move |attempt| attempt.hook.when == when && !attempt.is_skipped)
    }

    /// Returns those of them that every cluster runs.
    pub fn cluster_hooks(&self, revision: i64, when: HookTime) -> impl Iterator<Item = &HookAttempt<'a>> {
        self.hooks(revision, when).filter(|attempt| !attempt.hook.scope.is_singleton())
    }
}
