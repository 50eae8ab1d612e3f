//! Apps whose children are too many bytes to render, keep or send at once.

use flotilla_proto::{Action, Intent};
use serde_json::json;

use super::hub_model::HubModel;

#[test]
fn large_children_are_rendered_in_slices_and_sent_within_a_bound() {
    let names: Vec<_> = (0..72).map(|number| format!("c{number:02}")).collect();
    let mut model = HubModel::new(&names.iter().map(String::as_str).collect::<Vec<_>>());
    model.apply(json!({"files": {"/large": format!("$(cluster.name){}", "x".repeat(500 * 1024))}}));

    // No agent answers, so all that is sent stays in flight.
    while model.reconcile() {}
    assert_eq!((model.slices, model.in_flight.len()), (8, 66));
    for (cluster, instruction) in &model.in_flight {
        let Action::Run(children) = &instruction.action else { panic!("{instruction:?}") };
        assert!(std::str::from_utf8(children.json()).unwrap().contains(&format!("{cluster}xxx")));
    }
    let progress = model.status().decision.as_ref().unwrap().releases.progress.as_ref().unwrap();
    assert_eq!(
        progress.unready.iter().map(|(_, clusters)| clusters.len()).sum::<usize>(),
        66,
        "only these have a deadline"
    );
    model.settle();
    assert_eq!((model.clusters_where(Intent::is_run).len(), model.reason(), model.slices), (72, "Ready", 8));
}
