//! One local cluster: etcd and kube-apiserver, and for a member, the controllers and a stand-in kubelet.

mod audit;

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex, atomic::AtomicUsize},
    time::Duration,
};

use anyhow::{Context, Result};
use flotilla_daemon::lock;
use futures::{StreamExt, TryStreamExt, stream};
use kube::{
    Client, Config,
    config::{KubeConfigOptions, Kubeconfig},
};
use rcgen::KeyPair;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use crate::{
    RUNTIME, kubelet,
    nodes::Netns,
    port::Port,
    sandbox::{self, Process, Sandbox},
    tools::Tool,
};

const CONTROLLERS: &str =
    "deployment,replicaset,garbagecollector,namespace,serviceaccount,clusterrole-aggregation,resourcequota";
/// How many requests are made at a time, where there are many.
pub const WIDTH: usize = 16;
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

/// Where a control plane runs: on loopback, or in a node's network.
pub struct Site {
    /// The API server's, then etcd's two.
    ports: [Port; 3],
    node: Option<(Netns, Ipv4Addr)>,
}

impl Site {
    fn on_loopback() -> Result<Self> {
        Ok(Self { ports: [Port::reserve()?, Port::reserve()?, Port::reserve()?], node: None })
    }

    pub fn on_node(netns: Netns, address: Ipv4Addr) -> Result<Self> {
        Ok(Self { node: Some((netns, address)), ..Self::on_loopback()? })
    }

    pub fn api_address(&self) -> SocketAddr {
        self.ports[0].address()
    }

    fn command(&self, sandbox: &Sandbox, tool: Tool) -> Result<Command> {
        let program = tool.path()?;
        Ok(self
            .node
            .as_ref()
            .map_or_else(|| sandbox.command(&program), |(netns, _)| netns.command(sandbox, &program)))
    }
}

pub struct Cluster {
    pub name: String,
    /// For the administrator.
    pub kubeconfig: PathBuf,
    pub client: Client,
    sandbox: Arc<Sandbox>,
    secret: u128,
    pub site: Site,
    api_server_program: Tool,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    /// How many bytes of the audit log are passed over.
    audit_start: AtomicUsize,
    others: Vec<Process>,
    tasks: JoinSet<()>,
}

impl Cluster {
    /// An API server alone, which is all that a hub needs.
    pub fn start(sandbox: &Arc<Sandbox>, name: &str) -> Result<Self> {
        Self::start_at(sandbox, name, Site::on_loopback()?, Tool::ApiServer)
    }

    /// The same, of the oldest Kubernetes that Flotilla supports.
    pub fn start_oldest(sandbox: &Arc<Sandbox>, name: &str) -> Result<Self> {
        Self::start_at(sandbox, name, Site::on_loopback()?, Tool::OldestApiServer)
    }

