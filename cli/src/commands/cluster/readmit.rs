//! `flotilla cluster readmit`: recreates the MemberCluster of an agent that has joined before. It needs no access to
//! the agent's cluster.

use anyhow::Result;
use flotilla_crds::{Identity, blocks::StringMap};
use flotilla_proto::{ClusterName, Digest, label};
use kube::api::Patch;
use serde::Serialize;
use serde_json::json;

use crate::{
    client::{ApiClient, patch_params},
    view::output::OutputArg,
};

#[derive(clap::Args)]
pub struct ReadmitArgs {
    /// The cluster's name
    name: ClusterName,

    /// The fingerprint of its agent's key
    #[arg(long)]
    key: Digest,

    /// The UID of its kube-system namespace
    #[arg(long, value_name = "UID")]
    cluster_uid: String,

    /// Labels for its MemberCluster
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label::parse)]
    labels: Vec<(String, String)>,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct ReadmitOutput {
    cluster: ClusterName,
}

pub async fn run(client: &ApiClient, args: ReadmitArgs) -> Result<()> {
    let ReadmitArgs { name, key, cluster_uid, labels, output } = args;
    // A typed MemberCluster would also apply the spec's defaults, and so overwrite the fields of an existing one.
    let patch = Patch::Apply(json!({
        "apiVersion": "flotilla.dev/v1alpha1",
        "kind": "MemberCluster",
        "metadata": {"name": name, "labels": StringMap::from_iter(labels)},
        "spec": {"identity": Identity { key, cluster_uid }},
    }));
    let api = client.clusters_api();
    client
        .call(&format!("readmit {name}"), api.patch(name.as_str(), &patch_params().force(), &patch))
        .await?;
    let text = format!("Readmitted {name}. Its apps are orphans until a placement matches its labels.\n");
    output.print_result(&ReadmitOutput { cluster: name }, &text)
}
