//! Custom kinds on a member, and the kinds that its agent allows.

use anyhow::Result;
use serde_json::{Value, json};

use super::{assertions::wait_until_true, fleet::TestFleet, member::TestMember};

/// A kind named Widget, in a group that only one test uses. It is served as `v1` and `v1beta1`.
pub struct Widgets {
    pub group: String,
}

impl Widgets {
    pub fn new(fleet: &TestFleet, prefix: &str) -> Self {
        Self { group: format!("{prefix}.{}.example.com", fleet.namespace) }
    }

    /// Returns the kind as `--allow-kinds` and kubectl take it.
    pub fn kind(&self) -> String {
        format!("Widget.{}", self.group)
    }

    pub fn object(&self, version: &str, name: &str, size: u32) -> Value {
        let api_version = format!("{}/{version}", self.group);
        json!({"apiVersion": api_version, "kind": "Widget", "metadata": {"name": name}, "spec": {"size": size}})
    }

    /// Returns the resource for [`TestMember::path`].
    pub fn resource(&self, name: &str) -> String {
        format!("{}/v1:widgets/{name}", self.group)
    }

    pub fn crd_path(&self) -> String {
        format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.{}", self.group)
    }

    /// Installs the CRD with a scope of `Namespaced` or `Cluster`.
    pub fn install(&self, member: &TestMember, scope: &str) -> Result<()> {
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let versions = ["v1", "v1beta1"].map(|name| {
            json!({"name": name, "served": true, "storage": name == "v1", "schema": schema, "subresources": {"status": {}}})
        });
        let names = json!({"kind": "Widget", "plural": "widgets"});
        let crd = json!({
            "metadata": {"name": format!("widgets.{}", self.group)},
            "spec": {"group": self.group, "scope": scope, "names": names, "versions": versions},
        });
        member.cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd)?;
        let path = format!("/apis/{}/v1/widgets", self.group);
        wait_until_true("Widgets to be served", || Ok(member.cluster.request("GET", &path, None)?.is_some()))
    }
}

impl TestFleet {
    /// Joins a shared cluster whose flag and role allow these kinds, given as `Kind.group,...`.
    pub fn join_allowing(&self, name: &str, kinds: &str) -> Result<TestMember> {
        let mut member = self.unstarted_member(name)?;
        member.agent.set_flag("--allow-kinds", kinds);
        member.agent.grant_kinds(&member.cluster, kinds)?;
        member.agent.start()?;
        self.wait_until_connected(name)?;
        Ok(member)
    }

    /// Waits until the app's status has this text anywhere, as in a cluster's message or notes.
    pub fn wait_for_status_text(&self, app: &str, text: &str) -> Result<()> {
        flotilla_e2e::wait::until(&format!("the status of {app} to say {text:?}"), || {
            let status = self.app_status(app)?;
            anyhow::ensure!(status.to_string().contains(text), "it is {status:#}");
            Ok(())
        })
    }
}
