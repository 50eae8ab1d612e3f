//! Decides where an app runs: qualify, pick, give shares, guard the removals, and shift towards the result.

mod divide;
mod failover;
mod guard;
mod notes;
mod pick;
mod qualify;
mod shares;
mod shift;
mod spread;
mod typos;

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{
    Decision, Placement, Request, WaitingFor, WebAppSpec, condition::Reason, decision::Moves, duration::Span,
};
use flotilla_proto::ClusterName;
use pick::{Mode, Pick, Rank};
pub use qualify::asks_for;
pub(crate) use qualify::{Obstacle, admits};
pub(crate) use spread::affinity;

use crate::{
    Fleet, Input, Link, Loss, Standing,
    alarm::Alarm,
    catalogue::Catalogue,
    layout::{Layout, Share},
    requests::Desk,
};

/// What every step of a placement looks at.
pub(crate) struct Scene<'a> {
    input: &'a Input<'a>,
    spec: &'a WebAppSpec,
    placement: Placement,
    before: &'a Layout,
    catalogue: &'a Catalogue<'a>,
    /// For a cluster that gains the app. The others keep theirs.
    revision: i64,
    obstacles: BTreeMap<&'a ClusterName, Obstacle>,
}

/// Where the app is to end up.
#[derive(Default)]
pub(crate) struct Choice {
    pub wanted: BTreeMap<ClusterName, Share>,
    /// Clusters that the placement names, but that cannot take the app.
    pub absent: BTreeMap<ClusterName, Obstacle>,
    /// Clusters that it should leave, but cannot.
    pub stuck: BTreeSet<ClusterName>,
    /// Clusters that it leaves by drain, failover, spill or rebalance, which the removal guard lets pass.
    moved_off: BTreeSet<ClusterName>,
    /// The autoscalers' minimum is raised for a move.
    has_floor: bool,
    /// How many picks are missing that a cluster which is away could make up.
    awaited: usize,
    /// Clusters that it would fail over from, were most of the fleet not away.
    paused: BTreeSet<ClusterName>,
    /// Any matching cluster's coming or going may change the choice.
    pub is_seeking: bool,
    pub wants_failover_turn: bool,
}

#[derive(Default)]
pub(crate) struct Placed {
    pub layout: Layout,
    pub choice: Choice,
    /// Copies that no longer qualify. They are left exactly as they run until they go.
    pub frozen: BTreeSet<ClusterName>,
    /// Nothing is placed yet, because agents may still have copies to tell of.
    pub awaits_agents: bool,
    pub stall: Option<(Reason, String)>,
    /// Why the app is not where its placement would have it.
    pub remark: Option<(Reason, String)>,
}

impl<'a> Scene<'a> {
    pub fn new(
        input: &'a Input<'a>,
        spec: &'a WebAppSpec,
        before: &'a Layout,
        catalogue: &'a Catalogue<'a>,
        revision: i64,
    ) -> Self {
        let named = spec.placement.iter().flat_map(|placement| placement.clusters.iter().flatten());
        let known = input.fleet.keys().chain(named.filter(|cluster| !input.fleet.contains_key(*cluster)));
        let obstacles =
            known.filter_map(|cluster| Some((cluster, qualify::obstacle(input, spec, cluster)?))).collect();
        Self {
            input,
            spec,
            placement: spec.placement.clone().unwrap_or_default(),
            before,
            catalogue,
            revision,
            obstacles,
        }
    }

    /// A split cannot be on more clusters than it has replicas.
    fn count(&self) -> Option<usize> {
        let total =
            self.placement.split.as_ref().map(|split| shares::totals(self.spec, split).0.unsigned_abs());
        self.placement.count.map(|count| count.min(total.unwrap_or(count)) as usize)
    }

    /// Whether what one cluster gets depends on which others there are.
    fn is_choosy(&self) -> bool {
        self.placement.count.is_some() || self.placement.split.is_some()
    }

    fn spread_by(&self) -> &[String] {
        self.placement.spread_by.as_deref().unwrap_or_default()
    }

