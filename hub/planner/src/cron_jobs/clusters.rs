//! What is known about each cluster that has, or could be given, one of an app's cron jobs.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{Scheduling, blocks::StringMap, duration::HumanDuration};
use flotilla_proto::{ClusterName, Phase};

use super::context::CronJobContext;
use crate::{
    model::{AppCopy, ConnectionState, Holds, JoinState, MemberState, Restriction, UnreachableCause},
    placement,
    revision::cron_jobs::{self, ClusterCronJob},
};

pub(super) struct Clusters<'a> {
    pub facts: BTreeMap<&'a ClusterName, ClusterFacts<'a>>,
    /// The clusters that may have a job without the hub knowing, and that will soon say or become unreachable.
    pub undetermined: Vec<&'a ClusterName>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reachability {
    Connected,
    Reconnecting,
    Unreachable,
    /// It has been unreachable for `failover.after`, so no job waits for it.
    GivenUp,
}

/// Why the hub cannot take a job from a connected cluster, or give it one.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum RunnerObstacle {
    Orphan,
    UnknownCopy,
    Held,
    /// Its children cannot be rendered, its agent cannot apply them, or nothing may be sent to it.
    Withheld,
}

pub(super) struct ClusterFacts<'a> {
    pub member: &'a MemberState,
    pub revision: Option<i64>,
    /// The jobs in its revision.
    pub jobs: Vec<ClusterCronJob<'a>>,
    /// Those in the revision that the stored decision gives it.
    pub previous_jobs: Vec<ClusterCronJob<'a>>,
    pub reachability: Reachability,
    /// The CronJobs that its agent says may run there.
    pub reported: &'a [String],
    pub obstacle: Option<RunnerObstacle>,
    /// Whether its agent can apply its children, and it qualifies for the app.
    pub can_run: bool,
    /// Whether an instruction is on its way that the agent has not refused.
    pub is_receiving: bool,
    /// Whether no instruction from before the stored decision can still take effect there.
    pub is_settled: bool,
    /// Whether it is draining, or the app is leaving it.
    pub is_departing: bool,
    pub has_refused: bool,
    /// Whether its copy has failed or its connection is flapping.
    pub is_troubled: bool,
    pub has_copy: bool,
}

impl ClusterFacts<'_> {
    pub fn labels(&self) -> &StringMap {
        &self.member.labels
    }

    pub fn is_connected(&self) -> bool {
        self.reachability == Reachability::Connected
    }

    pub fn is_reachable(&self) -> bool {
        matches!(self.reachability, Reachability::Connected | Reachability::Reconnecting)
    }
}

impl<'a> Clusters<'a> {
    /// `remembered` are the clusters that the stored decision lists for any job.
    pub fn observe<'b>(
        context: &CronJobContext<'a>,
        remembered: impl Iterator<Item = &'b ClusterName>,
    ) -> Self {
        let CronJobContext { input, assignments, previous, .. } = *context;
        let mut names: BTreeSet<_> = assignments.clusters().collect();
        if !context.is_forecast {
            let reporting = input.fleet.copies.iter().filter(|(_, copy)| !copy.cron_jobs().is_empty());
            names.extend(reporting.map(|(cluster, _)| cluster).chain(previous.shares.keys()));
            names.extend(remembered.filter_map(|cluster| Some(input.fleet.get_key_value(cluster)?.0)));
        }
        let holds = Holds::of(context.decision);
        let with_facts = |cluster| {
            let member = input.member(cluster).filter(|member| member.join_state != JoinState::Invited)?;
            Some((cluster, facts(context, &holds, cluster, member)))
        };
        let undetermined =
            input.fleet.iter().filter(|(cluster, member)| is_undetermined(context, cluster, member));
        Self {
            facts: names.into_iter().filter_map(with_facts).collect(),
            undetermined: undetermined.map(|(cluster, _)| cluster).collect(),
        }
    }

    pub fn singleton_names(&self) -> BTreeSet<&'a str> {
        let jobs = self.facts.values().flat_map(|facts| &facts.jobs);
        jobs.filter(|job| job.scope.is_singleton()).map(|job| job.name).collect()
    }
}

