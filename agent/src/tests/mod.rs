//! Tests the agent's decisions about one app, on its state alone and with no API server.

mod addresses;
mod autoscalers;
mod checks;
mod job_causes;
mod tasks;

use flotilla_daemon::watch::WatchEvent;
use flotilla_proto::{
    Action, AppId, Born, ChildSet, Digest, FleetId, Instruction, Phase, Report, RunId, Stamp,
    grpc::MAX_MESSAGE_BYTES,
};
use serde_json::json;

use crate::{
    children::{self, ApplyOptions, ObservedChild},
    kinds::ChildKind,
    report::AgentUpdate,
    state::{AgentState, AppState, InstructionOutcome},
};

const FLEET: FleetId = FleetId(1);

#[derive(Clone, Copy)]
enum PodsRunning {
    OnlyNew,
    OldAndNew,
}

fn shop() -> AppId {
    AppId::new("team", "shop")
}

/// Returns a Deployment, and the ConfigMap that it uses.
fn child_set(config_name: &str) -> ChildSet {
    let spec = json!({"replicas": 1, "uses": config_name});
    ChildSet::new(vec![
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": spec}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": config_name}, "data": {}}),
    ])
}

/// Returns an instruction that replaces the one with the previous sequence number.
fn instruction(sequence: u64, action: Action) -> Instruction {
    let stamp = |sequence| Stamp { run: RunId(1), sequence };
    Instruction {
        app: shop(),
        stamp: stamp(sequence),
        replaces: (sequence > 1).then(|| stamp(sequence - 1)),
        born: Born(0),
        action,
        held_until: None,
        tasks: None,
    }
}

fn record(state: &mut AgentState, instruction: &Instruction) {
    let app = state.app(&instruction.app);
    let InstructionOutcome::Record(mut record) = app.evaluate(instruction, FLEET, |_| true) else {
        panic!("refused")
    };
    record.note_tasks(|| jiff::Timestamp::UNIX_EPOCH);
    app.set_record(Some(*record), Some("1".into()));
}

/// Returns a child as the API server would return it, and the digest of the desired child.
fn stored_child(
    config_name: &str,
    kind: ChildKind,
    resource_version: u32,
    pods: PodsRunning,
) -> (ObservedChild, Digest) {
    let children = children::decode(&child_set(config_name), &shop(), FLEET).unwrap();
    let mut child = children.into_iter().find(|child| child.id.kind == kind).unwrap();
    let total_replicas = match pods {
        PodsRunning::OnlyNew => 1,
        PodsRunning::OldAndNew => 2,
    };
    child.object["metadata"]["resourceVersion"] = json!(resource_version.to_string());
    child.object["metadata"]["managedFields"] = json!([{"manager": "flotilla-agent", "operation": "Apply"}]);
    child.object["status"] =
        json!({"replicas": total_replicas, "updatedReplicas": 1, "availableReplicas": 1});
    (ObservedChild::new(kind, &serde_json::from_value(child.object).unwrap()), child.digest)
}

fn rolled_out_deployment(config_name: &str, resource_version: u32) -> ObservedChild {
    stored_child(config_name, ChildKind::DEPLOYMENT, resource_version, PodsRunning::OnlyNew).0
}

/// Makes the writes that are due, and returns the names of the children that were written.
fn write_children(
    state: &mut AgentState,
    config_name: &str,
    resource_version: u32,
    pods: PodsRunning,
) -> Vec<String> {
    let writes = state.app(&shop()).begin_writes();
    for write in &writes {
        let (child, digest) = stored_child(config_name, write.child_id.kind, resource_version, pods);
        state.observe_applied(child, digest, ApplyOptions::default());
    }
    writes.iter().map(|write| write.child_id.to_string()).collect()
}

/// Returns a state in which the app is ready with the ConfigMap `one`, and its children have resource version 10.
fn running_app() -> AgentState {
    let mut state = AgentState::default();
    record(&mut state, &instruction(1, Action::Run(child_set("one"))));
    assert_eq!(
        write_children(&mut state, "one", 10, PodsRunning::OnlyNew),
        ["ConfigMap one", "Deployment shop"]
    );
    state
}

fn phase(state: &mut AgentState) -> Phase {
    state.app(&shop()).build_report(&shop()).health.phase
}

fn prunable(state: &mut AgentState) -> Vec<String> {
    state.app(&shop()).prunable_children().iter().map(|(child_id, _)| child_id.to_string()).collect()
}

#[test]
fn an_instruction_is_recorded_only_over_the_stamp_that_it_replaces() {
    let mut state = running_app();
    for stale in [instruction(1, Action::Remove), instruction(3, Action::Remove)] {
        assert_eq!(state.app(&shop()).evaluate(&stale, FLEET, |_| true), InstructionOutcome::StampMismatch);
    }
    assert_eq!(
        AppState::default().evaluate(&instruction(1, Action::Restamp), FLEET, |_| true),
        InstructionOutcome::StampMismatch
    );
}

#[test]
fn a_restamp_writes_nothing_and_stays_ready() {
    let mut state = running_app();
    record(&mut state, &instruction(2, Action::Restamp));
    assert_eq!(state.app(&shop()).begin_writes(), []);
    assert_eq!(phase(&mut state), Phase::Done);
}

#[test]
fn obsolete_children_are_pruned_only_after_the_rollout() {
    let mut state = running_app();
    record(&mut state, &instruction(2, Action::Run(child_set("two"))));
    assert_eq!(phase(&mut state), Phase::Working);
    assert!(prunable(&mut state).is_empty());

    write_children(&mut state, "two", 20, PodsRunning::OldAndNew);
    assert!(prunable(&mut state).is_empty());

    state.observe_children(ChildKind::DEPLOYMENT, WatchEvent::Applied(rolled_out_deployment("two", 21)));
    assert_eq!(phase(&mut state), Phase::Done);
    assert_eq!(prunable(&mut state), ["ConfigMap one"]);
}

