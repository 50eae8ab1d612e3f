//! The member cluster, as a pass over an app sees it.

use std::time::{Duration, Instant};

use flotilla_daemon::api;
use flotilla_proto::{AgentReason, AppId, Cause, FleetId};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::core::{ObjectMeta, Status};
use serde_json::Value;

use crate::{
    app::Write,
    child::{Child, ChildId, Kind},
    ledger::Ledger,
};

/// All that a pass reaches beyond the ledger: the clocks, and the member's API server. The simulation stands in
/// here, so whether an object is written or deleted is never decided behind it.
#[expect(async_fn_in_trait, reason = "passes are polled in place, and never spawned")]
pub trait Member {
    /// Reads or changes the ledger, then wakes whatever that change concerns.
    fn ledger<T>(&self, act: impl FnOnce(&mut Ledger) -> T) -> T;
    fn fleet(&self) -> FleetId;
    /// The kinds that this agent writes.
    fn kinds(&self) -> impl DoubleEndedIterator<Item = Kind>;
    fn now(&self) -> (Instant, Timestamp);
    fn wake_after(&self, app: &AppId, delay: Duration);

    async fn read_record(&self, name: &str) -> kube::Result<Option<Secret>>;
    /// Makes it, or with a resource version replaces that one. Gives the new version.
    async fn save_record(&self, record: &Secret) -> kube::Result<Option<String>>;
    async fn drop_record(&self, name: &str, version: Option<String>) -> kube::Result<()>;

    async fn admit_namespace(&self, name: &str) -> Result<(), Cause>;
    /// Writes over no later version than `write.over` unless the record is still current, and tells the ledger what
    /// the server returned.
    async fn write_child(&self, app: &AppId, child: Child, write: &Write) -> Result<(), Cause>;
    /// Live, and by label.
    async fn list_children(&self, app: &AppId, kind: Kind) -> kube::Result<Vec<ObjectMeta>>;
    async fn delete_child(&self, app: &AppId, child: &ChildId, uid: Option<String>) -> kube::Result<()>;
    async fn release_child(&self, app: &AppId, child: &ChildId, metadata: ObjectMeta) -> kube::Result<()>;
    /// What the pods of one ReplicaSet, and their Events, say is wrong.
    async fn read_pods(&self, app: &AppId, replica_set: Option<&str>) -> kube::Result<Option<Cause>>;
    /// These children as they are now, and the app's ReplicaSets. With `None`, old copies wait for the rollout's end.
    async fn read_with_replica_sets(
        &self,
        _app: &AppId,
        _children: &[ChildId],
    ) -> kube::Result<Option<Vec<Value>>> {
        Ok(None)
    }
    /// A record has turned out to be written by another agent.
    fn met_another_agent(&self) {}
}

/// A refusal is the app's failure. Anything else may pass by itself.
pub fn failed(action: &str, error: &kube::Error) -> Cause {
    let reason = match error {
        kube::Error::Api(status) => reason_of(status),
        _ => AgentReason::ApiError,
    };
    Cause::new(reason, format!("cannot {action}: {}", api::cause(error)))
}

fn reason_of(status: &Status) -> AgentReason {
    // Validation gives each of its causes a reason. An admission policy adds a cause that has only a message.
    let mut causes = status.details.iter().flat_map(|details| &details.causes);
    let is_from_policy = causes.any(|cause| cause.reason.is_empty() && cause.field.is_empty());
    // A webhook chooses its own code, reason and causes, so only the API server's prefix marks its refusal.
    let is_from_webhook = status.message.starts_with("admission webhook ");
    match status.code {
        400 | 403 | 413 | 422 if is_from_policy || is_from_webhook => AgentReason::AdmissionRefused,
        400 | 403 | 413 | 422 => AgentReason::Refused,
        // A field that the member does not know is answered like a failure of etcd: no reason, and no cause.
        500 if status.message.contains("failed to create typed patch object") => AgentReason::Refused,
        _ => AgentReason::ApiError,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_is_judged_by_its_code_and_causes_and_not_by_a_value_that_it_quotes() {
        let judge = |code: u16, message: &str, causes: Value| {
            let status = json!({"code": code, "message": message, "details": {"causes": causes}});
            reason_of(&serde_json::from_value(status).unwrap())
        };
        let invalid = json!([{"reason": "FieldValueInvalid", "field": "metadata.labels"}]);
        assert_eq!(judge(422, "Invalid value: \"denied the request\"", invalid), AgentReason::Refused);
        assert_eq!(judge(422, "in any words", json!([{"message": "no"}])), AgentReason::AdmissionRefused);
        assert_eq!(
            judge(400, "admission webhook \"x\" denied the request", json!([])),
            AgentReason::AdmissionRefused
        );
        assert_eq!(judge(500, "failed to create typed patch object (a/b)", json!([])), AgentReason::Refused);
        assert_eq!(judge(500, "etcdserver: leader changed", json!([])), AgentReason::ApiError);
    }
}
