//! Starts a test's hub, and reads the objects that the hub keeps about the whole fleet.

use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicUsize, Ordering},
};

use anyhow::{Context, Result, ensure};
use flotilla_crds::hub::Profile;
use flotilla_e2e::{
    chart,
    cluster::Cluster,
    port::ReservedPort,
    programs::{self, Daemon},
    sandbox::Sandbox,
    wait,
};
use serde_json::{Value, json};

use super::{
    assertions::wait_until_true,
    cluster_pool::{self, StartCluster},
    daemons::print_log,
    objects::{HUB_LEASE_PATH, HUB_NAMESPACE, condition, items},
};

/// Hub flags with timeouts that a busy machine does not exceed. Tests otherwise use 9 s for both.
pub const LONG_TIMEOUTS: &[(&str, &str)] = &[("--lost-after", "60s"), ("--lease-duration", "60s")];

/// Waits until no other CPU-heavy test runs. Two at once would starve each other and the remaining tests.
pub fn heavy_test_lock() -> MutexGuard<'static, ()> {
    static LOCK: Mutex<()> = Mutex::new(());
    flotilla_daemon::lock(&LOCK)
}

pub struct TestFleet {
    pub hub: Daemon,
    /// The port on which the hub serves agents.
    pub hub_port: ReservedPort,
    /// The management cluster.
    pub cluster: Arc<Cluster>,
    /// The namespace of this test's WebApps, and so of their children on the members.
    pub namespace: String,
    pub sandbox: Arc<Sandbox>,
    webhook_port: Option<ReservedPort>,
    /// Stops the pool from lending the first cluster to another test, even if this test replaces `cluster`.
    _first_cluster: Arc<Cluster>,
}

impl TestFleet {
    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    pub fn start_with(hub_flags: &[(&str, &str)]) -> Result<Self> {
        let mut fleet = Self::unstarted()?;
        fleet.set_hub_flags(hub_flags);
        fleet.hub.start()?;
        Ok(fleet)
    }

    /// Starts a hub with long timeouts, whose webhook the API server calls as the chart configures it.
    pub fn start_with_webhook() -> Result<Self> {
        let mut fleet = Self::unstarted()?;
        let port = ReservedPort::reserve()?;
        chart::install_webhooks(&fleet.sandbox, &fleet.cluster, &port)?;
        fleet.hub.set_flag("--webhook-listen", &port);
        fleet.set_hub_flags(LONG_TIMEOUTS);
        fleet.hub.start()?;
        fleet.webhook_port = Some(port);
        Ok(fleet)
    }

    /// Sets up a fleet on a pooled cluster, and leaves it to the test to start the hub.
    pub fn unstarted() -> Result<Self> {
        Self::unstarted_on(Arc::new(Sandbox::new()?), cluster_pool::borrow_hub_cluster()?)
    }

    /// Sets up a fleet on a new cluster, such as one with controllers, and does not start the hub.
    pub fn unstarted_on_new_cluster(start_cluster: StartCluster) -> Result<Self> {
        let sandbox = Arc::new(Sandbox::new()?);
        let cluster = cluster_pool::start_hub_cluster(&sandbox, start_cluster)?;
        Self::unstarted_on(sandbox, cluster)
    }

    pub(super) fn unstarted_on(sandbox: Arc<Sandbox>, cluster: Arc<Cluster>) -> Result<Self> {
        static FLEET_COUNT: AtomicUsize = AtomicUsize::new(0);
        let namespace = format!("test-{}", FLEET_COUNT.fetch_add(1, Ordering::SeqCst));
        cluster.create_namespace(&namespace)?;
        let hub_port = ReservedPort::reserve()?;
        let hub = hub_daemon(&sandbox, "hub", &cluster, &hub_port)?;
        let _first_cluster = cluster.clone();
        Ok(Self { hub, hub_port, cluster, namespace, sandbox, webhook_port: None, _first_cluster })
    }

    /// Sets flags for the hub's next start.
    pub fn set_hub_flags(&mut self, flags: &[(&str, &str)]) {
        for (flag, value) in flags {
            self.hub.set_flag(flag, value);
        }
    }

    /// Sets up another hub process on the management cluster, and does not start it.
    pub fn new_hub_replica(&self, name: &str, port: &ReservedPort) -> Result<Daemon> {
        hub_daemon(&self.sandbox, name, &self.cluster, port)
    }

