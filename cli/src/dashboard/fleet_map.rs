//! The home page's table of apps by cluster. However large the fleet is, it shows only the worst of each, with links to
//! further pages.

use flotilla_crds::{State, Stored, WebApp};
use flotilla_proto::ClusterName;
use maud::{Markup, html};

use super::{
    components::{
        app_link, app_path, cluster_link, paginate, safe_text, state_badge, state_icon, state_symbol,
    },
    data::DashboardData,
    fleet_selection::FleetSelection,
    page_query::{PageQuery, SEARCH_PARAMETER},
};
use crate::{app::WebAppExt, view::display_state::DisplayState};

const APPS_PER_PAGE: usize = 30;
const CLUSTERS_PER_PAGE: usize = 30;
const STATES_OF_A_COPY: [State; 7] = [
    State::Ready,
    State::Progressing,
    State::Pending,
    State::Held,
    State::Leaving,
    State::Unreachable,
    State::Failed,
];

pub fn render(data: &DashboardData, selection: &FleetSelection, query: &PageQuery) -> Markup {
    let clusters: Vec<_> = selection.clusters.iter().map(|(name, _)| name).collect();
    let apps_page = paginate(&selection.apps, "apps", APPS_PER_PAGE, query);
    let clusters_page = paginate(&clusters, "clusters", CLUSTERS_PER_PAGE, query);
    let legend = STATES_OF_A_COPY.map(DisplayState::Is).into_iter().chain([DisplayState::Stalled]);
    html! {
        @if !clusters.is_empty() || !selection.apps.is_empty() {
            // The links to further apps and to further clusters both lead here.
            section #clusters aria-labelledby="apps" {
                div.spread {
                    h2 #apps { "Apps by cluster" }
                    p.legend { @for state in legend { (state_badge(state)) } }
                }
                div.spread { (apps_page.navigation) (clusters_page.navigation) }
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
            }
        }
    }
}

fn map_row(app: &Stored<WebApp>, clusters: &[&ClusterName]) -> Markup {
    let (id, readiness) = (app.id(), app.readiness());
    let status = app.status.as_ref().ok();
    let summary = status.and_then(|status| status.summary.clone()).unwrap_or_default();
    html! {
        tr {
            th scope="row" { div.name {
                (state_icon(DisplayState::of_app(app)))
                span { (app_link(app)) @if !readiness.is_ready { " " small.muted { (safe_text(readiness.reason)) } } }
            } }
            td.count { (summary.ready) "/" (summary.clusters) }
            @for name in clusters {
                td {
                    @if let Some(row) = status.and_then(|status| status.row(name)) {
                        @let state = DisplayState::Is(row.state);
                        @let description = format!("{id} on {name}: {state} {}", row.reason);
                        // The arrow keys move between the cells, so Tab skips them.
                        a.icon.(state) href={ (app_path(&id)) "?" (SEARCH_PARAMETER) "=" (name) "#clusters" }
                            title=(description) aria-label=(description) tabindex="-1" { (state_symbol(state)) }
                    }
                }
            }
        }
    }
}
