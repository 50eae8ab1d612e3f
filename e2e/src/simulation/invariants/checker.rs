//! What the invariant checker remembers, and the events that only add to that.

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use flotilla_crds::{RevisionRef, WebAppStatus};
use flotilla_planner::StoredRevision;
use flotilla_proto::{AppId, ClusterName, Digest, Slot, Stamp};
use k8s_openapi::api::apps::v1::ControllerRevision;

use super::{bounds::BoundFacts, gates::GateFacts, hub_view::HubView};
use crate::simulation::{
    api_server::WatchPosition,
    constants::{CLUSTERS, SECRET},
    release::Release,
};

/// Names one app on one cluster.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CopyId {
    pub app: String,
    pub cluster: String,
}

impl CopyId {
    pub fn new(app: &str, cluster: &ClusterName) -> Self {
        Self { app: app.to_owned(), cluster: cluster.to_string() }
    }
}

/// Numbers the commits in the order in which they really happened. Stamps cannot: a faulty hub may reuse one.
pub(super) type CommitNumber = usize;

/// What a commit asks of one cluster.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CommittedIntent {
    Run,
    RemoveOrRelease,
}

/// What has happened on the hub's API server. Restoring a backup rewinds this too.
#[derive(Clone, Default)]
pub struct HubTimeline {
    pub dns: DnsFacts,
    pub(super) commit_numbers: BTreeMap<Stamp, CommitNumber>,
    /// The commits that a hub on this timeline can know of, or that the user has accepted.
    pub(super) known_commits: Rc<BTreeSet<CommitNumber>>,
    /// What each stamp asks of each cluster.
    pub(super) committed_intents: BTreeSet<(Stamp, ClusterName, CommittedIntent)>,
    pub(super) committed_values: BTreeMap<Stamp, CommittedValues>,
    /// The copies that were added after their app's first placement, and so may be replacing another.
    pub(super) added_copies: BTreeSet<CopyId>,
    /// The copies that the user has ruled out, recently enough that some hub may still act on that.
    pub(super) excluded_copies: BTreeSet<CopyId>,
    /// The clusters that the user has ever drained of all apps.
    pub drained_clusters: BTreeSet<String>,
    /// The apps and revisions that the user has let through the freezes.
    pub(super) unfrozen_revisions: BTreeSet<(String, i64)>,
    /// For each app, whether its spec has gone back to a release that was stable.
    pub(super) is_undoing: BTreeMap<String, bool>,
    /// For each app that has yet to give every cluster its revision, what the hub had seen when that began.
    pub(super) rollout_starts: BTreeMap<String, HubView>,
}

/// Where the DNSEndpoints lead, and have led.
#[derive(Clone, Default)]
pub struct DnsFacts {
    /// The copies in the records, each with the earliest version of its app that the next write can be based on.
    pub(super) published: BTreeMap<CopyId, WatchPosition>,
    /// When each other copy left the records.
    pub(super) withdrawn: BTreeMap<CopyId, Duration>,
    /// The apps whose DNSEndpoint may be left when they are gone.
    pub may_outlive_app: BTreeSet<String>,
}

/// What one commit lets the hub send.
#[derive(Clone)]
pub(super) struct CommittedValues {
    pub is_staged: bool,
    /// The start of the hash of the value that each revision pins, by the revision's number.
    pub pins: BTreeMap<i64, String>,
    pub assigned_revisions: BTreeMap<ClusterName, i64>,
    pub revisions: Vec<RevisionRef>,
}

pub(super) struct SentInstruction {
    pub commit: CommitNumber,
    pub known_to_sender: Rc<BTreeSet<CommitNumber>>,
}

#[derive(Clone, Copy)]
pub(super) struct RecordedSlot {
    pub slot: Slot,
    pub commit: CommitNumber,
}

/// A copy with this many ready replicas of this release.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AvailableCopy {
    pub copy: CopyId,
    pub release: Release,
    pub replicas: u64,
}

#[derive(Default)]
pub struct InvariantChecker {
    pub timeline: HubTimeline,
    pub gates: GateFacts,
    pub bounds: BoundFacts,
    pub(super) was_restored: bool,
    /// The name of the app of each commit, by `CommitNumber`.
    apps_by_commit: Vec<String>,
    pub(super) sent_instructions: BTreeMap<(CopyId, Stamp), SentInstruction>,
    /// What each agent has really stored.
    pub(super) slots: BTreeMap<CopyId, RecordedSlot>,

    /// The clusters on which the hub may have lost track of a copy, because it was restored or they were removed.
    pub(super) clusters_that_may_have_orphans: BTreeSet<String>,
    /// The copies that may have a `per: Fleet` cron job which the hub need not wait for.
    pub(super) unaccounted_copies: BTreeSet<CopyId>,
    /// The ids of the orphans that the user has asked to delete.
    pub(super) orphans_to_delete: BTreeSet<String>,

