//! Sets the autoscalers' upper bounds of an app with `share: Demand`, so that they never add up to more than the total.
//!
//! `loans` says which bound each cluster is to end up with. A lender's bound falls at once, but counts as the old one
//! until its agent has confirmed the new. Only then does a borrower's rise. Both steps are stored with the decision.
//!
//! A cluster that is leaving keeps its bound and is not counted, since its replacement must be made before it goes.

use std::collections::BTreeMap;

use flotilla_crds::{
    WebAppSpec,
    blocks::AutoscalingShare,
    decision::{LendingMemory, Lowering, PlacementMemory},
    duration::HumanDuration,
};
use flotilla_proto::{AgentReason, ClusterName, Phase, capability};

use super::{
    context::PlacementContext,
    loans::{Account, Ledger, Load},
};
use crate::model::{AppCopy, Assignments, ClusterMap, ConnectionState, MemberState, Share};

/// How long a lender has to confirm before it keeps its old bound, as a multiple of the hub's `--lost-after`.
const CONFIRM_WITHIN: u32 = 2;
/// How long a loan must be idle before it is returned, likewise.
const RETURN_AFTER: u32 = 20;

/// One of the clusters that divide the total.
struct Party<'a> {
    cluster: &'a ClusterName,
    account: Account,
    lowering: Option<Lowering>,
    /// Whether its autoscaler has the bound that it is assigned.
    is_settled: bool,
    /// Whether it has yet to confirm a lower bound, and is still expected to.
    is_awaited: bool,
}

/// Returns the bound that each cluster is to end up with, and moves `assignments` one safe step towards those. The
/// maximums in `wanted` are the fair shares.
pub(super) fn lend(
    context: &PlacementContext,
    wanted: &ClusterMap<Share>,
    memory: &mut PlacementMemory,
    assignments: &mut Assignments,
) -> BTreeMap<ClusterName, i32> {
    let previous = std::mem::take(&mut memory.lending);
    let Some(total) = context.split_maximum().filter(|_| shares_by_demand(context.spec)) else {
        return BTreeMap::new();
    };
    let party = |(cluster, fair): (_, &Share)| {
        let minimum = assignments.shares.get(cluster)?.replicas;
        let room = memory.room.get(cluster).copied();
        Party::new(context, &previous, cluster, minimum, fair.max_replicas?, room)
    };
    let mut parties: Vec<_> = wanted.iter().filter_map(party).collect();

    let mut ledger = Ledger::new(total, parties.iter().map(|party| party.account).collect());
    ledger.lend();
    if ledger.has_idle_loans() {
        let since = previous.idle_since.unwrap_or(context.input.now);
        match context.requeue.is_due(period(context, RETURN_AFTER).after(since)) {
            true => ledger.return_idle_loans(),
            false => memory.lending.idle_since = Some(since),
        }
    }
    parties.iter_mut().zip(ledger.accounts).for_each(|(party, account)| party.account = account);

    parties.iter_mut().for_each(|party| party.lower(context));
    raise(context, total, &mut parties);
    let may_wait = parties.iter().any(|party| party.is_awaited);
    for party in &parties {
        party.assign(context, may_wait, &mut memory.lending, assignments);
    }
    parties.into_iter().map(|party| (party.cluster.clone(), party.account.target)).collect()
}

/// Returns whether the clusters lend each other their parts of `maxReplicas`.
pub(crate) fn shares_by_demand(spec: &WebAppSpec) -> bool {
    let share = spec.enabled_autoscaling().and_then(|autoscaling| autoscaling.share);
    share == Some(AutoscalingShare::Demand)
        && spec.placement.as_ref().is_some_and(|placement| placement.split.is_some())
}

/// Returns whether the cluster's agent is too old to report its autoscaler. Such a cluster keeps its fair share.
pub(super) fn cannot_lend(member: &MemberState) -> bool {
    member.connection == ConnectionState::Connected
        && !member.capabilities.contains(capability::AUTOSCALER_STATUS)
}

fn period(context: &PlacementContext, multiple: u32) -> HumanDuration {
    HumanDuration(context.input.availability.lost_after * multiple)
}

/// Gives out the part of the total that no cluster can be using. Minimums come first.
fn raise(context: &PlacementContext, total: i32, parties: &mut [Party]) {
    let mut free = i64::from(total) - parties.iter().map(|party| i64::from(party.in_force())).sum::<i64>();
    for only_to_minimum in [true, false] {
        for party in parties.iter_mut().filter(|party| party.account.bound < party.account.target) {
            // One change at a time, so that a report shows which bound a copy has.
            let may_change = party.is_settled && context.input.live_copy(party.cluster).is_some();
            let goal =
                if may_change && !only_to_minimum { party.account.target } else { party.account.minimum };
            let in_force = party.in_force();
            let extra = (goal - in_force).min(free.try_into().unwrap_or(0)).max(0);
            party.account.bound = party.account.target.min(in_force + extra);
            free -= i64::from(extra);
        }
    }
}

