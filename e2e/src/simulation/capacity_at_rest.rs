//! Checks where a converged app's replicas and headroom are, and how they follow a change of load, room or size.

use flotilla_crds::{Failback, Placement, Request, WebAppSpec, WebAppStatus};
use flotilla_proto::quantity;
use serde_json::json;

use super::{
    capacity::DEMANDS,
    constants::{CLUSTERS, ZONE_LABEL},
    fleet::SimulatedFleet,
    invariants::summarise,
    sizing::Sizing,
};

/// Longer than a size takes to settle, and than an idle loan is kept.
const LONG_WAIT: u64 = 700;
/// Longer than the default `spillAfter`.
const SPILL_WAIT: u64 = 130;
/// Each tier is found full in turn, and a try of an earlier one may come between.
const MAX_SPILL_ROUNDS: usize = 12;

/// One cluster's part in the app. A cluster that is not assigned has 0 replicas.
#[derive(Debug)]
struct Part {
    name: &'static str,
    tier: usize,
    weight: u64,
    replicas: u64,
    bound: u64,
    demand: u64,
}

impl SimulatedFleet {
    /// Call this once the fleet has converged. It leaves the fleet converged.
    pub fn check_capacity(&mut self) {
        let Some(sizing) = self.user.sizing else { return };
        let Some(placement) = self.only_app().and_then(|(spec, _)| spec.placement) else { return };
        self.check_shares(&placement);
        if is_weighed(&placement) {
            self.check_small_change_moves_nothing();
        }
        if sizing == Sizing::ByDemand {
            self.change_load(placement.failover.is_none());
        } else if gives_back(&placement) && placement.split.is_some() {
            self.check_spill(&placement);
        } else {
            return;
        }
        self.settle();
        for _ in 0..4 {
            self.wait_seconds(LONG_WAIT);
            self.settle();
        }
        self.check_converged();
        self.check_shares(&placement);
    }

    fn only_app(&self) -> Option<(WebAppSpec, WebAppStatus)> {
        let app = self.env.api_server.borrow().apps.get(self.user.app_names[0]).ok()?;
        app.spec.ok().zip(app.status.ok())
    }

    /// Returns the size that the MemberCluster gives for `weighBy`, and checks that it is within a fifth of the real one.
    fn settled_millicores(&self, member: usize) -> u64 {
        let status = self.env.api_server.borrow().members.objects[CLUSTERS[member]].status.clone();
        let status = status.expect("the hub writes valid statuses");
        let cpu = status.settled_allocatable.map(|size| size.cpu).or(status.allocatable.map(|size| size.cpu));
        let settled =
            cpu.and_then(|cpu| quantity::parse(&cpu)).map_or(0, |cores| (cores * 1e3).round() as u64);
        let real = self.members[member].cluster.capacity.millicores.get().unwrap_or(0);
        assert!(
            settled.abs_diff(real) * 5 < settled,
            "{} rests at {settled}m, and has {real}m",
            CLUSTERS[member]
        );
        settled
    }

    fn parts(&self, placement: &Placement) -> Vec<Part> {
        let assignments = self.only_app().map(|(_, status)| status.assignments).unwrap_or_default();
        let part = |(member, name): (usize, &'static str)| {
            let group =
                assignments.iter().find(|group| group.clusters.iter().any(|other| other.as_str() == name));
            Part {
                name,
                tier: tier_of(placement, name),
                weight: if is_weighed(placement) { self.settled_millicores(member) } else { 1 },
                replicas: group.map_or(0, |group| group.replicas as u64),
                bound: group.and_then(|group| group.max_replicas).unwrap_or(0) as u64,
                demand: self.members[member].cluster.capacity.demand.get(),
            }
        };
        CLUSTERS.into_iter().enumerate().map(part).collect()
    }

    /// Checks a fleet in which every cluster is connected and has room.
    fn check_shares(&self, placement: &Placement) {
        // Exception: with Manual failback, the app stays where it was taken while an earlier tier was full or away.
        if placement.prefer.is_some() && !gives_back(placement) {
            return;
        }
        let (used, unused): (Vec<_>, Vec<_>) =
            self.parts(placement).into_iter().partition(|part| part.replicas > 0);
        for part in &used {
            let is_misplaced = match placement.split {
                Some(_) => part.tier > 0,
                None => unused.iter().any(|other| other.tier < part.tier),
            };
            assert!(!is_misplaced, "{} holds what an earlier tier can take: {used:?}", part.name);
            // Rounding takes each share less than one replica from its exact part.
            let outweighs =
                |other: &Part| (part.replicas - 1) * other.weight > (other.replicas + 1) * part.weight;
            assert!(!used.iter().any(outweighs), "{} has too much for its weight: {used:?}", part.name);
        }
        if let Some(total) = self.only_app().and_then(|(spec, _)| spec.autoscaling?.max_replicas) {
            check_bounds(total as u64, &used);
        }
    }

