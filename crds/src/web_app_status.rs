//! A WebApp's status: what the hub decided, and how each cluster is doing.
//!
//! Lists that grow with the fleet are grouped and atomic, which keeps writes and `managedFields` small.

use flotilla_proto::ClusterName;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{CheckRun, Decision, DnsStatus, PolicyField, Requests, RolloutStatus};

/// What the hub decided, and how each cluster is doing.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WebAppStatus {
    /// The generation that this status describes. -1 until the hub has seen the WebApp.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,

    /// Ready is always listed. Reconciling and Stalled are listed only while they are true, and Placed,
    /// SecretsDelivered, DependenciesFound and DnsPublished only while they are false.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,

    /// The spec's revision. Going back to an earlier spec goes back to its number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,

    /// The last revision whose rollout completed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable_revision: Option<i64>,

    /// The replicas wanted on all clusters together, not counting leaving ones.
    #[serde(default)]
    pub replicas: i64,

    /// How many are known to be ready, those that wait to leave included. An unreachable cluster adds none.
    #[serde(default)]
    pub ready_replicas: i64,

    /// The replicas wanted on each cluster, for kubectl scale.
    #[serde(default)]
    pub replicas_per_cluster: i32,

    /// How many clusters are in each state.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<Summary>,

    /// The totals as kubectl get shows them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub columns: Option<Columns>,

    /// One row per cluster, worst first: the first 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub clusters: Vec<ClusterRow>,

    /// The images on the clusters that have no row. `flotilla inventory` lists them one by one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub more_images: Vec<ImageGroup>,

    /// Every cluster that is not Ready, by state and reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<Problem>,

    /// What every cluster is to run.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub assignments: Vec<Assignment>,

    /// The clusters that the app is leaving, grouped by what each waits for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leaving: Vec<Leaving>,

    /// The progress of the rollout of the spec's revision.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,

    /// Where each cron job with per: Fleet or perLabel runs, worst first: the first 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cron_jobs: Vec<CronJobRow>,

    /// What is published under spec.dns.hosts, and what is being withdrawn.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dns: Option<Box<DnsStatus>>,
    /// The fields of the effective spec that come from a FleetPolicy. The WebApp's own spec is never changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub from_policies: Vec<PolicyField>,
    /// The readings that `flotilla rollout check` asked for. Present only while the WebApp has the annotation
    /// flotilla.dev/check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check_run: Option<Box<CheckRun>>,

    /// The requests that the hub is waiting for. To make one, set its annotation to the id given here.
    #[serde(default, skip_serializing_if = "Requests::is_empty")]
    pub awaiting: Requests,

    /// The last id that the hub handled for each annotation. Each id works once.
    #[serde(default, skip_serializing_if = "Requests::is_empty")]
    pub handled: Requests,

    /// Internal: what else the hub must remember. Its shape may change in any release.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::decision::opaque_schema")]
    pub decision: Option<Decision>,
}

