//! `flotilla cluster`: a member cluster's life.

mod invite;
mod list;

use flotilla_crds::{MemberCluster, Stored};
use flotilla_proto::ClusterName;
use kube::{Api, api::DeleteParams};

use crate::{connect::Session, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register a cluster, and make a single-use token for its agent
    #[command(after_help = "Example:\n  flotilla cluster invite fra-1 -l env=prod -l region=eu")]
    Invite(invite::Options),
    /// List the member clusters
    List(list::Options),
    /// Take a cluster out of the fleet; its apps keep running
    Remove {
        /// The cluster's name
        name: ClusterName,
    },
}

pub async fn run(session: &Session, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Invite(options) => invite::run(session, options).await,
        Command::List(options) => list::run(session, &options).await,
        Command::Remove { name } => remove(session, &name).await,
    }
}

fn members(session: &Session) -> Api<Stored<MemberCluster>> {
    Api::all(session.client.clone())
}

async fn remove(session: &Session, name: &ClusterName) -> anyhow::Result<()> {
    session
        .call(&format!("remove {name}"), members(session).delete(name.as_str(), &DeleteParams::default()))
        .await?;
    output::print(&format!(
        "Removed {name} from the fleet. Its apps keep running, and its agent repairs them until it is uninstalled.\n"
    ))
}
