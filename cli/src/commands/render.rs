//! `flotilla render`: prints an app's children and its hooks' Jobs for one cluster, using the hub's renderer. It never reads a Secret.

use std::{borrow::Cow, path::PathBuf};

use anyhow::{Context, Result, anyhow};
use flotilla_crds::{Per, Stored, WebApp, WebAppSpec, WebAppStatus, blocks::StringMap};
use flotilla_planner::{placement_matches, preview};
use flotilla_proto::{AppId, ClusterName, label};
use kube::ResourceExt;

use super::app_arg::{self, AppReference};
use crate::{
    app::WebAppExt,
    client::{ApiClient, ConnectionArgs, ObservedFleet},
    manifest,
    view::{output::OutputFormat, terminal},
};

#[derive(clap::Args)]
pub struct RenderArgs {
    /// The WebApp, as NAME or NAMESPACE/NAME; with -f, the one in the file to render [default: all]
    #[arg(required_unless_present = "filename", value_parser = app_arg::parse_reference)]
    app: Option<AppReference>,

    /// The cluster to render for
    #[arg(long)]
    cluster: ClusterName,

    /// Render the WebApps in a file or folder, or - for standard input, with no hub
    #[arg(short, long, value_name = "FILE")]
    filename: Option<PathBuf>,

    /// With -f: the cluster's labels
    #[arg(short, long = "label", requires = "filename", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label::parse)]
    labels: Vec<(String, String)>,

    /// The format to print them in
    #[arg(short, long, value_name = "FORMAT", default_value = "yaml")]
    output: OutputFormat,
}

struct RenderSource {
    apps: Vec<Stored<WebApp>>,
    cluster_labels: StringMap,
}

pub async fn run(connection: ConnectionArgs, args: RenderArgs) -> Result<()> {
    let cluster = &args.cluster;
    let default_namespace = connection.namespace.clone().unwrap_or("default".into());
    let RenderSource { apps, cluster_labels } = match &args.filename {
        Some(path) => {
            let (name, namespace) = args.app.map(|app| (app.name, app.namespace)).unzip();
            RenderSource {
                apps: manifest::read_apps(path, name.as_deref(), namespace.flatten().as_deref())?,
                cluster_labels: args.labels.into_iter().collect(),
            }
        }
        None => {
            let name = args.app.map(|app| app.name).unwrap_or_default();
            read_from_hub(&connection.connect().await?, &name, cluster).await?
        }
    };

    let mut children = Vec::new();
    for app in apps {
        let namespace = app.namespace().unwrap_or(default_namespace.clone());
        let name = app.name_any();
        let id =
            AppId::checked(&namespace, &name).with_context(|| format!("cannot render {namespace}/{name}"))?;
        let status = app.status.as_ref().ok();
        let secret_hashes = status
            .and_then(|status| Some(status.decision.as_ref()?.secret_hashes(status.revision)))
            .unwrap_or_default();
        let cannot_render = |error: &String| anyhow!("cannot render {id} for {cluster}: {error}");
        let spec = app.spec.as_ref().map_err(cannot_render)?;
        for secret in spec.secrets.iter().flatten().filter(|secret| !secret_hashes.contains_key(*secret)) {
            terminal::note(&format!(
                "The Secret {secret} is left out, because the hub is not known to deliver it."
            ));
        }
        let with_share = status
            .filter(|_| args.filename.is_none())
            .and_then(|status| with_share_of(spec, status, cluster));
        if with_share.is_none() && spec.placement.as_ref().is_some_and(|placement| placement.split.is_some())
        {
            terminal::note(&format!(
                "The replica counts of {name} are not those of {cluster}, because its share of the split is not known."
            ));
        }
        let spec = with_share.as_ref().unwrap_or(spec);
        let hook_jobs = preview::hook_jobs(&id, spec, secret_hashes.clone(), cluster, &cluster_labels);
        let rendered = preview::children(&id, spec, secret_hashes, cluster, &cluster_labels);

        let chosen_for = app.cron_jobs_on(cluster);
        for child in rendered.map_err(|error| cannot_render(&error))? {
            let job =
                child["metadata"]["labels"][label::PROCESS].as_str().filter(|_| child["kind"] == "CronJob");
            match job.filter(|job| !runs_on_every_cluster(spec, job, cluster, &cluster_labels)) {
                Some(job) if args.filename.is_some() => {
                    terminal::note(&format!(
                        "The cron job {job} goes only to a cluster that the hub chooses for it."
                    ));
                }
                Some(job) if !chosen_for.contains(job) => {
                    terminal::note(&format!(
                        "The cron job {job} is left out, because {cluster} is not chosen to run it."
                    ));
                    continue;
                }
                _ => {}
            }
            children.push(child);
        }
        let hook_jobs = hook_jobs.map_err(|error| cannot_render(&error))?;
        if !hook_jobs.is_empty() {
            terminal::note(&format!(
                "The Jobs of {name} are its hooks. Each goes only to the clusters that run it, with a suffix to its name."
            ));
        }
        children.extend(hook_jobs);
    }
    terminal::print(&args.output.serialize_manifests(&children)?)
}

