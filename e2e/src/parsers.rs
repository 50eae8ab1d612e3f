//! Feeds bytes to everything in Flotilla that parses. The fuzz target and the seeded property tests share it.

use flotilla_agent::{prometheus::parse_answer, record::AppRecord};
use flotilla_crds::{Backup, Stored, WebApp, duration::HumanDuration};
use flotilla_planner::{Revision, Tombstone, escape_variables, preview};
use flotilla_proto::{
    AppId, ClusterName, FleetId, HubAddress, Instruction, JoinToken, Report, Sample, Stamp, grpc::wire,
};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use prost::Message;
use serde_json::json;

/// Panics if a parser does, or if what one accepted does not read back the same.
pub fn feed(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    assert!(text.parse().ok().is_none_or(|token: JoinToken| token.reveal().parse() == Ok(token)));
    assert!(text.parse().ok().is_none_or(|address: HubAddress| address.to_string().parse() == Ok(address)));
    assert!(text.parse().ok().is_none_or(|stamp: Stamp| stamp.to_string().parse() == Ok(stamp)));
    assert!(
        HumanDuration::try_from(text.to_string())
            .ok()
            .is_none_or(|duration| HumanDuration::try_from(duration.to_string()) == Ok(duration))
    );
    assert!(
        Backup::parse(bytes)
            .ok()
            .is_none_or(|backup| Backup::parse(backup.to_text().as_bytes()) == Ok(backup))
    );
    feed_wire(bytes);
    feed_record(bytes);
    feed_variables(&text);
    for status in [200, 400] {
        assert!(!matches!(parse_answer(status, bytes), Sample::Error(message) if message.len() > 512));
    }

    fn round_trips<T: serde::Serialize + serde::de::DeserializeOwned>(bytes: &[u8]) -> bool {
        serde_json::from_slice::<T>(bytes).ok().is_none_or(|read| {
            serde_json::from_value::<T>(json!(read)).is_ok_and(|reparsed| json!(reparsed) == json!(read))
        })
    }
    assert!(
        round_trips::<Tombstone>(bytes)
            && round_trips::<Revision>(bytes)
            && round_trips::<flotilla_crds::WebAppStatus>(bytes)
    );
    if let Ok(Stored::<WebApp> { spec: Ok(spec), .. }) = serde_json::from_slice(bytes) {
        preview::children(&AppId::new("team", "shop"), &spec, [].into(), &ClusterName::new("a"), &[].into())
            .ok();
    }
}

fn feed_wire(bytes: &[u8]) {
    if let Some(instruction) =
        wire::Instruction::decode(bytes).ok().and_then(|wire| Instruction::try_from(wire).ok())
    {
        assert_eq!(Instruction::try_from(wire::Instruction::from(instruction.clone())), Ok(instruction));
    }
    if let Some(report) = wire::Report::decode(bytes).ok().and_then(|wire| Report::try_from(wire).ok()) {
        assert_eq!(Report::try_from(wire::Report::from(report.clone())), Ok(report));
    }
    wire::LinkRequest::decode(bytes).ok();
}

/// Parses the bytes as an agent's record, with a zero byte after the slot, and another before any tasks.
fn feed_record(bytes: &[u8]) {
    let parts = ["slot", "children", "tasks"].into_iter().zip(bytes.splitn(3, |&byte| byte == 0));
    let secret = Secret {
        data: Some(parts.map(|(key, part)| (key.into(), ByteString(part.into()))).collect()),
        ..Secret::default()
    };
    if let Ok((app, record)) = AppRecord::from_secret(secret, FleetId(1)) {
        assert_eq!(
            AppRecord::from_secret(record.to_secret(&app, FleetId(1)), FleetId(1)).ok(),
            Some((app, record))
        );
    }
    flotilla_agent::children::decode(
        &flotilla_proto::ChildSet::from_json(bytes.to_vec().into()),
        &AppId::new("team", "shop"),
        FleetId(1),
    )
    .ok();
}

