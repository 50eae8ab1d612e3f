//! `flotilla accept`: lets a hub that is behind its fleet replace the copies that it does not know.

mod change;

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use change::{Change, describe};
use flotilla_crds::{ClusterRow, Problem, Request, State, condition::Reason};
use flotilla_planner::{Revision, words::some_of};
use flotilla_proto::Contents;
use kube::{Api, api::ListParams};

use crate::{
    app::{self, App},
    connect::Session,
    hub,
    output::{self, Format},
    survey::{self, Survey},
};

#[derive(clap::Args)]
pub struct Options {
    /// The WebApp, as NAME or NAMESPACE/NAME
    #[arg(required_unless_present = "all", conflicts_with = "all", value_parser = app::name)]
    app: Option<String>,

    /// Every app that waits for it, in every namespace
    #[arg(long)]
    all: bool,

    /// Only show what would change
    #[arg(long)]
    plan: bool,

    /// Do not ask, even on a terminal
    #[arg(short, long, conflicts_with = "plan")]
    yes: bool,

    /// Print data rather than a table
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

/// Without the clusters' labels no override can be applied, and the image is that of the revision itself.
async fn changes(session: &Session, app: &App, clusters: Option<&Survey>) -> Result<Vec<Change>> {
    let id = app::id_of(app);
    let revisions = survey::revisions(session, &id).await?;
    let parts = clusters.map(|survey| survey.setting(&id, app, &revisions).decided()).unwrap_or_default();
    let image_for = |row: &ClusterRow| {
        let number = row.revision?;
        let rendered = parts.get(&row.name).and_then(|part| Contents::of(part.children.as_ref().ok()?));
        rendered.map(|contents| contents.image).or_else(|| {
            let stored = revisions.iter().find(|stored| stored.number == number && stored.belongs_to(app))?;
            Some(stored.revision().map(Revision::content)?["image"].as_str()?.to_owned())
        })
    };
    Ok(change::changes(&id, app::status_of(app)?, image_for))
}

pub async fn run(session: &Session, options: Options) -> Result<()> {
    let stale = hub::warn_if_stale(session).await;
    let apps = match &options.app {
        Some(name) => vec![app::observed(session, name).await?],
        None => {
            session
                .call("list the WebApps", Api::all(session.client.clone()).list(&ListParams::default()))
                .await?
                .items
        }
    };
    let waiting: Vec<_> =
        apps.iter().filter_map(|app| Some((app, app::awaited(app, Request::Accept)?))).collect();
    // The owner of an app may have no right to list the clusters.
    let (clusters, mut all) = (Survey::take(session).await.ok(), Vec::new());
    for (app, _) in &waiting {
        all.extend(changes(session, app, clusters.as_ref()).await?);
    }

    if options.output.is_none() {
        output::print(&describe(&all))?;
    }
    let rows = apps.iter().filter_map(|app| app.status.as_ref().ok()).flat_map(|status| &status.problems);
    let is_unheard = |problem: &&Problem| {
        problem.state == State::Unreachable || problem.reason == Reason::AwaitingAgent.as_ref()
    };
    let unheard: BTreeSet<_> =
        rows.filter(is_unheard).flat_map(|problem| &problem.clusters).map(ToString::to_string).collect();
    if !unheard.is_empty() {
        output::note(&format!("warning: the hub has not heard from {}, so more may come", some_of(&unheard)));
    }
    let accepts = !options.plan && !waiting.is_empty();
    if accepts && output::must_ask(options.yes) {
        options.output.iter().for_each(|_| describe(&all).lines().for_each(output::note));
        ensure!(output::ask("Let the hub take over?")?, "nothing was accepted");
    }
    // Each id stands for the copies that were just shown, and for no other.
    for (app, id) in waiting.iter().filter(|_| accepts) {
        app::request(session, app, Request::Accept, id).await?;
    }
    let data = serde_json::json!({"stale": stale, "accepted": accepts, "changes": all, "unheard": unheard});
    output::report(options.output, &data, if accepts { "Accepted.\n" } else { "" })
}