    /// Kills the hub, and replaces the management cluster with an empty one.
    pub fn lose_management_cluster(&mut self, replacement_name: &str) -> Result<()> {
        self.hub.kill();
        self.cluster = Arc::new(Cluster::start(&self.sandbox, replacement_name)?);
        Ok(())
    }

    /// Creates the hub's namespace and the CRDs on a replaced management cluster.
    pub fn install_crds(&self) -> Result<()> {
        self.cluster.create_namespace(HUB_NAMESPACE)?;
        programs::install_crds(&self.sandbox, &self.cluster)
    }

    /// Sets up a hub on a replaced management cluster, at the previous hub's address, and does not start it.
    pub fn reinstall_hub(&mut self) -> Result<()> {
        self.hub = self.new_hub_replica(&format!("hub-on-{}", self.cluster.name), &self.hub_port)?;
        Ok(())
    }

    /// Returns what the hub publishes about the fleet, such as its id and the pin of its CA.
    pub fn profile(&self) -> Result<Profile> {
        let path = format!("/api/v1/namespaces/{HUB_NAMESPACE}/configmaps/flotilla-hub");
        Ok(Profile::from_config_map(&serde_json::from_value(self.cluster.get(&path)?)?)?)
    }

    pub fn tombstone_count(&self) -> Result<usize> {
        let selector = "labelSelector=flotilla.dev/holds=tombstone";
        let list = self.cluster.get(&format!("/api/v1/namespaces/{HUB_NAMESPACE}/configmaps?{selector}"))?;
        Ok(items(&list["items"]).len())
    }

    pub fn wait_for_no_tombstones(&self) -> Result<()> {
        wait::until_equal("the tombstones to be deleted", 0, || self.tombstone_count())
    }

    pub fn wait_for_hub_metric(&self, series: &str, expected: u64) -> Result<()> {
        wait::until_equal(series, expected, || self.hub.metric(series))
    }

    /// Returns the resource and name of each write to the management cluster, except those to Leases.
    pub fn hub_writes(&self) -> Result<Vec<Value>> {
        let writes = self.cluster.audited_writes()?;
        let objects =
            writes.iter().map(|entry| &entry["objectRef"]).filter(|object| object["resource"] != "leases");
        Ok(objects.map(|object| json!([object["resource"], object["name"]])).collect())
    }

    pub fn lease_spec(&self) -> Result<Value> {
        Ok(self.cluster.get(HUB_LEASE_PATH)?["spec"].take())
    }

    /// Waits for the leader to renew its Lease `count` times. Tests use this in place of a sleep, to show that
    /// nothing happens for a while.
    pub fn wait_for_lease_renewals(&self, count: usize) -> Result<()> {
        for _ in 0..count {
            let previous = self.lease_spec()?;
            wait_until_true("a Lease renewal", || Ok(self.lease_spec()? != previous))?;
        }
        Ok(())
    }

    /// Waits until an object's Ready condition has this reason for the current generation, and returns its status.
    pub(super) fn wait_for_ready_condition(&self, path: &str, reason: &str) -> Result<Value> {
        wait::until(&format!("{path} to report {reason}"), || {
            let object = self.cluster.get(path)?;
            let ready = condition(&object["status"], "Ready");
            let is_current = ready["observedGeneration"] == object["metadata"]["generation"];
            ensure!(is_current && ready["reason"] == reason, "its status is {:#}", object["status"]);
            Ok(object["status"].clone())
        })
    }

    /// Returns the path of a file in the sandbox, in the form that a command's arguments take.
    pub fn file_path(&self, name: &str) -> Result<String> {
        Ok(self.sandbox.path(name).to_str().context("the sandbox's path is not UTF-8")?.to_owned())
    }

    /// Writes a file in the sandbox, and returns its path.
    pub fn write_file(&self, name: &str, content: impl ToString) -> Result<String> {
        self.sandbox.write(name, content.to_string())?;
        self.file_path(name)
    }
}

fn hub_daemon(sandbox: &Arc<Sandbox>, name: &str, cluster: &Cluster, port: &ReservedPort) -> Result<Daemon> {
    Ok(Daemon::hub(sandbox, name, cluster, port)?.with_args(&["--lost-after=9s", "--lease-duration=9s"]))
}

impl AsRef<Cluster> for TestFleet {
    fn as_ref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for TestFleet {
    fn drop(&mut self) {
        print_log(&self.hub);
    }
}
