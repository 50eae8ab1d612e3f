//! `flotilla cluster remove`: deletes a MemberCluster. The apps on that cluster keep running.

use anyhow::Result;
use flotilla_proto::ClusterName;
use kube::api::DeleteParams;
use serde::Serialize;

use crate::{client::ApiClient, view::output::OutputArg};

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// The cluster's name
    name: ClusterName,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct RemoveOutput {
    cluster: ClusterName,
}

pub async fn run(client: &ApiClient, args: RemoveArgs) -> Result<()> {
    let RemoveArgs { name, output } = args;
    let api = client.clusters_api();
    client.call(&format!("remove {name}"), api.delete(name.as_str(), &DeleteParams::default())).await?;
    let text = format!(
        "Removed {name} from the fleet. Any apps there keep running, and its agent repairs them until it is \
         uninstalled.\n"
    );
    output.print_result(&RemoveOutput { cluster: name }, &text)
}
