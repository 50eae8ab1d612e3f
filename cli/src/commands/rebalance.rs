//! `flotilla rebalance`: asks the hub to choose an app's clusters again, without preferring the current ones.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use flotilla_crds::{Request, Stored, WebApp, condition::Reason};
use flotilla_proto::ClusterName;
use kube::ResourceExt;
use serde::Serialize;

use super::app_arg;
use crate::{
    app::WebAppExt,
    client::ApiClient,
    view::{output::OutputArg, text},
};

#[derive(clap::Args)]
pub struct RebalanceArgs {
    /// The WebApp, as NAME or NAMESPACE/NAME
    #[arg(required_unless_present = "all", conflicts_with = "all", value_parser = app_arg::parse_name)]
    app: Option<String>,
    /// Rebalance every app of the namespace that has a count or a split, one after another
    #[arg(long)]
    all: bool,
    /// With --all: the apps of every namespace
    #[arg(short = 'A', long, conflicts_with = "app")]
    all_namespaces: bool,
    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct RebalanceOutput {
    app: String,
    gained: BTreeSet<ClusterName>,
    lost: BTreeSet<ClusterName>,
}

#[derive(Default, Serialize)]
struct RebalanceAllOutput {
    apps: Vec<RebalanceOutput>,
    /// The apps that have a count or a split, and were not rebalanced.
    skipped: Vec<SkippedApp>,
}

#[derive(Serialize)]
struct SkippedApp {
    app: String,
    why: String,
}

pub async fn run(client: &ApiClient, args: RebalanceArgs) -> Result<()> {
    let Some(name) = &args.app else { return rebalance_all(client, &args).await };
    let app = client.get_observed_app(name).await?;
    ensure!(
        has_count_or_split(&app),
        "{name} has neither placement.count nor placement.split, so it is on every matching cluster already"
    );
    ensure_movable(&app)?;
    let moves = rebalance(client, &app).await?;
    args.output.print_result(&moves, &moves.to_text(name))
}

/// It stops at the first request that fails, since the others would fail alike.
async fn rebalance_all(client: &ApiClient, args: &RebalanceArgs) -> Result<()> {
    let (mut data, mut outcome) = (RebalanceAllOutput::default(), Ok(()));
    let apps = client.list_apps(args.all_namespaces).await?;
    for app in apps.iter().filter(|app| app.metadata.deletion_timestamp.is_none() && has_count_or_split(app))
    {
        let id = app.id().to_string();
        if let Err(why) = ensure_movable(app) {
            args.output.print_if_text(&text::lines([format!("Skipped {id}: {why}.")]))?;
            data.skipped.push(SkippedApp { app: id, why: why.to_string() });
            continue;
        }
        match rebalance(client, app).await {
            Ok(moves) => {
                args.output.print_if_text(&moves.to_text(&id))?;
                data.apps.push(moves);
            }
            Err(error) => {
                outcome = Err(error.context(format!("stopped at {id}")));
                break;
            }
        }
    }
    let found_none = data.apps.is_empty() && data.skipped.is_empty() && outcome.is_ok();
    let text =
        if found_none { "No app has a count or a split, so there is nothing to rebalance.\n" } else { "" };
    outcome.and(args.output.print_result(&data, text))
}

fn has_count_or_split(app: &Stored<WebApp>) -> bool {
    let spec = app.reported_spec();
    let placement = spec.as_ref().and_then(|spec| spec.placement.as_ref());
    placement.is_some_and(|placement| placement.count.is_some() || placement.split.is_some())
}

fn ensure_movable(app: &Stored<WebApp>) -> Result<()> {
    let has_data = app.readable_status()?.decision.as_ref().is_some_and(|decision| decision.moves.has_data);
    let may_leave_data =
        app.reported_spec().and_then(|spec| spec.placement.as_ref()?.move_without_data) == Some(true);
    let (name, readiness) = (app.name_any(), app.readiness());
    ensure!(
        !has_data || may_leave_data,
        "{name} has a PersistentVolumeClaim or a StatefulSet, whose data would not move with it; to move it anyway, \
         set placement.moveWithoutData"
    );
    ensure!(
        readiness.reason != Reason::InvalidSpec.as_ref(),
        "the spec of {name} is invalid: {}",
        readiness.message
    );
    Ok(())
}

async fn rebalance(client: &ApiClient, app: &Stored<WebApp>) -> Result<RebalanceOutput> {
    // The hub does not hand out an id for a rebalance. Any id that differs from the last one will do.
    let request_id = format!("{:08x}", rand::random::<u32>());
    let rebalanced_app = client.send_request(app, Request::Rebalance, &request_id).await?;
    let (previous, current) = (app.staying_clusters()?, rebalanced_app.staying_clusters()?);
    let [gained, lost] =
        [&current - &previous, &previous - &current].map(|clusters| clusters.into_iter().cloned().collect());
    Ok(RebalanceOutput { app: app.id().to_string(), gained, lost })
}

impl RebalanceOutput {
    fn to_text(&self, name: &str) -> String {
        let moves = [("onto", &self.gained), ("off", &self.lost)]
            .into_iter()
            .filter(|(_, clusters)| !clusters.is_empty());
        let moves: Vec<_> =
            moves.map(|(direction, clusters)| format!("{direction} {}", text::list_all(clusters))).collect();
        if moves.is_empty() {
            format!("Rebalanced {name}; it stays on the same clusters.\n")
        } else {
            format!("Rebalancing {name}: {}.\n", moves.join("; "))
        }
    }
}
