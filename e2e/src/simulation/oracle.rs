//! Knows what really happened, and panics as soon as the fleet breaks a guarantee. It shares no code with the
//! planner, and does not read the decision's history, fence or arrivals.
//!
//! Wherever a check makes an exception, a comment that starts with "Exception" says why the guarantee allows it.

mod patience;
mod removals;
mod stages;

use std::{
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    time::Duration,
};

use flotilla_agent::child::Kind;
use flotilla_crds::{Orphan, State, WaitingFor, WebAppStatus, condition};
use flotilla_planner::StoredRevision;
use flotilla_proto::{Action, AppId, ClusterName, Digest, Instruction, Intent, Slot, Stamp};
use jiff::Timestamp;
use k8s_openapi::api::{apps::v1::ControllerRevision, core::v1::ConfigMap};
use kube::ResourceExt;
pub use patience::TYPO;
use serde_json::Value;

use super::{api::App, fleet::CLUSTERS};

pub const CANARY: &str = "a";
pub const SOAK: Duration = Duration::from_secs(20);

/// An app's name, and a cluster's.
type Place = (String, String);
/// Stamps can be reused by a hub that is wrong about its past, so each commit also has a number.
type Commit = usize;
type Commits = Rc<BTreeSet<Commit>>;

/// What an agent does to a child.
#[derive(Clone, Copy, Debug)]
pub enum Touch {
    Apply,
    Delete,
    Release,
}

fn place(app: &str, cluster: &ClusterName) -> Place {
    (app.to_owned(), cluster.to_string())
}

/// What the hub's API server has been through. A restore takes this back too.
#[derive(Clone, Default)]
pub struct Lineage {
    commits: BTreeMap<Stamp, Commit>,
    /// The commits that a hub on it can know of, or that the user has accepted.
    known: Commits,
    /// For each commit, where it has a copy run (true) or go (false).
    orders: BTreeSet<(Stamp, String, bool)>,
    /// Clusters that gained an app after its first placement.
    arrivals: BTreeSet<Place>,
    /// Where the user has wanted no copy, lately enough that some hub may yet act on it.
    unwanted: BTreeSet<Place>,
}

#[derive(Default)]
pub struct Oracle {
    pub lineage: Lineage,
    /// The clusters on which the hub may have lost track of a copy, because it was restored or they were removed.
    may_have_orphans: BTreeSet<String>,
    /// The app of each commit so far.
    apps: Vec<String>,
    images: BTreeMap<Digest, String>,
    /// Each instruction's commit, and what its sender could know.
    letters: BTreeMap<(Place, Stamp), (Commit, Commits)>,
    slots: BTreeMap<Place, (Slot, Commit)>,
    /// When an image was first available in a place with so many replicas.
    well: BTreeMap<(Place, String, u64), Duration>,
    /// When the user first asked for each image.
    released: BTreeMap<String, Duration>,
    were_stable: BTreeSet<String>,
    /// Images whose rollout had no canary at some time.
    unguarded: BTreeSet<String>,
    condemned: BTreeSet<String>,
}

pub fn summarise(status: &WebAppStatus) -> String {
    let rows = status.clusters.iter().map(|row| {
        format!("{}={}r{}x{} {}", row.name, row.state, row.revision.unwrap_or(0), row.replicas, row.reason)
    });
    let (reason, stamp) = (
        status.conditions.first().map(|ready| &ready.reason),
        status.decision.as_ref().map(|decision| decision.stamp),
    );
    format!(
        "{} {stamp:?} r{:?} stable {:?} {:?}",
        reason.map_or("", |reason| reason),
        status.revision,
        status.stable_revision,
        rows.collect::<Vec<_>>()
    )
}

/// Each assigned cluster's revision and replicas.
fn shares(status: &WebAppStatus) -> BTreeMap<&ClusterName, (i64, i32)> {
    status
        .assignments
        .iter()
        .flat_map(|group| group.clusters.iter().map(|cluster| (cluster, (group.revision, group.replicas))))
        .collect()
}

fn leaving(status: &WebAppStatus, is_it: impl Fn(WaitingFor) -> bool) -> BTreeSet<&ClusterName> {
    status.leaving.iter().filter(|group| is_it(group.waiting_for)).flat_map(|group| &group.clusters).collect()
}

