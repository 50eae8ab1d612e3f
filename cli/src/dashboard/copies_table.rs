//! The table of copies, which has a row for each cluster on an app's page, and for each app on a cluster's page.

use flotilla_crds::{State, Stored, WebApp};
use maud::{Markup, html};

use super::{
    components::{
        app_link, cluster_link, hub_message, inspect_button, paginate, safe_text, state_badge, table_header,
    },
    data::DashboardData,
    page_query::PageQuery,
    search::{Found, Search},
};
use crate::{
    app::WebAppExt,
    view::{copy_row::CopyRow, display_state::DisplayState, images::SpecComparison, text},
};

const COPIES_PER_PAGE: usize = 100;

#[derive(Clone, Copy)]
pub enum RowsFor {
    Apps,
    Clusters,
}

pub struct TableEntry<'a> {
    pub app: &'a Stored<WebApp>,
    pub row: CopyRow,
}

/// Renders the copies that match the search under a heading, worst first.
pub fn render(
    data: &DashboardData,
    rows_for: RowsFor,
    mut copies: Vec<TableEntry>,
    query: &PageQuery,
) -> Markup {
    let (total, search) = (copies.len(), query.search());
    copies.retain(|copy| search.is_empty() || search.is_complete(find_words(data, rows_for, copy, &search)));
    let is_named = |copy: &TableEntry| copy.row.status.name.as_str() == query.search_text();
    copies.sort_by_key(|copy| (!is_named(copy), copy.row.status.state, !copy.row.status.scaling_limited));
    let (list_name, title) = match rows_for {
        RowsFor::Apps => ("apps", "Apps"),
        RowsFor::Clusters => ("clusters", "Clusters"),
    };
    let page = paginate(&copies, list_name, COPIES_PER_PAGE, query);
    html! {
        h2 id=(list_name) { (title) }
        @if copies.len() < total {
            p.muted { "The search finds " (copies.len()) " of " (total) ". " a href={ "?#" (list_name) } { "Show all" } }
        }
        @if total == 0 { p.muted { "None." } }
        @if !page.items.is_empty() {
            table.list.stacks {
                (table_header(&["Name", "State", "Revision", "Ready replicas", "Detail"]))
                tbody { @for copy in page.items { (table_row(rows_for, copy)) } }
            }
            (page.navigation)
        }
    }
}

fn find_words(
    data: &DashboardData,
    rows_for: RowsFor,
    TableEntry { app, row }: &TableEntry,
    search: &Search,
) -> Found {
    let status = &row.status;
    let of_name = match rows_for {
        RowsFor::Apps => search.in_app(app),
        RowsFor::Clusters => search.in_cluster(status.name.as_str(), data.member(status.name.as_str())),
    };
    let notes = status.notes.iter().map(|note| &note.message);
    of_name
        | search.in_texts([status.state.to_string(), row.replicas(), row.detail()])
        | search.in_texts(notes.chain([&status.reason]).chain(&status.image))
        | search.in_texts(row.autoscaler)
}

fn table_row(rows_for: RowsFor, TableEntry { app, row }: &TableEntry) -> Markup {
    let status = &row.status;
    let other_image =
        status.image.as_ref().filter(|image| app.spec.as_ref().is_ok_and(|spec| spec.image != **image));
    let why_it_differs = other_image
        .filter(|_| status.message.is_empty())
        .and_then(|_| SpecComparison::new(app)?.why_it_differs(status));
    html! {
        tr {
            th scope="row" { div.name { @match rows_for {
                RowsFor::Apps => (app_link(app)),
                RowsFor::Clusters => (cluster_link(&status.name)),
            } } }
            td { (state_badge(DisplayState::Is(status.state))) }
            td data-label="Revision" { (text::or_dash(status.revision)) }
            td data-label="Ready" {
                (row.replicas())
                @if let Some(autoscaler) = row.autoscaler { div.muted[!autoscaler.at_bound] { (autoscaler) } }
            }
            td.wide {
                b { (safe_text(&status.reason)) } " " (hub_message(&row.detail()))
                @if let Some(image) = other_image {
                    div.muted {
                        "Running " code { (safe_text(image)) }
                        @if let Some(why) = why_it_differs { ": " (safe_text(&why)) }
                    }
                }
                @for note in &status.notes { div.muted { (hub_message(&note.message)) } }
                @if matches!(status.state, State::Failed | State::Progressing | State::Unreachable) {
                    (inspect_button(&app.id(), &status.name, "Pods and logs"))
                }
            }
        }
    }
}
