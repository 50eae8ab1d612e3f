//! The short `flotilla rollout` subcommands. `abort` and `retry` send the hub a request. `pause`, `resume`
//! and `restart` patch the spec. Each waits for the hub, and then prints the rollout's new state.

use anyhow::{Context, Result};
use flotilla_crds::{HookRow, HookState, Request, RolloutStatus, Stored, WebApp};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use crate::{
    app::WebAppExt,
    client::ApiClient,
    commands::app_arg::AppArg,
    view::{output::OutputArg, terminal, text},
};

#[derive(clap::Args)]
pub struct ControlArgs {
    #[command(flatten)]
    app: AppArg,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
pub(super) struct ControlOutput<'a> {
    app: String,
    paused: bool,
    rollout: Option<&'a RolloutStatus>,
}

pub async fn abort(client: &ApiClient, args: ControlArgs) -> Result<()> {
    let app = client.get_observed_app(&args.app.name).await?;
    let app = client
        .send_request(&app, Request::Abort, &awaited_id(&app, Request::Abort, "no rollout to abort")?)
        .await?;
    print_rollout(args.output, "Aborted", &app)
}

pub async fn retry(client: &ApiClient, args: ControlArgs) -> Result<()> {
    let app = client.get_observed_app(&args.app.name).await?;
    let request_id = awaited_id(&app, Request::Retry, "no failed rollout or hook")?;
    warn_of_hooks_that_may_run(&app, "the retry can run it a second time, even alongside the first", |row| {
        row.state == HookState::Unknown
    });
    let app = client.send_request(&app, Request::Retry, &request_id).await?;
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

pub(super) fn awaited_id(app: &Stored<WebApp>, request: Request, what_is_missing: &str) -> Result<String> {
    app.awaited_request_id(request)
        .with_context(|| format!("{} has {what_is_missing}: {}", app.id().name, rollout_message(app)))
}

pub(super) fn warn_of_hooks_that_may_run(
    app: &Stored<WebApp>,
    consequence: &str,
    is_affected: impl Fn(&HookRow) -> bool,
) {
    for row in app.rollout().iter().flat_map(|rollout| &rollout.hooks).filter(|row| is_affected(row)) {
        let place = row.cluster.as_ref().map(|cluster| format!(" on {cluster}")).unwrap_or_default();
        terminal::warn(&format!("the hook {} may still be running{place}; {consequence}", row.name));
    }
}

/// Merges `spec_patch` into the spec, and returns the app once the hub has observed the change.
async fn patch_spec(client: &ApiClient, name: &str, spec_patch: Value) -> Result<Stored<WebApp>> {
    let app = client.get_app(name).await?;
    client.patch_app(&app.id(), &json!({"spec": spec_patch})).await?;
    client.wait_until_edit_observed(name).await
}

/// Prints what was done, starting with `verb`, and the state that the rollout is now in.
pub(super) fn print_rollout(output: OutputArg, verb: &str, app: &Stored<WebApp>) -> Result<()> {
    let line = format!("{verb} {}: {}.", app.id().name, rollout_message(app));
    output.print_result(&ControlOutput::of(app)?, &text::lines([line]))
}

impl<'a> ControlOutput<'a> {
    pub fn of(app: &'a Stored<WebApp>) -> Result<Self> {
        let rollout_spec = app.spec.as_ref().ok().and_then(|spec| spec.rollout.as_ref());
        Ok(Self {
            app: app.id().to_string(),
            paused: rollout_spec.is_some_and(|rollout| rollout.paused == Some(true)),
            rollout: app.readable_status()?.rollout.as_ref(),
        })
    }
}

pub(super) fn rollout_message(app: &Stored<WebApp>) -> &str {
    app.rollout().map_or("it has no revision yet", |rollout| &rollout.message)
}
