//! Requests to the member's API server within one namespace, each bounded in time and in size.
//!
//! Failures stay out of the `api_errors` metric. A user can cause them at will, and is told of them directly.

use std::{sync::Arc, time::Duration};

use flotilla_daemon::api;
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::{
    Client,
    api::ListParams,
    client::Body,
    core::{Request, request},
};
use serde::{Deserialize, de::DeserializeOwned};
use tonic::{Code, Status};

pub const CALL_TIMEOUT: Duration = Duration::from_secs(15);
const PAGE_ITEMS: u32 = 250;
/// A page that is larger is asked for again, with fewer items.
const MAX_PAGE_BYTES: usize = 6 << 20;
const MAX_ERROR_BYTES: usize = 64 * 1024;

pub type BuiltRequest = Result<http::Request<Vec<u8>>, request::Error>;

#[derive(Clone)]
pub struct MemberApi {
    pub client: Client,
    namespace: Arc<str>,
}

impl MemberApi {
    pub fn new(client: Client, namespace: Arc<str>) -> Self {
        Self { client, namespace }
    }

    pub fn resource(&self, api_version: &str, plural: &str) -> Request {
        let root = if api_version.contains('/') { "apis" } else { "api" };
        Request::new(format!("/{root}/{api_version}/namespaces/{}/{plural}", self.namespace))
    }

    pub fn pods(&self) -> Request {
        self.resource("v1", "pods")
    }

    /// Sends a request, and returns the body of a successful response as it arrives.
    pub async fn open(&self, request: BuiltRequest) -> Result<Body, Status> {
        call(async {
            let response =
                self.client.send(request.map_err(kube::Error::BuildRequest)?.map(Body::from)).await?;
            let code = response.status();
            if code.is_success() {
                return Ok(response.into_body());
            }
            let body = Limited::new(response.into_body(), MAX_ERROR_BYTES).collect().await;
            let body = body.map(|body| body.to_bytes()).unwrap_or_default();
            let status = serde_json::from_slice(&body).unwrap_or_else(|_| {
                kube::core::Status::failure(&format!("{code} {}", String::from_utf8_lossy(&body)), "")
            });
            Err(kube::Error::Api(status.with_code(code.as_u16()).boxed()))
        })
        .await
    }

    /// Lists whole objects, of which only the fields of the item type are parsed.
    pub fn list(&self, resource: Request, params: ListParams) -> Pages<'_> {
        Pages { api: self, resource, params: Some(params.limit(PAGE_ITEMS)), build: Request::list }
    }

    pub fn list_metadata(&self, resource: Request) -> Pages<'_> {
        Pages { build: Request::list_metadata, ..self.list(resource, ListParams::default()) }
    }
}

pub struct Pages<'a> {
    api: &'a MemberApi,
    resource: Request,
    /// `None` after the last page.
    params: Option<ListParams>,
    build: fn(&Request, &ListParams) -> BuiltRequest,
}

#[derive(Deserialize)]
pub struct Page<T> {
    #[serde(default)]
    pub metadata: kube::core::ListMeta,
    items: Option<Vec<T>>,
}

impl<T> Page<T> {
    pub fn into_items(self) -> Vec<T> {
        self.items.unwrap_or_default()
    }
}

impl Pages<'_> {
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Page<T>>, Status> {
        while let Some(params) = self.params.take() {
            let body = self.api.open((self.build)(&self.resource, &params)).await?;
            let bytes = match call(async { Ok(Limited::new(body, MAX_PAGE_BYTES).collect().await) }).await? {
                Ok(collected) => collected.to_bytes(),
                Err(error) if error.is::<LengthLimitError>() && params.limit > Some(1) => {
                    self.params = params.limit.map(|limit| params.limit(limit.div_ceil(5)));
                    continue;
                }
                Err(error) => return Err(to_status(&kube::Error::Service(error))),
            };
            let page: Page<T> = serde_json::from_slice(&bytes)
                .map_err(|error| Status::internal(format!("cannot read the API server's list: {error}")))?;
            let token = page.metadata.continue_.as_deref().filter(|token| !token.is_empty());
            self.params = token.map(|token| params.continue_token(token));
            return Ok(Some(page));
        }
        Ok(None)
    }
}

/// Awaits a request for at most [`CALL_TIMEOUT`], and words its failure for the user.
pub async fn call<T>(request: impl Future<Output = kube::Result<T>>) -> Result<T, Status> {
    match tokio::time::timeout(CALL_TIMEOUT, request).await {
        Ok(outcome) => outcome.map_err(|error| to_status(&error)),
        Err(_) => Err(Status::unavailable(format!("the member did not answer within {CALL_TIMEOUT:?}"))),
    }
}

pub fn to_status(error: &kube::Error) -> Status {
    let message = api::error_message(error);
    match api::status_code(error) {
        Some(403) => {
            Status::new(Code::PermissionDenied, format!("{message}; check the agent's role on the member"))
        }
        Some(404) => Status::not_found(message),
        Some(400 | 405 | 422) => Status::failed_precondition(message),
        _ => Status::unavailable(message),
    }
}
