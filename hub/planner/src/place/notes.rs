//! Puts a placement into words: what stalls it, what is amiss, and why each cluster was or was not chosen.

use flotilla_crds::{Failback, Placement, WaitingFor, condition::Reason, decision::Moves};
use flotilla_proto::{ClusterName, label};

use super::{Choice, Obstacle, Scene, qualify::worst_taint, shares::totals};
use crate::{
    layout::Layout,
    words::{count, some_of},
};

pub(super) fn stall(
    scene: &Scene,
    choice: &Choice,
    layout: &Layout,
    why_held: &str,
) -> Option<(Reason, String)> {
    let held: Vec<_> = layout.leaving_for(WaitingFor::Approval).collect();
    let approve = scene.command("approve-removals");
    match (choice.wanted.is_empty(), held.is_empty()) {
        (false, true) => None,
        (true, true) => Some((Reason::NoClusters, why_none(scene))),
        (true, false) => Some((
            Reason::NoClusters,
            format!(
                "{}; the app keeps running on {} until you mend that or run {approve}",
                why_none(scene),
                some_of(held)
            ),
        )),
        (false, false) => Some((
            Reason::RemovalsHeld,
            format!("taking the app off {} {why_held}; undo the change, or run {approve}", some_of(held)),
        )),
    }
}

fn why_none(scene: &Scene) -> String {
    if scene.placement.split.as_ref().is_some_and(|split| totals(scene.spec, split).0 == 0) {
        return "placement.split.totalReplicas is 0".into();
    }
    let is_no_match =
        |o: &Obstacle| matches!(o, Obstacle::NotAsked | Obstacle::NotJoined | Obstacle::NoSuchCluster);
    if let Some(cluster) = scene.input.fleet.keys().find(|c| !scene.obstacles.get(c).is_some_and(is_no_match))
    {
        let why =
            scene.obstacles.get(cluster).map_or("it is unreachable".into(), |obstacle| obstacle.explain().1);
        return format!(
            "no matching cluster can take the app ({cluster}: {why}); see {}",
            scene.command("explain")
        );
    }
    match &scene.spec.placement {
        None => format!(
            "no joined cluster is labelled {0}=true; run `kubectl label membercluster NAME {0}=true`, or set \
             spec.placement",
            label::DEFAULT
        ),
        Some(Placement { selector: Some(selector), .. }) => {
            format!(
                "no joined cluster matches the selector {selector}; compare it with `flotilla cluster list`"
            )
        }
        Some(Placement { clusters: Some(names), .. }) => format!(
            "no cluster that the placement names ({}) has joined; compare it with `flotilla cluster list`",
            some_of(names)
        ),
        Some(_) => "no cluster has joined; run `flotilla cluster invite NAME`".into(),
    }
}

pub(super) fn remark(scene: &Scene, choice: &Choice, moves: &Moves) -> Option<(Reason, String)> {
    let (wanted, asked) = (choice.wanted.len(), scene.count().unwrap_or(0));
    let rebalance = || scene.command("rebalance");
    Some(match () {
        () if wanted == 0 => return None,
        () if !choice.paused.is_empty() => {
            (Reason::FailoverPaused, "failover is paused, because over half of the fleet is away".into())
        }
        () if !choice.stuck.is_empty() => (
            Reason::CannotMove,
            format!("it cannot move off {}: {}", some_of(&choice.stuck), scene.why_stuck()),
        ),
        () if !moves.displaced.is_empty()
            && scene
                .placement
                .failover
                .as_ref()
                .is_some_and(|own| own.failback == Some(Failback::Automatic)) =>
        {
            (
                Reason::FailedOver,
                format!(
                    "it has failed over from {}, and moves back once that has been steady",
                    some_of(&moves.displaced)
                ),
            )
        }
        () if !moves.displaced.is_empty() => (
            Reason::FailedOver,
            format!("it has failed over from {}; {} moves it back", some_of(&moves.displaced), rebalance()),
        ),
        () if wanted < asked => (
            Reason::TooFewClusters,
            format!(
                "count asks for {asked}, but only {} can take the app; see {}",
                count(wanted, "cluster"),
                scene.command("explain")
            ),
        ),
        () if !moves.room.is_empty() => (
            Reason::Spilled,
            format!(
                "{} could not schedule a whole share; {} tries again",
                some_of(moves.room.keys()),
                rebalance()
            ),
        ),
        () => return None,
    })
}

impl Scene<'_> {
    fn command(&self, verb: &str) -> String {
        crate::words::command(verb, self.input.id)
    }

    pub fn why_stuck(&self) -> &'static str {
        match (&self.placement.count, &self.placement.split) {
            (None, None) => "without count or split it has nowhere else to go; change its placement",
            _ => "no other cluster can take its place",
        }
    }

    /// Why a cluster was or was not chosen.
    pub fn explain(&self, choice: &Choice, moves: &Moves, cluster: &ClusterName) -> String {
        let (obstacle, member) = (self.obstacles.get(cluster), self.input.fleet.get(cluster));
        if choice.wanted.contains_key(cluster) {
            let weight = self
                .placement
                .split
                .as_ref()
                .zip(member)
                .map(|(split, member)| split.weight_of(cluster, &member.labels));
            let facts = [
                Some(self.count().map_or("the placement matches it".into(), |count| {
                    format!("it is among the {count} picked")
                })),
                weight.map(|weight| format!("its weight is {weight}")),
                moves.room.get(cluster).map(|room| format!("it has room for {}", count(*room, "replica"))),
                moves.stand_ins.contains(cluster).then(|| "it stands in for another".into()),
                choice
                    .stuck
                    .contains(cluster)
                    .then(|| format!("the app should leave it, but {}", self.why_stuck())),
            ];
            return facts.into_iter().flatten().collect::<Vec<String>>().join("; ");
        }
        match (obstacle, member) {
            (Some(obstacle), _) => obstacle.explain().1,
            _ if moves.displaced.contains(cluster) => "the app has failed over from it".into(),
            _ if moves.room.get(cluster) == Some(&0) => "it could schedule none of its replicas".into(),
            (_, Some(member)) if !member.is_present() => "it is unreachable, so it is not picked".into(),
            _ if self.count().is_none() => "its share of the split is 0".into(),
            (_, Some(member)) if let Some(taint) = worst_taint(self.spec, member) => {
                format!("its taint {taint} makes it the last pick")
            }
            _ => format!("it qualifies, but count is met by {}", some_of(choice.wanted.keys())),
        }
    }
}
