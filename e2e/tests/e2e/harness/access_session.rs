//! A client of the hub's `AccessService`, for what the command line would not send.

use anyhow::{Context, Result};
use flotilla_e2e::RUNTIME;
use flotilla_proto::{
    Digest,
    grpc::{
        AccessConnection,
        wire::{OpenRequest, OpenResponse, Query, RelayRequest, RelayResponse, RequestKind, query},
    },
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tonic::Streaming;

use super::{fleet::TestFleet, objects::name_of};

pub struct AccessSession {
    connection: AccessConnection,
    _clusters: Streaming<OpenResponse>,
}

impl TestFleet {
    /// Creates a LogRequest, or an ExecRequest if `object` names a user, and returns the message that redeems it.
    pub fn create_access_request(&self, mut object: Value) -> Result<OpenRequest> {
        let (kind, kind_name) = if object["spec"]["user"].is_null() {
            (RequestKind::Log, "LogRequest")
        } else {
            (RequestKind::Exec, "ExecRequest")
        };
        let secret = format!("{:032x}", rand::random::<u128>());
        (object["apiVersion"], object["kind"]) = (json!("flotilla.dev/v1alpha1"), json!(kind_name));
        object["metadata"]["generateName"] = json!("test-");
        object["spec"]["secretHash"] = json!(Digest::of(&secret));
        let path = self.apps_path().replace("webapps", &format!("{}s", kind_name.to_lowercase()));
        let name = name_of(&self.cluster.create(&path, &object)?).to_owned();
        Ok(OpenRequest { kind: kind.into(), namespace: self.namespace.clone(), name, secret })
    }

    pub fn open_session(&self, request: &OpenRequest) -> Result<AccessSession> {
        RUNTIME.block_on(AccessSession::open(&self.profile()?, request.clone()))
    }
}

impl AccessSession {
    /// If the hub refuses, the error is a `tonic::Status`.
    pub async fn open(profile: &flotilla_crds::hub::Profile, request: OpenRequest) -> Result<Self> {
        let mut connection =
            AccessConnection::dial(&profile.advertise[0], profile.fleet, profile.pin, None).await?;
        let mut clusters = connection.client.open(request).await?.into_inner();
        clusters.message().await?.context("the session ended at once")?;
        Ok(Self { connection, _clusters: clusters })
    }

    /// Sends a query, waits for the first message of its answer, and returns the rest unread.
    pub async fn relay(&mut self, cluster: &str, query: query::Query) -> Result<Streaming<RelayResponse>> {
        let first =
            RelayRequest { cluster: cluster.into(), query: Some(Query { query: Some(query) }), input: None };
        let requests = stream::iter([first]).chain(stream::pending());
        let mut answer = self.connection.client.relay(requests).await?.into_inner();
        answer.message().await?.context("the answer is empty")?;
        Ok(answer)
    }

    /// Sends a query that must be refused, and returns the refusal.
    #[track_caller]
    pub fn refusal_of(&mut self, cluster: &str, query: query::Query) -> tonic::Status {
        let read_all = async {
            let mut answer = self.relay(cluster, query).await?;
            while answer.message().await?.is_some() {}
            anyhow::Ok(())
        };
        RUNTIME.block_on(read_all).unwrap_err().downcast().unwrap()
    }
}