    fn start_at(sandbox: &Arc<Sandbox>, name: &str, site: Site, api_server_program: Tool) -> Result<Self> {
        fs::create_dir_all(sandbox.path(name))?;
        let write = |file: &str, content: &str| sandbox.write(&format!("{name}/{file}"), content);
        let (secret, ports) = (rand::random(), &site.ports);

        // Pods reach the API server at the first address of the Service range.
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "10.96.0.1".into()])?;
        write("serving.crt", &serving.cert.pem())?;
        write("serving.key", &serving.signing_key.serialize_pem())?;
        let accounts = KeyPair::generate()?;
        write("accounts.key", &accounts.serialize_pem())?;
        write("accounts.pub", &accounts.public_key_pem())?;
        // The second only ever acts as someone else, which sets its requests apart in the audit log.
        let users = ["admin", "flotilla"];
        write(
            "tokens.csv",
            &users.map(|user| format!("{user}-{secret:x},{user},{user},system:masters\n")).concat(),
        )?;
        write("audit.json", &audit::policy().to_string())?;

        let config =
            kubeconfig(sandbox, name, &format!("https://{}", ports[0]), &format!("admin-{secret:x}"));
        let cluster = Self {
            name: name.to_owned(),
            kubeconfig: write("admin.kubeconfig", &config.to_string())?,
            client: client(config)?,
            sandbox: sandbox.clone(),
            secret,
            site,
            api_server_program,
            api_server: Mutex::default(),
            etcd: Mutex::default(),
            audit_start: AtomicUsize::default(),
            others: Vec::new(),
            tasks: JoinSet::new(),
        };
        cluster.start_etcd()?;
        cluster.start_api_server()?;
        Ok(cluster)
    }

    fn start_etcd(&self) -> Result<()> {
        let (name, ports) = (&self.name, &self.site.ports);
        let (clients, peers) = (format!("http://{}", ports[1]), format!("http://{}", ports[2]));
        let mut etcd = self.site.command(&self.sandbox, Tool::Etcd)?;
        etcd.args([
            "--data-dir",
            &format!("{name}/etcd"),
            "--unsafe-no-fsync",
            "--initial-cluster",
            &format!("default={peers}"),
        ]);
        etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
        etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
        etcd.envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")));
        let mut etcd = self.sandbox.spawn(&format!("{name}/etcd"), &mut etcd)?;
        if self.site.node.is_none() {
            // The API server would wait by itself, but in long steps.
            etcd.wait_until_up(|| Ok(std::net::TcpStream::connect(ports[1].address()).map(drop)?))?;
        }

        *lock(&self.etcd) = Some(etcd);
        Ok(())
    }

    /// Copies etcd's files, with the cluster down meanwhile.
    pub fn take_snapshot(&self) -> Result<PathBuf> {
        let snapshot = self.sandbox.path(&self.name).join("snapshot");
        self.while_down(|data| {
            sandbox::run(Command::new("cp").arg("-R").arg(data).arg(&snapshot)).map(drop)
        })?;
        Ok(snapshot)
    }

    /// Resource versions go back too.
    pub fn restore_snapshot(&self, snapshot: &Path) -> Result<()> {
        self.while_down(|data| Ok(fs::remove_dir_all(data).and_then(|()| fs::rename(snapshot, data))?))
    }

    /// One call to etcd's JSON gateway, such as `kv/range`.
    pub fn ask_etcd(&self, path: &str, body: Value) -> Result<Value> {
        let agent = ureq::Agent::config_builder().proxy(None).build().new_agent();
        let mut answer =
            agent.post(format!("http://{}/v3/{path}", self.site.ports[1])).send(body.to_string())?;
        Ok(serde_json::from_str(&answer.body_mut().read_to_string()?)?)
    }

    /// The size of etcd's database, once its history and its gaps are gone.
    pub fn live_bytes(&self) -> Result<u64> {
        let ask = |path, body| self.ask_etcd(path, body);
        let revision = ask("maintenance/status", json!({}))?["header"]["revision"].take();
        ask("kv/compaction", json!({"revision": revision, "physical": true}))?;
        ask("maintenance/defragment", json!({}))?;
        Ok(ask("maintenance/status", json!({}))?["dbSize"].as_str().context("etcd gives no size")?.parse()?)
    }

    fn while_down(&self, act: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        self.kill_api_server();
        if let Some(mut etcd) = lock(&self.etcd).take() {
            etcd.signal(Signal::TERM)?;
            etcd.wait_for_exit()?;
        }
        act(&self.sandbox.path(&self.name).join("etcd"))?;
        self.start_etcd()?;
        self.start_api_server()
    }

    /// A cluster on which Deployments come to be available.
    pub fn start_member(sandbox: &Arc<Sandbox>, name: &str) -> Result<Self> {
        let mut cluster = Self::start(sandbox, name)?;
        cluster.start_beside(
            Tool::ControllerManager,
            &["--controllers", CONTROLLERS, "--kube-api-qps=200", "--kube-api-burst=400"],
        )?;
        cluster.tasks.spawn_on(kubelet::stand_in(cluster.client.clone()), RUNTIME.handle());
        Ok(cluster)
    }

    /// The control plane of a real node.
    pub(crate) fn start_for_node(sandbox: &Arc<Sandbox>, name: &str, site: Site) -> Result<Self> {
        let mut cluster = Self::start_at(sandbox, name, site, Tool::ApiServer)?;
        let credentials = ["--service-account-private-key-file=accounts.key", "--root-ca-file=serving.crt"];
        // It would make this folder on the host.
        cluster.start_beside(
            Tool::ControllerManager,
            &[&credentials[..], &["--flex-volume-plugin-dir=plugins"]].concat(),
        )?;
        cluster.start_beside(Tool::Scheduler, &[])?;
        Ok(cluster)
    }

    fn start_beside(&mut self, tool: Tool, args: &[&str]) -> Result<()> {
        let mut command = self.site.command(&self.sandbox, tool)?;
        command.args(["--kubeconfig=admin.kubeconfig", "--leader-elect=false", "--secure-port=0"]).args(args);
        self.others.push(self.sandbox.spawn(
            &format!("{}/{}", self.name, tool.name()),
            command.current_dir(self.sandbox.path(&self.name)),
        )?);
        Ok(())
    }

    pub fn start_api_server(&self) -> Result<()> {
        let mut command = self.site.command(&self.sandbox, self.api_server_program)?;
        match &self.site.node {
            Some((_, address)) => command.args([
                &format!("--advertise-address={address}"),
                "--kubelet-preferred-address-types=InternalIP",
            ]),
            // The usual reconciler refuses a loopback address.
            None => command.args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
            ]),
        };
        command.current_dir(self.sandbox.path(&self.name)).args([
            &format!("--etcd-servers=http://{}", self.site.ports[1]),
            &format!("--secure-port={}", self.site.ports[0].number),
            "--tls-cert-file=serving.crt",
            "--tls-private-key-file=serving.key",
            "--service-account-key-file=accounts.pub",
            "--service-account-signing-key-file=accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            "--audit-policy-file=audit.json",
            "--audit-log-path=audit.log",
        ]);
        if self.api_server_program == Tool::ApiServer {
            command.args([
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            ]);
        }
        let mut process = self.sandbox.spawn(&format!("{}/api-server", self.name), &mut command)?;
        process.wait_until_up(|| {
            ["/readyz", "/api/v1/namespaces/default"]
                .iter()
                .try_for_each(|path| self.request("GET", path, None)?.map(drop).context("not found"))
        })?;
        self.set_api_server(Some(process));
        Ok(())
    }

    pub fn kill_api_server(&self) {
        self.set_api_server(None);
    }

    /// Its process id, unless it has been killed.
    pub fn api_server_id(&self) -> Option<u32> {
        lock(&self.api_server).as_ref().map(Process::id)
    }

    fn set_api_server(&self, process: Option<Process>) {
        *lock(&self.api_server) = process;
    }

    pub fn admin_kubeconfig(&self) -> Value {
        self.kubeconfig_of("admin")
    }

    /// Has that user's rights, and no others.
    pub fn kubeconfig_as(&self, user: &str) -> Value {
        let mut config = self.kubeconfig_of("flotilla");
        config["users"][0]["user"]["as"] = json!(user);
        config
    }

    fn kubeconfig_of(&self, user: &str) -> Value {
        let (server, token) =
            (format!("https://{}", self.site.api_address()), format!("{user}-{:x}", self.secret));
        kubeconfig(&self.sandbox, &self.name, &server, &token)
    }

    pub fn kubectl_command(&self) -> Result<Command> {
        let mut command = self.sandbox.command(Tool::Kubectl.path()?);
        command.env("KUBECONFIG", &self.kubeconfig);
        Ok(command)
    }

    pub fn kubectl(&self, args: &[&str]) -> Result<String> {
        sandbox::run(self.kubectl_command()?.args(args))
    }

    /// Runs kubectl with `-f` and a file that holds `manifest`.
    pub fn kubectl_with(&self, args: &[&str], manifest: &str) -> Result<String> {
        let file = tempfile::NamedTempFile::new_in(self.sandbox.path(&self.name))?;
        fs::write(&file, manifest)?;
        sandbox::run(self.kubectl_command()?.args(args).arg("-f").arg(file.path()))
    }

    /// One request as the administrator. `None` means "not found". A PATCH is a merge patch.
    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Option<String>> {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let request = request.body(body.map(|body| body.to_string().into_bytes()).unwrap_or_default())?;
        let answer = RUNTIME
            .block_on(async { tokio::time::timeout(CALL_TIMEOUT, self.client.request_text(request)).await });
        match answer.with_context(|| format!("{} did not answer", self.name))? {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
            Err(kube::Error::Api(status)) => anyhow::bail!("{method} {path}: {}", status.message),
            answer => Ok(Some(answer?)),
        }
    }

    /// The object or list at a path, or null.
    pub fn get(&self, path: &str) -> Result<Value> {
        Ok(serde_json::from_str(self.request("GET", path, None)?.as_deref().unwrap_or("null"))?)
    }

    pub fn create(&self, path: &str, object: &Value) -> Result<Value> {
        Ok(serde_json::from_str(
            &self.request("POST", path, Some(object))?.with_context(|| format!("no {path}"))?,
        )?)
    }

    pub fn create_all(&self, path: &str, objects: impl Iterator<Item = Value>) -> Result<()> {
        let create = async |object: Value| {
            let request = http::Request::post(path).header("content-type", "application/json");
            Ok(self.client.request_text(request.body(object.to_string().into())?).await?)
        };
        RUNTIME.block_on(
            stream::iter(objects).map(create).buffer_unordered(WIDTH).try_for_each(async |_| Ok(())),
        )
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Result<()> {
        self.request("PATCH", path, Some(patch))?.map(drop).with_context(|| format!("no {path}"))
    }

    pub fn delete(&self, path: &str) -> Result<()> {
        self.request("DELETE", path, None)?.map(drop).with_context(|| format!("no {path}"))
    }

    pub fn create_namespace(&self, name: &str) -> Result<()> {
        self.create("/api/v1/namespaces", &json!({"metadata": {"name": name}})).map(drop)
    }
}

fn kubeconfig(sandbox: &Sandbox, name: &str, server: &str, token: &str) -> Value {
    let authority: &Path = &sandbox.path(name).join("serving.crt");
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": name,
        "clusters": [{"name": name, "cluster": {"server": server, "certificate-authority": authority}}],
        "users": [{"name": name, "user": {"token": token}}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
    })
}

pub(crate) fn client(kubeconfig: Value) -> Result<Client> {
    let kubeconfig: Kubeconfig = serde_json::from_value(kubeconfig)?;
    RUNTIME.block_on(async {
        let mut config = Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await?;
        (config.proxy_url, config.default_retry) = (None, false);
        Ok(Client::try_from(config)?)
    })
}
