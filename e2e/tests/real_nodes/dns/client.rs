//! A user of one host. It keeps each DNS answer for its TTL, takes the addresses in turn, and never retries a request.

use std::{
    net::Ipv4Addr,
    sync::{Mutex, MutexGuard},
    time::Instant,
};

use anyhow::{Result, ensure};
use flotilla_daemon::lock;
use flotilla_e2e::{
    nodes::{Node, PAGE},
    sandbox::run,
};

use super::server::DnsServer;

pub struct Client<'a> {
    pub host: String,
    port: u16,
    server: &'a DnsServer<'a>,
    node: &'a Node,
    /// The last answer, and when it expires.
    cache: Mutex<(Vec<Ipv4Addr>, Instant)>,
    requests: Mutex<Vec<Request>>,
}

pub struct Request {
    pub ended: Instant,
    /// The address that served the page, or why none did.
    pub outcome: Result<Ipv4Addr>,
}

impl<'a> Client<'a> {
    pub fn new(host: String, port: u16, server: &'a DnsServer, node: &'a Node) -> Self {
        let cache = Mutex::new((Vec::new(), Instant::now()));
        Self { host, port, server, node, cache, requests: Mutex::default() }
    }

    pub fn request(&self) {
        let outcome = self.next_address().and_then(|address| {
            let url = format!("http://{address}:{}", self.port);
            let page =
                run(self.node.command_outside("timeout").args(["3", "busybox", "wget", "-q", "-O-", &url]));
            ensure!(page.as_ref().is_ok_and(|page| page == PAGE), "{url} gave {page:?}");
            Ok(address)
        });
        self.requests().push(Request { ended: Instant::now(), outcome });
    }

    pub fn requests(&self) -> MutexGuard<'_, Vec<Request>> {
        lock(&self.requests)
    }

    /// Fails unless the latest requests were all served, by exactly these nodes.
    pub fn ensure_served_by(&self, nodes: &[Node]) -> Result<()> {
        let requests = self.requests();
        let latest: Vec<_> =
            requests.iter().rev().take(10).map(|request| request.outcome.as_ref().ok()).collect();
        let expected: Vec<_> = nodes.iter().map(|node| Some(&node.address)).collect();
        ensure!(
            latest.len() == 10
                && latest.iter().all(|address| expected.contains(address))
                && expected.iter().all(|address| latest.contains(address)),
            "the latest requests for {} were served by {latest:?}",
            self.host
        );
        Ok(())
    }

    fn next_address(&self) -> Result<Ipv4Addr> {
        let (addresses, expires) = &mut *lock(&self.cache);
        if Instant::now() >= *expires {
            let (answer, ttl) = self.server.resolve(&self.host)?;
            (*addresses, *expires) = (answer, Instant::now() + ttl);
        }
        Ok(addresses[self.requests().len() % addresses.len()])
    }
}
