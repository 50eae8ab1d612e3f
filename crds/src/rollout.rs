//! How a new revision is rolled out to an app's clusters, and the status of that rollout.

use flotilla_proto::ClusterName;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    Check, CheckRow, HookRow, IntOrPercent, Selector, blocks::StringMap, duration::HumanDuration, patterns,
    selector::selects_cluster,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Rollout {
    /// A cluster is in the first stage that selects it. The remaining clusters go last, in a stage named
    /// rest.
    #[schemars(length(max = 32), extend("x-kubernetes-validations" = [{
        "rule": "self.all(a, a.name != 'rest' && self.exists_one(b, b.name == a.name))",
        "message": "each stage needs a name of its own, other than rest"
    }]))]
    pub stages: Option<Vec<Stage>>,

    /// How many clusters may be updating at a time, and never fewer than 1. All when absent.
    pub max_concurrent: Option<IntOrPercent>,

    /// How long a cluster may take to become Ready, while it is reachable. When absent: 10m, or five times
    /// deployment.minReadySeconds if that is longer.
    pub deadline: Option<HumanDuration>,

    /// How many clusters may fail, or miss the deadline, before the rollout does. 0 when absent.
    pub max_failures: Option<IntOrPercent>,

    /// Rollback when absent: the updated clusters return to the stable revision. Halt leaves them as they are.
    pub on_failure: Option<OnFailure>,

    /// While true, no further cluster is updated. A failure still rolls back.
    pub paused: Option<bool>,

    /// Prometheus queries that are measured on each updated cluster. A stage passes only when they have, and through
    /// its soak.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub checks: Option<Vec<Check>>,

    /// True makes a new value in a delivered Secret a new revision, which goes through the stages and can be rolled
    /// back. When absent, a new value reaches every cluster at once.
    pub stage_secrets: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.clusters), has(self.selector), has(self.percent)].filter(given, given).size() <= 1",
    "message": "give at most one of clusters, selector and percent"
}]))]
pub struct Stage {
    /// The stage's name. With no clusters, selector or percent, it selects every remaining cluster.
    #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub name: String,
    /// Selects these clusters, by name.
    #[schemars(with = "Option<Vec<String>>", length(min = 1, max = 5000), inner(length(max = 63), regex(pattern = patterns::DNS_LABEL)))]
    pub clusters: Option<Vec<ClusterName>>,
    /// Selects the clusters that have these labels.
    pub selector: Option<Selector>,
    /// Selects this percentage of all the app's clusters, rounded up, from those that are left.
    #[schemars(range(min = 1, max = 100))]
    pub percent: Option<u8>,
    /// Overrides the rollout's maxConcurrent for this stage.
    pub max_concurrent: Option<IntOrPercent>,
    /// How long its clusters must stay healthy, without a break, before the next stage opens.
    pub soak: Option<HumanDuration>,
    /// Wait for `flotilla rollout promote` before it starts.
    pub approval: Option<bool>,
}

impl Stage {
    /// Returns whether the stage selects the cluster by name or by label.
    pub fn selects(&self, cluster: &ClusterName, labels: &StringMap) -> bool {
        selects_cluster(&self.clusters, &self.selector, cluster, labels)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    Rollback,
    Halt,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dependency {
    /// The name of a WebApp in the same namespace.
    #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hold {
    /// The MemberCluster's name.
    #[schemars(with = "String", length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub cluster: ClusterName,
    /// When the hold ends, such as 2027-01-05T12:00:00Z.
    pub until: Time,
    /// Shown in the status.
    #[schemars(length(max = 256))]
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// The revision that is being rolled out, or was.
    pub revision: i64,
    /// Progressing, Complete, RolledBack or Halted.
    pub phase: RolloutPhase,
    /// The stage that it is at, or failed at.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stage: Option<String>,
    /// What it waits for, while it is Progressing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_for: Option<Gate>,
    /// When the phase, the stage or waitingFor last changed.
    pub since: Time,
    /// When the wait will end, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// A summary of the rollout's state.
    pub message: String,
    /// Each stage in order. None once the rollout is Complete.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub stages: Vec<StageStatus>,
    /// Once the rollout is Complete, the stages that it went through, as they were at its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub completed_stages: Vec<StageStatus>,
    /// Clusters that were skipped, because they are unreachable, their agent is too old, or they have no Prometheus
    /// for the checks. They catch up later.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub skipped: Vec<ClusterName>,
    /// The revision's hooks in order, with one row for each state that a hook is in on some cluster.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<HookRow>,
    /// Each check, on the cluster where it is worst.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckRow>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum RolloutPhase {
    Progressing,
    Complete,
    RolledBack,
    Halted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
pub enum Gate {
    Clusters,
    Reachability,
    Soak,
    Approval,
    Resume,
    Window,
    Hold,
    Hook,
    Check,
    Freeze,
    Dependency,
    Policy,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct StageStatus {
    /// The stage's name.
    pub name: String,
    /// Whether the stage has completed.
    pub passed: bool,
    /// How many clusters it has.
    pub clusters: i32,
    /// How many of them are Ready with the new revision.
    pub ready: i32,
    /// How many are updating.
    pub updating: i32,
    /// How many have failed.
    pub failed: i32,
    /// How many are skipped.
    pub skipped: i32,
}
