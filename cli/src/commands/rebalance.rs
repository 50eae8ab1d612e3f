//! `flotilla rebalance`: asks the hub to choose an app's clusters again, without preferring the current ones.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use flotilla_crds::Request;
use flotilla_proto::ClusterName;
use serde::Serialize;

use super::app_arg::AppArg;
use crate::{
    app::WebAppExt,
    client::ApiClient,
    view::{output::OutputArg, text},
};

#[derive(clap::Args)]
pub struct RebalanceArgs {
    #[command(flatten)]
    app: AppArg,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct RebalanceOutput<'a> {
    app: String,
    gained: BTreeSet<&'a ClusterName>,
    lost: BTreeSet<&'a ClusterName>,
}

pub async fn run(client: &ApiClient, args: RebalanceArgs) -> Result<()> {
    let name = &args.app.name;
    let app = client.get_observed_app(name).await?;
    let spec = app.reported_spec();
    let placement = spec.as_ref().and_then(|spec| spec.placement.as_ref());
    ensure!(
        placement.is_some_and(|placement| placement.count.is_some() || placement.split.is_some()),
        "{name} has neither placement.count nor placement.split, so it is on every matching cluster already"
    );
    let has_data = app.readable_status()?.decision.as_ref().is_some_and(|decision| decision.moves.has_data);
    ensure!(
        !has_data || placement.is_some_and(|placement| placement.move_without_data == Some(true)),
        "{name} has a PersistentVolumeClaim or a StatefulSet, whose data would not move with it; to move it anyway, \
         set placement.moveWithoutData"
    );

    // The hub does not hand out an id for a rebalance. Any id that differs from the last one will do.
    let request_id = format!("{:08x}", rand::random::<u32>());
    let rebalanced_app = client.send_request(&app, Request::Rebalance, &request_id).await?;

    let previous = app.staying_clusters()?;
    let current = rebalanced_app.staying_clusters()?;
    let (gained, lost) = (&current - &previous, &previous - &current);
    let mut moves = Vec::new();
    for (direction, clusters) in [("onto", &gained), ("off", &lost)] {
        if !clusters.is_empty() {
            moves.push(format!("{direction} {}", text::list_all(clusters)));
        }
    }
    let text = if moves.is_empty() {
        format!("Rebalanced {name}; it stays on the same clusters.\n")
    } else {
        format!("Rebalancing {name}: {}.\n", moves.join("; "))
    };
    args.output.print_result(&RebalanceOutput { app: app.id().to_string(), gained, lost }, &text)
}
