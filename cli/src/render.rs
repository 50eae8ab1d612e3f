//! `flotilla render`: one cluster's children, by the hub's own renderer. It never reads a Secret.

use std::path::PathBuf;

use anyhow::{Context, anyhow, ensure};
use flotilla_crds::{Stored, WebApp};
use flotilla_planner::{asks_for, preview};
use flotilla_proto::{AppId, ClusterName, label};
use kube::{Api, ResourceExt};

use crate::{
    app, cluster, connect, manifest,
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Options {
    /// The WebApp, as NAME or NAMESPACE/NAME; with -f, which of the file's to render [default: all]
    #[arg(required_unless_present = "filename", value_parser = app::reference)]
    app: Option<app::Reference>,

    /// The cluster to render for
    #[arg(long)]
    cluster: ClusterName,

    /// Render the WebApps in a file or folder, or - for standard input, with no hub
    #[arg(short, long, value_name = "FILE")]
    filename: Option<PathBuf>,

    /// With -f: the cluster's labels
    #[arg(short, long = "label", requires = "filename", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label::parse)]
    labels: Vec<(String, String)>,

    /// How to print them
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: Format,
}

pub async fn run(connection: connect::Options, options: Options) -> anyhow::Result<()> {
    let (cluster, fallback) = (&options.cluster, connection.namespace.clone().unwrap_or("default".into()));
    let (apps, labels): (Vec<Stored<WebApp>>, _) = match &options.filename {
        Some(path) => {
            let mut objects = manifest::read(path)?;
            objects.retain(|object| {
                object["kind"] == "WebApp" && options.app.as_ref().is_none_or(|app| is_named(object, app))
            });
            ensure!(!objects.is_empty(), "{} holds no such WebApp", path.display());
            (
                objects
                    .into_iter()
                    .map(serde_json::from_value)
                    .collect::<Result<_, _>>()
                    .context("a WebApp's metadata is malformed")?,
                options.labels.into_iter().collect(),
            )
        }
        None => {
            let (session, name) =
                (connection.connect().await?, options.app.map(|app| app.name).unwrap_or_default());
            AppId::checked("default", &name)?;
            let app: Stored<WebApp> = session
                .call("read the WebApp", Api::default_namespaced(session.client.clone()).get(&name))
                .await?;
            let labels = session
                .call("read the cluster", cluster::members(&session).get(cluster.as_str()))
                .await?
                .labels()
                .clone();
            if app.spec.as_ref().is_ok_and(|spec| !asks_for(spec, cluster, &labels)) {
                output::note(&format!("warning: the placement of {name} does not choose {cluster}"));
            }
            (vec![app], labels)
        }
    };

    let mut children = Vec::new();
    for app in apps {
        let (namespace, name) = (app.namespace().unwrap_or(fallback.clone()), app.name_any());
        let id =
            AppId::checked(&namespace, &name).with_context(|| format!("cannot render {namespace}/{name}"))?;
        let delivered = app
            .status
            .ok()
            .and_then(|status| status.decision)
            .map(|decision| decision.secrets)
            .unwrap_or_default();
        let rendered = app.spec.and_then(|spec| preview::children(&id, &spec, delivered, cluster, &labels));
        children.extend(rendered.map_err(|error| anyhow!("cannot render {id} for {cluster}: {error}"))?);
    }
    output::print(&options.output.render_objects(&children)?)
}

/// An object that names no namespace would be applied to whichever is asked for.
fn is_named(object: &serde_json::Value, app: &app::Reference) -> bool {
    let namespaces = object["metadata"]["namespace"].as_str().zip(app.namespace.as_deref());
    object["metadata"]["name"] == app.name && namespaces.is_none_or(|(own, wanted)| own == wanted)
}
