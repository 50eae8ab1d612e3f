//! Runs `reconcile::decide` on what a client of the API can see, and reports the result.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_crds::{
    CronJobRow, Decision, Stored, Usage, WebApp, WebAppSpec, blocks::StringMap, decision::RolloutProgress,
};
use flotilla_proto::{AppId, ClusterName};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    capabilities::CapabilityCheck,
    copies, gates,
    outcome::{ClusterPreview, Preview},
    warnings,
};
use crate::{
    cron_jobs::{self, CronJobContext},
    decision::{NextDecision, ReconcileCache},
    dns,
    model::{
        AppCopies, Assignments, DeliverableSecrets, Dependencies, DnsInput, FleetAvailability, FleetState,
        FleetView, Holds, LiveRead, MemberState, NamespacePolicies, Policy, ReconcileInput, Share,
    },
    placement::{self, PlacementContext},
    reconcile::decide,
    render::{RenderCache, RevisionSet},
    revision::{NumberedRevision, StoredRevision},
    rollout::{self, ClusterWait, StagePlan},
    validation::removal_warnings,
};

/// How many bytes of children a review renders, so that the webhook answers in time. An error in the rest shows in
/// the status instead.
const REVIEW_BYTES: usize = 16 * 1024 * 1024;

/// An app and its surroundings, as a client of the API can see them.
#[derive(Clone, Copy)]
pub struct PreviewInput<'a> {
    pub id: &'a AppId,
    pub app: &'a Stored<WebApp>,
    pub revisions: &'a [StoredRevision],
    pub fleet: &'a FleetState,
    pub namespace_labels: Option<&'a StringMap>,
    /// Every FleetPolicy, sorted by name.
    pub policies: &'a [Arc<Policy>],
    /// What the namespace's other apps count for against a quota.
    pub usage_of_others: Usage,
    /// `None` if they are not known.
    pub dependencies: Option<&'a Dependencies>,
    /// The hub's `--dns-domains`, or `None` if they are not known.
    pub dns_domains: Option<&'a [String]>,
    pub now: Timestamp,
}

