//! Packages the charts with the release's registry and manual, and renders them as plain YAML.

use std::fs;

use anyhow::{Result, ensure};
use flotilla_crds::hub::DEFAULT_NAMESPACE;
use serde_json::{Value, json};

use super::options::{ReleaseOptions, VERSION};
use crate::{
    chart::helm,
    sandbox::{Sandbox, run},
    tools::Tool,
    workspace,
};

/// Users of the plain YAML replace this with their hub's address.
const ADVERTISE: &str = "--set=advertise={hub.example.com:7443}";

pub fn file_name(chart: &str) -> String {
    format!("{chart}-{VERSION}.tgz")
}

/// Returns the hub's objects without its webhook, as the OLM bundle needs them.
pub fn write_packages_and_manifests(options: &ReleaseOptions) -> Result<Vec<Value>> {
    let (sandbox, into) = (Sandbox::new()?, std::path::absolute(&options.into)?);
    let registry = ("registry: localhost", format!("registry: {}", json!(options.registry)));
    let manual =
        ("manualUrl: \"\"", format!("manualUrl: {}", json!(format!("{}/blob/v{VERSION}/docs", options.url))));
    for (chart, defaults) in [("flotilla-hub", vec![&registry, &manual]), ("flotilla-agent", vec![&registry])]
    {
        run(sandbox
            .command("cp")
            .arg("-R")
            .arg(workspace().join("charts").join(chart))
            .arg(sandbox.path(chart)))?;
        // The text is edited, rather than parsed and written again, so that its comments stay.
        let mut values = fs::read_to_string(sandbox.path(chart).join("values.yaml"))?;
        for (before, after) in defaults {
            ensure!(values.contains(before), "the values of {chart} no longer have `{before}`");
            values = values.replace(before, after);
        }
        fs::write(sandbox.path(chart).join("values.yaml"), values)?;
        run(helm(&sandbox, Tool::Helm)?
            .arg("package")
            .arg(sandbox.path(chart))
            .arg("--destination")
            .arg(&into))?;
    }

    let render = |chart: &str, values: &[&str]| -> Result<Vec<Value>> {
        let mut helm = helm(&sandbox, Tool::Helm)?;
        helm.args(["template", chart, "--namespace", DEFAULT_NAMESPACE])
            .arg(into.join(file_name(chart)))
            .args(values);
        let yaml = run(&mut helm)?
            .replace("app.kubernetes.io/managed-by: Helm", "app.kubernetes.io/managed-by: kubectl");
        Ok(serde_saphyr::from_multiple(&yaml)?)
    };
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": DEFAULT_NAMESPACE}});
    for (chart, value) in
        [("flotilla-hub", ADVERTISE), ("flotilla-agent", "--set=token.existingSecret=flotilla-agent-token")]
    {
        options.write(
            &format!("{chart}.yaml"),
            to_yaml([&namespace].into_iter().chain(&render(chart, &[value])?))?,
        )?;
    }
    let rules = render(
        "flotilla-hub",
        &[ADVERTISE, "--set=monitoring.alerts=true", "--show-only=templates/monitoring.yaml"],
    )?;
    options.write("flotilla-alerts.yaml", to_yaml(rules.iter().map(|rules| &rules["spec"]))?)?;
    render("flotilla-hub", &[ADVERTISE, "--set=webhook.enabled=false"])
}

pub fn to_yaml<'a>(objects: impl IntoIterator<Item = &'a Value>) -> Result<String> {
    objects.into_iter().map(|object| Ok(format!("---\n{}", serde_saphyr::to_string(object)?))).collect()
}