    /// With `loses_a_cluster`, one cluster is unreachable while the others ask for headroom.
    fn change_load(&mut self, loses_a_cluster: bool) {
        let lost = self.env.random_below(CLUSTERS.len());
        if loses_a_cluster {
            self.env.trace(|| format!("FAULT {} is partitioned", CLUSTERS[lost]));
            self.members[lost].is_partitioned = true;
            self.disconnect(lost);
            for _ in 0..2 {
                self.wait_seconds(40);
                self.settle();
            }
        }
        (0..CLUSTERS.len()).for_each(|member| self.set_demand(member, self.env.choose(&DEMANDS)));
        self.settle();
        self.members[lost].is_partitioned = false;
    }

    fn check_small_change_moves_nothing(&mut self) {
        let assignments = |fleet: &Self| fleet.only_app().map(|(_, status)| status.assignments);
        let before = assignments(self);
        for member in 0..CLUSTERS.len() {
            self.resize(member, self.settled_millicores(member) * self.env.choose(&[81, 119]) / 100);
        }
        for _ in 0..2 {
            self.settle();
            self.wait_seconds(LONG_WAIT);
        }
        self.settle();
        let after = assignments(self);
        assert!(after == before, "a change of under a fifth moves {before:?} to {after:?}");
    }

    /// Leaves the first tier with little room, and checks that later ones take just the rest. Then frees it, because a full
    /// tier is tried again for ever.
    fn check_spill(&mut self, placement: &Placement) {
        let total = placement.split.as_ref().map_or(0, |split| split.total_replicas as u64);
        let first_tier = || (0..CLUSTERS.len()).filter(|&member| tier_of(placement, CLUSTERS[member]) == 0);
        let mut room = 0;
        for member in first_tier() {
            let pods = self.env.choose(&[0, 1, 3]);
            self.set_room(member, Some(pods));
            room += pods;
        }
        let has_spilled = (0..MAX_SPILL_ROUNDS).any(|_| {
            self.wait_seconds(SPILL_WAIT);
            self.settle();
            // After a restore, a later tier may hold a removal that the hub does not know.
            self.make_request(self.user.app_names[0], Request::Accept);
            self.settle();
            let parts = self.parts(placement);
            let held =
                |tier| parts.iter().filter(|part| part.tier == tier).map(|part| part.replicas).sum::<u64>();
            [held(0), held(1), held(2)] == [room.min(total), total.saturating_sub(room), 0]
        });
        let status = self.only_app().map(|(_, status)| summarise(&status));
        assert!(
            has_spilled,
            "the first tier has room for {room} of {total} replicas, and the app has {status:?}"
        );
        first_tier().for_each(|member| self.set_room(member, None));
    }
}

fn check_bounds(total: u64, parts: &[Part]) {
    let total_weight: u64 = parts.iter().map(|part| part.weight).sum();
    let is_any_starved = parts.iter().any(|part| part.demand > part.bound);
    for part in parts {
        let fair_share = total * part.weight / total_weight;
        assert!(
            part.bound >= part.demand.min(fair_share),
            "{} has less than its demand and its fair share of {total}: {parts:?}",
            part.name
        );
        // Exception: a lender keeps a quarter more than it uses, and at least one replica.
        let used = part.demand.max(part.replicas);
        assert!(
            !is_any_starved || part.bound <= used + (used / 4).max(1),
            "{} keeps headroom that another cluster needs: {parts:?}",
            part.name
        );
    }
    assert!(
        parts.iter().map(|part| part.bound).sum::<u64>() == total,
        "the bounds are not {total}: {parts:?}"
    );
}

fn is_weighed(placement: &Placement) -> bool {
    placement.split.as_ref().is_some_and(|split| split.weigh_by.is_some())
}

fn gives_back(placement: &Placement) -> bool {
    let failback = placement.failover.as_ref().and_then(|failover| failover.failback);
    placement.prefer.is_some() && failback != Some(Failback::Manual)
}

fn tier_of(placement: &Placement, cluster: &str) -> usize {
    let tiers = placement.prefer.as_deref().unwrap_or_default();
    let position = tiers.iter().position(|tier| {
        tier.clusters.iter().flatten().any(|name| name.as_str() == cluster)
            || json!(tier.selector)["matchLabels"][ZONE_LABEL] == cluster
    });
    position.unwrap_or(tiers.len())
}
