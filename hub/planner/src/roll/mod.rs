//! Decides which revision each cluster runs: the stages of a rollout, its failure, and the way back.

mod advance;
mod evidence;
mod failure;
mod show;
pub(crate) mod stages;
mod update;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use advance::{Outcome, Stop};
use evidence::Evidence;
pub(crate) use failure::is_only_slow;
use flotilla_crds::{
    Decision, OnFailure, Request, Rollout, RolloutStatus, WebAppSpec, WebAppStatus,
    condition::Reason,
    decision::{Failure, Progress, Releases},
};
use flotilla_proto::{ClusterName, Slot, truncate_message};
use jiff::Timestamp;

use crate::{
    Input,
    alarm::Alarm,
    catalogue::Catalogue,
    holds::Holds,
    layout::{Layout, Share, group},
    place::Placed,
    requests::Desk,
    unknown::{Blocked, is_sign_of_restore, runs_known_copy},
};

/// How many stable revisions, and how many failed ones, are remembered.
const REMEMBERED: usize = 10;

/// What a rollout rests on.
pub(crate) struct Ground<'a> {
    pub input: &'a Input<'a>,
    pub spec: &'a WebAppSpec,
    pub status: &'a WebAppStatus,
    pub before: &'a Layout,
    pub catalogue: &'a Catalogue<'a>,
    pub holds: &'a Holds,
    pub revision: i64,
    /// `None` if there is nothing to return to.
    pub stable: Option<i64>,
    /// The copies that this hub does not know, and how far they hold the app up.
    pub unknown: &'a BTreeMap<ClusterName, Slot>,
    pub blocked: Blocked,
}

#[derive(Default)]
pub(crate) struct Rolled {
    pub status: Option<RolloutStatus>,
    /// Why each cluster that lacks the revision that it is to get does not have it yet.
    pub waits: BTreeMap<ClusterName, (Reason, String)>,
    /// The updated clusters that are not Ready, and whose deadline is still to come.
    pub in_time: BTreeSet<ClusterName>,
}

struct Roll<'a> {
    input: &'a Input<'a>,
    spec: &'a WebAppSpec,
    before: &'a Layout,
    catalogue: &'a Catalogue<'a>,
    holds: &'a Holds,
    rollout: Rollout,
    /// The revision to return to, and the one that the status names, which may no longer be stored.
    stable: Option<i64>,
    last_stable: Option<i64>,
    /// The clusters to which nothing is sent, because of a copy that this hub does not know.
    passed_over: BTreeSet<&'a ClusterName>,
    /// The clusters that are staying, and the shares that the placement gave them.
    targets: Vec<&'a ClusterName>,
    asked: BTreeMap<ClusterName, Share>,
    layout: Layout,
    progress: Progress,
    /// The updated clusters that are not Ready, and since when.
    unready: BTreeMap<ClusterName, Timestamp>,
    /// How many of those have missed the deadline, and so no longer count as updating.
    overdue: usize,
    waits: BTreeMap<ClusterName, (Reason, String)>,
    opens_at: BTreeMap<ClusterName, Timestamp>,
    desk: Desk<'a>,
    alarm: Alarm,
}

