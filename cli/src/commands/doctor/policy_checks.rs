//! The checks on FleetPolicies and on `dependsOn`. They report what the hub has put in each status.

use flotilla_crds::{
    FleetPolicy, Stored, WebApp,
    condition::{self, Reason, Type},
};
use flotilla_planner::read_policy;
use kube::ResourceExt;

use super::{
    finding::{CheckFindings, Finding},
    gate_checks::warn_of_apps,
};
use crate::app::WebAppExt;

/// `policies` is `None` if the user may not list them.
pub fn check_policies(policies: Option<&[Stored<FleetPolicy>]>, apps: &[Stored<WebApp>]) -> Vec<Finding> {
    let mut findings = CheckFindings::new("policies");
    if policies.is_none() {
        findings.warn("not checked: you may not list FleetPolicies", "Run this as someone who may.");
    }
    for policy in policies.unwrap_or_default() {
        let name = policy.name_any();
        let conditions =
            policy.status.as_ref().map_or_else(|status| &status.conditions, |status| &status.conditions);
        let message_of = |kind| condition::find(conditions, kind).map(|found| found.message.clone());
        let hubs_error = message_of(Type::Ready).filter(|_| !condition::is_true(conditions, Type::Ready));
        if let Some(error) = hubs_error.or(read_policy(policy).error) {
            findings.fail(
                format!("{name}: {error}"),
                "Mend or delete it. New revisions of its apps wait until then.",
            );
        }
        for (kind, fix) in [
            (
                Type::Notifying,
                "Check the key url of that Secret in the hub's namespace, and that the hub can reach it.",
            ),
            (
                Type::OverQuota,
                "Its status.quota has each namespace's use. Raise the quota, or make apps smaller.",
            ),
        ] {
            if let Some(message) = message_of(kind) {
                findings.warn(format!("{name}: {message}"), fix);
            }
        }
    }
    warn_of_apps(&mut findings, apps, "`flotilla explain APP` shows how much of the quota is used.", |app| {
        app.has_reason(Reason::OverQuota).then(|| "a quota holds back its growth".into())
    });
    findings.or_ok("none is invalid, fails to notify, or holds an app to its quota")
}

pub fn check_dependencies(apps: &[Stored<WebApp>]) -> Vec<Finding> {
    let mut findings = CheckFindings::new("dependencies");
    for reason in [Reason::DependencyMissing, Reason::DependencyCycle] {
        warn_of_apps(&mut findings, apps, "Correct dependsOn. New revisions wait until then.", |app| {
            let found = condition::find(app.conditions(), Type::DependenciesFound)?;
            (found.reason == reason.as_ref()).then(|| found.message.clone())
        });
    }
    findings.or_ok("none is missing, or part of a cycle")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object<T: serde::de::DeserializeOwned>(name: &str, spec: Value, kind: &str, reason: &str) -> T {
        let condition = json!({
            "type": kind, "status": "False", "reason": reason, "message": reason,
            "lastTransitionTime": "2027-01-05T12:00:00Z",
        });
        let metadata = json!({"namespace": "team", "name": name});
        serde_json::from_value(
            json!({"metadata": metadata, "spec": spec, "status": {"conditions": [condition]}}),
        )
        .unwrap()
    }

    #[test]
    fn each_fault_of_a_policy_or_a_dependency_is_found() {
        let policies = [
            object("chat", json!({}), "Notifying", "NotificationFailed"),
            object("odd", json!({"quota": {"cpu": "-1"}}), "OverQuota", "OverQuota"),
        ];
        let apps = [
            object("big", json!({}), "Ready", "OverQuota"),
            object("lone", json!({}), "DependenciesFound", "DependencyMissing"),
            object("loop", json!({}), "DependenciesFound", "DependencyCycle"),
        ];
        let findings = check_policies(Some(&policies), &apps).into_iter().chain(check_dependencies(&apps));
        assert_eq!(
            Vec::from_iter(findings.map(|finding| format!("{:?} {}", finding.level, finding.found))),
            [
                "Warn chat: NotificationFailed",
                "Fail odd: spec.quota.cpu must be a quantity of 0 or more, such as 200 or 400Gi",
                "Warn odd: OverQuota",
                "Warn team/big: a quota holds back its growth",
                "Warn team/lone: DependencyMissing",
                "Warn team/loop: DependencyCycle",
            ]
        );
    }
}
