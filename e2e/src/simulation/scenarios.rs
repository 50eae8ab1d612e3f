//! Faults that the simulation once found, each written out step by step.
//!
//! A seed means something else as soon as the generator changes, so no scenario uses the generator. The oracle watches
//! each of them, and each ends with the same checks of a fleet at rest as a random history does.

use std::time::Duration;

use flotilla_agent::{child::Kind, member::Member as _};
use flotilla_crds::{Gate, WebAppStatus};
use flotilla_proto::{AppId, Instruction};
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::{
    fleet::Fleet,
    history::{self, History},
    hub::{Key, WATCHES},
    member::image_of,
    oracle::{CANARY, SOAK},
    stage::Trip,
    user::{NAMESPACE, User, set_image, typed},
};

const APP: &str = "shop";
/// The indices of the members `a`, which is the canary, and `b`.
const A: usize = 0;
const B: usize = 1;

/// Plays a script with no fault but those that it causes. The seeds only vary the order of steps that it leaves open.
fn play(rollout: Value, script: impl Fn(&mut Fleet)) {
    for seed in 0..4 {
        let run = |is_traced| {
            History::record(seed, is_traced, |stage| {
                stage.has_faults.set(false);
                let mut fleet = Fleet::new(stage.clone(), |_| User::with(1, rollout.clone()));
                script(&mut fleet);
                fleet.mend_everything();
                fleet.check_at_rest();
            })
        };
        if let Some(failure) = history::find_failure(run, false, 60) {
            panic!("{failure}");
        }
    }
}

fn on_every_cluster() -> Value {
    json!({"selector": {"matchLabels": {"env": "prod"}}})
}

impl Fleet {
    fn start_app(&mut self, placement: Value) {
        self.create_app(APP, placement, "Delete");
        self.settle();
    }

    fn move_app(&mut self, clusters: &[&str]) {
        self.edit_spec(APP, |spec| spec.placement = typed(json!({"clusters": clusters})));
        self.user_changed_something();
    }

    fn release(&mut self) -> String {
        let image = self.user.release(false);
        self.edit_spec(APP, |spec| set_image(spec, image.clone()));
        image
    }

    fn status(&self) -> WebAppStatus {
        self.stage.api.borrow().apps.objects[APP].status.clone().unwrap()
    }

    fn child(&self, member: usize, kind: Kind) -> Option<DynamicObject> {
        let children = self.members[member].cluster.children.borrow();
        children.iter().find(|((_, child), _)| child.kind == kind).map(|(_, object)| object.clone())
    }

    /// Lets the hub's next instruction reach the agent on `b`, which does not act on it yet.
    fn deliver_to_b(&mut self) -> Instruction {
        self.members[B].process.tasks.is_stalled = true;
        self.settle();
        self.members[B].process.tasks.is_stalled = false;
        let inbox = self.members[B]
            .process
            .agent
            .ledger(|ledger| ledger.app(&AppId::new(NAMESPACE, APP)).inbox.clone());
        inbox.expect("the hub has sent an instruction")
    }

    /// Lets the agent on `b` make one pass, whose requests and answers fare as given.
    fn pass_on_b(&mut self, trips: &[Trip]) {
        self.stage.script.borrow_mut().extend(trips);
        assert!(self.members[B].process.work() && self.stage.script.borrow().is_empty());
    }

    /// Lets the hub's watches catch up, and nothing else happen.
    fn let_hub_hear(&self) {
        (0..WATCHES).for_each(|watch| while self.hubs[0].hub.observe(watch, false) {});
    }
}

/// The hub must store that the canary lacked the revision before it sends it. Otherwise the rollout later looks like one
/// that changes nothing, which needs no soak.
#[test]
fn a_canary_that_connects_after_the_first_placement_still_soaks() {
    let canary = json!({"name": "canary", "clusters": [CANARY], "soak": format!("{}s", SOAK.as_secs())});
    play(json!({"stages": [canary]}), |fleet| {
        fleet.members[B].is_cut_off = true;
        fleet.settle();
        fleet.wait(40);
        fleet.settle();

        // The app is placed while `b` is unreachable and the canary has only just lost its stream.
        fleet.members[A].is_cut_off = true;
        fleet.members[A].stream.take().unwrap().close();
        fleet.start_app(json!({"clusters": ["a", "b"]}));
        fleet.members[A].is_cut_off = false;
        fleet.settle();
        assert!(fleet.child(A, Kind::Deployment).is_some());
        assert_eq!(fleet.status().rollout.unwrap().waiting_for, Some(Gate::Soak));
    });
}

#[test]
fn a_late_instruction_does_not_displace_one_that_is_not_yet_recorded() {
    play(Value::Null, |fleet| {
        fleet.create_app(APP, json!({"clusters": ["b"]}), "Delete");
        let late = fleet.deliver_to_b();
        fleet.settle();
        fleet.release();
        fleet.settle();

        let latest = fleet.release();
        fleet.deliver_to_b();
        fleet.members[B].process.agent.ledger(|ledger| ledger.receive(late));
        fleet.settle();
        assert_eq!(image_of(&fleet.child(B, Kind::Deployment).unwrap()), latest);
    });
}

