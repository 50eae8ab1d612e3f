//! Which hooks a revision has, where each runs and what its Job is named. This needs no rendering.

use std::time::Duration;

use flotilla_crds::{Hook, HookTime, Hooks, Per, WebAppSpec, duration::HumanDuration};
use flotilla_proto::{AppId, Digest};

use super::cron_jobs::{Scope, process_object_name};

pub(crate) const DEFAULT_TIMEOUT: HumanDuration = HumanDuration(Duration::from_secs(600));
/// Kubernetes copies a Job's name into a label.
const MAX_JOB_NAME: usize = 63;

/// A hook, with its defaults filled in.
#[derive(Clone, Copy)]
pub(crate) struct RevisionHook<'a> {
    pub name: &'a str,
    pub when: HookTime,
    pub scope: Scope<'a>,
    pub timeout: HumanDuration,
    full_name: Option<&'a str>,
}

impl RevisionHook<'_> {
    /// Returns the id under which an agent remembers this hook of this revision.
    pub fn id(&self, revision: Digest) -> String {
        format!("{}-{}", self.name, revision.short(16))
    }

    /// Returns the name that the Job is rendered with, and that patches refer to.
    pub fn base_name(&self, app: &AppId) -> String {
        process_object_name(&app.name, self.name, self.full_name)
    }

    /// Returns the name of one attempt's Job. The hash keeps apart two names that were cut to the same text, and two
    /// revisions that have the same number after a restore.
    pub fn job_name(&self, app: &AppId, number: i64, revision: Digest, attempt: u32) -> String {
        let suffix = format!("-r{number}-{attempt}-{}", Digest::of(self.id(revision)).short(5));
        let base = self.base_name(app);
        let base = &base[..base.floor_char_boundary(MAX_JOB_NAME - suffix.len())];
        format!("{}{suffix}", base.trim_end_matches('-'))
    }
}

/// Returns a spec's hooks, in the order in which they run.
pub(crate) fn hooks_of(spec: &WebAppSpec) -> impl Iterator<Item = RevisionHook<'_>> {
    spec.hooks.iter().flat_map(Hooks::iter).map(|(when, hook)| RevisionHook {
        name: &hook.name,
        when,
        scope: match (&hook.per_label, hook.per.unwrap_or(default_per(when))) {
            (Some(key), _) => Scope::Label(key),
            (None, Per::Fleet) => Scope::Fleet,
            (None, Per::Cluster) => Scope::Cluster,
        },
        timeout: hook.timeout.unwrap_or(DEFAULT_TIMEOUT),
        full_name: hook.full_name.as_deref(),
    })
}

/// Returns whether a cluster that gains the app has `before` hooks to run, although the revision is stable.
pub(crate) fn run_on_new_cluster(spec: &WebAppSpec) -> bool {
    hooks_of(spec).any(|hook| hook.when == HookTime::Before && hook.scope != Scope::Fleet)
}

fn default_per(when: HookTime) -> Per {
    if when == HookTime::Before { Per::Fleet } else { Per::Cluster }
}

/// Removes the values that only spell out a default, so that they make no new revision.
pub(super) fn clear_defaults(hooks: &mut Hooks) {
    for (when, list) in [(HookTime::Before, &mut hooks.before), (HookTime::After, &mut hooks.after)] {
        list.take_if(|list| list.is_empty());
        for Hook { per, timeout, retries, .. } in list.iter_mut().flatten() {
            per.take_if(|per| *per == default_per(when));
            timeout.take_if(|timeout| *timeout == DEFAULT_TIMEOUT);
            retries.take_if(|retries| *retries == 0);
        }
    }
}
