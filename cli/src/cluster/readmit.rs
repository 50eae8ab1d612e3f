//! `flotilla cluster readmit`: gives a name back to an agent that has joined before, with no visit to its cluster.

use anyhow::Result;
use flotilla_crds::Identity;
use flotilla_proto::{ClusterName, Digest, label};
use kube::api::Patch;
use serde_json::json;

use crate::{
    connect::{Session, patch_params},
    output::{self, Format},
};

#[derive(clap::Args)]
pub struct Options {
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

    /// Print data rather than text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(
    session: &Session,
    Options { name, key, cluster_uid, labels, output }: Options,
) -> Result<()> {
    let labels: flotilla_crds::blocks::StringMap = labels.into_iter().collect();
    let member = json!({
        "apiVersion": "flotilla.dev/v1alpha1", "kind": "MemberCluster",
        "metadata": {"name": name, "labels": labels}, "spec": {"identity": Identity { key, cluster_uid }},
    });
    let (members, params, patch) = (super::members(session), patch_params().force(), Patch::Apply(member));
    session.call(&format!("readmit {name}"), members.patch(name.as_str(), &params, &patch)).await?;
    output::report(
        output,
        &json!({"cluster": name}),
        &format!("Readmitted {name}. Its apps are orphans until a placement matches its labels.\n"),
    )
}
