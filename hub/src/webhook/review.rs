//! Answers one AdmissionReview. It fails open: whatever it cannot evaluate is allowed.

use flotilla_crds::{FleetPolicy, Stored, WebApp};
use flotilla_planner::{preview::PreviewInput, read_policy};
use flotilla_proto::AppId;
use jiff::Timestamp;
use kube::core::{
    DynamicObject, Resource,
    admission::{AdmissionRequest, AdmissionResponse, AdmissionReview, Operation},
};

use super::{cache::WebhookCache, dropped_nulls};

/// Returns the JSON of the answer, or `None` if `body` is not an AdmissionReview with a request.
pub(super) fn answer(body: &[u8], cache: &WebhookCache) -> Option<String> {
    let review: AdmissionReview<DynamicObject> = serde_json::from_slice(body).ok()?;
    let request: AdmissionRequest<DynamicObject> = review.try_into().ok()?;
    let mut response = AdmissionResponse::from(&request);
    let is_policy = request.kind.kind == FleetPolicy::kind(&());
    let verdict = if is_policy { policy_error(request).map(Err) } else { evaluate_app(request, cache) };
    match verdict {
        None => {}
        Some(Ok(warnings)) => response.warnings = Some(warnings),
        Some(Err(message)) => {
            response = response.deny(message);
            response.result.code = 400;
        }
    }
    serde_json::to_string(&response.into_review()).ok()
}

/// An invalid policy would hold back every new revision that it covers.
fn policy_error(request: AdmissionRequest<DynamicObject>) -> Option<String> {
    read_policy(&request.object?.try_parse().ok()?).error
}

/// Returns the planner's warnings or its reason to refuse the WebApp, or `None` if the request is not evaluated.
fn evaluate_app(
    request: AdmissionRequest<DynamicObject>,
    cache: &WebhookCache,
) -> Option<Result<Vec<String>, String>> {
    let id = AppId::new(request.namespace.as_deref().unwrap_or_default(), &request.name);
    let object = request.object?;
    let dropped_null = dropped_nulls::warning(&object);
    let app: Stored<WebApp> = object.try_parse().ok()?;
    // Only a restore creates an app that already has the finalizer, and one faulty app must not stop a restore.
    let is_restore = request.operation == Operation::Create && app.has_finalizer();
    // A status that cannot be read is not the edit's fault.
    if is_restore || app.status.is_err() {
        return None;
    }
    let fleet = cache.fleet()?;
    let namespace_labels = cache.labels_of(&id.namespace);
    let (policies, namespace_usage) = cache.policies_and_usage(&id.namespace)?;
    let own_quota = app.status.as_ref().ok().and_then(|status| status.decision.as_ref()?.quota);
    let input = PreviewInput {
        id: &id,
        app: &app,
        revisions: &[],
        fleet: &fleet,
        namespace_labels: namespace_labels.as_ref(),
        policies: &policies,
        usage_of_others: namespace_usage
            .saturating_sub(own_quota.map(|quota| quota.usage).unwrap_or_default()),
        dependencies: None,
        dns_domains: Some(&cache.dns_domains),
        now: Timestamp::now(),
    };
    Some(input.review().map(|warnings| dropped_null.into_iter().chain(warnings).collect()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn a_request_is_allowed_while_the_fleet_is_unknown() {
        let request = json!({
            "uid": "42",
            "kind": {"group": "flotilla.dev", "version": "v1alpha1", "kind": "WebApp"},
            "resource": {"group": "flotilla.dev", "version": "v1alpha1", "resource": "webapps"},
            "operation": "CREATE",
            "userInfo": {},
            "object": {"metadata": {"name": "shop"}, "spec": {"image": "shop:1"}},
            "oldObject": null,
        });
        let body =
            json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let review = answer(body.to_string().as_bytes(), &WebhookCache::default()).unwrap();
        let review: Value = serde_json::from_str(&review).unwrap();
        assert_eq!([&review["apiVersion"], &review["kind"]], [&body["apiVersion"], &body["kind"]]);
        assert_eq!(
            [&review["response"]["uid"], &review["response"]["allowed"]],
            [&json!("42"), &json!(true)]
        );
    }

    #[test]
    fn a_body_that_is_not_a_review_gets_no_answer() {
        for body in ["", "{}", "[1]"] {
            assert_eq!(answer(body.as_bytes(), &WebhookCache::default()), None);
        }
    }
}
