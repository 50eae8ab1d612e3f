//! One member of a test's fleet: its agent, its connection to the hub, and the objects on its cluster.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use flotilla_e2e::{
    cluster::Cluster,
    programs::Daemon,
    relay::{NetworkCondition, Relay},
    wait,
};
use serde_json::{Value, json};

use super::{
    any_field_crd::install_any_field_crd,
    daemons::print_log,
    fleet::TestFleet,
    objects::{field, items, json_in_secret, name_of},
};

pub struct TestMember {
    pub agent: Daemon,
    /// Carries the agent's connections to the hub.
    pub relay: Relay,
    pub cluster: Arc<Cluster>,
    pub agent_namespace: String,
    app_namespace: String,
}

impl TestMember {
    /// Sets up an agent, and does not start it.
    pub fn new(fleet: &TestFleet, name: &str, cluster: Arc<Cluster>, token: &str) -> Result<Self> {
        let agent_namespace = format!("agent-{}-{name}", fleet.namespace);
        cluster.create_namespace(&agent_namespace)?;
        let relay = Relay::to(fleet.hub_port.address())?;
        let agent = Daemon::agent(&fleet.sandbox, &format!("agent-{name}"), &cluster, &agent_namespace)?
            .with_token(token)
            .with_args(&[&format!("--hub={}", relay.address)]);
        Ok(Self { agent, relay, cluster, agent_namespace, app_namespace: fleet.namespace.clone() })
    }

    /// Replaces the agent's environment with this join token, from its next start.
    pub fn set_token(&mut self, token: &str) {
        self.agent.env = vec![("FLOTILLA_TOKEN", token.to_owned())];
    }

    /// Resets the agent's connections to the hub, now and until `restore_network`.
    pub fn cut_network(&self) {
        self.relay.set(NetworkCondition::Cut);
    }

    pub fn restore_network(&self) {
        self.relay.set(NetworkCondition::Open);
    }

    /// Counts the streams to the hub that the agent has opened since its last start.
    pub fn stream_count(&self) -> Result<usize> {
        Ok(self.agent.process()?.log().matches("connected to the hub").count())
    }

    pub fn wait_for_stream_open(&self) -> Result<()> {
        wait::until_equal("the agent's stream to open", 1, || self.agent.metric("flotilla_agent_connected"))
    }

    pub fn wait_for_stream_closed(&self) -> Result<()> {
        wait::until_equal("the agent's stream to close", 0, || self.agent.metric("flotilla_agent_connected"))
    }

    pub fn wait_for_log(&self, text: &str) -> Result<()> {
        self.agent.process()?.wait_for_log(text)
    }

    pub fn identity_secret_path(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets/flotilla-agent", self.agent_namespace)
    }

    /// Returns what the agent has stored about its fleet, such as the hub's addresses and the pin of its CA.
    pub fn membership(&self) -> Result<Value> {
        Ok(json_in_secret(&self.cluster, &self.identity_secret_path(), "identity")?["membership"].take())
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        self.cluster.kubectl(&[&["-n", &self.app_namespace], args].concat())
    }

    /// Runs `kubectl` with `-f` and a file that holds `manifest`.
    pub fn kubectl_with(&self, args: &[&str], manifest: &Value) -> Result<String> {
        self.cluster.kubectl_with(&[&["-n", &self.app_namespace], args].concat(), &manifest.to_string())
    }

    /// Returns the API path of Deployments or of a core resource, such as `services` or `deployments/shop`. Any
    /// other resource follows its API version and a colon, as in `batch/v1:cronjobs`.
    pub fn path(&self, resource: &str) -> String {
        if let Some((api_version, resource)) = resource.split_once(':') {
            return format!("/apis/{api_version}/namespaces/{}/{resource}", self.app_namespace);
        }
        let group = if resource.starts_with("deployments") { "apis/apps/v1" } else { "api/v1" };
        format!("/{group}/namespaces/{}/{resource}", self.app_namespace)
    }

    /// Returns an object such as `deployments/shop`, or null if it does not exist.
    pub fn get(&self, resource: &str) -> Result<Value> {
        self.cluster.get(&self.path(resource))
    }

