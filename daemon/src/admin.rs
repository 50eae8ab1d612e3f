//! Serves `/healthz`, `/readyz` and `/metrics`.

use std::{
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
};

use anyhow::Context;
use axum::{
    Router,
    http::{StatusCode, header},
    routing::get,
};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;

use crate::{api_errors, lock};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Whether the program is ready, and if not, why.
#[derive(Clone)]
pub struct Readiness(Arc<Mutex<Result<(), &'static str>>>);

impl Default for Readiness {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(Err("starting"))))
    }
}

impl Readiness {
    pub fn set(&self, state: Result<(), &'static str>) {
        *lock(&self.0) = state;
    }
}

/// Binds `address`. If there is none, it binds `default_port` on loopback, or any free port if that one is
/// taken, so that several programs can share a machine with no flags.
pub async fn bind(address: Option<SocketAddr>, default_port: u16) -> anyhow::Result<TcpListener> {
    let Some(address) = address else {
        let choices = [default_port, 0].map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
        return TcpListener::bind(&choices[..])
            .await
            .context("cannot listen on loopback; set --admin-listen");
    };
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} (--admin-listen)"))
}

/// Returns a registry that holds the metrics common to the hub and the agent.
pub fn registry(prefix: &str) -> Registry {
    let mut registry = Registry::with_prefix(prefix);
    registry.register("api_errors", "Failed calls to the API server, by cause", api_errors::ERRORS.clone());
    registry
}

/// Serves in the background for the rest of the process. `update_gauges` runs before each scrape, to set the
/// gauges that are computed on demand.
pub fn serve(
    listener: TcpListener,
    readiness: Readiness,
    registry: Registry,
    update_gauges: impl Fn() + Clone + Send + Sync + 'static,
) {
    let registry = Arc::new(registry);
    let ready = async move || match *lock(&readiness.0) {
        Ok(()) => (StatusCode::OK, "ok"),
        Err(reason) => (StatusCode::SERVICE_UNAVAILABLE, reason),
    };
    let metrics = async move || {
        update_gauges();
        let mut text = String::new();
        let encoded = encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        encoded.map(|()| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
    };
    let routes = Router::new()
        .route("/healthz", get(async || "ok"))
        .route("/readyz", get(ready))
        .route("/metrics", get(metrics));
    tokio::spawn(axum::serve(listener, routes).into_future());
}
