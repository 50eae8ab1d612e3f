//! The home page: whether anything is wrong, why, and where.
//!
//! Its map is a table of apps by cluster. However large the fleet is, the map shows only the worst apps and the worst
//! clusters, with links to further pages.

use flotilla_crds::{State, Stored, WebApp, condition::Reason};
use flotilla_planner::format::plural;
use flotilla_proto::ClusterName;
use maud::{Markup, html};

use super::{
    components::{
        app_link, app_path, cluster_link, decorative_state_icon, first_links, hub_message, paginate,
        safe_text, state_badge, state_icon, state_symbol,
    },
    data::DashboardData,
    fleet_selection::FleetSelection,
    search::{PageQuery, SEARCH_PARAMETER},
};
use crate::{
    app::WebAppExt,
    view::{
        causes::{CRON_JOB_UNASSIGNED, SharedCause, dns_problem},
        display_state::DisplayState,
    },
};

const APPS_PER_PAGE: usize = 30;
const CLUSTERS_PER_PAGE: usize = 30;
const CAUSES_PER_PAGE: usize = 6;

const LEGEND: [State; 7] = [
    State::Ready,
    State::Progressing,
    State::Pending,
    State::Held,
    State::Leaving,
    State::Unreachable,
    State::Failed,
];

/// A copy that is Pending usually moves on by itself, but not if it has one of these reasons.
const LASTING_REASONS: [Reason; 8] = [
    Reason::AgentTooOld,
    Reason::SecretsNotAccepted,
    Reason::InvalidSpec,
    Reason::KindNotAllowed,
    Reason::NamespaceNotAdmitted,
    Reason::RevisionMissing,
    Reason::Tainted,
    Reason::UnknownCluster,
];

pub fn render(data: &DashboardData, query: &PageQuery) -> Markup {
    let selection = FleetSelection::new(data, query);
    let apps = selection.apps_worst_first();
    let clusters = selection.clusters_worst_first();
    let causes = selection.causes();
    let causes_page = paginate(&causes, "causes", CAUSES_PER_PAGE, query);
    html! {
        (headline(&apps, &selection, &causes, query))
        @if !causes.is_empty() {
            section aria-labelledby="causes" {
                h2 #causes { "By cause" }
                ul.causes { @for cause in causes_page.items { (cause_card(cause)) } }
                (causes_page.navigation)
            }
        }
        @if !clusters.is_empty() { (map_section(data, &apps, &clusters, query)) }
    }
}

fn needs_attention(cause: &SharedCause) -> bool {
    cause.state.needs_attention()
        || cause.reason == CRON_JOB_UNASSIGNED
        || cause
            .apps
            .first()
            .and_then(|app| dns_problem(app))
            .is_some_and(|(reason, _)| reason == cause.reason)
        || LASTING_REASONS.iter().any(|reason| reason.as_ref() == cause.reason)
}

fn headline(
    apps: &[&Stored<WebApp>],
    selection: &FleetSelection,
    causes: &[SharedCause],
    query: &PageQuery,
) -> Markup {
    let clusters = &selection.clusters;
    let is_searching = !query.search_words().is_empty();
    let problem_count = causes.iter().filter(|cause| needs_attention(cause)).count();
    let ready_app_count = apps.iter().filter(|app| DisplayState::of_app(app) == DisplayState::READY).count();
    let healthy_cluster_count = clusters.values().filter(|state| !state.needs_attention()).count();

    let (state, title) = if problem_count > 0 {
        (DisplayState::Stalled, format!("{} to look at", plural(problem_count, "problem")))
    } else if is_searching && apps.is_empty() && clusters.is_empty() {
        (DisplayState::Is(State::Pending), "Nothing matches the search".into())
    } else if apps.is_empty() {
        (DisplayState::Is(State::Pending), "No apps yet".into())
    } else if ready_app_count == apps.len() {
        (DisplayState::READY, "Every app is Ready".into())
    } else {
        (DisplayState::Is(State::Progressing), "Nothing has failed, but not every app is Ready yet".into())
    };
    html! {
        h1 { (decorative_state_icon(state)) (title) }
        p.subtitle {
            (ready_app_count) " of " (plural(apps.len(), "app")) " Ready · "
            (healthy_cluster_count) " of " (plural(clusters.len(), "cluster")) " with nothing wrong"
            @if is_searching { " · matching " q { (safe_text(query.search_text())) } " · " a href="/" { "Show all" } }
        }
    }
}

fn cause_card(cause: &SharedCause) -> Markup {
    let search_for_reason = PageQuery::default().link_with(SEARCH_PARAMETER, cause.reason);
    html! {
        li.card {
            h3 {
                (state_badge(cause.state))
                // A search finds apps by their reasons, but not clusters.
                @if cause.apps.is_empty() {
                    (safe_text(cause.reason))
                } @else {
                    a href={ "/" (search_for_reason) } { (safe_text(cause.reason)) }
                }
            }
            p.message { (hub_message(&cause.sample_message())) }
            dl.affected {
                @if !cause.apps.is_empty() {
                    dt { "Apps" } dd { (first_links(cause.apps.iter().copied().map(app_link))) }
                }
                @if !cause.clusters.is_empty() {
                    dt { "Clusters" } dd { (first_links(cause.clusters.iter().copied().map(cluster_link))) }
                }
            }
        }
    }
}

fn map_section(
    data: &DashboardData,
    apps: &[&Stored<WebApp>],
    clusters: &[&ClusterName],
    query: &PageQuery,
) -> Markup {
    let apps_page = paginate(apps, "apps", APPS_PER_PAGE, query);
    let clusters_page = paginate(clusters, "clusters", CLUSTERS_PER_PAGE, query);
    html! {
        section aria-labelledby="map" {
            div.spread {
                h2 #map { "Apps by cluster" }
                p.legend { @for state in LEGEND { (state_badge(DisplayState::Is(state))) } }
            }
            div.card.scroll { table.map {
                thead { tr {
                    th scope="col" { span.muted { "Worst first" } }
                    th scope="col" { span.muted { "Ready on" } }
                    @for name in clusters_page.items {
                        th.cluster scope="col" {
                            div { (cluster_link(name)) }
                            @if let Some(readiness) = data.unready_member(name) { (state_icon(readiness.state)) }
                        }
                    }
                } }
                tbody { @for app in apps_page.items { (map_row(app, clusters_page.items)) } }
            } }
            div.spread { (apps_page.navigation) (clusters_page.navigation) }
        }
    }
}

fn map_row(app: &Stored<WebApp>, clusters: &[&ClusterName]) -> Markup {
    let id = app.id();
    let status = app.status.as_ref().ok();
    let summary = status.and_then(|status| status.summary.clone()).unwrap_or_default();
    html! {
        tr {
            th scope="row" { span.badge { (state_icon(DisplayState::of_app(app))) (app_link(app)) } }
            td.count { (summary.ready) "/" (summary.clusters) }
            @for name in clusters {
                td {
                    @if let Some(row) = status.and_then(|status| status.row(name)) {
                        @let state = DisplayState::Is(row.state);
                        @let description = format!("{id} on {name}: {state} {}", row.reason);
                        // The arrow keys move between the cells, so Tab skips them.
                        a.icon.(state) href={ (app_path(&id)) "?" (SEARCH_PARAMETER) "=" (name) }
                            title=(description) aria-label=(description) tabindex="-1" { (state_symbol(state)) }
                    }
                }
            }
        }
    }
}
