//! `flotilla rollout unfreeze`: lets one revision through the freezes of the FleetPolicies.

use anyhow::Result;
use flotilla_crds::Request;
use flotilla_proto::MAX_MESSAGE_BYTES;

use super::control::{awaited_id, print_rollout};
use crate::{client::ApiClient, commands::app_arg::AppArg, view::output::OutputArg};

#[derive(clap::Args)]
pub struct UnfreezeArgs {
    #[command(flatten)]
    app: AppArg,

    /// Why the revision cannot wait; it is recorded in an Event
    #[arg(long, value_name = "TEXT", value_parser = parse_reason)]
    reason: String,

    #[command(flatten)]
    output: OutputArg,
}

pub async fn run(client: &ApiClient, args: UnfreezeArgs) -> Result<()> {
    let app = client.get_observed_app(&args.app.name).await?;
    let request_id = awaited_id(&app, Request::Unfreeze, "no revision that a freeze holds")?;
    let value = format!("{request_id}/{}", args.reason);
    let app = client.send_request_with_value(&app, Request::Unfreeze, &request_id, &value).await?;
    print_rollout(args.output, "Unfroze", &app)
}

pub(super) fn parse_reason(text: &str) -> Result<String, String> {
    match text.trim() {
        "" => Err("say why the revision cannot wait".into()),
        reason if reason.len() > MAX_MESSAGE_BYTES => Err(format!("shorten it to {MAX_MESSAGE_BYTES} bytes")),
        reason => Ok(reason.into()),
    }
}
