//! LogRequest and ExecRequest: short-lived objects by which a user asks to look inside an app's clusters.
//!
//! Creating one is what the hub's RBAC allows and its audit log records. It holds only the hash of a secret. Whoever
//! presents that secret to the hub within a minute gets one session, and the hub deletes the object.

use std::time::Duration;

use flotilla_proto::{ClusterName, Digest};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Selector, patterns};

/// How long after its creation a request can be used.
pub const ACCESS_REQUEST_LIFETIME: Duration = Duration::from_secs(60);

/// Asks for the pods, Events and logs of a WebApp in the same namespace.
#[derive(CustomResource, Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "flotilla.dev",
    version = "v1alpha1",
    kind = "LogRequest",
    doc = "A request to read a WebApp's pods, Events and logs. The flotilla command creates it, and the hub deletes it once it is used, or after a minute.",
    namespaced,
    printcolumn = r#"{"name": "App", "type": "string", "jsonPath": ".spec.app"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct LogRequestSpec {
    /// The name of a WebApp in this namespace.
    #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub app: String,
    /// The SHA-256 of the one-time secret, in hexadecimal.
    #[schemars(with = "String", length(max = 64), regex(pattern = "^[0-9a-f]{64}$"))]
    pub secret_hash: Digest,
    /// Only these of the app's clusters.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>", length(max = 100), inner(length(max = 63), regex(pattern = patterns::DNS_LABEL)))]
    pub clusters: Vec<ClusterName>,
    /// Only those of the app's clusters that have these labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
}

/// Asks to run one command in a pod of a WebApp in the same namespace, or to forward some of its ports.
#[derive(CustomResource, Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "flotilla.dev",
    version = "v1alpha1",
    kind = "ExecRequest",
    doc = "A request to run a command in a WebApp's pod, or to forward its ports. The flotilla command creates it, and the hub deletes it once it is used, or after a minute.",
    namespaced,
    printcolumn = r#"{"name": "App", "type": "string", "jsonPath": ".spec.app"}"#,
    printcolumn = r#"{"name": "Cluster", "type": "string", "jsonPath": ".spec.cluster"}"#,
    printcolumn = r#"{"name": "User", "type": "string", "jsonPath": ".spec.user"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.command) != has(self.ports)",
    "message": "give exactly one of command and ports"
}]))]
pub struct ExecRequestSpec {
    /// The name of a WebApp in this namespace.
    #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub app: String,
    /// The SHA-256 of the one-time secret, in hexadecimal.
    #[schemars(with = "String", length(max = 64), regex(pattern = "^[0-9a-f]{64}$"))]
    pub secret_hash: Digest,
    /// Who asks, for the Event on the WebApp. The hub's chart refuses any name but the creator's.
    #[schemars(length(min = 1, max = 512))]
    pub user: String,
    /// One of the app's clusters.
    #[schemars(with = "String", length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub cluster: ClusterName,
    /// One of the app's pods. Any of them when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = patterns::DNS_SUBDOMAIN))]
    pub pod: Option<String>,
    /// The command to run once, with its arguments.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 256), inner(length(max = 8192)))]
    pub command: Vec<String>,
    /// The pod's ports to connect to, any number of times.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 16), inner(range(min = 1, max = 65535)))]
    pub ports: Vec<u16>,
}
