//! Makes the next decision for an app that is not being deleted, and stamps it.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_crds::{
    Decision, Request, RolloutPhase, Stored, WebApp, WebAppSpec, WebAppStatus,
    blocks::StringMap,
    condition::{self, Reason},
};
use flotilla_proto::{Born, ClusterName, Digest, Format, Slot, Stamp};

use crate::{
    Input, NeedsLiveRead, Revision, Write,
    alarm::Alarm,
    catalogue::Catalogue,
    deliver::Order,
    holds::Holds,
    layout::{Layout, Share},
    place::{self, Placed, Scene},
    requests::Desk,
    revision,
    roll::{self, Ground, Rolled},
    unknown::Blocked,
    words,
};

/// How many runs a decision remembers.
const RUNS_KEPT: usize = 32;

pub(crate) struct Decided<'a> {
    pub decision: Decision,
    pub placed: Placed,
    pub rolled: Rolled,
    /// Each cluster's order. One whose revision is missing has none, and is left as it is.
    pub orders: BTreeMap<ClusterName, Order>,
    /// Why the other clusters have none.
    pub unrendered: BTreeMap<ClusterName, String>,
    /// The spec's revision, unless it is invalid.
    pub revision: Option<i64>,
    pub revision_to_save: Option<Write>,
    pub stall: Option<(Reason, String)>,
    pub desk: Desk<'a>,
    pub alarm: Alarm,
    /// How far the unknown copies hold the app up.
    pub blocked: Blocked,
    /// The spec's revision, and the stable one as of this decision.
    current: Option<Arc<Revision>>,
    stable: Option<i64>,
}

pub(crate) fn decide<'a>(
    input: &Input,
    app: &'a Stored<WebApp>,
    before: &WebAppStatus,
) -> Result<Decided<'a>, NeedsLiveRead> {
    // Which copies are unknown shows only once the orders are known, and the rollout passes over their clusters.
    let assumed = before.decision.as_ref().map(|decision| decision.unknown.clone()).unwrap_or_default();
    let decided = decide_as(input, app, before, &assumed)?;
    let found = &decided.decision.unknown;
    if decided.blocked == Blocked::Everything || found.keys().eq(assumed.keys()) {
        return Ok(decided);
    }
    // A rollout that stops may not give a cluster its first revision, and then that cluster's copy would go unnoticed.
    let again = decide_as(input, app, before, found)?;
    Ok(if found.keys().all(|cluster| again.decision.unknown.contains_key(cluster)) { again } else { decided })
}

fn decide_as<'a>(
    input: &Input,
    app: &'a Stored<WebApp>,
    before: &WebAppStatus,
    unknown: &BTreeMap<ClusterName, Slot>,
) -> Result<Decided<'a>, NeedsLiveRead> {
    let earlier = Layout::of(before);
    let mut decided = Decided {
        decision: before.decision.clone().unwrap_or_else(|| first_decision(input)),
        placed: Placed { layout: place::forget_departed(earlier.clone(), input.fleet), ..Placed::default() },
        rolled: Rolled { status: before.rollout.clone(), ..Rolled::default() },
        orders: BTreeMap::new(),
        unrendered: BTreeMap::new(),
        revision: None,
        revision_to_save: None,
        stall: None,
        desk: Desk::new(&app.metadata, before, input.random),
        alarm: Alarm::new(input.now),
        blocked: Blocked::default(),
        current: None,
        stable: before.stable_revision,
    };

    let content_before = decided.decision.content;
    match (&app.spec, input.memo.revision(input, app)) {
        (Ok(spec), Ok(revision)) => decided.follow_spec(input, app, before, spec, &revision, unknown),
        (_, revision) => {
            let error = revision.err().unwrap_or_default();
            decided.stall = Some((Reason::InvalidSpec, error));
        }
    }
    decided.give_orders(input);

    decided.decision.holds.iter().for_each(|hold| _ = decided.alarm.has_come(hold.until.0));

    let accepted = decided.desk.take(Request::Accept);
    if accepted {
        decided
            .decision
            .history
            .extend(std::mem::take(&mut decided.decision.unknown).into_values().map(|slot| slot.stamp));
    }
    let meets_strangers = decided.find_unknown_copies(input)?;
    if before.decision.is_some() {
        let own_run = input.committed == Some(decided.decision.stamp);
        // A stranger must get a stamp that it cannot have held before.
        let needs_new_run = accepted || (meets_strangers && !own_run);
        let assigned = &decided.placed.layout.assigned;
        if needs_new_run || *assigned != earlier.assigned || decided.decision.content != content_before {
            let takes_one_back = earlier.removing().any(|name| assigned.contains_key(name));
            decided.advance(input, own_run && !needs_new_run, takes_one_back);
        }
    }
    Ok(decided)
}

