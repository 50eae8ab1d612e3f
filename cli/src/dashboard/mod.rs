//! The read-only website that `flotilla dashboard` serves.
//!
//! `watcher` keeps a `DashboardData` current. For each request, `server` has one of the `*_page` modules render HTML
//! from it. In the browser, `assets/live.js` fetches the page again periodically and swaps in the new content.
//! Only `inspection` reaches into a member, and only when the viewer presses a button.

mod app_page;
mod capacity;
mod cluster_page;
mod components;
mod copies_table;
mod data;
mod fleet_map;
mod fleet_page;
mod fleet_selection;
mod gates;
mod inspection;
mod inspection_page;
mod layout;
mod next_steps;
mod page_query;
mod search;
mod server;
#[cfg(test)]
mod state_tests;
#[cfg(test)]
mod tests;
mod watcher;

pub use server::serve;
pub use watcher::DashboardWatcher;
