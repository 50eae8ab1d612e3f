//! The WebApp: what a user wants to run, and where.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    EnvFromSource, EnvVar, LocalObjectReference, Probe, ResourceRequirements, SecurityContext,
};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    ChildPatch, CronJob, Dependency, Dns, Hold, Hooks, Override, Placement, Port, Protocol, Rollout,
    WebAppStatus, Worker,
    blocks::{
        Autoscaling, Deployment, DisruptionBudget, HttpRoute, Ingress, RawObject, Service, ServiceAccount,
        StringMap,
    },
    patterns,
};

/// The finalizer that keeps a deleted WebApp until its tombstone is stored.
pub const FINALIZER: &str = "flotilla.dev/children";

/// A web app, and the clusters that it runs on.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "flotilla.dev",
    version = "v1alpha1",
    kind = "WebApp",
    doc = "A web app that Flotilla runs on member clusters, as a Deployment with its Services, config and routes.",
    namespaced,
    shortname = "wa",
    category = "flotilla",
    status = "WebAppStatus",
    derive = "PartialEq",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicasPerCluster"),
    printcolumn = r#"{"name": "Image", "type": "string", "jsonPath": ".status.columns.image"}"#,
    printcolumn = r#"{"name": "Clusters", "type": "string", "jsonPath": ".status.columns.clusters"}"#,
    printcolumn = r#"{"name": "Replicas", "type": "string", "jsonPath": ".status.columns.replicas"}"#,
    printcolumn = r#"{"name": "Revision", "type": "integer", "jsonPath": ".status.revision"}"#,
    printcolumn = r#"{"name": "Status", "type": "string",
        "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Wanted Image", "type": "string", "priority": 1, "jsonPath": ".spec.image"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1,
        "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
