//! The FleetPolicy: rules that a platform team sets once for the WebApps of some namespaces.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Namespaces, Placement, Quota, QuotaRow, Rollout, Selector, blocks::StringMap, patterns};

/// The rules, and the namespaces that they apply to.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "flotilla.dev",
    version = "v1alpha1",
    kind = "FleetPolicy",
    plural = "fleetpolicies",
    doc = "Defaults, enforced settings, freezes, quotas and notifications for the WebApps of some namespaces.",
    shortname = "fpol",
    category = "flotilla",
    status = "FleetPolicyStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name": "Apps", "type": "integer", "jsonPath": ".status.apps"}"#,
    printcolumn = r#"{"name": "Frozen until", "type": "string", "jsonPath": ".status.frozenUntil"}"#,
    printcolumn = r#"{"name": "Status", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].reason"}"#,
    printcolumn = r#"{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}"#,
    printcolumn = r#"{"name": "Message", "type": "string", "priority": 1, "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"}"#
)]
// A hub that ignored a later release's field would not enforce it, so it must find the spec unreadable.
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct FleetPolicySpec {
    /// The namespaces whose WebApps it applies to. All when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespaces: Option<Namespaces>,
    /// Values for the fields that an app leaves out. Of several policies that give a field, the first by name wins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub defaults: Option<PolicyDefaults>,
    /// Values that replace the app's. Of several policies that give a field, the first by name wins.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enforce: Option<Enforced>,
    /// Times during which no new revision starts on a cluster. Rollbacks, repairs, scaling and moves go on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub freezes: Vec<Freeze>,
    /// Limits for each namespace, summed over the fleet. They hold back growth, and remove nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub quota: Option<Quota>,
    /// The domains that these apps may publish hosts in. Those of several policies add up. When no policy gives any: all
    /// of the hub's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256), inner(length(max = 253), regex(pattern = patterns::DNS_SUBDOMAIN)))]
    pub dns_domains: Option<Vec<String>>,
    /// Where the hub announces what happens to these apps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["secretName"]))]
    pub notify: Vec<NotifyTarget>,
}

impl FleetPolicySpec {
    /// Returns `None` if the answer depends on labels that are not known.
    pub fn applies_to(&self, namespace: &str, labels: Option<&StringMap>) -> Option<bool> {
        self.namespaces.as_ref().map_or(Some(true), |namespaces| namespaces.include(namespace, labels))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PolicyDefaults {
    /// As in a WebApp, but all, clusters and selector may be left out. They apply only to an app with no placement.
    pub placement: Option<Placement>,
    /// As in a WebApp.
    pub rollout: Option<Rollout>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Enforced {
    /// As in a WebApp. Its checks are added to the app's, and replace any of the same name. With any, the app's own
    /// maxFailures is ignored.
    pub rollout: Option<Rollout>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self.from < self.until", "message": "until must be later than from"}]))]
pub struct Freeze {
    /// The freeze's name.
    #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub name: String,
    /// When it starts, such as 2027-12-20T00:00:00Z.
    pub from: Time,
    /// When it ends.
    pub until: Time,
    /// The clusters that it covers, by label. All when absent or empty.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
    /// Shown in the status of each app that waits for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct NotifyTarget {
    /// A Secret in the hub's namespace, whose key url holds the address to post to.
    #[schemars(length(max = 253), regex(pattern = patterns::DNS_SUBDOMAIN))]
    pub secret_name: String,
    /// Slack for an incoming webhook, Teams for a Workflows webhook, or CloudEvents for version 1.0 in JSON.
    pub format: NotifyFormat,
    /// The events to announce. All when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4), extend("x-kubernetes-list-type" = "set"))]
    pub events: Option<Vec<NotifyEvent>>,
}

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum NotifyFormat {
    Slack,
    Teams,
    CloudEvents,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum NotifyEvent {
    Stalled,
    RolledBack,
    ApprovalNeeded,
    Completed,
}

/// Whether the policy is in effect, and how much of its quota is used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetPolicyStatus {
    /// The generation that this status describes, and that the hub applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
    /// Ready is always listed. Overlapping and OverQuota are listed only while they are true, and Notifying only while
    /// it is false.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// How many WebApps it applies to.
    #[serde(default)]
    pub apps: i64,
    /// When the last of the freezes that are now in force ends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub frozen_until: Option<Time>,
    /// What each namespace uses of the quota, fullest first: the first 500.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub quota: Vec<QuotaRow>,
}

/// One field of an app's effective spec that comes from a policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PolicyField {
    /// Its path below spec, such as rollout.stages or rollout.checks[errors].
    pub path: String,
    /// The FleetPolicy's name.
    pub policy: String,
    /// Default: the app leaves the field out. Enforced: it holds whatever the app says.
    pub origin: FieldOrigin,
    /// The value as JSON, cut off after 512 bytes.
    pub value: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum FieldOrigin {
    Default,
    Enforced,
}
