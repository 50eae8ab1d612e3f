//! The validating admission webhook for WebApps and FleetPolicies. Every replica serves it, whether or not it leads.

mod cache;
mod certificate;
mod dropped_nulls;
mod review;
mod scale;

use std::sync::Arc;

use axum::{Router, body::Bytes, extract::DefaultBodyLimit, http::StatusCode, routing::post};
use hyper::server::conn::http1;
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use kube::Client;
use tokio::{net::TcpListener, sync::Semaphore, time::timeout};
use tokio_rustls::TlsAcceptor;

use self::{cache::WebhookCache, certificate::WebhookCertificate};
use crate::{
    dedicated_threads::DedicatedThreads,
    listener::{HANDSHAKE_TIMEOUT, accept},
};

const MAX_CONNECTIONS: usize = 64;
/// Room for an object and its previous version, each at the API server's limit.
const MAX_REVIEW_BYTES: usize = 7 * 1024 * 1024;

/// Serves for ever. A review runs the planner, so it runs on `review_thread`, where it cannot delay a stream.
pub async fn serve(
    client: Client,
    namespace: String,
    dns_domains: Arc<[String]>,
    listener: TcpListener,
    review_thread: DedicatedThreads,
) {
    let WebhookCertificate { pem, tls } = certificate::load_or_create(&client, &namespace).await;
    let cache = Arc::new(WebhookCache::new(dns_domains));
    tokio::join!(
        cache.keep_current(&client),
        certificate::keep_in_ca_bundle(&client, pem),
        serve_https(
            listener,
            TlsAcceptor::from(tls),
            router(client.clone(), cache.clone(), Arc::new(review_thread))
        ),
    );
}

fn router(client: Client, cache: Arc<WebhookCache>, review_thread: Arc<DedicatedThreads>) -> Router {
    let as_response = |answer: Option<String>| {
        answer.map(|json| ([("content-type", "application/json")], json)).ok_or(StatusCode::BAD_REQUEST)
    };
    let handle_review = async move |body: Bytes| {
        as_response(review_thread.run(async move { review::answer(&body, &cache) }).await)
    };
    let handle_scale = async move |body: Bytes| as_response(scale::answer(&body, client).await);
    // Scaling has a path of its own, because a hub of an earlier release would take a Scale for an invalid WebApp.
    Router::new()
        .route("/review", post(handle_review))
        .route("/review-scale", post(handle_scale))
        .layer(DefaultBodyLimit::max(MAX_REVIEW_BYTES))
}

async fn serve_https(listener: TcpListener, tls: TlsAcceptor, router: Router) {
    let service = TowerToHyperService::new(router);
    let connection_limit = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = connection_limit.clone().acquire_owned().await {
        let handshake = tls.accept(accept(&listener).await);
        let service = service.clone();
        tokio::spawn(async move {
            if let Ok(Ok(stream)) = timeout(HANDSHAKE_TIMEOUT, handshake).await {
                // The API server reports a failed call itself, and lets the request through.
                let _ = http1::Builder::new()
                    .timer(TokioTimer::new())
                    .serve_connection(TokioIo::new(stream), service)
                    .await;
            }
            drop(permit);
        });
    }
}
