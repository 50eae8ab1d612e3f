//! Plays a hub with the fleet's real keys, as a deposed leader has them.

use std::{net::SocketAddr, sync::Arc};

use anyhow::Result;
use flotilla_e2e::RUNTIME;
use flotilla_proto::grpc::{
    hub_name,
    wire::{
        self,
        fleet_service_server::{FleetService, FleetServiceServer},
        link_response::Message,
    },
};
use futures::stream::{self, BoxStream, StreamExt};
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

use super::{Fleet, HUB_NAMESPACE, stored_json};

pub struct FalseHub {
    pub address: SocketAddr,
    instructions: mpsc::Sender<wire::Instruction>,
    _task: JoinSet<Result<()>>,
}

#[derive(Clone)]
struct Service(Arc<Mutex<mpsc::Receiver<wire::Instruction>>>);

impl FalseHub {
    pub fn start(fleet: &Fleet) -> Result<Self> {
        let ca = stored_json(&fleet.cluster, HUB_NAMESPACE, "flotilla-hub", "fleet")?["ca"].take();
        let [certificate, key] = ["certificate", "key"].map(|part| ca[part].as_str().unwrap());
        let (issuer, key) =
            (Issuer::from_ca_cert_pem(certificate, KeyPair::from_pem(key)?)?, KeyPair::generate()?);
        let own = CertificateParams::new([hub_name(fleet.profile()?.fleet)])?.signed_by(&key, &issuer)?;
        let chain = vec![own.into(), CertificateDer::from_pem_slice(certificate.as_bytes())?];
        let tls =
            ServerConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
                .with_safe_default_protocol_versions()?
                .with_no_client_auth()
                .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;

        let (tls, listener) =
            (TlsAcceptor::from(Arc::new(tls)), RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?);
        let (address, (instructions, queued)) = (listener.local_addr()?, mpsc::channel(8));
        let service =
            TowerToHyperService::new(FleetServiceServer::new(Service(Arc::new(Mutex::new(queued)))));
        let serve = async move {
            loop {
                let stream = TokioIo::new(tls.accept(listener.accept().await?.0).await?);
                tokio::spawn(
                    hyper::server::conn::http2::Builder::new(TokioExecutor::new())
                        .serve_connection(stream, service.clone()),
                );
            }
        };
        let mut task = JoinSet::new();
        task.spawn_on(serve, RUNTIME.handle());
        Ok(Self { address, instructions, _task: task })
    }

    /// Goes to the agent that is connected, or to the next one.
    pub fn send(&mut self, instruction: wire::Instruction) -> Result<()> {
        Ok(self.instructions.blocking_send(instruction)?)
    }
}

#[tonic::async_trait]
impl FleetService for Service {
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
        tokio::spawn(request.into_inner().count());
        let welcome = Message::Welcome(wire::Welcome { lost_after_ms: 600_000, ..Default::default() });
        let instructions = stream::unfold(self.0.clone(), async |queued| {
            let next = queued.lock().await.recv().await?;
            Some((Message::Instruction(next), queued))
        });
        Ok(Response::new(
            stream::iter([welcome]).chain(instructions).map(|message| Ok(message.into())).boxed(),
        ))
    }
}
