//! Records and checks each write of a WebApp's status.

use std::{collections::BTreeMap, time::Duration};

use flotilla_crds::{
    Decision, State, Stored, WaitingFor, WebApp, WebAppStatus,
    condition::{self, Type},
};
use kube::ResourceExt;

use super::{
    checker::{AvailableCopy, CommittedIntent, CopyId, InvariantChecker},
    hub_view::{HubView, effective_spec},
    policies::check_revision_has_cause,
    stages::check_hold_traps_nothing,
    status_change::{StatusChange, leaving_where, shares_in},
    typos::check_typo_removes_nothing,
};
use crate::simulation::{api_server::HubApiServer, release::Release};

impl InvariantChecker {
    /// Checks the status `next`, which is about to replace the one that `app` has.
    pub fn on_status_written(
        &mut self,
        app: &Stored<WebApp>,
        next: &WebAppStatus,
        now: Duration,
        view: &HubView,
        api_server: &HubApiServer,
    ) {
        let name = app.name_any();
        let (Ok(spec), Ok(previous)) = (&app.spec, &app.status) else { panic!("{name} cannot be read") };
        let policies = view.policies(api_server);
        let spec = &effective_spec(spec, &policies);
        let Some(decision) = &next.decision else {
            let is_unplaced =
                previous.decision.is_none() && next.assignments.is_empty() && next.leaving.is_empty();
            return assert!(is_unplaced, "{name} has been placed, and its status has no decision");
        };
        self.record_decision(&name, decision, next);
        self.excuse_unreachable_runners(&name, spec, next);

        let change = StatusChange { app: &name, spec, previous, next, now };
        let releases = self.releases_by_revision_number(decision);
        self.check_ready_rows(change, &releases);
        self.record_pins(change, decision);
        self.check_removals(change);
        self.bounds.check_write(change);
        check_typo_removes_nothing(change, api_server);
        if let Some(release) = next.revision.and_then(|number| releases.get(&number)) {
            self.check_stages(change, release);
            self.check_failure_is_not_early(change, &release.image);
        }
        check_hold_traps_nothing(change);
        check_revision_has_cause(change);
        self.check_recovery_is_not_held(change);
        let released = self.find_releases(change);
        for &release in &released {
            self.check_release_is_allowed(change, release, (view, &policies), api_server);
        }
        self.check_quota(change, !released.is_empty(), view, api_server);
        self.once_stable_releases
            .extend(next.stable_revision.and_then(|number| releases.get(&number)).cloned());
    }

    fn record_decision(&mut self, app: &str, decision: &Decision, status: &WebAppStatus) {
        self.record_commit(app, decision.stamp);
        let intents = &mut self.timeline.committed_intents;
        for cluster in shares_in(status).into_keys() {
            intents.insert((decision.stamp, cluster.clone(), CommittedIntent::Run));
        }
        for cluster in leaving_where(status, |waiting_for| waiting_for == WaitingFor::Removal) {
            intents.insert((decision.stamp, cluster.clone(), CommittedIntent::RemoveOrRelease));
        }
    }

    fn releases_by_revision_number(&self, decision: &Decision) -> BTreeMap<i64, Release> {
        let revisions = decision.revisions.iter();
        revisions
            .filter_map(|revision| {
                Some((revision.number, self.releases_by_revision_hash.get(&revision.hash)?.clone()))
            })
            .collect()
    }

    /// Checks that each cluster that is shown as Ready has really run that release with that many replicas.
    fn check_ready_rows(
        &self,
        StatusChange { app, next, .. }: StatusChange,
        releases: &BTreeMap<i64, Release>,
    ) {
        let is_app_ready = condition::is_true(&next.conditions, Type::Ready);
        for row in next.clusters.iter().filter(|row| row.state == State::Ready) {
            assert!(
                !is_app_ready || row.revision == next.revision,
                "a stale Ready: {} runs another revision",
                row.name
            );
            let claimed = AvailableCopy {
                copy: CopyId::new(app, &row.name),
                release: row.revision.and_then(|number| releases.get(&number)).cloned().unwrap_or_default(),
                replicas: row.replicas as u64,
            };
            assert!(
                row.image.as_ref() == Some(&claimed.release.image),
                "{} is shown with {:?}, and runs {claimed:?}",
                row.name,
                row.image
            );
            // Exception: it need not be available at this moment, because the report of a crash may be on its way.
            assert!(
                self.first_available.contains_key(&claimed),
                "a stale Ready: {claimed:?} has never been available"
            );
        }
    }
}