fn facts<'a>(
    context: &CronJobContext<'a>,
    holds: &Holds,
    cluster: &'a ClusterName,
    member: &'a MemberState,
) -> ClusterFacts<'a> {
    let CronJobContext { input, assignments, previous, revisions, decision, is_forecast, .. } = *context;
    let jobs_in = |revision: Option<i64>| {
        let revision = revision.and_then(|number| revisions.get(number));
        revision
            .map(|revision| cron_jobs::on_cluster(&revision.spec, cluster, &member.labels))
            .unwrap_or_default()
    };
    let share = assignments.shares.get(cluster).copied();
    let rendered = share.and_then(|share| revisions.render(cluster, share)?.ok());
    let can_apply = rendered.is_some_and(|rendered| rendered.missing_capability(member).is_none());
    let qualifies = !context.disqualified.contains(cluster) && input.is_admitted_by(member) == Some(true);

    let copy = input.live_copy(cluster);
    let obstacle = copy.filter(|_| !is_forecast).and_then(|copy| {
        let is_sendable = match share {
            // A cluster that no longer qualifies is sent nothing, except to stop a job.
            Some(share) => can_apply && (qualifies || revisions.copy_with_children(cluster, share).is_some()),
            None => is_removal_sendable(context, cluster, copy),
        };
        obstacle(context, holds, cluster, copy).or((!is_sendable).then_some(RunnerObstacle::Withheld))
    });
    let copy = copy.unwrap_or(AppCopy::EMPTY);
    let has_refused = copy.refusal_cause().is_some();
    let is_receiving = copy.in_flight().is_some() && !has_refused;
    // The agent of a stopping cluster is sent the latest stamp, unless it cannot be sent anything.
    let has_latest_stamp =
        copy.stamp() == Some(decision.stamp) || obstacle.is_some() || (share.is_none() && !copy.runs());
    ClusterFacts {
        member,
        revision: share.map(|share| share.revision),
        jobs: jobs_in(assignments.revision_of(cluster)),
        previous_jobs: jobs_in(previous.revision_of(cluster)),
        reachability: reachability(context, cluster, member),
        reported: copy.cron_jobs(),
        obstacle,
        can_run: can_apply && qualifies,
        is_receiving,
        is_settled: has_refused || (!is_receiving && has_latest_stamp),
        is_departing: member.spec.scheduling == Scheduling::Draining || assignments.is_leaving(cluster),
        has_refused,
        is_troubled: copy.refusal().is_some()
            || copy.health().phase == Phase::Failed
            || member.history.is_flapping,
        has_copy: copy.runs() || is_forecast,
    }
}

fn reachability(context: &CronJobContext, cluster: &ClusterName, member: &MemberState) -> Reachability {
    let is_given_up = |failover| {
        context.decision.moves.displaced.contains(cluster)
            || placement::is_failover_due(context.input, failover, member, context.requeue)
    };
    match member.connection {
        ConnectionState::Connected => Reachability::Connected,
        ConnectionState::Reconnecting => Reachability::Reconnecting,
        ConnectionState::Unreachable(_) if context.failover.is_some_and(is_given_up) => Reachability::GivenUp,
        ConnectionState::Unreachable(_) => Reachability::Unreachable,
    }
}

fn obstacle(
    context: &CronJobContext,
    holds: &Holds,
    cluster: &ClusterName,
    copy: &AppCopy,
) -> Option<RunnerObstacle> {
    let CronJobContext { input, decision, assignments, .. } = *context;
    let is_deleted = |stamp| input.tombstone.is_some_and(|tombstone| tombstone.covers(stamp));
    let is_assigned = assignments.shares.contains_key(cluster) || assignments.is_leaving(cluster);
    let slot =
        copy.slot().filter(|slot| !slot.is_removal_of_earlier_app(decision.born) && !is_deleted(slot.stamp));
    if holds.active_until(input, cluster).is_some() {
        Some(RunnerObstacle::Held)
    } else if !is_assigned && slot.is_some_and(|slot| slot.intent.is_run()) {
        Some(RunnerObstacle::Orphan)
    } else {
        slot.filter(|slot| !decision.history.contains(slot.stamp)).map(|_| RunnerObstacle::UnknownCopy)
    }
}

/// A removal waits while the hub may have been restored, and while no other copy serves.
fn is_removal_sendable(context: &CronJobContext, cluster: &ClusterName, copy: &AppCopy) -> bool {
    let CronJobContext { input, decision, assignments, .. } = *context;
    let is_serving = |cluster: &ClusterName| input.is_serving(cluster) == Some(true);
    let is_pending = assignments.is_leaving(cluster) && copy.runs() && copy.in_flight().is_none();
    let is_needed = || is_serving(cluster) && !assignments.shares.keys().any(is_serving);
    !is_pending
        || (Restriction::of(input, decision, &decision.unknown) == Restriction::UnknownCopiesOnly
            && !is_needed())
}

fn is_undetermined(context: &CronJobContext, cluster: &ClusterName, member: &MemberState) -> bool {
    let CronJobContext { input, assignments, requeue, .. } = *context;
    let is_being_deleted = || {
        let mut deletions = input.tombstone.iter().flat_map(|tombstone| &tombstone.deletions);
        deletions.any(|deletion| deletion.clusters.contains_key(cluster))
    };
    let is_unheard = !member.history.has_connected && member.join_state != JoinState::Invited;
    match member.connection {
        // The instruction in flight may have overtaken one from the deleted app, which could still arrive first.
        ConnectionState::Connected => {
            is_being_deleted()
                && input
                    .live_copy(cluster)
                    .is_some_and(|copy| copy.in_flight().is_some() && copy.refusal().is_none())
        }
        ConnectionState::Reconnecting => {
            is_unheard
                || assignments.shares.contains_key(cluster)
                || assignments.is_leaving(cluster)
                || is_being_deleted()
        }
        // Agents may find a restored hub late and one by one, as its new address spreads through DNS.
        ConnectionState::Unreachable(UnreachableCause::Agent)
            if is_unheard && input.availability.is_outage =>
        {
            let timeout = HumanDuration(input.availability.lost_after * 10);
            input.availability.first_connection.is_some_and(|first| !requeue.is_due(timeout.after(first)))
        }
        ConnectionState::Unreachable(_) => false,
    }
}
