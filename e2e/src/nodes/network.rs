//! A bridge in a network namespace of its own. It has no route out, and the host's network is never touched.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    sync::{
        Arc,
        atomic::{AtomicU8, Ordering},
        mpsc,
    },
};

use anyhow::{Result, ensure};
use tokio::{runtime::Handle, sync::oneshot};

use crate::{
    relay::Relay,
    sandbox::{Process, Sandbox, run},
};

const GATEWAY: Ipv4Addr = Ipv4Addr::new(10, 200, 0, 1);

/// The network namespace of a process that has left the host's.
#[derive(Clone)]
pub struct Netns {
    path: PathBuf,
    pid: u32,
}

impl Netns {
    pub fn of(process: &mut Process) -> Result<Self> {
        let (pid, own) = (process.id(), fs::read_link("/proc/self/ns/net")?);
        let path = PathBuf::from(format!("/proc/{pid}/ns/net"));
        process.wait_until_up(|| {
            ensure!(fs::read_link(&path)? != own, "it is still in the host's network");
            Ok(())
        })?;
        Ok(Self { path, pid })
    }

    pub fn command(&self, sandbox: &Sandbox, program: impl AsRef<Path>) -> Command {
        let mut command = sandbox.command("nsenter");
        command.arg(format!("--net={}", self.path.display())).arg(program.as_ref());
        command
    }

    fn ip(&self, sandbox: &Sandbox, lines: &[&str]) -> Result<()> {
        lines.iter().try_for_each(|line| run(self.command(sandbox, "ip").args(line.split(' '))).map(drop))
    }
}

pub struct Network {
    sandbox: Arc<Sandbox>,
    netns: Netns,
    hosts: AtomicU8,
    /// Runs on a thread inside the namespace.
    inside: Handle,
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
            ],
        )?;

        let (file, (stop, stopped), (report, started)) =
            (File::open(&netns.path)?, oneshot::channel(), mpsc::channel());
        std::thread::spawn(move || {
            let enter = || {
                enter_network(&file)?;
                tokio::runtime::Builder::new_current_thread().enable_all().build()
            };
            match enter() {
                Ok(runtime) => _ = (report.send(Ok(runtime.handle().clone())), runtime.block_on(stopped)),
                Err(error) => _ = report.send(Err(error)),
            }
        });
        let inside = started.recv()??;
        Ok(Self {
            sandbox: sandbox.clone(),
            netns,
            hosts: AtomicU8::new(2),
            inside,
            _stop_thread: stop,
            _holder: holder,
        })
    }

    pub fn next_address(&self) -> Ipv4Addr {
        let [a, b, c, _] = GATEWAY.octets();
        Ipv4Addr::new(a, b, c, self.hosts.fetch_add(1, Ordering::SeqCst))
    }

    pub fn plug_in(&self, name: &str, host: &Netns, address: Ipv4Addr) -> Result<()> {
        let cable = format!("link add {name} type veth peer name eth0 netns {}", host.pid);
        self.netns.ip(&self.sandbox, &[&cable, &format!("link set {name} master fleet up")])?;
        // The gateway forwards nothing. Kubernetes only needs there to be a default route.
        let (assign, route) =
            (format!("address add {address}/24 dev eth0"), format!("route add default via {GATEWAY}"));
        host.ip(&self.sandbox, &["link set lo up", "link set eth0 up", &assign, &route])
    }

    /// Carries connections from the host's loopback to an address inside.
    pub fn expose(&self, outside: SocketAddr, target: SocketAddr) -> Result<Relay> {
        Relay::on(&self.inside, outside, target)
    }
}

/// Moves the calling thread alone.
#[cfg(target_os = "linux")]
fn enter_network(namespace: &File) -> std::io::Result<()> {
    Ok(rustix::thread::move_into_link_name_space(std::os::fd::AsFd::as_fd(namespace), None)?)
}

#[cfg(not(target_os = "linux"))]
fn enter_network(_: &File) -> std::io::Result<()> {
    Err(std::io::Error::other("real nodes need Linux"))
}
