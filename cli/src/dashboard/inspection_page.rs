//! The page with one app's pods, Events and last log lines on one cluster. Unlike the others, it does not refresh.

use anyhow::Result;
use flotilla_proto::{
    AppId, ClusterName,
    grpc::wire::{Events, Pods},
};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    components::{app_name, app_path, cluster_link, inspect_button, safe_text, table_header},
    inspection::{Inspection, LogTail, MAX_PODS_WITH_LOGS, TAIL_LINES},
};
use crate::view::{
    failing_pods::command_on,
    pods::{EventRow, PodRow},
    safe_text::escape,
};

const MAX_ROWS: usize = 50;
/// A last cell that is longer is a message, and gets the rest of the row.
const SHORT_CELL_BYTES: usize = 10;

/// `inspection` is `None` until the viewer has asked for one.
pub fn render(
    app: &AppId,
    cluster: &ClusterName,
    inspection: Option<Result<Inspection>>,
    now: Timestamp,
) -> Markup {
    html! {
        // The script leaves a page with this attribute as it is.
        h1 data-snapshot { span { a href=(app_path(app)) { (app_name(app)) } " on " (cluster_link(cluster)) } }
        div.spread {
            p.subtitle {
                @if inspection.is_some() { "Asked at " (now.strftime("%F %T")) " UTC. " }
                code { (command_on("logs", app, cluster)) " -f" } " follows the logs."
            }
            (inspect_button(app, cluster, if inspection.is_some() { "Fetch again" } else { "Fetch pods and logs" }))
        }
        @match inspection {
            None => {}
            Some(Err(error)) => (failure(&format!("{error:#}"))),
            Some(Ok(Inspection { pods, events, logs })) => {
                h2 { "Pods" }
                (pods.map_or_else(|message| failure(&message), |pods| pods_table(pods, now)))
                h2 { "Events" }
                (events.map_or_else(|message| failure(&message), |events| events_table(events, now)))
                @if !logs.is_empty() {
                    h2 { "Logs" }
                    p.muted { "The last " (TAIL_LINES) " lines of up to " (MAX_PODS_WITH_LOGS) " pods, worst first." }
                    @for tail in &logs { (log_card(tail)) }
                }
            }
        }
    }
}

fn failure(message: &str) -> Markup {
    html! { p.card role="alert" { "Cannot be shown: " (safe_text(message)) } }
}

fn pods_table(Pods { pods, omitted }: Pods, now: Timestamp) -> Markup {
    let rows = pods.into_iter().map(|pod| PodRow::new("", pod).cells(now));
    table(&["Name", "Process", "Ready", "Status", "Restarts", "Age"], rows, omitted)
}

/// Renders the newest first.
fn events_table(Events { events, omitted }: Events, now: Timestamp) -> Markup {
    let rows = events.into_iter().rev().map(|event| EventRow::new("", event).cells(now));
    table(&["Last seen", "Type", "Reason", "Object", "Count", "Message"], rows, omitted)
}

/// Renders the command line's rows without their first cell, which is the cluster.
fn table(titles: &[&str], rows: impl ExactSizeIterator<Item = Vec<String>>, omitted: u32) -> Markup {
    let hidden = rows.len().saturating_sub(MAX_ROWS) as u64 + u64::from(omitted);
    html! {
        @if rows.len() == 0 { p.muted { "None." } } @else {
            table.list.stacks {
                (table_header(titles))
                tbody {
                    @for cells in rows.take(MAX_ROWS) {
                        tr { @for (index, cell) in cells.iter().enumerate().skip(1) {
                            @if index == titles.len() && cell.len() > SHORT_CELL_BYTES {
                                td.wide { (safe_text(cell)) }
                            } @else {
                                td data-label=[titles.get(index - 1)] { div.name { (safe_text(cell)) } }
                            }
                        } }
                    }
                }
            }
        }
        @if hidden > 0 { p.muted { "And " (hidden) " more." } }
    }
}

fn log_card(LogTail { pod, is_previous, bytes, notice }: &LogTail) -> Markup {
    html! {
        section.card.log {
            h3 { (safe_text(pod)) @if *is_previous { span.muted { "before its last restart" } } }
            @if !bytes.is_empty() { pre { (escape(bytes)) } }
            @match notice {
                Some(notice) => p.muted { (safe_text(notice)) },
                None => @if bytes.is_empty() { p.muted { "It has printed nothing." } },
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use flotilla_proto::grpc::wire::Pod;

    use super::*;

    #[test]
    fn what_a_member_sends_is_bounded_and_stays_text() {
        let hostile = "<img src=x>\u{202e}";
        let pod = Pod { name: hostile.into(), ..Pod::default() };
        let log = LogTail {
            pod: hostile.into(),
            is_previous: true,
            bytes: hostile.into(),
            notice: Some(hostile.into()),
        };
        let inspection = Inspection {
            pods: Ok(Pods { pods: vec![pod; 60], omitted: 5 }),
            events: Err(hostile.into()),
            logs: vec![log],
        };
        let (app, cluster) = (AppId::new("team", "shop"), ClusterName::new("a"));
        let page = render(&app, &cluster, Some(Ok(inspection)), Timestamp::UNIX_EPOCH).into_string();
        assert_eq!(page.matches(r"&lt;img src=x&gt;\u{202e}").count(), MAX_ROWS + 4);
        assert!(page.contains("And 15 more.") && !page.contains("<img"), "{page}");
    }
}
