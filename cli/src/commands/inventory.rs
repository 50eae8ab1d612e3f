//! `flotilla inventory`: lists every copy that runs on a member, with its image, whether or not a WebApp still asks for it.

use anyhow::Result;
use flotilla_crds::{MemberCluster, Stored, WebApp};
use flotilla_planner::{Tombstone, format::short_list};
use flotilla_proto::ClusterName;
use kube::ResourceExt;
use serde::Serialize;

use super::app_arg;
use crate::{
    app::WebAppExt,
    client::{ApiClient, errors, orphans_of},
    view::{
        copy_row::has_copy,
        images::SpecComparison,
        output::OutputArg,
        terminal,
        text::{self, or_dash},
    },
};

#[derive(clap::Args)]
pub struct InventoryArgs {
    /// Only this app, as NAME or NAMESPACE/NAME
    #[arg(conflicts_with = "all_namespaces", value_parser = app_arg::parse_name)]
    app: Option<String>,
    /// The apps of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only the copies on this cluster
    #[arg(long)]
    cluster: Option<ClusterName>,
    /// Only the copies whose main container's image contains this text
    #[arg(long, value_name = "TEXT")]
    image: Option<String>,
    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct InventoryOutput {
    /// No hub is leading, so the list may be out of date.
    stale: bool,
    /// Why copies may be missing from the list.
    warnings: Vec<String>,
    copies: Vec<ListedCopy>,
}

#[derive(Serialize)]
struct ListedCopy {
    /// `NAMESPACE/NAME`.
    app: String,
    cluster: String,
    image: Option<String>,
    revision: Option<i64>,
    /// The state of its row in the app's status, or else Orphan or Deleting.
    state: String,
    /// Why it differs from the spec, if it does.
    why: Option<String>,
}

pub async fn run(client: &ApiClient, args: InventoryArgs) -> Result<()> {
    let apps = client.list_apps(args.all_namespaces).await?;
    let mut warnings = Vec::new();
    // A tenant may read neither of these, and still gets the copies of their apps.
    let mut left_out =
        |what: &str, error: anyhow::Error| warnings.push(format!("{what} are left out: {error:#}"));
    let members = client.list_clusters().await.map_err(|error| left_out("orphans", error)).ok();
    let tombstones = match args.all_namespaces {
        true => client.list_tombstones().await.map_err(|error| left_out("deletions under way", error)).ok(),
        false => client.list_tombstones().await.ok(),
    };
    if let Some((cluster, members)) = args.cluster.as_ref().zip(members.as_ref())
        && members.iter().all(|member| member.name_any() != cluster.as_str())
    {
        return Err(errors::no_such_cluster(cluster.as_str()));
    }
    let unreadable: Vec<_> = apps.iter().filter(|app| app.status.is_err()).map(WebAppExt::id).collect();
    if !unreadable.is_empty() {
        warnings.push(format!("the status of {} cannot be read; upgrade flotilla", short_list(unreadable)));
    }

    let mut copies: Vec<_> = apps.iter().flat_map(copies_of).collect();
    copies.extend(members.iter().flatten().flat_map(orphans_on));
    copies.extend(tombstones.iter().flatten().flat_map(unconfirmed_deletions));
    // The sort is stable, so of two entries for one copy the better informed stays.
    copies.sort_by(|a, b| (&a.app, &a.cluster).cmp(&(&b.app, &b.cluster)));
    copies.dedup_by(|a, b| (&a.app, &a.cluster) == (&b.app, &b.cluster));
    copies.retain(|copy| args.selects(client.namespace(), copy));
    if let Some(text) = &args.image {
        let unknown: Vec<_> = copies.iter().filter(|copy| copy.image.is_none()).collect();
        if !unknown.is_empty() {
            let names = short_list(unknown.iter().map(|copy| format!("{} on {}", copy.app, copy.cluster)));
            warnings.push(format!("the image of {names} is not known; leave out --image to see why"));
        }
        copies.retain(|copy| copy.image.as_ref().is_some_and(|image| image.contains(text)));
    }

    warnings.iter().for_each(|warning| terminal::warn(warning));
    let (stale, text) = (client.warn_if_no_leader().await, format_table(&copies));
    args.output.print_result(&InventoryOutput { stale, warnings, copies }, &text)
}

impl InventoryArgs {
    fn selects(&self, namespace: &str, copy: &ListedCopy) -> bool {
        let (its_namespace, name) = copy.app.split_once('/').unwrap_or_default();
        (self.all_namespaces || its_namespace == namespace)
            && self.app.as_ref().is_none_or(|app| app == name)
            && self.cluster.as_ref().is_none_or(|cluster| cluster.as_str() == copy.cluster)
    }
}

fn copies_of(app: &Stored<WebApp>) -> impl Iterator<Item = ListedCopy> {
    let (id, comparison) = (app.id().to_string(), SpecComparison::new(app));
    let rows = app.status.iter().flat_map(|status| status.all_rows());
    rows.filter(has_copy).map(move |row| ListedCopy {
        app: id.clone(),
        cluster: row.name.to_string(),
        why: comparison.as_ref().and_then(|comparison| comparison.why_it_differs(&row)),
        image: row.image,
        revision: row.revision,
        state: row.state.to_string(),
    })
}

fn orphans_on(member: &Stored<MemberCluster>) -> impl Iterator<Item = ListedCopy> {
    orphans_of(member).map(|orphan| ListedCopy {
        app: orphan.app.clone(),
        cluster: member.name_any(),
        image: orphan.image.clone(),
        revision: None,
        state: "Orphan".into(),
        why: Some(match &orphan.held_until {
            Some(until) => format!("the app is deleted, and this copy is held until {:.0}", until.0),
            None => "no WebApp asks for it; `flotilla cluster orphans --delete` removes it".into(),
        }),
    })
}

fn unconfirmed_deletions(tombstone: &Tombstone) -> impl Iterator<Item = ListedCopy> {
    tombstone.clusters().into_iter().map(|cluster| ListedCopy {
        app: tombstone.app.to_string(),
        cluster: cluster.to_string(),
        image: None,
        revision: None,
        state: "Deleting".into(),
        why: Some("the app is deleted, and the cluster has yet to confirm that".into()),
    })
}

fn format_table(copies: &[ListedCopy]) -> String {
    if copies.is_empty() {
        return "No copies found.\n".into();
    }
    let rows = copies.iter().map(|ListedCopy { app, cluster, image, revision, state, why }| {
        vec![
            app.clone(),
            cluster.clone(),
            or_dash(image.as_ref()),
            or_dash(*revision),
            state.clone(),
            why.clone().unwrap_or_default(),
        ]
    });
    text::table(&["APP", "CLUSTER", "IMAGE", "REVISION", "STATE", "WHY IT DIFFERS"], rows)
}
