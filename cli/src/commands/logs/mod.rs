//! `flotilla logs`: prints the logs of an app's pods on many clusters.
//!
//! `reader` receives one cluster's chunks, `lines` makes lines of them, and `format` writes those out. With `--follow`,
//! `follow` keeps the session and the set of clusters current, and `follower` resumes each cluster's query.

mod follow;
mod follower;
mod format;
mod lines;
mod reader;

use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_crds::duration;
use flotilla_proto::grpc::wire::{LogsQuery, PodFilter};
use futures::future::join_all;
use tonic::Code;

use self::{
    follow::FleetFollower,
    format::{LogFormatter, LogItem},
    lines::Times,
    reader::ClusterReader,
};
use super::{
    app_arg::AppArg,
    cluster_choice::{ClusterChoiceArgs, max_clusters_parser},
};
use crate::{
    client::{
        ApiClient,
        session::{Relays, describe_status},
    },
    view::{
        output::OutputArg,
        printer::{Printer, print_with},
    },
};

const DEFAULT_TAIL: i64 = 10;
/// The reason for a crash is often above a long stack trace.
const DEFAULT_PREVIOUS_TAIL: i64 = 100;

#[derive(clap::Args)]
pub struct LogsArgs {
    #[command(flatten)]
    app: AppArg,

    #[command(flatten)]
    clusters: ClusterChoiceArgs,

    /// Ask at most this many clusters, worst first
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = max_clusters_parser())]
    max_clusters: usize,

    /// Read only the pods of this process: web, or the name of a worker, a cron job or a hook
    #[arg(long)]
    process: Option<String>,

    /// Read only this pod
    #[arg(long)]
    pod: Option<String>,

    /// Read this container [default: each pod's main container]
    #[arg(short, long, value_name = "NAME")]
    container: Option<String>,

    /// Keep printing new lines, from new pods and clusters too, until interrupted
    #[arg(short, long)]
    follow: bool,

    /// Print only lines newer than this, such as 10m
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    since: Option<Duration>,

    /// Start with this many of each pod's last lines, or -1 for all [default: all with --pod or --since, else 100 with
    /// --previous, else 10]
    #[arg(long, value_name = "N", allow_negative_numbers = true, value_parser = clap::value_parser!(i64).range(-1..))]
    tail: Option<i64>,

    /// Read each container's previous run, which shows why it crashed
    #[arg(short, long, conflicts_with = "follow")]
    previous: bool,

    /// Start each line with its time
    #[arg(long)]
    timestamps: bool,

    /// Leave out the [cluster/pod] before each line
    #[arg(long, conflicts_with = "format")]
    no_prefix: bool,

    #[command(flatten)]
    output: OutputArg,
}

impl LogsArgs {
    fn query(&self) -> LogsQuery {
        let tail_lines = match self.tail {
            Some(lines) => (lines >= 0).then_some(lines),
            None if self.pod.is_some() || self.since.is_some() => None,
            None if self.previous => Some(DEFAULT_PREVIOUS_TAIL),
            None => Some(DEFAULT_TAIL),
        };
        let [pod, process, container] =
            [&self.pod, &self.process, &self.container].map(|name| name.clone().unwrap_or_default());
        LogsQuery {
            filter: Some(PodFilter { pod, process, container }),
            follow: self.follow,
            previous: self.previous,
            since_seconds: self.since.map(|since| since.as_secs().cast_signed()),
            tail_lines,
            // Resuming needs each line's time.
            timestamps: self.timestamps || self.follow,
            ..LogsQuery::default()
        }
    }
}

pub async fn run(client: &ApiClient, args: LogsArgs) -> Result<()> {
    let app = client.app_id(&args.app.name);
    let request = args.clusters.request(app.clone());
    let session = client.open_session(&request).await?;
    let choice = args.clusters.choose(&app, &session.clusters, args.max_clusters)?;
    print_with(LogFormatter::for_stdout(!args.no_prefix, args.output.format), async |printer| {
        for notice in choice.notices() {
            printer.print(LogItem::Note(notice)).await;
        }
        let has_read = if args.follow && !choice.asked.is_empty() {
            let times = if args.timestamps { Times::TrackAndKeep } else { Times::TrackAndStrip };
            let follower = FleetFollower::new(args.query(), times, args.max_clusters, printer);
            follower.run(client, &request, session).await?
        } else {
            read_once(&session.relays(), &choice.asked, &args, &printer).await
        };
        ensure!(has_read, "no log of {app} could be read; `flotilla pods {app}` lists its pods");
        Ok(())
    })
    .await
}

/// Reads all the clusters side by side, and returns whether any gave a log.
async fn read_once(
    relays: &Relays,
    clusters: &[String],
    args: &LogsArgs,
    printer: &Printer<LogItem>,
) -> bool {
    let read = async |cluster: &String| {
        let mut reader = ClusterReader::new(cluster, Times::Ignore, printer.clone());
        match reader.read_once(relays, args.query()).await {
            Ok(has_read) => has_read,
            // A named pod is on one cluster, and the others need not say that they lack it.
            Err(status) if status.code() == Code::NotFound && args.pod.is_some() && clusters.len() > 1 => {
                false
            }
            Err(status) => {
                reader.warn(&describe_status(&status)).await;
                reader.has_log
            }
        }
    };
    join_all(clusters.iter().map(read)).await.contains(&true)
}
