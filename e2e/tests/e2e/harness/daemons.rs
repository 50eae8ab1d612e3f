//! Steps that apply to a hub and an agent alike.

use anyhow::Result;
use flotilla_e2e::{api_proxy::ApiProxy, programs::Daemon, sandbox};

/// Prints the end of a daemon's log. `cargo test` shows it only if the test fails.
pub fn print_log(daemon: &Daemon) {
    println!("--- {} ---\n{}", daemon.name, sandbox::tail(&daemon.full_log(), 40));
}

/// Puts a fault-injecting proxy between a daemon and its API server, from the daemon's next start.
pub fn route_through_api_proxy(daemon: &mut Daemon) -> Result<ApiProxy> {
    let proxy = ApiProxy::new(daemon.kubeconfig.clone())?;
    daemon.kubeconfig = proxy.kubeconfig.clone();
    Ok(proxy)
}
