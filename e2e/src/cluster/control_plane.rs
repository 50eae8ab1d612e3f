//! Starts and stops the processes of a local cluster.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, atomic::AtomicUsize},
};

use anyhow::{Context, Result};
use flotilla_daemon::lock;
use kube::Client;
use rcgen::KeyPair;
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{
    ControlPlaneSite, audit_policy,
    kubeconfig::{client, kubeconfig},
};
use crate::{
    RUNTIME,
    kubelet::{self, StandInNode},
    sandbox::{Process, Sandbox},
    tools::Tool,
};

const CONTROLLERS: &str = "deployment,replicaset,statefulset,job,garbagecollector,namespace,serviceaccount,clusterrole-aggregation,resourcequota";

pub struct Cluster {
    pub name: String,
    /// The path of the administrator's kubeconfig.
    pub kubeconfig: PathBuf,
    pub client: Client,
    /// Serves pods' logs, on a cluster that has the fake kubelet.
    pub stand_in_node: Arc<StandInNode>,
    pub(super) sandbox: Arc<Sandbox>,
    /// The random part of the users' bearer tokens.
    token_suffix: u128,
    pub site: ControlPlaneSite,
    api_server_program: Tool,
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    /// The offset in the audit log before which entries are ignored.
    pub(super) audit_start: AtomicUsize,
    components: Vec<Process>,
    tasks: JoinSet<()>,
}

impl Cluster {
    /// Starts only etcd and an API server, which is all that a hub needs.
    pub fn start(sandbox: &Arc<Sandbox>, name: &str) -> Result<Self> {
        Self::start_at(sandbox, name, ControlPlaneSite::on_loopback()?, Tool::ApiServer)
    }

    /// Starts etcd and the API server of the oldest Kubernetes version that Flotilla supports.
    pub fn start_oldest(sandbox: &Arc<Sandbox>, name: &str) -> Result<Self> {
        Self::start_at(sandbox, name, ControlPlaneSite::on_loopback()?, Tool::OldestApiServer)
    }

    fn start_at(
        sandbox: &Arc<Sandbox>,
        name: &str,
        site: ControlPlaneSite,
        api_server_program: Tool,
    ) -> Result<Self> {
        fs::create_dir_all(sandbox.path(name))?;
        let write = |file: &str, content: &str| sandbox.write(&format!("{name}/{file}"), content);
        let token_suffix = rand::random();

        // Pods reach the API server at the first address of the Service range.
        let serving = rcgen::generate_simple_self_signed(["127.0.0.1".into(), "10.96.0.1".into()])?;
        write("serving.crt", &serving.cert.pem())?;
        write("serving.key", &serving.signing_key.serialize_pem())?;
        let service_account_key = KeyPair::generate()?;
        write("accounts.key", &service_account_key.serialize_pem())?;
        write("accounts.pub", &service_account_key.public_key_pem())?;
        // Flotilla's programs authenticate as `flotilla` and impersonate their service accounts. That tells
        // their requests from the administrator's in the audit log.
        let users = ["admin", "flotilla"];
        write(
            "tokens.csv",
            &users.map(|user| format!("{user}-{token_suffix:x},{user},{user},system:masters\n")).concat(),
        )?;
        write("audit.json", &audit_policy::policy().to_string())?;

        let config = kubeconfig(
            sandbox,
            name,
            &format!("https://{}", site.api_port),
            &format!("admin-{token_suffix:x}"),
        );
        let client = client(config.clone())?;
        let cluster = Self {
            name: name.to_owned(),
            kubeconfig: write("admin.kubeconfig", &config.to_string())?,
            stand_in_node: StandInNode::new(client.clone()),
            client,
            sandbox: sandbox.clone(),
            token_suffix,
            site,
            api_server_program,
            api_server: Mutex::default(),
            etcd: Mutex::default(),
            audit_start: AtomicUsize::default(),
            components: Vec::new(),
            tasks: JoinSet::new(),
        };
        cluster.start_etcd()?;
        cluster.start_api_server()?;
        Ok(cluster)
    }

    fn start_etcd(&self) -> Result<()> {
        let (name, site) = (&self.name, &self.site);
        let (clients, peers) =
            (format!("http://{}", site.etcd_client_port), format!("http://{}", site.etcd_peer_port));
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
            // The API server would wait for etcd by itself, but it retries slowly.
            etcd.wait_until_up(|| {
                Ok(std::net::TcpStream::connect(site.etcd_client_port.address()).map(drop)?)
            })?;
        }

