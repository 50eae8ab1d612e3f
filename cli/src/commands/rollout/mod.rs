//! `flotilla rollout`: follows and controls an app's rollout.

mod check;
mod control;
mod history;
mod promote;
mod skip;
mod status;
mod undo;
mod undo_forecast;
mod unfreeze;

use anyhow::Result;

use self::control::ControlArgs;
use crate::client::ApiClient;

#[derive(clap::Subcommand)]
pub enum RolloutCommand {
    /// Follow a rollout stage by stage; exits 0 only when the revision is rolled out
    #[command(
        after_help = "Examples:\n  flotilla rollout status shop\n  flotilla rollout status shop --image shop:1.8.2 --timeout 1h"
    )]
    Status(status::RolloutStatusArgs),
    /// List the stored revisions, and what each changed
    #[command(
        after_help = "Examples:\n  flotilla rollout history shop\n  flotilla rollout history shop --revision 4"
    )]
    History(history::HistoryArgs),
    /// Approve the stage that waits for approval, or hurry the revision to every cluster
    #[command(
        after_help = "Examples:\n  flotilla rollout promote shop --revision 4\n  flotilla rollout promote shop --image shop:1.8.3 --full --reason INC-12"
    )]
    Promote(promote::PromoteArgs),
    /// Stop updating further clusters
    #[command(after_help = "Example:\n  flotilla rollout pause shop")]
    Pause(ControlArgs),
    /// Continue a paused rollout
    #[command(after_help = "Example:\n  flotilla rollout resume shop")]
    Resume(ControlArgs),
    /// End the rollout, and return its clusters to the stable revision; the spec stays as it is
    #[command(after_help = "Example:\n  flotilla rollout abort shop")]
    Abort(ControlArgs),
    /// Start a failed or aborted rollout again, from its first stage, or run again a hook that failed or whose outcome is unknown
    #[command(after_help = "Example:\n  flotilla rollout retry shop")]
    Retry(ControlArgs),
    /// Pass one hook or check for the spec's revision; a rollout that had failed starts again
    #[command(
        after_help = "Examples:\n  flotilla rollout skip shop --hook migrate\n  flotilla rollout skip shop --check errors"
    )]
    Skip(skip::SkipArgs),
    /// Let the spec's revision through the freezes of the FleetPolicies; its stages, hooks and checks still apply
    #[command(after_help = "Example:\n  flotilla rollout unfreeze shop --reason 'Fixes the checkout outage'")]
    Unfreeze(unfreeze::UnfreezeArgs),
    /// Run the queries of an app's checks now, and print each cluster's reading; exits 0 only if all are good
    #[command(
        after_help = "Examples:\n  flotilla rollout check shop\n  flotilla rollout check shop -f shop.yaml --cluster fra-1"
    )]
    Check(check::CheckArgs),
    /// Edit the spec back to an earlier revision
    #[command(
        after_help = "Examples:\n  flotilla rollout undo shop --dry-run\n  flotilla rollout undo shop --to 3"
    )]
    Undo(undo::UndoArgs),
    /// Restart the pods, stage by stage
    #[command(after_help = "Example:\n  flotilla rollout restart shop")]
    Restart(ControlArgs),
}

pub async fn run(client: &ApiClient, command: RolloutCommand) -> Result<()> {
    match command {
        RolloutCommand::Status(args) => status::run(client, args).await,
        RolloutCommand::History(args) => history::run(client, args).await,
        RolloutCommand::Promote(args) => promote::run(client, args).await,
        RolloutCommand::Pause(args) => control::pause(client, args).await,
        RolloutCommand::Resume(args) => control::resume(client, args).await,
        RolloutCommand::Abort(args) => control::abort(client, args).await,
        RolloutCommand::Retry(args) => control::retry(client, args).await,
        RolloutCommand::Skip(args) => skip::run(client, args).await,
        RolloutCommand::Unfreeze(args) => unfreeze::run(client, args).await,
        RolloutCommand::Check(args) => check::run(client, args).await,
        RolloutCommand::Undo(args) => undo::run(client, args).await,
        RolloutCommand::Restart(args) => control::restart(client, args).await,
    }
}
