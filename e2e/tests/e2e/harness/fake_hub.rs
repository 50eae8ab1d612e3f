//! A gRPC server that holds the fleet's real keys, as a deposed leader does, and sends what a test tells it to.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use flotilla_e2e::RUNTIME;
use flotilla_proto::{
    Instruction,
    grpc::{
        hub_name,
        wire::{
            self,
            fleet_service_server::{FleetService, FleetServiceServer},
            link_response::Message,
        },
    },
};
use futures::stream::{self, BoxStream, StreamExt};
use hyper::server::conn::http2;
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    service::TowerToHyperService,
};
use rcgen::{CertificateParams, Issuer, KeyPair};
use rustls::{
    ServerConfig,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, pem::PemObject},
};
use tokio::{
    net::TcpListener,
    sync::{Mutex, mpsc},
    task::JoinSet,
};
use tokio_rustls::TlsAcceptor;
use tonic::{Request, Response, Status, Streaming};

use super::{
    fleet::TestFleet,
    objects::{HUB_SECRET_PATH, json_in_secret},
};

pub struct FakeHub {
    pub address: SocketAddr,
    instructions: mpsc::Sender<wire::Instruction>,
    _server: JoinSet<Result<()>>,
}

impl FakeHub {
    pub fn start(fleet: &TestFleet) -> Result<Self> {
        let acceptor = TlsAcceptor::from(Arc::new(tls_config(fleet)?));
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let address = listener.local_addr()?;
        let (sender, receiver) = mpsc::channel(8);
        let service = FakeFleetService { instructions: Arc::new(Mutex::new(receiver)) };
        let service = TowerToHyperService::new(FleetServiceServer::new(service));
        let serve = async move {
            loop {
                let (socket, _) = listener.accept().await?;
                let stream = TokioIo::new(acceptor.accept(socket).await?);
                tokio::spawn(
                    http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service.clone()),
                );
            }
        };
        let mut server = JoinSet::new();
        server.spawn_on(serve, RUNTIME.handle());
        Ok(Self { address, instructions: sender, _server: server })
    }

    /// Sends an instruction to the agent that is connected, or to the next one that connects.
    pub fn send(&self, instruction: Instruction) -> Result<()> {
        Ok(self.instructions.blocking_send(instruction.into())?)
    }
}

/// Returns a TLS configuration with a hub certificate that the fleet's CA has signed.
fn tls_config(fleet: &TestFleet) -> Result<ServerConfig> {
    let ca = json_in_secret(&fleet.cluster, HUB_SECRET_PATH, "fleet")?["ca"].take();
    let [ca_certificate, ca_key] = ["certificate", "key"].map(|field| ca[field].as_str().unwrap());
    let issuer = Issuer::from_ca_cert_pem(ca_certificate, KeyPair::from_pem(ca_key)?)?;
    let key = KeyPair::generate()?;
    let certificate = CertificateParams::new([hub_name(fleet.profile()?.fleet)])?.signed_by(&key, &issuer)?;
    let chain = vec![certificate.into(), CertificateDer::from_pem_slice(ca_certificate.as_bytes())?];
    Ok(ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?)
}

struct FakeFleetService {
    instructions: Arc<Mutex<mpsc::Receiver<wire::Instruction>>>,
}

#[tonic::async_trait]
impl FleetService for FakeFleetService {
    async fn enrol(&self, _: Request<wire::EnrolRequest>) -> Result<Response<wire::EnrolResponse>, Status> {
        Err(Status::unavailable("this hub only streams"))
    }

    async fn certify(
        &self,
        _: Request<wire::CertifyRequest>,
    ) -> Result<Response<wire::CertifyResponse>, Status> {
        Err(Status::unavailable("this hub only streams"))
    }

    type LinkStream = BoxStream<'static, Result<wire::LinkResponse, Status>>;

    async fn link(
        &self,
        request: Request<Streaming<wire::LinkRequest>>,
    ) -> Result<Response<Self::LinkStream>, Status> {
        // Read and discard all that the agent sends.
        tokio::spawn(request.into_inner().count());
        let welcome = Message::Welcome(wire::Welcome { lost_after_ms: 600_000, ..Default::default() });
        let instructions = stream::unfold(self.instructions.clone(), async |receiver| {
            let instruction = receiver.lock().await.recv().await?;
            Some((Message::Instruction(instruction), receiver))
        });
        let messages = stream::iter([welcome]).chain(instructions);
        Ok(Response::new(messages.map(|message| Ok(message.into())).boxed()))
    }
}
