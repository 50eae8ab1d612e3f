//! Snapshots, restores and measures a cluster's etcd.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::Cluster;
use crate::sandbox;

impl Cluster {
    /// Copies etcd's files. The cluster is stopped during the copy.
    pub fn take_snapshot(&self) -> Result<PathBuf> {
        let snapshot = self.sandbox.path(&self.name).join("snapshot");
        self.while_down(|data| {
            sandbox::run(Command::new("cp").arg("-R").arg(data).arg(&snapshot)).map(drop)
        })?;
        Ok(snapshot)
    }

    /// Restores etcd's files, which also rolls resource versions back.
    pub fn restore_snapshot(&self, snapshot: &Path) -> Result<()> {
        self.while_down(|data| Ok(fs::remove_dir_all(data).and_then(|()| fs::rename(snapshot, data))?))
    }

    /// Calls etcd's JSON gateway at a path such as `kv/range`.
    pub fn call_etcd(&self, path: &str, body: Value) -> Result<Value> {
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let mut response =
            agent.post(format!("http://{}/v3/{path}", self.site.etcd_client_port)).send(body.to_string())?;
        Ok(serde_json::from_str(&response.body_mut().read_to_string()?)?)
    }

    /// Compacts and defragments etcd, and returns the size of its database.
    pub fn compacted_etcd_bytes(&self) -> Result<u64> {
        let call = |path, body| self.call_etcd(path, body);
        let revision = call("maintenance/status", json!({}))?["header"]["revision"].take();
        call("kv/compaction", json!({"revision": revision, "physical": true}))?;
        call("maintenance/defragment", json!({}))?;
        Ok(call("maintenance/status", json!({}))?["dbSize"]
            .as_str()
            .context("etcd gives no size")?
            .parse()?)
    }
}
