//! Orders of events that are known to be dangerous, each written out step by step.
//!
//! A seed gives another run as soon as the simulation changes, so no scenario depends on one. The invariant checker
//! watches each scenario, and each ends with the same check for convergence as a random run.

use flotilla_agent::{apply::AgentContext as _, kinds::ChildKind, report::AgentUpdate};
use flotilla_crds::{DeletionPolicy, Gate, WebAppStatus};
use flotilla_proto::{AppId, Instruction};
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{
    constants::NAMESPACE,
    environment::MessageFate,
    fleet::SimulatedFleet,
    hub::{HubWatch, ReconcileKey},
    member_cluster::image_of,
    repeat::{self, RecordedRun},
    user::{SimulatedUser, canary_stage, from_json, set_image},
};

const APP: &str = "shop";
/// The indices of the members `a`, which is the canary, and `b`.
const A: usize = 0;
const B: usize = 1;

/// Runs a script with no fault but those that it causes. The seeds only vary the order of the steps that it leaves open.
fn run_scenario(rollout: Value, script: impl Fn(&mut SimulatedFleet)) {
    run_as(|| SimulatedUser::new(1, rollout.clone()), 4, script);
}

pub fn run_as(user: impl Fn() -> SimulatedUser, seeds: u64, script: impl Fn(&mut SimulatedFleet)) {
    for seed in 0..seeds {
        let run = |is_traced| {
            RecordedRun::record(seed, is_traced, |env| {
                env.has_faults.set(false);
                let mut fleet = SimulatedFleet::new(env.clone(), user());
                script(&mut fleet);
                fleet.repair_everything();
                fleet.check_converged();
            })
        };
        if let Some(failure) = repeat::find_failure(run, false, 60) {
            panic!("{failure}");
        }
    }
}

fn app_key() -> ReconcileKey {
    ReconcileKey::App(AppId::new(NAMESPACE, APP))
}

fn on_every_cluster() -> Value {
    json!({"selector": {"matchLabels": {"env": "prod"}}})
}

impl SimulatedFleet {
    fn start_app(&mut self, placement: Value) {
        self.create_app(APP, placement, DeletionPolicy::Delete);
        self.settle();
    }

    fn move_app(&mut self, clusters: &[&str]) {
        self.edit_spec(APP, |spec| spec.placement = from_json(json!({"clusters": clusters})));
        self.tell_checker_what_user_wants();
    }

    fn release_new_image(&mut self) -> String {
        let image = self.user.new_good_image();
        self.edit_spec(APP, |spec| set_image(spec, image.clone()));
        image
    }

    fn status(&self) -> WebAppStatus {
        self.env.api_server.borrow().apps.objects[APP].status.clone().unwrap()
    }

    fn child(&self, member: usize, kind: ChildKind) -> Option<DynamicObject> {
        let children = self.members[member].cluster.children.borrow();
        children.iter().find(|((_, child), _)| child.kind == kind).map(|(_, object)| object.clone())
    }

    /// Lets the hub's next instruction reach the agent on `b`, which does not act on it yet.
    fn deliver_to_b(&mut self) -> Instruction {
        self.members[B].process.queue.is_stalled = true;
        self.settle();
        self.members[B].process.queue.is_stalled = false;
        let pending = self.members[B]
            .process
            .agent
            .with_state(|state| state.app(&AppId::new(NAMESPACE, APP)).pending_instruction.clone());
        pending.expect("the hub has sent an instruction")
    }

    /// Runs one reconcile of the agent on `b`, whose API requests and answers meet these fates in turn.
    fn reconcile_on_b(&mut self, fates: &[MessageFate]) {
        self.env.scripted_fates.borrow_mut().extend(fates);
        assert!(self.members[B].process.work() && self.env.scripted_fates.borrow().is_empty());
    }

    /// Delivers every event that the hub's watches have waiting, and lets nothing else happen.
    fn drain_hub_watches(&self) {
        for watch in HubWatch::ALL {
            while self.hubs[0].hub.step_watch(watch) {}
        }
    }

