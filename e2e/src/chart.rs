//! The Helm charts, and the rights that they give.

use std::{collections::BTreeMap, process::Command, sync::Mutex};

use anyhow::{Context, Result, ensure};
use flotilla_daemon::lock;
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    sandbox::{Sandbox, run},
    tools::Tool,
    wait, workspace,
};

/// Helm 3 or 4, run from the root of the checkout.
pub fn helm(sandbox: &Sandbox, version: Tool) -> Result<Command> {
    let mut command = sandbox.command(version.path()?);
    command.current_dir(workspace());
    Ok(command)
}

/// The objects of `flotilla-hub` or `flotilla-agent`, with the one required value set.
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

/// The objects of a chart's `rbac.yaml`. Every hub and agent needs them, so Helm runs once for each set of values.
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

/// Gives a chart's account the chart's rights and no others, and returns a kubeconfig that acts as it.
pub fn grant(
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
            "Role" | "RoleBinding" => format!("namespaces/{namespace}/"),
            _ => continue,
        };
        let path = format!("/apis/rbac.authorization.k8s.io/v1/{scope}{}s/{name}", kind.to_lowercase());
        // The namespace is missing only in the test of that very fault.
        if cluster.request("PUT", &path, Some(&object))?.is_some() && kind == "Role" {
            probes.push(json!({"verb": "get", "resource": "secrets", "namespace": namespace}));
        }
    }
    for attributes in probes {
        wait::until("the rights to take effect", || {
            let review = json!({"spec": {"user": user, "resourceAttributes": attributes}});
            let answer = cluster.create("/apis/authorization.k8s.io/v1/subjectaccessreviews", &review)?;
            ensure!(answer["status"]["allowed"] == true, "{answer}");
            Ok(())
        })
        .context(chart.to_owned())?;
    }
    Ok(cluster.kubeconfig_as(&user))
}
