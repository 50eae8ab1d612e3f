//! What the planner remembers about an app, beyond the assignments that users see.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_proto::{
    Born, ClusterName, Contents, Digest, FormatVersion, HookReport, Slot, Stamp, StampHistory,
};
use jiff::Timestamp;
use schemars::{Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{DnsMemory, Hold, SecretPins, SkippedGate, Usage};

#[doc(hidden)]
pub use crate::compat::decision::*;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Decision {
    pub format: FormatVersion<1>,
    pub born: Born,
    pub stamp: Stamp,
    /// A copy with an earlier stamp is restamped, so that a delayed instruction no longer matches its slot.
    pub fence: Stamp,
    /// The stamps of the copies that this hub may replace or remove.
    pub history: StampHistory,
    /// The number and hash of each revision in use, so that a number can never refer to different content.
    pub revisions: Vec<RevisionRef>,
    /// The highest revision number so far.
    pub last_revision: i64,
    /// The hash of what all clusters are to run, so that a change of a label or a Secret is committed like any other.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Digest>,
    /// The short, keyed hash of each delivered Secret, so that its copies keep their names if it vanishes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub secrets: BTreeMap<String, String>,
    /// With `stageSecrets`, the values that the latest, the stable and each assigned revision has.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pins: Vec<SecretPins>,
    /// The value of `spec.adopt` when this decision was made.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopt: bool,
    /// Clusters that were added and have not yet been Ready. Each keeps one leaving copy in place.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub arriving: Vec<ClusterName>,
    /// The unknown copies that the id in `status.awaiting.accept` refers to.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unknown: BTreeMap<ClusterName, Slot>,
    /// What those copies run, where their agents have reported it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown_contents: Vec<UnknownContents>,
    /// Earlier placement choices that still affect where the app runs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub moves: PlacementMemory,
    #[serde(default, skip_serializing_if = "is_default")]
    pub removals: RemovalBudget,
    #[serde(default, skip_serializing_if = "is_default")]
    pub unmatched: UnmatchedTerms,
    /// The current rollout, and the outcomes of earlier ones.
    #[serde(default, skip_serializing_if = "is_default")]
    pub releases: RolloutHistory,
    /// The holds of the last valid spec, so that an invalid spec does not lift any.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holds: Vec<Hold>,
    /// Which clusters have the cron jobs that run on only some of them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cron_jobs: CronJobMemory,
    /// A hash of the placement while a policy has a part in it, so that a change of that part counts as an edit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_placement: Option<Digest>,
    /// The spec's `placement_hash` when it got its revision, so that `undo` can tell of a later edit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub placed_with: Option<String>,
    /// What the app counts for, while a quota applies to its namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub quota: Option<QuotaMemory>,
    /// Present while the app has `dns`, and until its last cluster has been withdrawn for long enough.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dns: Option<Box<DnsMemory>>,
}

/// How many digits of a pin make the hash that a delivered Secret is known by.
const SECRET_HASH_DIGITS: usize = 8;

impl Decision {
    /// Returns the short hash of each Secret that is delivered with a revision. With `stageSecrets`, revisions may differ.
    pub fn secret_hashes(&self, revision: Option<i64>) -> BTreeMap<String, String> {
        let hash = self.revisions.iter().find(|known| Some(known.number) == revision).map(|known| known.hash);
        let Some(pins) = self.pins.iter().find(|pins| Some(pins.revision) == hash) else {
            return self.secrets.clone();
        };
        pins.iter()
            .map(|(name, pin)| (name.clone(), pin.chars().take(SECRET_HASH_DIGITS).collect()))
            .collect()
    }
}

/// What a quota has let an app have. The app keeps that much when the quota is lowered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaMemory {
    /// This includes what a rollout under way has yet to take.
    pub usage: Usage,
    /// The most replicas that the main Deployments may have together, not counting the overlap of a move.
    pub max_replicas: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CronJobMemory {
    /// The clusters that are chosen to run these jobs.
    #[serde(skip_serializing_if = "is_default")]
    pub runners: Vec<JobsOnClusters>,
    /// The clusters that are not to run these jobs, and have not confirmed that they have stopped.
    #[serde(skip_serializing_if = "is_default")]
    pub stopping: Vec<JobsOnClusters>,
}

/// Clusters that have the same jobs. A cluster is listed once, however many jobs it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobsOnClusters {
    pub jobs: BTreeSet<String>,
    pub clusters: BTreeSet<ClusterName>,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// Clusters whose unknown copies run the same image and Secrets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnknownContents {
    pub clusters: Vec<ClusterName>,
    pub contents: Contents,
}

