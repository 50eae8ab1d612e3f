//! `flotilla hold`: defers updates, repair and removal of one app on some clusters, by editing `spec.holds`.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, bail, ensure};
use flotilla_crds::{
    Hold, State, condition,
    duration::{self, HumanDuration},
    without_nulls,
};
use flotilla_planner::format::{command, short_list};
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, api::ListParams};
use serde::Serialize;
use serde_json::{Value, json};

use super::app_arg::AppArg;
use crate::{
    app::WebAppExt,
    client::{ApiClient, orphans_of},
    view::{output::OutputArg, terminal, text},
};

#[derive(clap::Args)]
pub struct HoldArgs {
    #[command(flatten)]
    app: AppArg,
    /// A cluster to hold it on; can be repeated
    #[arg(long = "cluster", value_name = "CLUSTER", required_unless_present = "selector")]
    clusters: Vec<ClusterName>,
    /// Hold it on those of its clusters that have these labels, as in region=eu
    #[arg(short = 'l', long, conflicts_with = "clusters", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
    /// How long to hold it, from now
    #[arg(long = "for", value_name = "DURATION", required_unless_present = "release", value_parser = duration::parse)]
    duration: Option<Duration>,
    /// A reason to show in the app's status
    #[arg(long, conflicts_with = "release")]
    reason: Option<String>,
    /// End the hold now; if the app has been deleted, that removes its copy
    #[arg(long, conflicts_with = "duration")]
    release: bool,
    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct HoldOutput<'a> {
    app: String,
    /// The first of `clusters`.
    cluster: Option<&'a ClusterName>,
    clusters: &'a BTreeSet<ClusterName>,
    /// `None` after `--release`.
    until: Option<Time>,
}

pub async fn run(client: &ApiClient, args: HoldArgs) -> Result<()> {
    let name = &args.app.name;
    let mut clusters: BTreeSet<_> = args.clusters.iter().cloned().collect();
    if let Some(selector) = &args.selector {
        let (api, params) = (client.clusters_api(), ListParams::default().labels(selector));
        let members = client.call("list the clusters", api.list_metadata(&params)).await?;
        clusters.extend(members.iter().map(|member| ClusterName::new(&member.name_any())));
        ensure!(
            !clusters.is_empty(),
            "no cluster has the labels {selector}; `flotilla cluster list` shows them all"
        );
    }
    let until =
        args.duration.map(|duration| condition::time(HumanDuration(duration).after(Timestamp::now())));
    let line = match &until {
        Some(until) => hold(client, &args, &mut clusters, until).await?,
        None => release(client, &args, &mut clusters).await?,
    };
    let data = HoldOutput {
        app: client.app_id(name).to_string(),
        cluster: clusters.first(),
        clusters: &clusters,
        until,
    };
    args.output.print_result(&data, &text::lines([line]))
}

/// Narrows `clusters` to those that it holds, and returns a sentence that says so.
async fn hold(
    client: &ApiClient,
    args: &HoldArgs,
    clusters: &mut BTreeSet<ClusterName>,
    until: &Time,
) -> Result<String> {
    let name = &args.app.name;
    let app = client.get_app(name).await?;
    let mut rows = app.readable_status()?.all_rows();
    rows.retain(|row| clusters.contains(&row.name));
    let found: BTreeSet<_> = rows.iter().map(|row| row.name.clone()).collect();
    ensure!(
        !found.is_empty() && (args.selector.is_some() || found == *clusters),
        "{name} is not on {}; {} lists its clusters",
        short_list(clusters.difference(&found)),
        command("status", &app.id())
    );
    *clusters = found;
    let to_hold = |cluster: &ClusterName| Hold {
        cluster: cluster.clone(),
        until: until.clone(),
        reason: args.reason.clone(),
    };
    replace_holds(client, name, clusters, &Vec::from_iter(clusters.iter().map(to_hold))).await?;
    rows.retain(|row| row.state == State::Unreachable);
    if !rows.is_empty() {
        terminal::warn(&format!(
            "{} is unreachable, so its agent still repairs; annotate the Deployment there with flotilla.dev/hold-until",
            short_list(rows.iter().map(|row| &row.name))
        ));
    }
    Ok(format!("Holding {name} on {} until {:.0}.", short_list(&*clusters), until.0))
}

