//! The pieces of HTML that the pages share. maud escapes all text that is put into them.

use flotilla_crds::{State, Stored, WebApp};
use flotilla_proto::{AppId, ClusterName};
use maud::{Markup, html};

use super::page_query::PageQuery;
use crate::{
    app::WebAppExt,
    view::{display_state::DisplayState, text},
};

const MAX_LINKS_SHOWN: usize = 4;

/// Returns the symbol for a state, which is shown so that no state is told by its colour alone. The colour comes from
/// the CSS class that has the state's name.
pub fn state_symbol(state: DisplayState) -> &'static str {
    match state {
        DisplayState::Stalled => "!",
        DisplayState::Is(State::Failed) => "✕",
        DisplayState::Is(State::Unreachable) => "?",
        DisplayState::Is(State::Pending) => "…",
        DisplayState::Is(State::Progressing) => "↻",
        DisplayState::Is(State::Held) => "‖",
        DisplayState::Is(State::Leaving) => "→",
        DisplayState::Is(State::Ready) => "✓",
    }
}

/// Renders a state's icon alone. A screen reader says the state's name.
pub fn state_icon(state: DisplayState) -> Markup {
    html! { span.icon.(state) role="img" aria-label=(state) { (state_symbol(state)) } }
}

/// Renders a state's icon for use beside text that says the same. A screen reader skips it.
pub fn decorative_state_icon(state: DisplayState) -> Markup {
    html! { span.icon.(state) aria-hidden="true" { (state_symbol(state)) } }
}

/// Renders a state's icon and its name.
pub fn state_badge(state: DisplayState) -> Markup {
    html! { span.badge { (decorative_state_icon(state)) (state) } }
}

/// Renders text from a cluster so that it can neither hide characters nor reorder the text around it.
pub fn safe_text(untrusted: &str) -> Markup {
    html! { bdi { (text::sanitize(untrusted)) } }
}

/// Renders a message from the hub. The commands that it suggests are between backticks, and are shown as code.
pub fn hub_message(message: &str) -> Markup {
    let are_backticks_paired = message.matches('`').count().is_multiple_of(2);
    if !are_backticks_paired {
        return safe_text(message);
    }
    html! {
        @for (index, part) in message.split('`').enumerate() {
            @if index % 2 == 0 { (safe_text(part)) } @else { code { (safe_text(part)) } }
        }
    }
}

pub fn app_path(id: &AppId) -> String {
    format!("/apps/{}/{}", id.namespace, id.name)
}

pub fn app_name(id: &AppId) -> Markup {
    html! { span.muted { (&*id.namespace) "/" } (&*id.name) }
}

pub fn app_link(app: &Stored<WebApp>) -> Markup {
    let id = app.id();
    html! { a href=(app_path(&id)) { (app_name(&id)) } }
}

pub fn cluster_link(name: &ClusterName) -> Markup {
    html! { a href={ "/clusters/" (name) } { (name) } }
}

/// Renders the button that fetches an app's pods, Events and logs from a cluster. It posts, so that no link, prefetch
/// or refresh can create a LogRequest.
pub fn inspect_button(app: &AppId, cluster: &ClusterName, label: &str) -> Markup {
    html! { form.inspect method="post" action={ (app_path(app)) "/clusters/" (cluster) } { button { (label) } } }
}

/// Renders the first few links, and how many more there are.
pub fn first_links(links: impl ExactSizeIterator<Item = Markup>) -> Markup {
    let hidden_count = links.len().saturating_sub(MAX_LINKS_SHOWN);
    html! {
        @for (index, link) in links.take(MAX_LINKS_SHOWN).enumerate() { @if index > 0 { ", " } (link) }
        @if hidden_count > 0 { " " span.muted { "and " (hidden_count) " more" } }
    }
}

/// Renders labelled values side by side, and leaves out those that are missing or empty.
pub fn facts_list<'a>(facts: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Markup {
    html! {
        dl.facts {
            @for (label, value) in facts {
                @if let Some(value) = value.filter(|value| !value.is_empty()) {
                    div { dt { (label) } dd { (safe_text(&value)) } }
                }
            }
        }
    }
}

pub fn table_header(titles: &[&str]) -> Markup {
    html! { thead { tr { @for title in titles { th scope="col" { (title) } } } } }
}

/// One page of a long list.
pub struct ListPage<'a, T> {
    pub items: &'a [T],
    /// The links to the previous and the next page. It is empty if the whole list fits on one page.
    pub navigation: Markup,
}

/// Returns the page of a list that the query asks for, or the last page if that is out of range. `list_name` is both
/// the query parameter for the offset and the noun in the navigation. The links lead to the element with that id.
pub fn paginate<'a, T>(
    items: &'a [T],
    list_name: &str,
    page_size: usize,
    query: &PageQuery,
) -> ListPage<'a, T> {
    let last_page_start = items.len().saturating_sub(1) / page_size * page_size;
    let start = query.offset(list_name).min(last_page_start);
    let end = items.len().min(start + page_size);
    let link_to = |offset: usize| format!("{}#{list_name}", query.link_with(list_name, offset));
    let navigation = html! {
        @if items.len() > page_size {
            nav.pagination aria-label={ "Pages of " (list_name) } {
                (start + 1) "–" (end) " of " (items.len()) " " (list_name)
                @if start > 0 { a href=(link_to(start.saturating_sub(page_size))) { "Previous" } }
                @if end < items.len() { a href=(link_to(end)) { "Next" } }
            }
        }
    };
    ListPage { items: &items[start..end], navigation }
}
