//! Checks that the released types still work, and do not merely compile.

use flotilla_proto::{Action, AppId, Born, ChildSet, FleetId, Instruction, Phase, RunId, Stamp};
use serde_json::json;

use super::{
    app::Answer,
    child::{self, Kind},
    ledger::{Ledger, News},
    seen::Sighting,
};

#[test]
fn an_instruction_is_recorded_written_and_reported_through_the_released_types() {
    let (app_id, fleet) = (AppId::new("team", "shop"), FleetId(1));
    let child_set =
        ChildSet::new(vec![json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "shop"}})]);
    let mut ledger = Ledger::default();
    ledger.receive(Instruction {
        app: app_id.clone(),
        stamp: Stamp::first(RunId(1)),
        replaces: None,
        born: Born(0),
        action: Action::Run(child_set.clone()),
        held_until: None,
        tasks: None,
    });

    let instruction = ledger.app(&app_id).inbox.take().unwrap();
    assert_eq!(ledger.app(&app_id).inbox, None);
    let Answer::Record(record) = ledger.app(&app_id).answer(&instruction, fleet) else { panic!("refused") };
    ledger.app(&app_id).recorded(Some(record), Some("1".into()));
    let write = ledger.app(&app_id).start_writing().remove(0);
    assert_eq!(write.child.to_string(), "Service shop");

    let mut child = child::decode(&child_set, &app_id, fleet).unwrap().remove(0);
    child.object["metadata"]["managedFields"] = json!([{"manager": "flotilla-agent", "operation": "Apply"}]);
    ledger.wrote(
        Sighting::of(Kind::Service, &serde_json::from_value(child.object).unwrap()),
        child.digest,
        write.terms,
    );
    assert_eq!(ledger.app(&app_id).start_writing(), []);
    ledger.passed(&app_id);
    assert!(
        matches!(ledger.take_news(), Some(News::Reports(reports)) if reports[0].health.phase == Phase::Done)
    );
}
