//! A real DNS server on the nodes' network, and the stand-in for external-dns that feeds it.

use std::{fmt::Write, fs, net::Ipv4Addr, thread::sleep, time::Duration};

use anyhow::{Context, Result, ensure};
use flotilla_e2e::{
    dns_endpoints,
    nodes::Node,
    sandbox::{Process, Sandbox, run},
};

pub const ZONE: &str = "example.test";
/// The loopback address of the network's own namespace.
const ADDRESS: &str = "127.0.0.1";
/// How long a change takes to go live. No real provider is instant, and this one must not be: kube-proxy routes to a pod
/// up to two seconds after the pod is ready, so a quicker record would lead clients to a node that still refuses them.
const PROVIDER_DELAY: Duration = Duration::from_secs(3);

pub struct DnsServer<'a> {
    sandbox: &'a Sandbox,
    hub: &'a Node,
    _process: Process,
}

impl<'a> DnsServer<'a> {
    pub fn start(sandbox: &'a Sandbox, hub: &'a Node) -> Result<Self> {
        for program in ["knotd", "knsupdate", "kdig"] {
            run(sandbox.command(program).arg("--version"))
                .context("on Debian, run `apt-get install knot knot-dnsutils`")?;
        }
        let folder = sandbox.path("knot");
        fs::create_dir(&folder)?;
        let zone = "@ 60 SOA ns.invalid. admin.invalid. 1 60 60 60 1\n@ 60 NS ns.invalid.\n";
        fs::write(folder.join(format!("{ZONE}.zone")), zone)?;
        let folder = folder.display();
        let config = format!(
            "server:\n  listen: {ADDRESS}@53\n  rundir: {folder}\n\
             database:\n  storage: {folder}\n\
             acl:\n  - id: updates\n    address: {ADDRESS}\n    action: update\n\
             zone:\n  - domain: {ZONE}\n    storage: {folder}\n    acl: updates\n"
        );
        let config = sandbox.write("knot.conf", config)?;
        let mut process = sandbox.spawn("knot", hub.command_outside("knotd").arg("--config").arg(config))?;
        process.wait_until_up(|| {
            ensure!(!query(hub, ZONE, "SOA")?.is_empty(), "the zone is not loaded");
            Ok(())
        })?;
        Ok(Self { sandbox, hub, _process: process })
    }

    /// Replaces the records of each host in a DNSEndpoint with one dynamic update, as external-dns's provider `rfc2136` would.
    pub fn sync(&self) -> Result<()> {
        let list = self.hub.cluster.get(dns_endpoints::ALL_PATH)?;
        let endpoints = list["items"].as_array().into_iter().flatten();
        let records = endpoints.filter_map(|endpoint| endpoint["spec"]["endpoints"].as_array()).flatten();
        let mut script = format!("server {ADDRESS}\nzone {ZONE}.\n");
        for record in records {
            let [host, kind] = ["dnsName", "recordType"].map(|key| record[key].as_str().unwrap_or_default());
            writeln!(script, "update delete {host}. {kind}")?;
            for target in
                record["targets"].as_array().into_iter().flatten().filter_map(|target| target.as_str())
            {
                writeln!(script, "update add {host}. {} {kind} {target}", record["recordTTL"])?;
            }
        }
        let script = self.sandbox.write("knot.update", script + "send\n")?;
        sleep(PROVIDER_DELAY);
        run(self.hub.command_outside("knsupdate").arg(script)).map(drop)
    }

    /// Returns a host's addresses, sorted, and their TTL.
    pub fn resolve(&self, host: &str) -> Result<(Vec<Ipv4Addr>, Duration)> {
        let (mut addresses, mut ttl) = (Vec::new(), None);
        for line in query(self.hub, host, "A")?.lines() {
            if let [_, seconds, "IN", "A", address] = line.split_whitespace().collect::<Vec<_>>()[..] {
                addresses.push(address.parse()?);
                ttl = Some(Duration::from_secs(seconds.parse()?));
            }
        }
        addresses.sort();
        Ok((addresses, ttl.with_context(|| format!("{host} has no address"))?))
    }
}

fn query(hub: &Node, name: &str, kind: &str) -> Result<String> {
    let server = format!("@{ADDRESS}");
    Ok(run(hub.command_outside("kdig").args([&server, "+noall", "+answer", name, kind]))?.trim().into())
}
