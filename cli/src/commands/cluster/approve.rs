//! `flotilla cluster approve`: admits clusters that joined with an open token, by setting `spec.approved`.

use anyhow::Result;
use flotilla_proto::{ClusterName, Digest};
use serde::Serialize;
use serde_json::json;

use crate::{client::ApiClient, view::output::OutputArg};

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// The clusters' names
    #[arg(required = true)]
    names: Vec<ClusterName>,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct ApproveOutput {
    clusters: Vec<ApprovedCluster>,
}

#[derive(Serialize)]
struct ApprovedCluster {
    name: ClusterName,
    /// The fingerprint of its agent's key, if an agent has enrolled.
    key: Option<Digest>,
}

pub async fn run(client: &ApiClient, args: ApproveArgs) -> Result<()> {
    client.ensure_clusters_exist(&args.names).await?;
    let mut clusters = Vec::new();
    for name in args.names {
        let member =
            client.patch_cluster("approve", name.as_str(), json!({"spec": {"approved": true}})).await?;
        let key = member.identity().map(|identity| identity.key);
        args.output.print_if_text(&match key {
            Some(key) => format!("Approved {name}; its agent's key is {key}.\n"),
            None => format!("Approved {name}; no agent has enrolled yet.\n"),
        })?;
        clusters.push(ApprovedCluster { name, key });
    }
    args.output.print_result(&ApproveOutput { clusters }, "")
}
