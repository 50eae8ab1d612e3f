//! A hub under measurement, with its default settings, and the apps that it is given.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use flotilla_crds::{
    Stored, WebApp,
    condition::{self, Type},
    hub::DEFAULT_NAMESPACE,
};
use kube::Api;
use serde_json::{Value, json};

use crate::{
    cluster::Cluster,
    object_watcher::ObjectWatcher,
    port::ReservedPort,
    programs::{self, Daemon},
    sandbox::{self, Sandbox},
    wait,
};

pub const NAMESPACE: &str = "bench";
pub const APPS_PATH: &str = "/apis/flotilla.dev/v1alpha1/namespaces/bench/webapps";
pub const REPLICAS: u32 = 2;

pub struct MeasuredHub {
    pub daemon: Daemon,
    pub apps: ObjectWatcher<AppReadiness>,
    pub cluster: Cluster,
    pub sandbox: Arc<Sandbox>,
    _listen: ReservedPort,
}

/// What an app's status says about its current spec.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AppReadiness {
    pub is_ready: bool,
    pub revision: i64,
    pub ready_clusters: usize,
    pub ready_replicas: usize,
}

impl AppReadiness {
    fn of(app: Stored<WebApp>) -> Self {
        let current =
            app.status.ok().filter(|status| Some(status.observed_generation) == app.metadata.generation);
        current.map_or_else(Self::default, |status| Self {
            is_ready: condition::is_true(&status.conditions, Type::Ready),
            revision: status.revision.unwrap_or_default(),
            ready_clusters: status.summary.map_or(0, |summary| summary.ready as usize),
            ready_replicas: status.ready_replicas as usize,
        })
    }

    fn is_ready_on(&self, clusters: usize) -> bool {
        (self.is_ready, self.ready_clusters, self.ready_replicas)
            == (true, clusters, clusters * REPLICAS as usize)
    }
}

pub fn app_name(number: usize) -> String {
    format!("app-{number:04}")
}

pub fn image(number: usize, tag: usize) -> String {
    format!("registry.example.com/{}:{tag}", app_name(number))
}

pub fn spec(number: usize, tag: usize) -> Value {
    json!({"image": image(number, tag), "replicas": REPLICAS, "config": {"APP": app_name(number), "LOG_LEVEL": "info"}})
}

impl AsRef<Cluster> for MeasuredHub {
    fn as_ref(&self) -> &Cluster {
        &self.cluster
    }
}

impl MeasuredHub {
    pub fn start() -> Result<Self> {
        let (sandbox, listen) = (Arc::new(Sandbox::new()?), ReservedPort::reserve()?);
        let cluster = Cluster::start(&sandbox, "management")?;
        [DEFAULT_NAMESPACE, NAMESPACE].into_iter().try_for_each(|name| cluster.create_namespace(name))?;
        programs::install_crds(&sandbox, &cluster)?;
        let mut daemon = Daemon::hub(&sandbox, "hub", &cluster, &listen)?;
        daemon.start()?;
        let apps = ObjectWatcher::start(Api::all(cluster.client.clone()), AppReadiness::of)?;
        Ok(Self { daemon, apps, cluster, sandbox, _listen: listen })
    }

    /// Invites a cluster that has the agent's namespace, starts its agent, and waits until it is Ready.
    pub fn join(&self, member: &Cluster) -> Result<Daemon> {
        let name = &member.name;
        let token = sandbox::run(
            programs::cli(&self.sandbox, &self.cluster)?.args(["cluster", "invite", name, "-o", "token"]),
        )?;
        let mut agent = Daemon::agent(&self.sandbox, &format!("agent-{name}"), member, DEFAULT_NAMESPACE)?
            .with_token(&token);
        agent.start()?;
        self.cluster.kubectl(&["wait", "--for=condition=Ready", &format!("membercluster/{name}")])?;
        Ok(agent)
    }

    pub fn create(&self, numbers: Range<usize>, placement: impl Fn(usize) -> Value) -> Result<()> {
        self.create_with(numbers, |number| {
            let mut spec = spec(number, 0);
            spec["placement"] = placement(number);
            spec
        })
    }

    pub fn create_with(&self, numbers: Range<usize>, spec: impl Fn(usize) -> Value) -> Result<()> {
        let app = |number| json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "WebApp", "metadata": {"name": app_name(number)}, "spec": spec(number)});
        self.cluster.create_all(APPS_PATH, numbers.map(app))
    }

    /// Merges `spec` into an app's.
    pub fn edit(&self, number: usize, spec: Value) -> Result<()> {
        self.cluster.patch(&format!("{APPS_PATH}/{}", app_name(number)), &json!({"spec": spec}))
    }

    /// Waits until these apps are Ready, and checks that each is Ready on this many clusters.
    pub fn until_ready(&self, numbers: Range<usize>, clusters: usize) -> Result<Instant> {
        let names: Vec<_> = numbers.map(app_name).collect();
        let is_ready = |app: Option<&AppReadiness>| app.is_some_and(|app| app.is_ready);
        let ready_at = self
            .apps
            .until("the apps to be Ready", |apps| names.iter().rev().all(|name| is_ready(apps.get(name))))?;
        let apps = self.apps.objects();
        for name in &names {
            ensure!(
                apps.get(name).is_some_and(|app| app.is_ready_on(clusters)),
                "{name} reads {:?}",
                apps.get(name)
            );
        }
        Ok(ready_at)
    }

    /// Gives each of these apps, which are Ready on this many clusters, a new image. Waits until they are Ready again.
    pub fn release(&self, numbers: Range<usize>, clusters: usize, tag: usize) -> Result<()> {
        let before = self.apps.objects();
        numbers.clone().try_for_each(|number| self.edit(number, json!({"image": image(number, tag)})))?;
        let names: Vec<_> = numbers.clone().map(app_name).collect();
        self.apps.until("the new revisions", |apps| {
            names.iter().rev().all(|name| apps[name].revision > before[name].revision)
        })?;
        self.until_ready(numbers, clusters)?;
        self.until_idle()
    }

    /// Waits until the hub's queue of apps is empty.
    pub fn until_idle(&self) -> Result<()> {
        wait::until_equal("the hub's queue", 0, || {
            self.daemon.metric("flotilla_hub_queue_depth{queue=\"apps\"}")
        })
    }

    /// Counts the hub's writes, apart from the renewals of its Lease.
    pub fn writes(&self) -> Result<usize> {
        Ok(self
            .cluster
            .audited_writes()?
            .iter()
            .filter(|write| write["objectRef"]["resource"] != "leases")
            .count())
    }

    /// Waits until the hub stops writing, and counts its writes so far.
    pub fn settled_writes(&self) -> Result<usize> {
        wait::until("the hub's writes to stop", || {
            ensure!(self.daemon.metric("flotilla_hub_queue_depth")? == 0, "it has work in its queues");
            let previous = self.writes()?;
            // Its Events follow a moment later.
            std::thread::sleep(Duration::from_millis(1300));
            (self.writes()? == previous).then_some(previous).context("it is still writing")
        })
    }
}
