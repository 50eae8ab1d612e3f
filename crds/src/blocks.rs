//! The sections of a WebApp's spec that each configure one kind of child.
//!
//! Every field is optional, because an override gives only what it changes. Where a field such as `enabled`
//! must be set in the spec itself, a validation rule on `WebAppSpec` requires it.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{
        apps::v1::DeploymentStrategy,
        autoscaling::v2::{HorizontalPodAutoscalerBehavior, MetricSpec},
    },
    apimachinery::pkg::util::intstr::IntOrString,
};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Protocol, patterns};

#[doc(hidden)]
pub use crate::compat::blocks::*;

pub type StringMap = BTreeMap<String, String>;

/// An object that is passed on unchanged, unknown fields included, for the member's API server to validate.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RawObject(pub Map<String, Value>);

impl JsonSchema for RawObject {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "Opaque".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Deployment {
    /// Labels for the Deployment alone.
    pub labels: Option<StringMap>,
    /// Annotations for the Deployment alone.
    pub annotations: Option<StringMap>,
    /// How pods are replaced. When absent: a rolling update with 25% surge and none unavailable.
    pub strategy: Option<DeploymentStrategy>,
    /// How long a pod must be ready before it counts as available.
    #[schemars(range(min = 0, max = 86_400))]
    pub min_ready_seconds: Option<i32>,
    /// How long a rollout may make no progress before the member reports that. 600 when absent.
    #[schemars(range(min = 1, max = i32::MAX))]
    pub progress_deadline_seconds: Option<i32>,