    /// Lets the hub take its snapshot of the app, and then stalls its reconciles. Its watches and streams still work.
    fn stall_hub_while_planning(&mut self) {
        self.drain_hub_watches();
        let process = &mut self.hubs[0];
        process.hub.has_slow_planner.set(true);
        while !process.queue.is_running(&app_key()) {
            assert!(process.step_reconcile());
        }
        process.hub.has_slow_planner.set(false);
        process.queue.is_stalled = true;
    }

    /// Lets the hub finish the reconcile of the app that it has begun.
    fn finish_hub_reconcile(&mut self) {
        let process = &mut self.hubs[0];
        process.queue.is_stalled = false;
        while process.queue.is_running(&app_key()) {
            process.step_reconcile();
        }
    }

    /// Makes the hub reconcile the app, although nothing has changed.
    fn relist_revisions(&self) {
        self.hubs[0].hub.break_watch(HubWatch::Revisions);
    }

    /// Deletes the app while `b` is not a member, which leaves an orphan there.
    fn leave_orphan_on_b(&mut self) {
        self.start_app(on_every_cluster());
        self.remove_or_register("b");
        self.settle();
        self.delete_app(APP);
        self.settle();
        self.remove_or_register("b");
        assert_eq!(self.settled_orphan_count_of_b(), 1);
    }

    fn settled_orphan_count_of_b(&mut self) -> usize {
        self.settle();
        self.wait_seconds(700);
        self.settle();
        self.env.api_server.borrow().members.objects["b"].status.as_ref().unwrap().orphans.len()
    }
}

/// The hub must store that the canary lacked the revision before it sends it. Otherwise the rollout later looks like one
/// that changes nothing, which needs no soak.
#[test]
fn a_canary_that_connects_after_the_first_placement_still_soaks() {
    run_scenario(json!({"stages": [canary_stage()]}), |fleet| {
        fleet.members[B].is_partitioned = true;
        fleet.settle();
        fleet.wait_seconds(40);
        fleet.settle();

        // The app is placed while `b` is unreachable and the canary has only just lost its stream.
        fleet.members[A].is_partitioned = true;
        fleet.members[A].stream.take().unwrap().close_on_hub();
        fleet.start_app(json!({"clusters": ["a", "b"]}));
        fleet.members[A].is_partitioned = false;
        fleet.settle();
        assert!(fleet.child(A, ChildKind::DEPLOYMENT).is_some());
        assert_eq!(fleet.status().rollout.unwrap().waiting_for, Some(Gate::Soak));
    });
}

#[test]
fn a_late_instruction_does_not_displace_one_that_is_not_yet_recorded() {
    run_scenario(Value::Null, |fleet| {
        fleet.create_app(APP, json!({"clusters": ["b"]}), DeletionPolicy::Delete);
        let stray = fleet.deliver_to_b();
        fleet.settle();
        fleet.release_new_image();
        fleet.settle();

        let latest = fleet.release_new_image();
        fleet.deliver_to_b();
        fleet.members[B].process.agent.with_state(|state| state.receive(stray));
        fleet.settle();
        assert_eq!(image_of(&fleet.child(B, ChildKind::DEPLOYMENT).unwrap()), latest);
    });
}

#[test]
fn a_hold_whose_record_was_stored_without_an_answer_stops_repairs() {
    run_scenario(Value::Null, |fleet| {
        fleet.start_app(json!({"clusters": ["b"]}));
        fleet.hold_for_a_minute(APP, "b");
        fleet.deliver_to_b();

        let member = &fleet.members[B];
        let service = member
            .cluster
            .children
            .borrow()
            .keys()
            .find(|(_, child)| child.kind == ChildKind::SERVICE)
            .cloned();
        member.cluster.remove_child(&service.unwrap()).unwrap();
        while member.process.agent.receive_watch_event() {}
        fleet.reconcile_on_b(&[MessageFate::Delivered, MessageFate::Lost]);
        assert!(fleet.child(B, ChildKind::SERVICE).is_none());
    });
}

