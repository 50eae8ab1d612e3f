//! Clients that find two apps through DNS see no failure during a drain, and recover by themselves after a failover.

mod client;
mod server;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use client::Client;
use flotilla_e2e::{dns_endpoints, nodes::Node, sandbox::Sandbox, shell::Shell, wait};
use serde_json::{Value, json};
use server::DnsServer;
pub use server::ZONE;

use super::{apply_app, pods, while_sampling};

/// `single` runs on one cluster, and `split` on both. They share each node's address, so their ports differ.
const APPS: [(&str, u16); 2] = [("single", 8001), ("split", 8002)];
/// A withdrawal reaches the clients within two of the server's syncs and the TTL, which make 8 s.
const DRAIN_DELAY: &str = "14s";

/// `nodes` are fra-1, which also has the hub, and ams-1.
pub fn run(sandbox: &Sandbox, shell: &Shell, nodes: &[Node]) -> Result<()> {
    dns_endpoints::install_crd(&nodes[0].cluster)?;
    let server = DnsServer::start(sandbox, &nodes[0])?;
    let clients = APPS.map(|(app, port)| Client::new(format!("{app}.{ZONE}"), port, &server, &nodes[0]));
    // Only fra-1 gets a Service while ams-1 is cut off.
    let controllers = || assign_addresses(&nodes[0]).and(server.sync());
    let syncs = while_sampling(controllers, || {
        deploy(shell, nodes, &clients)?;
        while_requesting(&clients, || {
            a_drain_fails_no_request(shell, nodes, &clients)?;
            requests_recover_after_a_failover(shell, nodes, &clients)
        })
    })?;
    syncs.into_iter().collect()
}

/// Stands in for a load balancer's controller: each app's Service gets the node's address, for which kube-proxy routes it.
fn assign_addresses(node: &Node) -> Result<()> {
    for (app, _) in APPS {
        let path = format!("/api/v1/namespaces/default/services/{app}/status");
        if node.cluster.get(&path)?["status"]["loadBalancer"] == json!({}) {
            let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": node.address}]}}});
            node.cluster.request("PATCH", &path, Some(&status))?;
        }
    }
    Ok(())
}

fn while_requesting(clients: &[Client], act: impl FnOnce() -> Result<()>) -> Result<()> {
    while_sampling(|| clients[0].request(), || while_sampling(|| clients[1].request(), act).map(drop))
        .map(drop)
}

/// Leaves `single` on fra-1 and `split` on both clusters, each serving through DNS.
fn deploy(shell: &Shell, nodes: &[Node], clients: &[Client]) -> Result<()> {
    let apply = |index: usize, mut placement: Value| {
        let (app, port) = APPS[index];
        placement["failover"] = json!({"after": "1s"});
        let spec = json!({
            "placement": placement,
            "service": {"type": "LoadBalancer", "ports": [{"port": port, "targetPort": 8080}]},
            "dns": {"hosts": [clients[index].host], "ttl": "2s", "drainDelay": DRAIN_DELAY},
        });
        apply_app(shell, app, spec)
    };
    shell.run("flotilla cluster uncordon fra-1")?;
    apply(0, json!({"clusters": ["fra-1"], "count": 1}))?;
    apply(1, json!({"all": true, "split": {"totalReplicas": 2}}))?;
    while_requesting(clients, || {
        wait::until("both apps to serve", || {
            assign_addresses(&nodes[1])?;
            clients[0].ensure_served_by(&nodes[..1])?;
            clients[1].ensure_served_by(nodes)
        })
    })?;
    clients.iter().for_each(|client| client.requests().clear());
    // It stays where it is, and may now move.
    apply(0, json!({"all": true, "count": 1}))
}

fn a_drain_fails_no_request(shell: &Shell, nodes: &[Node], clients: &[Client]) -> Result<()> {
    wait::until("requests to reach fra-1", || clients[0].ensure_served_by(&nodes[..1]))?;
    shell.run("flotilla cluster drain fra-1")?;
    wait::until("the pods on fra-1 to go", || {
        assign_addresses(&nodes[1])?;
        APPS.iter().try_for_each(|(app, _)| {
            ensure!(pods(&nodes[0], "default", app)?.is_empty(), "{app} still has some");
            Ok(())
        })
    })?;
    shell.run("flotilla cluster drain fra-1 --wait --timeout=90s")?;
    for client in clients {
        client.ensure_served_by(&nodes[1..])?;
        let requests = std::mem::take(&mut *client.requests());
        let failures: Vec<_> = requests.iter().filter_map(|request| request.outcome.as_ref().err()).collect();
        println!(
            "{}: {} requests during the drain, of which {} failed",
            client.host,
            requests.len(),
            failures.len()
        );
        ensure!(failures.is_empty(), "the first failure was: {:#}", failures[0]);
    }
    Ok(())
}

fn requests_recover_after_a_failover(shell: &Shell, nodes: &[Node], clients: &[Client]) -> Result<()> {
    shell.run("flotilla cluster uncordon fra-1")?;
    nodes[1].set_connected(false)?;
    let cut_at = Instant::now();
    // The hub waits for `lostAfter`, which is 30 s. The rest is for the failover, the pods, the sync and the TTL.
    let recovery = wait::within(Duration::from_secs(45), "recovering from the loss of ams-1", || {
        wait::until("fra-1 to serve every request", || {
            clients.iter().try_for_each(|client| client.ensure_served_by(&nodes[..1]))
        })
    });
    nodes[1].set_connected(true).and(recovery)?;
    for client in clients {
        let requests = client.requests();
        let failures: Vec<_> = requests.iter().filter(|request| request.outcome.is_err()).collect();
        let recovered_after = failures.last().context("cutting ams-1 off failed no request")?.ended - cut_at;
        println!(
            "{}: {} requests during the failover, of which {} failed, the last after {recovered_after:.1?}",
            client.host,
            requests.len(),
            failures.len()
        );
    }
    Ok(())
}
