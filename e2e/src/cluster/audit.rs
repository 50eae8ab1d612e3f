//! A cluster's audit log, which shows what Flotilla's programs asked of its API server.

use std::{fs, path::PathBuf, sync::atomic::Ordering};

use anyhow::Result;
use serde_json::{Value, json};

use super::Cluster;

const WRITES: [&str; 5] = ["create", "update", "patch", "delete", "deletecollection"];

pub(super) fn policy() -> Value {
    let writes = json!({"level": "Metadata", "verbs": WRITES});
    json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["RequestReceived", "ResponseStarted"],
        "rules": [{"level": "None", "users": ["admin", "system:apiserver"]}, {"level": "Metadata", "users": ["flotilla"]}, writes],
    })
}

impl Cluster {
    /// The audit log's entries for every write that was not the administrator's or Kubernetes' own.
    pub fn audited_writes(&self) -> Result<Vec<Value>> {
        self.audited_writes_with("")
    }

    /// Those of them whose entry contains `text`. On a cluster that many tests share, this parses far less.
    pub fn audited_writes_with(&self, text: &str) -> Result<Vec<Value>> {
        let is_write = |entry: &Value| WRITES.iter().any(|verb| entry["verb"] == *verb);
        Ok(self.audit_entries_with(text)?.into_iter().filter(is_write).collect())
    }

    /// All writes, with Flotilla's reads, and with each of its watches as it ends.
    pub fn audited_requests(&self) -> Result<Vec<Value>> {
        self.audit_entries_with("")
    }

    /// From now on, only later requests are listed.
    pub fn forget_audited_requests(&self) -> Result<()> {
        self.audit_start.store(self.audit_log().metadata()?.len().try_into()?, Ordering::SeqCst);
        Ok(())
    }

    fn audit_entries_with(&self, text: &str) -> Result<Vec<Value>> {
        let log = fs::read_to_string(self.audit_log())?;
        let lines = log.get(self.audit_start.load(Ordering::SeqCst)..).unwrap_or(&log).lines();
        // The last line may be half written.
        Ok(lines
            .filter(|line| line.contains(text))
            .filter_map(|line| serde_json::from_str(line).ok())
            .collect())
    }

    fn audit_log(&self) -> PathBuf {
        self.sandbox.path(&self.name).join("audit.log")
    }
}
