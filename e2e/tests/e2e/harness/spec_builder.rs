//! Builds a WebApp's spec, or a merge patch for one.
//!
//! The builder adds no defaults, and produces JSON rather than the CRD's Rust types. A test therefore sends only the
//! fields that it names, and can send nulls and invalid values.

use serde_json::{Value, json};

#[derive(Clone)]
#[must_use]
pub struct SpecBuilder(Value);

/// Starts an empty spec.
pub fn spec() -> SpecBuilder {
    SpecBuilder(json!({}))
}

impl SpecBuilder {
    /// Sets the field at a dotted path, such as `service.type`.
    pub fn set(mut self, path: &str, value: impl Into<Value>) -> Self {
        *self.field_mut(path) = value.into();
        self
    }

    /// Sets a field to null, which removes it when the spec is used as a patch.
    pub fn unset(self, path: &str) -> Self {
        self.set(path, Value::Null)
    }

    pub fn image(self, image: impl Into<String>) -> Self {
        self.set("image", image.into())
    }

    pub fn replicas(self, replicas: u32) -> Self {
        self.set("replicas", replicas)
    }

    /// Adds an entry to `config`.
    pub fn config(mut self, key: &str, value: impl Into<String>) -> Self {
        self.0["config"][key] = Value::String(value.into());
        self
    }

    /// Adds an entry to `files`.
    pub fn file(mut self, path: &str, content: impl Into<String>) -> Self {
        self.0["files"][path] = Value::String(content.into());
        self
    }

    pub fn env_from_secret(self, secret: &str) -> Self {
        self.push("envFrom", json!({"secretRef": {"name": secret}}))
    }

    pub fn image_pull_secret(self, secret: &str) -> Self {
        self.push("imagePullSecrets", json!({"name": secret}))
    }

    pub fn on_all_clusters(self) -> Self {
        self.set("placement.all", true)
    }

    pub fn on_clusters(self, clusters: &[&str]) -> Self {
        self.set("placement.clusters", clusters)
    }

    pub fn on_clusters_labelled(mut self, key: &str, value: &str) -> Self {
        self.field_mut("placement.selector.matchLabels")[key] = json!(value);
        self
    }

    /// Picks this many of the clusters that the placement matches.
    pub fn count(self, count: u32) -> Self {
        self.set("placement.count", count)
    }

    /// Divides this many replicas among the clusters.
    pub fn split(self, total_replicas: u32) -> Self {
        self.set("placement.split.totalReplicas", total_replicas)
    }

    pub fn failover_after(self, duration: &str) -> Self {
        self.set("placement.failover.after", duration)
    }

    pub fn failback(self, policy: &str) -> Self {
        self.set("placement.failover.failback", policy)
    }

    /// Adds an override that sets `fields` on one cluster.
    pub fn override_on(self, cluster: &str, fields: SpecBuilder) -> Self {
        self.push("overrides", fields.set("clusters", [cluster]).into())
    }

    /// Appends a rollout stage.
    pub fn stage(self, stage: StageBuilder) -> Self {
        self.push("rollout.stages", stage.0)
    }

    /// Appends a check that is measured every second from the moment that a cluster is Ready.
    pub fn check(self, name: &str, query: &str, mut settings: Value) -> Self {
        for (field, value) in [("name", name), ("query", query), ("delay", "0s"), ("interval", "1s")] {
            settings[field] = json!(value);
        }
        self.push("rollout.checks", settings)
    }

    fn push(mut self, path: &str, item: Value) -> Self {
        match self.field_mut(path) {
            Value::Array(items) => items.push(item),
            absent => *absent = json!([item]),
        }
        self
    }

    fn field_mut(&mut self, path: &str) -> &mut Value {
        path.split('.').fold(&mut self.0, |parent, key| &mut parent[key])
    }
}

impl From<SpecBuilder> for Value {
    fn from(builder: SpecBuilder) -> Self {
        builder.0
    }
}

#[must_use]
pub struct StageBuilder(Value);

/// Starts a rollout stage.
pub fn stage(name: &str) -> StageBuilder {
    StageBuilder(json!({"name": name}))
}

impl StageBuilder {
    pub fn clusters(self, clusters: &[&str]) -> Self {
        self.set("clusters", clusters)
    }

    pub fn clusters_labelled(self, key: &str, value: &str) -> Self {
        self.set("selector", json!({"matchLabels": {key: value}}))
    }

    pub fn percent(self, percent: u32) -> Self {
        self.set("percent", percent)
    }

    pub fn max_concurrent(self, clusters: u32) -> Self {
        self.set("maxConcurrent", clusters)
    }

    pub fn soak(self, duration: &str) -> Self {
        self.set("soak", duration)
    }

    pub fn needs_approval(self) -> Self {
        self.set("approval", true)
    }

    fn set(mut self, key: &str, value: impl Into<Value>) -> Self {
        self.0[key] = value.into();
        self
    }
}

#[test]
fn each_builder_method_sets_only_the_field_that_it_names() {
    assert_eq!(Value::from(spec()), json!({}));

    let workload = spec()
        .image("shop:1")
        .replicas(2)
        .config("a.b", "c")
        .file("/etc/shop.toml", "text")
        .env_from_secret("first")
        .env_from_secret("second")
        .image_pull_secret("pull")
        .override_on("a", spec().replicas(3))
        .unset("service.type");
    let expected = json!({
        "image": "shop:1", "replicas": 2, "config": {"a.b": "c"}, "files": {"/etc/shop.toml": "text"},
        "envFrom": [{"secretRef": {"name": "first"}}, {"secretRef": {"name": "second"}}],
        "imagePullSecrets": [{"name": "pull"}], "overrides": [{"clusters": ["a"], "replicas": 3}],
        "service": {"type": null},
    });
    assert_eq!(Value::from(workload), expected);

    let matching = spec().on_all_clusters().on_clusters(&["a"]).on_clusters_labelled("env", "prod");
    let placed = matching.count(1).split(4).failover_after("1s").failback("Manual");
    let expected = json!({"placement": {
        "all": true, "clusters": ["a"], "selector": {"matchLabels": {"env": "prod"}}, "count": 1,
        "split": {"totalReplicas": 4}, "failover": {"after": "1s", "failback": "Manual"},
    }});
    assert_eq!(Value::from(placed), expected);

    let staged = spec()
        .stage(stage("canary").clusters(&["a"]).clusters_labelled("tier", "edge").soak("1h"))
        .stage(stage("main").percent(25).max_concurrent(2).needs_approval());
    let expected = json!({"rollout": {"stages": [
        {"name": "canary", "clusters": ["a"], "selector": {"matchLabels": {"tier": "edge"}}, "soak": "1h"},
        {"name": "main", "percent": 25, "maxConcurrent": 2, "approval": true},
    ]}});
    assert_eq!(Value::from(staged), expected);
}
