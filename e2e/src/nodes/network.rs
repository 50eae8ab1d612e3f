//! A bridge in a separate network namespace. It has no route out, and the host's network is never touched.

use std::{
    fs::File,
    net::{Ipv4Addr, SocketAddr},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
        mpsc,
    },
};

use anyhow::Result;
use tokio::{runtime::Handle, sync::oneshot};

use crate::{
    netns::Netns,
    relay::Relay,
    sandbox::{Process, Sandbox},
};

const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);

pub struct Network {
    sandbox: Arc<Sandbox>,
    netns: Netns,
    next_host: AtomicU8,
    /// A runtime whose thread is inside the namespace.
    runtime_handle: Handle,
    _stop_thread: oneshot::Sender<()>,
    _holder: Process,
}

impl Network {
    pub fn new(sandbox: &Arc<Sandbox>) -> Result<Self> {
        let mut holder =
            sandbox.spawn("network", sandbox.command("unshare").args(["--net", "sleep", "infinity"]))?;
        let netns = Netns::of(&mut holder)?;
        netns.ip(
            sandbox,
            &[
                "link add fleet type bridge",
                &format!("address add {GATEWAY}/24 dev fleet"),
                "link set fleet up",
                "link set lo up",
            ],
        )?;

        let file = File::open(&netns.path)?;
        let (stop, stopped) = oneshot::channel();
        let (handle_sender, handle_receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let enter = || {
                enter_network(&file)?;
                tokio::runtime::Builder::new_current_thread().enable_all().build()
            };
            match enter() {
                Ok(runtime) => {
                    _ = (handle_sender.send(Ok(runtime.handle().clone())), runtime.block_on(stopped))
                }
                Err(error) => _ = handle_sender.send(Err(error)),
            }
        });
        let runtime_handle = handle_receiver.recv()??;
        Ok(Self {
            sandbox: sandbox.clone(),
            netns,
            next_host: AtomicU8::new(2),
            runtime_handle,
            _stop_thread: stop,
            _holder: holder,
        })
    }

    pub fn next_address(&self) -> Ipv4Addr {
        let [a, b, c, _] = GATEWAY.octets();
        Ipv4Addr::new(a, b, c, self.next_host.fetch_add(1, Ordering::SeqCst))
    }

    pub fn attach(&self, name: &str, host: &Netns, address: Ipv4Addr) -> Result<()> {
        let add_veth_pair = format!("link add {name} type veth peer name eth0 netns {}", host.pid);
        self.netns.ip(&self.sandbox, &[&add_veth_pair, &format!("link set {name} master fleet up")])?;
        // The gateway forwards nothing. Kubernetes only needs there to be a default route.
        let (assign, route) =
            (format!("address add {address}/24 dev eth0"), format!("route add default via {GATEWAY}"));
        host.ip(&self.sandbox, &["link set lo up", "link set eth0 up", &assign, &route])
    }

    /// Connects or disconnects the node of this name.
    pub fn set_link(&self, name: &str, is_up: bool) -> Result<()> {
        self.netns.ip(&self.sandbox, &[&format!("link set {name} {}", if is_up { "up" } else { "down" })])
    }

    /// Returns a command that will run on the network, and on none of its nodes.
    pub fn command(&self, program: &str) -> Command {
        self.netns.command(&self.sandbox, program)
    }

    /// Relays connections from the host's loopback to an address inside the namespace.
    pub fn expose(&self, outside: SocketAddr, target: SocketAddr) -> Result<Relay> {
        Relay::on(&self.runtime_handle, outside, target)
    }
}

/// Moves only the calling thread into the namespace.
#[cfg(target_os = "linux")]
fn enter_network(namespace: &File) -> std::io::Result<()> {
    Ok(rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(namespace), None)?)
}

#[cfg(not(target_os = "linux"))]
fn enter_network(_: &File) -> std::io::Result<()> {
    Err(std::io::Error::other("real nodes need Linux"))
}
