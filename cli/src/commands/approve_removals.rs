//! `flotilla approve-removals`: lets the hub remove an app from the clusters where the removal waits for approval.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use flotilla_crds::{Request, WaitingFor};
use flotilla_planner::format::command;
use flotilla_proto::ClusterName;
use serde::Serialize;

use super::app_arg::AppArg;
use crate::{
    app::WebAppExt,
    client::ApiClient,
    view::{output::OutputArg, text},
};

#[derive(clap::Args)]
pub struct ApproveRemovalsArgs {
    #[command(flatten)]
    app: AppArg,

    /// Approve only if the removals that await approval still have this id, from status.awaiting.approveRemovals
    #[arg(long)]
    id: Option<String>,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct ApproveRemovalsOutput<'a> {
    app: String,
    id: String,
    approved: BTreeSet<&'a ClusterName>,
}

pub async fn run(client: &ApiClient, args: ApproveRemovalsArgs) -> Result<()> {
    let name = &args.app.name;
    let app = client.get_observed_app(name).await?;
    let request_id = app
        .awaited_request_id(Request::ApproveRemovals)
        .with_context(|| format!("no removal of {name} is held"))?;
    ensure!(
        args.id.is_none_or(|expected_id| expected_id == request_id),
        "the held removals of {name} now have the id {request_id}; look again with {}",
        command("status", &app.id())
    );
    let awaiting_groups =
        app.readable_status()?.leaving.iter().filter(|group| group.waiting_for == WaitingFor::Approval);
    let approved: BTreeSet<_> = awaiting_groups.flat_map(|group| &group.clusters).collect();

    client.send_request(&app, Request::ApproveRemovals, &request_id).await?;

    let text = format!("Approved the removal of {name} from {}.\n", text::list_all(&approved));
    let data = ApproveRemovalsOutput { app: app.id().to_string(), id: request_id, approved };
    args.output.print_result(&data, &text)
}
