//! The WebApp: what a user wants to run, and where.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::EnvVar;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Placement, WebAppStatus};

/// A web app, and the clusters that it runs on.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "flotilla.dev",
    version = "v1alpha1",
    kind = "WebApp",
    doc = "A web app that Flotilla runs on member clusters, as a Deployment, a Service and a ConfigMap.",
    namespaced,
    shortname = "wa",
    category = "flotilla",
    status = "WebAppStatus",
    derive = "PartialEq",
    scale(spec_replicas_path = ".spec.replicas", status_replicas_path = ".status.replicasPerCluster"),
    printcolumn = r#"{"name": "Image", "type": "string", "jsonPath": ".spec.image"}"#,
    printcolumn = r#"{"name": "Clusters", "type": "string", "jsonPath": ".status.columns.clusters"}"#,
    printcolumn = r#"{"name": "Replicas", "type": "string", "jsonPath": ".status.columns.replicas"}"#,
    printcolumn = r#"{"name": "Revision", "type": "integer", "jsonPath": ".status.revision"}"#,
    printcolumn = r#"{"name": "Status", "type": "string",
        "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1,
        "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
// A hub that ignored a later release's field would change the pods, so it must find the spec unreadable.
#[serde(rename_all = "camelCase", deny_unknown_fields)]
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

    /// The ports that the app listens on. The Service exposes each at its own number, and the first TCP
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

    /// The clusters to run on. When absent: those labelled flotilla.dev/default=true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placement: Option<Placement>,

    /// What deleting the WebApp does to its children. Delete when absent. Keep leaves them running.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deletion_policy: Option<DeletionPolicy>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Port {
    /// The port's name in the container and in the Service.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 15), extend("x-kubernetes-validations" = [{
        "rule": "self.matches('^[a-z0-9]+(-[a-z0-9]+)*$') && self.matches('[a-z]')",
        "message": "must be lower-case letters, digits and single inner hyphens, with at least one letter"
    }]))]
    pub name: Option<String>,

    /// The port's number.
    #[schemars(range(min = 1, max = 65535))]
    pub container_port: i32,

    /// TCP, UDP or SCTP. TCP when absent.
    #[serde(default, skip_serializing_if = "Protocol::is_tcp")]
    #[schemars(extend("default" = "TCP"))]
    pub protocol: Protocol,

    /// The Service port's appProtocol, such as http or kubernetes.io/h2c.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317), regex(pattern = crate::placement::LABEL_KEY))]
    pub app_protocol: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
#[strum(serialize_all = "lowercase")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
}

impl Protocol {
    pub fn is_tcp(&self) -> bool {
        *self == Self::Tcp
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DeletionPolicy {
    #[default]
    Delete,
    Keep,
}
