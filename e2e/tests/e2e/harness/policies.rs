//! Writes FleetPolicies, and waits for their status.

use anyhow::{Context, Result};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use super::{fleet::TestFleet, objects::condition};

pub const POLICIES_PATH: &str = "/apis/flotilla.dev/v1alpha1/fleetpolicies";

impl TestFleet {
    pub fn create_policy(&self, name: &str, spec: Value) -> Result<()> {
        let policy = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "FleetPolicy", "metadata": {"name": name}, "spec": spec});
        self.cluster.create(POLICIES_PATH, &policy).map(drop)
    }

    /// Applies a merge patch to a policy's spec.
    pub fn patch_policy(&self, name: &str, patch: Value) -> Result<()> {
        self.cluster.patch(&format!("{POLICIES_PATH}/{name}"), &json!({"spec": patch}))
    }

    pub fn policy_status(&self, name: &str) -> Result<Value> {
        Ok(self.cluster.get(&format!("{POLICIES_PATH}/{name}"))?["status"].take())
    }

    /// Waits until the policy lists a condition, and returns its message.
    pub fn wait_for_policy_condition(&self, name: &str, condition_type: &str) -> Result<String> {
        wait::until(&format!("the {condition_type} condition of {name}"), || {
            let status = self.policy_status(name)?;
            Ok(condition(&status, condition_type)["message"].as_str().context(status.to_string())?.into())
        })
    }
}
