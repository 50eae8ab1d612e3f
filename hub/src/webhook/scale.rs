//! Answers the AdmissionReview of `kubectl scale`. It refuses nothing, and warns if an autoscaler overrules the new count.

use flotilla_crds::{Stored, WebApp};
use flotilla_daemon::api;
use flotilla_planner::warn_of_ignored_replicas;
use k8s_openapi::api::autoscaling::v1::Scale;
use kube::{
    Api, Client,
    core::admission::{AdmissionRequest, AdmissionResponse, AdmissionReview},
};

/// Returns the JSON of the answer, or `None` if `body` is not an AdmissionReview of a Scale.
pub(super) async fn answer(body: &[u8], client: Client) -> Option<String> {
    let request: AdmissionRequest<Scale> =
        serde_json::from_slice::<AdmissionReview<Scale>>(body).ok()?.try_into().ok()?;
    let mut response = AdmissionResponse::from(&request);
    response.warnings = warning(request, client).await.map(|warning| vec![warning]);
    serde_json::to_string(&response.into_review()).ok()
}

async fn warning(request: AdmissionRequest<Scale>, client: Client) -> Option<String> {
    let id = flotilla_proto::AppId::checked(request.namespace.as_deref()?, &request.name).ok()?;
    let app = api::call(Api::<Stored<WebApp>>::namespaced(client, &id.namespace).get(&id.name)).await.ok()?;
    // A Scale leaves out a count of 0.
    warn_of_ignored_replicas(&app.status.ok()?, request.object?.spec?.replicas.unwrap_or(0))
}
