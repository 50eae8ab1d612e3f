//! Reads a Deployment's status as health.

use flotilla_proto::{AgentReason, Cause, Phase};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::Value;

/// How much of its ReplicaSet's name a pod's name keeps.
const GENERATED_PREFIX: usize = 58;
/// The Deployment controller numbers the templates in this annotation.
pub(crate) const REVISION_ANNOTATION: &str = "deployment.kubernetes.io/revision";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    /// Until the controller has seen the current spec, the rest describes an earlier one.
    observed: bool,
    pub generation: Option<i64>,
    /// The ReplicaSet of the current template.
    pub replica_set: Option<String>,
    pub wanted: u64,
    /// Old pods included.
    total: u64,
    updated: u64,
    available: u64,
    pub ready: u32,
    failure: Option<Cause>,
    /// A rolling update from an earlier template is under way.
    is_replacing_pods: bool,
    /// The field manager that has paused it.
    paused_by: Option<String>,
}

impl Rollout {
    pub(crate) fn of_deployment(deployment: &DynamicObject) -> Self {
        let (spec, status) = (&deployment.data["spec"], &deployment.data["status"]);
        let is_complete = status["conditions"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|c| c["reason"] == "NewReplicaSetAvailable");
        let has_predecessor =
            deployment.annotations().get(REVISION_ANNOTATION).is_some_and(|number| number != "1");
        let pauser = deployment.managed_fields().iter().find(|entry| {
            entry.fields_v1.as_ref().is_some_and(|fields| !fields.0["f:spec"]["f:paused"].is_null())
        });
        Self {
            is_replacing_pods: has_predecessor && !is_complete && spec["strategy"]["type"] != "Recreate",
            paused_by: (spec["paused"] == true)
                .then(|| pauser.and_then(|entry| entry.manager.clone()).unwrap_or("someone".into())),
            ..Self::of(deployment.metadata.generation, &deployment.data)
        }
    }

    pub fn of(generation: Option<i64>, deployment: &Value) -> Self {
        let status = &deployment["status"];
        let count = |field: &str| status[field].as_u64().unwrap_or(0);
        let cause = |reason, is_it: fn(&Value) -> bool| {
            let condition = status["conditions"].as_array()?.iter().find(|condition| is_it(condition))?;
            Some(Cause::new(reason, condition["message"].as_str().unwrap_or_default()))
        };
        let refused =
            cause(AgentReason::AdmissionRefused, |c| c["type"] == "ReplicaFailure" && c["status"] == "True")
                .map(|cause| {
                    let is_quota =
                        ["exceeded quota", "failed quota"].iter().any(|sign| cause.message.contains(sign));
                    Cause {
                        reason: if is_quota { AgentReason::QuotaExceeded } else { cause.reason },
                        ..cause
                    }
                });
        // The controller names it only in this message.
        let progress = cause(AgentReason::RollingOut, |c| c["type"] == "Progressing");
        let replica_set = progress.and_then(|progress| Some(progress.message.split('"').nth(1)?.to_owned()));
        // The controller also passes on an old ReplicaSet's trouble, which the new one may be there to mend.
        let refused = refused.filter(|cause| {
            let pod = cause.message.strip_prefix("pods \"").and_then(|rest| rest.split('"').next());
            pod.zip(replica_set.as_ref())
                .is_none_or(|(pod, set)| pod.starts_with(set.get(..GENERATED_PREFIX).unwrap_or(set)))
        });
        Self {
            observed: status["observedGeneration"].as_i64() >= generation,
            generation,
            replica_set,
            wanted: deployment["spec"]["replicas"].as_u64().unwrap_or(1),
            total: count("replicas"),
            updated: count("updatedReplicas"),
            available: count("availableReplicas"),
            ready: count("readyReplicas").try_into().unwrap_or(u32::MAX),
            // Until the current template has a pod, a missed deadline is that of the template before it.
            failure: refused.or_else(|| {
                cause(AgentReason::ProgressDeadlineExceeded, |c| c["reason"] == "ProgressDeadlineExceeded")
                    .filter(|_| count("updatedReplicas") > 0)
            }),
            is_replacing_pods: false,
            paused_by: None,
        }
    }

    /// Whether a refusal to make pods has yet to stop the Deployment: a new pod is still starting, or an old one has
    /// been taken down, which will free its share of a quota.
    fn goes_on_despite(&self, refusal: &Cause) -> bool {
        let is_making_room =
            self.is_replacing_pods && self.total < self.wanted && refusal.message.contains("exceeded quota");
        refusal.reason == AgentReason::QuotaExceeded
            && (is_making_room || (self.updated > 0 && self.available < self.total))
    }

    /// No pod of an earlier template is left.
    pub fn has_rolled(&self) -> bool {
        self.observed && self.updated == self.wanted && self.total == self.wanted
    }

