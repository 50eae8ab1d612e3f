//! `flotilla status`: reads the apps once, or follows them.

mod view;

use std::{collections::BTreeMap, io::IsTerminal, pin::pin, time::Duration};

use anyhow::bail;
use flotilla_crds::{Stored, WebApp};
use futures::StreamExt;
use kube::{Api, ResourceExt, api::ListParams};
use kube_runtime::{
    WatchStreamExt,
    watcher::{self, Event, watcher},
};
use tokio::time::{MissedTickBehavior, interval};
use view::App;

use crate::{
    connect::Session,
    hub,
    output::{self, Format},
};

const REDRAW_EVERY: Duration = Duration::from_millis(200);
const CHECK_HUB_EVERY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// Show this app, with a row for each of its clusters
    #[arg(conflicts_with_all = ["all_namespaces", "selector"])]
    app: Option<String>,

    /// Show the apps of every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    /// Show only the apps with these labels
    #[arg(short = 'l', long)]
    selector: Option<String>,

    /// Leave out what is Ready
    #[arg(long)]
    problems: bool,

    /// Keep showing changes until interrupted
    #[arg(short, long)]
    watch: bool,

    /// Print data rather than tables
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(session: &Session, options: &Options) -> anyhow::Result<()> {
    let client = session.client.clone();
    let api = if options.all_namespaces {
        Api::all(client)
    } else {
        Api::<Stored<WebApp>>::default_namespaced(client)
    };
    let params = ListParams {
        label_selector: options.selector.clone(),
        field_selector: options.app.as_ref().map(|name| format!("metadata.name={name}")),
        ..ListParams::default()
    };
    let apps: Vec<_> =
        session.call("list the WebApps", api.list(&params)).await?.iter().map(App::of).collect();
    if options.watch {
        let config = watcher::Config {
            label_selector: params.label_selector,
            field_selector: params.field_selector,
            ..Default::default()
        };
        return follow(session, options, api, config).await;
    }
    if let (Some(name), []) = (&options.app, &apps[..]) {
        bail!(
            "no WebApp {name} in the namespace {}; `flotilla status -A` lists them all",
            session.client.default_namespace()
        );
    }
    let stale = hub::is_stale(session).await;
    if stale {
        output::note(hub::STALE);
    }
    output::print(&render(session, options, apps, stale)?)
}

fn render(session: &Session, options: &Options, mut apps: Vec<App>, stale: bool) -> anyhow::Result<String> {
    let found = apps.len();
    if options.problems {
        apps.iter_mut().for_each(App::drop_ready_clusters);
        apps.retain(|app| !app.ready || options.app.is_some());
    }
    Ok(match (options.output, &apps[..]) {
        (Some(format), _) => format.render(&serde_json::json!({"stale": stale, "apps": apps}))?,
        (None, []) if found > 0 => "Every app is Ready.\n".into(),
        (None, []) if options.all_namespaces => "No WebApps found.\n".into(),
        (None, []) => format!(
            "No WebApps found in the namespace {}.\n",
            output::plain(session.client.default_namespace())
        ),
        (None, [app]) if options.app.is_some() => view::one(app),
        (None, apps) => view::many(apps, options.all_namespaces),
    })
}

/// Redraws a terminal in place. A pipe gets each new view after the last.
async fn follow(
    session: &Session,
    options: &Options,
    api: Api<Stored<WebApp>>,
    config: watcher::Config,
) -> anyhow::Result<()> {
    let in_place = std::io::stdout().is_terminal() && options.output.is_none();
    let mut events = pin!(watcher(api, config).default_backoff());
    let [mut redraw, mut check_hub] = [REDRAW_EVERY, CHECK_HUB_EVERY].map(interval);
    [&mut redraw, &mut check_hub]
        .into_iter()
        .for_each(|timer| timer.set_missed_tick_behavior(MissedTickBehavior::Delay));

    let mut apps = BTreeMap::new();
    let (mut listing, mut changed, mut stale, mut broken) = (true, true, false, None);
    let mut shown = None;
    let key = |app: &Stored<WebApp>| (app.namespace(), app.name_any());
    loop {
        tokio::select! {
            Some(event) = events.next() => {
                (changed, broken) = (true, event.as_ref().err().map(|_| "warning: the watch is broken; trying again"));
                match event {
                    Ok(Event::Init) => (apps, listing) = (BTreeMap::new(), true),
                    Ok(Event::InitDone) => listing = false,
                    Ok(Event::Apply(app) | Event::InitApply(app)) => _ = apps.insert(key(&app), App::of(&app)),
                    Ok(Event::Delete(app)) => _ = apps.remove(&key(&app)),
                    Err(_) => {}
                }
            }
            _ = check_hub.tick() => (stale, changed) = (hub::is_stale(session).await, true),
            _ = redraw.tick(), if changed && (!listing || broken.is_some()) => {
                changed = false;
                let warning = broken.or(stale.then_some(hub::STALE));
                // Half a list would read as apps having gone.
                let view = if listing { String::new() } else { render(session, options, apps.values().cloned().collect(), warning.is_some())? };
                if shown.as_ref() != Some(&(view.clone(), warning)) {
                    let divider = match options.output {
                        None if in_place => "\x1b[H\x1b[2J",
                        None if shown.is_some() => "\n",
                        Some(Format::Yaml) => "---\n",
                        _ => "",
                    };
                    output::print(&format!("{divider}{view}"))?;
                    warning.into_iter().for_each(output::note);
                    shown = Some((view, warning));
                }
            }
        }
    }
}
