//! What a user can do about a freeze, a dependency, a quota or an invalid policy that holds an app back.

use flotilla_crds::{Request, Stored, WebApp, condition::Reason};

use super::text::is_safe_in_shell;
use crate::app::WebAppExt;

/// Returns a sentence for each step, with its command in backticks.
pub fn next_steps(app: &Stored<WebApp>) -> Vec<String> {
    let id = app.id();
    let (name, namespace) = (&id.name, &id.namespace);
    let mut steps = Vec::new();
    if app.awaited_request_id(Request::Unfreeze).is_some() {
        steps.push(format!(
            "`flotilla rollout unfreeze {name} -n {namespace} --reason TEXT` lets this revision through the freeze"
        ));
    }
    if app.has_reason(Reason::AwaitingDependency) {
        steps.extend(app.dependencies().filter(|other| is_safe_in_shell(other)).map(|other| {
            format!("`flotilla status {other} -n {namespace}` shows how far the dependency {other} is")
        }));
    }
    if app.has_reason(Reason::DependencyMissing) || app.has_reason(Reason::DependencyCycle) {
        steps.push(format!("`kubectl edit webapp {name} -n {namespace}` lets you correct dependsOn"));
    }
    if app.has_reason(Reason::OverQuota) {
        steps.push(format!("`flotilla explain {name} -n {namespace}` shows how much of the quota is used"));
    }
    if app.has_reason(Reason::InvalidPolicy) {
        steps.push("`kubectl get fleetpolicies -o wide` shows the policies' owners what to mend".into());
    }
    steps
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn steps(reason: &str, awaiting: Value) -> String {
        let app = json!({
            "metadata": {"namespace": "team", "name": "shop"},
            "spec": {"image": "a", "dependsOn": [{"name": "api"}, {"name": "a; reboot"}]},
            "status": {
                "awaiting": awaiting,
                "problems": [{"state": "Pending", "reason": reason, "message": "", "clusters": ["a"]}],
            },
        });
        next_steps(&serde_json::from_value(app).unwrap()).join("\n")
    }

    #[test]
    fn each_wait_has_one_command_and_unfreeze_only_while_the_hub_offers_it() {
        assert_eq!(steps("Frozen", json!({})), "");
        for (reason, awaiting, command) in [
            ("Frozen", json!({"unfreeze": "1"}), "`flotilla rollout unfreeze shop -n team --reason TEXT`"),
            ("AwaitingDependency", json!({}), "`flotilla status api -n team`"),
            ("DependencyCycle", json!({}), "`kubectl edit webapp shop -n team`"),
            ("OverQuota", json!({}), "`flotilla explain shop -n team`"),
            ("InvalidPolicy", json!({}), "`kubectl get fleetpolicies"),
        ] {
            let text = steps(reason, awaiting);
            assert!(text.starts_with(command) && !text.contains('\n'), "{text}");
        }
    }
}
