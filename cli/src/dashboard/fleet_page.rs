//! The home page: whether anything is wrong, what waits for a person, and each problem's cause, above the map.

use std::collections::BTreeSet;

use flotilla_crds::{State, condition::Reason};
use flotilla_planner::format::plural;
use maud::{Markup, html};

use super::{
    components::{
        app_link, cluster_link, decorative_state_icon, first_links, hub_message, paginate, safe_text,
        state_badge,
    },
    data::DashboardData,
    fleet_map,
    fleet_selection::FleetSelection,
    next_steps,
    page_query::{PageQuery, SEARCH_PARAMETER},
};
use crate::view::{
    self,
    causes::{CRON_JOB_UNASSIGNED, SharedCause, dns_problem},
    display_state::DisplayState,
    person_waits::PersonWait,
};

const CAUSES_PER_PAGE: usize = 6;

/// A copy that is Pending usually moves on by itself, but not if it has one of these reasons.
const LASTING_REASONS: [Reason; 10] = [
    Reason::AgentTooOld,
    Reason::SecretsNotAccepted,
    Reason::CannotMove,
    Reason::InvalidSpec,
    Reason::KindNotAllowed,
    Reason::NamespaceNotAdmitted,
    Reason::NoPrometheus,
    Reason::RevisionMissing,
    Reason::Tainted,
    Reason::UnknownCluster,
];

pub fn render(data: &DashboardData, query: &PageQuery) -> Markup {
    let selection = FleetSelection::new(data, &query.search());
    let mut causes = selection.causes();
    causes.sort_by_key(|cause| !needs_attention(cause));
    let causes_page = paginate(&causes, "causes", CAUSES_PER_PAGE, query);
    let mut waits = Vec::new();
    for app in &selection.apps {
        waits.extend(PersonWait::of_app(app).into_iter().map(|wait| (Some(app_link(app)), wait)));
    }
    for (name, _) in &selection.clusters {
        let wait = data.member(name.as_str()).and_then(PersonWait::of_cluster);
        waits.extend(wait.map(|wait| (Some(cluster_link(name)), wait)));
    }
    html! {
        (headline(data, &selection, &causes, waits.len(), query))
        (next_steps::person_waits(&waits, query))
        @if !causes.is_empty() {
            section aria-labelledby="causes" {
                h2 #causes { "By cause" }
                ul.causes { @for cause in causes_page.items { (cause_card(cause)) } }
                (causes_page.navigation)
            }
        }
        (fleet_map::render(data, &selection, query))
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
    data: &DashboardData,
    FleetSelection { apps, clusters, .. }: &FleetSelection,
    causes: &[SharedCause],
    wait_count: usize,
    query: &PageQuery,
) -> Markup {
    let is_searching = !query.search().is_empty();
    let problems: Vec<_> = causes.iter().filter(|cause| needs_attention(cause)).collect();
    let ready_app_count = apps.iter().filter(|app| DisplayState::of_app(app) == DisplayState::READY).count();
    let troubled: BTreeSet<_> = problems.iter().flat_map(|cause| cause.clusters.iter().copied()).collect();
    let healthy =
        clusters.iter().filter(|(name, _)| !troubled.contains(name) && data.unready_member(name).is_none());

    let pending = DisplayState::Is(State::Pending);
    let (app, among) = if is_searching { ("matching app", " among the matches") } else { ("app", "") };
    let (state, title) = if !problems.is_empty() {
        (DisplayState::Stalled, format!("{} to look at{among}", plural(problems.len(), "problem")))
    } else if wait_count > 0 {
        (DisplayState::Is(State::Held), format!("{} to make{among}", plural(wait_count, "decision")))
    } else if apps.is_empty() {
        let title = match (is_searching, clusters.is_empty()) {
            (true, true) => "Nothing matches the search",
            (true, false) => "Only clusters match the search",
            (false, _) => "No apps yet",
        };
        (pending, title.into())
    } else if ready_app_count < apps.len() {
        (
            DisplayState::Is(State::Progressing),
            format!("Nothing has failed, but not every {app} is Ready yet"),
        )
    } else if data.is_known_current() {
        (DisplayState::READY, format!("Every {app} is Ready"))
    } else {
        (pending, format!("Every {app} was Ready when the hub last reported"))
    };
    html! {
        h1 { (decorative_state_icon(state)) (title) }
        p.subtitle {
            @if is_searching { "Matches for " q { (safe_text(query.search_text())) } ": " }
            (ready_app_count) " of " (plural(apps.len(), "app")) " Ready · "
            (healthy.count()) " of " (plural(clusters.len(), "cluster")) " with nothing wrong"
            @if is_searching { " · " a href="/" { "Show all" } }
        }
    }
}

fn cause_card(cause: &SharedCause) -> Markup {
    let search_for_reason = PageQuery::default().link_with(SEARCH_PARAMETER, cause.reason);
    // An app's steps may be about another of its problems, so they are offered only for its worst.
    let first_app = cause.apps.first().filter(|app| DisplayState::of_app(app) >= cause.state);
    let step = first_app.and_then(|app| view::next_steps::all(app).into_iter().next());
    html! {
        li.card {
            h3 { (state_badge(cause.state)) a href={ "/" (search_for_reason) } { (safe_text(cause.reason)) } }
            dl.affected {
                @if !cause.apps.is_empty() {
                    dt { "Apps" } dd { (first_links(cause.apps.iter().copied().map(app_link))) }
                }
                @if !cause.clusters.is_empty() {
                    dt { "Clusters" } dd { (first_links(cause.clusters.iter().copied().map(cluster_link))) }
                }
            }
            p { (hub_message(&cause.sample_message())) }
            @if let Some(step) = step { p.muted { (hub_message(&step)) } }
        }
    }
}
