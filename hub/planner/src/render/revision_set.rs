//! The revisions that a decision uses: what each renders to on a cluster, and whether the cluster has that.

use std::collections::BTreeMap;

use flotilla_crds::{Decision, Usage, blocks::StringMap};
use flotilla_proto::{ChildSet, ClusterName, Intent, Slot};

use super::{
    cache::RenderCache,
    hooks::HookObjects,
    rendered::RenderResult,
    renderer::{RenderTarget, Renderer},
    secret_values::SecretValues,
};
use crate::{
    model::{AppCopy, JobClusters, ReconcileInput, Share},
    revision::{
        self, NumberedRevision, Revision,
        cron_jobs::{self, ClusterCronJob},
        variables,
    },
};

pub(crate) struct RevisionSet<'a> {
    input: &'a ReconcileInput<'a>,
    by_number: BTreeMap<i64, &'a Revision>,
    renderer: Renderer<'a>,
    /// The stable revision, if it has delivered Secrets. Every other revision's child set keeps those in place.
    rollback_revision: Option<i64>,
    /// The clusters that get each singleton cron job, and those that are to confirm that they have stopped it.
    runners: JobClusters,
    stopping: JobClusters,
}

impl<'a> RevisionSet<'a> {
    /// The spec's revision is passed separately, because it may not be stored yet.
    pub fn new(
        input: &'a ReconcileInput<'a>,
        cache: &'a RenderCache,
        decision: &Decision,
        spec_revision: Option<NumberedRevision<'a>>,
        stable_revision: Option<i64>,
    ) -> Self {
        let stored = decision
            .revisions
            .iter()
            .filter_map(|used| Some((used.number, revision::find(input.revisions, used.hash)?)));
        let by_number: BTreeMap<_, _> =
            stored.chain(spec_revision.map(|revision| (revision.number, revision.content))).collect();
        let has_delivered_secrets = |number: &i64| {
            by_number.get(number).is_some_and(|revision| {
                let may_be_any =
                    |name| !decision.secrets.is_empty() && variables::mentions(name).next().is_some();
                revision.secrets.iter().any(|name| decision.secrets.contains_key(name) || may_be_any(name))
            })
        };
        let renderer = Renderer {
            app: input.id,
            adopt: decision.adopt,
            secrets: SecretValues::new(input, decision),
            cache,
        };
        Self {
            input,
            rollback_revision: stable_revision.filter(has_delivered_secrets),
            by_number,
            renderer,
            runners: JobClusters::from_groups(&decision.cron_jobs.runners),
            stopping: JobClusters::from_groups(&decision.cron_jobs.stopping),
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &'a Revision> {
        self.by_number.values().copied()
    }

    pub fn get(&self, number: i64) -> Option<&'a Revision> {
        self.by_number.get(&number).copied()
    }

    /// Returns `None` if the share's revision is missing.
    pub fn render(&self, cluster: &ClusterName, share: Share) -> Option<RenderResult> {
        self.with_target(cluster, share, |target| self.renderer.render(target))
    }

    /// Returns the children themselves, which `render` may leave out. Returns `None` if the revision is missing.
    pub fn children(&self, cluster: &ClusterName, share: Share) -> Option<Result<ChildSet, String>> {
        self.with_target(cluster, share, |target| self.renderer.children(target))
    }

    /// Renders with placeholder replica counts, which are valid with or without an autoscaler.
    pub fn render_with_any_counts(&self, cluster: &ClusterName, revision: i64) -> Option<RenderResult> {
        self.render(cluster, any_counts(revision))
    }

    pub fn is_autoscaled(&self, cluster: &ClusterName, revision: i64) -> bool {
        self.get(revision)
            .is_some_and(|content| Share::is_autoscaled(&content.spec, cluster, self.labels_of(cluster)))
    }

    /// Returns what a revision counts for on a cluster, with at most this many replicas of its main Deployment. One that
    /// cannot be rendered counts for nothing.
    ///
    /// The cron jobs that run on a chosen cluster are left out, so that choosing one is never growth.
    pub fn usage(&self, cluster: &ClusterName, revision: i64, replicas: i32) -> Usage {
        let share = match self.is_autoscaled(cluster, revision) {
            true => Share { revision, replicas: 1, max_replicas: Some(replicas.max(1)) },
            false => Share { revision, replicas, max_replicas: None },
        };
        let rendered = self.with_jobs(cluster, share, |_| false, |target| self.renderer.render(target));
        rendered.and_then(Result::ok).map_or_else(Usage::default, |rendered| rendered.usage)
    }

    /// Returns `None` if the revision is missing, cannot be rendered or has no hooks.
    pub fn hook_objects(&self, cluster: &ClusterName, revision: i64) -> Option<HookObjects> {
        self.with_target(cluster, any_counts(revision), |target| self.renderer.hook_objects(target))?.ok()?
    }

    fn with_target<T>(
        &self,
        cluster: &ClusterName,
        share: Share,
        render: impl FnOnce(RenderTarget) -> T,
    ) -> Option<T> {
        self.with_jobs(cluster, share, |job| self.runners.contains(job.name, cluster), render)
    }

