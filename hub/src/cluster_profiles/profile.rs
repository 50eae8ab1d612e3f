//! What a member's ClusterProfile holds, and the next write that it needs. There is no I/O here.

use flotilla_crds::{
    MemberCluster, Stored,
    blocks::StringMap,
    condition::{self, Reason, Type},
};
use jiff::Timestamp;
use kube::{ResourceExt, api::DynamicObject};
use serde_json::{Map, Value, json};

const MANAGER: &str = "flotilla";
const MANAGER_LABEL: &str = "x-k8s.io/cluster-manager";
const HEALTHY: &str = "ControlPlaneHealthy";
/// GitOps tools mark their own objects with these labels, and would prune a profile that had one.
const OWNERSHIP_LABEL_PREFIXES: [&str; 5] = [
    "app.kubernetes.io/instance",
    "app.kubernetes.io/managed-by",
    "applyset.kubernetes.io/",
    "helm.toolkit.fluxcd.io/",
    "kustomize.toolkit.fluxcd.io/",
];

/// The part of a MemberCluster that is published.
pub struct MemberSummary {
    name: String,
    labels: StringMap,
    version: Option<String>,
    /// The condition `ControlPlaneHealthy`, without its time.
    health: Value,
}

impl MemberSummary {
    pub fn of(member: &Stored<MemberCluster>) -> Self {
        let mut labels = member.labels().clone();
        labels.retain(|key, _| !OWNERSHIP_LABEL_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
        labels.insert(MANAGER_LABEL.into(), MANAGER.into());

        let ready = condition::find(member.conditions(), Type::Ready);
        let (reason, message) =
            ready.map_or((Reason::NotJoined.as_ref(), ""), |ready| (&ready.reason, &ready.message));
        // Only a connected agent can tell. A silent one may be cut off from the hub while its cluster is well.
        let status = match reason.parse() {
            Ok(Reason::Connected) => "True",
            Ok(Reason::ApiServerUnreachable) => "False",
            _ => "Unknown",
        };
        Self {
            name: member.name_any(),
            labels,
            version: member.status.as_ref().ok().and_then(|status| status.kubernetes_version.clone()),
            health: json!({"type": HEALTHY, "status": status, "reason": reason, "message": message}),
        }
    }
}

#[derive(Debug, PartialEq)]
pub enum ProfileWrite {
    Create { labels: StringMap, spec: Value },
    PatchLabels(Value),
    PatchStatus(Value),
    Delete { uid: Option<String> },
}

/// Returns `None` if the profile is as it should be, is being deleted, or belongs to another cluster manager.
pub fn next_write(
    member: Option<&MemberSummary>,
    profile: Option<&DynamicObject>,
    now: Timestamp,
) -> Option<ProfileWrite> {
    let Some(profile) = profile else {
        let MemberSummary { name, labels, .. } = member?;
        let spec = json!({"displayName": name, "clusterManager": {"name": MANAGER}});
        return Some(ProfileWrite::Create { labels: labels.clone(), spec });
    };
    if profile.data["spec"]["clusterManager"]["name"] != MANAGER
        || profile.metadata.deletion_timestamp.is_some()
    {
        return None;
    }
    let Some(member) = member else { return Some(ProfileWrite::Delete { uid: profile.uid() }) };
    let version = profile.resource_version();
    if *profile.labels() != member.labels {
        let mut labels: Map<_, _> = profile.labels().keys().map(|key| (key.clone(), Value::Null)).collect();
        labels.extend(member.labels.iter().map(|(key, value)| (key.clone(), json!(value))));
        return Some(ProfileWrite::PatchLabels(
            json!({"metadata": {"resourceVersion": version, "labels": labels}}),
        ));
    }
    let status = changed_status(member, &profile.data["status"], now)?;
    Some(ProfileWrite::PatchStatus(json!({"metadata": {"resourceVersion": version}, "status": status})))
}

/// Returns a merge patch of the status. The conditions and fields that other controllers have set stay.
fn changed_status(member: &MemberSummary, stored: &Value, now: Timestamp) -> Option<Value> {
    let all_stored = stored["conditions"].as_array().into_iter().flatten();
    let (ours, mut conditions): (Vec<_>, Vec<_>) =
        all_stored.partition(|condition| condition["type"] == HEALTHY);
    let unchanged = ours.first().filter(|previous| previous["status"] == member.health["status"]);
    let mut health = member.health.clone();
    health["lastTransitionTime"] = unchanged
        .map_or_else(|| json!(condition::time(now)), |previous| previous["lastTransitionTime"].clone());
    let is_current = ours == [&health] && stored["version"]["kubernetes"] == json!(member.version);
    conditions.push(&health);
    (!is_current).then(|| json!({"conditions": conditions, "version": {"kubernetes": member.version}}))
}

#[cfg(test)]
mod tests {
    use super::*;

    const EARLIER: &str = "2027-01-05T12:00:00Z";
    const NOW: &str = "2027-01-05T13:00:00Z";

    fn condition(kind: &str, status: &str, reason: &str, time: &str) -> Value {
        json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": time})
    }

    fn write_for(reason: Option<&str>, profile: &Value) -> Option<ProfileWrite> {
        let member = reason.map(|reason| {
            let labels = json!({"env": "prod", "app.kubernetes.io/instance": "clusters"});
            let status = json!({"kubernetesVersion": "v1.34.3", "conditions": [condition("Ready", "True", reason, EARLIER)]});
            let member = json!({"metadata": {"name": "fra-1", "labels": labels}, "status": status});
            MemberSummary::of(&serde_json::from_value(member).unwrap())
        });
        next_write(
            member.as_ref(),
            Some(&serde_json::from_value(profile.clone()).unwrap()),
            NOW.parse().unwrap(),
        )
    }

    #[test]
    fn only_a_change_is_written_and_what_others_own_stays() {
        let foreign = condition("Scanned", "True", "Done", EARLIER);
        let mut profile = json!({
            "metadata": {"uid": "1", "resourceVersion": "7", "labels": {"env": "prod", MANAGER_LABEL: MANAGER}},
            "spec": {"clusterManager": {"name": MANAGER}},
            "status": {
                "conditions": [condition(HEALTHY, "True", "Connected", EARLIER), foreign],
                "version": {"kubernetes": "v1.34.3"},
            },
        });
        assert_eq!(write_for(Some("Connected"), &profile), None);
        for (reason, status) in [("AgentUnreachable", "Unknown"), ("ApiServerUnreachable", "False")] {
            let status = json!({
                "conditions": [foreign, condition(HEALTHY, status, reason, NOW)], "version": {"kubernetes": "v1.34.3"},
            });
            let patch = json!({"metadata": {"resourceVersion": "7"}, "status": status});
            assert_eq!(write_for(Some(reason), &profile), Some(ProfileWrite::PatchStatus(patch)));
        }
        assert_eq!(write_for(None, &profile), Some(ProfileWrite::Delete { uid: Some("1".into()) }));

        profile["spec"]["clusterManager"]["name"] = json!("another");
        assert_eq!([write_for(None, &profile), write_for(Some("NotJoined"), &profile)], [None, None]);
    }
}
