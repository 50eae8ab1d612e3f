//! Checks that the members' autoscalers never have more than `maxReplicas` between them. Only one app is ever autoscaled.

use std::collections::BTreeMap;

use flotilla_crds::{State, WebAppStatus};
use flotilla_proto::ClusterName;

use super::status_change::{StatusChange, leaving_in, shares_in};

type Bounds = BTreeMap<ClusterName, u64>;

#[derive(Default)]
pub struct BoundFacts {
    /// The upper bounds that the members really have.
    on_members: Bounds,
    /// The highest bound that each cluster has been assigned since the members last had just what was assigned.
    highest: Bounds,
    /// What `on_members` may add up to: the total, and what the exceptions have added since that time.
    ceiling: u64,
    /// Whether the members may have bounds that the hub has no record of.
    is_unaccounted: bool,
    total: u64,
}

fn bounds_in(status: &WebAppStatus) -> Bounds {
    let groups = status.assignments.iter().filter_map(|group| Some((group, group.max_replicas? as u64)));
    groups
        .flat_map(|(group, bound)| group.clusters.iter().map(move |cluster| (cluster.clone(), bound)))
        .collect()
}

fn bound_of(bounds: &Bounds, cluster: &ClusterName) -> u64 {
    bounds.get(cluster).copied().unwrap_or(0)
}

impl BoundFacts {
    pub fn on_autoscaler_applied(&mut self, cluster: &ClusterName, bound: u64) {
        self.on_members.insert(cluster.clone(), bound);
        // Exception: after `accept`, or in a new app of the same name, the hub starts from bounds that the members may not have.
        assert!(
            self.is_unaccounted || self.on_members.values().sum::<u64>() <= self.ceiling,
            "the autoscalers have the bounds {:?}, and may have {} with a total of {}",
            self.on_members,
            self.ceiling,
            self.total
        );
    }

    pub fn on_autoscaler_removed(&mut self, cluster: &ClusterName) {
        self.on_members.remove(cluster);
    }

    /// Ends every exception, if the members have what is assigned. No instruction may be on its way.
    pub fn on_fleet_at_rest(&mut self, status: &WebAppStatus) {
        let fits = self.on_members.values().sum::<u64>() <= self.total;
        let is_known = status.decision.as_ref().is_some_and(|decision| decision.unknown.is_empty());
        if fits && is_known && status.leaving.is_empty() && bounds_in(status) == self.on_members {
            (self.ceiling, self.is_unaccounted, self.highest) = (self.total, false, self.on_members.clone());
        }
    }

    pub(super) fn check_write(&mut self, change: StatusChange) {
        let StatusChange { spec, previous, next, .. } = change;
        let Some(total) = spec.autoscaling.as_ref().and_then(|autoscaling| autoscaling.max_replicas) else {
            return;
        };
        self.total = total as u64;
        self.is_unaccounted |= previous.decision.is_none() && !self.highest.is_empty();
        self.is_unaccounted |= previous.handled.accept != next.handled.accept;
        let (before, mut staying, leaving) = (bounds_in(previous), bounds_in(next), leaving_in(next));
        staying.retain(|cluster, _| !leaving.contains(cluster));
        // Exception: the app takes back an orphan, or a copy that it was removing, and has no record of its bound.
        self.is_unaccounted |= staying
            .keys()
            .any(|cluster| self.on_members.contains_key(cluster) && !before.contains_key(cluster));

        // Exception: a cluster that leaves, or is no longer a member, keeps its bound while the others divide the total.
        let gone = self.highest.iter().filter(|(cluster, _)| !staying.contains_key(*cluster));
        // Exception: the ceiling does not fall with the total, since a member may have yet to hear of that.
        self.ceiling = self.ceiling.max(self.total + gone.map(|(_, bound)| bound).sum::<u64>());

        let excess_with = |earlier: &Bounds| {
            let in_force = staying.iter().map(|(cluster, &bound)| bound.max(bound_of(earlier, cluster)));
            in_force.sum::<u64>().saturating_sub(self.total)
        };
        // A higher bound than the members have may still be on its way to one of them.
        let (excess, possible_excess) = (excess_with(&self.on_members), excess_with(&self.highest));
        let minimums = shares_in(next);
        for (cluster, &bound) in staying.iter().filter(|_| !self.is_unaccounted) {
            // Exception: a cluster gets its minimum in a move, or when a lender does not answer.
            if bound == minimums[cluster].replicas {
                self.ceiling +=
                    bound.saturating_sub(bound_of(&before, cluster)).min(excess.max(possible_excess));
                continue;
            }
            // Exception: a hub that has found copies which it does not know answers only for what reaches the members.
            if excess == 0 || next.decision.as_ref().is_some_and(|decision| !decision.unknown.is_empty()) {
                continue;
            }
            // Exception: a lender whose loan is called off has its bound back, though it may have lowered it by now.
            assert!(
                bound <= bound_of(&self.highest, cluster).max(bound_of(&before, cluster)),
                "{cluster} is raised too early: {staying:?} is assigned of {total}, and the members have {:?}",
                self.on_members
            );
        }
        self.check_unreachable_keeps_bound(change, &before, &staying);
        for (cluster, bound) in bounds_in(next) {
            let highest = self.highest.entry(cluster).or_default();
            *highest = bound.max(*highest);
        }
    }

    fn check_unreachable_keeps_bound(&self, change: StatusChange, before: &Bounds, staying: &Bounds) {
        let StatusChange { previous, next, .. } = change;
        let minimums_before = shares_in(previous);
        let has_higher_minimum = shares_in(next).iter().any(|(cluster, share)| {
            minimums_before.get(cluster).is_none_or(|earlier| earlier.replicas < share.replicas)
        });
        // Exception: bounds that do not fit in the total are lowered wherever they are.
        if has_higher_minimum || self.ceiling > self.total || self.is_unaccounted {
            return;
        }
        for row in next.clusters.iter().filter(|row| row.state == State::Unreachable) {
            let had = bound_of(before, &row.name);
            assert!(
                staying.get(&row.name).is_none_or(|&bound| bound >= had),
                "{} is unreachable, and its bound of {had} is lent: {staying:?}",
                row.name
            );
        }
    }
}
