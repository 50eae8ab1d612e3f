//! Gives one cluster a revision, if nothing stands in the way, and otherwise notes what does.

use flotilla_crds::{
    IntOrPercent,
    condition::{self, Reason},
};
use flotilla_proto::ClusterName;

use super::{
    Roll,
    window::{self, Windows},
};
use crate::{Link, layout::Share};

impl Roll<'_> {
    pub(super) fn is_updated(&self, cluster: &ClusterName) -> bool {
        self.layout.assigned.get(cluster).is_some_and(|share| share.revision == self.progress.revision)
    }

    /// Whether its copy has the new revision, whichever it is assigned.
    pub(super) fn holds_revision(&self, cluster: &ClusterName) -> bool {
        let share = self
            .layout
            .assigned
            .get(cluster)
            .map(|&share| Share { revision: self.progress.revision, ..share });
        share.is_some_and(|share| self.catalogue.copy_keeping(cluster, share).is_some())
    }

    pub(super) fn limit(&self, own: Option<IntOrPercent>) -> usize {
        own.or(self.rollout.max_concurrent).map_or(usize::MAX, |amount| amount.of(self.targets.len()).max(1))
    }

    pub(super) fn assign(&mut self, cluster: &ClusterName, revision: i64) {
        if let Some(share) = self.layout.assigned.get_mut(cluster) {
            share.revision = revision;
            self.fit(cluster);
        }
    }

    /// Says whether the cluster got the revision.
    pub(super) fn try_update(&mut self, cluster: &ClusterName, revision: i64, limit: usize) -> bool {
        let Some(obstacle) = self.obstacle(cluster, limit) else {
            self.assign(cluster, revision);
            if self.input.fleet.get(cluster).is_some_and(|member| member.absence().is_none())
                && !self.passed_over.contains(cluster)
            {
                self.unready.insert(cluster.clone(), condition::time(self.input.now).0);
            }
            return true;
        };
        self.waits.insert(cluster.clone(), obstacle);
        false
    }

    /// A cluster that is still at work on a superseded revision may keep its place.
    fn has_turn(&self, cluster: &ClusterName, limit: usize) -> bool {
        let updated = || self.unready.keys().filter(|other| self.is_updated(other)).count();
        self.unready.len() - self.overdue < limit
            || (self.unready.contains_key(cluster) && updated().saturating_sub(self.overdue) < limit)
    }

    fn obstacle(&mut self, cluster: &ClusterName, limit: usize) -> Option<(Reason, String)> {
        let member = self.input.fleet.get(cluster)?;
        // A cluster that runs nothing yet has nothing to disturb.
        let is_first = self.layout.assigned.get(cluster)?.revision == Share::NO_REVISION;
        let is_in_a_hurry = is_first || self.progress.is_return;
        let windows = if is_in_a_hurry {
            Windows::Open
        } else {
            window::at(&member.spec.update_windows, self.input.now)
        };
        let (reason, words) = match windows {
            _ if self.rollout.paused == Some(true) => (Reason::Paused, "the rollout is paused"),
            // It is given the revision when it can take it, so that its window and its turn still hold then.
            _ if !is_first && (member.link == Link::Awaited || member.absence().is_some()) => {
                (Reason::AwaitingAgent, "waiting for the agent to connect")
            }
            _ if self.holds.until(self.input, cluster).is_some() => (Reason::Held, "it is held"),
            Windows::ClosedUntil(start) => {
                self.alarm.has_come(start);
                self.opens_at.insert(cluster.clone(), start);
                return Some((Reason::WindowClosed, format!("its next update window opens at {start:.0}")));
            }
            Windows::Unreadable => {
                (Reason::WindowClosed, "the hub cannot read its updateWindows; check their timeZone")
            }
            Windows::Open if !self.has_turn(cluster, limit) => {
                (Reason::AwaitingTurn, "as many clusters are updating as maxConcurrent allows")
            }
            Windows::Open => return None,
        };
        Some((reason, words.into()))
    }

    /// Counts come from the spec, but whether there is an autoscaler comes from the revision. Where the two
    /// disagree, the cluster keeps the size that it has.
    pub(super) fn fit(&mut self, cluster: &ClusterName) {
        let (Some(share), Some(member)) =
            (self.layout.assigned.get_mut(cluster), self.input.fleet.get(cluster))
        else {
            return;
        };
        let Some(revision) = self.catalogue.revision(share.revision) else { return };
        let wanted = Share { revision: share.revision, ..self.asked.get(cluster).copied().unwrap_or(*share) };
        let earlier = self.before.assigned.get(cluster);
        *share = match (Share::is_autoscaled(&revision.spec, cluster, &member.labels), wanted.max_replicas) {
            (false, Some(_)) => {
                let scaled_to = self.input.live_copy(cluster).and_then(|copy| copy.scaled_to());
                let sizes = [self.spec.replicas, earlier.map(|share| share.replicas), scaled_to];
                Share {
                    replicas: sizes.into_iter().flatten().fold(wanted.replicas, i32::max),
                    max_replicas: None,
                    ..wanted
                }
            }
            (true, None) => match earlier.filter(|share| share.max_replicas.is_some()) {
                Some(&earlier) => Share { revision: wanted.revision, ..earlier },
                None => Share {
                    replicas: wanted.replicas.max(1),
                    max_replicas: Some(wanted.replicas.max(1)),
                    ..wanted
                },
            },
            _ => wanted,
        };
    }
}
