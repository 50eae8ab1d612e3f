//! Tests how tasks are recorded, what they prepare, and what the ledger keeps.

use std::{sync::Arc, time::Instant};

use flotilla_proto::{AgentReason, TaskSet, annotation, label};
use serde_json::Value;

use super::*;
use crate::{
    children::HookJob,
    record::{AppRecord, RecordedHookRun, RunState, TaskLedger},
    state::{HookStep, WriteScope},
};

pub(super) fn with_tasks(sequence: u64, action: Action, tasks: Value) -> Instruction {
    let json = tasks.to_string();
    let tasks = TaskSet { id: Digest::of(&json).into(), json: json.into() };
    Instruction { tasks: Some(Arc::new(tasks)), ..instruction(sequence, action) }
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": {}})
}

fn hook(id: &str) -> Value {
    json!({"id": id, "job": object("batch/v1", "Job", id), "timeoutSeconds": 60})
}

fn config_map(name: &str) -> Value {
    child_set(name).decode().unwrap().remove(1)
}

fn due_writes(state: &mut AgentState, scope: WriteScope) -> Vec<String> {
    state.app(&shop()).begin_writes_in(scope).iter().map(|write| write.child_id.to_string()).collect()
}

fn next_step(state: &mut AgentState) -> HookStep {
    let app = state.app(&shop());
    app.choose_hook_step(app.next_hooks(), Instant::now())
}

#[test]
fn tasks_that_break_a_rule_are_refused() {
    let refusal = |tasks: Value| {
        let instruction = with_tasks(2, Action::Restamp, tasks);
        let is_allowed = |kind: ChildKind| kind.is_base() && kind != ChildKind::SECRET;
        match running_app().app(&shop()).evaluate(&instruction, FLEET, is_allowed) {
            InstructionOutcome::Refuse(cause) => format!("{}: {}", cause.reason, cause.message),
            _ => "accepted".into(),
        }
    };
    let hook_with = |pointer: &str, value: Value| {
        let mut hook = hook("a");
        *hook.pointer_mut(pointer).unwrap() = value;
        json!({"after": [hook]})
    };
    let prepare = |object: Value| json!({"prepare": [object]});
    let foreign_template = json!({"template": {"metadata": {"labels": {label::PROCESS_OF: "cart"}}}});
    for (tasks, expected) in [
        (json!({"before": [hook("a")], "later": 1}), "accepted"),
        (json!({"before": "hunter2"}), "Unsupported: cannot read the tasks; upgrade the agent"),
        (hook_with("/job/kind", json!("Pod")), "Refused: a hook must be a batch/v1 Job"),
        (hook_with("/job/spec", json!(5)), "Refused: a hook must be a batch/v1 Job"),
        (
            hook_with("/job/metadata", json!({"name": "a", "namespace": "b"})),
            "Refused: Job a names the namespace",
        ),
        (hook_with("/job/spec", foreign_template), "Refused: Job a has the label"),
        (hook_with("/id", json!("x".repeat(129))), "Refused: the id of a task"),
        (json!({"before": [hook("a")], "after": [hook("a")]}), "Refused: the tasks have a twice"),
        (
            json!({"withdrawn": Vec::from_iter((0..65).map(|id| id.to_string()))}),
            "Refused: the tasks may have",
        ),
        (prepare(object("batch/v1", "Job", "a")), "Refused: Job a runs once"),
        (prepare(object("apps/v1", "StatefulSet", "a")), "KindNotAllowed"),
        (prepare(object("v1", "Secret", "a")), "Unsupported: this agent takes no Secrets"),
        (prepare(json!("x".repeat(1 << 20))), "Refused: the app's objects and those for its hooks are over"),
    ] {
        let refusal = refusal(tasks);
        assert!(refusal.starts_with(expected), "{refusal:?} does not start with {expected:?}");
    }
}

#[test]
fn a_prepared_object_leaves_the_copy_ready_and_is_pruned_once_no_task_names_it() {
    let mut state = running_app();
    let mut changed = config_map("one");
    changed["data"] = json!({"new": "value"});
    let mut stub = object("v1", "Secret", "vanished");
    stub["metadata"]["annotations"] = json!({annotation::KEEP: "true"});
    let tasks = json!({"prepare": [changed, config_map("two"), stub], "before": [hook("migrate")]});
    record(&mut state, &with_tasks(2, Action::Restamp, tasks));
    assert_eq!(due_writes(&mut state, WriteScope::Prepared), ["ConfigMap two"]);
    let health = state.app(&shop()).build_report(&shop()).health;
    assert_eq!(health.phase, Phase::Done);
    assert_eq!(health.details.unwrap().hooks[0].message, "ConfigMap two is not applied yet");

    let (child, digest) = stored_child("two", ChildKind::CONFIG_MAP, 20, PodsRunning::OnlyNew);
    state.observe_applied(child, digest, ApplyOptions::default());
    assert!(prunable(&mut state).is_empty());
    assert!(matches!(next_step(&mut state), HookStep::Start(hook) if hook.id == "migrate"));

    record(&mut state, &instruction(3, Action::Restamp));
    assert_eq!(prunable(&mut state), ["ConfigMap two"]);
}

