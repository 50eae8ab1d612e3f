//! `flotilla rollout promote`: approves the stage that waits, or with `--full` takes a revision past all stages.
//!
//! The id in the request is good only for the revision and the stage that were read here, so what is printed is what
//! the hub approves.

use anyhow::{Context, Result, anyhow, ensure};
use flotilla_crds::{Request, Stored, WebApp, condition::Reason};
use flotilla_planner::format::{command, promote_command};
use serde::Serialize;

use super::{
    control::{ControlOutput, awaited_id, rollout_message},
    unfreeze::parse_reason,
};
use crate::{
    app::WebAppExt,
    client::ApiClient,
    commands::app_arg::AppArg,
    view::{output::OutputArg, terminal, text},
};

#[derive(clap::Args)]
pub struct PromoteArgs {
    #[command(flatten)]
    app: AppArg,
    /// Approve only this revision; fails if another waits
    #[arg(long, value_name = "N")]
    revision: Option<i64>,
    /// Approve only if spec.image is this
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// Take the revision past all stages, soaks and update windows; hooks, checks, freezes, holds and rollback still apply
    #[arg(long, requires = "reason")]
    full: bool,
    /// With --full: why the revision cannot wait; it is recorded in the history
    #[arg(long, value_name = "TEXT", requires = "full", value_parser = parse_reason)]
    reason: Option<String>,
    /// Do not ask first; a terminal is asked unless --revision or --image is given
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct PromoteOutput<'a> {
    #[serde(flatten)]
    state: ControlOutput<'a>,
    approved: AwaitedPromotion,
}

/// What a promotion would approve.
#[derive(Serialize)]
struct AwaitedPromotion {
    revision: i64,
    image: String,
    /// `None` with `--full`.
    stage: Option<String>,
}

impl AwaitedPromotion {
    fn of(app: &Stored<WebApp>, is_full: bool) -> Result<Self> {
        let spec = app.spec.as_ref().map_err(|error| anyhow!("cannot read {error}"))?;
        let readiness = app.readiness();
        ensure!(
            readiness.reason != Reason::InvalidSpec.as_ref(),
            "mend the spec first: {}",
            readiness.message
        );
        let rollout = app.rollout().context("the app has no revision yet")?;
        Ok(Self {
            revision: rollout.revision,
            image: spec.image.clone(),
            stage: rollout.stage.clone().filter(|_| !is_full),
        })
    }

    fn describe(&self, name: &str) -> String {
        let target =
            self.stage.as_ref().map_or("every cluster at once".into(), |stage| format!("the stage {stage}"));
        format!("revision {} of {name} ({}) to {target}", self.revision, self.image)
    }
}

pub async fn run(client: &ApiClient, args: PromoteArgs) -> Result<()> {
    let name = &args.app.name;
    let app = client.get_observed_app(name).await?;
    let (request, missing) = match args.full {
        true => (Request::PromoteFull, "no rollout that --full would hurry"),
        false => (Request::Promote, "no stage that waits for approval"),
    };
    let request_id = awaited_id(&app, request, missing)?;
    let candidate = AwaitedPromotion::of(&app, args.full)?;
    let description = candidate.describe(name);
    ensure!(
        args.revision.is_none_or(|revision| revision == candidate.revision)
            && args.image.as_ref().is_none_or(|image| *image == candidate.image),
        "nothing was promoted, because what waits is {description}; review it with {}, and approve it with {}",
        command("rollout history", &app.id()),
        promote_command(&app.id(), candidate.revision)
    );
    if !args.yes && args.revision.is_none() && args.image.is_none() && terminal::is_interactive() {
        ensure!(terminal::confirm(&format!("Promote {description}?"))?, "nothing was promoted");
    }
    let value = args.reason.map_or(request_id.clone(), |reason| format!("{request_id}/{reason}"));
    let app = client.send_request_with_value(&app, request, &request_id, &value).await?;
    let text = text::lines([format!("Promoted {description}."), format!("Now {}.", rollout_message(&app))]);
    args.output.print_result(&PromoteOutput { state: ControlOutput::of(&app)?, approved: candidate }, &text)
}