/// Why the app is where it is, rather than where a fresh placement would put it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PlacementMemory {
    /// The clusters that the app has failed over from.
    #[serde(skip_serializing_if = "is_default")]
    pub displaced: BTreeSet<ClusterName>,
    /// The clusters that replaced a displaced or an ousted one. They are the first to go if that one is used
    /// again.
    #[serde(skip_serializing_if = "is_default")]
    pub stand_ins: BTreeSet<ClusterName>,
    /// The clusters that the app has yet to leave because they are draining or no longer qualify. If that is
    /// undone first, the move is cancelled.
    #[serde(skip_serializing_if = "is_default")]
    pub ousted: BTreeSet<ClusterName>,
    /// Since when each cluster has had replicas that it cannot schedule.
    #[serde(skip_serializing_if = "is_default")]
    pub cramped: BTreeMap<ClusterName, Timestamp>,
    /// How many replicas each cluster can schedule, for the clusters whose replicas have spilled to others.
    #[serde(skip_serializing_if = "is_default")]
    pub room: BTreeMap<ClusterName, i32>,
    /// The value of `spreadBy` when clusters were last picked.
    #[serde(skip_serializing_if = "is_default")]
    pub spread_by: Vec<String>,
    /// The total number of replicas that was last split between the clusters.
    #[serde(skip_serializing_if = "is_default")]
    pub total: Option<i32>,
    /// The replicas that the autoscalers had chosen when a move began. This is the minimum until the move
    /// ends.
    #[serde(skip_serializing_if = "is_default")]
    pub floor: Option<i32>,
    /// The spec, or a revision that a cluster runs, has a PersistentVolumeClaim or a StatefulSet.
    #[serde(skip_serializing_if = "is_default")]
    pub has_data: bool,
    /// With `prefer`, the clusters that have been full, away or closed while a later tier was in use.
    #[serde(skip_serializing_if = "is_default")]
    pub passed_over: BTreeSet<ClusterName>,
    /// With `prefer`, the full clusters that are to be tried again.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: BTreeMap<ClusterName, Retry>,
    #[serde(skip_serializing_if = "is_default")]
    pub lending: LendingMemory,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Retry {
    /// How many tries have been started.
    pub tries: u32,
    /// When the next starts. `None` while one is under way.
    #[serde(skip_serializing_if = "is_default")]
    pub at: Option<Timestamp>,
}

/// With `share: Demand`, the changes of the autoscalers' upper bounds that are under way.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct LendingMemory {
    /// The clusters that have not confirmed a lower bound.
    #[serde(skip_serializing_if = "is_default")]
    pub lowering: BTreeMap<ClusterName, Lowering>,
    /// The bound that each of these clusters is to get, once the lenders have confirmed.
    #[serde(skip_serializing_if = "is_default")]
    pub promised: BTreeMap<ClusterName, i32>,
    /// Since when a borrower has had headroom that it could give back.
    #[serde(skip_serializing_if = "is_default")]
    pub idle_since: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lowering {
    /// The highest bound that may still be in force on the cluster.
    pub from: i32,
    pub since: Timestamp,
}

/// The recent removals that count against `maxRemovals`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RemovalBudget {
    /// How many clusters the app was on before these removals.
    pub of: usize,
    /// The time of each batch of removals, and how many clusters it removed.
    pub recent: Vec<(Timestamp, usize)>,
}

/// The names and labels in the placement that no member has. An edit that adds one may hold a typo.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct UnmatchedTerms {
    /// A short hash of each unmatched term that does not hold up removals.
    #[serde(skip_serializing_if = "is_default")]
    pub accepted: BTreeSet<String>,
    /// Whether removals wait for approval because of an unmatched term that is not in `accepted`.
    #[serde(skip_serializing_if = "is_default")]
    pub holds_removals: bool,
}

/// The state of the current rollout, and the outcomes of earlier ones.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutHistory {
    #[serde(skip_serializing_if = "is_default")]
    pub progress: Option<RolloutProgress>,
    /// The revisions that have been stable, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub were_stable: Vec<i64>,
    /// The revisions that have failed. None is rolled out again without a retry request.
    #[serde(skip_serializing_if = "is_default")]
    pub failed: Vec<FailedRevision>,
    /// What has happened at the hooks and checks of each revision that still matters.
    #[serde(skip_serializing_if = "is_default")]
    pub gates: Vec<GateMemory>,
    #[serde(skip_serializing_if = "is_default")]
    pub unfrozen: Option<Unfrozen>,
    /// The latest promotions, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub promotions: Vec<Promotion>,
}

