//! The agent's choices, played on its ledger with no API server.

use flotilla_daemon::watch::Change;
use flotilla_proto::{Action, AgentReason, AppId, Born, ChildSet, FleetId, Instruction, Phase, RunId, Stamp};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use serde_json::{Value, json};

use crate::{
    app::{Answer, App},
    child::{self, Kind},
    ledger::{Ledger, News},
    record::Record,
    seen::Sighting,
};

const FLEET: FleetId = FleetId(1);

fn shop() -> AppId {
    AppId::new("team", "shop")
}

fn children(config_name: &str) -> ChildSet {
    ChildSet::new(vec![
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": {"replicas": 1, "uses": config_name}}),
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": config_name}, "data": {}}),
    ])
}

fn instruction(sequence: u64, action: Action) -> Instruction {
    let stamp = |sequence| Stamp { run: RunId(1), sequence };
    Instruction {
        app: shop(),
        stamp: stamp(sequence),
        replaces: (sequence > 1).then(|| stamp(sequence - 1)),
        born: Born(0),
        action,
        held_until: None,
    }
}

fn accept(ledger: &mut Ledger, instruction: &Instruction) {
    let Answer::Record(record) = ledger.app(&shop()).answer(instruction, FLEET) else { panic!("refused") };
    ledger.app(&shop()).recorded(Some(record), Some("1".into()));
}

/// A child as the API server would return it.
fn returned(config_name: &str, kind: Kind, version: u32, rolled: bool) -> (Sighting, flotilla_proto::Digest) {
    let mut child = child::decode(&children(config_name), &shop(), FLEET)
        .unwrap()
        .into_iter()
        .find(|c| c.id.kind == kind)
        .unwrap();
    child.object["metadata"]["resourceVersion"] = json!(version.to_string());
    child.object["metadata"]["managedFields"] = json!([{"manager": "flotilla-agent", "operation": "Apply"}]);
    child.object["status"] =
        json!({"replicas": if rolled { 1 } else { 2 }, "updatedReplicas": 1, "availableReplicas": 1});
    (Sighting::of(kind, &serde_json::from_value(child.object).unwrap()), child.digest)
}

fn write_all(ledger: &mut Ledger, config_name: &str, version: u32, rolled: bool) -> Vec<String> {
    let writes = ledger.app(&shop()).start_writing();
    for write in &writes {
        let (sighting, digest) = returned(config_name, write.child.kind, version, rolled);
        ledger.wrote(sighting, digest, Default::default());
    }
    writes.iter().map(|write| write.child.to_string()).collect()
}

fn running() -> Ledger {
    let mut ledger = Ledger::default();
    accept(&mut ledger, &instruction(1, Action::Run(children("one"))));
    assert_eq!(write_all(&mut ledger, "one", 10, true), ["ConfigMap one", "Deployment shop"]);
    ledger
}

fn phase(ledger: &mut Ledger) -> Phase {
    ledger.app(&shop()).report(&shop()).health.phase
}

#[test]
fn an_instruction_is_taken_only_over_the_stamp_that_it_names() {
    let mut ledger = running();
    for stale in [instruction(1, Action::Remove), instruction(3, Action::Remove)] {
        assert_eq!(ledger.app(&shop()).answer(&stale, FLEET), Answer::Mismatch);
    }
    assert_eq!(App::default().answer(&instruction(1, Action::Restamp), FLEET), Answer::Mismatch);
}

#[test]
fn a_restamp_writes_nothing_and_stays_ready() {
    let mut ledger = running();
    accept(&mut ledger, &instruction(2, Action::Restamp));
    assert_eq!((ledger.app(&shop()).start_writing(), phase(&mut ledger)), (vec![], Phase::Done));
}

#[test]
fn old_children_go_only_after_the_pods_have_rolled() {
    let mut ledger = running();
    accept(&mut ledger, &instruction(2, Action::Run(children("two"))));
    assert_eq!((phase(&mut ledger), ledger.app(&shop()).prunes()), (Phase::Working, vec![]));
    write_all(&mut ledger, "two", 20, false);
    assert_eq!(ledger.app(&shop()).prunes(), []);

    ledger.observe(Kind::Deployment, Change::Applied(returned("two", Kind::Deployment, 21, true).0));
    let pruned: Vec<_> = ledger.app(&shop()).prunes().iter().map(|(child, _)| child.to_string()).collect();
    assert_eq!((phase(&mut ledger), pruned), (Phase::Done, vec!["ConfigMap one".into()]));
}

#[test]
fn children_with_no_record_are_never_pruned() {
    let mut ledger = running();
    ledger.app(&shop()).recorded(None, None);
    assert_eq!(ledger.app(&shop()).prunes(), []);
}

#[test]
fn a_late_event_does_not_replace_the_answer_to_a_write() {
    let mut ledger = running();
    ledger.observe(Kind::Deployment, Change::Applied(returned("other", Kind::Deployment, 9, true).0));
    assert_eq!(ledger.app(&shop()).start_writing(), []);
}

#[test]
fn a_late_answer_to_a_write_does_not_hide_a_deletion() {
    let mut ledger = running();
    ledger.app(&shop()).start_writing();
    ledger.observe(Kind::Deployment, Change::Deleted(returned("one", Kind::Deployment, 12, true).0));
    let (answer, digest) = returned("one", Kind::Deployment, 11, true);
    ledger.wrote(answer, digest, Default::default());
    assert_eq!(write_all(&mut ledger, "one", 13, true), ["Deployment shop"]);
}

#[test]
fn a_child_is_confined_to_its_app_and_an_unknown_kind_is_refused() {
    let decode = |object: Value| {
        child::decode(&ChildSet::new(vec![object]), &shop(), FLEET).map(|mut all| all.remove(0).object)
    };
    let metadata = json!({"name": "x", "namespace": "kube-system", "labels": {"flotilla.dev/app": "other"}, "ownerReferences": [{}]});
    let confined =
        &decode(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata})).unwrap()["metadata"];
    assert_eq!(
        json!([confined["namespace"], confined["labels"]["flotilla.dev/app"], confined["ownerReferences"]]),
        json!(["team", "shop", null])
    );

    for bad in [
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "x"}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "../../secrets/x"}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": 5}),
        json!("text"),
    ] {
        assert_eq!(decode(bad).unwrap_err().reason, AgentReason::Unsupported);
    }
}

#[test]
fn a_stream_hears_every_slot_before_the_heartbeat_and_then_only_changes() {
    let mut ledger = running();
    ledger.start_stream();
    assert!(matches!(ledger.take_news(), Some(News::Reports(reports)) if reports.len() == 1));
    assert!(matches!(ledger.take_news(), Some(News::Heartbeat(heartbeat)) if !heartbeat.watching));
    ledger.passed(&shop());
    assert_eq!(ledger.take_news(), None);
}

#[test]
fn records_of_format_1_open_whole_under_their_name() {
    let stored: Vec<std::collections::BTreeMap<String, String>> =
        serde_json::from_str(include_str!("../fixtures/records-1.json")).unwrap();
    for fields in stored {
        let data = Some(fields.into_iter().map(|(key, text)| (key, ByteString(text.into()))).collect());
        let secret = Secret { data, ..Secret::default() };
        let (app, record) = Record::from_secret(secret.clone(), FLEET).unwrap();
        let written = record.to_secret(&app, FLEET);
        assert_eq!(
            (written.data, written.metadata.name.unwrap().as_str()),
            (secret.data, "flotilla-record-shop-586135cd7fa06107")
        );
    }
}
