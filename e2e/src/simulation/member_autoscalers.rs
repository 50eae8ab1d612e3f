//! A model of a member's HorizontalPodAutoscaler controller.

use flotilla_agent::{children::ChildId, kinds::ChildKind};
use kube::api::DynamicObject;
use serde_json::{Value, json};

use super::member_cluster::{ObjectKey, SimulatedCluster};

pub fn upper_bound_of(autoscaler: &DynamicObject) -> u64 {
    autoscaler.data["spec"]["maxReplicas"].as_u64().expect("an autoscaler has an upper bound")
}

impl SimulatedCluster {
    /// Runs one autoscaler once. Returns false if that would change nothing for any of them.
    pub fn step_autoscaler_controller(&self) -> bool {
        if self.capacity.is_controller_stalled.get() {
            return false;
        }
        let keys: Vec<_> = self
            .children
            .borrow()
            .keys()
            .filter(|key| key.1.kind == ChildKind::AUTOSCALER)
            .cloned()
            .collect();
        keys.iter().any(|key| self.run_autoscaler(key).is_some())
    }

    fn run_autoscaler(&self, key: &ObjectKey) -> Option<()> {
        let target = (key.0.clone(), ChildId { kind: ChildKind::DEPLOYMENT, name: key.1.name.clone() });
        let children = self.children.borrow();
        let current = children.get(&target)?.data["spec"]["replicas"].as_u64()?;
        let status = next_status(&children[key], current, self.capacity.demand.get());
        if status == children[key].data["status"] {
            return None;
        }
        let mut deployment = children[&target].clone();
        drop(children);
        let desired = &status["desiredReplicas"];
        if *desired != current {
            self.env.trace(|| format!("{} scales {} from {current} to {desired}", self.name, key.0.name));
            deployment.data["spec"]["replicas"] = desired.clone();
            deployment.metadata.generation = deployment.metadata.generation.map(|generation| generation + 1);
            self.put(target, deployment);
        }
        self.set_status(key, status);
        Some(())
    }
}

/// A count that is out of bounds is corrected without reading the load, which leaves the conditions as they were.
fn next_status(autoscaler: &DynamicObject, current: u64, demand: u64) -> Value {
    let (min, max) =
        (autoscaler.data["spec"]["minReplicas"].as_u64().unwrap_or(1), upper_bound_of(autoscaler));
    let status = |desired: u64, conditions: &Value| json!({"currentReplicas": current, "desiredReplicas": desired, "conditions": conditions});
    if !(min..=max).contains(&current) {
        return status(current.clamp(min, max), &autoscaler.data["status"]["conditions"]);
    }
    let one_step = (current * 2).max(current + 4);
    let desired = demand.clamp(min, max.min(one_step));
    let reason = match demand {
        _ if demand < min => "TooFewReplicas",
        _ if demand == desired => "DesiredWithinRange",
        _ if one_step < max => "ScaleUpLimit",
        _ => "TooManyReplicas",
    };
    let conditions = json!([
        {"type": "ScalingActive", "status": "True", "reason": "ValidMetricFound"},
        {"type": "ScalingLimited", "status": if demand == desired { "False" } else { "True" }, "reason": reason},
    ]);
    status(desired, &conditions)
}
