//! Checks a child set and its tasks before they are recorded. The hub makes the same checks, but the member need not trust it.

use std::collections::BTreeSet;

use flotilla_proto::{AgentReason, AppId, Cause, ChildSet, FleetId, TaskSet, annotation, label, tenancy};
use serde_json::{Value, json};

use crate::kinds::{ChildKind, runs_once};

/// Returns why the agent refuses a child set that it can decode. One bad child refuses the whole set.
pub fn admit(
    child_set: &ChildSet,
    app_id: &AppId,
    fleet: FleetId,
    is_allowed: impl Fn(ChildKind) -> bool,
) -> Result<(), Cause> {
    let objects = child_set.decode().unwrap_or_default();
    let mut ids = BTreeSet::new();
    for object in &objects {
        let Some(kind) = ChildKind::of(object) else { continue };
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let refusal = |problem: &str| Cause::new(AgentReason::Refused, format!("{kind} {name} {problem}"));
        check_object(object, app_id, fleet).map_err(|problem| refusal(&problem))?;
        if runs_once(&kind.group_kind()) {
            return Err(refusal("runs once, and repair would run it again; use a CronJob or a Deployment"));
        }
        if !ids.insert((kind, name)) && !kind.row().holds_secrets {
            return Err(refusal("is in the app twice; rename one"));
        }
        let is_optional = object["metadata"]["annotations"][annotation::OPTIONAL] == "true";
        if !kind.is_base() && !is_optional && !is_allowed(kind) {
            return Err(not_allowed(kind));
        }
    }
    Ok(())
}

/// Returns why the agent refuses tasks that it can decode.
pub fn admit_tasks(
    tasks: &TaskSet,
    app_id: &AppId,
    fleet: FleetId,
    is_allowed: impl Fn(ChildKind) -> bool,
) -> Result<(), Cause> {
    let tasks = tasks.decode().unwrap_or_default();
    for job in tasks.before.iter().chain(&tasks.after).map(|hook| &hook.job) {
        let name = job["metadata"]["name"].as_str().unwrap_or_default();
        check_object(job, app_id, fleet)
            .map_err(|problem| Cause::new(AgentReason::Refused, format!("Job {name} {problem}")))?;
    }
    let has_secret = tasks.prepare.iter().any(|object| {
        ChildKind::of(object) == Some(ChildKind::SECRET)
            && object["metadata"]["annotations"][annotation::KEEP].is_null()
    });
    if has_secret && !is_allowed(ChildKind::SECRET) {
        return Err(secrets_not_accepted());
    }
    admit(&ChildSet::new(tasks.prepare), app_id, fleet, is_allowed)
}

pub fn secrets_not_accepted() -> Cause {
    Cause::new(AgentReason::Unsupported, "this agent takes no Secrets; start it with --accept-secrets")
}

pub fn not_allowed(kind: ChildKind) -> Cause {
    let message = format!(
        "the member does not allow {}; add it to the agent's --allow-kinds, which is allowKinds in the chart",
        kind.group_kind()
    );
    Cause::new(AgentReason::KindNotAllowed, message)
}

fn check_object(object: &Value, app_id: &AppId, fleet: FleetId) -> Result<(), String> {
    tenancy::check_child(object, app_id)?;
    let labels = &object["metadata"]["labels"];
    if labels.get(label::FLEET).is_some_and(|found| *found != json!(fleet)) {
        return Err(format!("has the label {} of another fleet; leave it out", label::FLEET));
    }
    if labels.get(label::HOLDS).is_some() {
        return Err(format!("has the label {}, which is Flotilla's; leave it out", label::HOLDS));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::AllowedKinds;

    #[test]
    fn a_child_that_reaches_beyond_its_app_or_the_allowed_kinds_refuses_the_set() {
        let refusal = |api_version: &str, kind: &str, mut metadata: Value| {
            metadata["name"] = json!("x");
            let first = json!({"apiVersion": "batch/v1", "kind": "CronJob", "metadata": {"name": "x"}});
            let set = ChildSet::new(vec![
                first,
                json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}),
            ]);
            let is_allowed = |kind| AllowedKinds::default().contains(kind);
            admit(&set, &AppId::new("team", "shop"), FleetId(1), is_allowed).err().map(|cause| cause.reason)
        };
        let (rbac, refused) = ("rbac.authorization.k8s.io/v1", Some(AgentReason::Refused));
        assert_eq!(refusal("apps/v1", "StatefulSet", json!({})), None);
        assert_eq!(refusal(rbac, "RoleBinding", json!({})), Some(AgentReason::KindNotAllowed));
        assert_eq!(
            refusal(rbac, "RoleBinding", json!({"annotations": {annotation::OPTIONAL: "true"}})),
            None
        );
        assert_eq!(refusal(rbac, "ClusterRole", json!({})), refused);
        assert_eq!(refusal("batch/v1", "Job", json!({})), refused);
        assert_eq!(refusal("batch/v1beta1", "CronJob", json!({})), refused);
        assert_eq!(refusal("v1", "ConfigMap", json!({"namespace": "other"})), refused);
        assert_eq!(refusal("v1", "ConfigMap", json!({"labels": {label::HOLDS: "record"}})), refused);
    }
}