    /// Lowest for the copies that are most likely to be serving.
    fn usefulness(&self, cluster: &ClusterName) -> u8 {
        match self.input.is_serving(cluster) {
            Some(true) => 0,
            None if !self.before.arriving.contains(cluster) => 1,
            None => 2,
            Some(false) => 3,
        }
    }

    /// Whether a choice made now could pass over a cluster only because its agent has not connected yet.
    fn is_too_early(&self, alarm: &mut Alarm) -> bool {
        let (turnout, is_first) = (self.input.turnout, self.before.assigned.is_empty());
        // The agents may find a restored hub late and one by one, as its name spreads through DNS.
        let patience = Span(turnout.lost_after * if turnout.is_outage { 10 } else { 1 });
        let mut may_yet_come =
            || is_first && turnout.first_heard.is_some_and(|at| !alarm.has_come(patience.after(at)));
        let may_qualify = |cluster| self.obstacles.get(cluster).is_none_or(Obstacle::lets_stay);
        self.is_choosy()
            && self.input.fleet.iter().any(|(cluster, member)| {
                !member.attendance.heard
                    && may_qualify(cluster)
                    && (member.link == Link::Awaited
                        || (member.link == Link::Lost(Loss::Agent) && may_yet_come()))
            })
    }

    pub fn place(&self, decision: &mut Decision, desk: &mut Desk, alarm: &mut Alarm, edited: bool) -> Placed {
        let is_too_early = self.is_too_early(alarm);
        if is_too_early && self.before.assigned.is_empty() {
            let choice = Choice { is_seeking: true, ..Choice::default() };
            return Placed { layout: self.before.clone(), choice, awaits_agents: true, ..Placed::default() };
        }
        let moves = &mut decision.moves;
        let mode = match () {
            () if is_too_early => Mode::Sticky,
            () if desk.take_unprompted(Request::Rebalance) => Mode::Rebalance,
            () if moves.spread_by != self.spread_by() && !self.before.assigned.is_empty() => Mode::Respread,
            () => Mode::Sticky,
        };
        if !is_too_early {
            moves.spread_by = self.spread_by().to_vec();
        }
        let mut choice = self.choose(moves, mode, alarm);
        choice.is_seeking |= is_too_early;

        let ruling =
            guard::rule(self, &choice, &mut decision.removals, &mut decision.unmatched, desk, edited);
        let (lowered, why_held) = (self.note_total(moves), ruling.why_held.clone());
        let leavers: Vec<_> = ruling.cleared.iter().chain(&ruling.held).copied().collect();
        shares::raise_floor(self, moves, &leavers, &mut choice.wanted);
        choice.has_floor = moves.floor.is_some();
        let layout = shift::shift(self, &choice, ruling, lowered, edited);
        moves
            .ousted
            .retain(|cluster| layout.leaving.get(cluster).is_some_and(|&what| what != WaitingFor::Removal));
        moves.stand_ins.retain(|_| !moves.displaced.is_empty() || !moves.ousted.is_empty());

        let no_longer_qualifies =
            |cluster: &&ClusterName| self.obstacles.get(*cluster).is_some_and(|o| !o.lets_stay());
        Placed {
            frozen: layout.assigned.keys().filter(no_longer_qualifies).cloned().collect(),
            awaits_agents: false,
            stall: notes::stall(self, &choice, &layout, &why_held),
            remark: notes::remark(self, &choice, moves),
            layout,
            choice,
        }
    }