/// Returns the spec with the counts that the hub has assigned to the cluster in place of a split's totals, or `None` if
/// there is no split or no such assignment.
fn with_share_of(spec: &WebAppSpec, status: &WebAppStatus, cluster: &ClusterName) -> Option<WebAppSpec> {
    spec.placement.as_ref()?.split.as_ref()?;
    let share = status.assignments.iter().find(|group| group.clusters.contains(cluster))?;
    let mut spec = WebAppSpec { placement: None, ..spec.clone() };
    match spec.autoscaling.as_mut().filter(|autoscaling| autoscaling.enabled == Some(true)) {
        Some(autoscaling) => {
            autoscaling.min_replicas = Some(share.replicas);
            autoscaling.max_replicas = Some(share.max_replicas?);
            autoscaling.share = None;
        }
        None => spec.replicas = Some(share.replicas),
    }
    Some(spec)
}

/// Returns whether a cron job has `per: Cluster`, once the cluster's overrides are applied.
fn runs_on_every_cluster(spec: &WebAppSpec, job: &str, cluster: &ClusterName, labels: &StringMap) -> bool {
    let overrides = spec.overrides.iter().flatten().filter(|entry| entry.applies_to(cluster, labels));
    let entries =
        [&spec.cron_jobs].into_iter().chain(overrides.map(|entry| &entry.cron_jobs)).flatten().flatten();
    entries
        .rev()
        .find(|entry| entry.name == job && (entry.per.is_some() || entry.per_label.is_some()))
        .is_some_and(|entry| entry.per == Some(Per::Cluster))
}

async fn read_from_hub(client: &ApiClient, name: &str, cluster: &ClusterName) -> Result<RenderSource> {
    // Only the name is checked here, because it becomes part of a URL.
    AppId::checked("default", name)?;
    let app = client.call("read the WebApp", client.apps_api().get(name)).await?;
    let member = client.call("read the cluster", client.clusters_api().get(cluster.as_str())).await?;
    let cluster_labels = member.labels().clone();
    let mut fleet = ObservedFleet::default();
    fleet.load_policies(client).await?;
    fleet.load_namespace_labels(client, client.namespace()).await?;
    let mut app = fleet.with_effective_spec(&app.id(), &app);
    let spec = if fleet.leaves_out_policies {
        app.reported_spec()
    } else {
        app.spec.as_ref().ok().map(Cow::Borrowed)
    };
    if spec.as_ref().is_some_and(|spec| !placement_matches(spec, cluster, &cluster_labels)) {
        terminal::warn(&format!("the placement of {name} does not choose {cluster}"));
    }
    // A split may come from a policy that the user cannot read.
    let placement = spec.and_then(|spec| spec.placement.clone());
    app.spec.iter_mut().for_each(|spec| spec.placement.clone_from(&placement));
    Ok(RenderSource { apps: vec![app], cluster_labels })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::view::autoscaling::tests::borrowing_app;

    fn spec_of_child(app: &Stored<WebApp>, cluster: &str, kind: &str) -> Option<Value> {
        let cluster = ClusterName::new(cluster);
        let spec = with_share_of(app.spec.as_ref().unwrap(), app.status.as_ref().unwrap(), &cluster)?;
        let children = preview::children(&app.id(), &spec, [].into(), &cluster, &[].into()).unwrap();
        Some(children.iter().find(|child| child["kind"] == kind).unwrap()["spec"].clone())
    }

    #[test]
    fn a_cluster_of_a_split_is_rendered_with_the_share_that_the_hub_gave_it() {
        let app = borrowing_app(|_| {});
        let autoscaler = spec_of_child(&app, "a", "HorizontalPodAutoscaler").unwrap();
        assert_eq!((&autoscaler["minReplicas"], &autoscaler["maxReplicas"]), (&json!(2), &json!(35)));
        assert_eq!(spec_of_child(&app, "other", "Deployment"), None);

        let fixed = borrowing_app(|app| app["spec"]["autoscaling"] = Value::Null);
        assert_eq!(spec_of_child(&fixed, "a", "Deployment").unwrap()["replicas"], 2);
    }
}
