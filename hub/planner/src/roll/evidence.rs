//! What is known, from the current streams alone, about the new revision on each cluster.

use flotilla_crds::{condition, duration::Span};
use flotilla_proto::{ClusterName, Phase, Reason};
use jiff::Timestamp;

use super::{Roll, failure};
use crate::{Copy, Link, deliver::Order};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Evidence {
    /// Away, or its agent is too old, or nothing may be sent to it. It catches up later.
    Skipped,
    /// Silent for too short a time to be skipped.
    Unheard,
    Held(Timestamp),
    /// It has not been given the revision.
    Behind,
    Updating,
    Ready,
    Failed(String),
}

impl Roll<'_> {
    pub(super) fn evidence(&mut self, cluster: &ClusterName) -> Evidence {
        let found = self.look(cluster);
        if found == Evidence::Behind && self.is_still_at_work(cluster) {
            return found;
        }
        // No deadline runs while someone else keeps the Deployment from rolling.
        let is_paused = self
            .input
            .live_copy(cluster)
            .is_some_and(|copy| reason_of(copy) == Some(Reason::DeploymentPaused));
        if is_paused || !matches!(found, Evidence::Updating | Evidence::Unheard) {
            self.unready.remove(cluster);
            return found;
        }
        let Some(member) = self.input.fleet.get(cluster).filter(|_| found == Evidence::Updating) else {
            return found;
        };
        // Time in which the hub could not hear the cluster is not held against it.
        let since = *self.unready.entry(cluster.clone()).or_insert(condition::time(self.input.now).0);
        let deadline = self.deadline();
        if !self.alarm.has_come(deadline.after(since.max(member.attendance.since))) {
            return found;
        }
        self.overdue += 1;
        let cause = self.input.live_copy(cluster).and_then(|copy| copy.health.cause.as_ref());
        let cause = cause.map(|cause| format!(" ({}: {})", cause.reason, cause.message)).unwrap_or_default();
        Evidence::Failed(format!("it was not Ready within {deadline}{cause}"))
    }

    fn deadline(&self) -> Span {
        failure::deadline(self.spec)
    }

    /// For a cluster that is not on this rollout's way, but counts against `maxConcurrent` until the deadline.
    pub(super) fn is_still_at_work(&mut self, cluster: &ClusterName) -> bool {
        let (Some(&since), Some(&share)) = (self.unready.get(cluster), self.layout.assigned.get(cluster))
        else {
            return false;
        };
        self.catalogue.copy_holding(cluster, share).is_none_or(|copy| copy.health.phase == Phase::Working)
            && self.input.fleet.get(cluster).is_some_and(|member| member.absence().is_none())
            && !self.passed_over.contains(cluster)
            && !self.alarm.has_come(self.deadline().after(since))
    }

    pub(super) fn look(&mut self, cluster: &ClusterName) -> Evidence {
        let (Some(member), Some(&share)) = (self.input.fleet.get(cluster), self.layout.assigned.get(cluster))
        else {
            return Evidence::Skipped;
        };
        let held_until = self.holds.until(self.input, cluster);
        let otherwise = |evidence| held_until.map_or(evidence, Evidence::Held);
        match () {
            () if member.absence().is_some() => return Evidence::Skipped,
            () if member.link == Link::Awaited => return Evidence::Unheard,
            () if share.revision != self.progress.revision => return otherwise(Evidence::Behind),
            () if self.passed_over.contains(cluster) => return Evidence::Skipped,
            () => {}
        }
        let Some(copy) = self.catalogue.copy_holding(cluster, share) else {
            let refusal = self.input.live_copy(cluster).and_then(|copy| copy.refused());
            return match (self.catalogue.render(cluster, share), refusal) {
                (Some(Err(error)), _) => Evidence::Failed(error),
                (Some(Ok(rendered)), _) if Order::Run(rendered.clone()).lacking_on(member).is_some() => {
                    Evidence::Skipped
                }
                (_, Some(cause)) => Evidence::Failed(format!("{}: {}", cause.reason, cause.message)),
                _ => otherwise(Evidence::Updating),
            };
        };
        let replicas = copy.scaled_to().unwrap_or(share.replicas).unsigned_abs() as usize;
        match reason_of(copy) {
            // An autoscaler that meets a quota is no fault of the revision.
            Some(Reason::QuotaExceeded) if copy.lapses.is_up => Evidence::Ready,
            Some(Reason::RouteRefused) if self.keeps_routing(cluster) => Evidence::Ready,
            _ if let Some(count) = copy.lapses.too_many_since(self.progress.started, replicas) => {
                Evidence::Failed(format!("its pods were Ready, and then stopped being so {count} times"))
            }
            _ if let Some(since) = copy.lapses.unanswered_since()
                && self.stable.is_some()
                && !self.keeps_routing(cluster)
                && !self.alarm.has_come(failure::GATEWAY_PATIENCE.after(since)) =>
            {
                otherwise(Evidence::Updating)
            }
            _ if let Some(since) = copy.lapses.stuck_since() => {
                let grace = failure::grace(self.deadline());
                if !self.alarm.has_come(grace.after(since.max(self.progress.started))) {
                    return otherwise(Evidence::Updating);
                }
                let cause =
                    copy.health.cause.as_ref().map(|cause| format!("{}: {}", cause.reason, cause.message));
                Evidence::Failed(cause.unwrap_or_else(|| "the agent gave no cause".into()))
            }
            _ if copy.lapses.is_up && copy.health.phase != Phase::Failed => Evidence::Ready,
            _ => otherwise(Evidence::Updating),
        }
    }

    /// Whether the cluster's route and Services are the same as in the stable revision.
    fn keeps_routing(&self, cluster: &ClusterName) -> bool {
        let routing = |revision| self.catalogue.render_with_any_counts(cluster, revision)?.ok()?.routing;
        self.stable.and_then(routing).is_some_and(|stable| Some(stable) == routing(self.progress.revision))
    }
}

fn reason_of(copy: &Copy) -> Option<Reason> {
    copy.health.cause.as_ref().map(|cause| cause.reason)
}