impl Decided<'_> {
    fn follow_spec(
        &mut self,
        input: &Input,
        app: &Stored<WebApp>,
        before: &WebAppStatus,
        spec: &WebAppSpec,
        revision: &Arc<Revision>,
        unknown: &BTreeMap<ClusterName, Slot>,
    ) {
        let (current, is_stored) = revision::number(input, app, before.decision.as_ref(), revision.hash());
        if !self.decision.revisions.contains(&current) {
            self.decision.revisions.push(current);
        }
        self.decision.last_revision = self.decision.last_revision.max(current.number);
        self.decision.adopt = spec.adopt == Some(true);
        self.decision.holds = spec.holds.clone().unwrap_or_default();
        self.decision.holds.iter_mut().for_each(|hold| hold.until = condition::time(hold.until.0));
        (self.revision, self.current) = (Some(current.number), Some(revision.clone()));
        self.revision_to_save = (!is_stored).then(|| Write::SaveRevision {
            number: current.number,
            revision: Box::new(Revision::clone(revision)),
        });

        let catalogue = Catalogue::new(input, &self.decision, Some((current.number, revision)))
            .keeping_secrets_of(self.stable, &self.decision);
        let edited = app.metadata.generation != Some(before.observed_generation);
        let layout = std::mem::take(&mut self.placed.layout);
        let stable = before.stable_revision.filter(|&number| catalogue.revision(number).is_some());
        let scene = Scene::new(input, spec, &layout, &catalogue, stable.unwrap_or(Share::NO_REVISION));
        self.placed = scene.place(&mut self.decision, &mut self.desk, &mut self.alarm, edited);

        let (holds, revision) = (&Holds::of(&self.decision), current.number);
        let ground = Ground {
            input,
            spec,
            status: before,
            before: &layout,
            catalogue: &catalogue,
            holds,
            revision,
            stable,
            unknown,
            blocked: Blocked::of(input, &self.decision, unknown),
        };
        self.rolled =
            roll::roll(&ground, &mut self.decision, &mut self.placed, &mut self.desk, &mut self.alarm);
        self.stall = self.placed.stall.take();
        if self.rolled.status.as_ref().is_some_and(|rollout| rollout.phase == RolloutPhase::Complete) {
            self.stable = self.revision;
        }
    }

    /// What the decision's revisions render to.
    pub fn catalogue<'c>(&'c self, input: &'c Input<'c>) -> Catalogue<'c> {
        Catalogue::new(input, &self.decision, self.revision.zip(self.current.as_deref()))
            .keeping_secrets_of(self.stable, &self.decision)
    }

    /// The revision that the clusters run, or are on their way to.
    pub fn running_revision(&self) -> Option<i64> {
        let is_rolled_back =
            self.rolled.status.as_ref().is_some_and(|rollout| rollout.phase == RolloutPhase::RolledBack);
        self.revision.filter(|_| !is_rolled_back).or(self.stable)
    }

    fn give_orders(&mut self, input: &Input) {
        let (catalogue, mut orders, mut unrendered) =
            (self.catalogue(input), BTreeMap::new(), BTreeMap::new());
        let (mut content, mut secrets, layout) = (Vec::new(), StringMap::new(), &self.placed.layout);
        for (cluster, &share) in &layout.assigned {
            match catalogue.render(cluster, share) {
                Some(Ok(rendered)) => {
                    content.extend(cluster.as_str().bytes().chain(rendered.digest.0));
                    secrets.extend(rendered.secrets.clone());
                    orders.insert(cluster.clone(), Order::Run(rendered));
                }
                Some(Err(error)) => _ = unrendered.insert(cluster.clone(), error),
                None => {}
            }
        }
        (self.orders, self.unrendered) = (orders, unrendered);
        let held = self.decision.holds.iter();
        content.extend(held.flat_map(|hold| format!("{}{}", hold.cluster, hold.until.0).into_bytes()));
        self.decision.content = Some(Digest::of(content));
        // A cluster that is left as it runs may still use a Secret that nothing rendered here does.
        if self.orders.len() == layout.assigned.len() {
            self.decision.secrets.clear();
        }
        self.decision.secrets.extend(secrets);
        self.orders.extend(layout.removing().map(|cluster| (cluster.clone(), Order::Remove)));
    }

    /// Looks for copies that this hub never decided on, which means that it was restored or deposed.
    /// Those that differ from their order stall the app. Returns whether any other is due a restamp.
    fn find_unknown_copies(&mut self, input: &Input) -> Result<bool, NeedsLiveRead> {
        let known = |stamp: Stamp| {
            self.decision.history.contains(stamp) || input.tombstone.is_some_and(|t| t.covers(stamp))
        };
        let mut unknown = BTreeMap::new();
        let (mut to_restamp, holds) = (false, Holds::of(&self.decision));
        for (cluster, order) in &self.orders {
            let Some(copy) = input.live_copy(cluster) else {
                // A stall outlasts the absence of the cluster that caused it.
                unknown.extend(self.decision.unknown.get(cluster).map(|&slot| (cluster.clone(), slot)));
                continue;
            };
            // A hold may be all that protects a fix that was made by hand.
            let outlasts_our_hold =
                |slot: Slot| slot.held_until > holds.ordered(cluster).max(Some(input.now));
            match copy.slot.filter(|slot| !known(slot.stamp)) {
                None => {}
                Some(slot) if slot.is_removal_of_earlier_app(self.decision.born) => {}
                Some(slot) if slot.intent == order.intent() && !outlasts_our_hold(slot) => {
                    to_restamp |= copy.sent.is_none()
                }
                Some(slot) => unknown.extend([(cluster.clone(), slot)]),
            }
        }

        let grew = unknown.iter().any(|(cluster, slot)| self.decision.unknown.get(cluster) != Some(slot));
        if (grew || to_restamp) && input.verified.is_none() {
            return Err(NeedsLiveRead);
        }
        if grew || unknown.is_empty() {
            self.desk.withdraw(Request::Accept);
        }
        self.blocked = Blocked::of(input, &self.decision, &unknown);
        if !unknown.is_empty() {
            self.desk.offer(Request::Accept);
            let outcome = match self.blocked {
                Blocked::TheirClusters => "it is left as it runs, while the other clusters take new edits",
                Blocked::Moves => "it is left as it runs, and no other cluster gains or loses the app",
                Blocked::Everything => "the app is left as it runs",
            };
            let message = format!(
                "the copy on {} comes from a decision that this hub does not know, as after a restore, so \
                 {outcome}; {} shows what taking over would change",
                words::some_of(unknown.keys()),
                words::command("accept --plan", input.id),
            );
            self.stall = Some((Reason::HubBehindFleet, message));
        }
        self.decision.unknown = unknown;
        self.decision.unknown_contents = crate::unknown_contents::group(input, &self.decision);
        Ok(to_restamp)
    }

    /// Moves to the next stamp. The fence moves too where an instruction that was overtaken could still land:
    /// one from another process, or the removal of a cluster that is now wanted again.
    fn advance(&mut self, input: &Input, same_run: bool, takes_one_back: bool) {
        let decision = &mut self.decision;
        decision.stamp = if same_run { decision.stamp.next() } else { input.fresh_stamp() };
        if !same_run || takes_one_back {
            decision.fence = decision.stamp;
        }
        decision.history.add(decision.stamp);
        decision.history.keep_last(RUNS_KEPT);
    }
}

pub(crate) fn first_decision(input: &Input) -> Decision {
    let stamp = input.fresh_stamp();
    let mut history = flotilla_proto::History::default();
    history.add(stamp);
    Decision {
        format: Format,
        born: Born(input.now.as_millisecond()),
        stamp,
        fence: stamp,
        history,
        revisions: Vec::new(),
        last_revision: 0,
        content: None,
        secrets: StringMap::new(),
        adopt: false,
        arriving: Vec::new(),
        unknown: BTreeMap::new(),
        unknown_contents: Vec::new(),
        moves: Default::default(),
        removals: Default::default(),
        unmatched: Default::default(),
        releases: Default::default(),
        holds: Vec::new(),
    }
}