pub(crate) fn roll<'d>(
    ground: &Ground,
    decision: &mut Decision,
    placed: &mut Placed,
    desk: &mut Desk<'d>,
    alarm: &mut Alarm,
) -> Rolled {
    let Ground { input, spec, status, before, catalogue, holds, revision, stable, unknown, blocked } =
        *ground;
    let is_passed_over = |cluster: &&ClusterName| {
        unknown.contains_key(*cluster)
            || (blocked == Blocked::Moves && !runs_known_copy(input, decision, cluster))
    };
    let passed_over = placed.choice.wanted.keys().filter(is_passed_over).collect();
    let may_be_restored = unknown.values().any(|slot| is_sign_of_restore(slot, decision));
    let releases = &mut decision.releases;
    let mut progress = resume(releases, revision, desk, input.now);
    progress.follows_unknown &= may_be_restored;
    // The decisions that a restore has lost may include an abort of this very rollout.
    let is_frozen = blocked == Blocked::Everything || (may_be_restored && !progress.follows_unknown);
    let timers = std::mem::take(&mut progress.unready).into_iter();
    let unready =
        timers.flat_map(|(since, clusters)| clusters.into_iter().map(move |cluster| (cluster, since)));
    let mut roll = Roll {
        input,
        spec,
        before,
        catalogue,
        holds,
        rollout: spec.rollout.clone().unwrap_or_default(),
        stable,
        last_stable: status.stable_revision,
        passed_over,
        targets: placed.choice.wanted.keys().collect(),
        asked: placed
            .layout
            .assigned
            .iter()
            .filter(|(c, _)| placed.choice.wanted.contains_key(*c))
            .map(|(c, s)| (c.clone(), *s))
            .collect(),
        layout: std::mem::take(&mut placed.layout),
        progress,
        unready: unready.filter(|(cluster, _)| placed.choice.wanted.contains_key(cluster)).collect(),
        overdue: 0,
        waits: BTreeMap::new(),
        opens_at: BTreeMap::new(),
        desk: desk.clone(),
        alarm: alarm.clone(),
    };
    roll.targets.clone().into_iter().for_each(|cluster| roll.fit(cluster));
    // After a restore, a cluster may have had the spec's revision from a rollout that this hub has forgotten.
    for cluster in roll.targets.clone() {
        let stamp = input.live_copy(cluster).and_then(|copy| copy.stamp());
        if stamp.is_some_and(|stamp| !decision.history.contains(stamp)) && roll.holds_revision(cluster) {
            roll.assign(cluster, revision);
        }
    }

    let earlier = status.rollout.as_ref().filter(|earlier| earlier.revision == revision);
    let shown = if !is_frozen {
        Some(roll.step(releases, stable, earlier, &placed.frozen))
    } else {
        // Nothing new is sent meanwhile, so no deadline may run.
        roll.unready.clear();
        earlier.cloned()
    };

    let deadline = failure::deadline(spec);
    let in_time = roll.unready.iter().filter(|(_, since)| input.now < deadline.after(**since));
    let in_time = in_time.map(|(cluster, _)| cluster.clone()).collect();
    let Roll { layout, mut progress, unready, waits, desk: used, alarm: set, .. } = roll;
    progress.unready = group(&unready).collect();
    releases.progress = Some(progress);
    (placed.layout, desk.awaiting, desk.handled, *alarm) = (layout, used.awaiting, used.handled, set);
    Rolled { status: shown, waits, in_time }
}

/// Carries on with the rollout under way, unless an edit supersedes it or the user has it tried again.
fn resume(releases: &mut Releases, revision: i64, desk: &mut Desk, now: Timestamp) -> Progress {
    let earlier = releases.progress.take();
    let is_same = earlier.as_ref().is_some_and(|progress| progress.revision == revision);
    let is_retried = is_same && desk.take(Request::Retry);
    releases.failed.retain(|failure| !is_retried || failure.revision != revision);
    match earlier {
        Some(progress) if is_same && !is_retried => progress,
        earlier => {
            [Request::Promote, Request::Abort, Request::Retry]
                .into_iter()
                .for_each(|request| desk.withdraw(request));
            Progress {
                revision,
                started: now,
                follows_unknown: true,
                is_return: releases.were_stable.contains(&revision),
                changes_something: earlier.is_some(),
                // Clusters that are still at work on the superseded revision count against maxConcurrent.
                unready: earlier.filter(|_| !is_retried).map(|progress| progress.unready).unwrap_or_default(),
                ..Progress::default()
            }
        }
    }
}

