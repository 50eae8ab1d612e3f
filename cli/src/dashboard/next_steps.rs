//! The sections at the top of a page that say what to run: what waits for a person, and what may help.

use maud::{Markup, html};

use super::{
    components::{hub_message, paginate, safe_text},
    page_query::PageQuery,
};
use crate::view::person_waits::PersonWait;

const WAITS_PER_PAGE: usize = 6;

/// Each wait comes with a link to its app or cluster, unless the page is about that one.
pub fn person_waits(waits: &[(Option<Markup>, PersonWait)], query: &PageQuery) -> Markup {
    let page = paginate(waits, "decisions", WAITS_PER_PAGE, query);
    html! {
        @if !waits.is_empty() {
            section aria-labelledby="decisions" {
                h2 #decisions { "Waiting for a person" }
                ul.waits {
                    @for (link, wait) in page.items {
                        li.card {
                            @if let Some(link) = link { h3 { (link) } }
                            p { (safe_text(&wait.what)) }
                            p { (hub_message(&wait.command)) }
                        }
                    }
                }
                (page.navigation)
            }
        }
    }
}

pub fn suggestions(steps: &[String]) -> Markup {
    html! {
        @if !steps.is_empty() {
            h2 { "What to do next" }
            div.steps { @for step in steps { p { (hub_message(step)) } } }
        }
    }
}
