//! Orders of events that put a freeze, a quota or a dependency to the test, each written out step by step.

use std::time::Duration;

use flotilla_crds::DeletionPolicy;
use serde_json::{Value, json};

use super::{
    constants::APP_NAMES,
    fleet::SimulatedFleet,
    hub::{HubProcess, HubWatch},
    policies::set_dependency,
    scenarios::run_as,
    user::{SimulatedUser, set_image},
};

const POLICY: &str = "base";

/// Runs a script on two apps. Each has one pod on `a`, which requests 100m, and can fail over to `b`.
fn run_scenario(script: impl Fn(&mut SimulatedFleet)) {
    let user = || SimulatedUser { has_policies: true, ..SimulatedUser::new(2, Value::Null) };
    run_as(user, 2, |fleet| {
        let failover = json!({"after": "10s"});
        for app in APP_NAMES {
            let placement = json!({"clusters": ["a", "b"], "count": 1, "failover": failover});
            fleet.create_app(app, placement, DeletionPolicy::Delete);
            fleet.edit_spec(app, |spec| {
                set_dependency(spec, None);
                set_image(spec, "app:0".into());
            });
        }
        fleet.members[1].is_partitioned = true;
        fleet.settle();
        fleet.wait_seconds(40);
        fleet.settle();
        fleet.members[1].is_partitioned = false;
        fleet.settle();
        script(fleet);
    });
}

impl SimulatedFleet {
    /// Describes an app's assignments at rest, such as "a: 2 of revision 1".
    fn assignments_of(&mut self, app: &str) -> String {
        self.settle_and_check_wake_ups();
        let status = self.env.api_server.borrow().apps.objects[app].status.clone().unwrap();
        let groups = status.assignments.iter().flat_map(|group| {
            let describe = |cluster| format!("{cluster}: {} of revision {}", group.replicas, group.revision);
            group.clusters.iter().map(describe)
        });
        groups.collect::<Vec<_>>().join(", ")
    }

    fn scale(&mut self, app: &str, replicas: i32) {
        self.edit_spec(app, |spec| spec.replicas = Some(replicas));
    }

    fn release(&mut self, app: &str, image: &str) {
        self.edit_spec(app, |spec| set_image(spec, image.into()));
    }

    fn freeze_for(&self, seconds: u64) {
        let from = self.env.now().wall;
        let freeze = json!({"name": "holiday", "from": from, "until": from + Duration::from_secs(seconds)});
        self.set_policy_field(POLICY, "freezes", json!([freeze]));
    }

    fn deliver_events(&self, watch: HubWatch) {
        while self.hubs[0].hub.step_watch(watch) {}
    }
}

#[test]
fn of_two_apps_that_are_planned_at_once_one_gets_the_last_room_and_the_other_gets_it_when_it_is_freed() {
    run_scenario(|fleet| {
        fleet.set_policy_field(POLICY, "quota", json!({"replicas": 3}));
        fleet.settle();
        APP_NAMES.into_iter().for_each(|app| fleet.scale(app, 2));
        fleet.deliver_events(HubWatch::Apps);
        fleet.hubs[0].hub.has_slow_planner.set(true);
        fleet.hubs[0].start_due_reconciles();
        fleet.settle();

        fleet.hubs.push(HubProcess::start(&fleet.env));
        let mut apps = APP_NAMES.map(|app| (fleet.assignments_of(app), app));
        apps.sort();
        let [(held_assignments, held), (grown_assignments, grown)] = apps;
        assert_eq!([held_assignments, grown_assignments], ["a: 1 of revision 1", "a: 2 of revision 1"]);
        fleet.scale(grown, 1);
        assert_eq!(fleet.assignments_of(held), "a: 2 of revision 1");
    });
}

#[test]
fn a_revision_that_needs_more_cpu_waits_until_the_quota_is_raised() {
    run_scenario(|fleet| {
        fleet.set_policy_field(POLICY, "quota", json!({"cpu": "200m"}));
        fleet.settle();
        fleet.release("shop", "app:1");
        assert_eq!(fleet.assignments_of("shop"), "a: 1 of revision 1");
        fleet.set_policy_field(POLICY, "quota", json!({"cpu": "300m"}));
        assert_eq!(fleet.assignments_of("shop"), "a: 1 of revision 2");
    });
}

#[test]
fn a_rollback_and_a_failover_go_ahead_under_a_freeze_a_full_quota_and_a_missing_dependency() {
    run_scenario(|fleet| {
        fleet.release("shop", "app:2-bad");
        assert_eq!(fleet.assignments_of("shop"), "a: 1 of revision 2");
        fleet.freeze_for(900);
        fleet.set_policy_field(POLICY, "quota", json!({"replicas": 1}));
        fleet.settle();
        fleet.scale("shop", 3);
        fleet.edit_spec("shop", |spec| set_dependency(spec, Some("ghost")));
        fleet.settle();
        fleet.wait_seconds(40);
        assert_eq!(fleet.assignments_of("shop"), "a: 1 of revision 1");

        fleet.members[0].is_partitioned = true;
        fleet.disconnect(0);
        for _ in 0..4 {
            fleet.wait_seconds(40);
            fleet.settle();
        }
        assert_eq!(APP_NAMES.map(|app| fleet.assignments_of(app)), ["b: 1 of revision 1"; 2]);
    });
}

#[test]
fn a_new_leader_that_cannot_list_policies_releases_nothing_and_the_freeze_ends_by_itself() {
    run_scenario(|fleet| {
        fleet.freeze_for(300);
        fleet.hubs.push(HubProcess::start(&fleet.env));
        fleet.stop_deposed_hubs();
        fleet.release("shop", "app:2");
        let others = HubWatch::ALL.into_iter().filter(|&watch| watch != HubWatch::Policies);
        others.for_each(|watch| fleet.deliver_events(watch));
        fleet.hubs[0].start_due_reconciles();
        assert_eq!(fleet.assignments_of("shop"), "a: 1 of revision 1");
        fleet.wait_seconds(300);
        assert_eq!(fleet.assignments_of("shop"), "a: 1 of revision 2");
    });
}

#[test]
fn a_revision_waits_for_the_newest_of_its_dependency_and_in_a_cycle_until_that_is_broken() {
    run_scenario(|fleet| {
        fleet.release("shop", "app:2-bad");
        fleet.edit_spec("cart", |spec| set_dependency(spec, Some("shop")));
        fleet.release("cart", "app:3");
        assert_eq!(fleet.assignments_of("cart"), "a: 1 of revision 1");
        fleet.wait_seconds(40);
        assert_eq!(APP_NAMES.map(|app| fleet.assignments_of(app)), ["a: 1 of revision 1"; 2]);

        fleet.edit_spec("shop", |spec| set_dependency(spec, Some("cart")));
        fleet.release("shop", "app:5");
        assert_eq!(APP_NAMES.map(|app| fleet.assignments_of(app)), ["a: 1 of revision 1"; 2]);
        fleet.edit_spec("shop", |spec| set_dependency(spec, None));
        assert_eq!(fleet.assignments_of("cart"), "a: 1 of revision 2");
    });
}
