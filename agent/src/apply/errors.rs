//! Why a reconcile stops early, and how an API error becomes a cause that the hub can show.

use flotilla_daemon::api;
use flotilla_proto::{AgentReason, Cause};
use kube::core::Status;

use crate::kinds::ChildKind;

pub enum Interruption {
    /// The stored record is not the one that the reconcile started from, so it must start again.
    RecordChanged,
    Failed(Cause),
}

impl From<Cause> for Interruption {
    fn from(cause: Cause) -> Self {
        Self::Failed(cause)
    }
}

/// Describes a failed call as `cannot ACTION: ERROR`.
pub fn api_failure(action: &str, error: &kube::Error) -> Cause {
    let reason = match error {
        kube::Error::Api(status) => reason_for(status),
        _ => AgentReason::ApiError,
    };
    Cause::new(reason, format!("cannot {action}: {}", api::error_message(error)))
}

/// Describes a failure to discover, list or watch a kind.
pub fn kind_failure(kind: ChildKind, error: &kube::Error) -> Cause {
    let (kind, detail) = (kind.group_kind(), api::error_message(error));
    if api::status_code(error) == Some(403) {
        let message =
            format!("the agent's role does not allow {kind}; add it to allowKinds in the chart: {detail}");
        return Cause::new(AgentReason::KindNotAllowed, message);
    }
    Cause::new(AgentReason::KindUnavailable, format!("the member cannot list {kind}: {detail}"))
}

/// Tells a refusal, which fails the app, from an `ApiError`, which may go away by itself.
pub fn reason_for(status: &Status) -> AgentReason {
    // Validation gives each of its causes a reason. An admission policy adds a cause that has only a message.
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let is_from_policy = causes.any(|cause| cause.reason.is_empty() && cause.field.is_empty());
    // A webhook chooses its code, reason and causes freely, so only the API server's prefix marks its refusal.
    let is_from_webhook = status.message.starts_with("admission webhook ");
    match status.code {
        400 | 403 | 413 | 422 if is_from_policy || is_from_webhook => AgentReason::AdmissionRefused,
        400 | 403 | 413 | 422 => AgentReason::Refused,
        // An unknown field gets the same answer as a failure of etcd, apart from the message.
        500 if status.message.contains("failed to create typed patch object") => AgentReason::Refused,
        _ => AgentReason::ApiError,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn reason(code: u16, message: &str, causes: Value) -> AgentReason {
        let status = json!({"code": code, "message": message, "details": {"causes": causes}});
        reason_for(&serde_json::from_value(status).unwrap())
    }

    #[test]
    fn a_refusal_is_classified_by_its_code_and_causes_and_not_by_a_value_that_it_quotes() {
        let invalid = json!([{"reason": "FieldValueInvalid", "field": "metadata.labels"}]);
        assert_eq!(reason(422, "Invalid value: \"denied the request\"", invalid), AgentReason::Refused);
        assert_eq!(reason(422, "in any words", json!([{"message": "no"}])), AgentReason::AdmissionRefused);
        assert_eq!(
            reason(400, "admission webhook \"x\" denied the request", json!([])),
            AgentReason::AdmissionRefused
        );
        assert_eq!(reason(500, "failed to create typed patch object (a/b)", json!([])), AgentReason::Refused);
        assert_eq!(reason(500, "etcdserver: leader changed", json!([])), AgentReason::ApiError);
    }
}