fn unobserved() -> i64 {
    -1
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Summary {
    /// The clusters that the app is to run on, not counting leaving ones.
    pub clusters: i32,
    /// Clusters on which the app is applied, fully updated and available.
    pub ready: i32,
    /// Clusters on which it is being applied or rolled out.
    pub progressing: i32,
    /// Clusters on which nothing can start yet.
    pub pending: i32,
    /// Clusters on which it has failed.
    pub failed: i32,
    /// Clusters whose state is unknown.
    pub unreachable: i32,
    /// Clusters that are on hold.
    pub held: i32,
    /// Clusters that it is leaving.
    pub leaving: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Columns {
    /// Ready clusters out of all, such as 2/3.
    pub clusters: String,
    /// Ready replicas out of all, such as 16/18.
    pub replicas: String,
    /// The images that the clusters run, the most common first.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub image: String,
}

// Declared worst first, which is the order of the rows.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum State {
    Failed,
    Unreachable,
    Pending,
    Progressing,
    Held,
    Leaving,
    Ready,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRow {
    /// The MemberCluster's name.
    #[schemars(with = "String")]
    pub name: ClusterName,
    /// How the app is doing there.
    pub state: State,
    /// The revision that it is to run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
    /// The main container's image as the member has it, after overrides, holds and hand edits. For an unreachable
    /// cluster it is the last one known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The replicas that it is to run, or that its autoscaler has chosen.
    pub replicas: i32,
    /// How many are known to be ready.
    pub ready_replicas: i32,
    /// Its autoscaler wants more replicas than its upper bound allows.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub scaling_limited: bool,
    /// Why it is not Ready, or what is wrong although it is Ready, in one word.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// The reason, explained in a sentence.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// The addresses of its load balancers, its Ingress and its Gateways.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<String>,
    /// Facts that do not affect its state, such as an optional object that was skipped or a claim that was kept.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ImageGroup {
    /// The main container's image. Absent if the clusters have none, or it is not known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// The clusters that have it, by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    pub clusters: Vec<ClusterName>,
    /// In place of clusters: every cluster that is to run this revision, and that no other entry names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revision: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Note {
    /// The fact in one word, such as Kept or KindMissing. More stands for the notes that did not fit.
    pub reason: String,
    /// The fact in a sentence, which names the object.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct CronJobRow {
    /// Its name in spec.cronJobs.
    pub name: String,
    /// With perLabel, the label that these clusters share, such as region=eu.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// The cluster that is chosen to run it. Absent while none is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub cluster: Option<ClusterName>,
    /// Scheduled: the cluster has the CronJob. Starting: it is being sent. Waiting: no cluster is given it yet.
    /// Unreachable: the cluster keeps it, and cannot be reached. Unassigned: no cluster can run it.
    pub state: CronJobState,
    /// What it waits for, or why it stays where it is.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

// Declared worst first, which is the order of the rows.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, strum::Display,
)]
pub enum CronJobState {
    Unassigned,
    Unreachable,
    Waiting,
    Starting,
    Scheduled,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Problem {
    /// The state that these clusters share.
    pub state: State,
    /// The reason that they share.
    pub reason: String,
    /// The message of the first, at most 512 bytes.
    pub message: String,
    /// Their names.
    #[schemars(with = "Vec<String>")]
    pub clusters: Vec<ClusterName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Assignment {
    /// The revision that these clusters are to run. 0 until the first one reaches their stage.
    pub revision: i64,
    /// The replicas on each. With autoscaling, the fewest.
    pub replicas: i32,
    /// With autoscaling, the most replicas on each.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_replicas: Option<i32>,
    /// Their names.
    #[schemars(with = "Vec<String>")]
    pub clusters: Vec<ClusterName>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Leaving {
    /// Approval: a user must approve. Replacement: other clusters must take over. Dns: clients must stop coming. Until
    /// then the copy keeps its assignment. Removal: the agent must confirm that the children are gone.
    pub waiting_for: WaitingFor,
    /// Their names.
    #[schemars(with = "Vec<String>")]
    pub clusters: Vec<ClusterName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum WaitingFor {
    Approval,
    Replacement,
    Removal,
    Dns,
}

impl ClusterRow {
    /// Returns the row of a cluster that is Ready with nothing to run.
    pub fn blank(name: &ClusterName) -> Self {
        Self {
            name: name.clone(),
            state: State::Ready,
            revision: None,
            image: None,
            replicas: 0,
            ready_replicas: 0,
            scaling_limited: false,
            reason: String::new(),
            message: String::new(),
            addresses: Vec::new(),
            notes: Vec::new(),
        }
    }
}

impl WebAppStatus {
    /// Returns the image that a cluster runs, if that is known.
    pub fn image_on(&self, name: &ClusterName) -> Option<&str> {
        if let Some(row) = self.clusters.iter().find(|row| row.name == *name) {
            return row.image.as_deref();
        }
        self.image_on_unlisted(name)
    }

    /// Returns the image on a cluster that has no row in `clusters`.
    fn image_on_unlisted(&self, name: &ClusterName) -> Option<&str> {
        let is_among = |names: &[ClusterName]| names.binary_search(name).is_ok();
        let by_revision = || {
            let revision = self.assignments.iter().find(|group| is_among(&group.clusters))?.revision;
            self.more_images.iter().find(|group| group.revision == Some(revision))
        };
        self.more_images.iter().find(|group| is_among(&group.clusters)).or_else(by_revision)?.image.as_deref()
    }

    /// Returns a row for every cluster, worst first. Only 100 rows are stored. The others are rebuilt from
    /// `assignments`, `problems` and `moreImages`, so they share their problem's message and have ready replicas only if
    /// they are Ready.
    pub fn all_rows(&self) -> Vec<ClusterRow> {
        self.rows_for(|names| names)
    }

    /// Returns one cluster's row. The binary search relies on the hub keeping each group's names sorted.
    pub fn row(&self, name: &ClusterName) -> Option<ClusterRow> {
        self.rows_for(|names| names.binary_search(name).map_or(&[], |index| &names[index..=index])).pop()
    }

    /// Builds the rows of the clusters that `select` picks out of each group.
    fn rows_for(&self, select: impl Fn(&[ClusterName]) -> &[ClusterName]) -> Vec<ClusterRow> {
        let mut rows = std::collections::BTreeMap::new();
        for &Assignment { revision, replicas, ref clusters, .. } in &self.assignments {
            for name in select(clusters) {
                let row = ClusterRow {
                    revision: Some(revision).filter(|&number| number > 0),
                    replicas,
                    ready_replicas: replicas,
                    ..ClusterRow::blank(name)
                };
                rows.insert(name, row);
            }
        }
        for problem in &self.problems {
            for name in select(&problem.clusters) {
                let row = rows.entry(name).or_insert_with(|| ClusterRow::blank(name));
                (row.state, row.ready_replicas) = (problem.state, 0);
                (row.reason, row.message) = (problem.reason.clone(), problem.message.clone());
            }
        }
        if !self.more_images.is_empty() {
            rows.values_mut().for_each(|row| row.image = self.image_on_unlisted(&row.name).map(String::from));
        }
        let listed = self.clusters.iter().filter(|row| !select(std::slice::from_ref(&row.name)).is_empty());
        rows.extend(listed.map(|row| (&row.name, row.clone())));
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| row.state);
        rows
    }
}
