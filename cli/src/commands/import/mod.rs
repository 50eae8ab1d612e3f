//! `flotilla import`: prints WebApps for existing manifests, or for a running Deployment.
//!
//! The conversion works on raw JSON, and moves each field that a WebApp can express out of the manifest. Whatever is
//! left in the manifest at the end could not be expressed, and is reported in a note. Start at `convert`.

mod convert;
mod env;
mod fields;
mod notes;
mod portable;
mod routes;
mod service;
#[cfg(test)]
mod tests;
mod workload;

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use kube::{api::ListParams, core::Request};
use serde_json::{Value, json};

use self::fields::items;
use crate::{
    client::{ApiClient, ConnectionArgs},
    manifest,
    view::{output::OutputFormat, terminal},
};

/// The API version, kind and plural of Deployments, and of each kind that may belong to one.
const LISTED_KINDS: [(&str, &str, &str); 6] = [
    ("apps/v1", "Deployment", "deployments"),
    ("v1", "Service", "services"),
    ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
    ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
    ("networking.k8s.io/v1", "Ingress", "ingresses"),
    ("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes"),
];

#[derive(clap::Args)]
pub struct ImportArgs {
    /// A Deployment that runs in the cluster of --context, as deployment/NAME
    #[arg(value_name = "deployment/NAME", required_unless_present = "filename", conflicts_with = "filename")]
    deployment: Option<String>,

    /// A file or folder of manifests, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,

    /// The format to print them in
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: OutputFormat,
}

pub async fn run(connection: ConnectionArgs, args: ImportArgs) -> Result<()> {
    let (imported, source) = match &args.deployment {
        Some(argument) => {
            let name = deployment_name(argument)?;
            let client = connection.connect().await?;
            let source =
                format!("the namespace {} at {}; check -n and --context", client.namespace(), client.server);
            (convert::import(list_namespace(&client).await?, Some(name))?, source)
        }
        None => (convert::import(manifest::read_all(&args.filename)?, None)?, "the input".into()),
    };
    ensure!(
        !imported.apps.is_empty(),
        "each WebApp starts from a Deployment, and there is no such Deployment in {source}"
    );
    terminal::print(&args.output.serialize_manifests(&imported.apps)?)?;
    for note in &imported.notes {
        terminal::note(&format!("note: {note}"));
    }
    terminal::note("Add a placement. Where the app runs already, add `adopt: true` too.");
    Ok(())
}

fn deployment_name(argument: &str) -> Result<&str> {
    match argument.split_once('/') {
        Some(("deployment" | "deployments" | "deploy" | "deployment.apps", name)) => Ok(name),
        _ => bail!("name the Deployment as deployment/NAME, or give files with -f"),
    }
}

/// Lists the namespace's objects of each of [`LISTED_KINDS`], and skips a kind that the cluster does not serve.
async fn list_namespace(client: &ApiClient) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for (api_version, kind, plural) in LISTED_KINDS {
        let root = if api_version == "v1" { "api" } else { "apis" };
        let path = format!("/{root}/{api_version}/namespaces/{}/{plural}", client.namespace());
        let request = Request::new(path).list(&ListParams::default())?;
        let list_if_served = async {
            match client.kube().request::<Value>(request).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(Value::Null),
                response => response,
            }
        };
        let list = client.call(&format!("list the {plural}"), list_if_served).await?;
        for mut object in items(&list["items"]).cloned() {
            // The items of a list do not repeat their type.
            object["apiVersion"] = json!(api_version);
            object["kind"] = json!(kind);
            objects.push(flotilla_crds::without_nulls(object));
        }
    }
    Ok(objects)
}
