//! The steps that apply a spec to the next decision. `reconcile::decide` calls them in the order of this file.

use std::collections::BTreeMap;

use flotilla_crds::{
    Hold, RevisionRef, RolloutPhase,
    blocks::StringMap,
    condition::{self, Reason},
};
use flotilla_proto::{ClusterName, Digest, Slot};

use super::{
    context::{AppContext, ValidSpec},
    desired::DesiredSlot,
    next::NextDecision,
};
use crate::{
    cron_jobs::{self, CronJobContext},
    dns::{self, DnsContext},
    model::{Explanation, Holds, Restriction, Share},
    placement::{self, PlacementContext, SizeLimit},
    render::RevisionSet,
    revision::{self, hooks},
    rollout::{self, RolloutContext},
};
use flotilla_crds::WebAppSpec;

impl<'a> NextDecision<'a> {
    /// Numbers the spec's revision, and copies the settings that must outlast an invalid edit. Returns the number.
    pub fn record_spec(&mut self, ValidSpec { spec, revision, pins, effective }: ValidSpec<'a>) -> i64 {
        let AppContext { input, app, .. } = self.context;
        let decision = &mut self.decision;
        let numbered = revision::number(input.revisions, app, decision, revision);
        let reference = RevisionRef { number: numbered.number, hash: revision.hash() };
        if !decision.revisions.contains(&reference) {
            decision.revisions.push(reference);
        }
        decision.last_revision = decision.last_revision.max(numbered.number);
        if self.context.previous.revision != Some(numbered.number) {
            decision.placed_with = app.spec.as_ref().ok().map(WebAppSpec::placement_hash);
        }
        decision.pins = pins.to_vec();
        decision.adopt = spec.adopt == Some(true);
        decision.default_placement = effective.placement_hash;
        let to_whole_seconds = |hold: &Hold| Hold { until: condition::time(hold.until.0), ..hold.clone() };
        decision.holds = spec.holds.iter().flatten().map(to_whole_seconds).collect();

        self.spec_revision = Some(numbered);
        self.reload_revisions();
        numbered.number
    }

    /// Chooses the clusters and their replica counts. With a `size_limit`, the app does not grow.
    pub(super) fn place(
        &mut self,
        ValidSpec { spec, effective, .. }: ValidSpec,
        size_limit: Option<SizeLimit>,
    ) {
        let AppContext { input, previous: status, .. } = self.context;
        // A new cluster starts on the stable revision, so that a move never waits for a rollout. If it has hooks to run
        // first, the rollout step gives it that revision afterwards.
        let needs_no_hooks = |number: &i64| {
            !self.revisions.get(*number).is_some_and(|stable| hooks::run_on_new_cluster(&stable.spec))
        };
        let initial_revision =
            self.stored_stable_revision().filter(needs_no_hooks).unwrap_or(Share::NO_REVISION);
        let previous_default = status.decision.as_ref().and_then(|decision| decision.default_placement);
        let is_edited = self.context.is_spec_edited() || effective.placement_hash != previous_default;
        let mut context = PlacementContext::new(
            input,
            spec,
            &self.previous,
            &self.revisions,
            &self.requeue,
            initial_revision,
            is_edited,
        );
        context.size_limit = size_limit;
        context.is_rolling_out =
            self.previous.staying().any(|(_, share)| Some(share.revision) != self.stable_revision);
        context.in_dns = dns::clusters_in_dns(input, self.context.previous_dns());
        self.placement =
            placement::place(&context, &mut self.assignments, &mut self.decision, &mut self.approvals);
        self.stall.clone_from(&self.placement.stall);
    }

    /// Chooses each cluster's revision.
    pub fn roll_out(
        &mut self,
        ValidSpec { spec, effective, .. }: ValidSpec,
        revision: i64,
        unknown_copies: &BTreeMap<ClusterName, Slot>,
    ) {
        let AppContext { input, previous: previous_status, policies, .. } = self.context;
        let context = RolloutContext {
            input,
            spec,
            strategy: spec.rollout.clone().unwrap_or_default(),
            previous_status,
            policies,
            has_enforced_stages: effective.is_enforced("rollout.stages"),
            policy_fault: effective.fault.as_deref(),
            quota_hold: self.quota.holds_revision.as_ref(),
            previous: &self.previous,
            revisions: &self.revisions,
            holds: Holds::of(&self.decision),
            requeue: &self.requeue,
            revision,
            stable_revision: self.stored_stable_revision(),
            wanted: &self.placement.selection.wanted,
            disqualified: &self.placement.disqualified,
            unknown_copies,
            restriction: Restriction::of(input, &self.decision, unknown_copies),
        };
        self.rollout =
            rollout::roll_out(&context, &mut self.assignments, &mut self.decision, &mut self.approvals);
        self.stall = self.rollout.stall.take().or(self.stall.take());
        if self.rollout_phase() == Some(RolloutPhase::Complete) && self.stable_revision != Some(revision) {
            self.stable_revision = Some(revision);
            self.reload_revisions();
        }
    }