impl PreviewInput<'_> {
    /// Returns what the stored decision has each cluster run.
    pub fn current(&self) -> BTreeMap<ClusterName, ClusterPreview> {
        self.render_current(render_all)
    }

    /// Returns the hooks' Jobs of the revision that each cluster has, as in [`Preview::hook_jobs`].
    pub fn current_hook_jobs(&self) -> BTreeMap<ClusterName, Vec<Value>> {
        self.render_current(render_hook_jobs)
    }

    fn render_current<T>(
        &self,
        render: fn(&RevisionSet, Shares) -> BTreeMap<ClusterName, T>,
    ) -> BTreeMap<ClusterName, T> {
        let Ok(status) = &self.app.status else { return BTreeMap::new() };
        let Some(decision) = &status.decision else { return BTreeMap::new() };
        let shares = Assignments::from_status(status).shares.into_iter();
        let shares = shares.filter(|(_, share)| share.revision != Share::NO_REVISION);
        self.with_input(|input| {
            render(&RevisionSet::new(&input, &RenderCache::default(), decision, None, None), shares.collect())
        })
    }

    /// Returns an error if the WebApp cannot be read or its spec is invalid.
    pub fn preview(&self) -> Result<Preview, String> {
        self.dry_run(None, |run| {
            let DryRun { next, spec, revision, .. } = run;
            let (input, selection) = (next.context.input, &next.placement.selection);
            let context = PlacementContext::new(
                input,
                spec,
                &next.previous,
                &next.revisions,
                &next.requeue,
                revision.number,
                false,
            );
            let explain = |cluster: &ClusterName| {
                placement::explain_cluster(
                    &context,
                    selection,
                    &next.placement.bounds,
                    &next.decision.moves,
                    cluster,
                )
            };
            let clusters = self.fleet.keys().chain(selection.excluded.keys());
            let stages = run.stages();
            let (decision, cron_jobs) = run.final_cron_jobs();
            let revisions = run.final_revisions(&decision);
            let mut check = CapabilityCheck::default();
            for (cluster, share) in run.final_shares() {
                if let (Some(member), Some(Ok(rendered))) =
                    (input.member(&cluster), revisions.render(&cluster, share))
                {
                    check.add(&cluster, member, &rendered);
                }
            }
            let members = run.members();
            let mut warnings = [
                warnings::collect(next, spec, *revision, &stages),
                check.warnings(),
                gates::warnings(spec, &members),
                self.dns_warnings(run),
            ]
            .concat();
            warnings.extend(gates::check_queries(spec, &members).err());
            let mut unable =
                if run.is_return() { BTreeMap::new() } else { gates::unable_to_measure(spec, &members) };
            unable.extend(check.unable);
            Ok(Preview {
                revision: revision.number,
                is_return: run.is_return(),
                clusters: render_all(&revisions, run.final_shares().collect()),
                hook_jobs: render_hook_jobs(&revisions, run.final_shares().collect()),
                reasons: clusters.map(|cluster| (cluster.clone(), explain(cluster))).collect(),
                held_removals: next.assignments.awaiting_approval().cloned().collect(),
                stuck: selection
                    .stuck
                    .iter()
                    .map(|cluster| (cluster.clone(), placement::why_stuck(&context, cluster)))
                    .collect(),
                rollout: next.rollout.status.clone(),
                waits: next.rollout.waits.clone(),
                from_policies: next
                    .context
                    .spec
                    .map(|valid| valid.effective.fields.clone())
                    .unwrap_or_default(),
                usage: next.decision.quota.map(|memory| memory.usage),
                over_quota: next.quota.why_held().map(|why| why.message.clone()),
                freezes: members
                    .iter()
                    .filter_map(|&(cluster, member)| {
                        Some((
                            cluster.clone(),
                            ClusterWait::frozen(&next.context.policies.freeze_on(&member.labels, self.now)?),
                        ))
                    })
                    .collect(),
                cron_jobs,
                warnings,
                unable,
                stages,
            })
        })
    }

    /// Returns the warnings for `kubectl apply`, or an error if the spec cannot be rendered for one of its clusters, or
    /// has a kind that none of them allows.
    pub fn review(&self) -> Result<Vec<String>, String> {
        // Of the warnings, only that of a quota depends on rendering.
        let has_quota =
            NamespacePolicies::new(self.policies, &self.id.namespace, self.namespace_labels).has_quota();
        self.dry_run(Some(if has_quota { REVIEW_BYTES } else { 0 }), |run| {
            let DryRun { next, spec, revision } = run;
            next.context.render_cache.set_allowance(None);
            let (revisions, mut digests, mut bytes) =
                (run.final_revisions(&next.decision), BTreeSet::new(), 0);
            let (mut check, mut is_complete) = (CapabilityCheck::default(), true);
            for (cluster, share) in run.final_shares() {
                let rendered = revisions
                    .render(&cluster, share)
                    .transpose()
                    .map_err(|error| format!("for {cluster}: {error}"))?;
                if let Some((member, rendered)) = self.fleet.get(&cluster).zip(rendered.as_ref()) {
                    check.add(&cluster, member, rendered);
                }
                bytes += rendered
                    .filter(|rendered| digests.insert(rendered.digest))
                    .map_or(0, |rendered| rendered.bytes);
                if bytes > REVIEW_BYTES {
                    is_complete = false;
                    break;
                }
            }
            // A member that withdraws a kind must not stop anyone from scaling or moving the apps that have it.
            if is_complete && next.context.previous.revision != Some(revision.number) {
                check.refuse_forbidden_kinds()?;
            }
            let members = run.members();
            gates::check_queries(spec, &members)?;
            if let Some(settings) = &spec.dns {
                dns::refuse_new_hosts(
                    next.context.input,
                    next.context.policies,
                    settings,
                    next.context.previous_dns(),
                )?;
            }
            let newly_leaving =
                next.assignments.leaving().filter(|cluster| !next.previous.is_leaving(cluster));
            Ok([
                warnings::collect(next, spec, *revision, &run.stages()),
                check.warnings(),
                gates::warnings(spec, &members),
                self.dns_warnings(run),
                removal_warnings(newly_leaving),
            ]
            .concat())
        })
    }

    fn dns_warnings(&self, run: &DryRun) -> Vec<String> {
        let (context, settings) =
            (run.next.context, run.spec.dns.as_ref().filter(|_| self.dns_domains.is_some()));
        settings.map(|settings| dns::warnings(context.input, context.policies, settings)).unwrap_or_default()
    }

    fn dry_run<T>(
        &self,
        render_allowance: Option<usize>,
        report: impl FnOnce(&DryRun) -> Result<T, String>,
    ) -> Result<T, String> {
        self.app.spec.as_ref().map_err(|error| format!("cannot read {error}"))?;
        let status =
            self.app.status.as_ref().map_err(|unreadable| format!("cannot read {}", unreadable.error))?;
        let mut cache = ReconcileCache::default();
        cache.render_cache.set_allowance(render_allowance);
        self.with_input(|input| {
            let copies = copies::from_status(&input, status, &cache.render_cache);
            let input = ReconcileInput { fleet: &FleetView::new(self.fleet, &copies), ..input };
            let context = cache.context(&input, self.app, status);
            let spec = context.spec?.spec;
            let next = decide(context).ok();
            let run = next.and_then(|next| Some(DryRun { revision: next.spec_revision?, spec, next }));
            report(&run.ok_or("the planner made no decision")?)
        })
    }

    fn with_input<T>(&self, act: impl FnOnce(ReconcileInput) -> T) -> T {
        let Self {
            id,
            app,
            revisions,
            fleet,
            namespace_labels,
            policies,
            usage_of_others,
            dependencies,
            dns_domains,
            now,
        } = *self;
        act(ReconcileInput {
            id,
            app: Some(app),
            revisions,
            tombstone: None,
            secrets: &DeliverableSecrets::new(),
            kept_secrets: &[],
            dns: &DnsInput { domains: dns_domains.unwrap_or_default().into(), ..DnsInput::default() },
            namespace_labels,
            policies,
            usage_of_others: Some(usage_of_others),
            dependencies,
            fleet: &FleetView::new(fleet, &AppCopies::new()),
            // Only the leader knows how long a cluster has been in its state, so no failover or failback is foreseen.
            availability: &FleetAvailability::for_preview(),
            has_failover_turn: false,
            last_committed: None,
            live_read: Some(LiveRead { deleted_with_crd: false }),
            random: 0,
            now,
        })
    }
}