    /// Works like `with_target`, for a cluster that gets the singleton cron jobs which `is_included` accepts.
    fn with_jobs<T>(
        &self,
        cluster: &ClusterName,
        share: Share,
        is_included: impl Fn(&ClusterCronJob) -> bool,
        render: impl FnOnce(RenderTarget) -> T,
    ) -> Option<T> {
        let (labels, revision) = (self.labels_of(cluster), self.get(share.revision)?);
        let rollback = self.rollback_revision.filter(|&stable| stable != share.revision);
        let rollback = rollback.and_then(|stable| self.render_with_any_counts(cluster, stable)?.ok());
        let omitted = self.singletons(cluster, revision).filter(|job| !is_included(job));
        let omitted_cron_jobs = &Vec::from_iter(omitted.map(|job| job.object_name(self.input.id)));
        Some(render(RenderTarget {
            revision,
            share,
            cluster,
            labels,
            rollback: rollback.as_deref(),
            omitted_cron_jobs,
        }))
    }

    fn labels_of(&self, cluster: &ClusterName) -> &'a StringMap {
        static NO_LABELS: StringMap = StringMap::new();
        self.input.member(cluster).map_or(&NO_LABELS, |member| &member.labels)
    }

    fn singletons(
        &self,
        cluster: &ClusterName,
        revision: &'a Revision,
    ) -> impl Iterator<Item = ClusterCronJob<'a>> {
        let jobs = revision
            .has_singletons
            .then(|| cron_jobs::on_cluster(&revision.spec, cluster, self.labels_of(cluster)));
        jobs.into_iter().flatten().filter(|job| job.scope.is_singleton())
    }

    /// Returns the names of the singleton CronJobs that the decision says the cluster has, or may still have.
    pub fn cron_jobs_held_by(&self, cluster: &ClusterName, share: Share) -> Vec<String> {
        let jobs =
            self.get(share.revision).into_iter().flat_map(|revision| self.singletons(cluster, revision));
        let is_held = |name| self.runners.contains(name, cluster) || self.stopping.contains(name, cluster);
        jobs.filter(|job| is_held(job.name)).map(|job| job.object_name(self.input.id)).collect()
    }

    /// Returns whether the cluster is to confirm that it has stopped a cron job.
    pub fn is_stopping_cron_job(&self, cluster: &ClusterName) -> bool {
        self.stopping.lists(cluster)
    }

    /// Returns the cluster's copy if it has this share's children, and no instruction is in flight except to move a
    /// cron job or the autoscaler's upper bound, or to change its tasks.
    pub fn copy_in_sync(&self, cluster: &ClusterName, share: Share) -> Option<&'a AppCopy> {
        let copy = self.copy_with_children(cluster, share)?;
        let leaves_pods_alone = |sent: Slot| {
            copy.slot().is_some_and(|slot| slot.intent != sent.intent || slot.tasks != sent.tasks)
                || self.is_stopping_cron_job(cluster)
        };
        copy.in_flight().is_none_or(leaves_pods_alone).then_some(copy)
    }

    /// Works like `copy_in_sync`, but allows an instruction in flight that changes only the stamp or the hold.
    ///
    /// Neither the copy's singleton cron jobs nor its autoscaler's upper bound count, so that moving one of them
    /// disturbs no rollout and no placement.
    pub fn copy_with_children(&self, cluster: &ClusterName, share: Share) -> Option<&'a AppCopy> {
        let copy = self.input.live_copy(cluster)?;
        let has_singletons = self.get(share.revision)?.has_singletons;
        let is_exactly = |share: Share, intent: Intent| {
            let matches = |is_included: &dyn Fn(&ClusterCronJob) -> bool| {
                let rendered =
                    self.with_jobs(cluster, share, is_included, |target| self.renderer.render(target));
                rendered.and_then(Result::ok).is_some_and(|rendered| intent == Intent::Run(rendered.digest))
            };
            let is_reported =
                |job: &ClusterCronJob| copy.cron_jobs().contains(&job.object_name(self.input.id));
            matches(&|job| self.runners.contains(job.name, cluster))
                || (has_singletons && (matches(&is_reported) || matches(&|_| false)))
        };
        let other_bound =
            copy.autoscaler_bound().filter(|&bound| share.max_replicas.is_some_and(|max| max != bound));
        let is_share = |intent| {
            is_exactly(share, intent)
                || other_bound
                    .is_some_and(|bound| is_exactly(Share { max_replicas: Some(bound), ..share }, intent))
        };
        let intent = copy.slot()?.intent;
        let is_unchanged = copy.in_flight().is_none_or(|sent| {
            sent.intent == intent || ((has_singletons || other_bound.is_some()) && is_share(sent.intent))
        });
        (is_unchanged && is_share(intent)).then_some(copy)
    }
}

fn any_counts(revision: i64) -> Share {
    Share { revision, replicas: 1, max_replicas: Some(1) }
}