// A hub that ignored a later release's field would change the pods, so it must find the spec unreadable.
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "!self.?placement.split.hasValue() || !has(self.replicas)",
        "message": "replicas is refused together with placement.split; set placement.split.totalReplicas"
    },
    {
        "rule": concat!(
            "!self.?placement.split.hasValue() || !has(self.overrides) || self.overrides.all(o, !has(o.replicas) && ",
            "(!has(o.autoscaling) || !(has(o.autoscaling.enabled) || has(o.autoscaling.minReplicas) || has(o.autoscaling.maxReplicas))))"
        ),
        "message": "with placement.split, an override cannot set replicas, or switch or bound autoscaling; use weights"
    },
    {
        "rule": "!self.?autoscaling.share.hasValue() || self.autoscaling.share != 'Demand' || self.?placement.split.hasValue()",
        "message": "autoscaling.share: Demand needs placement.split; without it each cluster has maxReplicas to itself"
    }
]))]
pub struct WebAppSpec {
    /// The container image, such as nginx:1.27.
    #[schemars(length(max = 512), extend("x-kubernetes-validations" = [{
        "rule": concat!(
            "self.matches(r'^(([a-zA-Z0-9]([a-zA-Z0-9.-]*[a-zA-Z0-9])?|\\[[a-fA-F0-9:]+\\])(:[0-9]+)?/)?",
            "[a-z0-9]+(([._/]|__|-+)[a-z0-9]+)*(:\\w[\\w.-]{0,127})?(@[a-z][a-z0-9]*:[a-f0-9]{32,})?$')"
        ),
        "message": "must be an image reference, such as nginx:1.27 or registry.example.com/shop@sha256:..."
    }]))]
    pub image: String,

    /// How many pods run on each cluster. 1 when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = i32::MAX))]
    pub replicas: Option<i32>,

    /// The ports that the app listens on. The Service exposes each under the same number, and the first TCP
    /// port is the readiness probe. When absent: http on 8080. When empty: no Service and no probe.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 64), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["containerPort", "protocol"],
        "x-kubernetes-validations" = [{
            "rule": "self.all(a, !has(a.name) || self.exists_one(b, has(b.name) && b.name == a.name))",
            "message": "each port needs a name of its own"
        }]
    ))]
    pub ports: Option<Vec<Port>>,

    /// Environment variables, as in a container. They win over config.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 1024), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["name"],
        "x-kubernetes-validations" = [
            {"rule": "self.all(e, e.name != '')", "message": "each variable needs a name"},
            {
                "rule": "self.all(e, !has(e.valueFrom) || !has(e.value) || e.value == '')",
                "message": "a variable takes value or valueFrom, not both"
            }
        ]
    ))]
    pub env: Vec<EnvVar>,

    /// Settings that go into a ConfigMap and reach the app as variables. A change rolls the pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 1024, "x-kubernetes-validations" = [{
        "rule": "self.all(k, k.matches('^[-._a-zA-Z0-9]{1,253}$') && k != '.' && !k.startsWith('..'))",
        "message": "keys may hold only letters, digits, '-', '_' and '.', and at most 253 of them"
    }]))]
    pub config: BTreeMap<String, String>,

    /// The name of the main container, in podSpec too. app when absent.
    #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub container_name: Option<String>,

    /// Replaces the image's entrypoint.
    pub command: Option<Vec<String>>,
    /// Arguments for the entrypoint.
    pub args: Option<Vec<String>>,
    /// ConfigMaps and Secrets whose keys become variables. config and env win over them.
    pub env_from: Option<Vec<EnvFromSource>>,

    /// Files for the app, by absolute path. They go into a ConfigMap, and a change rolls the pods.
    #[schemars(extend("maxProperties" = 256, "x-kubernetes-validations" = [{
        "rule": "self.all(k, k.startsWith('/') && !k.endsWith('/'))",
        "message": "each key must be the absolute path of a file"
    }]))]
    pub files: Option<StringMap>,

    /// The container's requests and limits.
    pub resources: Option<ResourceRequirements>,
    /// The container's security context. The pod's goes in podSpec.
    pub security_context: Option<SecurityContext>,
    /// When absent: a TCP check of the first TCP port.
    pub readiness_probe: Option<Probe>,
    /// False gives no readiness probe unless readinessProbe does.
    pub default_readiness_probe: Option<bool>,
    /// None when absent.
    pub liveness_probe: Option<Probe>,
    /// None when absent.
    pub startup_probe: Option<Probe>,
    /// Always, IfNotPresent or Never. Kubernetes' default when absent.
    #[schemars(regex(pattern = "^(Always|IfNotPresent|Never)$"))]
    pub image_pull_policy: Option<String>,
    /// Secrets for pulling the images.
    pub image_pull_secrets: Option<Vec<LocalObjectReference>>,
    /// Labels for every child and pod. They never enter a selector.
    pub common_labels: Option<StringMap>,
    /// Labels for the pods alone.
    pub pod_labels: Option<StringMap>,
    /// Annotations for the pods alone.
    pub pod_annotations: Option<StringMap>,
    /// A partial PodSpec, merged in last by Kubernetes' list keys. It names the main container by containerName.
    pub pod_spec: Option<RawObject>,
    /// Settings of the Deployment.
    pub deployment: Option<Deployment>,
    /// Changing this time restarts the pods.
    #[schemars(extend("format" = "date-time"))]
    pub restarted_at: Option<String>,

    /// The account that the pods run as. The namespace's default when absent.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.create)", "message": "needs create: true or false"}]))]
    pub service_account: Option<ServiceAccount>,

    /// The main Service. When absent: a ClusterIP Service named like the app, with every port under the same number.
    pub service: Option<Service>,

    /// More Services, each with a unique name.
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, has(a.name) && self.exists_one(b, has(b.name) && b.name == a.name))",
        "message": "each Service needs a name of its own"
    }]))]
    pub extra_services: Option<Vec<Service>>,

    /// An Ingress that routes to the main Service.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.enabled)", "message": "needs enabled: true or false"}]))]
    pub ingress: Option<Ingress>,

    /// A Gateway API HTTPRoute that routes to the main Service.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "has(self.enabled)", "message": "needs enabled: true or false"}]))]
    pub http_route: Option<HttpRoute>,

    /// A HorizontalPodAutoscaler on each cluster, which replaces replicas.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.enabled)", "message": "needs enabled: true or false"},
        {
            "rule": "!self.?enabled.orValue(false) || self.?maxReplicas.orValue(0) >= self.?minReplicas.orValue(1)",
            "message": "maxReplicas must be given, and be at least minReplicas"
        }
    ]))]
    pub autoscaling: Option<Autoscaling>,

    /// A PodDisruptionBudget on each cluster.
    pub disruption_budget: Option<DisruptionBudget>,

    /// Deployments without a Service, such as queue consumers. They take the app's image, variables, files, account,
    /// security context, volumes and scheduling, count toward Ready, and roll out with the app.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub workers: Option<Vec<Worker>>,

    /// CronJobs, which take from the app what a worker does.
    #[schemars(length(max = 16), extend(
        "x-kubernetes-list-type" = "map",
        "x-kubernetes-list-map-keys" = ["name"],
        "x-kubernetes-validations" = [
            {"rule": "self.all(job, has(job.schedule))", "message": "each cron job needs a schedule"},
            {
                "rule": "self.all(job, has(job.per) || has(job.perLabel))",
                "message": "each cron job must say where it runs: per: Fleet for one cluster, per: Cluster for all, or perLabel"
            }
        ]
    ))]
    pub cron_jobs: Option<Vec<CronJob>>,

    /// Jobs that run once for each new revision, such as a migration or a smoke test. They take from the app what a
    /// worker does.
    pub hooks: Option<Hooks>,

    /// Any other namespaced objects, as they would be applied. Secrets, Jobs and Pods are refused.
    #[schemars(length(max = 100))]
    pub objects: Option<Vec<RawObject>>,

    /// Secrets beside the WebApp, labelled flotilla.dev/deliver=true, to deliver under their own names for objects to use.
    #[schemars(length(max = 64), inner(length(max = 253), regex(pattern = patterns::DNS_SUBDOMAIN)))]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub secrets: Option<Vec<String>>,

    /// Changes to the children, applied last, for fields that have no name here.
    #[schemars(length(max = 64))]
    pub patches: Option<Vec<ChildPatch>>,

    /// Changes for some clusters. Every one that matches applies, in order: maps merge, env, workers, cronJobs and
    /// objects merge by name, patches add up, and other lists replace.
    #[schemars(length(max = 256))]
    pub overrides: Option<Vec<Override>>,

    /// Take over objects of the same name that are not Flotilla's. Without this they are a conflict.
    pub adopt: Option<bool>,

    /// The clusters to run on. When absent: a FleetPolicy's default, or else those labelled flotilla.dev/default=true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,

    /// DNS records that follow the clusters where the app serves, published through external-dns.
    pub dns: Option<Dns>,
    /// How a new revision reaches the clusters. When absent: all at once, with a rollback if one fails.
    pub rollout: Option<Rollout>,
    /// Other apps of this namespace. On a cluster that has both, a new revision of this app waits until the other's
    /// newest is Ready there.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub depends_on: Option<Vec<Dependency>>,

    /// Clusters on which updates, repairs and removal wait. Their status is still reported.
    #[schemars(length(max = 5000), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["cluster"]))]
    pub holds: Option<Vec<Hold>>,

    /// What deleting the WebApp does to its children. Delete when absent. Keep leaves them running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
}

