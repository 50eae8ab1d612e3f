//! Talks to a cluster as its administrator, through kubectl or plain HTTP requests.

use std::{fs, process::Command, time::Duration};

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::Cluster;
use crate::{RUNTIME, sandbox, tools::Tool};

/// How many requests a bulk operation makes at a time.
pub const CONCURRENT_REQUESTS: usize = 16;
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

impl Cluster {
    pub fn kubectl_command(&self) -> Result<Command> {
        let mut command = self.sandbox.command(Tool::Kubectl.path()?);
        command.env("KUBECONFIG", &self.kubeconfig);
        Ok(command)
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        sandbox::run(self.kubectl_command()?.args(args))
    }

    /// Runs kubectl with `-f` and a file that holds `manifest`.
    pub fn kubectl_with(&self, args: &[&str], manifest: &str) -> Result<String> {
        let file = tempfile::NamedTempFile::new_in(self.sandbox.path(&self.name))?;
        fs::write(&file, manifest)?;
        sandbox::run(self.kubectl_command()?.args(args).arg("-f").arg(file.path()))
    }

    /// Sends one request, and returns the response's body, or `None` for "not found". A PATCH is a merge
    /// patch.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Option<String>> {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())?;
        let response = RUNTIME
            .block_on(async { tokio::time::timeout(CALL_TIMEOUT, self.client.request_text(request)).await });
        match response.with_context(|| format!("{} did not answer", self.name))? {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(kube::Error::Api(status)) => anyhow::bail!("{method} {path}: {}", status.message),
            response => Ok(Some(response?)),
        }
    }

    /// Returns the object or list at a path, or null if it is not found.
    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(self.request("GET", path, None)?.as_deref().unwrap_or("null"))?)
    }

    pub fn create(&self, path: &str, object: &Value) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.request("POST", path, Some(object))?.with_context(|| format!("no {path}"))?,
        )?)
    }

    pub fn create_all(&self, path: &str, objects: impl Iterator<Item = Value>) -> Result<()> {
        let create = async |object: Value| {
            let request = http::Request::post(path).header("content-type", "application/json");
            Ok(self.client.request_text(request.body(object.to_string().into())?).await?)
        };
        RUNTIME.block_on(
            stream::iter(objects)
                .map(create)
                .buffer_unordered(CONCURRENT_REQUESTS)
                .try_for_each(async |_| Ok(())),
        )
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Result<()> {
        self.request("PATCH", path, Some(patch))?.map(drop).with_context(|| format!("no {path}"))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.request("DELETE", path, None)?.map(drop).with_context(|| format!("no {path}"))
    }

    pub fn create_namespace(&self, name: &str) -> Result<()> {
        self.create("/api/v1/namespaces", &json!({"metadata": {"name": name}})).map(drop)
    }
}