    /// Whether its pods may say more than its own status does.
    pub fn has_pods_in_doubt(&self) -> bool {
        let (phase, cause) = self.phase();
        self.observed
            && !self.is_stopped_by_pause()
            && (phase == Phase::Working
                || cause.is_some_and(|cause| cause.reason == AgentReason::ProgressDeadlineExceeded))
    }

    fn is_stopped_by_pause(&self) -> bool {
        self.paused_by.is_some() && !self.has_rolled()
    }

    pub fn phase(&self) -> (Phase, Option<Cause>) {
        let Self { wanted, total, updated, available, .. } = *self;
        if self.has_rolled() && available >= wanted {
            return (Phase::Done, None);
        }
        if let Some(manager) = self.paused_by.as_ref().filter(|_| self.observed && self.is_stopped_by_pause())
        {
            let message =
                format!("{manager} has paused the Deployment; run `kubectl rollout resume` on the member");
            return (Phase::Working, Some(Cause::new(AgentReason::DeploymentPaused, message)));
        }
        if let Some(failure) = self.failure.clone().filter(|_| self.observed) {
            return (
                if self.goes_on_despite(&failure) { Phase::Working } else { Phase::Failed },
                Some(failure),
            );
        }
        let message = if !self.observed {
            "waiting for the Deployment controller".to_owned()
        } else if updated < wanted {
            format!("{updated} of {wanted} replicas are updated")
        } else if total > wanted {
            format!("{} of the old replicas must still go", total - wanted)
        } else {
            format!("{available} of {wanted} replicas are available")
        };
        (Phase::Working, Some(Cause::new(AgentReason::RollingOut, message)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn phase(observed: i64, [total, updated, available]: [u32; 3], conditions: Value) -> (Phase, String) {
        let status = json!({
            "observedGeneration": observed, "replicas": total, "updatedReplicas": updated,
            "availableReplicas": available, "conditions": conditions,
        });
        let (phase, cause) =
            Rollout::of(Some(2), &json!({"spec": {"replicas": 3}, "status": status})).phase();
        (phase, cause.map(|cause| format!("{}: {}", cause.reason, cause.message)).unwrap_or_default())
    }

    #[test]
    fn ready_means_observed_fully_updated_and_available() {
        let working = |message: &str| (Phase::Working, format!("RollingOut: {message}"));
        assert_eq!(phase(2, [3, 3, 3], Value::Null), (Phase::Done, String::new()));
        assert_eq!(phase(1, [3, 3, 3], Value::Null), working("waiting for the Deployment controller"));
        assert_eq!(phase(2, [4, 1, 3], Value::Null), working("1 of 3 replicas are updated"));
        assert_eq!(phase(2, [5, 3, 3], Value::Null), working("2 of the old replicas must still go"));
        assert_eq!(phase(2, [3, 3, 2], Value::Null), working("2 of 3 replicas are available"));
    }

    #[test]
    fn a_quota_fails_a_rolling_update_only_while_nothing_can_move() {
        let phase = |revision: &str, [total, updated, available]: [u32; 3]| {
            let refusal = json!({"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"});
            let status = json!({"replicas": total, "updatedReplicas": updated, "availableReplicas": available, "conditions": [refusal]});
            let metadata = json!({"annotations": {REVISION_ANNOTATION: revision}});
            let deployment = json!({"metadata": metadata, "spec": {"replicas": 4}, "status": status});
            Rollout::of_deployment(&serde_json::from_value(deployment).unwrap()).phase().0
        };
        // An old pod is terminating; a new one is starting; the last old one is terminating.
        assert_eq!([[3, 0, 3], [4, 1, 3], [3, 3, 3]].map(|counts| phase("2", counts)), [Phase::Working; 3]);
        // No old pod may go; there is no old pod.
        assert_eq!([phase("2", [4, 0, 4]), phase("1", [3, 3, 3])], [Phase::Failed; 2]);
    }

    #[test]
    fn a_missed_deadline_is_not_that_of_a_template_without_pods() {
        let missed = json!([{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}]);
        assert_eq!(
            [[1, 0, 0], [1, 1, 0]].map(|counts| phase(2, counts, missed.clone()).0),
            [Phase::Working, Phase::Failed]
        );
    }

    #[test]
    fn a_failure_counts_only_for_the_current_spec() {
        let refused = json!([{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}]);
        assert_eq!(
            phase(2, [0, 0, 0], refused.clone()),
            (Phase::Failed, "QuotaExceeded: exceeded quota".into())
        );
        assert_eq!(phase(1, [0, 0, 0], refused).0, Phase::Working);

        let of_set = |set: &str| {
            let refusal = json!({"type": "ReplicaFailure", "status": "True", "message": format!("pods \"{set}-x\" is forbidden")});
            phase(2, [1, 1, 0], json!([refusal, {"type": "Progressing", "message": "ReplicaSet \"shop-new\" is progressing."}])).0
        };
        assert_eq!(["shop-old", "shop-new"].map(of_set), [Phase::Working, Phase::Failed]);
    }
}
