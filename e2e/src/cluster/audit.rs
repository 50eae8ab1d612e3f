//! A cluster's audit log, which shows what Flotilla's programs asked of its API server.

use std::{fs, path::PathBuf, sync::atomic::Ordering};

use anyhow::Result;
use serde_json::Value;

use super::{Cluster, audit_policy::WRITE_VERBS};

impl Cluster {
    /// Returns the audit entries of all writes but those of the administrator and the API server itself.
    pub fn audited_writes(&self) -> Result<Vec<Value>> {
        self.audited_writes_with("")
    }

    /// Returns those writes whose entry contains `text`. On a cluster that many tests share, this parses far
    /// less.
    pub fn audited_writes_with(&self, text: &str) -> Result<Vec<Value>> {
        let is_write = |entry: &Value| WRITE_VERBS.iter().any(|verb| entry["verb"] == *verb);
        Ok(self.audit_entries_with(text)?.into_iter().filter(is_write).collect())
    }

    /// Returns all audited writes, and Flotilla's reads. A watch is logged only when it ends.
    pub fn audited_requests(&self) -> Result<Vec<Value>> {
        self.audit_entries_with("")
    }

    /// Hides the entries so far from the other methods.
    pub fn clear_audit_log(&self) -> Result<()> {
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
