//! Connects to the hub by the route that its profile names.

use anyhow::{Context, anyhow};
use flotilla_crds::hub::{AccessRoute, DEFAULT_NAMESPACE, NAME as HUB_NAME, Profile, TUNNEL_SERVICE};
use flotilla_proto::{
    grpc::{AccessConnection, DialError, websocket_bytes},
    root_cause,
};
use http::{Request, Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, ResourceExt, client::Body};
use tokio::time::timeout;
use tokio_tungstenite::tungstenite::{handshake::client::generate_key, protocol::Role};

use super::{OpenError, STEP_TIMEOUT};
use crate::client::{ApiClient, hub::InstalledHub};

const MAX_ERROR_BODY_BYTES: usize = 4096;

impl ApiClient {
    pub(super) async fn connect_to_hub(&self) -> Result<AccessConnection, OpenError> {
        let hub = self.read_profile().await?;
        match hub.profile.access {
            Some(AccessRoute::ApiServer) => {
                let attempt = timeout(STEP_TIMEOUT, self.connect_through_api_server(&hub)).await;
                attempt.unwrap_or_else(|_| Err(pod_unreachable("no answer")))
            }
            Some(AccessRoute::Direct) => connect_directly(&hub.profile).await,
            None => Err(OpenError::Refused(anyhow!(
                "the hub (version {}) is too old to look inside clusters; upgrade the hub",
                hub.profile.hub_version
            ))),
        }
    }

    /// Unlike `find_hub`, this tries the usual namespace before it reads any Lease, which saves a round trip.
    async fn read_profile(&self) -> Result<InstalledHub, OpenError> {
        let usual_namespace = self.hub_namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        let first_try = self.read_profile_in(usual_namespace).await;
        if matches!(first_try, Err(OpenError::Refused(_)))
            && let Ok(Some(lease)) = self.hub_lease().await
            && let Some(namespace) = lease.namespace().filter(|namespace| namespace != usual_namespace)
        {
            return self.read_profile_in(&namespace).await;
        }
        first_try
    }

    async fn read_profile_in(&self, namespace: &str) -> Result<InstalledHub, OpenError> {
        let advice = |status: &kube::core::Status| match status.code {
            403 => Some(format!(
                "you may not read the hub's profile, the ConfigMap {namespace}/{HUB_NAME}; set --hub-namespace if the \
                 hub runs elsewhere, or upgrade the hub, whose chart lets every user read it"
            )),
            404 => Some(format!(
                "no hub has run in the namespace {namespace}; start flotilla-hub first, or set --hub-namespace"
            )),
            _ => None,
        };
        let api = Api::<ConfigMap>::namespaced(self.kube(), namespace);
        let config_map = self.session_call("read the hub's profile", api.get(HUB_NAME), advice).await?;
        let profile = Profile::from_config_map(&config_map)
            .with_context(|| format!("cannot read the ConfigMap {namespace}/{HUB_NAME}"))
            .map_err(OpenError::Refused)?;
        Ok(InstalledHub { namespace: namespace.into(), profile })
    }

    async fn connect_through_api_server(&self, hub: &InstalledHub) -> Result<AccessConnection, OpenError> {
        let path = format!("/api/v1/namespaces/{}/services/{TUNNEL_SERVICE}/proxy/tunnel", hub.namespace);
        let request = Request::get(path)
            .header(header::CONNECTION, "Upgrade")
            .header(header::UPGRADE, "websocket")
            .header(header::SEC_WEBSOCKET_VERSION, "13")
            .header(header::SEC_WEBSOCKET_KEY, generate_key())
            .body(Body::empty())
            .map_err(|error| OpenError::Refused(error.into()))?;
        let response = self.kube().send(request).await.map_err(|error| {
            OpenError::Unavailable(crate::client::errors::failed_call(&self.server, "reach the hub", &error))
        })?;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(explain_refused_upgrade(response.status(), &error_message(response).await));
        }
        let failed = |cause: String| {
            OpenError::Unavailable(anyhow!("cannot connect to the hub through the API server: {cause}"))
        };
        let upgraded = hyper::upgrade::on(response).await.map_err(|error| failed(root_cause(&error)))?;
        let stream = websocket_bytes(TokioIo::new(upgraded), Role::Client).await;
        AccessConnection::over(stream, hub.profile.fleet, hub.profile.pin)
            .await
            .map_err(|error| failed(root_cause(&error)))
    }
}

async fn connect_directly(profile: &Profile) -> Result<AccessConnection, OpenError> {
    let mut failures = Vec::new();
    for address in &profile.advertise {
        match AccessConnection::dial(address, profile.fleet, profile.pin, None).await {
            Ok(connection) => return Ok(connection),
            Err(DialError::AnotherCa(_)) => failures.push(format!("{address}: it is not this fleet's hub")),
            Err(DialError::Unreachable(_, error)) => failures.push(format!("{address}: {error}")),
        }
    }
    Err(OpenError::Unavailable(anyhow!(
        "cannot reach the hub ({}); it offers no tunnel through the API server, so this machine needs a route to an \
         address that it advertises",
        failures.join("; ")
    )))
}

/// Returns the message of the Status in a response's body, or else the body itself.
async fn error_message(response: Response<Body>) -> String {
    let body = Limited::new(response.into_body(), MAX_ERROR_BODY_BYTES).collect().await;
    let body = body.map(|body| body.to_bytes()).unwrap_or_default();
    match serde_json::from_slice::<kube::core::Status>(&body) {
        Ok(status) => status.message,
        Err(_) => String::from_utf8_lossy(&body).trim().into(),
    }
}

fn explain_refused_upgrade(code: StatusCode, message: &str) -> OpenError {
    let advice = match code.as_u16() {
        429 | 500.. => return pod_unreachable(&format!("{code}: {message}")),
        401 => "check the kubeconfig",
        403 | 404 => {
            "upgrade the hub's chart, which has the tunnel's Service and lets every user proxy to it"
        }
        _ => "check that any proxy in front of the API server lets WebSockets through",
    };
    OpenError::Refused(anyhow!("cannot reach the hub through the API server ({code}: {message}); {advice}"))
}

fn pod_unreachable(cause: &str) -> OpenError {
    OpenError::Unavailable(anyhow!(
        "the API server cannot reach the hub's pod ({cause}); check that the hub is running, and that no firewall or \
         NetworkPolicy stands between the control plane and the pod's port 7445"
    ))
}
