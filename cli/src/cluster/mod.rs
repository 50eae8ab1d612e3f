//! `flotilla cluster`: a member cluster's life.

mod invite;
mod list;

use flotilla_crds::{MemberCluster, Stored};
use flotilla_proto::ClusterName;
use kube::{
    Api,
    api::{DeleteParams, Patch},
};

use crate::{
    connect::{Session, patch_params},
    output,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Register a cluster, and print the command that installs its agent
    #[command(
        after_help = "Examples:\n  flotilla cluster invite fra-1 -l env=prod -l region=eu\n  flotilla cluster invite --open --uses 50 -l tier=edge"
    )]
    Invite(invite::Options),
    /// Let in clusters that joined with an open token
    #[command(after_help = "Example:\n  flotilla cluster approve edge-1 edge-2")]
    Approve {
        /// The clusters' names
        #[arg(required = true)]
        names: Vec<ClusterName>,
    },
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
        Command::Approve { names } => approve(session, &names).await,
        Command::List(options) => list::run(session, &options).await,
        Command::Remove { name } => remove(session, &name).await,
    }
}

pub fn members(session: &Session) -> Api<Stored<MemberCluster>> {
    Api::all(session.client.clone())
}

async fn approve(session: &Session, names: &[ClusterName]) -> anyhow::Result<()> {
    let patch = Patch::Merge(serde_json::json!({"spec": {"approved": true}}));
    for name in names {
        let member = session
            .call(&format!("approve {name}"), members(session).patch(name.as_str(), &patch_params(), &patch))
            .await?;
        let identity = member.spec.ok().and_then(|spec| spec.identity);
        let which = identity.map_or("no agent has enrolled yet".into(), |identity| {
            format!("its agent's key is {}", identity.key)
        });
        output::print(&format!("Approved {name}; {which}.\n"))?;
    }
    Ok(())
}

async fn remove(session: &Session, name: &ClusterName) -> anyhow::Result<()> {
    session
        .call(&format!("remove {name}"), members(session).delete(name.as_str(), &DeleteParams::default()))
        .await?;
    output::print(&format!(
        "Removed {name} from the fleet. Its apps keep running, and its agent repairs them until it is uninstalled.\n"
    ))
}
