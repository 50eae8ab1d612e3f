//! Which clusters an app asks for, and how its replicas are divided between them.

use flotilla_proto::ClusterName;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    IntOrPercent, Selector, blocks::StringMap, duration::HumanDuration, patterns, selector::selects_cluster,
    taint::Toleration,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "[has(self.all), has(self.clusters), has(self.selector)].exists_one(given, given)",
        "message": "give exactly one of all, clusters and selector"
    },
    {
        "rule": "!has(self.spreadBy) || has(self.count)",
        "message": "spreadBy needs count; without it the app is on every matching cluster already"
    },
    {
        "rule": "!has(self.failover) || has(self.count) || has(self.split)",
        "message": "failover needs count or split; without them the app has nowhere else to go"
    },
    {
        "rule": "!self.?prefer.hasValue() || has(self.count) || has(self.split)",
        "message": "prefer needs count or split; without them the app is on every matching cluster already"
    }
]))]
pub struct Placement {
    /// Every cluster that has joined.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self",
        "message": "must be true; to choose some clusters, give clusters or selector instead"
    }]))]
    pub all: Option<bool>,

    /// These clusters, by name. Without count, the app is not Ready while one of them cannot take it.
    #[schemars(
        with = "Option<Vec<String>>",
        length(min = 1, max = 5000),
        inner(length(max = 63), regex(pattern = patterns::DNS_LABEL))
    )]
    pub clusters: Option<Vec<ClusterName>>,

    /// Every cluster that has joined and whose MemberCluster has these labels.
    pub selector: Option<Selector>,

    /// Pick this many of the matching clusters, and stay on them. When too few qualify, the app runs on those.
    #[schemars(range(min = 1, max = 5000))]
    pub count: Option<u32>,

    /// Label keys. The picked clusters are spread evenly over the first key's values, and within each over
    /// the next key's.
    #[schemars(length(min = 1, max = 4), inner(length(max = 317), regex(pattern = patterns::LABEL_KEY)))]
    pub spread_by: Option<Vec<String>>,

    /// Tiers of clusters, best first. A cluster is in the first that matches it, and the rest go last. A later tier takes
    /// only what the earlier ones cannot, and gives it back unless failover.failback is Manual.
    #[schemars(length(min = 1, max = 8))]
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub prefer: Option<Vec<Tier>>,

    /// The clusters' taints that the app tolerates.
    #[schemars(length(max = 32))]
    pub tolerations: Option<Vec<Toleration>>,

    /// Divide a total over the clusters, rather than run spec.replicas on each.
    pub split: Option<Split>,

    /// Move the app off a cluster that stays unreachable. Off when absent.
    pub failover: Option<Failover>,

    /// True lets failover, drain, spill and rebalance move an app that has a PersistentVolumeClaim or a StatefulSet. Its
    /// data does not move with it.
    pub move_without_data: Option<bool>,

    /// How many clusters may lose the app within 10 minutes before all such removals wait for approval. When
    /// absent: 33% and at least 2, but none for an edit that adds a name or a label that no member has. Drain,
    /// failover and rebalance do not count.
    pub max_removals: Option<IntOrPercent>,

    /// How many clusters may be unreachable while the app counts as Ready. 0 when absent.
    pub max_unreachable: Option<IntOrPercent>,
}

impl Placement {
    /// Returns the index of a cluster's tier in `prefer`, or the number of tiers if it is in none.
    pub fn tier_of(&self, cluster: &ClusterName, labels: &StringMap) -> usize {
        let tiers = self.prefer.as_deref().unwrap_or_default();
        let matches = |tier: &Tier| selects_cluster(&tier.clusters, &tier.selector, cluster, labels);
        tiers.iter().position(matches).unwrap_or(tiers.len())
    }

    /// Returns whether the app moves back by itself, to a cluster that it failed over from or to an earlier tier.
    pub fn fails_back(&self) -> bool {
        let failback = self.failover.as_ref().and_then(|failover| failover.failback);
        failback.map_or(self.prefer.is_some(), |failback| failback == Failback::Automatic)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.clusters) != has(self.selector)",
    "message": "give exactly one of clusters and selector"
}]))]
pub struct Tier {
    /// The clusters of this tier, by name.
    #[schemars(with = "Option<Vec<String>>", length(min = 1, max = 5000), inner(length(max = 63), regex(pattern = patterns::DNS_LABEL)))]
    pub clusters: Option<Vec<ClusterName>>,
    /// The clusters of this tier, by label.
    pub selector: Option<Selector>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!self.?weighBy.hasValue() || !has(self.weights)",
    "message": "give either weights or weighBy"
}]))]
pub struct Split {
    /// The replicas on all clusters together. While autoscaling is enabled, its bounds are divided instead.
    #[schemars(range(min = 0, max = i32::MAX))]
    pub total_replicas: i32,

    /// A cluster has the first weight that matches it, or else 1.
    #[schemars(length(max = 64))]
    pub weights: Option<Vec<Weight>>,

    /// Weigh each cluster by what its nodes offer to pods, in place of weights. A change of size counts once it has been
    /// at least a fifth for 10 minutes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weigh_by: Option<WeighBy>,

    /// Replicas that a cluster cannot schedule for this long move to the others. Off when absent, or 2m with prefer.
    pub spill_after: Option<HumanDuration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum WeighBy {
    #[serde(rename = "AllocatableCPU")]
    AllocatableCpu,
    AllocatableMemory,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.clusters) != has(self.selector)",
    "message": "give exactly one of clusters and selector"
}]))]
pub struct Weight {
    /// The clusters that have this weight, by name.
    #[schemars(with = "Option<Vec<String>>", length(min = 1, max = 5000), inner(length(max = 63), regex(pattern = patterns::DNS_LABEL)))]
    pub clusters: Option<Vec<ClusterName>>,
    /// The clusters that have this weight, by label.
    pub selector: Option<Selector>,
    /// Shares are in proportion to this. A cluster that weighs 0 is not used.
    #[schemars(range(min = 0, max = 1_000_000))]
    pub weight: u32,
}

impl Split {
    pub fn weight_of(&self, cluster: &ClusterName, labels: &StringMap) -> u32 {
        let matches = |entry: &&Weight| selects_cluster(&entry.clusters, &entry.selector, cluster, labels);
        self.weights.iter().flatten().find(matches).map_or(1, |entry| entry.weight)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Failover {
    /// How long a cluster must have been Unreachable.
    pub after: HumanDuration,
    /// Manual: the app stays where it went until `flotilla rebalance`. Automatic moves it back once the cluster's
    /// connection has been stable. When absent: Manual, or Automatic with prefer.
    pub failback: Option<Failback>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Failback {
    Manual,
    Automatic,
}