#[test]
fn a_removal_stops_once_a_later_run_may_have_been_recorded() {
    run_scenario(Value::Null, |fleet| {
        fleet.start_app(json!({"clusters": ["a", "b"]}));
        let uid = |fleet: &SimulatedFleet| {
            fleet.child(B, ChildKind::DEPLOYMENT).map(|deployment| deployment.metadata.uid)
        };
        let original_uid = uid(fleet);

        // The Remove is recorded, and listing the children then fails.
        fleet.move_app(&["a"]);
        fleet.deliver_to_b();
        fleet.reconcile_on_b(&[MessageFate::Delivered, MessageFate::Delivered, MessageFate::Lost]);

        // The Run is recorded too, but the answer to that write is lost.
        fleet.move_app(&["a", "b"]);
        fleet.deliver_to_b();
        fleet.reconcile_on_b(&[MessageFate::Delivered, MessageFate::Lost]);
        fleet.settle();
        assert_eq!(uid(fleet), original_uid);
    });
}

#[test]
fn a_cluster_that_is_removed_and_back_between_two_reconciles_lists_its_orphans_again() {
    run_scenario(Value::Null, |fleet| {
        fleet.leave_orphan_on_b();

        fleet.hubs[0].queue.is_stalled = true;
        fleet.remove_or_register("b");
        fleet.remove_or_register("b");
        fleet.settle();
        fleet.hubs[0].queue.is_stalled = false;
        assert_eq!(fleet.settled_orphan_count_of_b(), 1);
    });
}

#[test]
fn a_removal_that_was_planned_before_the_user_took_it_back_is_undone() {
    run_scenario(Value::Null, |fleet| {
        fleet.start_app(on_every_cluster());
        fleet.toggle_label("b");
        fleet.tell_checker_what_user_wants();
        fleet.drain_hub_watches();
        while !fleet.hubs[0].queue.is_running(&app_key()) {
            fleet.env.scripted_fates.replace([MessageFate::Delayed].into());
            assert!(fleet.hubs[0].step_reconcile());
        }

        fleet.toggle_label("b");
        fleet.drain_hub_watches();
        fleet.tell_checker_what_user_wants();
        fleet.finish_hub_reconcile();
        assert_eq!(fleet.status().leaving.len(), 1);
        fleet.settle();
        assert!(fleet.status().leaving.is_empty() && fleet.child(B, ChildKind::DEPLOYMENT).is_some());
    });
}

#[test]
fn an_old_agent_that_keeps_running_undoes_neither_a_release_nor_a_removal() {
    run_scenario(Value::Null, |fleet| {
        fleet.start_app(json!({"clusters": ["a", "b"]}));
        fleet.start_second_agent(B);
        let image = fleet.release_new_image();
        fleet.settle();
        assert_eq!(image_of(&fleet.child(B, ChildKind::DEPLOYMENT).unwrap()), image);
        fleet.move_app(&["a"]);
        fleet.settle();
        assert!(fleet.child(B, ChildKind::DEPLOYMENT).is_none());
    });
}

#[test]
fn a_rollout_that_never_ends_keeps_only_the_config_of_the_serving_and_the_newest_pods() {
    run_scenario(Value::Null, |fleet| {
        fleet.start_app(json!({"clusters": ["b"]}));
        fleet.members[B].cluster.blocks_new_pods.set(true);
        for _ in 0..5 {
            fleet.release_new_image();
            fleet.settle();
        }
        let children = fleet.members[B].cluster.children.borrow();
        assert_eq!(children.keys().filter(|(_, child)| child.kind == ChildKind::CONFIG_MAP).count(), 2);
    });
}