impl Oracle {
    pub fn restored(&mut self, lineage: Lineage) {
        (self.lineage, self.may_have_orphans) = (lineage, CLUSTERS.map(String::from).into());
    }

    pub fn cluster_removed(&mut self, cluster: &str) {
        self.may_have_orphans.insert(cluster.to_owned());
    }

    pub fn accepted(&mut self, app: &str) {
        let commits = self.apps.iter().enumerate().filter(|(_, own)| *own == app).map(|(commit, _)| commit);
        Rc::make_mut(&mut self.lineage.known).extend(commits);
    }

    pub fn condemn(&mut self, cluster: &str, orphans: &[Orphan]) {
        // Exception: a restored hub has forgotten apps, and a cluster that was removed is told of no deletion.
        assert!(
            self.may_have_orphans.contains(cluster),
            "a deletion was lost: {orphans:?} run on, though no hub was restored and {cluster} was never removed"
        );
        self.condemned.extend(orphans.iter().map(|orphan| orphan.id.clone()));
    }

    pub fn revision_written(&mut self, object: &ControllerRevision) {
        let stored = StoredRevision::read(object.clone());
        let revision =
            stored.as_ref().and_then(|(_, stored)| stored.revision()).expect("a stored revision can be read");
        self.images.insert(revision.hash(), revision.content()["image"].as_str().unwrap_or_default().into());
    }

    fn commit(&mut self, app: &str, stamp: Stamp) {
        if !self.lineage.commits.contains_key(&stamp) {
            self.lineage.commits.insert(stamp, self.apps.len());
            Rc::make_mut(&mut self.lineage.known).insert(self.apps.len());
            self.apps.push(app.to_owned());
        }
    }

    pub fn tombstone_written(&mut self, object: &ConfigMap) {
        let stored: Value = object
            .data
            .iter()
            .flat_map(BTreeMap::values)
            .find_map(|text| serde_json::from_str(text).ok())
            .unwrap_or_default();
        for grave in stored["graves"].as_array().into_iter().flatten() {
            let stamp = serde_json::from_value(grave["stamp"].clone()).expect("a grave has a stamp");
            self.commit(stored["app"]["name"].as_str().unwrap_or_default(), stamp);
            self.lineage.orders.extend(
                grave["clusters"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(cluster, _)| (stamp, cluster.clone(), false)),
            );
        }
    }

    pub fn status_written(&mut self, app: &App, after: &WebAppStatus, now: Duration) {
        let name = app.name_any();
        let (Ok(spec), Ok(before)) = (&app.spec, &app.status) else { panic!("{name} cannot be read") };
        let Some(decision) = &after.decision else {
            let is_unplaced =
                before.decision.is_none() && after.assignments.is_empty() && after.leaving.is_empty();
            return assert!(is_unplaced, "{name} has been placed, and its status has no decision");
        };
        self.commit(&name, decision.stamp);
        let orders = shares(after).into_keys().map(|cluster| (cluster, true));
        let orders = orders.chain(
            leaving(after, |what| what == WaitingFor::Removal).into_iter().map(|cluster| (cluster, false)),
        );
        self.lineage.orders.extend(orders.map(|(cluster, runs)| (decision.stamp, cluster.to_string(), runs)));

        let image = |number| {
            decision
                .revisions
                .iter()
                .find(|used| used.number == number)
                .and_then(|used| self.images.get(&used.hash))
                .cloned()
        };
        let images: BTreeMap<_, _> =
            decision.revisions.iter().filter_map(|used| Some((used.number, image(used.number)?))).collect();
        for row in after.clusters.iter().filter(|row| row.state == State::Ready) {
            let claim = (
                place(&name, &row.name),
                row.revision.and_then(|number| images.get(&number)).cloned().unwrap_or_default(),
                row.replicas as u64,
            );
            let is_current = row.revision == after.revision
                || !condition::is_true(&after.conditions, condition::Type::Ready);
            assert!(is_current, "a stale Ready: {} runs another revision", row.name);
            // Exception: it need not be available at this moment, because the report of a crash may be on its way.
            assert!(self.well.contains_key(&claim), "a stale Ready: {claim:?} has never been available");
        }
        self.check_removals(&name, spec, before, after);
        patience::check_typos(&name, spec, before, after);
        if let Some(image) = after.revision.and_then(|number| images.get(&number)) {
            self.check_revisions(&name, spec, [before, after], image, now);
            self.check_failure(image, [before, after], now);
        }
        self.were_stable.extend(after.stable_revision.and_then(|number| images.get(&number)).cloned());
    }

