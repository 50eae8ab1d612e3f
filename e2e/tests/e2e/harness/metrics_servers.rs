//! Loopback servers for metrics: a target for Prometheus to scrape, and a stand-in for Prometheus itself.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering},
    },
};

use anyhow::Result;
use axum::{
    Router,
    body::Body,
    http::{HeaderMap, Uri},
};
use bytes::Bytes;
use flotilla_daemon::lock;
use flotilla_e2e::RUNTIME;
use futures::{StreamExt, stream};
use hyper::server::conn::http1;
use hyper_util::{rt::TokioIo, service::TowerToHyperService};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::{ServerConfig, pki_types::PrivatePkcs8KeyDer};
use tokio::{net::TcpListener, task::JoinSet};
use tokio_rustls::TlsAcceptor;

/// Serves metrics that a test sets.
pub struct Exporter {
    pub address: SocketAddr,
    page: Arc<Mutex<String>>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Exporter {
    /// In the page, `SCRAPES` stands for the number of scrapes so far, which makes a counter that rises steadily.
    pub fn start(page: &str) -> Result<Self> {
        let (page, scrapes) = (Arc::new(Mutex::new(page.to_owned())), Arc::new(AtomicU64::new(0)));
        let served_page = page.clone();
        let serve = async move || {
            lock(&served_page).replace("SCRAPES", &scrapes.fetch_add(1, Ordering::SeqCst).to_string())
        };
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let (address, mut server) = (listener.local_addr()?, JoinSet::new());
        server.spawn_on(axum::serve(listener, Router::new().fallback(serve)).into_future(), RUNTIME.handle());
        Ok(Self { address, page, _server: server })
    }

    /// Replaces a part of the page.
    #[track_caller]
    pub fn replace(&self, from: &str, to: &str) {
        let mut page = lock(&self.page);
        assert!(page.contains(from), "{page}");
        *page = page.replace(from, to);
    }
}

/// An HTTPS server that never answers the query `slow`, answers `huge` with 100 MiB, and any other with 1.
pub struct FakePrometheus {
    pub url: String,
    /// The certificate of the CA that signed the server's, in PEM.
    pub ca: String,
    last_request: Arc<Mutex<(Uri, HeaderMap)>>,
    _server: HttpsServer,
}

impl FakePrometheus {
    pub fn start() -> Result<Self> {
        let last_request = Arc::new(Mutex::default());
        let recorded = last_request.clone();
        let handle = async move |uri: Uri, headers: HeaderMap, form: String| {
            let parameters = format!("{}&{form}", uri.query().unwrap_or_default());
            *lock(&recorded) = (uri, headers);
            answer(&parameters).await
        };
        let server = HttpsServer::start(Router::new().fallback(handle))?;
        Ok(Self {
            url: format!("https://{}", server.address),
            ca: server.ca.clone(),
            last_request,
            _server: server,
        })
    }

    pub fn last_path(&self) -> String {
        lock(&self.last_request).0.path().to_owned()
    }

    pub fn last_header(&self, name: &str) -> Result<String> {
        let (_, headers) = &*lock(&self.last_request);
        Ok(headers.get(name).map_or(Ok(""), |value| value.to_str())?.to_owned())
    }
}

async fn answer(parameters: &str) -> Body {
    const START: &str = r#"{"status": "success", "data": {"resultType": "vector", "result": ["#;
    const SERIES: &str = r#"{"metric": {}, "value": [1, "1"]}"#;
    let asks = |query| parameters.split('&').any(|parameter| parameter.strip_prefix("query=") == Some(query));
    if asks("slow") {
        std::future::pending::<()>().await;
    }
    // The answer is valid and has no Content-Length, so only counting its bytes can stop it.
    let mebibyte = Bytes::from(format!("{SERIES:1023},").repeat(1024));
    let more_series = stream::repeat(mebibyte).take(if asks("huge") { 100 } else { 0 });
    let chunks =
        stream::iter([START.into()]).chain(more_series).chain(stream::iter([SERIES.into(), "]}}".into()]));
    Body::from_stream(chunks.map(Ok::<Bytes, Infallible>))
}

pub(super) struct HttpsServer {
    pub address: SocketAddr,
    ca: String,
    _task: JoinSet<Result<()>>,
}

impl HttpsServer {
    pub fn start(router: Router) -> Result<Self> {
        let (ca, acceptor) = ca_and_acceptor()?;
        let service = TowerToHyperService::new(router);
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let (address, mut server) = (listener.local_addr()?, JoinSet::new());
        let serve = async move {
            loop {
                let (handshake, service) = (acceptor.accept(listener.accept().await?.0), service.clone());
                tokio::spawn(async move {
                    anyhow::Ok(
                        http1::Builder::new()
                            .serve_connection(TokioIo::new(handshake.await?), service)
                            .await?,
                    )
                });
            }
        };
        server.spawn_on(serve, RUNTIME.handle());
        Ok(Self { address, ca, _task: server })
    }
}

fn ca_and_acceptor() -> Result<(String, TlsAcceptor)> {
    let mut ca = CertificateParams::default();
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    ca.distinguished_name.push(DnType::CommonName, "Test CA");
    let (ca, key) = (CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?, KeyPair::generate()?);
    let certificate = CertificateParams::new(["127.0.0.1".into()])?.signed_by(&key, &ca)?;
    let config = ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
    Ok((ca.pem(), Arc::new(config).into()))
}
