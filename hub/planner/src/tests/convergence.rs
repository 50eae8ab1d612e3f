//! After random edits and faults from a fixed seed, the fleet converges on the spec.

use std::collections::BTreeSet;

use flotilla_proto::{Action, ChildSet, Intent};
use proptest::{prelude::*, sample::subsequence, test_runner::RngSeed};
use serde_json::json;

use super::hub_model::{HubModel, UNREACHABLE, cluster_name};
use crate::{
    ConnectionState::{self, Connected, Reconnecting},
    preview,
};

const CLUSTERS: [&str; 4] = ["a", "b", "c", "d"];

#[derive(Clone, Debug)]
enum FaultStep {
    Apply {
        version: u8,
        clusters: Vec<&'static str>,
    },
    Delete,
    Reconcile,
    /// The hub crashes after this many writes of a plan.
    CrashAfterWrites(usize),
    Deliver,
    Connect(usize, ConnectionState),
    Wait,
}

fn step() -> impl Strategy<Value = FaultStep> {
    let connection = prop_oneof![3 => Just(Connected), 1 => Just(Reconnecting), 1 => Just(UNREACHABLE)];
    prop_oneof![
        3 => (1..4u8, subsequence(&CLUSTERS[..], 1..=4)).prop_map(|(version, clusters)| FaultStep::Apply { version, clusters }),
        1 => Just(FaultStep::Delete),
        6 => Just(FaultStep::Reconcile),
        1 => (0..4usize).prop_map(FaultStep::CrashAfterWrites),
        5 => Just(FaultStep::Deliver),
        2 => (0..CLUSTERS.len(), connection).prop_map(|(cluster, connection)| FaultStep::Connect(cluster, connection)),
        1 => Just(FaultStep::Wait),
    ]
}

/// Returns the clusters that the spec names, and the content that it wants on them.
fn wanted(model: &HubModel) -> Option<(BTreeSet<String>, Intent)> {
    let app = model.app.as_ref().filter(|app| app.metadata.deletion_timestamp.is_none())?;
    let spec = app.spec.as_ref().ok()?;
    let clusters = spec.placement.as_ref()?.clusters.iter().flatten().map(ToString::to_string).collect();
    Some((
        clusters,
        Intent::Run(
            ChildSet::new(
                preview::children(&model.id, spec, [].into(), &cluster_name("a"), &[].into()).ok()?,
            )
            .digest(),
        ),
    ))
}

fn checked_reconcile(model: &mut HubModel) {
    let already_sent = model.in_flight.len();
    model.reconcile();
    let Some((clusters, content)) = wanted(model) else { return };
    for (cluster, sent) in &model.in_flight[already_sent..] {
        assert!(
            sent.action != Action::Remove || !clusters.contains(cluster.as_str()),
            "removes from a target"
        );
    }
    assert_ne!(model.reason(), "HubBehindFleet", "a hub that was never restored knows every copy");
    if model.reason() == "Ready" {
        for cluster in clusters.iter().filter(|cluster| model.fleet[cluster.as_str()].connection == Connected)
        {
            assert_eq!(
                model.slots.get(cluster.as_str()).map(|slot| slot.intent),
                Some(content),
                "a stale Ready"
            );
        }
    }
}

fn play(model: &mut HubModel, step: FaultStep) {
    match step {
        FaultStep::Apply { version, clusters } => {
            model.apply(json!({"image": format!("shop:{version}"), "placement": {"clusters": clusters, "maxRemovals": 5000}}))
        }
        FaultStep::Delete => model.delete(),
        FaultStep::Reconcile => checked_reconcile(model),
        FaultStep::CrashAfterWrites(writes) => model.crash_after_writes(writes),
        FaultStep::Deliver if model.in_flight.is_empty() => {}
        FaultStep::Deliver => {
            let (cluster, instruction) = model.in_flight.remove(0);
            model.deliver(&cluster, &instruction);
        }
        FaultStep::Connect(cluster, connection) => model.set_connection(CLUSTERS[cluster], connection),
        FaultStep::Wait => model.wait(11),
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(2), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn once_faults_stop_exactly_what_is_wanted_runs_and_nothing_leaks(steps in prop::collection::vec(step(), 0..60)) {
        let mut model = HubModel::new(&CLUSTERS);
        steps.into_iter().for_each(|step| play(&mut model, step));
        CLUSTERS.iter().for_each(|cluster| model.set_connection(cluster, Connected));
        model.wait(3600);
        model.restart_hub();
        CLUSTERS.iter().for_each(|cluster| model.set_connection(cluster, Connected));
        model.settle();

        let running: Vec<_> = model.slots.iter().filter(|(_, slot)| slot.intent.is_run()).collect();
        let running: Vec<_> = running.into_iter().map(|(cluster, slot)| (cluster.to_string(), slot.intent)).collect();
        let expected = wanted(&model).map(|(clusters, content)| clusters.into_iter().map(|name| (name, content)).collect::<Vec<_>>());
        prop_assert_eq!(running, expected.unwrap_or_default());
        prop_assert_eq!(&model.tombstone, &None);
        prop_assert!(model.app.is_none() || model.reason() == "Ready");
    }
}
