//! Checks that the hub reconciles an app as soon as what held it back has ended.

use flotilla_crds::{Assignment, Stored};
use flotilla_proto::AppId;

use super::{
    constants::NAMESPACE,
    fleet::SimulatedFleet,
    hub::ReconcileKey,
    invariants::{is_held_back, summarise},
};

impl SimulatedFleet {
    /// Lets the fleet come to rest, and then gives each app that is held back or has `dns` a reconcile which nothing has
    /// asked for. If that assigns or publishes anything, the hub should have scheduled one itself.
    pub fn settle_and_check_wake_ups(&mut self) {
        self.settle();
        let held = self.held_apps();
        if held.is_empty() || self.has_short_timer() {
            return;
        }
        let had_faults = self.env.has_faults.replace(false);
        for (name, assignments) in held {
            self.env.trace(|| format!("({name} is reconciled for no reason)"));
            self.hubs[0].queue.add(ReconcileKey::App(AppId::new(NAMESPACE, &name)), self.env.elapsed.get());
            let records = self.records_of(&name);
            while self.hubs[0].step_reconcile() {}
            let next_records = self.records_of(&name);
            assert!(
                next_records == records,
                "a wake-up was lost: {name} rested with {records:?}, and a reconcile publishes {next_records:?}"
            );
            if let Ok(Stored { status: Ok(status), .. }) = &self.env.api_server.borrow().apps.get(&name) {
                assert!(
                    status.assignments == assignments,
                    "a wake-up was lost: {name} rested at {assignments:?}, and a reconcile gives {}",
                    summarise(status)
                );
            }
        }
        self.env.has_faults.set(had_faults);
    }

    fn held_apps(&self) -> Vec<(String, Vec<Assignment>)> {
        let api_server = self.env.api_server.borrow();
        let statuses =
            api_server.apps.objects.iter().filter_map(|(name, app)| Some((name, app.status.as_ref().ok()?)));
        let held = statuses.filter(|(_, status)| {
            let of_conditions = status.conditions.iter().map(|condition| &condition.reason);
            status.dns.is_some()
                || of_conditions
                    .chain(status.clusters.iter().map(|row| &row.reason))
                    .any(|reason| is_held_back(reason))
        });
        held.map(|(name, status)| (name.clone(), status.assignments.clone())).collect()
    }
}
