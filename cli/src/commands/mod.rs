//! The commands. Each has a file or folder of its name, with an `Args` struct for its flags, an `Output` struct for
//! what `-o json` prints, and a `run` function.
//!
//! To add a command, add its file, a variant of [`TopLevelCommand`] and an arm in [`Cli::run`]. Then run
//! `cargo dev generate` to update docs/reference/commands.md, which fails unless the help has an example and the command
//! takes `-o`. `approve_removals.rs` is a short example.

mod accept;
mod app_arg;
mod approve_removals;
mod backup;
mod ca;
mod cluster;
mod cluster_choice;
mod completion;
mod crds;
mod dashboard;
mod doctor;
mod exec;
mod explain;
mod hold;
mod import;
mod inventory;
mod listing;
mod logs;
mod plan;
mod pod_choice;
mod port_forward;
mod rebalance;
mod render;
mod restore;
mod rollout;
mod status;

use std::{ffi::OsString, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, error::ErrorKind};

use crate::{
    client::ConnectionArgs,
    view::{
        pods::{EventRow, PodRow},
        text,
    },
};

/// Runs web apps on a fleet of Kubernetes clusters.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(flatten)]
    connection: ConnectionArgs,

    #[command(subcommand)]
    command: TopLevelCommand,
}

#[derive(clap::Subcommand)]
enum TopLevelCommand {
    /// Print the CustomResourceDefinitions
    #[command(after_help = "Example:\n  flotilla crds | kubectl apply -f -")]
    Crds(crds::CrdsArgs),
    /// Invite, list, drain and remove member clusters
    #[command(subcommand)]
    Cluster(cluster::ClusterCommand),
    /// Show the status of apps on each cluster, and their problems grouped by cause
    #[command(after_help = "Examples:\n  flotilla status -A\n  flotilla status shop -n team --watch")]
    Status(status::StatusArgs),
    /// List every copy on the members, with the image that it runs and why that differs from the spec
    #[command(
        after_help = "Examples:\n  flotilla inventory -A --image shop:1.8\n  flotilla inventory -A --cluster fra-1 -o json"
    )]
    Inventory(inventory::InventoryArgs),
    /// List an app's pods on its clusters
    #[command(after_help = "Examples:\n  flotilla pods shop\n  flotilla pods shop -l region=eu -o json")]
    Pods(listing::ListingArgs),
    /// List the Events of an app's objects and pods on its clusters
    #[command(after_help = "Examples:\n  flotilla events shop\n  flotilla events shop --cluster fra-1")]
    Events(listing::ListingArgs),
    /// Print the logs of an app's pods on its clusters
    #[command(
        after_help = "Examples:\n  flotilla logs shop -f\n  flotilla logs shop --cluster fra-1 --previous\n  flotilla logs shop -l region=eu --process mailer --since 10m"
    )]
    Logs(logs::LogsArgs),
    /// Run a command in one of an app's pods, and exit with its code
    #[command(
        after_help = "Examples:\n  flotilla exec shop --cluster fra-1 -it -- sh\n  flotilla exec shop --cluster fra-1 --process mailer -- env"
    )]
    Exec(exec::ExecArgs),
    /// Forward local ports to one of an app's pods
    #[command(
        after_help = "Examples:\n  flotilla port-forward shop --cluster fra-1 8080\n  flotilla port-forward shop --cluster fra-1 9000:8080 :9090"
    )]
    PortForward(port_forward::PortForwardArgs),
    /// Preview a change to WebApps or MemberClusters; exits 0 for no change, 1 for changes and 2 for an error
    #[command(
        after_help = "Examples:\n  flotilla plan -f shop.yaml\n  kustomize build prod | flotilla plan -f - -o json"
    )]
    Plan(plan::PlanArgs),
    /// Say why an app is, or is not, on each cluster
    #[command(after_help = "Examples:\n  flotilla explain shop\n  flotilla explain shop --cluster fra-1")]
    Explain(explain::ExplainArgs),
    /// Follow and control an app's rollout
    #[command(subcommand)]
    Rollout(rollout::RolloutCommand),
    /// Defer updates, repair and removal of an app on some clusters
    #[command(
        after_help = "Examples:\n  flotilla hold shop --cluster fra-1 --for 2h --reason INC-12\n  flotilla hold shop -l region=eu --for 30m\n  flotilla hold shop --cluster fra-1 --release"
    )]
    Hold(hold::HoldArgs),
    /// Approve an app's held removals from clusters
    #[command(after_help = "Example:\n  flotilla approve-removals shop")]
    ApproveRemovals(approve_removals::ApproveRemovalsArgs),
    /// Choose an app's clusters again: to use new clusters, or to move back after a failover, a drain or a spill
    #[command(after_help = "Examples:\n  flotilla rebalance shop\n  flotilla rebalance --all -A")]
    Rebalance(rebalance::RebalanceArgs),
    /// Print the Kubernetes objects that an app would have on one cluster
    #[command(
        after_help = "Examples:\n  flotilla render shop --cluster fra-1\n  flotilla render -f shop.yaml --cluster fra-1 -l region=eu"
    )]
    Render(render::RenderArgs),
    /// Print WebApps for existing manifests or a running Deployment
    #[command(
        after_help = "Examples:\n  helm template shop ./chart | flotilla import -f - --strict --secrets secrets.yaml\n  flotilla import deployment/shop --context fra-1"
    )]
    Import(import::ImportArgs),
    /// Write everything that a new hub needs, including the fleet's keys, to one private file
    #[command(
        after_help = "Examples:\n  flotilla backup -f fleet.backup\n  flotilla backup -f - | age -r \"$RECIPIENT\" > fleet.backup.age"
    )]
    Backup(backup::BackupArgs),
    /// Restore a backup to a new management cluster; it is safe to run again
    #[command(
        after_help = "Examples:\n  flotilla restore -f fleet.backup --plan\n  flotilla restore -f fleet.backup"
    )]
    Restore(restore::RestoreArgs),
    /// Show what a hub that is behind its fleet would change, and let it take over
    #[command(after_help = "Examples:\n  flotilla accept --all --plan\n  flotilla accept shop")]
    Accept(accept::AcceptArgs),
    /// Manage the fleet's certificate authority
    #[command(subcommand)]
    Ca(ca::CaCommand),
    /// Check the hub, its clusters and its apps, and say what to do about each problem
    #[command(after_help = "Example:\n  flotilla doctor")]
    Doctor(doctor::DoctorArgs),
    /// Serve a read-only view of the fleet to your browser
    #[command(after_help = "Examples:\n  flotilla dashboard\n  flotilla dashboard -n team --no-browser")]
    Dashboard(dashboard::DashboardArgs),
    /// Print a shell's completion script
    #[command(
        after_help = "Examples:\n  source <(flotilla completion bash)\n  flotilla completion fish | source"
    )]
    Completion(completion::CompletionArgs),
}

