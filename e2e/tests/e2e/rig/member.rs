//! One member of a test's fleet, and what runs on it.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};
use flotilla_e2e::{cluster::Cluster, programs::Daemon, relay::Relay, wait};
use serde_json::{Value, json};

use super::{Fleet, items, print_log, stored_json};

pub struct Member {
    pub agent: Daemon,
    /// Between the agent and the hub.
    pub relay: Relay,
    pub cluster: Arc<Cluster>,
    pub agent_namespace: String,
    namespace: String,
}

impl Member {
    /// The agent is not started.
    pub fn new(fleet: &Fleet, name: &str, cluster: Arc<Cluster>, token: &str) -> Result<Self> {
        let agent_namespace = format!("agent-{}-{name}", fleet.namespace);
        cluster.create_namespace(&agent_namespace)?;
        let relay = Relay::to(fleet.listen.address())?;
        let agent = Daemon::agent(&fleet.sandbox, &format!("agent-{name}"), &cluster, &agent_namespace)?
            .with_token(token);
        let agent = agent.with(&[&format!("--hub={}", relay.address)]);
        Ok(Self { agent, relay, cluster, agent_namespace, namespace: fleet.namespace.clone() })
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.cluster.kubectl(&[&["-n", &self.namespace], args].concat())
    }

    /// For `deployments`, `deployments/shop`, `services` and the like.
    pub fn path(&self, resource: &str) -> String {
        let group = if resource.starts_with("deployments") { "apis/apps/v1" } else { "api/v1" };
        format!("/{group}/namespaces/{}/{resource}", self.namespace)
    }

    pub fn get(&self, resource: &str) -> Result<Value> {
        self.cluster.get(&self.path(resource))
    }

    pub fn list(&self, plural: &str, app: &str) -> Result<Vec<Value>> {
        Ok(items(&self.get(&format!("{plural}?labelSelector=app.kubernetes.io/name={app}"))?["items"])
            .to_vec())
    }

    /// The UID of each of an app's children and pods. While this is unchanged, nothing was deleted or restarted.
    pub fn uids(&self, app: &str) -> Result<BTreeMap<String, Value>> {
        let mut uids = BTreeMap::new();
        for plural in ["configmaps", "services", "deployments", "pods"] {
            let entry = |object: &Value| {
                (format!("{plural}/{}", object["metadata"]["name"]), object["metadata"]["uid"].clone())
            };
            uids.extend(self.list(plural, app)?.iter().map(entry));
        }
        Ok(uids)
    }

    pub fn container(&self, app: &str) -> Result<Value> {
        Ok(self.get(&format!("deployments/{app}"))?["spec"]["template"]["spec"]["containers"][0].clone())
    }

    pub fn wait_for_image(&self, app: &str, image: &str) -> Result<()> {
        wait::until_equal(&format!("{app}'s image"), image, || Ok(self.container(app)?["image"].clone()))
    }

    pub fn wait_until_gone(&self, app: &str) -> Result<()> {
        wait::until_equal(&format!("{app} to go"), BTreeMap::new(), || self.uids(app))
    }

    /// `VERB PLURAL/NAME` for each write of the agent to this test's namespaces, from the audit log.
    pub fn writes(&self) -> Result<Vec<String>> {
        let word = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let entries = self.cluster.audited_writes_with(&self.namespace)?;
        let ours = entries.iter().filter(|e| {
            [&self.namespace, &self.agent_namespace].contains(&&word(&e["objectRef"]["namespace"]))
        });
        Ok(ours
            .map(|e| {
                format!(
                    "{} {}/{}",
                    word(&e["verb"]),
                    word(&e["objectRef"]["resource"]),
                    word(&e["objectRef"]["name"])
                )
            })
            .collect())
    }

    pub fn deletions(&self) -> Result<Vec<String>> {
        Ok(self.writes()?.into_iter().filter(|write| write.starts_with("delete")).collect())
    }

    /// Installs an HTTPRoute CRD that takes any fields.
    pub fn install_route_crd(&self) -> Result<()> {
        let schema =
            json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let crd = json!({
            "metadata": {"name": "httproutes.gateway.networking.k8s.io", "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"}},
            "spec": {
                "group": "gateway.networking.k8s.io", "scope": "Namespaced", "names": {"kind": "HTTPRoute", "plural": "httproutes"},
                "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
            },
        });
        self.cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd)?;
        wait::until("HTTPRoutes to be served", || {
            self.cluster
                .request("GET", "/apis/gateway.networking.k8s.io/v1/httproutes", None)?
                .map(drop)
                .context("they are not")
        })
    }

    /// What the agent has stored about its fleet.
    pub fn membership(&self) -> Result<Value> {
        Ok(stored_json(&self.cluster, &self.agent_namespace, "flotilla-agent", "identity")?["membership"]
            .take())
    }

    /// How many streams this run of the agent has opened.
    pub fn streams(&self) -> Result<usize> {
        Ok(self.agent.process()?.log().matches("connected to the hub").count())
    }

    pub fn wait_for_stream(&self, open: bool) -> Result<()> {
        wait::until_equal("the agent's stream", u64::from(open), || {
            self.agent.metric("flotilla_agent_connected")
        })
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        print_log(&self.agent);
    }
}
