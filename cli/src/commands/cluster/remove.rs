//! `flotilla cluster remove`: deletes a MemberCluster. The apps on that cluster keep running.

use std::collections::BTreeSet;

use anyhow::Result;
use flotilla_crds::{MemberCluster, Stored, WebApp};
use flotilla_planner::format::short_list;
use flotilla_proto::ClusterName;
use kube::api::DeleteParams;
use serde::Serialize;

use super::dns_wait::DnsWait;
use crate::{
    app::WebAppExt,
    client::{ApiClient, orphans_of},
    view::{copy_row::has_copy, output::OutputArg, terminal, text},
};

#[derive(clap::Args)]
pub struct RemoveArgs {
    /// The cluster's name
    name: ClusterName,

    #[command(flatten)]
    output: OutputArg,
}

/// Each list holds `NAMESPACE/NAME`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RemoveOutput {
    cluster: ClusterName,
    /// The apps that keep running there, orphans included.
    apps: BTreeSet<String>,
    /// The hub's Secrets whose values stay there.
    secrets: BTreeSet<String>,
    /// The apps whose clients DNS may still lead to the cluster.
    in_dns: Vec<String>,
}

pub async fn run(client: &ApiClient, args: RemoveArgs) -> Result<()> {
    let RemoveArgs { name, output } = args;
    let (api, action) = (client.clusters_api(), format!("remove {name}"));
    // These are read first, because the hub forgets a cluster's copies once it is removed.
    let member = client.call(&action, api.get(name.as_str())).await?;
    let apps = client.list_all_apps().await.unwrap_or_else(|error| {
        terminal::warn(&format!("apps may be left on {name}, and DNS may still lead there: {error:#}"));
        Vec::new()
    });
    client.call(&action, api.delete(name.as_str(), &DeleteParams::default())).await?;
    let left = RemoveOutput::of(name, &member, &apps);
    output.print_result(&left, &left.to_text())
}

impl RemoveOutput {
    fn of(cluster: ClusterName, member: &Stored<MemberCluster>, all_apps: &[Stored<WebApp>]) -> Self {
        let mut apps: BTreeSet<_> = orphans_of(member).map(|orphan| orphan.app.clone()).collect();
        let (mut secrets, mut in_dns) = (BTreeSet::new(), Vec::new());
        for (app, status) in all_apps.iter().filter_map(|app| Some((app, app.status.as_ref().ok()?))) {
            let id = app.id();
            in_dns.extend(DnsWait::of(app, &cluster).map(|_| id.to_string()));
            if let Some(row) = status.row(&cluster).filter(has_copy) {
                apps.insert(id.to_string());
                let names = status
                    .decision
                    .iter()
                    .flat_map(|decision| decision.secret_hashes(row.revision).into_keys());
                secrets.extend(names.map(|name| format!("{}/{name}", id.namespace)));
            }
        }
        Self { cluster, apps, secrets, in_dns }
    }

    fn to_text(&self) -> String {
        let mut lines = vec![format!("Removed {} from the fleet.", self.cluster)];
        if !self.apps.is_empty() {
            lines.push(format!(
                "These apps keep running there, and its agent repairs them until it is uninstalled: {}.",
                text::list_all(&self.apps)
            ));
        }
        if !self.secrets.is_empty() {
            lines.push(format!(
                "It keeps the values of these Secrets, so rotate them if you no longer trust it: {}.",
                text::list_all(&self.secrets)
            ));
        }
        if !self.in_dns.is_empty() {
            lines.push(format!(
                "DNS may still lead clients of {} there. Keep the cluster running until `flotilla status APP` lists it \
                 neither as Published nor as Withdrawn.",
                short_list(&self.in_dns)
            ));
        }
        text::lines(lines)
    }
}
