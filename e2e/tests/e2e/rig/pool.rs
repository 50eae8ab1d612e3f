//! Hub clusters that pass from one test to the next, because starting an API server costs more than most tests do.
//!
//! Between two tests, every object that was added is deleted straight from etcd, so no finalizer can keep one. A cluster
//! is thrown away instead if a test has changed anything that deleting objects would not put right.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use flotilla_daemon::lock;
use flotilla_e2e::{chart, cluster::Cluster, programs, sandbox::Sandbox};
use serde_json::{Value, json};

use super::{Fleet, HUB_NAMESPACE, assert_says, items};

/// The folders under `/registry` whose objects have no lasting effect on the API server itself.
const DELETABLE: [&str; 11] = [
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
/// What the API server writes by itself, at its start or from time to time.
const SELF_MAINTAINED: [&str; 5] = [
    "/registry/apiregistration.k8s.io/",
    "/registry/configmaps/kube-system/extension-apiserver-authentication",
    "/registry/configmaps/kube-system/kube-apiserver-",
    "/registry/flowschemas/",
    "/registry/leases/kube-system/apiserver-",
];
/// Past this, a new cluster is cheaper.
const MOST_DELETIONS: usize = 1000;
/// etcd's limit.
const OPERATIONS_PER_TRANSACTION: usize = 128;

static POOL: Mutex<Vec<Pooled>> = Mutex::new(Vec::new());

struct Pooled {
    /// A test is using it for as long as there is another reference.
    cluster: Arc<Cluster>,
    api_server_id: Option<u32>,
    keys_when_new: BTreeMap<String, Value>,
}

/// A cluster with the CRDs and the hub's namespace, and with nothing of any other test.
pub fn hub_cluster() -> Result<Arc<Cluster>> {
    let take_idle = || lock(&POOL).extract_if(.., |pooled| Arc::strong_count(&pooled.cluster) == 1).next();
    let reused = std::iter::from_fn(take_idle).find(|pooled| {
        pooled.empty().inspect_err(|why| println!("a hub cluster is not reused: {why}")).is_ok()
    });
    let pooled = reused.map_or_else(Pooled::start, Ok)?;
    let cluster = pooled.cluster.clone();
    lock(&POOL).push(pooled);
    Ok(cluster)
}

pub fn start_hub_cluster(
    sandbox: &Arc<Sandbox>,
    start: fn(&Arc<Sandbox>, &str) -> Result<Cluster>,
) -> Result<Arc<Cluster>> {
    let cluster = start(sandbox, "management")?;
    cluster.create_namespace(HUB_NAMESPACE)?;
    programs::install_crds(sandbox, &cluster)?;
    Ok(Arc::new(cluster))
}

/// Each key in etcd, with the revision of its last change.
fn keys(cluster: &Cluster) -> Result<BTreeMap<String, Value>> {
    let [first, end] = ["/registry/", "/registry0"].map(|key| BASE64_STANDARD.encode(key));
    let listed = cluster.ask_etcd("kv/range", json!({"key": first, "range_end": end, "keys_only": true}))?;
    let read = |entry: &Value| {
        let key =
            BASE64_STANDARD.decode(entry["key"].as_str().context("etcd lists an entry with no key")?)?;
        Ok((String::from_utf8(key)?, entry["mod_revision"].clone()))
    };
    let mut keys = items(&listed["kvs"]).iter().map(read).collect::<Result<BTreeMap<_, _>>>()?;
    keys.retain(|key, _| !SELF_MAINTAINED.iter().any(|prefix| key.starts_with(prefix)));
    Ok(keys)
}

impl Pooled {
    fn start() -> Result<Self> {
        let sandbox = Arc::new(Sandbox::new()?);
        let cluster = start_hub_cluster(&sandbox, Cluster::start)?;
        // The hub's roles stay from test to test, so the API server never has a stale copy of them.
        chart::grant(&sandbox, &cluster, "flotilla-hub", HUB_NAMESPACE, &[])?;
        Ok(Self { api_server_id: cluster.api_server_id(), keys_when_new: keys(&cluster)?, cluster })
    }

    /// Makes it as new, or says why that cannot be done.
    fn empty(&self) -> Result<()> {
        ensure!(self.cluster.api_server_id() == self.api_server_id, "its API server was killed");
        let mut added = keys(&self.cluster)?;
        for (key, revision) in &self.keys_when_new {
            ensure!(added.remove(key).as_ref() == Some(revision), "{key} was changed");
        }
        ensure!(added.len() <= MOST_DELETIONS, "it holds {} objects", added.len());
        let delete = |key: &String| {
            let folder = key.split('/').nth(2).unwrap_or_default();
            ensure!(DELETABLE.contains(&folder), "{key} was added");
            Ok(json!({"request_delete_range": {"key": BASE64_STANDARD.encode(key)}}))
        };
        for deletions in
            added.keys().map(delete).collect::<Result<Vec<_>>>()?.chunks(OPERATIONS_PER_TRANSACTION)
        {
            self.cluster.ask_etcd("kv/txn", json!({"success": deletions}))?;
        }
        // A write of the last test's hub may have been on its way.
        ensure!(keys(&self.cluster)? == self.keys_when_new, "something still writes to it");
        self.cluster.forget_audited_requests()
    }
}

#[test]
fn an_emptied_cluster_shows_nothing_of_its_last_test_and_a_changed_one_is_not_reused() -> Result<()> {
    let pooled = Pooled::start()?;
    let mut fleet = Fleet::on(Arc::new(Sandbox::new()?), pooled.cluster.clone())?;
    fleet.hub.start()?;
    fleet.create("shop", json!({}))?;
    fleet.wait_for("shop", "NoClusters")?;
    fleet.hub.stop()?;

    pooled.empty()?;
    assert_eq!((fleet.app("shop")?, fleet.lease()?), (Value::Null, Value::Null));
    assert_eq!(fleet.cluster.audited_writes()?, [] as [Value; 0]);

    fleet.cluster.kubectl(&["label", "namespace", HUB_NAMESPACE, "changed=true"])?;
    assert_says(pooled.empty().unwrap_err(), "namespaces/flotilla-system was changed");
    Ok(())
}