#[test]
fn a_child_set_does_not_write_again_what_was_prepared_and_its_after_hooks_wait_for_it() {
    let mut state = running_app();
    record(&mut state, &with_tasks(2, Action::Restamp, json!({"prepare": [config_map("two")]})));
    let (child, digest) = stored_child("two", ChildKind::CONFIG_MAP, 20, PodsRunning::OnlyNew);
    state.observe_applied(child, digest, ApplyOptions::default());

    record(&mut state, &with_tasks(3, Action::Run(child_set("two")), json!({"after": [hook("smoke")]})));
    assert_eq!(next_step(&mut state), HookStep::Wait(None));
    assert_eq!(write_children(&mut state, "two", 21, PodsRunning::OnlyNew), ["Deployment shop"]);
    assert!(matches!(next_step(&mut state), HookStep::Start(_)));
}

#[test]
fn an_empty_child_set_prunes_nothing_and_a_prepared_kind_enters_the_inventory_first() {
    let mut state = running_app();
    let tasks = json!({"prepare": [object("apps/v1", "StatefulSet", "db")]});
    record(&mut state, &with_tasks(2, Action::Run(ChildSet::new(Vec::new())), tasks));
    let health = state.app(&shop()).build_report(&shop()).health;
    assert_eq!((health.phase, health.cause.unwrap().reason), (Phase::Working, AgentReason::Applying));
    assert!(prunable(&mut state).is_empty());

    let kind = *state.kinds_to_watch().keys().next().unwrap();
    state.observe_children(kind, WatchEvent::Listed(Vec::new()));
    assert!(due_writes(&mut state, WriteScope::Prepared).is_empty());
    let app = state.app(&shop());
    *app.record.as_mut().unwrap().inventory = app.grown_inventory();
    assert_eq!(app.kinds_to_confirm(), []);
    assert_eq!(due_writes(&mut state, WriteScope::Prepared), ["StatefulSet db"]);
}

#[test]
fn a_job_that_has_started_is_adopted_when_the_ledger_is_lost() {
    let mut state = running_app();
    record(&mut state, &with_tasks(2, Action::Restamp, json!({"before": [hook("named")]})));
    let mut adopted = |name: &str, suspend: bool, condition: &str| {
        let job: HookJob = serde_json::from_value(json!({
            "metadata": {"name": name, "generation": 1, "annotations": {children::HOOK_ID_ANNOTATION: name}},
            "spec": {"suspend": suspend},
            "status": {"conditions": [{"type": condition, "status": "True"}]},
        }))
        .unwrap();
        state.app(&shop()).run_to_adopt(&[job]).is_some()
    };
    assert!(
        adopted("named", false, "Complete")
            && adopted("named", false, "Failed")
            && adopted("other", false, "")
    );
    assert!(!adopted("named", true, "Suspended") && !adopted("other", false, "Complete"));
}

#[test]
fn a_full_ledger_drops_the_least_recently_named_run_that_has_ended() {
    let run = |id: &str, state| RecordedHookRun { id: id.into(), job: id.into(), state };
    let mut ledger = TaskLedger::default();
    ledger.put(run("running", RunState::Running { uid: "1".into(), timeout_seconds: 1 }), &[]);
    (0..63).for_each(|id| ledger.put(run(&id.to_string(), RunState::Passed), &[]));

    let mut state = running_app();
    state.app(&shop()).record.as_mut().unwrap().ledger = Some(ledger.into());
    record(&mut state, &with_tasks(2, Action::Run(child_set("two")), json!({"withdrawn": ["0"]})));
    let ledger = state.app(&shop()).record.as_mut().unwrap().ledger_mut();
    ledger.put(run("new", RunState::Passed), &["1"]);
    assert_eq!(ledger.runs.len(), 64);
    assert_eq!(["running", "0", "1", "2"].map(|id| ledger.run_of(id).is_some()), [true, true, true, false]);
}

#[test]
fn a_record_whose_tasks_are_damaged_keeps_its_children_and_its_ledger() {
    let mut state = running_app();
    record(&mut state, &with_tasks(2, Action::Restamp, json!({"before": [hook("migrate")]})));
    let mut stored = state.app(&shop()).record.clone().unwrap();
    let mut secret = stored.to_secret(&shop(), FLEET);
    assert_eq!(AppRecord::from_secret(secret.clone(), FLEET).unwrap().1, stored);

    secret.data.as_mut().unwrap().get_mut("tasks").unwrap().0.pop();
    (stored.tasks, stored.slot.tasks) = (None, None);
    assert_eq!(AppRecord::from_secret(secret, FLEET).unwrap().1, stored);
}
