//! Clusters that tests reuse, because starting an API server costs more than most tests do.
//!
//! Member clusters are shared by tests that run at the same time. A hub cluster is lent to one test at a time. Between
//! two tests, every object that was added is deleted directly from etcd, so that no finalizer can keep one. The cluster
//! is discarded instead if a test has changed anything that deleting objects would not undo.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, LazyLock, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use flotilla_daemon::lock;
use flotilla_e2e::{chart, cluster::Cluster, programs, sandbox::Sandbox};
use serde_json::{Value, json};

use super::objects::{HUB_NAMESPACE, items};

/// The folders under `/registry` whose objects have no lasting effect on the API server itself.
const DELETABLE_FOLDERS: [&str; 11] = [
    "configmaps",
    "controllerrevisions",
    "events",
    "flotilla.dev",
    "leases",
    "namespaces",
    "pods",
    "rolebindings",
    "roles",
    "secrets",
    "serviceaccounts",
];
/// The keys that the API server writes by itself, at startup or from time to time.
const API_SERVER_KEY_PREFIXES: [&str; 5] = [
    "/registry/apiregistration.k8s.io/",
    "/registry/configmaps/kube-system/extension-apiserver-authentication",
    "/registry/configmaps/kube-system/kube-apiserver-",
    "/registry/flowschemas/",
    "/registry/leases/kube-system/apiserver-",
];
/// With more objects to delete than this, starting a new cluster is cheaper.
const MAX_DELETIONS: usize = 1000;
/// The limit that etcd sets.
const MAX_OPERATIONS_PER_TRANSACTION: usize = 128;

static MEMBER_CLUSTERS: [LazyLock<Arc<Cluster>>; 3] = [const { LazyLock::new(start_member_cluster) }; 3];
static HUB_CLUSTERS: Mutex<Vec<PooledCluster>> = Mutex::new(Vec::new());

/// One of the constructors of [`Cluster`].
pub type StartCluster = fn(&Arc<Sandbox>, &str) -> Result<Cluster>;

/// Each key in etcd, with the revision of its last change.
type EtcdKeys = BTreeMap<String, Value>;

/// Returns the shared member cluster `a`, `b` or `c`.
pub fn shared_cluster(name: &str) -> Arc<Cluster> {
    MEMBER_CLUSTERS[usize::from(name.as_bytes()[0] - b'a')].clone()
}

fn start_member_cluster() -> Arc<Cluster> {
    // A kubeconfig that holds several needs their names to differ.
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let name = format!("member-{}", COUNT.fetch_add(1, Ordering::SeqCst));
    Arc::new(Cluster::start_member(&Arc::new(Sandbox::new().unwrap()), &name).unwrap())
}

/// Returns a cluster that has the CRDs and the hub's namespace, and no objects from any other test.
pub fn borrow_hub_cluster() -> Result<Arc<Cluster>> {
    let take_idle = || lock(&HUB_CLUSTERS).extract_if(.., |pooled| pooled.is_idle()).next();
    let reused = std::iter::from_fn(take_idle).find(|pooled| {
        pooled.reset().inspect_err(|error| println!("a hub cluster is not reused: {error}")).is_ok()
    });
    let pooled = reused.map_or_else(PooledCluster::start, Ok)?;
    let cluster = pooled.cluster.clone();
    lock(&HUB_CLUSTERS).push(pooled);
    Ok(cluster)
}

/// Starts a cluster, and creates the hub's namespace and the CRDs on it.
pub fn start_hub_cluster(sandbox: &Arc<Sandbox>, start_cluster: StartCluster) -> Result<Arc<Cluster>> {
    let cluster = start_cluster(sandbox, "management")?;
    cluster.create_namespace(HUB_NAMESPACE)?;
    programs::install_crds(sandbox, &cluster)?;
    Ok(Arc::new(cluster))
}

fn etcd_keys(cluster: &Cluster) -> Result<EtcdKeys> {
    let [start, end] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
    let response =
        cluster.call_etcd("kv/range", json!({"key": start, "range_end": end, "keys_only": true}))?;
    let mut keys = EtcdKeys::new();
    for entry in items(&response["kvs"]) {
        let encoded = entry["key"].as_str().context("etcd lists an entry with no key")?;
        keys.insert(String::from_utf8(BASE64_STANDARD.decode(encoded)?)?, entry["mod_revision"].clone());
    }
    keys.retain(|key, _| !API_SERVER_KEY_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
    Ok(keys)
}

struct PooledCluster {
    cluster: Arc<Cluster>,
    api_server_pid: Option<u32>,
    initial_keys: EtcdKeys,
}

impl PooledCluster {
    fn start() -> Result<Self> {
        let sandbox = Arc::new(Sandbox::new()?);
        let cluster = start_hub_cluster(&sandbox, Cluster::start)?;
        // The hub's roles stay from test to test, so the API server never has a stale copy of them.
        chart::grant_roles(&sandbox, &cluster, "flotilla-hub", HUB_NAMESPACE, &[])?;
        Ok(Self { api_server_pid: cluster.api_server_pid(), initial_keys: etcd_keys(&cluster)?, cluster })
    }

    /// Returns whether no test holds a reference to the cluster.
    fn is_idle(&self) -> bool {
        Arc::strong_count(&self.cluster) == 1
    }

    /// Deletes all that the last test added, or fails with the reason why the cluster cannot be reused.
    fn reset(&self) -> Result<()> {
        ensure!(self.cluster.api_server_pid() == self.api_server_pid, "its API server was killed");
        let mut added_keys = etcd_keys(&self.cluster)?;
        for (key, revision) in &self.initial_keys {
            ensure!(added_keys.remove(key).as_ref() == Some(revision), "{key} was changed");
        }
        ensure!(added_keys.len() <= MAX_DELETIONS, "it holds {} objects", added_keys.len());

        let mut deletions = Vec::new();
        for key in added_keys.keys() {
            let folder = key.split('/').nth(2).unwrap_or_default();
            ensure!(DELETABLE_FOLDERS.contains(&folder), "{key} was added");
            deletions.push(json!({"request_delete_range": {"key": BASE64_STANDARD.encode(key)}}));
        }
        for batch in deletions.chunks(MAX_OPERATIONS_PER_TRANSACTION) {
            self.cluster.call_etcd("kv/txn", json!({"success": batch}))?;
        }
        // A write by the last test's hub may still have been in flight.
        ensure!(etcd_keys(&self.cluster)? == self.initial_keys, "something still writes to it");
        self.cluster.clear_audit_log()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::harness::{TestFleet, assert_contains, spec};

    #[test]
    fn reset_removes_added_objects_and_fails_if_an_initial_object_changed() -> Result<()> {
        let pooled = PooledCluster::start()?;
        let mut fleet = TestFleet::unstarted_on(Arc::new(Sandbox::new()?), pooled.cluster.clone())?;
        fleet.hub.start()?;
        fleet.create_app("shop", spec())?;
        fleet.wait_for_reason("shop", "NoClusters")?;
        fleet.hub.stop()?;

        pooled.reset()?;
        assert_eq!(fleet.app("shop")?, Value::Null);
        assert_eq!(fleet.lease_spec()?, Value::Null);
        assert_eq!(fleet.cluster.audited_writes()?, [] as [Value; 0]);

        fleet.cluster.kubectl(&["label", "namespace", HUB_NAMESPACE, "changed=true"])?;
        assert_contains(pooled.reset().unwrap_err(), "namespaces/flotilla-system was changed");
        Ok(())
    }
}
