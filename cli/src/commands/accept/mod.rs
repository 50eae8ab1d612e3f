//! `flotilla accept`: lets a hub that is behind its fleet, as after a restore, replace the copies that it does not know.

mod change;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use flotilla_crds::{ClusterRow, Problem, Request, State, Stored, WebApp, condition::Reason};
use flotilla_planner::format::short_list;
use flotilla_proto::{ClusterName, Contents};
use serde::Serialize;

use self::change::{CopyChange, format_changes, pending_changes};
use super::app_arg;
use crate::{
    app::WebAppExt,
    client::{ApiClient, ObservedFleet},
    view::{output::OutputArg, terminal},
};

#[derive(clap::Args)]
pub struct AcceptArgs {
    /// The WebApp, as NAME or NAMESPACE/NAME
    #[arg(required_unless_present = "all", conflicts_with = "all", value_parser = app_arg::parse_name)]
    app: Option<String>,

    /// Accept every app that waits for it, in every namespace
    #[arg(long)]
    all: bool,

    /// Only show what would change
    #[arg(long)]
    plan: bool,

    /// Do not ask for confirmation, even on a terminal
    #[arg(short, long, conflicts_with = "plan")]
    yes: bool,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct AcceptOutput<'a> {
    /// No hub is leading, so the changes may be out of date.
    stale: bool,
    accepted: bool,
    changes: Vec<CopyChange>,
    /// These clusters may hold further unknown copies.
    #[serde(rename = "unheard")]
    disconnected_clusters: BTreeSet<&'a ClusterName>,
}

pub async fn run(client: &ApiClient, args: AcceptArgs) -> Result<()> {
    let stale = client.warn_if_no_leader().await;
    let apps = match &args.app {
        Some(name) => vec![client.get_observed_app(name).await?],
        None => client.list_all_apps().await?,
    };
    // The owner of an app may not have the right to list the clusters.
    let fleet = ObservedFleet::read_members(client).await.ok();
    let mut requests = Vec::new();
    let mut changes = Vec::new();
    for app in &apps {
        if let Some(request_id) = app.awaited_request_id(Request::Accept) {
            changes.extend(changes_for(client, app, fleet.as_ref()).await?);
            requests.push((app, request_id));
        }
    }

    let description = format_changes(&changes);
    args.output.print_if_text(&description)?;
    let disconnected_clusters = disconnected_clusters(&apps);
    if !disconnected_clusters.is_empty() {
        terminal::warn(&format!(
            "the hub has no report from {}, so there may be more",
            short_list(&disconnected_clusters)
        ));
    }

    let accepted = !args.plan && !requests.is_empty();
    if accepted {
        if !args.yes && terminal::is_interactive() {
            // With -o, standard output is kept for the data, so the user has not seen the changes yet.
            if !args.output.is_text() {
                description.lines().for_each(terminal::note);
            }
            ensure!(terminal::confirm("Let the hub take over?")?, "nothing was accepted");
        }
        // Each id covers exactly the copies that were just shown. The hub makes a new id if it finds more.
        for (app, request_id) in &requests {
            client.send_request(app, Request::Accept, request_id).await?;
        }
    }
    let text = if accepted { "Accepted.\n" } else { "" };
    args.output.print_result(&AcceptOutput { stale, accepted, changes, disconnected_clusters }, text)
}

/// Returns what accepting would do to one app. Overrides depend on the clusters' labels, so without `fleet` each
/// change shows its revision's image with no override applied.
async fn changes_for(
    client: &ApiClient,
    app: &Stored<WebApp>,
    fleet: Option<&ObservedFleet>,
) -> Result<Vec<CopyChange>> {
    let id = app.id();
    let revisions = client.list_revisions(&id).await?;
    let current_copies =
        fleet.map(|fleet| fleet.preview_input(&id, app, &revisions).current()).unwrap_or_default();
    let rendered_image = |cluster: &ClusterName| {
        let children = current_copies.get(cluster)?.children.as_ref().ok()?;
        Some(Contents::of(children)?.image)
    };
    let revision_image = |number: i64| {
        let stored = revisions.iter().find(|stored| stored.number == number && stored.belongs_to(app))?;
        stored.revision()?.content()["image"].as_str().map(String::from)
    };
    let image_for = |row: &ClusterRow| {
        let number = row.revision?;
        rendered_image(&row.name).or_else(|| revision_image(number))
    };
    Ok(pending_changes(&id, app.readable_status()?, image_for))
}

/// Returns the apps' clusters whose agents are unreachable, or have not connected to this hub yet.
fn disconnected_clusters(apps: &[Stored<WebApp>]) -> BTreeSet<&ClusterName> {
    let is_disconnected = |problem: &&Problem| {
        problem.state == State::Unreachable || problem.reason == Reason::AwaitingAgent.as_ref()
    };
    let problems = apps.iter().flat_map(|app| &app.status).flat_map(|status| &status.problems);
    problems.filter(is_disconnected).flat_map(|problem| &problem.clusters).collect()
}