        *lock(&self.etcd) = Some(etcd);
        Ok(())
    }

    /// Stops the API server and etcd, runs `action` on etcd's data folder, and starts both again.
    pub(super) fn while_down(&self, action: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        self.kill_api_server();
        if let Some(mut etcd) = lock(&self.etcd).take() {
            etcd.signal(Signal::TERM)?;
            etcd.wait_for_exit()?;
        }
        action(&self.sandbox.path(&self.name).join("etcd"))?;
        self.start_etcd()?;
        self.start_api_server()
    }

    /// Starts a cluster with controllers and a fake kubelet, so that Deployments become available and Jobs end.
    pub fn start_member(sandbox: &Arc<Sandbox>, name: &str) -> Result<Self> {
        Self::start_member_with(sandbox, name, &[])
    }

    /// Starts a member that also runs the HorizontalPodAutoscaler controller. It looks every second, and scales down
    /// at once.
    pub fn start_autoscaling_member(sandbox: &Arc<Sandbox>, name: &str) -> Result<Self> {
        let flags = [
            "--controllers=horizontal-pod-autoscaler-controller",
            "--horizontal-pod-autoscaler-sync-period=1s",
            "--horizontal-pod-autoscaler-downscale-stabilization=1s",
            // Within its tolerance, the controller takes the number of pods at that moment as the one that it wants.
            "--horizontal-pod-autoscaler-tolerance=0",
        ];
        Self::start_member_with(sandbox, name, &flags)
    }

    fn start_member_with(sandbox: &Arc<Sandbox>, name: &str, controller_flags: &[&str]) -> Result<Self> {
        let mut cluster = Self::start(sandbox, name)?;
        let flags = ["--controllers", CONTROLLERS, "--kube-api-qps=200", "--kube-api-burst=400"];
        cluster.start_component(Tool::ControllerManager, &[&flags, controller_flags].concat())?;
        let node = &cluster.stand_in_node;
        cluster.tasks.spawn_on(RUNTIME.block_on(node.clone().register())?, RUNTIME.handle());
        cluster.tasks.spawn_on(node.clone().stop_pods(), RUNTIME.handle());
        cluster.tasks.spawn_on(kubelet::run_fake(cluster.client.clone(), node.clone()), RUNTIME.handle());
        Ok(cluster)
    }

    /// Starts the control plane of a real node.
    pub(crate) fn start_for_node(sandbox: &Arc<Sandbox>, name: &str, site: ControlPlaneSite) -> Result<Self> {
        let mut cluster = Self::start_at(sandbox, name, site, Tool::ApiServer)?;
        let credentials = ["--service-account-private-key-file=accounts.key", "--root-ca-file=serving.crt"];
        // Without this flag, the controller manager would create its plugin folder on the host.
        cluster.start_component(
            Tool::ControllerManager,
            &[&credentials[..], &["--flex-volume-plugin-dir=plugins"]].concat(),
        )?;
        cluster.start_component(Tool::Scheduler, &[])?;
        Ok(cluster)
    }

    fn start_component(&mut self, tool: Tool, args: &[&str]) -> Result<()> {
        let mut command = self.site.command(&self.sandbox, tool)?;
        command.args(["--kubeconfig=admin.kubeconfig", "--leader-elect=false", "--secure-port=0"]).args(args);
        self.components.push(self.sandbox.spawn(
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
            // The default endpoint reconciler refuses a loopback address.
            None => command.args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
            ]),
        };
        command.current_dir(self.sandbox.path(&self.name)).args([
            &format!("--etcd-servers=http://{}", self.site.etcd_client_port),
            &format!("--secure-port={}", self.site.api_port.number),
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
        if self.api_server_program.is_newest_kubernetes() {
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

    /// Returns the API server's process id, unless it has been killed.
    pub fn api_server_pid(&self) -> Option<u32> {
        lock(&self.api_server).as_ref().map(Process::id)
    }

    fn set_api_server(&self, process: Option<Process>) {
        *lock(&self.api_server) = process;
    }

    pub fn admin_kubeconfig(&self) -> Value {
        self.kubeconfig_of("admin")
    }

    /// Returns a kubeconfig that impersonates a user.
    pub fn kubeconfig_as(&self, user: &str) -> Value {
        let mut config = self.kubeconfig_of("flotilla");
        config["users"][0]["user"]["as"] = json!(user);
        config
    }

    fn kubeconfig_of(&self, user: &str) -> Value {
        let server = format!("https://{}", self.site.api_address());
        let token = format!("{user}-{:x}", self.token_suffix);
        kubeconfig(&self.sandbox, &self.name, &server, &token)
    }
}
