//! The page for one app: its autoscaling, its parts, its DNS, its rollout's stages and gates, its clusters and its revisions.

use anyhow::Result;
use flotilla_crds::{
    RolloutPhase, RolloutStatus, StageStatus, State, Stored, WebApp,
    condition::{self, Type},
};
use maud::{Markup, Render, html};

use super::{
    capacity,
    components::{
        NamedCopy, app_name, cluster_link, copies_table, facts_list, hub_message, safe_text, state_icon,
        table_header,
    },
    gates,
    search::PageQuery,
};
use crate::{
    app::WebAppExt,
    view::{
        app_parts::AppParts,
        copy_row::CopyRow,
        display_state::DisplayState,
        dns::DnsView,
        history::HistoryEntry,
        policies::describe_origin,
        stage::{StageLabel, cluster_counts},
        text::{list_all, or_dash},
    },
};

pub fn render(app: &Stored<WebApp>, history: Result<Vec<HistoryEntry>>, query: &PageQuery) -> Markup {
    let readiness = app.readiness();
    let status = app.status.as_ref().ok();
    let copies = status.into_iter().flat_map(CopyRow::all).map(|row| NamedCopy {
        name: row.status.name.to_string(),
        link: cluster_link(&row.status.name),
        app: app.id(),
        row,
    });
    html! {
        h1 { (state_icon(DisplayState::of_app(app))) span { (app_name(&app.id())) } }
        p.subtitle {
            @if !readiness.is_ready { b { (safe_text(readiness.reason)) } ": " }
            (hub_message(readiness.message))
        }
        (app_facts(app))
        (capacity::render(app))
        (lines_table("Parts", &AppParts::of(app).lines(), hub_message))
        (lines_table("DNS", &DnsView::of(app).map(|dns| dns.lines(usize::MAX)).unwrap_or_default(), safe_text))
        (lines_table("From policies", &policy_lines(app), safe_text))
        h2 { "Stages" }
        @match status.and_then(|status| status.rollout.as_ref()) {
            Some(rollout) => (stage_cards(app, rollout)),
            None => p.muted { "No rollout has started." },
        }
        (gates::render(app))
        h2 { "Clusters" }
        (copies_table("clusters", copies.collect(), query))
        h2 { "Revisions" }
        @match history {
            Ok(entries) => (history_table(&entries)),
            Err(error) => p.muted { (safe_text(&format!("{error:#}"))) },
        }
    }
}

fn app_facts(app: &Stored<WebApp>) -> Markup {
    let status = app.status.as_ref().ok();
    let columns = status.and_then(|status| status.columns.as_ref());
    let placed = status.and_then(|status| condition::find(&status.conditions, Type::Placed));
    facts_list([
        ("Image", app.spec.as_ref().ok().map(|spec| spec.image.clone())),
        ("Revision", status.and_then(|status| status.revision).map(|number| number.to_string())),
        (
            "Stable revision",
            status.and_then(|status| status.stable_revision).map(|number| number.to_string()),
        ),
        ("Ready clusters", columns.map(|columns| columns.clusters.clone())),
        ("Ready replicas", columns.map(|columns| columns.replicas.clone())),
        ("Placement", placed.map(|placed| placed.message.clone())),
        ("Depends on", app.dependencies().next().map(|_| list_all(app.dependencies()))),
        (
            "Dependencies",
            condition::find(app.conditions(), Type::DependenciesFound).map(|found| found.message.clone()),
        ),
    ])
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
            div.scroll { table.list { tbody {
                @for (label, text) in lines { tr { th scope="row" { (label) } td.wide { (format(text)) } } }
            } } }
        }
    }
}

fn stage_cards(app: &Stored<WebApp>, rollout: &RolloutStatus) -> Markup {
    let spec = app.reported_spec();
    let rollout_spec = spec.as_ref().and_then(|spec| spec.rollout.as_ref());
    let declared_stages = rollout_spec.and_then(|rollout| rollout.stages.as_deref()).unwrap_or_default();
    html! {
        @if rollout.message != app.readiness().message { p { (hub_message(&rollout.message)) } }
        ol.stages {
            // The status of a complete rollout lists no stages, so they are taken from the spec.
            @if rollout.phase == RolloutPhase::Complete {
                @for stage in declared_stages {
                    li.card {
                        h3 { (state_icon(DisplayState::READY)) (safe_text(&stage.name)) }
                        p.muted { (StageLabel::Passed.as_str()) }
                    }
                }
            }
            @for stage in &rollout.stages { (stage_card(rollout, stage)) }
        }
    }
}

fn stage_card(rollout: &RolloutStatus, stage: &StageStatus) -> Markup {
    let label = StageLabel::of(rollout, stage);
    let state = match label {
        StageLabel::Passed => State::Ready,
        StageLabel::Current => State::Progressing,
        StageLabel::Failed => State::Failed,
        StageLabel::Upcoming | StageLabel::Empty => State::Pending,
    };
    html! {
        li.card {
            h3 { (state_icon(DisplayState::Is(state))) (safe_text(&stage.name)) }
            progress value=(stage.ready) max=(stage.clusters.max(1)) {}
            p.muted { (label.as_str()) " · " (cluster_counts(stage)) }
        }
    }
}

/// Renders the revisions, newest first.
fn history_table(entries: &[HistoryEntry]) -> Markup {
    html! {
        div.scroll { table.list {
            (table_header(&["Revision", "Created", "Clusters", "Image and state"]))
            tbody {
                @for entry in entries.iter().rev() {
                    tr {
                        th scope="row" { (entry.revision) }
                        td { (or_dash(entry.created.map(|created| created.strftime("%F %T UTC")))) }
                        td { (entry.clusters.len()) }
                        td.wide {
                            code { (safe_text(&or_dash(entry.image.as_ref()))) }
                            " " span.muted { (safe_text(&entry.state())) }
                            @if !entry.diff.is_empty() { (collapsed_diff(entry)) }
                        }
                    }
                }
            }
        } }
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