    /// Takes the place of the three steps above when the spec is invalid. Every cluster keeps its share.
    pub fn keep_previous(&mut self, error: &str) {
        self.stall = Some(Explanation::new(Reason::InvalidSpec, error));
    }

    /// Chooses the clusters that DNS leads to. This goes on while the spec is invalid, with the last valid settings.
    pub fn choose_dns_records(&mut self) {
        let AppContext { input, policies, spec, .. } = self.context;
        let previous = self.context.previous_dns();
        // Memory with no claims is left only to time the withdrawals of an app that has dropped `dns`.
        let remembered = previous.filter(|memory| !memory.claims.is_empty()).map(|memory| &memory.settings);
        if spec.is_err() && previous.is_none() {
            return;
        }
        self.dns = dns::plan(&DnsContext {
            input,
            policies,
            settings: spec.map_or(remembered, |valid| valid.spec.dns.as_ref()),
            failover: spec.ok().and_then(|valid| valid.spec.placement.as_ref()?.failover.as_ref()),
            previous,
            assignments: &self.assignments,
            requeue: &self.requeue,
        });
        self.decision.dns = self.dns.memory.take().map(Box::new);
    }

    /// Chooses the clusters that run the singleton cron jobs. This goes on while the spec is invalid.
    pub fn choose_cron_job_runners(&mut self) {
        let (memory, outcome) = cron_jobs::choose_runners(&self.cron_job_context());
        self.cron_jobs = outcome;
        if memory != self.decision.cron_jobs {
            self.decision.cron_jobs = memory;
            self.reload_revisions();
        }
    }

    pub fn cron_job_context(&self) -> CronJobContext<'_> {
        let AppContext { input, previous: status, spec, .. } = self.context;
        CronJobContext {
            input,
            failover: spec.ok().and_then(|valid| valid.spec.placement.as_ref()?.failover.as_ref()),
            decision: &self.decision,
            previous: &self.previous,
            previous_rows: &status.cron_jobs,
            assignments: &self.assignments,
            revisions: &self.revisions,
            disqualified: &self.placement.disqualified,
            requeue: &self.requeue,
            is_forecast: false,
        }
    }

    /// Drops the revisions that nothing refers to any more, which lets their ControllerRevisions expire. A failed one
    /// is remembered without its pins, since it runs again only as the spec's revision.
    pub fn forget_unused_revisions(&mut self) {
        let current = [self.latest_revision(), self.stable_revision];
        let (failed, shares) = (&self.decision.releases.failed, &self.assignments.shares);
        let is_live =
            |number| current.contains(&Some(number)) || shares.values().any(|share| share.revision == number);
        let revisions = &mut self.decision.revisions;
        revisions.retain(|used| {
            is_live(used.number) || failed.iter().any(|failure| failure.revision == used.number)
        });
        self.decision
            .pins
            .retain(|pins| revisions.iter().any(|used| used.hash == pins.revision && is_live(used.number)));
    }

    /// Renders each cluster's children, and hashes all that is to be sent. A change of a cluster's label or of a Secret
    /// changes that hash, and so is committed like any other decision.
    pub fn render(&mut self) {
        let (mut content, mut secrets) = (Vec::new(), StringMap::new());
        for (cluster, &share) in self.assignments.shares.iter() {
            match self.revisions.render(cluster, share) {
                Some(Ok(rendered)) => {
                    content.extend_from_slice(cluster.as_str().as_bytes());
                    content.extend_from_slice(&rendered.digest.0);
                    secrets.extend(rendered.secrets.clone());
                    self.desired.insert(cluster.clone(), DesiredSlot::Run(rendered));
                }
                Some(Err(error)) => _ = self.render_errors.insert(cluster.clone(), error),
                None => {}
            }
        }
        for hold in &self.decision.holds {
            content.extend(format!("{}{}", hold.cluster, hold.until.0).into_bytes());
            self.requeue.schedule(hold.until.0);
        }

        // A cluster that could not be rendered may still use a Secret that no other does.
        if self.desired.len() == self.assignments.shares.len() {
            self.decision.secrets.clear();
        }
        self.decision.secrets.extend(secrets);
        self.add_tasks(&mut content);
        self.decision.content = Some(Digest::of(content));
        for cluster in self.assignments.removing() {
            self.desired.insert(cluster.clone(), DesiredSlot::Remove);
        }
    }

    fn stored_stable_revision(&self) -> Option<i64> {
        self.stable_revision.filter(|&number| self.revisions.get(number).is_some())
    }

    fn reload_revisions(&mut self) {
        let AppContext { input, render_cache, .. } = self.context;
        self.revisions =
            RevisionSet::new(input, render_cache, &self.decision, self.spec_revision, self.stable_revision);
    }
}
