//! Orders of events that put the DNS records to the test, each written out step by step.

use flotilla_crds::DeletionPolicy;
use serde_json::{Value, json};

use super::{
    constants::SHARED_HOST,
    dns::dns_with,
    environment::MessageFate::{Delayed, Delivered},
    fleet::SimulatedFleet,
    hub::HubWatch,
    scenarios::run_as,
    user::{SimulatedUser, from_json},
};

/// Runs a script once `shop` is published on `a`, under the host that both apps may ask for.
fn run_scenario(policy: DeletionPolicy, script: impl Fn(&mut SimulatedFleet)) {
    let user = || SimulatedUser { has_dns: true, ..SimulatedUser::new(2, Value::Null) };
    run_as(user, 2, |fleet| {
        fleet.start_with_shared_host("shop", "a", policy);
        assert_eq!(fleet.shared_host_in("shop"), "192.0.2.1");
        script(fleet);
    });
}

impl SimulatedFleet {
    fn start_with_shared_host(&mut self, app: &str, cluster: &str, policy: DeletionPolicy) {
        self.create_app(app, json!({"clusters": [cluster]}), policy);
        self.edit_spec(app, |spec| spec.dns = dns_with(&[SHARED_HOST], "Even"));
        self.settle_fully();
    }

    /// A claim takes a reconcile of its own, and each such timer counts against what `settle` waits for.
    fn settle_fully(&mut self) {
        self.settle();
        self.settle_and_check_wake_ups();
    }

    fn shared_host_in(&self, app: &str) -> String {
        Vec::from_iter(self.records_of(app).remove(SHARED_HOST).unwrap_or_default()).join(",")
    }
}

#[test]
fn a_host_passes_to_the_next_claim_once_its_records_are_gone() {
    for policy in [DeletionPolicy::Delete, DeletionPolicy::Keep] {
        run_scenario(policy, |fleet| {
            fleet.start_with_shared_host("cart", "b", DeletionPolicy::Delete);
            assert_eq!(fleet.shared_host_in("cart"), "");
            fleet.delete_app("shop");
            fleet.settle_fully();
            if policy == DeletionPolicy::Keep {
                assert_eq!([fleet.shared_host_in("shop"), fleet.shared_host_in("cart")], ["192.0.2.1", ""]);
                fleet.delete_kept_dns_endpoints();
                fleet.settle_fully();
            }
            assert_eq!([fleet.shared_host_in("shop"), fleet.shared_host_in("cart")], ["", "192.0.2.2"]);
        });
    }
}

#[test]
fn the_hub_wakes_by_itself_to_remove_a_copy_when_its_delay_is_over() {
    run_scenario(DeletionPolicy::Delete, |fleet| {
        fleet.edit_spec("shop", |spec| spec.placement = from_json(json!({"clusters": ["b"]})));
        fleet.tell_checker_what_user_wants();
        fleet.settle_fully();
        assert_eq!(fleet.shared_host_in("shop"), "192.0.2.2");
        for (seconds, is_removed) in [(20, false), (15, true)] {
            fleet.wait_seconds(seconds);
            fleet.settle();
            assert_eq!(fleet.members[0].cluster.children.borrow().is_empty(), is_removed);
        }
    });
}

#[test]
fn a_host_stays_with_its_app_when_every_claim_is_lost_in_a_restore() {
    run_scenario(DeletionPolicy::Delete, |fleet| {
        fleet.start_with_shared_host("cart", "b", DeletionPolicy::Delete);
        fleet.wait_seconds(5);
        fleet.restore(fleet.reapply_to_empty_cluster(&fleet.take_backup(), true));
        fleet.settle_fully();
        assert_eq!([fleet.shared_host_in("shop"), fleet.shared_host_in("cart")], ["192.0.2.1", ""]);
    });
}

#[test]
fn the_late_answer_to_a_write_does_not_hide_that_the_records_were_deleted() {
    run_scenario(DeletionPolicy::Delete, |fleet| {
        let catch_up = |fleet: &SimulatedFleet| while fleet.hubs[0].hub.step_watch(HubWatch::DnsEndpoints) {};
        fleet.delete_dns_endpoint_by_hand("shop");
        catch_up(fleet);
        fleet.env.scripted_fates.borrow_mut().extend([Delivered, Delayed]);
        while fleet.shared_host_in("shop").is_empty() {
            assert!(fleet.hubs[0].step_reconcile());
        }
        fleet.delete_dns_endpoint_by_hand("shop");
        catch_up(fleet);
        fleet.settle_fully();
        assert_eq!(fleet.shared_host_in("shop"), "192.0.2.1");
    });
}
