//! `split.weighBy`: shares that follow the clusters' sizes.

use serde_json::json;

use super::{
    hub_model::{HubModel, NOTHING, cluster_name},
    selection::placement_with,
};
use crate::ClusterSize;

fn resize(model: &mut HubModel, cluster: &str, cpu: &str, memory: &str) {
    let status = serde_json::from_value(json!({"allocatable": {"cpu": cpu, "memory": memory}})).unwrap();
    model.member(cluster).size = ClusterSize::settled(&status);
}

fn weighed_by(resource: &str) -> HubModel {
    let mut model = HubModel::new(&["a", "b"]);
    resize(&mut model, "a", "30", "64Gi");
    resize(&mut model, "b", "10000m", "128Gi");
    model.apply(placement_with(json!({"split": {"totalReplicas": 12, "weighBy": resource}})));
    model.settle();
    model
}

#[test]
fn shares_follow_the_sizes_and_are_made_before_they_are_broken() {
    assert_eq!(weighed_by("AllocatableMemory").shares(), "a=4 b=8");
    let mut model = weighed_by("AllocatableCPU");
    assert_eq!(model.shares(), "a=9 b=3");
    assert_eq!(model.preview().reasons["a"], "the placement matches it; it is weighed by its 30 CPUs");

    model.capacity.insert(cluster_name("b"), 4);
    resize(&mut model, "b", "30", "128Gi");
    model.settle();
    assert_eq!(model.shares(), "a=8 b=6");
    model.capacity.clear();
    model.report(&cluster_name("b"));
    model.settle();
    assert_eq!(model.shares(), "a=6 b=6");
}

#[test]
fn a_cluster_whose_size_is_not_known_keeps_its_share() {
    let mut model = weighed_by("AllocatableCPU");
    for cluster in ["a", "b"] {
        model.member(cluster).size = None;
        assert_eq!(model.settle(), NOTHING);
    }
}
