//! `flotilla cluster cordon` and `uncordon`: set `spec.scheduling` on MemberClusters.

use anyhow::Result;
use flotilla_crds::Scheduling;
use flotilla_proto::ClusterName;
use serde::Serialize;

use crate::{client::ApiClient, view::output::OutputArg};

#[derive(clap::Args)]
pub struct CordonArgs {
    /// The clusters' names
    #[arg(required = true)]
    names: Vec<ClusterName>,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct CordonOutput {
    clusters: Vec<ClusterScheduling>,
}

#[derive(Serialize)]
struct ClusterScheduling {
    name: ClusterName,
    scheduling: Scheduling,
}

pub async fn run(client: &ApiClient, args: CordonArgs, scheduling: Scheduling) -> Result<()> {
    client.ensure_clusters_exist(&args.names).await?;
    let mut clusters = Vec::new();
    for name in args.names {
        client.set_scheduling(&name, scheduling, false).await?;
        let text = if scheduling == Scheduling::Open {
            format!(
                "{name} takes apps again. An app that runs on every matching cluster, or is split across them, returns \
                 now. One with a `count` that is met elsewhere returns on `flotilla rebalance APP`, or by itself if its \
                 `prefer` ranks {name} higher.\n"
            )
        } else {
            format!("{name} takes no new app, and keeps those that it has.\n")
        };
        args.output.print_if_text(&text)?;
        clusters.push(ClusterScheduling { name, scheduling });
    }
    args.output.print_result(&CordonOutput { clusters }, "")
}
