//! The DNS records that follow an app's clusters: their settings, their status, and what the hub remembers of them.

use std::{collections::BTreeMap, time::Duration};

use flotilla_proto::ClusterName;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{duration::HumanDuration, patterns};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Dns {
    /// The names to publish, such as shop.example.com or *.shop.example.com.
    #[schemars(length(min = 1, max = 16), inner(length(max = 253), regex(pattern = patterns::HOST_OR_WILDCARD)))]
    #[schemars(extend("x-kubernetes-list-type" = "set"))]
    pub hosts: Vec<String>,
    /// How long a resolver may keep an answer. 30s when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ttl: Option<HumanDuration>,
    /// Even when absent: one record with every serving address. Weighted: one record for each cluster, weighted by its
    /// ready replicas, which needs Route 53.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub routing: Option<Routing>,
    /// The time from withdrawing a cluster's addresses until its copy may be removed. It must cover external-dns's
    /// interval and the TTL. 2m when absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drain_delay: Option<HumanDuration>,
    /// Passed to external-dns with each record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub provider_specific: Vec<ProviderProperty>,
}

impl Dns {
    pub fn ttl(&self) -> HumanDuration {
        self.ttl.unwrap_or(HumanDuration(Duration::from_secs(30)))
    }

    pub fn drain_delay(&self) -> HumanDuration {
        self.drain_delay.unwrap_or(HumanDuration(Duration::from_secs(120)))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Routing {
    Even,
    Weighted,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ProviderProperty {
    /// The property's name, such as aws/evaluate-target-health.
    #[schemars(length(min = 1, max = 128))]
    pub name: String,
    /// Its value.
    #[schemars(length(max = 128))]
    pub value: String,
}

/// What the hub has asked external-dns to publish. That does not prove that a DNS server has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DnsStatus {
    /// The hosts that have records.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// The clusters that the records lead to: at most 32.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub published: Vec<PublishedCluster>,
    /// The clusters that have left the records, and that clients may still reach.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withdrawing: Vec<Withdrawal>,
    /// The clusters that serve and are not in the records, by cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub left_out: Vec<LeftOut>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PublishedCluster {
    /// The MemberCluster's name.
    #[schemars(with = "String")]
    pub cluster: ClusterName,
    /// Its IP addresses, or one host name.
    pub addresses: Vec<String>,
    /// With routing: Weighted, its ready replicas.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<i32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Withdrawal {
    /// Their names.
    #[schemars(with = "Vec<String>")]
    pub clusters: Vec<ClusterName>,
    /// When their copies may be removed. Absent until the DNSEndpoint has been written without them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    /// The cause in one word.
    pub reason: String,
    /// The cause in a sentence, which names the first few clusters.
    pub message: String,
    /// How many clusters it applies to.
    pub clusters: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DnsMemory {
    /// Those of the last valid spec that had any.
    pub settings: Dns,
    /// Since when the app has asked for each host that it is allowed. The oldest claim to a host holds it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub claims: BTreeMap<String, Timestamp>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub published: Vec<PublishedCluster>,
    /// The withdrawn clusters, grouped by when the DNSEndpoint was first seen without them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub withdrawn: Vec<(Option<Timestamp>, Vec<ClusterName>)>,
}