    fn choose(&self, moves: &mut Moves, mode: Mode, alarm: &mut Alarm) -> Choice {
        let is_gone = |cluster: &ClusterName| {
            !self.input.fleet.contains_key(cluster)
                || self.obstacles.get(cluster).is_some_and(|o| !o.lets_stay())
        };
        // A cluster that is still away is no home to go back to, even on request.
        let is_away =
            |cluster: &ClusterName| self.input.fleet.get(cluster).is_some_and(|member| !member.is_present());
        moves.displaced.retain(|cluster| {
            self.placement.failover.is_some()
                && !is_gone(cluster)
                && (mode != Mode::Rebalance || is_away(cluster))
        });
        if mode == Mode::Rebalance {
            (moves.cramped, moves.room) = Default::default();
        }
        shares::measure_room(self, moves, alarm);

        let mut due = failover::due(self, moves, alarm);
        let mut pick = pick::pick(self, moves, &due, mode);
        let wants_failover_turn =
            !self.input.has_failover_turn && due.away.iter().any(|cluster| !pick.taken.contains(cluster));
        if wants_failover_turn {
            due.away.clear();
            pick = pick::pick(self, moves, &due, mode);
        }
        let wanted = shares::shares(self, moves, mode, &pick.taken);
        self.note_moves(moves, &due, &pick);

        let is_deliberate = mode == Mode::Rebalance || pick.ranks.values().any(|&rank| rank == Rank::Home);
        let is_moved_off = |cluster: &&ClusterName| match pick.ranks.get(*cluster) {
            Some(Rank::LastResort | Rank::Returned) => true,
            Some(_) => is_deliberate || moves.room.contains_key(*cluster),
            None => false,
        };
        let named = self.placement.clusters.iter().flatten().filter(|_| self.count().is_none());
        let absent = named.filter(|cluster| !pick.taken.contains(cluster)).filter_map(|cluster| {
            let obstacle = self.obstacles.get(cluster)?;
            // A split does without these on purpose.
            let is_meant = self.placement.split.is_some()
                && matches!(obstacle, Obstacle::Weightless | Obstacle::Draining);
            (!is_meant).then(|| (cluster.clone(), obstacle.clone()))
        });
        let short = self.count().unwrap_or(0).saturating_sub(pick.taken.len());
        let away = self
            .input
            .fleet
            .keys()
            .filter(|c| !self.obstacles.contains_key(c) && !pick.ranks.contains_key(c));
        let away = away.count();
        let stuck: BTreeSet<_> =
            wanted.keys().filter(|c| pick.ranks.get(c) == Some(&Rank::LastResort)).cloned().collect();
        Choice {
            absent: absent.collect(),
            moved_off: self.before.assigned.keys().filter(is_moved_off).cloned().collect(),
            awaited: away.min(short),
            is_seeking: short > 0
                || (away > 0 && self.count().is_none())
                || due.is_watching
                || !stuck.is_empty()
                || !moves.displaced.is_empty(),
            has_floor: false,
            paused: due.paused,
            wants_failover_turn,
            wanted,
            stuck,
        }
    }

    fn note_moves(&self, moves: &mut Moves, due: &failover::Due, Pick { taken, .. }: &Pick) {
        let is_ousted = |cluster: &&ClusterName| self.obstacles.get(*cluster).is_some_and(Obstacle::ousts);
        moves.ousted = self.before.assigned.keys().filter(is_ousted).cloned().collect();
        moves.displaced.extend(due.away.iter().cloned());
        moves.displaced.retain(|cluster| !taken.contains(cluster));

        let is_left =
            |cluster: &ClusterName| self.before.assigned.contains_key(cluster) && !taken.contains(cluster);
        if self.count().is_some() && moves.displaced.iter().chain(&moves.ousted).any(is_left) {
            let fresh = taken.iter().filter(|&&cluster| !self.before.assigned.contains_key(cluster));
            moves.stand_ins.extend(fresh.map(|&cluster| cluster.clone()));
        }
        moves.stand_ins.retain(|cluster| taken.contains(cluster));
    }

    /// Gives how much lower a split's total is than it was.
    fn note_total(&self, moves: &mut Moves) -> i64 {
        let total = self.placement.split.as_ref().map(|split| shares::totals(self.spec, split).0);
        let staying =
            self.before.assigned.iter().filter(|(cluster, _)| !self.before.leaving.contains_key(*cluster));
        let earlier = std::mem::replace(&mut moves.total, total).map(i64::from);
        let earlier = earlier.unwrap_or_else(|| staying.map(|(_, share)| i64::from(share.replicas)).sum());
        total.map_or(0, |total| (earlier - i64::from(total)).max(0))
    }
}

/// Forgets the clusters that are no longer members. Their copies are left alone.
pub(crate) fn forget_departed(mut layout: Layout, fleet: &Fleet) -> Layout {
    let member = |name: &ClusterName| fleet.get(name).is_some_and(|m| m.standing != Standing::Invited);
    layout.assigned.retain(|name, _| member(name));
    layout.leaving.retain(|name, _| member(name));
    layout
}
