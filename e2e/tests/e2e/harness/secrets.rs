//! Turns on Secret delivery, and creates the Secrets that the hub delivers.

use anyhow::Result;
use serde_json::{Value, json};

use super::{fleet::TestFleet, member::TestMember};

/// Returns the manifest of a Secret that is labelled for delivery, and holds `value` under the key `key`.
pub fn deliverable_secret(name: &str, value: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata(name), "stringData": {"key": value}})
}

fn metadata(name: &str) -> Value {
    json!({"name": name, "labels": {"flotilla.dev/deliver": "true"}})
}

impl TestFleet {
    pub fn start_with_secret_delivery() -> Result<Self> {
        let mut fleet = Self::unstarted()?;
        fleet.enable_secret_delivery()?;
        fleet.hub.start()?;
        Ok(fleet)
    }

    /// Makes the hub deliver Secrets from its next start.
    pub fn enable_secret_delivery(&mut self) -> Result<()> {
        self.hub.enable_feature(&self.cluster, "deliverSecrets", "--deliver-secrets")
    }

    /// Joins a shared cluster, and restarts its agent so that it accepts Secrets.
    pub fn join_accepting_secrets(&self, name: &str) -> Result<TestMember> {
        let mut member = self.join(name)?;
        member.accept_secrets()?;
        member.agent.restart()?;
        Ok(member)
    }

    /// Starts an agent that accepts Secrets from its first start, and does not wait for it to connect.
    pub fn start_member_accepting_secrets(&self, name: &str) -> Result<TestMember> {
        let mut member = self.unstarted_member(name)?;
        member.accept_secrets()?;
        member.agent.start()?;
        Ok(member)
    }

    pub fn secrets_path(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.namespace)
    }

    pub fn secret_path(&self, name: &str) -> String {
        format!("{}/{name}", self.secrets_path())
    }

    /// Creates a Secret that is labelled for delivery. The values in `data` are base64.
    pub fn create_deliverable_secret(&self, name: &str, secret_type: &str, data: &Value) -> Result<()> {
        let secret = json!({"metadata": metadata(name), "type": secret_type, "data": data});
        self.cluster.create(&self.secrets_path(), &secret).map(drop)
    }
}

impl TestMember {
    /// Makes the agent accept Secrets from its next start.
    pub fn accept_secrets(&mut self) -> Result<()> {
        self.agent.enable_feature(&self.cluster, "acceptSecrets", "--accept-secrets")
    }
}
