//! Real single-node clusters, on which pods run. They need root, and Linux.

mod network;

use std::{
    env, fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use network::Network;
use serde_json::json;

use crate::{
    cluster::{Cluster, ControlPlaneSite},
    image::{self, Image},
    netns::Netns,
    programs,
    prometheus::Prometheus,
    relay::Relay,
    sandbox::{Process, Sandbox, run},
    tools::{self, Tool, on_path},
    wait,
};

const PACKAGES: &str =
    "containerd runc containernetworking-plugins busybox-static iproute2 iptables conntrack";
const PAUSE_IMAGE: &str = "localhost/pause:1";
/// There is no registry, so the image that the examples name is a BusyBox web server with this page.
pub const PAGE: &str = "Hello from a real pod\n";
const EXAMPLE_IMAGE: &str = "docker.io/nginxinc/nginx-unprivileged:1.27";
const BUSYBOX_IMAGE: &str = "docker.io/library/busybox:1.37";

pub struct Node {
    pub cluster: Cluster,
    pub address: Ipv4Addr,
    netns: Netns,
    sandbox: Arc<Sandbox>,
    _api_relay: Relay,
    _process: Process,
    network: Arc<Network>,
}

/// Starts clusters on one network, each with Flotilla's images loaded.
pub fn start(sandbox: &Arc<Sandbox>, names: &[&str]) -> Result<Vec<Node>> {
    start_with_images(sandbox, names, write_images(sandbox, image::flotilla(&programs::folder()?)?)?)
}

/// Starts clusters on one network, each with these image archives loaded and none of the checkout's.
pub fn start_with_images(
    sandbox: &Arc<Sandbox>,
    names: &[&str],
    mut images: Vec<PathBuf>,
) -> Result<Vec<Node>> {
    ensure!(rustix::process::geteuid().is_root(), "real nodes need root; run this with sudo");
    for program in
        ["containerd", "ctr", "runc", "busybox", "ip", "iptables", "conntrack", "unshare", "nsenter"]
    {
        on_path(program)
            .with_context(|| format!("{program} is missing; on Debian, run `apt-get install {PACKAGES}`"))?;
    }
    tools::folder(Tool::FOR_NODES)?;
    images.extend(write_images(sandbox, stand_in_images()?)?);
    let network = Arc::new(Network::new(sandbox)?);
    thread::scope(|scope| {
        let start = |name| {
            let (address, network, images) = (network.next_address(), &network, &images);
            scope.spawn(move || Node::start(sandbox, network, name, address, images))
        };
        let starting: Vec<_> = names.iter().copied().map(start).collect();
        starting
            .into_iter()
            .map(|thread| thread.join().map_err(|_| anyhow!("a node failed to start"))?)
            .collect()
    })
}

fn stand_in_images() -> Result<Vec<Image>> {
    let busybox = on_path("busybox").context("busybox is missing")?;
    let pause = Image::of_program(PAUSE_IMAGE, &busybox, &["sleep", "2147483647"])?;
    // As process 1, the server itself would ignore SIGTERM.
    let serve = "trap exit TERM; echo listening on :8080; /busybox httpd -f -p 8080 -h /www & wait";
    let mut web = Image::of_program(EXAMPLE_IMAGE, &busybox, &["sh", "-c", serve])?;
    web.files.insert("/www/index.html".into(), PAGE.into());
    // BusyBox is a shell under this name. The workers and cron jobs of the examples run one.
    web.files.insert("/bin/sh".into(), fs::read(&busybox)?);
    let shell = Image { name: BUSYBOX_IMAGE.into(), entrypoint: Vec::new(), files: web.files.clone() };

    Ok(vec![pause, web, shell])
}

fn write_images(sandbox: &Sandbox, images: Vec<Image>) -> Result<Vec<PathBuf>> {
    let write = |image: Image| {
        let path = sandbox.path(&format!("{}.tar", image.name.replace(['/', ':'], "-")));
        image.write(&path).map(|()| path)
    };
    images.into_iter().map(write).collect()
}

impl Node {
    fn start(
        sandbox: &Arc<Sandbox>,
        network: &Arc<Network>,
        name: &str,
        address: Ipv4Addr,
        images: &[PathBuf],
    ) -> Result<Self> {
        let folder = sandbox.path(name);
        configure(&folder)?;
        let path = env::var_os("PATH").unwrap_or_default();
        let path =
            env::join_paths([tools::folder(Tool::FOR_NODES)?].into_iter().chain(env::split_paths(&path)))?;
        let mut command = sandbox.command("bash");
        command
            .args(["node.sh", "enter", name, &address.to_string()])
            .args(images)
            .current_dir(&folder)
            .env("PATH", path);
        let mut node = sandbox.spawn(&format!("{name}/node"), &mut command)?;
        let netns = Netns::of(&mut node)?;
        network.attach(name, &netns, address)?;

        // The API server has the same loopback address outside as inside, so one kubeconfig serves both.
        let site = ControlPlaneSite::on_node(netns.clone(), address)?;
        let api = network.expose(site.api_address(), (address, site.api_address().port()).into())?;
        let cluster = Cluster::start_for_node(sandbox, name, site)?;
        fs::write(folder.join("control-plane-is-up"), "")?;
        node.wait_until_up(|| {
            let node = cluster.get(&format!("/api/v1/nodes/{name}"))?;
            ensure!(
                node["status"]["conditions"].is_array() && node["spec"]["taints"].is_null(),
                "the node is not ready"
            );
            Ok(())
        })?;
        Ok(Self {
            cluster,
            address,
            netns,
            sandbox: sandbox.clone(),
            _api_relay: api,
            _process: node,
            network: network.clone(),
        })
    }

    /// Starts a Prometheus on the node, which finds pods by their `prometheus.io/path` annotation.
    pub fn start_prometheus(&self) -> Result<Prometheus> {
        let path = "__meta_kubernetes_pod_annotation_prometheus_io_path";
        let targets = json!({
            "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": self.cluster.kubeconfig}],
            "relabel_configs": [
                {"source_labels": [path], "regex": ".+", "action": "keep"},
                {"source_labels": [path], "target_label": "__metrics_path__"},
            ],
        });
        let command = self.netns.command(&self.sandbox, Tool::Prometheus.path()?);
        let name = format!("{}/prometheus", self.cluster.name);
        Prometheus::spawn(&self.sandbox, &name, command, self.prometheus_address(), targets)
    }

    pub fn prometheus_address(&self) -> SocketAddr {
        (self.address, 9090).into()
    }

    /// Takes the node off the network, or puts it back. Its pods run on, and its API server is out of reach meanwhile.
    pub fn set_connected(&self, is_connected: bool) -> Result<()> {
        self.network.set_link(&self.cluster.name, is_connected)
    }

    /// Returns a command that will run where a user would be: on the nodes' network, and outside every node.
    pub fn command_outside(&self, program: &str) -> Command {
        self.network.command(program)
    }

    /// Returns a Service's cluster IP and first port.
    pub fn address_of(&self, namespace: &str, service: &str) -> Result<String> {
        let spec =
            self.cluster.get(&format!("/api/v1/namespaces/{namespace}/services/{service}"))?["spec"].take();
        Ok(format!("{}:{}", spec["clusterIP"].as_str().context("no such Service")?, spec["ports"][0]["port"]))
    }

    /// Requests `HOST:PORT` or `HOST:PORT/PATH` once, from this node.
    pub fn request(&self, address: &str) -> Result<String> {
        let url = format!("http://{address}");
        run(self.netns.command(&self.sandbox, "timeout").args(["3", "busybox", "wget", "-q", "-O-", &url]))
    }

    /// Waits for the front page of a Service.
    pub fn fetch(&self, namespace: &str, service: &str) -> Result<String> {
        wait::until(&format!("a page from {service}"), || self.request(&self.address_of(namespace, service)?))
    }
}

