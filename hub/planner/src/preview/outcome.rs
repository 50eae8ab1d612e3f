//! What a preview reports.

use std::collections::BTreeMap;

use flotilla_crds::{CronJobRow, PolicyField, RolloutStatus, Usage};
use flotilla_proto::{ChildSet, ClusterName};
use serde_json::Value;

use crate::{
    model::Share,
    rollout::{ClusterWait, StagePlan},
};

/// What one cluster runs, or is to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterPreview {
    pub share: Share,
    /// Delivered Secrets appear without their values.
    pub children: Result<ChildSet, String>,
}

/// What the hub would decide next, and where the app would end up.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Preview {
    /// The spec's revision.
    pub revision: i64,
    /// Whether that revision was stable before, and so skips approvals, soaks and windows.
    pub is_return: bool,
    /// What each cluster runs once the rollout and any move have finished.
    pub clusters: BTreeMap<ClusterName, ClusterPreview>,
    /// Why each cluster of the fleet was or was not chosen.
    pub reasons: BTreeMap<ClusterName, String>,
    /// The clusters whose removal would wait for approval.
    pub held_removals: Vec<ClusterName>,
    /// The clusters that the app should leave but cannot, and why.
    pub stuck: BTreeMap<ClusterName, &'static str>,
    pub stages: Vec<StagePlan>,
    /// The `status.rollout` that the hub would write next.
    pub rollout: Option<RolloutStatus>,
    /// What each cluster that would not get the revision at once would wait for.
    pub waits: BTreeMap<ClusterName, ClusterWait>,
    /// Where each cron job with `per: Fleet` or `perLabel` runs once the rollout and any move have finished.
    pub cron_jobs: Vec<CronJobRow>,
    /// The clusters that cannot take the revision and so keep what they run, each with the cause and the fix.
    pub unable: BTreeMap<ClusterName, String>,
    pub warnings: Vec<String>,
    /// The Jobs of the revision's hooks under their base names, in order, for each cluster that has some.
    pub hook_jobs: BTreeMap<ClusterName, Vec<Value>>,
    /// The fields of the effective spec that come from a policy.
    pub from_policies: Vec<PolicyField>,
    /// What the app would count for, if a quota applies.
    pub usage: Option<Usage>,
    /// Why a quota would hold back its clusters, its replicas or its revision.
    pub over_quota: Option<String>,
    /// The freeze that is in force on each of the app's clusters, whether or not a revision waits for it.
    pub freezes: BTreeMap<ClusterName, ClusterWait>,
}
