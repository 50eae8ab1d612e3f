//! The fake kubelet's Node, and the HTTPS server from which the API server reads the logs of the pods on it.
//!
//! Only a pod that has been given a log is bound to the Node. Any other is spared a binding and a graceful deletion.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, OnceLock},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use axum::{
    Router,
    body::Body,
    extract::{Path, RawQuery, State},
    http::StatusCode,
    routing::get,
};
use flotilla_daemon::lock;
use futures::StreamExt;
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, PostParams},
};
use kube_runtime::{WatchStreamExt, watcher};
use rustls::{ServerConfig, pki_types::PrivateKeyDer};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use super::pod_log::{PodLog, PodRun, ReadOptions};

const NODE_NAME: &str = "stand-in";
const RUNS_NOTHING: &str =
    "this is a stand-in pod, which runs nothing; `cargo demo --real-pods` has real ones";
/// The log of a container's previous run, once a test has given the container a `lastState`.
pub const PREVIOUS_LOG: &str = "fatal: cannot reach the database\n";

pub struct StandInNode {
    client: Client,
    /// By a prefix of `NAMESPACE/POD`.
    logs: Mutex<BTreeMap<String, PodLog>>,
    /// By `NAMESPACE/POD`.
    runs: Mutex<BTreeMap<String, Arc<PodRun>>>,
}

impl StandInNode {
    pub(crate) fn new(client: Client) -> Arc<Self> {
        Arc::new(Self { client, logs: Mutex::default(), runs: Mutex::default() })
    }

    /// Gives this log to each later pod whose `NAMESPACE/NAME` starts with `prefix`. The longest prefix wins.
    pub fn set_log(&self, prefix: &str, log: PodLog) {
        lock(&self.logs).insert(prefix.to_owned(), log);
    }

    /// Counts the reads of logs that are under way in a namespace.
    pub fn open_reads(&self, namespace: &str) -> usize {
        let (runs, prefix) = (lock(&self.runs), format!("{namespace}/"));
        runs.iter()
            .filter(|(key, _)| key.starts_with(&prefix))
            .map(|(_, run)| Arc::strong_count(run) - 1)
            .sum()
    }

    pub(super) fn log_of(&self, pod: &Pod) -> Option<PodLog> {
        let key = key_of(pod);
        lock(&self.logs).iter().rfind(|(prefix, _)| key.starts_with(*prefix)).map(|(_, log)| log.clone())
    }

    pub(super) async fn bind(&self, pod: &Pod) -> kube::Result<()> {
        let name = pod.name_any();
        let binding = json!({"metadata": {"name": name}, "target": {"name": NODE_NAME}});
        let (pods, params) = (self.pods_beside(pod), PostParams::default());
        pods.create_subresource::<_, Value>("binding", &name, &params, &binding).await.map(drop)
    }

    pub(super) fn start_run(&self, pod: &Pod, log: PodLog) {
        let run = PodRun { log, started: Timestamp::now(), ended: OnceLock::new() };
        lock(&self.runs).entry(key_of(pod)).or_insert(Arc::new(run));
    }

    fn pods_beside(&self, pod: &Pod) -> Api<Pod> {
        Api::namespaced(self.client.clone(), &pod.namespace().unwrap_or_default())
    }

    /// Ends the log of each pod that has finished or is being deleted, and completes its deletion.
    pub(crate) async fn stop_pods(self: Arc<Self>) {
        let bound = watcher::Config::default().fields(&format!("spec.nodeName={NODE_NAME}"));
        // Each failure starts a new list, which brings back the pods that are still to be stopped.
        loop {
            let mut pods =
                watcher(Api::<Pod>::all(self.client.clone()), bound.clone()).applied_objects().boxed();
            while let Some(Ok(pod)) = pods.next().await {
                if self.stop_if_due(&pod).await.is_err() {
                    break;
                }
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn stop_if_due(&self, pod: &Pod) -> kube::Result<()> {
        let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
        let is_deleted = pod.metadata.deletion_timestamp.is_some();
        if (is_deleted || matches!(phase, Some("Succeeded" | "Failed")))
            && let Some(run) = lock(&self.runs).get(&key_of(pod))
        {
            run.ended.get_or_init(Timestamp::now);
        }
        if is_deleted {
            if pod.metadata.deletion_grace_period_seconds != Some(0) {
                self.pods_beside(pod)
                    .delete(&pod.name_any(), &DeleteParams::default().grace_period(0))
                    .await?;
            }
            lock(&self.runs).remove(&key_of(pod));
        }
        Ok(())
    }

    /// Creates the Node, and returns the task that serves its port.
    pub(crate) async fn register(self: Arc<Self>) -> Result<impl Future<Output = ()>> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let node = serde_json::from_value(json!({"metadata": {"name": NODE_NAME}, "status": {
            "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
            "daemonEndpoints": {"kubeletEndpoint": {"Port": listener.local_addr()?.port()}},
        }}))?;
        Api::<Node>::all(self.client.clone()).create(&PostParams::default(), &node).await?;

        // With no --kubelet-certificate-authority, the API server accepts any certificate.
        let identity = rcgen::generate_simple_self_signed([NODE_NAME.into()])?;
        let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
        let config =
            ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(vec![identity.cert.into()], key)?;
        let acceptor = TlsAcceptor::from(Arc::new(config));
        let router = Router::new()
            .route("/containerLogs/{namespace}/{pod}/{container}", get(serve_log))
            .fallback(async || (StatusCode::BAD_REQUEST, RUNS_NOTHING))
            .with_state(self);
        Ok(async move {
            while let Ok((tcp, _)) = listener.accept().await {
                let (acceptor, service) = (acceptor.clone(), TowerToHyperService::new(router.clone()));
                tokio::spawn(async move {
                    tcp.set_nodelay(true)?;
                    let tls = TokioIo::new(acceptor.accept(tcp).await?);
                    anyhow::Ok(http1::Builder::new().serve_connection(tls, service).await?)
                });
            }
        })
    }

    async fn read_log(&self, namespace: &str, pod: &str, container: &str, query: &str) -> Result<Body> {
        let options = ReadOptions::parse(query, Timestamp::now())?;
        let run = lock(&self.runs).get(&format!("{namespace}/{pod}")).cloned();
        let mut run =
            run.with_context(|| format!("container {container:?} in pod {pod:?} is waiting to start"))?;
        if options.previous {
            let status = Api::<Pod>::namespaced(self.client.clone(), namespace).get(pod).await?.status;
            let statuses = status.and_then(|status| status.container_statuses).unwrap_or_default();
            let last_state = statuses
                .into_iter()
                .find(|status| status.name == container)
                .and_then(|status| status.last_state);
            ensure!(
                last_state.is_some_and(|state| state.terminated.is_some()),
                "previous terminated container {container:?} in pod {pod:?} not found"
            );
            run = Arc::new(PodRun {
                log: PodLog::of(PREVIOUS_LOG),
                started: run.started,
                ended: run.started.into(),
            });
        }
        Ok(Body::from_stream(run.read(options)))
    }
}

async fn serve_log(
    State(node): State<Arc<StandInNode>>,
    Path((namespace, pod, container)): Path<(String, String, String)>,
    RawQuery(query): RawQuery,
) -> Result<Body, (StatusCode, String)> {
    let log = node.read_log(&namespace, &pod, &container, &query.unwrap_or_default()).await;
    log.map_err(|error| (StatusCode::BAD_REQUEST, error.to_string()))
}

fn key_of(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace().unwrap_or_default(), pod.name_any())
}