    pub fn delete(&self, resource: &str) -> Result<()> {
        self.cluster.delete(&self.path(resource))
    }

    /// Lists an app's objects of one resource, such as `pods`.
    pub fn list(&self, plural: &str, app: &str) -> Result<Vec<Value>> {
        let list = self.get(&format!("{plural}?labelSelector=app.kubernetes.io/name={app}"))?;
        Ok(items(&list["items"]).to_vec())
    }

    /// Returns the UIDs of an app's children and pods. While they stay the same, nothing was deleted or restarted.
    pub fn uids(&self, app: &str) -> Result<BTreeMap<String, Value>> {
        let mut uids = BTreeMap::new();
        for plural in ["configmaps", "services", "deployments", "pods"] {
            for object in self.list(plural, app)? {
                uids.insert(format!("{plural}/{}", name_of(&object)), object["metadata"]["uid"].clone());
            }
        }
        Ok(uids)
    }

    /// Returns the first container of the app's Deployment.
    pub fn container(&self, app: &str) -> Result<Value> {
        Ok(field(&self.get(&format!("deployments/{app}"))?, "/spec/template/spec/containers/0"))
    }

    pub fn image(&self, app: &str) -> Result<Value> {
        Ok(self.container(app)?["image"].take())
    }

    /// Sets a pod's status, as a kubelet would.
    pub fn patch_pod_status(&self, pod: &Value, status: &Value) -> Result<()> {
        self.cluster.patch(&self.path(&format!("pods/{}/status", name_of(pod))), &json!({"status": status}))
    }

    pub fn wait_for_image(&self, app: &str, image: &str) -> Result<()> {
        wait::until_equal(&format!("the image of {app}"), image, || self.image(app))
    }

    /// Waits until the field at a JSON pointer into an object has this value.
    pub fn wait_for_field(&self, resource: &str, pointer: &str, expected: impl Into<Value>) -> Result<()> {
        wait::until_equal(&format!("{pointer} of {resource}"), expected.into(), || {
            Ok(field(&self.get(resource)?, pointer))
        })
    }

    /// Waits until the app has no children or pods here.
    pub fn wait_until_removed(&self, app: &str) -> Result<()> {
        wait::until_equal(&format!("{app} to be removed"), BTreeMap::new(), || self.uids(app))
    }

    /// Lists the agent's writes to this test's namespaces from the audit log, each as `VERB PLURAL/NAME`.
    pub fn writes(&self) -> Result<Vec<String>> {
        let is_in_test_namespace = |entry: &&Value| {
            let namespace = &entry["objectRef"]["namespace"];
            *namespace == self.app_namespace || *namespace == self.agent_namespace
        };
        let describe = |entry: &Value| {
            let object = &entry["objectRef"];
            let [verb, plural, name] = [&entry["verb"], &object["resource"], &object["name"]]
                .map(|value| value.as_str().unwrap_or_default());
            format!("{verb} {plural}/{name}")
        };
        // The name of the agent's namespace contains that of the apps' namespace, so this finds both.
        let entries = self.cluster.audited_writes_with(&self.app_namespace)?;
        Ok(entries.iter().filter(is_in_test_namespace).map(describe).collect())
    }

    pub fn deletions(&self) -> Result<Vec<String>> {
        Ok(self.writes()?.into_iter().filter(|write| write.starts_with("delete")).collect())
    }

    /// Asserts that the agent has never deleted an object in this test's namespaces.
    #[track_caller]
    pub fn assert_no_deletions(&self) -> Result<()> {
        assert_eq!(self.deletions()?, [] as [&str; 0]);
        Ok(())
    }

    /// Installs a CRD of the Gateway API that accepts any fields, unless another test has done so.
    pub fn install_gateway_api_crd(&self, kind: &str) -> Result<()> {
        install_any_field_crd(&self.cluster, "gateway.networking.k8s.io/v1", kind)
    }

    pub fn http_route_path(&self, name: &str) -> String {
        format!("/apis/gateway.networking.k8s.io/v1/namespaces/{}/httproutes/{name}", self.app_namespace)
    }
}

impl Drop for TestMember {
    fn drop(&mut self) {
        print_log(&self.agent);
    }
}
