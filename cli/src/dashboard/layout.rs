//! The HTML around every page's content: the head, the header with its search box, and the warnings about stale data.

use maud::{DOCTYPE, Markup, html};

use super::{
    components::safe_text,
    data::{DashboardData, Staleness},
    page_query::{PageQuery, SEARCH_PARAMETER},
};

pub fn page(data: &DashboardData, query: &PageQuery, title: &str, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · Flotilla" }
                link rel="icon" href="/icon.svg";
                link rel="stylesheet" href="/style.css";
                script src="/live.js" {}
            }
            body {
                a.skip-link href="#content" { "Skip to the content" }
                header {
                    a.brand href="/" { img src="/icon.svg" alt="" width="26" height="26"; "Flotilla" }
                    @if let Some(namespace) = &data.namespace {
                        span.muted { "Namespace " (safe_text(namespace)) }
                    }
                    form role="search" {
                        input #search type="search" name=(SEARCH_PARAMETER) value=(query.search_text())
                            aria-label="Search this page" placeholder="Search for any word"
                            autocomplete="off" spellcheck="false";
                        kbd aria-hidden="true" { "/" }
                    }
                    button #theme type="button" { "Light or dark" }
                }
                // The script shows this when it cannot fetch the page.
                p #stopped .stale role="alert" hidden {
                    "▲ Stale. " code { "flotilla dashboard" } " has stopped, so this page no longer changes."
                }
                main #content {
                    @if let Some(Staleness { cause, since }) = data.staleness() {
                        p.stale role="alert" {
                            "▲ Stale. " (cause) ", so what follows may have changed"
                            @if let Some(since) = since { " since " (since.strftime("%F %T UTC")) } "."
                        }
                    } @else if let Some(warning) = data.hub.warning() {
                        p.stale role="status" { "▲ Unconfirmed: " (warning) "." }
                    }
                    (content)
                }
            }
        }
    }
}

pub fn not_found(title: &str) -> Markup {
    html! {
        h1 { "Not found: " (safe_text(title)) }
        p { "It does not exist, or your rights do not show it. " a href="/" { "Back to the fleet" } }
    }
}
