//! The short `flotilla rollout` subcommands. `promote`, `abort` and `retry` send the hub a request. `pause`, `resume`
//! and `restart` patch the spec. Each waits for the hub, and then prints the rollout's new state.

use anyhow::{Result, bail};
use flotilla_crds::{Request, RolloutStatus, Stored, WebApp};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    app::WebAppExt,
    client::ApiClient,
    commands::app_arg::AppArg,
    view::{output::OutputArg, text},
};

#[derive(clap::Args)]
pub struct ControlArgs {
    #[command(flatten)]
    app: AppArg,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct ControlOutput<'a> {
    app: String,
    paused: bool,
    rollout: Option<&'a RolloutStatus>,
}

pub async fn promote(client: &ApiClient, args: ControlArgs) -> Result<()> {
    let app =
        send_request(client, &args.app.name, Request::Promote, "no stage that waits for approval").await?;
    print_rollout(args.output, "Promoted", &app)
}

pub async fn abort(client: &ApiClient, args: ControlArgs) -> Result<()> {
    let app = send_request(client, &args.app.name, Request::Abort, "no rollout to abort").await?;
    print_rollout(args.output, "Aborted", &app)
}

pub async fn retry(client: &ApiClient, args: ControlArgs) -> Result<()> {
    let app = send_request(client, &args.app.name, Request::Retry, "no failed rollout").await?;
    print_rollout(args.output, "Retrying", &app)
}

pub async fn pause(client: &ApiClient, args: ControlArgs) -> Result<()> {
    let app = patch_spec(client, &args.app.name, json!({"rollout": {"paused": true}})).await?;
    print_rollout(args.output, "Paused", &app)
}

pub async fn resume(client: &ApiClient, args: ControlArgs) -> Result<()> {
    let app = patch_spec(client, &args.app.name, json!({"rollout": {"paused": null}})).await?;
    print_rollout(args.output, "Resumed", &app)
}

pub async fn restart(client: &ApiClient, args: ControlArgs) -> Result<()> {
    let now = format!("{:.3}", Timestamp::now());
    let app = patch_spec(client, &args.app.name, json!({"restartedAt": now})).await?;
    print_rollout(args.output, "Restarting", &app)
}

/// Sends a request, and returns the app once the hub has handled it. If the hub is not waiting for such a request, the
/// error says that the app has `what_is_missing`.
async fn send_request(
    client: &ApiClient,
    name: &str,
    request: Request,
    what_is_missing: &str,
) -> Result<Stored<WebApp>> {
    let app = client.get_observed_app(name).await?;
    let Some(request_id) = app.awaited_request_id(request) else {
        bail!("{name} has {what_is_missing}: {}", rollout_message(&app));
    };
    client.send_request(&app, request, &request_id).await
}

/// Merges `spec_patch` into the spec, and returns the app once the hub has observed the change.
async fn patch_spec(client: &ApiClient, name: &str, spec_patch: Value) -> Result<Stored<WebApp>> {
    let app = client.get_app(name).await?;
    client.patch_app(&app.id(), &json!({"spec": spec_patch})).await?;
    client.wait_until_edit_observed(name).await
}

/// Prints what was done, starting with `verb`, and the state that the rollout is now in.
pub(super) fn print_rollout(output: OutputArg, verb: &str, app: &Stored<WebApp>) -> Result<()> {
    let id = app.id();
    let rollout_spec = app.spec.as_ref().ok().and_then(|spec| spec.rollout.as_ref());
    let data = ControlOutput {
        app: id.to_string(),
        paused: rollout_spec.is_some_and(|rollout| rollout.paused == Some(true)),
        rollout: app.readable_status()?.rollout.as_ref(),
    };
    output.print_result(&data, &text::lines([format!("{verb} {}: {}.", id.name, rollout_message(app))]))
}

fn rollout_message(app: &Stored<WebApp>) -> &str {
    let rollout = app.status.as_ref().ok().and_then(|status| status.rollout.as_ref());
    rollout.map_or("it has no revision yet", |rollout| &rollout.message)
}
