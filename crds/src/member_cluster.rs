//! The MemberCluster: one cluster of the fleet, as the hub knows it.

use flotilla_proto::Digest;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Selector, Taint, Window, patterns};

/// The cluster's identity, and which apps it accepts.
#[derive(CustomResource, Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "flotilla.dev",
    version = "v1alpha1",
    kind = "MemberCluster",
    doc = "A cluster of the fleet. Placements select it by its labels. Deleting it leaves its apps running.",
    shortname = "fmc",
    category = "flotilla",
    status = "MemberClusterStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name": "Joined", "type": "string",
        "jsonPath": ".status.conditions[?(@.type==\"Joined\")].status"}"#,
    printcolumn = r#"{"name": "Ready", "type": "string",
        "jsonPath": ".status.conditions[?(@.type==\"Ready\")].status"}"#,
    printcolumn = r#"{"name": "Scheduling", "type": "string", "jsonPath": ".spec.scheduling"}"#,
    printcolumn = r#"{"name": "Apps", "type": "integer", "jsonPath": ".status.apps"}"#,
    printcolumn = r#"{"name": "Kubernetes", "type": "string", "jsonPath": ".status.kubernetesVersion"}"#,
    printcolumn = r#"{"name": "Agent", "type": "string", "jsonPath": ".status.agentVersion"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1,
        "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(oldSelf.identity) || has(self.identity)",
    "fieldPath": ".identity",
    "message": "cannot be removed; to let another cluster take this name, run `flotilla cluster invite --replace`"
}]))]
pub struct MemberClusterSpec {
    /// While false, the agent cannot connect and no app is placed here. The apps that it has keep running. A
    /// cluster that joins with an open token starts as false, unless preApproved is true.
    #[serde(default = "approved_by_default")]
    pub approved: bool,

    /// The first cluster to join under this name with an open token needs no approval.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pre_approved: bool,

    /// Open takes new apps. Cordoned keeps those that it has. Draining also moves away those that can move.
    #[serde(default)]
    pub scheduling: Scheduling,

    /// While Draining, also take off the apps that have nowhere else to go, if they are Ready on another cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub drain_all_apps: bool,

    /// Taints keep away the apps that do not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub taints: Vec<Taint>,

    /// The hub's namespaces whose WebApps may run here. All when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Namespaces>,

    /// New revisions start here only within one of these. Scaling, new apps and rollbacks do not wait.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 32))]
    pub update_windows: Vec<Window>,

    /// The IP addresses or the host name to publish for every app here that has dns, whatever the agent reports.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(max = 253), regex(pattern = patterns::ADDRESS)))]
    pub addresses: Vec<String>,
    /// Written by the hub when the cluster joins. It is in the spec so that backups keep it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
}

fn approved_by_default() -> bool {
    true
}

impl MemberClusterSpec {
    /// Returns whether the cluster is draining, even of the apps that have nowhere else to go.
    pub fn drains_all_apps(&self) -> bool {
        self.drain_all_apps && self.scheduling == Scheduling::Draining
    }

    /// Returns whether `namespaces` admits a namespace of the hub's cluster.
    ///
    /// Returns `None` if that depends on labels that are not known.
    pub fn admits(&self, namespace: &str, labels: Option<&crate::blocks::StringMap>) -> Option<bool> {
        self.namespaces.as_ref().map_or(Some(true), |namespaces| namespaces.include(namespace, labels))
    }
}

impl Default for MemberClusterSpec {
    fn default() -> Self {
        Self {
            approved: approved_by_default(),
            pre_approved: false,
            scheduling: Scheduling::Open,
            drain_all_apps: false,
            taints: Vec::new(),
            namespaces: None,
            update_windows: Vec::new(),
            addresses: Vec::new(),
            identity: None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Scheduling {
    #[default]
    Open,
    Cordoned,
    Draining,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.names) || has(self.selector)",
    "message": "needs names or selector; names: [] stands for no namespace"
}]))]
pub struct Namespaces {
    /// Namespaces by name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 5000), inner(length(max = 63), regex(pattern = patterns::DNS_LABEL)))]
    pub names: Option<Vec<String>>,

    /// Further namespaces, by their labels on the hub.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
}

impl Namespaces {
    /// Returns `None` if the answer depends on labels that are not known. Assuming no labels would satisfy `NotIn`.
    pub(crate) fn include(&self, namespace: &str, labels: Option<&crate::blocks::StringMap>) -> Option<bool> {
        if self.names.iter().flatten().any(|name| name == namespace) {
            return Some(true);
        }
        match self.selector.as_ref().filter(|selector| !selector.is_empty()) {
            Some(selector) => labels.map(|labels| selector.matches(labels)),
            None => Some(false),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Identity {
    /// The SHA-256 of the agent's public identity key.
    #[schemars(with = "String", regex(pattern = "^[0-9a-f]{64}$"))]
    pub key: Digest,

    /// The UID of the member's kube-system namespace.
    #[schemars(length(max = 64))]
    pub cluster_uid: String,
}

impl Identity {
    /// Returns a hash of both fields, by which certificates and invitations refer to this identity.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(format!("{}/{}", self.key, self.cluster_uid))
    }
}

/// What the agent last reported about the cluster.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MemberClusterStatus {
    /// The generation that this status describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,

    /// Joined: an agent has enrolled. Ready: it is connected, and reaches its API server.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// The agent's version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent_version: Option<String>,

    /// What the agent can do. An app that needs more keeps its old revision here.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub capabilities: Vec<String>,

    /// How far the agent's clock is ahead of the hub's. Given only past 30 seconds either way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub clock_skew_seconds: Option<i64>,

    /// True while the agent reaches the hub only by an address that the hub no longer advertises.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub by_former_address: bool,

    /// Agents that run on the cluster besides the connected one. They write nothing, and should be stopped.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_agents: Vec<String>,

    /// The API server's version.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kubernetes_version: Option<String>,

    /// How many nodes the cluster has. Read every five minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nodes: Option<i64>,

    /// The total resources that its nodes offer to pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allocatable: Option<Allocatable>,

    /// The size that weighBy uses. Given only while it differs from allocatable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settled_allocatable: Option<SettledAllocatable>,

    /// How many apps the agent runs, orphans included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub apps: Option<i64>,

    /// Apps that run here though no WebApp asks for that: the first 1000. They keep running, unless a hold only
    /// puts off their deletion.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub orphans: Vec<Orphan>,

    /// When the cluster was last known to be healthy. Given only while it is unreachable.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_seen: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Allocatable {
    /// CPU, as a quantity.
    pub cpu: String,
    /// Memory, as a quantity.
    pub memory: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SettledAllocatable {
    /// CPU, as a quantity.
    pub cpu: String,
    /// Memory, as a quantity.
    pub memory: String,
    /// When a change of a fifth or more will be taken over, if it lasts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes_at: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Orphan {
    /// The app, as namespace/name.
    pub app: String,
    /// Identifies this copy in the annotation flotilla.dev/delete-orphans.
    pub id: String,
    /// The main container's image.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// Given if the app was deleted, and a hold keeps this copy running until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub held_until: Option<Time>,
    /// The hold is an annotation on the member's Deployment, which the hub cannot lift.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub held_on_member: bool,
}
