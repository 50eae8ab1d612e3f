//! The Helm charts, and the rights that they give.

use std::process::Command;

use anyhow::{Context, Result, ensure};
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
    for object in render(
        sandbox,
        Tool::Helm,
        chart,
        &[&["--namespace", namespace, "--show-only=templates/rbac.yaml"], values].concat(),
    )? {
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
