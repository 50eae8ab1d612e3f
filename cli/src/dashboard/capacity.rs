//! The part of an app's page that shows how much of their bounds its autoscalers use.

use std::cmp::Reverse;

use flotilla_crds::{Stored, WebApp};
use maud::{Markup, html};

use super::components::{cluster_link, safe_text};
use crate::view::{autoscaling::AutoscalingView, copy_row::CopyRow};

const MAX_CARDS: usize = 8;

/// Renders the fleet's total, and a card for each of the busiest clusters. The table of clusters has the rest.
pub fn render(app: &Stored<WebApp>) -> Markup {
    let Some(total) = AutoscalingView::of(app) else { return html! {} };
    let rows = app.status.iter().flat_map(CopyRow::all);
    let mut clusters: Vec<_> = rows.filter_map(|row| Some((row.autoscaler?, row.status.name))).collect();
    clusters.sort_by_key(|(autoscaler, _)| Reverse((autoscaler.at_bound, autoscaler.replicas)));
    html! {
        h2 { "Autoscaling" }
        p { (safe_text(&total.summary())) }
        ul.shares {
            @for (autoscaler, cluster) in clusters.iter().take(MAX_CARDS) {
                li.card {
                    h3 { (cluster_link(cluster)) }
                    @if let Some(replicas) = autoscaler.replicas {
                        progress value=(replicas) max=(autoscaler.max_replicas.max(1)) aria-hidden="true" {}
                    }
                    p.muted[!autoscaler.at_bound] { (autoscaler) }
                }
            }
        }
        @if clusters.len() > MAX_CARDS {
            p.muted { "These are " (MAX_CARDS) " of " (clusters.len()) " clusters, the busiest known first. The table below has all." }
        }
    }
}