impl Cli {
    /// Parses the command line. An app given as `NAMESPACE/NAME` sets the command's namespace, as `-n` would.
    pub fn from_args(args: impl IntoIterator<Item: Into<OsString> + Clone>) -> Result<Self, clap::Error> {
        let matches = Self::command().try_get_matches_from(args)?;
        let mut cli = Self::from_arg_matches(&matches)?;
        // The cluster commands cover all namespaces and ignore -n, so `cluster orphans --app` cannot conflict with it.
        if matches!(cli.command, TopLevelCommand::Cluster(_)) {
            return Ok(cli);
        }
        let Some(app_namespace) = app_arg::find_namespace(&matches) else { return Ok(cli) };
        if let Some(flag_namespace) = &cli.connection.namespace
            && *flag_namespace != app_namespace
        {
            let message = format!(
                "the app is given in the namespace {app_namespace}, but -n says {}; leave one of them out\n",
                text::sanitize(flag_namespace)
            );
            return Err(clap::Error::raw(ErrorKind::ArgumentConflict, message));
        }
        cli.connection.namespace = Some(app_namespace);
        Ok(cli)
    }

    pub async fn run(self) -> Result<ExitCode> {
        let Self { connection, command } = self;
        match command {
            TopLevelCommand::Accept(args) => accept::run(&connection.connect().await?, args).await?,
            TopLevelCommand::ApproveRemovals(args) => {
                approve_removals::run(&connection.connect().await?, args).await?
            }
            TopLevelCommand::Backup(args) => backup::run(&connection.connect().await?, args).await?,
            TopLevelCommand::Ca(command) => ca::run(&connection.connect().await?, command).await?,
            TopLevelCommand::Cluster(command) => cluster::run(&connection.connect().await?, command).await?,
            TopLevelCommand::Doctor(args) => doctor::run(&connection.connect().await?, args).await?,
            TopLevelCommand::Events(args) => {
                listing::run::<EventRow>(&connection.connect().await?, args).await?
            }
            TopLevelCommand::Exec(args) => return exec::run(&connection.connect().await?, args).await,
            TopLevelCommand::Explain(args) => explain::run(&connection.connect().await?, args).await?,
            TopLevelCommand::Hold(args) => hold::run(&connection.connect().await?, args).await?,
            TopLevelCommand::Inventory(args) => inventory::run(&connection.connect().await?, args).await?,
            TopLevelCommand::Logs(args) => logs::run(&connection.connect().await?, args).await?,
            TopLevelCommand::Pods(args) => listing::run::<PodRow>(&connection.connect().await?, args).await?,
            TopLevelCommand::PortForward(args) => {
                port_forward::run(&connection.connect().await?, args).await?
            }
            TopLevelCommand::Rebalance(args) => rebalance::run(&connection.connect().await?, args).await?,
            TopLevelCommand::Rollout(command) => rollout::run(&connection.connect().await?, command).await?,
            TopLevelCommand::Status(args) => status::run(&connection.connect().await?, args).await?,

            // These check their input before they connect, and some may not need to connect at all.
            TopLevelCommand::Dashboard(args) => dashboard::run(connection, args).await?,
            TopLevelCommand::Import(args) => import::run(connection, args).await?,
            TopLevelCommand::Plan(args) => return Ok(plan::run(connection, args).await),
            TopLevelCommand::Render(args) => render::run(connection, args).await?,
            TopLevelCommand::Restore(args) => restore::run(connection, args).await?,

            // These never connect.
            TopLevelCommand::Completion(args) => completion::run(Self::command(), args)?,
            TopLevelCommand::Crds(args) => crds::run(args)?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed_namespace(args: &str) -> Result<Option<String>, String> {
        let cli = Cli::from_args(format!("flotilla {args}").split(' ')).map_err(|error| error.to_string())?;
        Ok(cli.connection.namespace)
    }

    #[test]
    fn the_flags_of_every_command_are_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_command_about_an_app_takes_its_namespace_from_the_name() {
        let rollout_commands = [
            "status",
            "history",
            "promote",
            "pause",
            "resume",
            "abort",
            "retry",
            "undo",
            "restart",
            "check",
            "skip --hook a",
        ]
        .map(|verb| format!("rollout {verb}"));
        let other_commands = [
            "status",
            "explain",
            "pods",
            "events",
            "logs",
            "accept",
            "approve-removals",
            "rebalance",
            "render --cluster a",
            "hold --cluster a --release",
        ];
        for command in rollout_commands.iter().map(String::as_str).chain(other_commands) {
            for app in ["team/shop", "team/shop -n team", "webapp/shop -n team"] {
                assert_eq!(
                    parsed_namespace(&format!("{command} {app}")),
                    Ok(Some("team".into())),
                    "{command}"
                );
            }
            assert_eq!(parsed_namespace(&format!("{command} webapp/shop")), Ok(None));
            let conflict = parsed_namespace(&format!("-n other {command} team/shop")).unwrap_err();
            assert!(conflict.contains("in the namespace team, but -n says other"), "{conflict}");
        }
        for app in ["team/", "/shop", "team/shop/1"] {
            assert!(parsed_namespace(&format!("status {app}")).unwrap_err().contains("as in team/shop"));
        }
    }
}