#[test]
fn a_hold_whose_record_was_stored_unanswered_stops_repairs() {
    play(Value::Null, |fleet| {
        fleet.start_app(json!({"clusters": ["b"]}));
        let until = fleet.stage.now().wall + Duration::from_secs(60);
        fleet.edit_spec(APP, |spec| spec.holds = typed(json!([{"cluster": "b", "until": until}])));
        fleet.deliver_to_b();

        let member = &fleet.members[B];
        let service =
            member.cluster.children.borrow().keys().find(|key| key.1.kind == Kind::Service).cloned();
        member.cluster.remove(&service.unwrap()).unwrap();
        while member.process.agent.observe() {}
        fleet.pass_on_b(&[Trip::Arrives, Trip::IsLost]);
        assert!(fleet.child(B, Kind::Service).is_none());
    });
}

#[test]
fn a_removal_stops_once_a_later_run_may_have_been_recorded() {
    play(Value::Null, |fleet| {
        fleet.start_app(json!({"clusters": ["a", "b"]}));
        let uid = |fleet: &Fleet| fleet.child(B, Kind::Deployment).map(|deployment| deployment.metadata.uid);
        let before = uid(fleet);

        // The Remove is recorded, and listing the children then fails.
        fleet.move_app(&["a"]);
        fleet.deliver_to_b();
        fleet.pass_on_b(&[Trip::Arrives, Trip::Arrives, Trip::IsLost]);

        // The Run is recorded too, but the agent does not hear so.
        fleet.move_app(&["a", "b"]);
        fleet.deliver_to_b();
        fleet.pass_on_b(&[Trip::Arrives, Trip::IsLost]);
        fleet.settle();
        assert_eq!(uid(fleet), before);
    });
}

#[test]
fn a_cluster_that_is_removed_and_back_between_two_passes_lists_its_orphans_again() {
    play(Value::Null, |fleet| {
        let orphans_of_b = |fleet: &mut Fleet| {
            fleet.settle();
            fleet.wait(700);
            fleet.settle();
            fleet.stage.api.borrow().members.objects["b"].status.as_ref().unwrap().orphans.len()
        };
        fleet.start_app(on_every_cluster());
        fleet.remove_or_register("b");
        fleet.settle();
        fleet.delete_app(APP);
        fleet.settle();
        fleet.remove_or_register("b");
        assert_eq!(orphans_of_b(fleet), 1);

        fleet.hubs[0].tasks.is_stalled = true;
        fleet.remove_or_register("b");
        fleet.remove_or_register("b");
        fleet.settle();
        fleet.hubs[0].tasks.is_stalled = false;
        assert_eq!(orphans_of_b(fleet), 1);
    });
}

#[test]
fn a_removal_that_was_planned_before_the_user_took_it_back_is_undone() {
    play(Value::Null, |fleet| {
        fleet.start_app(on_every_cluster());
        fleet.toggle_label("b");
        fleet.user_changed_something();
        fleet.let_hub_hear();
        let pass = Key::App(AppId::new(NAMESPACE, APP));
        while !fleet.hubs[0].tasks.is_running(&pass) {
            fleet.stage.script.replace([Trip::Pauses].into());
            assert!(fleet.hubs[0].work());
        }

        fleet.toggle_label("b");
        fleet.let_hub_hear();
        fleet.user_changed_something();
        while fleet.hubs[0].tasks.is_running(&pass) {
            fleet.hubs[0].work();
        }
        assert_eq!(fleet.status().leaving.len(), 1);
        fleet.settle();
        assert!(fleet.status().leaving.is_empty() && fleet.child(B, Kind::Deployment).is_some());
    });
}

#[test]
fn an_old_agent_that_runs_on_undoes_neither_a_release_nor_a_removal() {
    play(Value::Null, |fleet| {
        fleet.start_app(json!({"clusters": ["a", "b"]}));
        fleet.start_second_agent(B);
        let image = fleet.release();
        fleet.settle();
        assert_eq!(image_of(&fleet.child(B, Kind::Deployment).unwrap()), image);
        fleet.move_app(&["a"]);
        fleet.settle();
        assert!(fleet.child(B, Kind::Deployment).is_none());
    });
}

#[test]
fn a_rollout_that_never_ends_keeps_only_the_config_of_the_serving_and_the_newest_pods() {
    play(Value::Null, |fleet| {
        fleet.start_app(json!({"clusters": ["b"]}));
        fleet.members[B].cluster.is_jammed.set(true);
        for _ in 0..5 {
            fleet.release();
            fleet.settle();
        }
        let children = fleet.members[B].cluster.children.borrow();
        assert_eq!(children.keys().filter(|(_, child)| child.kind == Kind::ConfigMap).count(), 2);
    });
}
