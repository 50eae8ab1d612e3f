//! `flotilla cluster`: adds, lists, drains and removes member clusters. Each subcommand has a file of its name.

mod approve;
mod cordon;
mod dns_wait;
mod drain;
mod invite;
mod list;
mod orphans;
mod readmit;
mod remove;

use anyhow::Result;
use flotilla_crds::Scheduling;

use crate::client::ApiClient;

#[derive(clap::Subcommand)]
pub enum ClusterCommand {
    /// Register a cluster, and print the command that installs its agent
    #[command(
        after_help = "Examples:\n  flotilla cluster invite fra-1 -l env=prod -l region=eu\n  flotilla cluster invite --open --uses 50 -l tier=edge"
    )]
    Invite(invite::InviteArgs),
    /// Approve clusters that joined with an open token
    #[command(after_help = "Example:\n  flotilla cluster approve edge-1 edge-2")]
    Approve(approve::ApproveArgs),
    /// Readmit a cluster that is missing after a restore; the hub's FormerMember Event gives the full command
    #[command(after_help = "Example:\n  kubectl events -n flotilla-system --for lease/flotilla-hub")]
    Readmit(readmit::ReadmitArgs),
    /// List the member clusters
    #[command(after_help = "Examples:\n  flotilla cluster list\n  flotilla cluster list -l env=prod -o json")]
    List(list::ListArgs),
    /// Stop placing new apps on clusters
    #[command(after_help = "Example:\n  flotilla cluster cordon fra-1")]
    Cordon(cordon::CordonArgs),
    /// Allow new apps on clusters again, and cancel their drain
    #[command(after_help = "Example:\n  flotilla cluster uncordon fra-1")]
    Uncordon(cordon::CordonArgs),
    /// Move a cluster's apps elsewhere; each copy is removed once its replacement is Ready
    #[command(
        after_help = "Examples:\n  flotilla cluster drain fra-1 --wait\n  flotilla cluster drain fra-1 --all-apps"
    )]
    Drain(drain::DrainArgs),
    /// List, or delete, the copies that no WebApp asks for
    #[command(
        after_help = "Examples:\n  flotilla cluster orphans\n  flotilla cluster orphans fra-1 --app team/shop --delete"
    )]
    Orphans(orphans::OrphansArgs),
    /// Take a cluster out of the fleet; its apps keep running
    #[command(
        after_help = "Example:\n  flotilla cluster drain fra-1 --all-apps --wait && flotilla cluster remove fra-1"
    )]
    Remove(remove::RemoveArgs),
}

pub async fn run(client: &ApiClient, command: ClusterCommand) -> Result<()> {
    match command {
        ClusterCommand::Invite(args) => invite::run(client, args).await,
        ClusterCommand::Approve(args) => approve::run(client, args).await,
        ClusterCommand::Readmit(args) => readmit::run(client, args).await,
        ClusterCommand::List(args) => list::run(client, args).await,
        ClusterCommand::Cordon(args) => cordon::run(client, args, Scheduling::Cordoned).await,
        ClusterCommand::Uncordon(args) => cordon::run(client, args, Scheduling::Open).await,
        ClusterCommand::Drain(args) => drain::run(client, args).await,
        ClusterCommand::Orphans(args) => orphans::run(client, args).await,
        ClusterCommand::Remove(args) => remove::run(client, args).await,
    }
}