/// A decision that was made for a valid spec, and that is not committed.
struct DryRun<'a> {
    next: NextDecision<'a>,
    spec: &'a WebAppSpec,
    revision: NumberedRevision<'a>,
}

impl DryRun<'_> {
    fn is_return(&self) -> bool {
        let previous = self.next.context.previous.decision.as_ref();
        previous.is_some_and(|decision| decision.releases.were_stable.contains(&self.revision.number))
    }

    fn stages(&self) -> Vec<StagePlan> {
        let next = &self.next;
        let progress = next.decision.releases.progress.clone().unwrap_or_default();
        let progress = RolloutProgress { is_return: self.is_return(), ..progress };
        rollout::plan_stages(
            next.context.input,
            self.spec,
            &next.placement.selection.wanted,
            &next.assignments,
            &Holds::of(&next.decision),
            progress,
        )
    }

    fn members(&self) -> Vec<(&ClusterName, &MemberState)> {
        let wanted = self.next.placement.selection.wanted.keys();
        wanted.filter_map(|cluster| Some((cluster, self.next.context.input.member(cluster)?))).collect()
    }

    /// Returns each cluster's share once the rollout and any move have finished.
    fn final_shares(&self) -> impl Iterator<Item = (ClusterName, Share)> {
        let placement = &self.next.placement;
        placement.selection.wanted.iter().map(|(cluster, &share)| {
            let max_replicas = placement.bounds.get(cluster).copied().or(share.max_replicas);
            (cluster.clone(), Share { revision: self.revision.number, max_replicas, ..share })
        })
    }

    /// Returns the revisions as they render once the spec's is stable, with no Secrets kept for a rollback.
    fn final_revisions(&self, decision: &Decision) -> RevisionSet<'_> {
        let context = self.next.context;
        RevisionSet::new(context.input, context.render_cache, decision, Some(self.revision), None)
    }

    /// Returns the decision with the runners that the cron jobs end up with, and their rows.
    fn final_cron_jobs(&self) -> (Decision, Vec<CronJobRow>) {
        let mut assignments = Assignments::default();
        assignments.shares = assignments.shares.into_iter().chain(self.final_shares()).collect();
        let (cron_jobs, outcome) = cron_jobs::choose_runners(&CronJobContext {
            previous: &assignments,
            assignments: &assignments,
            revisions: &self.final_revisions(&self.next.decision),
            is_forecast: true,
            ..self.next.cron_job_context()
        });
        (Decision { cron_jobs, ..self.next.decision.clone() }, outcome.rows)
    }
}

type Shares = Vec<(ClusterName, Share)>;

fn render_hook_jobs(revisions: &RevisionSet, shares: Shares) -> BTreeMap<ClusterName, Vec<Value>> {
    let render = |(cluster, share): (ClusterName, Share)| {
        revisions.get(share.revision)?.spec.hooks.as_ref()?;
        let jobs = revisions.hook_objects(&cluster, share.revision)?.jobs;
        Some((cluster, jobs))
    };
    shares.into_iter().filter_map(render).collect()
}

fn render_all(revisions: &RevisionSet, shares: Shares) -> BTreeMap<ClusterName, ClusterPreview> {
    let render = |(cluster, share)| {
        let children =
            revisions.children(&cluster, share).unwrap_or_else(|| Err("its revision is not stored".into()));
        (cluster, ClusterPreview { share, children })
    };
    shares.into_iter().map(render).collect()
}
