//! The placements that use `share: Demand`, `weighBy` and `prefer`.

use flotilla_crds::{
    WebAppSpec,
    blocks::{Autoscaling, AutoscalingShare},
};
use serde_json::{Value, json};

use super::{
    constants::{CLUSTERS, ZONE_LABEL},
    environment::Environment,
};

/// How a user whose app is placed by capacity sizes it. Such a user has only one app.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sizing {
    Fixed,
    /// The app has a split, and autoscalers with `share: Demand`.
    ByDemand,
}

impl Sizing {
    pub fn random_placement(self, env: &Environment) -> Value {
        let mut placement = json!({"selector": {"matchLabels": {"env": "prod"}}});
        if env.one_in(2) {
            placement["failover"] =
                json!({"after": "10s", "failback": env.choose(&[None, Some("Manual"), Some("Automatic")])});
        }
        let has_count = self == Self::Fixed && env.one_in(3);
        if has_count {
            placement["count"] = json!(1 + env.random_below(2));
        } else {
            let weigh_by = env.one_in(2).then_some("AllocatableCPU");
            placement["split"] = json!({"totalReplicas": 3 + env.random_below(7), "weighBy": weigh_by});
        }
        if has_count || env.one_in(if self == Self::Fixed { 2 } else { 4 }) {
            let mut order = CLUSTERS;
            order.rotate_left(env.random_below(CLUSTERS.len()));
            let by_zone = |zone| json!({"selector": {"matchLabels": {ZONE_LABEL: zone}}});
            placement["prefer"] = env.choose(&[
                json!([by_zone(order[0])]),
                json!([by_zone(order[0]), by_zone(order[1])]),
                json!([{"clusters": order[..2]}]),
            ]);
        }
        placement
    }

    /// Makes `autoscaling` agree with a placement that has just been set.
    pub fn follow_placement(self, spec: &mut WebAppSpec) {
        let split = spec.placement.as_ref().and_then(|placement| placement.split.as_ref());
        if let (Self::ByDemand, Some(split)) = (self, split) {
            let autoscaling = spec.autoscaling.get_or_insert_with(|| Autoscaling {
                enabled: Some(true),
                max_replicas: Some(30),
                share: Some(AutoscalingShare::Demand),
                ..Autoscaling::default()
            });
            autoscaling.min_replicas = Some(split.total_replicas);
        }
    }
}
