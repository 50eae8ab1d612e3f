//! The Kubernetes client: made once, checked at start, and bounded on every call.

use std::{sync::LazyLock, time::Duration};

use anyhow::{Context, anyhow, bail};
use flotilla_proto::root_cause;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config};
use prometheus_client::metrics::{counter::Counter, family::Family};

use crate::retry_after;

/// How long one call to the API server may take.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Connects by `KUBECONFIG` or the pod's account, and checks that the program's namespace exists.
pub async fn connect(namespace: &str) -> anyhow::Result<Client> {
    // An error means that a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    let from_file = flotilla_kubeconfig::read(None).and_then(|file| flotilla_kubeconfig::config(file, None));
    let mut config = match std::env::var("KUBECONFIG") {
        Ok(path) if !path.is_empty() => {
            from_file.map_err(|error| anyhow!("cannot use KUBECONFIG={path}: {error:#}"))?
        }
        _ => from_file.or_else(|error| {
            Config::incluster()
                .map_err(|_| anyhow!("found no cluster; set KUBECONFIG, or run in a pod ({error:#})"))
        })?,
    };
    // The client's own retries outlast a Lease. Each caller retries in its own way instead.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    let server = flotilla_kubeconfig::describe_route(&config);
    let client = flotilla_kubeconfig::client(config).await.context("cannot use the kubeconfig")?;
    let client = retry_after::honour(client);

    match call(Api::<Namespace>::all(client.clone()).get_opt(namespace)).await {
        Ok(Some(_)) => Ok(client),
        Ok(None) => bail!(
            "the namespace {namespace} does not exist; run `kubectl create namespace {namespace}`, or set --namespace"
        ),
        Err(kube::Error::Api(status)) => {
            bail!(
                "the API server at {server} refused this account ({}); check its RBAC and credentials",
                status.message
            )
        }
        Err(error) => bail!("cannot reach the API server at {server} ({}); check KUBECONFIG", cause(&error)),
    }
}

/// Gives up on a call that takes too long.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    call_within(CALL_TIMEOUT, request).await
}

pub async fn call_within<T>(
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> kube::Result<T> {
    let timed_out = |_| Err(kube::Error::Service(format!("no answer within {limit:.0?}").into()));
    tokio::time::timeout(limit, request).await.unwrap_or_else(timed_out).inspect_err(count)
}

type ByCause = Family<[(&'static str, &'static str); 1], Counter>;

/// Each series starts at 0, so that a first error shows as a rise.
pub(crate) static ERRORS: LazyLock<ByCause> = LazyLock::new(|| {
    let errors = ByCause::default();
    ["denied", "throttled", "server", "unreachable"]
        .into_iter()
        .for_each(|cause| _ = errors.get_or_create(&[("cause", cause)]));
    errors
});

/// A missing object, a conflict and an invalid one are answers, not errors.
pub(crate) fn count(error: &kube::Error) {
    let cause = match code(error) {
        Some(401 | 403) => "denied",
        Some(429) => "throttled",
        Some(500..) => "server",
        Some(_) => return,
        None => "unreachable",
    };
    count_cause(cause);
}

pub(crate) fn count_cause(cause: &'static str) {
    ERRORS.get_or_create(&[("cause", cause)]).inc();
}

/// The HTTP status with which the API server refused, if it answered at all.
pub fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Turns "not found" into `None`.
pub fn found<T>(outcome: kube::Result<T>) -> kube::Result<Option<T>> {
    match outcome {
        Err(error) if code(&error) == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// What went wrong, in the API server's or the operating system's own words.
pub fn cause(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.trim().to_owned(),
        error => root_cause(error),
    }
}

/// Whether a resource version is older than another. A watch may deliver an object after a write's answer
/// has already brought a later one.
pub fn is_older(version: Option<&str>, than: Option<&str>) -> bool {
    let number = |version: Option<&str>| version?.parse::<u128>().ok();
    matches!((number(version), number(than)), (Some(version), Some(than)) if version < than)
}
