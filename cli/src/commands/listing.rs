//! `flotilla pods` and `flotilla events`: ask each cluster for a list, and print the lists as one table.

use std::io::IsTerminal;
use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, ensure};
use flotilla_planner::format::short_list;
use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, timeout_at};
use tonic::Status;

use super::{
    app_arg::AppArg,
    cluster_choice::{ClusterChoiceArgs, UnreadCluster, max_clusters_parser},
};
use crate::{
    client::{
        ApiClient,
        session::{Relays, describe_status},
    },
    view::{
        output::OutputArg,
        pods::{EventRow, PodRow},
        printer::{Plain, PlainSink, Printer, print_with},
        text,
    },
};

/// After this long, the table is printed without the slow clusters. They follow in a second one.
const SLOW_AFTER: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct ListingArgs {
    #[command(flatten)]
    app: AppArg,

    #[command(flatten)]
    clusters: ClusterChoiceArgs,

    /// Ask at most this many clusters, worst first
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = max_clusters_parser())]
    max_clusters: usize,

    #[command(flatten)]
    output: OutputArg,
}

/// A kind of row that can be listed.
pub trait Listed: Serialize + Sized {
    /// Its plural, in messages and as the key in JSON.
    const NAME: &str;

    /// Returns one cluster's rows, and how many did not fit.
    async fn fetch(relays: &Relays, cluster: &str) -> Result<(Vec<Self>, u32), Status>;

    /// Orders rows that come in the order of their clusters, worst first.
    fn sort(_rows: &mut [Self]) {}

    fn table(rows: &[Self]) -> String;
}

impl Listed for PodRow {
    const NAME: &str = "pods";

    async fn fetch(relays: &Relays, cluster: &str) -> Result<(Vec<Self>, u32), Status> {
        let list = relays.pods(cluster).await?;
        Ok((list.pods.into_iter().map(|pod| Self::new(cluster, pod)).collect(), list.omitted))
    }

    fn table(rows: &[Self]) -> String {
        text::table(&Self::HEADER, rows.iter().map(|row| row.cells(Timestamp::now())))
    }
}

impl Listed for EventRow {
    const NAME: &str = "events";

    async fn fetch(relays: &Relays, cluster: &str) -> Result<(Vec<Self>, u32), Status> {
        let list = relays.events(cluster).await?;
        Ok((list.events.into_iter().map(|event| Self::new(cluster, event)).collect(), list.omitted))
    }

    fn sort(rows: &mut [Self]) {
        rows.sort_by_key(|row| row.last_seen);
    }

    fn table(rows: &[Self]) -> String {
        text::table(&Self::HEADER, rows.iter().map(|row| row.cells(Timestamp::now())))
    }
}

pub async fn run<Row: Listed>(client: &ApiClient, args: ListingArgs) -> Result<()> {
    print_with(PlainSink, async |printer| list::<Row>(client, args, printer).await).await
}

async fn list<Row: Listed>(client: &ApiClient, args: ListingArgs, printer: Printer<Plain>) -> Result<()> {
    let app = client.app_id(&args.app.name);
    let session = client.open_session(&args.clusters.request(app.clone())).await?;
    let mut choice = args.clusters.choose(&app, &session.clusters, args.max_clusters)?;
    for notice in choice.notices() {
        printer.print(Plain::Note(notice)).await;
    }

    let relays = &session.relays();
    let mut awaited: BTreeMap<_, _> = choice.asked.iter().enumerate().collect();
    let mut answers: FuturesUnordered<_> = (choice.asked.iter().enumerate())
        .map(|(rank, cluster)| async move { (rank, cluster, Row::fetch(relays, cluster).await) })
        .collect();
    let mut rows_by_rank = BTreeMap::new();
    let mut omitted_by_cluster = BTreeMap::new();
    let (mut has_answer, mut has_rows) = (false, false);
    let mut slow_at = Some(Instant::now() + SLOW_AFTER);
    loop {
        let next = match slow_at {
            Some(deadline) => timeout_at(deadline, answers.next()).await,
            None => Ok(answers.next().await),
        };
        let Ok(next) = next else {
            slow_at = None;
            if args.output.is_text() {
                print_table(&printer, take_rows::<Row>(&mut rows_by_rank)).await;
            }
            printer.print(Plain::Note(format!("Still waiting for {}.", short_list(awaited.values())))).await;
            continue;
        };
        let Some((rank, cluster, answer)) = next else { break };
        awaited.remove(&rank);
        match answer {
            Ok((rows, omitted)) => {
                has_answer = true;
                has_rows |= !rows.is_empty();
                rows_by_rank.insert(rank, rows);
                if omitted > 0 {
                    omitted_by_cluster.insert(cluster, omitted);
                    let warning = format!("warning: {cluster}: {omitted} more {} did not fit", Row::NAME);
                    printer.print(Plain::Note(warning)).await;
                }
            }
            Err(status) => {
                let unread = UnreadCluster { cluster: cluster.clone(), reason: describe_status(&status) };
                printer.print(Plain::Note(unread.warning())).await;
                choice.unread.push(unread);
            }
        }
    }

    let rows = take_rows(&mut rows_by_rank);
    if let Some(format) = args.output.format {
        let output = json!({
            "app": app.to_string(),
            Row::NAME: rows,
            "unread": choice.unread,
            "omitted": omitted_by_cluster,
            "clustersLeftOut": choice.left_out,
        });
        // JSON leaves some control characters as they are.
        let text = format.serialize(&output)?;
        let text = if std::io::stdout().is_terminal() {
            crate::view::safe_text::escape(text.as_bytes())
        } else {
            text
        };
        printer.print(Plain::Text(text)).await;
    } else if has_answer && !has_rows {
        printer.print(Plain::Note(format!("No {} found for {app}.", Row::NAME))).await;
    } else {
        print_table(&printer, rows).await;
    }
    ensure!(has_answer, "no cluster of {app} could be read");
    Ok(())
}

fn take_rows<Row: Listed>(rows_by_rank: &mut BTreeMap<usize, Vec<Row>>) -> Vec<Row> {
    let mut rows: Vec<_> = std::mem::take(rows_by_rank).into_values().flatten().collect();
    Row::sort(&mut rows);
    rows
}

async fn print_table<Row: Listed>(printer: &Printer<Plain>, rows: Vec<Row>) {
    if !rows.is_empty() {
        printer.print(Plain::Text(Row::table(&rows))).await;
    }
}
