//! A gRPC client that connects as an agent does, over real TLS, and can send what the real agent never would.

use std::time::Duration;

use anyhow::{Context, Result};
use flotilla_e2e::RUNTIME;
use flotilla_proto::{
    JoinToken,
    grpc::{
        Connection, Credential, PrivateKey, dial,
        wire::{self, link_request::Message, link_response},
    },
};
use futures::{StreamExt, stream};
use tonic::{Status, Streaming};

/// The version that a fake agent reports to the hub.
const AGENT_VERSION: &str = "fake";

pub struct FakeAgent {
    pub capabilities: Vec<String>,
    token: JoinToken,
    identity_key: PrivateKey,
    cluster_uid: String,
}

impl FakeAgent {
    pub fn enrol(token: &str, cluster_uid: &str) -> Result<Self> {
        let agent = Self {
            capabilities: ["v1/ConfigMap", "v1/Service", "apps/v1/Deployment"].map(String::from).into(),
            token: token.parse()?,
            identity_key: PrivateKey::generate()?,
            cluster_uid: cluster_uid.into(),
        };
        let mut connection = agent.dial(None)?;
        let request = wire::EnrolRequest {
            proof: Some(agent.identity_proof(&connection)),
            secret: agent.token.secret.0.clone(),
            cluster: String::new(),
        };
        RUNTIME.block_on(connection.client.enrol(request))?;
        Ok(agent)
    }

    pub fn dial(&self, credential: Option<&Credential>) -> Result<Connection> {
        Ok(RUNTIME.block_on(dial(&self.token.hubs[0], self.token.fleet, self.token.pin, credential))?)
    }

    /// Returns a signature by the identity key that is valid only on this connection.
    pub fn identity_proof(&self, connection: &Connection) -> wire::Proof {
        self.identity_key.prove(&connection.binding, &self.cluster_uid)
    }

    /// Asks the hub for a client certificate in the name of `cluster`.
    pub fn request_certificate(&self, cluster: &str) -> Result<Credential> {
        let key = PrivateKey::generate()?;
        let response = self.send_certify_request(cluster, |request| request.tls_key = key.public_bytes())?;
        Ok(Credential { chain: response.chain, key })
    }

    /// Sends a certificate request with a valid proof and no TLS key, as changed by `customize`.
    pub fn send_certify_request(
        &self,
        cluster: &str,
        customize: impl FnOnce(&mut wire::CertifyRequest),
    ) -> Result<wire::CertifyResponse> {
        let mut connection = self.dial(None)?;
        let mut request = wire::CertifyRequest {
            proof: Some(self.identity_proof(&connection)),
            cluster: cluster.into(),
            ..Default::default()
        };
        customize(&mut request);
        Ok(RUNTIME.block_on(connection.client.certify(request))?.into_inner())
    }

    /// Gets a certificate for `cluster`, and opens a stream with it.
    pub fn connect_as(&self, cluster: &str, reports: Vec<wire::Report>) -> Result<FakeAgentStream> {
        self.open_stream(Some(&self.request_certificate(cluster)?), reports)
    }

    /// Opens a stream, sends `reports`, and from then on sends a heartbeat each second.
    pub fn open_stream(
        &self,
        credential: Option<&Credential>,
        reports: Vec<wire::Report>,
    ) -> Result<FakeAgentStream> {
        let mut connection = self.dial(credential)?;
        let hello = wire::Hello {
            agent_version: AGENT_VERSION.into(),
            capabilities: self.capabilities.clone(),
            by_former_address: false,
        };
        let first_messages = [Message::Hello(hello), Message::Reports(wire::Reports { reports })];
        let heartbeats = stream::repeat(()).then(|()| async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            Message::Heartbeat(wire::Heartbeat { watching: true, ..Default::default() })
        });
        let outbound = stream::iter(first_messages).chain(heartbeats).map(Into::into);
        let inbound = RUNTIME.block_on(connection.client.link(outbound))?.into_inner();
        Ok(FakeAgentStream { inbound, _connection: connection })
    }
}

pub struct FakeAgentStream {
    inbound: Streaming<wire::LinkResponse>,
    _connection: Connection,
}

impl FakeAgentStream {
    /// Returns the next instruction, or the status with which the hub ended the stream. The outer error is a timeout.
    pub fn next_instruction(&mut self) -> Result<Result<wire::Instruction, Status>> {
        let read = async {
            loop {
                let response = self.inbound.message().await?.ok_or_else(|| Status::ok("closed"))?;
                if let Some(link_response::Message::Instruction(instruction)) = response.message {
                    return Ok(instruction);
                }
            }
        };
        RUNTIME
            .block_on(async { tokio::time::timeout(Duration::from_secs(60), read).await })
            .context("the hub sent nothing")
    }
}
