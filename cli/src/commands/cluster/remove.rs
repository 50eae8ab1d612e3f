//! `flotilla cluster remove`: deletes a MemberCluster. The apps on that cluster keep running.

use anyhow::Result;
use flotilla_planner::format::short_list;
use flotilla_proto::ClusterName;
use kube::api::DeleteParams;
use serde::Serialize;

use super::dns_wait::DnsWait;
use crate::{
    app::WebAppExt,
    client::ApiClient,
    view::{output::OutputArg, terminal, text},
};

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// The cluster's name
    name: ClusterName,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RemoveOutput {
    cluster: ClusterName,
    /// The apps whose clients DNS may still lead to the cluster, as `NAMESPACE/NAME`.
    in_dns: Vec<String>,
}

pub async fn run(client: &ApiClient, args: RemoveArgs) -> Result<()> {
    let RemoveArgs { name, output } = args;
    let api = client.clusters_api();
    client.call(&format!("remove {name}"), api.delete(name.as_str(), &DeleteParams::default())).await?;
    let in_dns = apps_in_dns(client, &name).await.unwrap_or_else(|error| {
        terminal::warn(&format!("DNS may still lead to {name}: {error:#}"));
        Vec::new()
    });
    let mut text = format!(
        "Removed {name} from the fleet. Any apps there keep running, and its agent repairs them until it is \
         uninstalled.\n"
    );
    if !in_dns.is_empty() {
        text += &text::lines([format!(
            "DNS may still lead clients of {} there. Keep the cluster running until `flotilla status APP` lists it \
             neither as Published nor as Withdrawn.",
            short_list(&in_dns)
        )]);
    }
    output.print_result(&RemoveOutput { cluster: name, in_dns }, &text)
}

/// Lists the apps only if the hub is known to publish DNS.
async fn apps_in_dns(client: &ApiClient, cluster: &ClusterName) -> Result<Vec<String>> {
    if client.dns_domains().await.unwrap_or_default().is_empty() {
        return Ok(Vec::new());
    }
    let apps = client.list_all_apps().await?;
    Ok(apps
        .iter()
        .filter(|app| DnsWait::of(app, cluster).is_some())
        .map(|app| app.id().to_string())
        .collect())
}