/// Checks that any text either renders or is refused, and that escaped text renders unchanged.
fn feed_variables(text: &str) {
    let render = |value: &str| {
        let spec = serde_json::from_value(json!({"image": "shop:1", "config": {"TEXT": value}})).ok()?;
        let labels = [("region".into(), "$(cluster.name)".into())].into();
        let children =
            preview::children(&AppId::new("team", "shop"), &spec, [].into(), &ClusterName::new("a"), &labels)
                .ok()?;
        children.iter().find_map(|child| child["data"]["TEXT"].as_str().map(str::to_owned))
    };
    render(text);
    assert!(
        text.len() > 50_000 || render(&escape_variables(text)).as_deref() == Some(text),
        "{text:?} does not survive escaping"
    );
}

#[cfg(test)]
mod tests {
    use flotilla_proto::{Action, Born, ChildSet, Health, RunId};
    use proptest::{prelude::*, sample::Index, test_runner::RngSeed};

    use super::*;

    /// Returns one valid input of each kind, since random bytes would get no further than the first check.
    fn samples() -> Vec<Vec<u8>> {
        let read = |path: &str| std::fs::read(crate::workspace().join(path)).unwrap();
        let (app, stamp) = (AppId::new("team", "shop"), Stamp::first(RunId(7)));
        let action = Action::Run(ChildSet::new(vec![
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "shop"}}),
        ]));
        let instruction = Instruction {
            app: app.clone(),
            stamp,
            replaces: None,
            born: Born(1),
            action,
            held_until: Some(jiff::Timestamp::MAX),
            tasks: None,
        };
        let report =
            Report { app, slot: instruction.applied_to(None), health: Health::default(), refusal: None };
        let records: [Vec<serde_json::Value>; 2] = ["records-1.json", "records-1-tasks.json"]
            .map(|file| serde_json::from_slice(&read(&format!("agent/fixtures/{file}"))).unwrap());
        let records = records.iter().flatten().map(|fields| {
            let parts = ["slot", "children", "tasks"].into_iter().filter_map(|key| fields[key].as_str());
            parts.collect::<Vec<_>>().join("\0").into_bytes()
        });
        let files = [
            "proto/fixtures/token-1.txt",
            "crds/fixtures/backup-1.json",
            "hub/planner/fixtures/tombstone-1.json",
            "hub/planner/fixtures/status-1.json",
            "hub/planner/fixtures/revision-1.json",
        ];
        let texts = [
            "1h30m",
            r#"{"status":"success","data":{"resultType":"vector","result":[{"metric":{},"value":[1.5,"0.25"]}]}}"#,
            r#"{"status":"success","data":{"resultType":"scalar","result":[1.5,"NaN"]}}"#,
            r#"{"status":"error","errorType":"execution","error":"duplicate series {a=1}"}"#,
            "[::1]:7443",
            "ab-12",
            "$(cluster.name) $$(cluster.x) $(cluster.labels.region)",
            r#"{"metadata": {}, "spec": {"image": "a", "files": {"/a": "b"}}}"#,
        ];
        let wire = [
            wire::Instruction::from(instruction).encode_to_vec(),
            wire::Report::from(report).encode_to_vec(),
        ];
        files.map(read).into_iter().chain(texts.map(Vec::from)).chain(wire).chain(records).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_change_to_a_valid_input_panics_a_parser_or_reads_back_differently(
            mut bytes in prop::sample::select(samples()),
            changes in prop::collection::vec((any::<Index>(), 0..4usize, prop_oneof![any::<Vec<u8>>(), "[-0-9$(){}\\[\\]\",.:hms]{0,3}".prop_map(Vec::from)]), 0..3),
        ) {
            for (index, removed, inserted) in changes {
                let index = index.index(bytes.len() + 1);
                bytes.splice(index..bytes.len().min(index + removed), inserted.into_iter().take(3));
            }
            feed(&bytes);
        }

        #[test]
        fn any_mix_of_variables_and_escapes_renders_or_is_refused(text in r"(\$|\(|\)|\$\(cluster\.|name|labels\.|region|é){0,12}") {
            feed_variables(&text);
        }
    }
}
