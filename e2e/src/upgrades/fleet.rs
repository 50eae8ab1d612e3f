//! A hub and three members, each on a separate cluster and each at a chosen version.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};

use super::{installation::Installation, version::Version};
use crate::{
    cluster::Cluster,
    json::{items, text},
    port::ReservedPort,
    sandbox::{self, Sandbox},
    wait,
};

pub const API: &str = "/apis/flotilla.dev/v1alpha1";
/// The namespace of the app that [`VersionedFleet::settle`] changes.
pub const PROBE_NAMESPACE: &str = "probe";

/// The labels are those that the manifests in `examples/` select by.
const MEMBERS: [(&str, [&str; 3]); 3] = [
    ("fra-1", ["env=prod", "region=eu", "flotilla.dev/default=true"]),
    ("sha-1", ["env=prod", "region=cn", "flotilla.dev/default=true"]),
    ("iad-1", ["env=staging", "region=us", "flotilla.dev/default=false"]),
];

pub struct VersionedFleet {
    pub hub: Installation,
    pub members: Vec<Installation>,
    /// The version whose `flotilla` command is used.
    pub cli: Version,
    pub sandbox: Arc<Sandbox>,
    listen: Arc<ReservedPort>,
}

/// Returns `NAMESPACE/NAME`, which is how this module's callers name an app.
pub fn qualified_name(object: &Value) -> String {
    format!("{}/{}", text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

pub fn app_path(app: &str) -> String {
    format!("{API}/namespaces/{}", app.replace('/', "/webapps/"))
}

/// Returns the reason of an object's Ready condition, unless that describes an earlier generation.
pub fn ready_reason(object: &Value) -> Option<&str> {
    let ready =
        items(&object["status"]["conditions"]).iter().find(|condition| condition["type"] == "Ready")?;
    ready["reason"].as_str().filter(|_| ready["observedGeneration"] == object["metadata"]["generation"])
}

impl VersionedFleet {
    pub fn install(hub: &Version, agents: &Version, cli: &Version) -> Result<Self> {
        let (sandbox, listen) = (Arc::new(Sandbox::new()?), Arc::new(ReservedPort::reserve()?));
        let hub = Installation::hub(&sandbox, "management", hub, &listen)?;
        let mut fleet = Self { hub, members: Vec::new(), cli: cli.clone(), sandbox, listen };
        fleet.install_hub()?;
        for (name, labels) in MEMBERS {
            let mut member = Installation::agent(&fleet.sandbox, name, agents)?;
            serve_http_routes(&member.cluster)?;
            let token =
                fleet.flotilla(&format!("cluster invite {name} -o token -l {}", labels.join(" -l ")))?;
            member.install(&format!("token.value={},acceptSecrets=true", token.trim()))?;
            fleet.members.push(member);
            fleet.wait_for_member(name, "Connected")?;
        }
        fleet.hub.cluster.create_namespace(PROBE_NAMESPACE)?;
        Ok(fleet)
    }

    /// Runs a test, and adds the programs' logs to its error.
    pub fn test<T>(mut self, steps: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        steps(&mut self).map_err(|error| {
            let logs: Vec<_> = [&self.hub].into_iter().chain(&self.members).map(Installation::log).collect();
            anyhow::anyhow!("{error:#}\n{}", logs.join("\n"))
        })
    }

    /// The webhook is off, because an API server on loopback cannot reach a Service.
    pub fn install_hub(&mut self) -> Result<()> {
        self.hub.install(&format!(
            "advertise={{{}}},service.type=ClusterIP,replicas=1,webhook.enabled=false,deliverSecrets=true,\
             lostAfter=20s,extraEnv[0].name=FLOTILLA_LEASE_DURATION,extraEnv[0].value=60s",
            self.listen
        ))
    }

    /// Replaces the hub's cluster by an empty one behind the same address.
    pub fn lose_hub_cluster(&mut self, next: &Version) -> Result<()> {
        self.hub.stop()?;
        self.hub = Installation::hub(&self.sandbox, "replacement", next, &self.listen)?;
        Ok(())
    }

    pub fn member(&mut self, name: &str) -> Result<&mut Installation> {
        let found = self.members.iter_mut().find(|member| member.cluster.name == name);
        found.with_context(|| format!("there is no member named {name}"))
    }

    /// Runs `flotilla` with these arguments, none of which may hold a space.
    pub fn flotilla(&self, arguments: &str) -> Result<String> {
        let mut command = self.sandbox.command(self.cli.programs.join("flotilla"));
        command.env("KUBECONFIG", &self.hub.cluster.kubeconfig).args(arguments.split(' '));
        sandbox::run(&mut command).with_context(|| format!("`flotilla {arguments}`"))
    }

    pub fn apps(&self) -> Result<Vec<Value>> {
        Ok(items(&self.hub.cluster.get(&format!("{API}/webapps"))?["items"]).to_vec())
    }

    pub fn edit(&self, app: &str, spec: Value) -> Result<()> {
        self.hub.cluster.patch(&app_path(app), &json!({"spec": spec}))
    }

    /// Waits until an app's Ready condition has this reason.
    pub fn wait_for(&self, app: &str, reason: &str) -> Result<()> {
        self.wait_for_reason(&app_path(app), reason)
    }

    pub fn wait_for_member(&self, name: &str, reason: &str) -> Result<()> {
        self.wait_for_reason(&format!("{API}/memberclusters/{name}"), reason)
    }

    fn wait_for_reason(&self, path: &str, reason: &str) -> Result<()> {
        wait::until(&format!("{path} to read {reason}"), || {
            let object = self.hub.cluster.get(path)?;
            ensure!(ready_reason(&object) == Some(reason), "its status is {}", object["status"]);
            Ok(())
        })
    }

    /// Waits until an app's clusters read `NAME STATE REVISION` as given, in the order of their names.
    pub fn wait_for_rows(&self, app: &str, rows: &[&str]) -> Result<()> {
        wait::until_equal(&format!("the clusters of {app}"), rows, || {
            let row =
                |row: &Value| format!("{} {} {}", text(&row["name"]), text(&row["state"]), row["revision"]);
            let app = self.hub.cluster.get(&app_path(app))?;
            let mut rows: Vec<_> = items(&app["status"]["clusters"]).iter().map(row).collect();
            rows.sort();
            Ok(rows)
        })
    }

    /// Rolls a probe app out through every running program, and waits until none has work queued. By then,
    /// each has finished whatever a restart made it do.
    pub fn settle(&self) -> Result<()> {
        let running = || self.members.iter().filter(|member| member.is_running());
        let clusters: Vec<_> = running().map(|member| &member.cluster.name).collect();
        let probe = json!({
            "apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp",
            "metadata": {"namespace": PROBE_NAMESPACE, "name": "probe"},
            "spec": {"image": format!("probe:{}", rand::random::<u32>()), "ports": [], "placement": {"clusters": clusters}},
        });
        self.hub.cluster.kubectl_with(&["apply"], &probe.to_string())?;
        self.wait_for(&format!("{PROBE_NAMESPACE}/probe"), "Ready")?;
        running().chain([&self.hub]).try_for_each(|program| {
            wait::until_equal(&format!("{} to be idle", program.cluster.name), true, || program.is_idle())
        })
    }
}

/// Installs a minimal version of the Gateway API's CRD, so that the member stores HTTPRoutes.
fn serve_http_routes(cluster: &Cluster) -> Result<()> {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let definition = json!({
        "metadata": {
            "name": "httproutes.gateway.networking.k8s.io",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for a test"},
        },
        "spec": {
            "group": "gateway.networking.k8s.io", "scope": "Namespaced",
            "names": {"kind": "HTTPRoute", "plural": "httproutes"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        },
    });
    cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).map(drop)
}