impl<'a> Party<'a> {
    fn new(
        context: &PlacementContext,
        memory: &LendingMemory,
        cluster: &'a ClusterName,
        minimum: i32,
        fair_share: i32,
        room: Option<i32>,
    ) -> Option<Self> {
        let PlacementContext { input, previous, revisions, requeue, .. } = context;
        let (member, share) = (input.member(cluster)?, previous.shares.get(cluster));
        let bound = match share {
            // The cluster's revision may have no autoscaler yet.
            Some(share) => share.max_replicas.unwrap_or(fair_share),
            // With no previous decision, as after a restore, the running copies show what each cluster had.
            None if previous.shares.is_empty() => {
                input.live_copy(cluster).and_then(AppCopy::autoscaler_bound).unwrap_or(fair_share)
            }
            None => 0,
        };
        let copy = share.and_then(|&share| revisions.copy_in_sync(cluster, share)).filter(|copy| {
            let has_bound = match copy.autoscaler_bound() {
                None => cannot_lend(member) && copy.health().phase == Phase::Done,
                reported => reported == Some(bound),
            };
            has_bound && copy.scaled_to().is_none_or(|replicas| replicas <= bound)
        });
        let has_no_autoscaler =
            share.is_none_or(|share| share.revision == Share::NO_REVISION || share.max_replicas.is_none());
        let is_settled = copy.is_some() || has_no_autoscaler;

        let lowering = memory.lowering.get(cluster).copied().filter(|_| !is_settled);
        let is_awaited = lowering.is_some_and(|lowering| {
            let deadline = period(context, CONFIRM_WITHIN).after(lowering.since.max(member.history.since));
            !member.is_unavailable() && !requeue.is_due(deadline)
        });
        let mut account = Account {
            minimum,
            fair_share,
            limit: room.map_or(i32::MAX, |room| room.max(fair_share)),
            bound,
            load: match copy {
                Some(copy) => load_of(context, copy),
                None if bound == 0 => Load::New,
                None => Load::Unknown,
            },
            target: memory.promised.get(cluster).copied().unwrap_or(bound),
        };
        // A loan that is not confirmed in time is called off, so that the borrower can turn to another lender.
        if let Some(Lowering { from, .. }) = lowering.filter(|_| !is_awaited) {
            (account.bound, account.target, account.load) = (from, from, Load::CalledOff(bound));
        }
        if member.is_unavailable() {
            (account.limit, account.load) = (account.bound, Load::Unknown);
        } else if cannot_lend(member) || share.is_some_and(|share| share.max_replicas.is_none()) {
            (account.target, account.limit, account.load) = (fair_share, fair_share, Load::Unknown);
        }
        Some(Self { cluster, account, lowering, is_settled, is_awaited })
    }

    /// Returns the highest bound that the cluster's autoscaler may have.
    fn in_force(&self) -> i32 {
        self.lowering.map_or(0, |lowering| lowering.from).max(self.account.bound)
    }

    fn lower(&mut self, context: &PlacementContext) {
        if self.account.target >= self.account.bound {
            return;
        }
        // A cluster that waits for its first revision has no autoscaler, so no report would ever confirm the change.
        let share = context.previous.shares.get(self.cluster);
        if share.is_some_and(|share| share.revision != Share::NO_REVISION) && self.lowering.is_none() {
            self.lowering = Some(Lowering { from: self.account.bound, since: context.input.now });
            self.is_awaited =
                context.input.member(self.cluster).is_some_and(|member| !member.is_unavailable());
            context.requeue.schedule(period(context, CONFIRM_WITHIN).after(context.input.now));
        }
        self.account.bound = self.account.target;
    }

    /// A higher minimum and a new cluster wait for the lenders too, but only while `may_wait`: neither must hang on a
    /// cluster that does not answer.
    fn assign(
        &self,
        context: &PlacementContext,
        may_wait: bool,
        memory: &mut LendingMemory,
        assignments: &mut Assignments,
    ) {
        let Account { minimum, mut bound, target, .. } = self.account;
        let is_moving = || context.previous.leaving().chain(assignments.leaving()).next().is_some();
        if !may_wait || (bound == 0 && is_moving()) {
            bound = bound.max(minimum);
        }
        memory.promised.extend((target > bound).then(|| (self.cluster.clone(), target)));
        let lowering = self.lowering.filter(|lowering| lowering.from > bound);
        memory.lowering.extend(lowering.map(|lowering| (self.cluster.clone(), lowering)));
        if bound == 0 {
            assignments.shares.remove(self.cluster);
            assignments.arriving.remove(self.cluster);
        } else if let Some(share) = assignments.shares.get_mut(self.cluster) {
            (share.replicas, share.max_replicas) = (minimum.min(bound), Some(bound));
        }
    }
}

fn load_of(context: &PlacementContext, copy: &AppCopy) -> Load {
    // The agent changes nothing during a hold.
    let is_held = copy.health().held_until.is_some_and(|until| until > context.input.now);
    let Some(autoscaler) = copy.health().autoscaler.filter(|_| !is_held) else { return Load::Unknown };
    // More headroom is of no use to a cluster that cannot start the pods that it has.
    let is_full = matches!(copy.reason(), Some(AgentReason::Unschedulable | AgentReason::QuotaExceeded));
    if autoscaler.is_at_bound() && !is_full {
        Load::AtBound
    } else if autoscaler.wants_more {
        Load::Growing
    } else {
        let desired = autoscaler.desired_replicas.try_into().unwrap_or(i32::MAX);
        Load::Steady(copy.scaled_to().unwrap_or(0).max(desired))
    }
}
