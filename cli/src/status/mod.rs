//! `flotilla status`: reads the apps once, or follows them.

mod view;

use std::{io::IsTerminal, time::Duration};

use flotilla_crds::{Stored, WebApp};
use kube::{Api, api::ListParams};
use tokio::time::{MissedTickBehavior, interval};
pub use view::{View, head};

use crate::{
    connect::Session,
    hub,
    mirror::Mirror,
    output::{self, Format},
};

const CHECK_HUB_EVERY: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub struct Options {
    /// Show this app, as NAME or NAMESPACE/NAME, with a row for each of its clusters
    #[arg(conflicts_with_all = ["all_namespaces", "selector"], value_parser = crate::app::name)]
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
    let apps = session.call("list the WebApps", api.list(&params)).await?.items;
    if options.watch {
        return follow(session, options, Mirror::new(api, params)).await;
    }
    if let (Some(name), []) = (&options.app, &apps[..]) {
        return Err(crate::app::no_such(session, name));
    }
    let stale = hub::warn_if_stale(session).await;
    output::print(&render(session, options, apps.iter().collect(), stale)?)
}

fn render(
    session: &Session,
    options: &Options,
    mut apps: Vec<&Stored<WebApp>>,
    stale: bool,
) -> anyhow::Result<String> {
    let found = apps.len();
    apps.retain(|app| !options.problems || options.app.is_some() || !crate::app::verdict(app).is_ready);
    let view = |app: &&Stored<WebApp>| {
        let mut view = View::of(app);
        if options.problems {
            view.drop_ready_clusters();
        }
        view
    };
    Ok(match (options.output, &apps[..]) {
        (Some(format), _) => format.render(
            &serde_json::json!({"stale": stale, "apps": apps.iter().map(view).collect::<Vec<_>>()}),
        )?,
        (None, []) if found > 0 => "Every app is Ready.\n".into(),
        (None, []) if options.all_namespaces => "No WebApps found.\n".into(),
        (None, []) => format!(
            "No WebApps found in the namespace {}.\n",
            output::plain(session.client.default_namespace())
        ),
        (None, [app]) if options.app.is_some() => view::one(&view(app)),
        (None, apps) => view::many(apps, options.all_namespaces),
    })
}

/// Redraws a terminal in place. A pipe gets each new view after the last.
async fn follow(
    session: &Session,
    options: &Options,
    mut mirror: Mirror<Stored<WebApp>>,
) -> anyhow::Result<()> {
    let in_place = std::io::stdout().is_terminal() && options.output.is_none();
    let mut check_hub = interval(CHECK_HUB_EVERY);
    check_hub.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut stale, mut shown) = (false, None);
    mirror.refreshed().await;
    loop {
        let warning = mirror
            .is_broken
            .then_some("warning: the watch is broken; trying again")
            .or(stale.then_some(hub::STALE));
        let view = render(session, options, mirror.iter().collect(), warning.is_some())?;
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
        tokio::select! {
            () = mirror.changed() => {}
            _ = check_hub.tick() => stale = hub::is_stale(session).await,
        }
    }
}