    pub(super) releases_by_revision_hash: BTreeMap<Digest, Release>,
    /// The pins that are part of a stored revision.
    pub(super) pins_by_revision_hash: BTreeMap<Digest, String>,
    pub(super) image_first_requested: BTreeMap<String, Duration>,
    pub(super) first_available: BTreeMap<AvailableCopy, Duration>,
    pub(super) copies_that_lost_all_pods: BTreeSet<CopyId>,
    pub(super) once_stable_releases: BTreeSet<Release>,
    /// The releases whose rollout had no canary at some time, or was promoted in full.
    pub(super) releases_without_canary: BTreeSet<Release>,
    /// Every release that each copy has been assigned.
    pub(super) assignments: BTreeSet<(CopyId, Release)>,
    /// Those of them from before a restore, or from an earlier app of the same name.
    pub(super) forgotten_assignments: BTreeSet<(CopyId, Release)>,
}

impl HubTimeline {
    /// Returns the start of a timeline on a cluster that has never had a hub.
    pub fn starting_with(dns: DnsFacts) -> Self {
        Self { dns, ..Self::default() }
    }
}

impl InvariantChecker {
    pub fn on_hub_restored(&mut self, timeline: HubTimeline) {
        self.timeline = timeline;
        self.was_restored = true;
        self.forgotten_assignments = self.assignments.clone();
        self.clusters_that_may_have_orphans = CLUSTERS.map(String::from).into();
    }

    pub fn on_cluster_removed(&mut self, cluster: &str) {
        self.clusters_that_may_have_orphans.insert(cluster.to_owned());
    }

    pub fn on_image_requested(&mut self, image: &str, now: Duration) {
        self.image_first_requested.entry(image.to_owned()).or_insert(now);
    }

    pub fn on_revision_written(&mut self, object: &ControllerRevision) {
        let stored = StoredRevision::read(object.clone());
        let revision =
            stored.as_ref().and_then(|(_, stored)| stored.revision()).expect("a stored revision can be read");
        let (hash, content) = (revision.hash(), revision.content());
        self.releases_by_revision_hash.insert(hash, Release::of_revision(&content));
        self.pins_by_revision_hash
            .extend(content["stagedSecrets"][SECRET].as_str().map(|pin| (hash, pin.into())));
    }

    pub fn on_deployment_available(
        &mut self,
        app: &AppId,
        cluster: &ClusterName,
        release: Release,
        replicas: u64,
        now: Duration,
    ) {
        let available = AvailableCopy { copy: CopyId::new(&app.name, cluster), release, replicas };
        self.first_available.entry(available).or_insert(now);
    }

    pub fn on_good_reading(&mut self, app: &str, cluster: &ClusterName, release: &Release) {
        self.gates.record_good_reading(app, cluster, release);
    }

    /// Checks a write of a Deployment. `previous` is `None` if that creates it.
    pub fn on_deployment_applied(
        &self,
        app: &AppId,
        cluster: &ClusterName,
        previous: Option<Release>,
        release: &Release,
    ) {
        // A Deployment that someone has deleted is created again from the same record.
        let has_served =
            || self.first_available.keys().any(|available| available.copy == CopyId::new(&app.name, cluster));
        let is_going_back =
            self.once_stable_releases.contains(release) && (previous.is_some() || has_served());
        if previous.as_ref() != Some(release) {
            self.gates.check_pods_may_start(&app.name, cluster, release, is_going_back);
        }
    }

    /// Lets the hub replace any copy of the app, including those from before a restore.
    pub fn accept_all_commits_of(&mut self, app: &str) {
        let commits = self.apps_by_commit.iter().enumerate().filter(|(_, name)| *name == app);
        Rc::make_mut(&mut self.timeline.known_commits).extend(commits.map(|(commit, _)| commit));
    }

    /// Returns the release of the revision that has this number in a status.
    pub(super) fn release_in(&self, status: &WebAppStatus, number: i64) -> Option<&Release> {
        let revision =
            status.decision.as_ref()?.revisions.iter().find(|revision| revision.number == number)?;
        self.releases_by_revision_hash.get(&revision.hash)
    }

    /// Gives the stamp the next commit number, unless this timeline has seen it before.
    pub(super) fn record_commit(&mut self, app: &str, stamp: Stamp) {
        if !self.timeline.commit_numbers.contains_key(&stamp) {
            let commit = self.apps_by_commit.len();
            self.apps_by_commit.push(app.to_owned());
            self.timeline.commit_numbers.insert(stamp, commit);
            Rc::make_mut(&mut self.timeline.known_commits).insert(commit);
        }
    }
}