impl WebAppSpec {
    /// Returns a short hash of the placement, without what policies add to it.
    pub fn placement_hash(&self) -> String {
        flotilla_proto::Digest::of(crate::without_nulls(serde_json::json!(self.placement)).to_string())
            .short(8)
    }

    pub const DEFAULT_CONTAINER_NAME: &str = "app";

    /// Returns the name of the main container.
    pub fn container_name(&self) -> &str {
        self.container_name.as_deref().unwrap_or(Self::DEFAULT_CONTAINER_NAME)
    }

    /// Returns `autoscaling` if it is enabled. An override may change that for some clusters.
    pub fn enabled_autoscaling(&self) -> Option<&Autoscaling> {
        self.autoscaling.as_ref().filter(|autoscaling| autoscaling.enabled == Some(true))
    }

    pub fn ports_or_default(&self) -> Vec<Port> {
        let http = || Port {
            name: Some("http".into()),
            container_port: 8080,
            protocol: Protocol::Tcp,
            app_protocol: None,
        };
        self.ports.clone().unwrap_or_else(|| vec![http()])
    }
}

/// Removes null fields recursively, because Kubernetes treats them as absent.
pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => fields
            .into_iter()
            .filter(|(_, field)| !field.is_null())
            .map(|(key, field)| (key, without_nulls(field)))
            .collect(),
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Keep,
}
