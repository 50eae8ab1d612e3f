//! The page for one app: its autoscaling, its parts, its DNS, its rollout's stages and gates, its clusters and its revisions.

use anyhow::Result;
use flotilla_crds::{
    RolloutStatus, State, Stored, WebApp,
    condition::{self, Type},
};
use maud::{Markup, Render, html};

use super::{
    capacity,
    components::{
        app_name, decorative_state_icon, facts_list, hub_message, safe_text, state_icon, table_header,
    },
    copies_table::{self, RowsFor, TableEntry},
    data::DashboardData,
    gates, next_steps,
    page_query::PageQuery,
};
use crate::{
    app::WebAppExt,
    view::{
        app_parts::AppParts,
        app_status::AppStatusView,
        display_state::DisplayState,
        dns::DnsView,
        history::HistoryEntry,
        person_waits::PersonWait,
        policies::describe_origin,
        stage::{StageLabel, StageView},
        text::{list_all, or_dash},
    },
};

pub fn render(
    data: &DashboardData,
    app: &Stored<WebApp>,
    history: Result<Vec<HistoryEntry>>,
    query: &PageQuery,
) -> Markup {
    let (readiness, view) = (app.readiness(), AppStatusView::of(app));
    let waits: Vec<_> = PersonWait::of_app(app).into_iter().map(|wait| (None, wait)).collect();
    html! {
        h1 { (state_icon(DisplayState::of_app(app))) span { (app_name(&app.id())) } }
        p.subtitle {
            @if !readiness.is_ready { b { (safe_text(readiness.reason)) } ": " }
            (hub_message(readiness.message))
        }
        @for caveat in app.caveats().filter(|caveat| !readiness.message.contains(&caveat.message)) {
            p.subtitle { b { (safe_text(&caveat.reason)) } ": " (hub_message(&caveat.message)) }
        }
        (next_steps::person_waits(&waits, query))
        (next_steps::suggestions(&view.next_steps))
        (app_facts(app, &view))
        (capacity::render(app))
        (lines_table("Parts", &AppParts::of(app).lines(), hub_message))
        (lines_table("DNS", &DnsView::of(app).map(|dns| dns.lines(usize::MAX)).unwrap_or_default(), safe_text))
        (lines_table("From policies", &policy_lines(app), safe_text))
        @if let Some(rollout) = app.rollout() { (stage_cards(app, rollout)) }
        (gates::render(app))
        (copies_table::render(data, RowsFor::Clusters, view.clusters.into_iter().map(|row| TableEntry { app, row }).collect(), query))
        h2 { "Revisions" }
        @match history {
            Ok(entries) => (history_table(&entries)),
            Err(error) => p.muted { (safe_text(&format!("{error:#}"))) },
        }
    }
}

fn app_facts(app: &Stored<WebApp>, view: &AppStatusView) -> Markup {
    let status = app.status.as_ref().ok();
    let columns = status.and_then(|status| status.columns.as_ref());
    let labels = app.metadata.labels.iter().flatten().map(|(key, value)| format!("{key}={value}"));
    let images = view.image_lines().into_iter().map(|(label, text)| (label, Some(text)));
    facts_list(images.chain([
        (
            "Stable revision",
            status.and_then(|status| status.stable_revision).map(|number| number.to_string()),
        ),
        ("Ready clusters", columns.map(|columns| columns.clusters.clone())),
        ("Ready replicas", columns.map(|_| view.replica_counts())),
        ("Depends on", app.dependencies().next().map(|_| list_all(app.dependencies()))),
        (
            "Dependencies",
            condition::find(app.conditions(), Type::DependenciesFound).map(|found| found.message.clone()),
        ),
        ("Labels", Some(Vec::from_iter(labels).join(", "))),
    ]))
}

fn policy_lines(app: &Stored<WebApp>) -> Vec<(&str, String)> {
    let fields = app.policy_fields().iter();
    fields
        .map(|field| (field.path.as_str(), format!("{}: {}", describe_origin(field), field.value)))
        .collect()
}

fn lines_table<T: Render>(title: &str, lines: &[(&str, String)], format: impl Fn(&str) -> T) -> Markup {
    html! {
        @if !lines.is_empty() {
            h2 { (title) }
            table.list.stacks { tbody {
                @for (label, text) in lines { tr { th scope="row" { div.name { (label) } } td.wide { (format(text)) } } }
            } }
        }
    }
}

fn stage_cards(app: &Stored<WebApp>, rollout: &RolloutStatus) -> Markup {
    let spec = app.reported_spec();
    let rollout_spec = spec.as_ref().and_then(|spec| spec.rollout.as_ref());
    let stages = StageView::all(
        rollout,
        rollout_spec.and_then(|rollout| rollout.stages.as_deref()).unwrap_or_default(),
    );
    html! {
        @if !stages.is_empty() {
            h2 { "Stages of revision " (rollout.revision) }
            @if rollout.message != app.readiness().message { p { (hub_message(&rollout.message)) } }
            ol.stages { @for stage in &stages { (stage_card(stage)) } }
        }
    }
}

fn stage_card(StageView { name, label, detail, progress }: &StageView) -> Markup {
    let looks_like = match label {
        StageLabel::Passed => State::Ready,
        StageLabel::Current => State::Progressing,
        StageLabel::Failed => State::Failed,
        StageLabel::Upcoming | StageLabel::NotRun | StageLabel::Empty => State::Pending,
    };
    html! {
        li.card {
            h3 { (decorative_state_icon(DisplayState::Is(looks_like))) (safe_text(name)) }
            @if let Some((ready, clusters)) = progress { progress value=(ready) max=(clusters) aria-hidden="true" {} }
            p.muted { (label.as_str()) " · " (detail) }
        }
    }
}

/// Renders the revisions, newest first.
fn history_table(entries: &[HistoryEntry]) -> Markup {
    html! {
        table.list.stacks {
            (table_header(&["Revision", "Created", "Clusters", "Image and state"]))
            tbody {
                @for entry in entries.iter().rev() {
                    tr {
                        th scope="row" data-label="Revision" { (entry.revision) }
                        td { (or_dash(entry.created.map(|created| created.strftime("%F %T UTC")))) }
                        td data-label="Clusters" { (entry.clusters.len()) }
                        td.wide {
                            code { (safe_text(&or_dash(entry.image.as_ref()))) }
                            " " span.muted { (safe_text(&entry.state())) }
                            @for note in entry.notes() { div.muted { (safe_text(&note)) } }
                            @if !entry.diff.is_empty() { (collapsed_diff(entry)) }
                        }
                    }
                }
            }
        }
    }
}

fn collapsed_diff(entry: &HistoryEntry) -> Markup {
    let class_of = |line: &str| match line.as_bytes().first() {
        Some(b'+') => "added",
        Some(b'-') => "removed",
        _ => "muted",
    };
    html! {
        // The script uses the id to keep this open when it refreshes the page.
        details id={ "revision-" (entry.revision) } {
            summary { "What changed" }
            pre { @for line in entry.diff.lines() { div class=(class_of(line)) { (safe_text(line)) } } }
        }
    }
}
