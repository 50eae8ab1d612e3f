//! Renders the Helm charts, and applies their RBAC roles.

use std::{collections::BTreeMap, process::Command, sync::Mutex};

use anyhow::{Context, Result, ensure};
use flotilla_daemon::lock;
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    port::ReservedPort,
    sandbox::{Sandbox, run},
    tools::Tool,
    wait, workspace,
};

/// Returns a command that runs Helm 3 or 4 from the root of the checkout.
pub fn helm(sandbox: &Sandbox, version: Tool) -> Result<Command> {
    let mut command = sandbox.command(version.path()?);
    command.current_dir(workspace());
    Ok(command)
}

/// Renders `flotilla-hub` or `flotilla-agent`, with the chart's one required value set.
pub fn render(sandbox: &Sandbox, version: Tool, chart: &str, args: &[&str]) -> Result<Vec<Value>> {
    let required = if chart == "flotilla-hub" {
        "--set=advertise={hub.example.com:7443}"
    } else {
        "--set=token.value=token"
    };
    let yaml = run(helm(sandbox, version)?
        .args(["template", chart, &format!("charts/{chart}"), required])
        .args(args))?;
    Ok(serde_saphyr::from_multiple(&yaml)?)
}

/// Registers the hub chart's webhooks, for a hub that serves them on this port of loopback.
pub fn install_webhooks(sandbox: &Sandbox, cluster: &Cluster, port: &ReservedPort) -> Result<()> {
    let objects = render(sandbox, Tool::Helm, "flotilla-hub", &["--show-only=templates/webhook.yaml"])?;
    let found = objects.into_iter().find(|object| object["kind"] == "ValidatingWebhookConfiguration");
    let mut configuration = found.context("the chart has no webhook")?;
    for webhook in configuration["webhooks"].as_array_mut().into_iter().flatten() {
        let path = webhook["clientConfig"]["service"]["path"].as_str().unwrap_or_default();
        webhook["clientConfig"] = json!({"url": format!("https://{port}{path}")});
    }
    cluster.kubectl_with(&["create"], &configuration.to_string()).map(drop)
}

/// Applies the hub chart's roles for users, and its admission policies for approvals.
pub fn install_user_rules(sandbox: &Sandbox, cluster: &Cluster, values: &[&str]) -> Result<()> {
    let templates = ["--show-only=templates/user-roles.yaml", "--show-only=templates/approvals.yaml"];
    let args = [&templates[..], &["--namespace", flotilla_crds::hub::DEFAULT_NAMESPACE], values].concat();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": render(sandbox, Tool::Helm, "flotilla-hub", &args)?});
    cluster.kubectl_with(&["apply"], &list.to_string()).map(drop)
}

/// Renders a chart's `rbac.yaml`. Every hub and agent needs it, so the result is cached for each set of
/// values.
fn roles(sandbox: &Sandbox, chart: &str, namespace: &str, values: &[&str]) -> Result<Vec<Value>> {
    const PLACEHOLDER: &str = "namespace-placeholder";
    static RENDERED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

    let (mut rendered, key) = (lock(&RENDERED), format!("{chart} {values:?}"));
    if !rendered.contains_key(&key) {
        let args = [&["--namespace", PLACEHOLDER, "--show-only=templates/rbac.yaml"], values].concat();
        rendered.insert(key.clone(), serde_json::to_string(&render(sandbox, Tool::Helm, chart, &args)?)?);
    }
    Ok(serde_json::from_str(&rendered[&key].replace(PLACEHOLDER, namespace))?)
}

/// Gives a chart's service account exactly the chart's roles, and returns a kubeconfig that impersonates it.
pub fn grant_roles(
    sandbox: &Sandbox,
    cluster: &Cluster,
    chart: &str,
    namespace: &str,
    values: &[&str],
) -> Result<Value> {
    let user = format!("system:serviceaccount:{namespace}:{chart}");
    let mut probes = vec![json!({"verb": "get", "resource": "namespaces", "name": namespace})];
    for object in roles(sandbox, chart, namespace, values)? {
        let [kind, name] =
            [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap_or_default());
        let scope = match kind {
            "ClusterRole" | "ClusterRoleBinding" => String::new(),
            "Role" | "RoleBinding" => {
                format!("namespaces/{}/", object["metadata"]["namespace"].as_str().unwrap_or(namespace))
            }
            _ => continue,
        };
        let path = format!("/apis/rbac.authorization.k8s.io/v1/{scope}{}s/{name}", kind.to_lowercase());
        // The PUT finds no namespace only in the test of a missing namespace.
        if cluster.request("PUT", &path, Some(&object))?.is_some() && kind == "Role" {
            probes.push(json!({"verb": "get", "resource": "secrets", "namespace": namespace}));
        }
    }
    for attributes in probes {
        wait::until("the roles to take effect", || {
            let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
            let response = cluster.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)?;
            ensure!(response["status"]["allowed"] == true, "{response}");
            Ok(())
        })
        .context(chart.to_owned())?;
    }
    Ok(cluster.kubeconfig_as(&user))
}
