//! `flotilla cluster list`: prints the member clusters and their health.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use flotilla_crds::{
    Allocatable, MemberCluster, Scheduling, SettledAllocatable, Stored,
    blocks::StringMap,
    condition::{self, Type},
};
use flotilla_proto::Digest;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::{ResourceExt, api::ListParams};
use serde::Serialize;

use crate::{
    client::ApiClient,
    view::{
        allowed_kinds::allowed_kinds,
        output::OutputArg,
        terminal,
        text::{self, or_dash},
    },
};

#[derive(clap::Args)]
pub struct ListArgs {
    /// List only the clusters with these labels
    #[arg(short = 'l', long)]
    selector: Option<String>,

    /// Also list the kinds of object that each cluster allows
    #[arg(long)]
    show_kinds: bool,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct ListOutput {
    /// No hub is leading, so the statuses may be out of date.
    stale: bool,
    clusters: Vec<ListedCluster>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ListedCluster {
    name: String,
    joined: bool,
    /// The fingerprint of its agent's key, for an administrator to check before approving the cluster.
    key: Option<Digest>,
    ready: bool,
    reason: Option<String>,
    message: Option<String>,
    scheduling: Scheduling,
    taints: Vec<String>,
    /// Those that are pinned for DNS.
    addresses: Vec<String>,
    apps: Option<i64>,
    orphans: Vec<String>,
    nodes: Option<i64>,
    allocatable: Option<Allocatable>,
    /// The size that `weighBy` uses, if it differs from `allocatable`.
    settled_allocatable: Option<SettledAllocatable>,
    kubernetes_version: Option<String>,
    agent_version: Option<String>,
    last_seen: Option<Time>,
    labels: StringMap,
    /// Each as `Kind.group`. It is empty until the agent has connected.
    allowed_kinds: BTreeSet<String>,
}

pub async fn run(client: &ApiClient, args: ListArgs) -> Result<()> {
    let params = ListParams { label_selector: args.selector, ..ListParams::default() };
    let members = client.call("list the clusters", client.clusters_api().list(&params)).await?;
    let clusters: Vec<_> = members.into_iter().map(ListedCluster::of).collect();
    let stale = client.warn_if_no_leader().await;
    if clusters.is_empty() && args.output.is_text() {
        terminal::note("No clusters found. Add one with `flotilla cluster invite NAME`.");
        return Ok(());
    }
    let mut table = clusters_table(&clusters);
    if args.show_kinds {
        table += &format!("\n{}", kinds_table(&clusters));
    }
    args.output.print_result(&ListOutput { stale, clusters }, &table)
}

/// Formats the main table. It has a column of addresses only if some cluster's are pinned.
fn clusters_table(clusters: &[ListedCluster]) -> String {
    let has_pins = clusters.iter().any(|cluster| !cluster.addresses.is_empty());
    let mut header = vec!["NAME", "STATUS", "APPS", "ORPHANS", "KUBERNETES", "AGENT"];
    header.extend(has_pins.then_some("ADDRESSES"));
    header.push("LABELS");
    text::table(&header, clusters.iter().map(|cluster| cluster.table_row(has_pins)))
}

/// Formats a table with a row for each kind that some cluster allows.
fn kinds_table(clusters: &[ListedCluster]) -> String {
    let mut names_by_kind = BTreeMap::<_, BTreeSet<_>>::new();
    for cluster in clusters {
        for kind in &cluster.allowed_kinds {
            names_by_kind.entry(kind).or_default().insert(cluster.name.clone());
        }
    }
    let all_names: BTreeSet<_> = clusters.iter().map(|cluster| cluster.name.clone()).collect();
    let rows = names_by_kind.into_iter().map(|(kind, names)| {
        vec![kind.clone(), text::names_cell(&names), text::names_cell(&(&all_names - &names))]
    });
    text::table(&["KIND", "ALLOWED ON", "NOT ON"], rows)
}

impl ListedCluster {
    fn of(member: Stored<MemberCluster>) -> Self {
        let name = member.name_any();
        let labels = member.labels().clone();
        let spec = member.spec.unwrap_or_default();
        let status = member.status.unwrap_or_default();
        let ready_condition = condition::find(&status.conditions, Type::Ready);
        Self {
            name,
            joined: condition::is_true(&status.conditions, Type::Joined),
            key: spec.identity.map(|identity| identity.key),
            ready: condition::is_true(&status.conditions, Type::Ready),
            reason: ready_condition.map(|condition| condition.reason.clone()),
            message: ready_condition.map(|condition| condition.message.clone()),
            scheduling: spec.scheduling,
            taints: spec.taints.iter().map(ToString::to_string).collect(),
            addresses: spec.addresses,
            apps: status.apps,
            orphans: status.orphans.into_iter().map(|orphan| orphan.app).collect(),
            nodes: status.nodes,
            allocatable: status.allocatable,
            settled_allocatable: status.settled_allocatable,
            kubernetes_version: status.kubernetes_version,
            agent_version: status.agent_version,
            last_seen: status.last_seen,
            labels,
            allowed_kinds: allowed_kinds(&status.capabilities),
        }
    }

    fn table_row(&self, with_addresses: bool) -> Vec<String> {
        let mut status = if self.ready { "Ready".into() } else { or_dash(self.reason.as_ref()) };
        if self.scheduling != Scheduling::Open {
            status += &format!(",{}", self.scheduling);
        }
        // The number of orphans is known only when the number of apps is.
        let orphans = self.apps.is_some().then_some(self.orphans.len());
        let labels: Vec<_> = self.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        let mut row = vec![
            self.name.clone(),
            status,
            or_dash(self.apps),
            or_dash(orphans),
            or_dash(self.kubernetes_version.as_ref()),
            or_dash(self.agent_version.as_ref()),
        ];
        row.extend(with_addresses.then(|| text::names_cell(&self.addresses.iter().cloned().collect())));
        row.push(labels.join(","));
        row
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn addresses_get_a_column_only_if_some_are_pinned() {
        let cluster = |name: &str, addresses: &[&str]| {
            let member = json!({"metadata": {"name": name}, "spec": {"addresses": addresses}});
            ListedCluster::of(serde_json::from_value(member).unwrap())
        };
        assert!(!clusters_table(&[cluster("a", &[])]).contains("ADDRESSES"));
        let expected = "\
NAME   STATUS   APPS   ORPHANS   KUBERNETES   AGENT   ADDRESSES   LABELS
a      -        -      -         -            -       -
b      -        -      -         -            -       192.0.2.2
";
        assert_eq!(clusters_table(&[cluster("a", &[]), cluster("b", &["192.0.2.2"])]), expected);
    }
}
