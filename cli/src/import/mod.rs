//! `flotilla import`: WebApps for existing manifests, or for a running Deployment.

mod convert;
mod fields;
mod portable;
mod routes;
#[cfg(test)]
mod tests;
mod variables;

use std::path::PathBuf;

use anyhow::{Context, ensure};
use kube::{api::ListParams, core::Request};
use serde_json::{Value, json};

use crate::{
    connect::{self, Session},
    manifest,
    output::{self, Format},
};

/// What may belong to a running Deployment, itself first.
const LOOKED_AT: [(&str, &str, &str); 6] = [
    ("apps/v1", "Deployment", "deployments"),
    ("v1", "Service", "services"),
    ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers"),
    ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets"),
    ("networking.k8s.io/v1", "Ingress", "ingresses"),
    ("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes"),
];

#[derive(clap::Args)]
pub struct Options {
    /// A Deployment that runs in the cluster of --context, as deployment/NAME
    #[arg(value_name = "deployment/NAME", required_unless_present = "filename", conflicts_with = "filename")]
    deployment: Option<String>,

    /// A file or folder of manifests, or - for standard input
    #[arg(short, long, value_name = "FILE")]
    filename: Vec<PathBuf>,

    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

pub async fn run(connection: connect::Options, options: Options) -> anyhow::Result<()> {
    let mut place = "the input".to_owned();
    let (objects, only) = match &options.deployment {
        Some(given) => {
            let name = given.split_once('/').filter(|(kind, _)| {
                ["deployment", "deployments", "deploy", "deployment.apps"].contains(kind)
            });
            let name = name.context("name the Deployment as deployment/NAME, or give files with -f")?.1;
            let session = connection.connect().await?;
            place = format!(
                "the namespace {} at {}; check -n and --context",
                session.client.default_namespace(),
                session.server
            );
            (read_live(&session).await?, Some(name))
        }
        None => (
            options
                .filename
                .iter()
                .map(|path| manifest::read(path))
                .collect::<anyhow::Result<Vec<_>>>()?
                .concat(),
            None,
        ),
    };
    let imported = convert::import(objects, only)?;
    ensure!(
        !imported.apps.is_empty(),
        "each WebApp starts from a Deployment, and there is no such Deployment in {place}"
    );
    output::print(&options.output.render_objects(&imported.apps)?)?;
    imported.notes.iter().for_each(|note| output::note(&format!("note: {note}")));
    output::note("Add a placement. Where the app runs already, add `adopt: true` too.");
    Ok(())
}

async fn read_live(session: &Session) -> anyhow::Result<Vec<Value>> {
    let mut objects = Vec::new();
    for (version, kind, plural) in LOOKED_AT {
        let root = if version == "v1" { "api" } else { "apis" };
        let request = Request::new(format!(
            "/{root}/{version}/namespaces/{}/{plural}",
            session.client.default_namespace()
        ))
        .list(&ListParams::default())?;
        let list = async {
            match session.client.request::<Value>(request).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(Value::Null),
                outcome => outcome,
            }
        };
        for mut item in session.call(&format!("list the {plural}"), list).await?["items"]
            .as_array()
            .cloned()
            .unwrap_or_default()
        {
            (item["apiVersion"], item["kind"]) = (json!(version), json!(kind));
            objects.push(flotilla_crds::without_nulls(item));
        }
    }
    Ok(objects)
}
