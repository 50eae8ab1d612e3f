//! `flotilla status`: prints the status of apps once, or again at every change.

use std::{io::IsTerminal, time::Duration};

use anyhow::Result;
use flotilla_crds::{Stored, WebApp};
use kube::api::ListParams;
use serde::Serialize;
use tokio::time::{MissedTickBehavior, interval};

use super::app_arg;
use crate::{
    app::WebAppExt,
    client::{ApiClient, WatchCache, errors, hub::HubLiveness},
    view::{
        app_status::{self, AppStatusView},
        output::{OutputArg, OutputFormat},
        terminal, text,
    },
};

const LEADER_CHECK_INTERVAL: Duration = Duration::from_secs(5);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
pub struct StatusArgs {
    /// Show this app, as NAME or NAMESPACE/NAME, with a row for each of its clusters
    #[arg(conflicts_with_all = ["all_namespaces", "selector"], value_parser = app_arg::parse_name)]
    app: Option<String>,

    /// Show the apps of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Show only the apps with these labels
    #[arg(short = 'l', long)]
    selector: Option<String>,

    /// Leave out the apps and clusters that are Ready, except an app with a fault in its placement, Secrets, DNS or cron jobs
    #[arg(long)]
    problems: bool,

    /// Keep showing changes until interrupted
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
struct StatusOutput {
    /// No hub is leading, or the watch is broken, so the statuses may be out of date.
    stale: bool,
    apps: Vec<AppStatusView>,
}

pub async fn run(client: &ApiClient, args: StatusArgs) -> Result<()> {
    let api = if args.all_namespaces { client.all_apps_api() } else { client.apps_api() };
    let params = ListParams {
        label_selector: args.selector.clone(),
        field_selector: args.app.as_ref().map(|name| format!("metadata.name={name}")),
        ..ListParams::default()
    };
    // This comes first even with --watch, because a failed list gives an error and a failed watch only retries.
    let apps = client.call("list the WebApps", api.list(&params)).await?.items;
    if args.watch {
        return watch(client, &args, WatchCache::new(api, params)).await;
    }
    if let Some(name) = &args.app
        && apps.is_empty()
    {
        return Err(errors::no_such_app(client.namespace(), name));
    }
    let stale = client.warn_if_no_leader().await;
    terminal::print(&format_apps(&args, client.namespace(), apps.iter().collect(), stale)?)
}

fn format_apps(
    args: &StatusArgs,
    namespace: &str,
    mut apps: Vec<&Stored<WebApp>>,
    stale: bool,
) -> Result<String> {
    let has_any_app = !apps.is_empty();
    // An app that is asked for by name is shown even if it is Ready.
    if args.problems && args.app.is_none() {
        apps.retain(|app| {
            !app.readiness().is_ready
                || app.unscheduled_cron_jobs().next().is_some()
                || app.dns_fault().is_some()
                || app.caveats().next().is_some()
        });
    }
    let view_of = |app: &Stored<WebApp>| {
        let mut view = AppStatusView::of(app);
        if args.problems {
            view.hide_ready_clusters();
        }
        view
    };
    if let Some(format) = args.output.format {
        return format.serialize(&StatusOutput { stale, apps: apps.into_iter().map(view_of).collect() });
    }
    Ok(match apps[..] {
        [] if has_any_app => "Every app is Ready.\n".into(),
        [] if args.all_namespaces => "No WebApps found.\n".into(),
        [] => format!("No WebApps found in the namespace {}.\n", text::sanitize(namespace)),
        [app] if args.app.is_some() => view_of(app).to_text(),
        _ => app_status::overview(&apps, args.all_namespaces),
    })
}

/// What `--watch` shows at one moment.
#[derive(PartialEq)]
struct WatchFrame {
    text: String,
    warning: Option<String>,
}

/// Prints the status whenever it changes. A terminal is redrawn in place, and a pipe gets one frame after another.
async fn watch(client: &ApiClient, args: &StatusArgs, mut cache: WatchCache<Stored<WebApp>>) -> Result<()> {
    let mut leader_check = interval(LEADER_CHECK_INTERVAL);
    leader_check.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut liveness = HubLiveness::Leading;
    let mut previous_frame = None;
    cache.wait_for_fresh_data().await;
    loop {
        let warning = if cache.is_broken() {
            Some("the watch is broken; trying again".into())
        } else {
            liveness.warning()
        };
        let is_stale = cache.is_broken() || liveness.is_stopped();
        let text = format_apps(args, client.namespace(), cache.iter().collect(), is_stale)?;
        let frame = WatchFrame { text, warning };
        if previous_frame.as_ref() != Some(&frame) {
            let separator = match args.output.format {
                None if std::io::stdout().is_terminal() => CLEAR_SCREEN,
                None if previous_frame.is_some() => "\n",
                Some(OutputFormat::Yaml) => "---\n",
                _ => "",
            };
            terminal::print(&format!("{separator}{}", frame.text))?;
            if let Some(warning) = &frame.warning {
                terminal::warn(warning);
            }
            previous_frame = Some(frame);
        }
        tokio::select! {
            () = cache.wait_for_change() => {}
            _ = leader_check.tick() => liveness = client.hub_liveness().await,
        }
    }
}