/// Narrows `clusters` to those whose hold it ends, and returns a sentence that says so.
async fn release(
    client: &ApiClient,
    args: &HoldArgs,
    clusters: &mut BTreeSet<ClusterName>,
) -> Result<String> {
    let name = &args.app.name;
    let app = client.get_app(name).await;
    let live = app.iter().filter(|app| app.metadata.deletion_timestamp.is_none());
    let holds = live.flat_map(|app| &app.spec).flat_map(|spec| spec.holds.iter().flatten());
    let held: BTreeSet<_> =
        holds.map(|hold| hold.cluster.clone()).filter(|cluster| clusters.contains(cluster)).collect();
    if !held.is_empty() && (args.selector.is_some() || held == *clusters) {
        *clusters = held;
        replace_holds(client, name, clusters, &[]).await?;
        return Ok(format!("Ended the hold of {name} on {}.", short_list(&*clusters)));
    }
    let removed =
        if held.is_empty() { remove_held_orphans(client, name, clusters).await? } else { BTreeSet::new() };
    if removed.is_empty() {
        app?;
        bail!(
            "the spec of {name} has no hold on {}; to end one that was set on the member, remove the annotation \
             flotilla.dev/hold-until from the Deployment",
            short_list(clusters.difference(&held))
        );
    }
    *clusters = removed;
    Ok(format!(
        "Ended the hold of the deleted app {name} on {}, and so removed it there.",
        short_list(&*clusters)
    ))
}

/// Removes the copies of a deleted app that only a hold keeps running, and returns their clusters.
async fn remove_held_orphans(
    client: &ApiClient,
    name: &str,
    clusters: &BTreeSet<ClusterName>,
) -> Result<BTreeSet<ClusterName>> {
    let (id, mut removed) = (client.app_id(name).to_string(), BTreeSet::new());
    // A user who may not list the clusters may not remove an orphan either.
    for member in client.list_clusters().await.unwrap_or_default() {
        let cluster = ClusterName::new(&member.name_any());
        let held = orphans_of(&member).find(|orphan| orphan.app == id && orphan.held_until.is_some());
        if let Some(orphan) = held.filter(|_| clusters.contains(&cluster)) {
            ensure!(member.is_ready(), "{cluster} is unreachable; try again once it is connected");
            client.delete_orphans(cluster.as_str(), std::slice::from_ref(orphan)).await?;
            removed.insert(cluster);
        }
    }
    Ok(removed)
}

/// Puts `new_holds` in place of the holds on these clusters, and waits for the hub to see that.
async fn replace_holds(
    client: &ApiClient,
    name: &str,
    clusters: &BTreeSet<ClusterName>,
    new_holds: &[Hold],
) -> Result<()> {
    let replace = |spec: &mut Value| {
        let mut holds: Vec<Hold> = serde_json::from_value(spec["holds"].take()).unwrap_or_default();
        // Expired holds on other clusters are dropped too.
        holds.retain(|hold| !clusters.contains(&hold.cluster) && Timestamp::now() < hold.until.0);
        holds.extend_from_slice(new_holds);
        // The rest of the spec stays as it is, because a null in a patch means something.
        if !holds.is_empty() {
            spec["holds"] = without_nulls(json!(holds));
        } else if let Some(fields) = spec.as_object_mut() {
            fields.remove("holds");
        }
        Ok(())
    };
    client.edit_spec(name, replace).await?;
    client.wait_until_edit_observed(name).await.map(drop)
}
