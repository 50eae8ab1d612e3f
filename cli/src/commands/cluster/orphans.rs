//! `flotilla cluster orphans`: lists the copies that no WebApp asks for, and deletes them on request.

use anyhow::{Context, Result, ensure};
use flotilla_crds::{MemberCluster, Orphan, Stored};
use flotilla_proto::{AppId, ClusterName};
use kube::ResourceExt;
use serde::Serialize;

use crate::{
    client::{ApiClient, orphans_of},
    view::{output::OutputArg, terminal, text},
};

#[derive(clap::Args)]
pub struct OrphansArgs {
    /// Only these clusters [default: all]
    names: Vec<ClusterName>,

    /// Only the copies of this app
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = parse_qualified_name)]
    app: Option<String>,

    /// Delete them, with all their children but claims and kept objects
    #[arg(long)]
    delete: bool,

    /// Do not ask for confirmation, even on a terminal
    #[arg(short, long, requires = "delete")]
    yes: bool,

    #[command(flatten)]
    output: OutputArg,
}

fn parse_qualified_name(text: &str) -> Result<String> {
    let (namespace, name) = text.split_once('/').context("give the namespace too, as in team/shop")?;
    Ok(AppId::checked(namespace, name)?.to_string())
}

#[derive(Serialize)]
struct OrphansOutput<'a> {
    /// No hub is leading, so the list may be out of date.
    stale: bool,
    orphans: Vec<ListedOrphan<'a>>,
}

#[derive(Serialize)]
struct ListedOrphan<'a> {
    cluster: &'a str,
    #[serde(flatten)]
    orphan: &'a Orphan,
    deleted: bool,
}

/// The orphans on one cluster that the arguments select.
struct ClusterOrphans {
    cluster: String,
    is_ready: bool,
    orphans: Vec<Orphan>,
}

pub async fn run(client: &ApiClient, args: OrphansArgs) -> Result<()> {
    client.ensure_clusters_exist(&args.names).await?;
    let selected = select_orphans(&client.list_clusters().await?, &args);
    let stale = client.warn_if_no_leader().await;

    if args.delete {
        ensure!(!stale, "nothing was deleted, because no hub is running; check with `flotilla doctor`");
        if !selected.is_empty() && !args.yes && terminal::is_interactive() {
            confirm_deletion(&selected)?;
        }
    }

    let mut listed = Vec::new();
    let mut unready_clusters = Vec::new();
    for ClusterOrphans { cluster, is_ready, orphans } in &selected {
        let deleted = args.delete && *is_ready;
        if deleted {
            client.delete_orphans(cluster, orphans).await?;
        } else if args.delete {
            unready_clusters.push(cluster);
        }
        listed.extend(orphans.iter().map(|orphan| ListedOrphan { cluster, orphan, deleted }));
    }

    let text = format_table(&listed);
    args.output.print_result(&OrphansOutput { stale, orphans: listed }, &text)?;
    ensure!(
        unready_clusters.is_empty(),
        "nothing was deleted on {}; try again once connected",
        text::list_all(&unready_clusters)
    );
    Ok(())
}

/// Returns an entry for each selected cluster that has a selected orphan.
fn select_orphans(members: &[Stored<MemberCluster>], args: &OrphansArgs) -> Vec<ClusterOrphans> {
    let is_selected_app = |orphan: &&Orphan| args.app.as_ref().is_none_or(|app| *app == orphan.app);
    let mut selected = Vec::new();
    for member in members {
        let cluster = member.name_any();
        let is_selected_cluster =
            args.names.is_empty() || args.names.iter().any(|name| name.as_str() == cluster);
        let orphans: Vec<_> = orphans_of(member).filter(is_selected_app).cloned().collect();
        if is_selected_cluster && !orphans.is_empty() {
            selected.push(ClusterOrphans { cluster, is_ready: member.is_ready(), orphans });
        }
    }
    selected
}

fn confirm_deletion(selected: &[ClusterOrphans]) -> Result<()> {
    for ClusterOrphans { cluster, orphans, .. } in selected {
        for orphan in orphans {
            terminal::note(&format!("{} on {cluster}", orphan.app));
        }
    }
    ensure!(
        terminal::confirm("Delete these, with all their children but claims and kept objects?")?,
        "nothing was deleted"
    );
    Ok(())
}

fn format_table(orphans: &[ListedOrphan]) -> String {
    if orphans.is_empty() {
        return "No orphans found.\n".into();
    }
    let rows = orphans.iter().map(|ListedOrphan { cluster, orphan, deleted }| {
        let state = match &orphan.held_until {
            _ if *deleted => "Deleted".into(),
            Some(until) => format!("Held until {:.0}", until.0),
            None => "Running".into(),
        };
        vec![cluster.to_string(), orphan.app.clone(), state, text::or_dash(orphan.image.as_ref())]
    });
    text::table(&["CLUSTER", "APP", "STATE", "IMAGE"], rows)
}
