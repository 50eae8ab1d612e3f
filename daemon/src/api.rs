//! The Kubernetes client. It is created once and checked at startup, and every call has a timeout.

use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use flotilla_proto::root_cause;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, Config};

#[doc(hidden)]
pub use crate::compat::api::*;
use crate::{api_errors, retry_after};

/// How long one call to the API server may take.
const CALL_TIMEOUT: Duration = Duration::from_secs(15);

/// Connects with `KUBECONFIG` or the pod's service account, and checks that the program's namespace exists.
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
    // kube's built-in retries can last longer than a Lease, so each caller does its own retrying instead.
    config.default_retry = false;
    config.connect_timeout = Some(Duration::from_secs(5));
    let server = flotilla_kubeconfig::describe_route(&config);
    let client = flotilla_kubeconfig::client(config).await.context("cannot use the kubeconfig")?;
    let client = retry_after::with_retry_after(client);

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
        Err(error) => {
            bail!("cannot reach the API server at {server} ({}); check KUBECONFIG", error_message(&error))
        }
    }
}

/// Awaits a request with the default timeout, and counts any failure in the `api_errors` metric.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    call_with_timeout(CALL_TIMEOUT, request).await
}

/// Awaits a request for at most `limit`, and counts any failure in the `api_errors` metric.
pub async fn call_with_timeout<T>(
    limit: Duration,
    request: impl Future<Output = kube::Result<T>>,
) -> kube::Result<T> {
    let timed_out = |_| Err(kube::Error::Service(format!("no answer within {limit:.0?}").into()));
    tokio::time::timeout(limit, request).await.unwrap_or_else(timed_out).inspect_err(api_errors::record)
}

/// Returns the HTTP status of the API server's error response, or `None` if it did not respond.
pub fn status_code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Turns "not found" into `None`.
pub fn ignore_not_found<T>(result: kube::Result<T>) -> kube::Result<Option<T>> {
    match result {
        Err(error) if status_code(&error) == Some(404) => Ok(None),
        result => result.map(Some),
    }
}

/// Returns the API server's message, or else the root cause, which usually comes from the operating system.
pub fn error_message(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.trim().to_owned(),
        error => root_cause(error),
    }
}

/// Returns whether a resource version is older than another. A watch may deliver an object after the response
/// to a write has already returned a newer version of it.
pub fn is_older_version(version: Option<&str>, other: Option<&str>) -> bool {
    let number = |version: Option<&str>| version?.parse::<u128>().ok();
    matches!((number(version), number(other)), (Some(version), Some(other)) if version < other)
}