#[test]
fn children_with_no_record_are_never_pruned() {
    let mut state = running_app();
    state.app(&shop()).set_record(None, None);
    assert!(prunable(&mut state).is_empty());
}

#[test]
fn a_late_watch_event_does_not_replace_the_response_to_a_write() {
    let mut state = running_app();
    state.observe_children(ChildKind::DEPLOYMENT, WatchEvent::Applied(rolled_out_deployment("other", 9)));
    assert_eq!(state.app(&shop()).begin_writes(), []);
}

#[test]
fn a_late_response_to_a_write_does_not_hide_a_deletion() {
    let mut state = running_app();
    state.app(&shop()).begin_writes();
    state.observe_children(ChildKind::DEPLOYMENT, WatchEvent::Deleted(rolled_out_deployment("one", 12)));
    let (response, digest) = stored_child("one", ChildKind::DEPLOYMENT, 11, PodsRunning::OnlyNew);
    state.observe_applied(response, digest, ApplyOptions::default());
    assert_eq!(write_children(&mut state, "one", 13, PodsRunning::OnlyNew), ["Deployment shop"]);
}

#[test]
fn a_new_stream_gets_every_slot_before_the_heartbeat_and_then_only_changes() {
    let mut state = running_app();
    state.start_stream();
    assert!(matches!(state.next_update(), Some(AgentUpdate::Reports(reports)) if reports.len() == 1));
    assert!(matches!(state.next_update(), Some(AgentUpdate::Heartbeat(heartbeat)) if !heartbeat.watching));
    state.queue_report(&shop());
    assert_eq!(state.next_update(), None);
}

#[test]
fn large_reports_are_spread_over_messages_that_the_hub_accepts() {
    let pod = json!({"containers": [{"name": "app", "image": "shop:1"}]});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": {"template": {"spec": pod}},
    });
    let secrets = (0..64).map(
        |index| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": format!("{index:0>253}")}}),
    );
    let children = ChildSet::new(secrets.chain([deployment]).collect());
    let mut state = AgentState::default();
    for index in 0..100 {
        let app = AppId::new(&format!("team-{index}"), "shop");
        record(&mut state, &Instruction { app, ..instruction(1, Action::Run(children.clone())) });
    }
    state.start_stream();

    let (mut report_count, mut message_sizes) = (0, Vec::new());
    while let Some(AgentUpdate::Reports(reports)) = state.next_update() {
        report_count += reports.len();
        message_sizes.push(reports.iter().map(Report::encoded_len).sum::<usize>());
    }
    assert_eq!(report_count, 100);
    assert!(message_sizes.iter().sum::<usize>() > MAX_MESSAGE_BYTES, "{message_sizes:?}");
    assert!(message_sizes.iter().all(|size| *size < MAX_MESSAGE_BYTES), "{message_sizes:?}");
}

/// Returns a state that has recorded a CronJob as applied, and then a child set without it. Nothing is listed yet.
fn app_that_dropped_a_cron_job() -> AgentState {
    let cron_job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "digest"}});
    let mut state = AgentState::default();
    record(&mut state, &instruction(1, Action::Run(ChildSet::new(vec![cron_job]))));
    state.observe_children(ChildKind::CRON_JOB, WatchEvent::Listed(Vec::new()));

    let app = state.app(&shop());
    assert_eq!(app.begin_writes(), [], "the inventory must name it first");
    *app.record.as_mut().unwrap().inventory = app.grown_inventory();
    assert_eq!(app.begin_writes().len(), 1);

    state.observe_children(ChildKind::CRON_JOB, WatchEvent::Broken);
    record(&mut state, &instruction(2, Action::Run(child_set("one"))));
    state
}

#[test]
fn a_dropped_cron_job_is_reported_and_its_kind_watched_until_it_is_known_to_be_gone() {
    assert!(running_app().kinds_to_watch().is_empty());

    let mut state = app_that_dropped_a_cron_job();
    assert_eq!(state.app(&shop()).build_report(&shop()).health.details.unwrap().cron_jobs, ["digest"]);
    assert_eq!(state.kinds_to_watch(), [(ChildKind::CRON_JOB, "v1".into())].into());
    assert_eq!(state.app(&shop()).kinds_to_confirm(), []);

    state.observe_children(ChildKind::CRON_JOB, WatchEvent::Listed(Vec::new()));
    let app = state.app(&shop());
    assert_eq!(app.kinds_to_confirm(), [ChildKind::CRON_JOB]);
    let mut inventory = app.grown_inventory();
    app.shrink_inventory(&mut inventory, ChildKind::CRON_JOB, &[].into());
    assert!(inventory.is_empty());
}

#[test]
fn a_new_apps_first_record_names_its_objects_if_their_kinds_are_watched_already() {
    let cron_job = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "digest"}});
    let first = instruction(1, Action::Run(ChildSet::new(vec![cron_job])));
    let mut state = AgentState::default();
    record(&mut state, &Instruction { app: AppId::new("team", "cart"), ..first.clone() });
    state.observe_children(ChildKind::CRON_JOB, WatchEvent::Listed(Vec::new()));
    record(&mut state, &first);

    let app = state.app(&shop());
    assert_eq!(*app.record.as_ref().unwrap().inventory, app.grown_inventory());
    assert_eq!(app.begin_writes().len(), 1);
}
