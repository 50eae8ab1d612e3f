//! The FleetPolicies that the user writes, and the apps' `dependsOn`.

use std::time::Duration;

use flotilla_crds::{FleetPolicySpec, Request, Stored, WebAppSpec, without_nulls};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::{
    constants::{CLUSTERS, TYPO_PREFIX, ZONE_LABEL},
    environment::Environment,
    fleet::SimulatedFleet,
    invariants::effective_spec,
    user::{canary_stage, from_json, random_cluster_names},
};

const POLICY_NAMES: [&str; 2] = ["base", "extra"];
/// No app ever has this name.
const MISSING_APP: &str = "ghost";
/// Every freeze ends within this many seconds of being written.
const LAST_THAW: u64 = 1000;

impl SimulatedFleet {
    pub fn take_random_policy_action(&mut self) {
        let env = self.env.clone();
        let (policy, app) = (env.choose(&POLICY_NAMES), env.choose(self.user.app_names));
        self.tell_checker_what_user_wants();
        match env.random_below(20) {
            0..4 => self.set_policy_field(policy, "freezes", json!([random_freeze(&env)])),
            4..9 => self.set_policy_field(policy, "quota", random_quota(&env)),
            9..11 => {
                let everywhere = json!({"selector": {"matchLabels": {"env": "prod"}}});
                let placement = env.choose(&[everywhere, json!({"clusters": random_cluster_names(&env)})]);
                self.set_policy_field(policy, "defaults", json!({"placement": placement}));
                self.edit_spec(app, |spec| spec.placement = None);
            }
            11 => self.set_policy_field(policy, "enforce", json!({"rollout": {"stages": [canary_stage()]}})),
            12 if env.one_in(2) => self.set_policy_field(policy, "namespaces", json!({"names": ["other"]})),
            12..14 => {
                self.set_policy_field(policy, env.choose(&["freezes", "quota", "enforce"]), Value::Null)
            }
            14 => self.delete_policy(policy),
            15..17 => self.unfreeze(app),
            _ => {
                let others = self.user.app_names.iter().copied().filter(|&other| other != app);
                let choices: Vec<_> =
                    others.flat_map(|other| [Some(other); 3]).chain([Some(MISSING_APP), None]).collect();
                self.edit_spec(app, |spec| set_dependency(spec, env.choose(&choices)));
            }
        }
        self.tell_checker_what_user_wants();
    }

    /// Sets one field of a policy's spec, or with null takes it out. A policy that does not exist is created.
    pub fn set_policy_field(&self, name: &str, field: &str, value: Value) {
        self.env.trace(|| format!("USER sets {field} of the policy {name} to {value}"));
        let policies = &mut self.env.api_server.borrow_mut().policies;
        let existing = policies.objects.get(name).and_then(|policy| policy.spec.clone().ok());
        let mut spec = json!(existing.unwrap_or_default());
        spec[field] = value;
        policies.put(from_json(json!({"metadata": {"name": name}, "spec": without_nulls(spec)})));
    }

    fn delete_policy(&self, name: &str) {
        self.env.trace(|| format!("USER deletes the policy {name}"));
        self.env.api_server.borrow_mut().policies.remove(name).ok();
    }

    /// Lets the app's revision through the freezes, if the hub offers that.
    fn unfreeze(&self, name: &str) {
        let apps = &mut self.env.api_server.borrow_mut().apps;
        let Some(Stored { status: Ok(status), .. }) = apps.objects.get(name) else { return };
        let Some(id) = status.awaiting.unfreeze.clone() else { return };
        self.env.trace(|| format!("USER unfreezes {name}"));
        self.env.checker.borrow_mut().on_unfreeze_requested(name, status);
        let annotation = Request::Unfreeze.annotation().into();
        apps.edit(name, |app| _ = app.annotations_mut().insert(annotation, format!("{id}/an emergency")));
    }

    /// Ends what holds apps back, one cause at a time, and checks that each wakes the apps that it held. Default
    /// placements, enforced stages and dependencies that can be met all stay.
    pub fn lift_restrictions(&mut self) {
        self.settle_and_check_wake_ups();
        self.wait_seconds(LAST_THAW);
        self.settle_and_check_wake_ups();

        let policies = self.env.api_server.borrow().policies.objects.clone();
        for (name, policy) in policies {
            let Ok(FleetPolicySpec { quota, defaults, .. }) = policy.spec else { continue };
            if quota.is_some() {
                self.set_policy_field(&name, "quota", Value::Null);
                self.settle_and_check_wake_ups();
            }
            if let Some(mut clusters) = defaults.and_then(|defaults| defaults.placement?.clusters) {
                clusters.retain(|cluster| !cluster.as_str().starts_with(TYPO_PREFIX));
                self.set_policy_field(&name, "defaults", json!({"placement": {"clusters": clusters}}));
                self.tell_checker_what_user_wants();
            }
        }

        // An app may depend only on an earlier one, which rules out a cycle.
        let mut earlier_apps = Vec::new();
        let apps = self.env.api_server.borrow().apps.objects.clone();
        for (name, app) in apps.iter().filter(|(_, app)| app.metadata.deletion_timestamp.is_none()) {
            let Ok(spec) = &app.spec else { continue };
            if spec.depends_on.iter().flatten().any(|other| !earlier_apps.contains(&&other.name)) {
                self.edit_spec(name, |spec| set_dependency(spec, None));
            }
            let is_unplaced =
                effective_spec(spec, &self.env.api_server.borrow().policies.objects).placement.is_none();
            if is_unplaced {
                self.edit_spec(name, |spec| spec.placement = from_json(json!({"clusters": CLUSTERS})));
            }
            earlier_apps.push(name);
        }
    }
}

pub fn set_dependency(spec: &mut WebAppSpec, other: Option<&str>) {
    spec.depends_on = other.map(|name| from_json(json!([{"name": name}])));
}

fn random_freeze(env: &Environment) -> Value {
    let from = env.now().wall + Duration::from_secs(env.choose(&[0, 0, 0, 30]));
    let until = from + Duration::from_secs(env.choose(&[30, 300, LAST_THAW - 100]));
    let selector = env.one_in(2).then(|| json!({"matchLabels": {ZONE_LABEL: env.choose(&CLUSTERS)}}));
    json!({"name": "holiday", "from": from, "until": until, "selector": selector})
}

fn random_quota(env: &Environment) -> Value {
    match env.random_below(10) {
        0 => json!({"apps": env.random_below(2)}),
        // This makes the policy invalid.
        1 => json!({"memory": -1}),
        2..5 => json!({"cpu": format!("{}m", 200 + 100 * env.random_below(8))}),
        _ => json!({"replicas": 1 + env.random_below(8)}),
    }
}