/// The plan has not seen the cluster connect, and no earlier plan watches that cluster.
#[test]
fn a_cluster_that_connects_while_its_first_app_is_planned_gets_the_app() {
    run_scenario(Value::Null, |fleet| {
        fleet.members[B].is_partitioned = true;
        fleet.settle();
        fleet.create_app(APP, json!({"clusters": ["b"]}), DeletionPolicy::Delete);
        fleet.stall_hub_while_planning();
        fleet.members[B].is_partitioned = false;
        fleet.settle();

        fleet.finish_hub_reconcile();
        fleet.settle();
        assert!(fleet.child(B, ChildKind::DEPLOYMENT).is_some());
    });
}

#[test]
fn a_plan_for_a_spec_that_was_edited_during_planning_is_neither_stored_nor_sent() {
    run_scenario(Value::Null, |fleet| {
        fleet.start_app(json!({"clusters": ["b"]}));
        let image_on_b =
            |fleet: &SimulatedFleet| image_of(&fleet.child(B, ChildKind::DEPLOYMENT).unwrap()).to_owned();
        let original = (fleet.status(), image_on_b(fleet));
        fleet.release_new_image();
        fleet.stall_hub_while_planning();
        let latest = fleet.release_new_image();
        fleet.drain_hub_watches();

        fleet.finish_hub_reconcile();
        fleet.hubs[0].queue.is_stalled = true;
        fleet.settle();
        assert_eq!((fleet.status(), image_on_b(fleet)), original);

        fleet.hubs[0].queue.is_stalled = false;
        fleet.settle();
        assert_eq!(image_on_b(fleet), latest);
    });
}

#[test]
fn a_cluster_that_is_removed_while_its_orphan_is_planned_lists_it_again_when_it_is_back() {
    run_scenario(Value::Null, |fleet| {
        fleet.leave_orphan_on_b();
        fleet.relist_revisions();
        fleet.stall_hub_while_planning();
        fleet.remove_or_register("b");
        fleet.drain_hub_watches();
        fleet.finish_hub_reconcile();

        fleet.hubs[0].queue.is_stalled = true;
        fleet.remove_or_register("b");
        fleet.settle();
        fleet.hubs[0].queue.is_stalled = false;
        assert_eq!(fleet.settled_orphan_count_of_b(), 1);
    });
}

#[test]
fn a_foreign_service_is_adopted_only_if_the_app_asks_and_no_controller_owns_it() {
    for (adopts, has_controller) in [(false, false), (false, true), (true, false), (true, true)] {
        run_scenario(Value::Null, |fleet| {
            fleet.user.adopts = adopts;
            let cluster = fleet.members[B].cluster.clone();
            cluster.create_foreign_service(&AppId::new(NAMESPACE, APP), has_controller);
            let foreign_uid = cluster.foreign_objects.borrow().values().next().unwrap().metadata.uid.clone();
            fleet.start_app(json!({"clusters": ["b"]}));

            let adopted_uid = fleet.child(B, ChildKind::SERVICE).and_then(|service| service.metadata.uid);
            assert_eq!(adopted_uid, foreign_uid.filter(|_| adopts && !has_controller));
        });
    }
}

/// A copy that is not assigned still decides what a restored hub may change, and where a cron job may run.
#[test]
fn an_app_is_reconciled_when_a_cluster_that_has_reported_a_stray_copy_becomes_connected() {
    run_scenario(Value::Null, |fleet| {
        fleet.leave_orphan_on_b();
        fleet.start_app(json!({"clusters": ["a"]}));
        fleet.disconnect(B);
        assert!(fleet.connect(B, 0));
        while let Some(update) = fleet.members[B].process.agent.with_state(|state| state.next_update()) {
            let is_synced = matches!(&update, AgentUpdate::Heartbeat(heartbeat) if heartbeat.watching);
            fleet.wait_seconds(1);
            while fleet.hubs[0].step_reconcile() {}
            let stream = fleet.members[B].stream.as_mut().unwrap();
            stream.to_hub.push_back(update);
            stream.deliver_to_hub();
            if is_synced {
                fleet.wait_seconds(1);
                fleet.stall_hub_while_planning();
                return fleet.finish_hub_reconcile();
            }
        }
        panic!("b sends no heartbeat");
    });
}