    pub fn sent(&mut self, cluster: &ClusterName, instruction: &Instruction) {
        let Instruction { app, stamp, replaces, action, .. } = instruction;
        let orders = |runs| self.lineage.orders.contains(&(*stamp, cluster.to_string(), runs));
        match action {
            // Exception: an orphan has no decision or tombstone. The user's request, which names its stamp, is the order.
            Action::Remove
                if replaces.is_some_and(|copy| self.condemned.contains(&copy.to_string()))
                    && !orders(false) =>
            {
                self.commit(&app.name, *stamp);
                self.accepted(&app.name);
            }
            Action::Run(_) => {
                assert!(orders(true), "{app} is sent to {cluster} by {stamp:?}, which is not committed")
            }
            Action::Restamp => assert!(
                orders(true) || orders(false),
                "{app} is restamped on {cluster} by {stamp:?}, which is not committed"
            ),
            Action::Remove | Action::Release => {
                assert!(orders(false), "{app} is removed from {cluster} by no decision or tombstone")
            }
        }
        self.letters.insert(
            (place(&app.name, cluster), *stamp),
            (self.lineage.commits[stamp], self.lineage.known.clone()),
        );
    }

    pub fn recorded(&mut self, app: &AppId, cluster: &ClusterName, slot: Slot) {
        let place = place(&app.name, cluster);
        let held = self.slots.get(&place).copied();
        if held.is_some_and(|(held, _)| held == slot) {
            return;
        }
        let (commit, known) =
            self.letters.get(&(place.clone(), slot.stamp)).expect("a slot holds only what a hub has sent");
        // Exceptions: a new stamp on the same intent changes nothing that runs. And the removal of an earlier app of
        // this name protects nothing, so any hub may replace it with the later app.
        if let Some((held, its_commit)) = held
            .filter(|(held, _)| held.intent != slot.intent && (held.intent.runs() || held.born >= slot.born))
        {
            assert!(
                its_commit <= *commit,
                "on {cluster}, {app} goes back from {:?} to the earlier {:?}",
                held.stamp,
                slot.stamp
            );
            assert!(
                known.contains(&its_commit),
                "on {cluster}, a hub that cannot know {:?} replaces it with {:?}",
                held.stamp,
                slot.stamp
            );
        }
        self.slots.insert(place, (slot, *commit));
    }

    /// `is_in_use` says whether the app's pods or clients depend on this child.
    pub fn child_touched(
        &self,
        app: &AppId,
        cluster: &ClusterName,
        touch: Touch,
        kind: Kind,
        is_in_use: bool,
        now: Timestamp,
    ) {
        let slot = self.slots.get(&place(&app.name, cluster)).map(|(slot, _)| slot);
        let Some(slot) = slot.filter(|slot| slot.held_until.is_none_or(|until| until <= now)) else {
            panic!("{cluster} writes for {app}, which is held or not recorded")
        };
        match touch {
            Touch::Apply => assert!(slot.intent.runs(), "{cluster} applies a {kind:?} of {app} with no Run"),
            // Exception: a child that nothing uses any more is pruned while the app runs.
            Touch::Delete => assert!(
                slot.intent == Intent::Remove || (slot.intent.runs() && !is_in_use),
                "{cluster} deletes a {kind:?} of {app} with no Remove"
            ),
            Touch::Release => {
                assert!(slot.intent == Intent::Release, "{cluster} releases {app} with no Release")
            }
        }
    }

    pub fn became_well(
        &mut self,
        app: &AppId,
        cluster: &ClusterName,
        image: &str,
        replicas: u64,
        now: Duration,
    ) {
        self.well.entry((place(&app.name, cluster), image.to_owned(), replicas)).or_insert(now);
    }
}