impl Roll<'_> {
    fn step(
        &mut self,
        releases: &mut Releases,
        stable: Option<i64>,
        earlier: Option<&RolloutStatus>,
        frozen: &BTreeSet<ClusterName>,
    ) -> RolloutStatus {
        let revision = self.progress.revision;
        if stable == Some(revision) {
            self.bring_to(revision, releases, frozen);
            return self.complete(earlier);
        }

        let mut failure = releases.failed.extract_if(.., |failure| failure.revision == revision).next();
        if self.desk.take(Request::Abort) {
            let stage = earlier.and_then(|earlier| earlier.stage.clone());
            let why = failure.map_or("was aborted".into(), |failure| failure.why);
            failure = Some(Failure { revision, stage, why, rolls_back: true, clusters: Vec::new() });
        }
        // With nothing to return to, there is no more to lose by going on once the failed clusters are well.
        failure.take_if(|Failure { clusters, .. }| {
            let is_well =
                |cluster| !self.asked.contains_key(cluster) || self.look(cluster) == Evidence::Ready;
            stable.is_none() && !clusters.is_empty() && clusters.iter().all(is_well)
        });

        let mut shown = self.blank(earlier);
        if failure.is_none() {
            let Outcome { stop, stage, stages, skipped } = self.advance();
            shown = RolloutStatus { stage: stage.clone(), stages, skipped, ..shown };
            match stop {
                Stop::Done => {
                    self.remember_stable(&mut releases.were_stable);
                    self.unready.clear();
                    return self.complete(earlier);
                }
                Stop::Wait(wait) => return self.waiting(shown, wait, earlier),
                Stop::Fail { clusters, why } => {
                    let rolls_back = self.rollout.on_failure != Some(OnFailure::Halt);
                    let clusters = if stable.is_none() { clusters } else { Vec::new() };
                    failure =
                        Some(Failure { revision, stage, why: truncate_message(&why), rolls_back, clusters });
                }
            }
        }
        let Some(failure) = failure else { return shown };
        let return_to = stable.filter(|_| failure.rolls_back);
        match return_to {
            Some(stable) => self.bring_to(stable, releases, frozen),
            None => self.halt(stable),
        }
        let shown = self.failed(shown, &failure, stable, earlier);
        releases.failed.push(failure);
        releases.failed.drain(..releases.failed.len().saturating_sub(REMEMBERED));
        shown
    }

    /// A revision that a cluster still runs is never forgotten, or that cluster would be rolled back from it at once.
    fn remember_stable(&self, were_stable: &mut Vec<i64>) {
        were_stable.retain(|&other| other != self.progress.revision);
        were_stable.push(self.progress.revision);
        let older = ..were_stable.len().saturating_sub(REMEMBERED);
        let is_unused =
            |revision: &mut i64| self.layout.assigned.values().all(|share| share.revision != *revision);
        were_stable.extract_if(older, is_unused).for_each(drop);
    }

    /// Takes every cluster to the stable revision. One that runs an unproven revision goes at once, and one that
    /// merely missed a rollout waits for its window and its turn.
    fn bring_to(&mut self, stable: i64, releases: &Releases, frozen: &BTreeSet<ClusterName>) {
        self.waits.clear();
        self.progress.is_return = false;
        for cluster in self.unready.keys().cloned().collect::<Vec<_>>() {
            let has_it = self.layout.assigned.get(&cluster).is_some_and(|share| share.revision == stable);
            if !has_it || !self.is_still_at_work(&cluster) {
                self.unready.remove(&cluster);
            }
        }
        self.overdue = 0;

        let astray = self
            .layout
            .assigned
            .iter()
            .filter(|(cluster, share)| share.revision != stable && !frozen.contains(*cluster));
        for (cluster, held) in
            astray.map(|(cluster, share)| (cluster.clone(), share.revision)).collect::<Vec<_>>()
        {
            if held == self.progress.revision || !releases.were_stable.contains(&held) {
                self.assign(&cluster, stable);
            } else if self.asked.contains_key(&cluster) {
                self.try_update(&cluster, stable, self.limit(None));
            }
        }
    }

    fn halt(&mut self, stable: Option<i64>) {
        self.unready.clear();
        self.waits.clear();
        // With no stable revision, a drain or a failover can only carry the one that already serves.
        let serves =
            |cluster: &ClusterName| self.is_updated(cluster) && self.input.is_serving(cluster) != Some(false);
        let is_unstaged = self.rollout.stages.iter().flatten().next().is_none();
        let is_carried = stable.is_none() && (is_unstaged || self.layout.leaving.keys().any(serves));
        for cluster in self.targets.clone() {
            let is_new =
                self.layout.assigned.get(cluster).is_some_and(|share| share.revision == Share::NO_REVISION);
            if is_carried && is_new && self.layout.arriving.contains(cluster) {
                self.assign(cluster, self.progress.revision);
            } else if !self.is_updated(cluster) {
                self.waits.insert(cluster.clone(), (Reason::RolloutHalted, "the rollout has halted".into()));
            }
        }
    }
}
