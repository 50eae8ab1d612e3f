//! A Kubernetes client whose calls have a timeout, and fail with messages that a user can act on.

use std::time::Duration;

use anyhow::{Result, bail};
use flotilla_proto::AppId;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api,
    api::{PatchParams, PostParams},
};

use super::errors;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
const FIELD_MANAGER: &str = "flotilla";

pub struct ApiClient {
    kube: kube::Client,
    /// The API server's address, and its proxy if there is one, for use in messages.
    pub server: String,
    /// The value of `--hub-namespace`.
    pub hub_namespace: Option<String>,
}

impl ApiClient {
    pub(super) fn new(kube: kube::Client, server: String, hub_namespace: Option<String>) -> Self {
        Self { kube, server, hub_namespace }
    }

    /// Returns a handle for making a `kube::Api`. Pass each of its requests to [`Self::call`].
    pub fn kube(&self) -> kube::Client {
        self.kube.clone()
    }

    /// Returns the namespace that the command line or the kubeconfig context names.
    pub fn namespace(&self) -> &str {
        self.kube.default_namespace()
    }

    pub fn app_id(&self, name: &str) -> AppId {
        AppId::new(self.namespace(), name)
    }

    /// Awaits a request, with a timeout. `action` follows the word "cannot" in the error, as in "list the WebApps".
    pub async fn call<T>(&self, action: &str, request: impl Future<Output = kube::Result<T>>) -> Result<T> {
        match tokio::time::timeout(CALL_TIMEOUT, request).await {
            Ok(response) => response.map_err(|error| errors::failed_call(&self.server, action, &error)),
            Err(_) => bail!("cannot {action}: {} did not answer", self.server),
        }
    }

    /// Returns the name by which the API server knows the user, if it has one.
    pub(super) async fn who_am_i(&self) -> kube::Result<Option<String>> {
        let review = Api::all(self.kube()).create(&post_params(), &SelfSubjectReview::default()).await?;
        Ok(review.status.and_then(|status| status.user_info?.username))
    }

    /// Makes a request, and returns whether the user had the right to. Any failure other than Forbidden is an error.
    pub async fn is_allowed<T>(
        &self,
        action: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<bool> {
        let attempt = async {
            match request.await {
                Err(kube::Error::Api(status)) if status.code == 403 => Ok(false),
                response => response.map(|_| true),
            }
        };
        self.call(action, attempt).await
    }
}

/// Returns the parameters for a patch under this program's field manager.
pub fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

/// Returns the parameters for a create or an update under this program's field manager.
pub fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}
