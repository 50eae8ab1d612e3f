//! `flotilla rollout history`: lists an app's stored revisions, and what each changed.

use anyhow::{Result, anyhow};
use flotilla_planner::format::command;
use flotilla_proto::AppId;
use serde::Serialize;

use crate::{
    app::WebAppExt,
    client::ApiClient,
    commands::app_arg::AppArg,
    view::{
        history::{self, HistoryEntry},
        output::OutputArg,
        text::{self, or_dash},
    },
};

#[derive(clap::Args)]
pub struct HistoryArgs {
    #[command(flatten)]
    app: AppArg,

    /// Show only this revision
    #[arg(long, value_name = "N")]
    revision: Option<i64>,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct HistoryOutput {
    app: String,
    revisions: Vec<HistoryEntry>,
}

pub async fn run(client: &ApiClient, args: HistoryArgs) -> Result<()> {
    let app = client.get_app(&args.app.name).await?;
    let mut entries = history::entries(app.readable_status()?, &client.revision_history(&app).await?)?;
    if let Some(revision) = args.revision {
        entries.retain(|entry| entry.revision == revision);
        if entries.is_empty() {
            return Err(no_such_revision(&app.id(), revision));
        }
    }
    let text = format_entries(&entries);
    args.output.print_result(&HistoryOutput { app: app.id().to_string(), revisions: entries }, &text)
}

pub(super) fn no_such_revision(app: &AppId, revision: i64) -> anyhow::Error {
    anyhow!("{} has no stored revision {revision}; {} lists them", app.name, command("rollout history", app))
}

/// Formats a table of the revisions, followed by their notes and their diffs.
fn format_entries(entries: &[HistoryEntry]) -> String {
    let rows = entries.iter().map(|entry| {
        vec![
            entry.revision.to_string(),
            or_dash(entry.created.map(|created| format!("{created:.0}"))),
            or_dash(entry.image.as_ref()),
            entry.clusters.len().to_string(),
            entry.state(),
        ]
    });
    let mut text = text::table(&["REVISION", "CREATED", "IMAGE", "CLUSTERS", "STATE"], rows);
    let notes = text::lines(entries.iter().flat_map(HistoryEntry::notes));
    if !notes.is_empty() {
        text += &format!("\n{notes}");
    }
    for entry in entries.iter().filter(|entry| !entry.diff.is_empty()) {
        text += &format!("\nRevision {}:\n{}", entry.revision, text::indent(&entry.diff, 2));
    }
    text
}
