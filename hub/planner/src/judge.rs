//! Compares a decision with the copies, and withholds the instructions that would not be safe yet.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::Decision;
use flotilla_proto::{Action, ChildSet, ClusterName, Intent};

use crate::{
    Copy, Input,
    decide::Decided,
    deliver::{Authority, Order, Verdict},
    holds::Holds,
    place,
    unknown::{Blocked, runs_known_copy},
};

impl Decided<'_> {
    /// Judges the copy on each live cluster that has an order.
    pub fn judge_copies(
        &self,
        input: &Input,
        claimed: &BTreeSet<ClusterName>,
    ) -> BTreeMap<ClusterName, Verdict> {
        let (authority, unknown) = (self.authority(input), &self.decision.unknown);
        let (assigned, holds) = (&self.placed.layout.assigned, Holds::of(&self.decision));
        // A removal can wait long for its cluster, and by then that may be the only one that serves.
        let is_served =
            assigned.is_empty() || assigned.keys().any(|cluster| input.is_serving(cluster) == Some(true));
        let must_wait = |cluster: &ClusterName, order: &Order| match order {
            Order::Run(_) => {
                self.placed.frozen.contains(cluster)
                    || input
                        .fleet
                        .get(cluster)
                        .is_none_or(|member| place::admits(input, member) != Some(true))
            }
            Order::Remove | Order::Release => !is_served && input.is_serving(cluster) == Some(true),
        };
        let is_blocked = |cluster: &ClusterName, order: &Order| {
            self.blocked != Blocked::TheirClusters
                && !(matches!(order, Order::Run(_)) && runs_known_copy(input, &self.decision, cluster))
        };
        let is_restamp = |due: &Verdict| matches!(due, Verdict::Send(sent) if sent.action == Action::Restamp);
        let judge = |(cluster, order): (&ClusterName, &Order)| {
            let (copy, hold) = (input.live_copy(cluster)?, holds.ordered(cluster));
            let verdict = match authority.judge(order, hold, copy) {
                _ if claimed.contains(cluster) || unknown.contains_key(cluster) => Verdict::Withheld,
                verdict @ (Verdict::InStep | Verdict::Sent) => verdict,
                ref due if !is_restamp(due) && is_blocked(cluster, order) => Verdict::Withheld,
                ref due if !is_restamp(due) && must_wait(cluster, order) => {
                    authority.pass_on_hold(hold, copy).unwrap_or(Verdict::Withheld)
                }
                _ if let Some(capability) = order.lacking_on(input.fleet.get(cluster)?) => {
                    authority.pass_on_hold(hold, copy).unwrap_or(Verdict::Lacks(capability.clone()))
                }
                verdict => verdict,
            };
            Some((cluster.clone(), verdict))
        };
        self.orders.iter().filter_map(judge).collect()
    }

    fn authority<'a>(&self, input: &Input<'a>) -> Authority<'a> {
        let Decision { born, stamp, fence, .. } = self.decision;
        Authority { app: input.id, born, stamp, fence }
    }

    /// For a cluster whose verdict was `Queued`.
    pub fn run_instruction(&self, input: &Input, cluster: &ClusterName, children: ChildSet) -> Verdict {
        let hold = self.decision.holds.iter().find(|hold| hold.cluster == *cluster).map(|hold| hold.until.0);
        let copy = input.live_copy(cluster).unwrap_or(Copy::EMPTY);
        Verdict::Send(self.authority(input).instruct(Action::Run(children), hold, copy))
    }

    pub fn drop_confirmed_removals(&mut self, input: &Input, verdicts: &BTreeMap<ClusterName, Verdict>) {
        self.placed.layout.leaving.retain(|cluster, _| {
            verdicts.get(cluster) != Some(&Verdict::InStep)
                || !input.live_copy(cluster).is_some_and(|copy| copy.has_done(Intent::Remove))
        });
    }
}
