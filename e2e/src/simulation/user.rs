//! The simulated user's apps, and the objects that the user writes.

use flotilla_crds::{MemberCluster, Per, Stored, WebAppSpec};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{
    constants::{APP_NAMES, CANARY, CLUSTERS, SOAK, TYPO_PREFIX, ZONE_LABEL},
    environment::Environment,
    gates::{ANSWERS_ERRORS, BREAKS_QUERY, FAILS_MIGRATION, HAS_NO_METRICS, ReleaseGates},
    release::millicores_of,
    secrets::SecretUse,
    sizing::Sizing,
};

pub struct SimulatedUser {
    pub app_names: &'static [&'static str],
    /// The `spec.rollout` of every app. Its stages never change, so that the invariant checker knows them.
    pub rollout: Value,
    /// The `spec.adopt` of every app.
    pub adopts: bool,
    /// Whether the apps gain and lose `objects`.
    pub has_objects: bool,
    /// Whether every app has a `per: Fleet` cron job.
    pub has_cron_job: bool,
    /// Whether the user writes FleetPolicies and `dependsOn`.
    pub has_policies: bool,
    /// Whether the apps gain and lose `dns`, and have a LoadBalancer Service.
    pub has_dns: bool,
    /// Set if the app uses `share: Demand`, `weighBy` or `prefer`.
    pub sizing: Option<Sizing>,
    pub gates: ReleaseGates,
    /// Every image that has been released so far.
    pub images: Vec<String>,
    /// How every app refers to the staged Secret, if it does.
    pub secret_use: Option<SecretUse>,
    /// Every value that the Secret has had so far.
    pub secret_values: Vec<String>,
}

impl SimulatedUser {
    pub fn new(app_count: usize, rollout: Value) -> Self {
        Self {
            app_names: &APP_NAMES[..app_count],
            rollout,
            adopts: false,
            has_objects: false,
            has_cron_job: false,
            has_policies: false,
            has_dns: false,
            sizing: None,
            gates: ReleaseGates::default(),
            images: Vec::new(),
            secret_use: None,
            secret_values: Vec::new(),
        }
    }

    pub fn random(env: &Environment) -> Self {
        let rollout = match env.random_below(5) {
            0 | 1 => Value::Null,
            2 => json!({"stages": [canary_stage()], "maxConcurrent": 1}),
            3 => json!({"stages": [canary_stage()], "onFailure": "Halt"}),
            _ => json!({"stages": [canary_stage(), {"name": "main", "approval": true}]}),
        };
        let gates = env.one_in(2).then(|| ReleaseGates {
            migration: env.choose(&[None, Some(Per::Fleet), Some(Per::Fleet), Some(Per::Cluster)]),
            has_smoke_test: env.one_in(3),
            has_check: env.one_in(2),
        });
        let has_policies = env.one_in(3);
        let has_dns = env.one_in(3);
        let app_count = if env.one_in(if has_policies || has_dns { 2 } else { 8 }) { 2 } else { 1 };
        // Two apps cannot both own a Secret of the same name on a member.
        let secret_use =
            if app_count == 1 && env.one_in(2) { SecretUse::InPlace } else { SecretUse::Environment };
        Self {
            gates: gates.unwrap_or_default(),
            secret_use: env.one_in(2).then_some(secret_use),
            adopts: env.one_in(2),
            has_objects: env.one_in(3),
            has_cron_job: env.one_in(2),
            has_policies,
            has_dns,
            ..Self::new(app_count, rollout)
        }
    }

    /// Returns a user with one app that is placed by capacity. It has no data, which would keep it from moving.
    pub fn random_with_capacity(env: &Environment) -> Self {
        let sizing = Some(env.choose(&[Sizing::Fixed, Sizing::ByDemand]));
        Self {
            sizing,
            app_names: &APP_NAMES[..1],
            has_objects: false,
            has_policies: false,
            ..Self::random(env)
        }
    }

    pub fn new_placement(&self, env: &Environment) -> Value {
        self.sizing.map_or_else(|| random_placement(env), |sizing| sizing.random_placement(env))
    }

    pub fn new_good_image(&mut self) -> String {
        self.new_image("")
    }

    /// Returns an image whose pods never become ready.
    pub fn new_bad_image(&mut self) -> String {
        self.new_image("-bad")
    }

    /// Returns an image that is good three times in four, unless the app has gates for which it can be bad too.
    pub fn new_random_image(&mut self, env: &Environment) -> String {
        match env.random_below(8) {
            0 | 1 => self.new_bad_image(),
            2 if self.gates.migration.is_some() => self.new_image(FAILS_MIGRATION),
            3 if self.gates.has_check => self.new_image(ANSWERS_ERRORS),
            4 | 5 if self.gates.has_check => self.new_unreadable_image(env),
            _ => self.new_good_image(),
        }
    }

    /// Returns the image of a new app. With a check it may give no reading, because few later rollouts get as far.
    pub fn new_first_image(&mut self, env: &Environment) -> String {
        if self.gates.has_check && env.one_in(3) {
            self.new_unreadable_image(env)
        } else {
            self.new_good_image()
        }
    }

    fn new_unreadable_image(&mut self, env: &Environment) -> String {
        self.new_image(env.choose(&[HAS_NO_METRICS, BREAKS_QUERY]))
    }

    fn new_image(&mut self, suffix: &str) -> String {
        let image = format!("app:{}{suffix}", self.images.len());
        self.images.push(image.clone());
        image
    }
}

pub fn from_json<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).expect("the simulated user writes valid objects")
}

pub fn canary_stage() -> Value {
    json!({"name": "canary", "clusters": [CANARY], "soak": format!("{}s", SOAK.as_secs())})
}

/// Returns a MemberCluster that has joined, and has the label that the user's selectors match.
pub fn member_cluster(name: &str) -> Stored<MemberCluster> {
    let identity = json!({"key": "0".repeat(64), "clusterUid": name});
    let labels = json!({"env": "prod", ZONE_LABEL: name});
    from_json(json!({"metadata": {"name": name, "labels": labels}, "spec": {"identity": identity}}))
}

fn random_placement(env: &Environment) -> Value {
    let selector = json!({"matchLabels": {"env": "prod"}});
    let failover = json!({"after": "10s", "failback": env.choose(&["Manual", "Automatic"])});
    match env.random_below(7) {
        0 | 1 => json!({"selector": selector}),
        2 | 3 => json!({"clusters": random_cluster_names(env)}),
        4 | 5 => json!({"selector": selector, "count": 1 + env.random_below(2), "failover": failover}),
        _ => {
            json!({"selector": selector, "split": {"totalReplicas": 1 + env.random_below(7)}, "failover": failover})
        }
    }
}

/// Returns at least one of the clusters, and sometimes a mistyped name as well.
pub fn random_cluster_names(env: &Environment) -> Vec<String> {
    let subset_bits = 1 + env.random_below((1 << CLUSTERS.len()) - 1);
    let chosen = CLUSTERS.iter().enumerate().filter(|(index, _)| subset_bits & (1 << index) != 0);
    let typo = env.one_in(4).then(|| format!("{TYPO_PREFIX}{}", env.random()));
    chosen.map(|(_, name)| name.to_string()).chain(typo).collect()
}

/// Sets the image and its requests, and changes the config with it so that there is an old ConfigMap to prune.
pub fn set_image(spec: &mut WebAppSpec, image: String) {
    spec.config = [("IMAGE".into(), image.clone())].into();
    spec.resources = from_json(json!({"requests": {"cpu": format!("{}m", millicores_of(&image))}}));
    spec.image = image;
}
