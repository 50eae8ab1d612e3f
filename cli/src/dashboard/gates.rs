//! The part of an app's page that shows its rollout's hooks and checks.
//!
//! They are cards rather than table rows, so that a phone shows a reading and its query without scrolling sideways.

use flotilla_crds::{CheckRow, CheckState, HookRow, HookState, State, Stored, WebApp};
use flotilla_proto::ClusterName;
use maud::{Markup, html};

use super::components::{cluster_link, decorative_state_icon, safe_text};
use crate::{
    app::WebAppExt,
    view::{display_state::DisplayState, gates},
};

pub fn render(app: &Stored<WebApp>) -> Markup {
    html! {
        @if let Some(rollout) = app.rollout().filter(|rollout| !rollout.hooks.is_empty()) {
            h2 { "Hooks of revision " (rollout.revision) }
            ol.gates { @for row in &rollout.hooks { (hook_card(row)) } }
        }
        @if let Some(rollout) = app.rollout().filter(|rollout| !rollout.checks.is_empty()) {
            h2 { "Checks of revision " (rollout.revision) }
            ul.gates { @for row in &rollout.checks { (check_card(row)) } }
        }
    }
}

fn hook_card(row: &HookRow) -> Markup {
    let state = match row.state {
        HookState::Failed => State::Failed,
        HookState::Unknown => State::Unreachable,
        HookState::Running => State::Progressing,
        HookState::Waiting => State::Pending,
        HookState::Passed => State::Ready,
        HookState::Skipped => State::Leaving,
    };
    html! {
        li.card {
            (heading(state, &gates::hook_title(row), &row.state.to_string()))
            dl.affected {
                (cluster_fact(row.cluster.as_ref(), row.clusters))
                (fact("Job", &row.job))
                @if let Some(code) = row.exit_code { (fact("Exit code", &code.to_string())) }
            }
            @if !row.message.is_empty() { p { (safe_lines(&row.message)) } }
        }
    }
}

fn check_card(row: &CheckRow) -> Markup {
    let state = match row.state {
        CheckState::Failed | CheckState::OutOfBounds => State::Failed,
        CheckState::Error | CheckState::NoData => State::Unreachable,
        CheckState::Waiting => State::Pending,
        CheckState::Passed => State::Ready,
        CheckState::Skipped => State::Leaving,
    };
    html! {
        li.card {
            (heading(state, &row.name, &row.state.to_string()))
            dl.affected {
                (cluster_fact(row.cluster.as_ref(), 1))
                (fact("Worst reading", &row.reading))
                (fact("Must be", &row.bound))
            }
            @if !row.message.is_empty() { p { (safe_lines(&row.message)) } }
            @if !row.query.is_empty() { pre { (safe_lines(&row.query)) } }
        }
    }
}

/// `looks_like` chooses the icon, from among those for the states of a copy.
fn heading(looks_like: State, title: &str, outcome: &str) -> Markup {
    html! {
        h3 { (decorative_state_icon(DisplayState::Is(looks_like))) (safe_text(title)) span.badge.muted { (outcome) } }
    }
}

fn cluster_fact(first: Option<&ClusterName>, count: i32) -> Markup {
    html! {
        @if let Some(first) = first {
            dt { "Cluster" }
            dd { (cluster_link(first)) @if count > 1 { " and " (count - 1) " more" } }
        }
    }
}

fn fact(label: &str, value: &str) -> Markup {
    html! { @if !value.is_empty() { dt { (label) } dd { (safe_text(value)) } } }
}

/// Unlike `hub_message`, this gives backticks no meaning: what a pod wrote must not look like a suggested command.
fn safe_lines(text: &str) -> Markup {
    html! { @for (index, line) in text.trim_end().lines().enumerate() { @if index > 0 { br; } (safe_text(line)) } }
}