    /// How many old ReplicaSets the member keeps. 10 when absent.
    #[schemars(range(min = 0, max = i32::MAX))]
    pub revision_history_limit: Option<i32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServiceAccount {
    /// Whether to make the account. If false, the named one is expected on the member.
    pub create: Option<bool>,
    /// The account that the pods run as. With create, the app's name when absent.
    #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub name: Option<String>,
    /// Annotations for the account, such as a cloud role.
    pub annotations: Option<StringMap>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Service {
    /// False leaves the Service out.
    pub enabled: Option<bool>,
    /// The Service's name. For the main Service, the app's name when absent.
    #[schemars(length(max = 63), regex(pattern = "^[a-z]([-a-z0-9]*[a-z0-9])?$"))]
    pub name: Option<String>,
    /// ClusterIP, NodePort or LoadBalancer. ClusterIP when absent.
    pub r#type: Option<ServiceType>,
    /// Labels for the Service alone.
    pub labels: Option<StringMap>,
    /// Annotations for the Service alone.
    pub annotations: Option<StringMap>,
    /// When absent: every port of the app, with the same number.
    #[schemars(length(max = 64))]
    pub ports: Option<Vec<ServicePort>>,
    /// True gives no cluster IP. Kubernetes cannot change this on a Service that exists.
    pub headless: Option<bool>,
    /// The pods to route to. When absent: the app's pods.
    pub selector: Option<StringMap>,
    /// Cluster or Local.
    #[schemars(regex(pattern = "^(Cluster|Local)$"))]
    pub external_traffic_policy: Option<String>,
    /// None or ClientIP.
    #[schemars(regex(pattern = "^(None|ClientIP)$"))]
    pub session_affinity: Option<String>,
    /// The load balancer implementation to use.
    pub load_balancer_class: Option<String>,
    /// The address to ask the load balancer for.
    #[serde(rename = "loadBalancerIP")]
    pub load_balancer_ip: Option<String>,
    /// The client ranges that the load balancer admits.
    pub load_balancer_source_ranges: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ServiceType {
    #[default]
    #[serde(rename = "ClusterIP")]
    ClusterIp,
    NodePort,
    LoadBalancer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ServicePort {
    /// The port's name. When absent, one is made from its protocol and number.
    #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub name: Option<String>,
    /// The Service's port.
    #[schemars(range(min = 1, max = 65535))]
    pub port: i32,
    /// The pods' port, by name or number. When absent: the app's port of the same name, or else of the same number.
    pub target_port: Option<IntOrString>,
    /// With NodePort or LoadBalancer. When absent, the member picks one and keeps it.
    #[schemars(range(min = 1, max = 65535))]
    pub node_port: Option<i32>,
    /// TCP, UDP or SCTP. When absent: that of the app's port that it names, or else TCP.
    pub protocol: Option<Protocol>,
    /// Such as http or kubernetes.io/h2c. When absent: that of the app's port that it names.
    pub app_protocol: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Ingress {
    /// Whether to make the Ingress.
    pub enabled: Option<bool>,
    /// The IngressClass. The member's default when absent.
    pub class_name: Option<String>,
    /// The host names. Any host when absent.
    pub hosts: Option<Vec<String>>,
    /// Annotations for the Ingress.
    pub annotations: Option<StringMap>,
    /// The paths on each host, all routed to the main Service. When absent: everything, to its first port.
    pub paths: Option<Vec<IngressPath>>,
    /// Certificates, by host.
    pub tls: Option<Vec<IngressTls>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct IngressPath {
    /// The URL path. / when absent.
    #[schemars(regex(pattern = "^/"))]
    pub path: Option<String>,
    /// Prefix, Exact or ImplementationSpecific. Prefix when absent.
    #[schemars(regex(pattern = "^(Prefix|Exact|ImplementationSpecific)$"))]
    pub path_type: Option<String>,
    /// The main Service's port, by name or number. Its first when absent.
    pub port: Option<IntOrString>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct IngressTls {
    /// The hosts that the certificate is for. Those of the Ingress when absent or empty.
    pub hosts: Option<Vec<String>>,
    /// The Secret with the certificate.
    pub secret_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HttpRoute {
    /// Whether to make the HTTPRoute. The member needs the Gateway API's CRDs.
    pub enabled: Option<bool>,
    /// The Gateways to attach to, as in an HTTPRoute.
    pub parent_refs: Option<Vec<RawObject>>,
    /// The host names.
    pub hostnames: Option<Vec<String>>,
    /// The rules, all routed to the main Service. When absent: everything, to its first port.
    pub rules: Option<Vec<HttpRouteRule>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HttpRouteRule {
    /// As in an HTTPRoute.
    pub matches: Option<Vec<RawObject>>,
    /// As in an HTTPRoute. A rule with a RequestRedirect filter gets no backend.
    pub filters: Option<Vec<RawObject>>,
    /// The main Service's port, by name or number. Its first when absent.
    pub port: Option<IntOrString>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Autoscaling {
    /// Whether to make a HorizontalPodAutoscaler on each cluster. It then owns the replica count.
    pub enabled: Option<bool>,
    /// The fewest replicas. 1 when absent.
    #[schemars(range(min = 1, max = i32::MAX))]
    pub min_replicas: Option<i32>,
    /// The most replicas. Required when enabled.
    #[schemars(range(min = 1, max = i32::MAX))]
    pub max_replicas: Option<i32>,
    /// With placement.split, how maxReplicas is divided. Fixed when absent: by the weights. Demand: starting from the
    /// weights, the hub lends unused headroom to the clusters whose autoscaler is at its bound.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub share: Option<AutoscalingShare>,
    /// As in a HorizontalPodAutoscaler. When absent: 80% of the CPU request.
    pub metrics: Option<Vec<MetricSpec>>,
    /// As in a HorizontalPodAutoscaler.
    pub behavior: Option<HorizontalPodAutoscalerBehavior>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum AutoscalingShare {
    Fixed,
    Demand,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.maxUnavailable) != has(self.minAvailable)",
    "message": "give exactly one of maxUnavailable and minAvailable"
}]))]
pub struct DisruptionBudget {
    /// A number or a percentage of the pods on one cluster.
    pub max_unavailable: Option<IntOrString>,
    /// A number or a percentage of the pods on one cluster.
    pub min_available: Option<IntOrString>,
}
