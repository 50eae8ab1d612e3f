//! `flotilla dashboard`: starts the website in [`crate::dashboard`] on a loopback address, and opens a browser on it.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use tokio::net::TcpListener;

use crate::{
    client::ConnectionArgs,
    dashboard::{self, DashboardWatcher},
    view::{output::OutputArg, terminal},
};

const DEFAULT_PORT: u16 = 7490;
/// Binding to this port makes the operating system choose a free one.
const ANY_FREE_PORT: u16 = 0;

#[derive(clap::Args)]
pub struct DashboardArgs {
    /// A loopback IP address and port to serve on [default: 127.0.0.1:7490, or a free port if that is taken]
    #[arg(long, value_name = "ADDR", value_parser = parse_address)]
    listen: Option<SocketAddr>,

    /// Print the address without opening a browser
    #[arg(long)]
    no_browser: bool,

    #[command(flatten)]
    output: OutputArg,
}

fn parse_address(text: &str) -> Result<SocketAddr> {
    text.replacen("localhost:", "127.0.0.1:", 1)
        .parse()
        .context("give an address and a port, as in 127.0.0.1:7490")
}

#[derive(Serialize)]
struct DashboardOutput<'a> {
    url: &'a str,
}

pub async fn run(connection: ConnectionArgs, args: DashboardArgs) -> Result<()> {
    let listener = bind(args.listen).await?;
    let has_namespace_flag = connection.namespace.is_some();
    let client = Arc::new(connection.connect().await?);
    let watcher = DashboardWatcher::start(&client, has_namespace_flag).await?;

    let url = format!("http://{}/", listener.local_addr()?);
    args.output.print_result(
        &DashboardOutput { url: &url },
        &format!("The dashboard is at {url} until Ctrl-C.\n"),
    )?;
    if !args.no_browser && open::that_detached(&url).is_err() {
        terminal::warn("found no browser to open it in");
    }
    dashboard::serve(listener, client, watcher).await
}

async fn bind(requested: Option<SocketAddr>) -> Result<TcpListener> {
    ensure!(
        requested.is_none_or(|address| address.ip().is_loopback()),
        "the dashboard has no login and acts with your rights, so it listens only on loopback; to reach it from \
         elsewhere, use `ssh -L`"
    );
    let candidates = match requested {
        Some(address) => vec![address],
        None => {
            [DEFAULT_PORT, ANY_FREE_PORT].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port))).into()
        }
    };
    TcpListener::bind(&candidates[..])
        .await
        .with_context(|| format!("cannot listen on {}; change --listen", candidates[0]))
}