fn configure(folder: &Path) -> Result<()> {
    let plugins = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"]
        .into_iter()
        .find(|folder| Path::new(folder).join("bridge").exists());
    let plugins = plugins.with_context(|| {
        format!("the CNI plugins are missing; on Debian, run `apt-get install {PACKAGES}`")
    })?;
    let pods = json!({"cniVersion": "0.4.0", "name": "pods", "plugins": [{
        "type": "bridge", "bridge": "pods", "isDefaultGateway": true, "ipMasq": true, "hairpinMode": true,
        "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"},
    }]});
    let containerd = format!(
        "version = 2\n\
         disabled_plugins = ['io.containerd.internal.v1.opt']\n\
         [plugins.'io.containerd.grpc.v1.cri']\n\
         sandbox_image = '{PAUSE_IMAGE}'\n\
         restrict_oom_score_adj = true\n\
         disable_apparmor = true\n\
         cni = {{bin_dir = '{plugins}', conf_dir = '{}'}}\n",
        folder.join("cni").display()
    );
    // The kubelet shares the machine, so it reserves nothing and evicts nothing.
    let kubelet = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "cgroupDriver": "cgroupfs", "cgroupsPerQOS": false, "enforceNodeAllocatable": [], "oomScoreAdj": 0, "failSwapOn": false,
        "imageGCHighThresholdPercent": 100, "evictionHard": {"nodefs.available": "0%", "imagefs.available": "0%"},
        "authentication": {"anonymous": {"enabled": true}, "webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
        "resolvConf": "", "volumePluginDir": "/var/lib/kubelet/volume-plugins",
    });
    fs::create_dir_all(folder.join("cni"))?;
    let files = [
        ("node.sh", include_str!("node.sh").to_owned()),
        ("cni/pods.conflist", pods.to_string()),
        ("containerd.toml", containerd),
        ("kubelet.json", kubelet.to_string()),
    ];
    Ok(files.into_iter().try_for_each(|(name, content)| fs::write(folder.join(name), content))?)
}