/// A user's approval of one stage, or of a whole revision.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Promotion {
    pub revision: i64,
    /// `None` for a promotion in full.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stage: Option<String>,
    /// `None` if the request named no user.
    #[serde(default, skip_serializing_if = "is_default")]
    pub by: Option<String>,
    pub at: Timestamp,
    /// Why the revision was promoted in full.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reason: Option<String>,
}

/// Reads like "alice promoted revision 4 to the stage europe".
impl std::fmt::Display for Promotion {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} promoted revision {}", self.by.as_deref().unwrap_or("A user"), self.revision)?;
        match &self.stage {
            Some(stage) => write!(f, " to the stage {stage}"),
            None => write!(f, " in full: {}", self.reason.as_deref().unwrap_or_default()),
        }
    }
}

/// The revision that a user has let through the freezes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unfrozen {
    pub revision: i64,
    pub reason: String,
}

/// What has happened at one revision's hooks and checks. It outlasts a retry.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct GateMemory {
    pub revision: i64,
    /// How often a user has asked for a retry.
    #[serde(skip_serializing_if = "is_default")]
    pub retries: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub skipped: BTreeSet<SkippedGate>,
    #[serde(skip_serializing_if = "is_default")]
    pub runs: Vec<HookRun>,
    /// The clusters that the revision became stable without. They run its `before` hooks when they catch up.
    #[serde(skip_serializing_if = "is_default")]
    pub behind: BTreeSet<ClusterName>,
}

/// One run of a hook with `per: Fleet` or `perLabel`. It is stored before the cluster is told.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HookRun {
    pub hook: String,
    /// The value of the hook's `perLabel`, or empty.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: String,
    pub cluster: ClusterName,
    /// The hook's id and Job. The phase changes only when the run ends, so it is `NotStarted` while the Job runs too.
    pub report: HookReport,
}

/// The rollout of the spec's revision.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RolloutProgress {
    pub revision: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub started: Timestamp,
    /// The revision has been stable before, so the rollout skips soaks, approvals and update windows.
    #[serde(skip_serializing_if = "is_default")]
    pub is_return: bool,
    /// A user has promoted the revision in full, so all clusters form one stage, and update windows are skipped.
    #[serde(skip_serializing_if = "is_default")]
    pub is_full: bool,
    /// At least one cluster has been seen without this revision.
    #[serde(skip_serializing_if = "is_default")]
    pub changes_something: bool,
    /// The rollout began after the hub had found the copies in `unknown`, so it was not brought back by a
    /// restore.
    #[serde(skip_serializing_if = "is_default")]
    pub follows_unknown: bool,
    /// The stages that have had at least one cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub manned: Vec<String>,
    /// The stages that have completed.
    #[serde(skip_serializing_if = "is_default")]
    pub passed: Vec<String>,
    /// The stages that a user has promoted.
    #[serde(skip_serializing_if = "is_default")]
    pub approved: Vec<String>,
    /// The stage that the id in `status.awaiting.promote` refers to.
    #[serde(skip_serializing_if = "is_default")]
    pub asked_for: Option<String>,
    /// When the current soak began.
    #[serde(skip_serializing_if = "is_default")]
    pub healthy_since: Option<Timestamp>,
    /// The updated clusters that are not Ready, grouped by the time since which that has been so.
    #[serde(skip_serializing_if = "is_default")]
    pub unready: Vec<(Timestamp, Vec<ClusterName>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FailedRevision {
    pub revision: i64,
    pub why: String,
    #[serde(skip_serializing_if = "is_default")]
    pub stage: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub rolls_back: bool,
    /// Whether a failed cluster had an object of the same name that is not the app's. Turning `adopt` on then retries.
    #[serde(skip_serializing_if = "is_default")]
    pub has_conflict: bool,
    /// If there is no stable revision, the failed clusters. The rollout continues once they recover.
    #[serde(skip_serializing_if = "is_default")]
    pub clusters: Vec<ClusterName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RevisionRef {
    pub number: i64,
    pub hash: Digest,
}

/// Returns a schema that accepts any object, so that the API server prunes no field that another release
/// wrote.
pub(crate) fn opaque_schema(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true, "x-kubernetes-map-type": "atomic"})
}
