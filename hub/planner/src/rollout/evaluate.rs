//! Works out each cluster's `UpdateState`, from reports on the current streams only.

use flotilla_crds::condition::{self, Reason};
use flotilla_proto::{AgentReason, Cause, ClusterName, Phase};

use super::{
    active::ActiveRollout,
    context::RolloutContext,
    gates::ability,
    timeouts,
    update_state::{UpdateState, Verification},
    verify::Verdict,
};
use crate::model::{AppCopy, ConnectionState, MemberState, Share};

impl ActiveRollout<'_> {
    /// Returns a cluster's state, and starts, stops or checks its deadline.
    pub(super) fn evaluate(&mut self, cluster: &ClusterName) -> UpdateState {
        let RolloutContext { input, spec, requeue, .. } = self.context;
        let state = self.observe(cluster);
        // A cluster that is reconnecting may not have passed its hooks and checks yet.
        let may_be_verifying = || {
            state == UpdateState::Reconnecting
                && !self.gate_set.is_empty()
                && self.needs_verification()
                && self.is_updated(cluster)
                && !self.unready.contains_key(cluster)
        };
        self.busy += usize::from(matches!(state, UpdateState::Verifying(_)) || may_be_verifying());
        if state == UpdateState::Pending && self.is_still_updating(cluster) {
            return state;
        }
        // No deadline runs while someone has paused the Deployment on the member.
        let copy = input.live_copy(cluster);
        let is_paused = copy.and_then(AppCopy::reason) == Some(AgentReason::DeploymentPaused);
        if is_paused || !matches!(state, UpdateState::Updating | UpdateState::Reconnecting) {
            self.unready.remove(cluster);
            return state;
        }
        let Some(member) = input.member(cluster).filter(|_| state == UpdateState::Updating) else {
            return state;
        };

        // The deadline starts again when the cluster reconnects.
        let since = *self.unready.entry(cluster.clone()).or_insert(condition::time(input.now).0);
        let deadline = timeouts::deadline(spec);
        if !requeue.is_due(deadline.after(since.max(member.history.since))) {
            return state;
        }
        self.overdue += 1;
        let cause =
            copy.and_then(|copy| copy.health().cause.as_ref()).map(|cause| format!(" ({})", describe(cause)));
        self.fail_or_skip(cluster, format!("it was not Ready within {deadline}{}", cause.unwrap_or_default()))
    }

    /// The revision is not at fault if the member has trouble with a kind that the stable revision has too. A rollback
    /// would not help, and the agent retries.
    fn fail_or_skip(&self, cluster: &ClusterName, cause: String) -> UpdateState {
        let reason = self.context.input.live_copy(cluster).and_then(AppCopy::reason);
        let is_members_trouble =
            matches!(reason, Some(AgentReason::KindNotAllowed | AgentReason::KindUnavailable));
        if is_members_trouble && self.adds_no_kind(cluster) {
            UpdateState::Skipped
        } else {
            UpdateState::Failed(cause)
        }
    }

    /// Returns whether the cluster is still updating to the revision that it is assigned, and is within the deadline.
    /// Such a cluster counts against `maxConcurrent`, even if that revision is not the one being rolled out.
    pub(super) fn is_still_updating(&self, cluster: &ClusterName) -> bool {
        let RolloutContext { spec, revisions, requeue, .. } = self.context;
        let Some((&since, &share)) = self.unready.get(cluster).zip(self.assignments.shares.get(cluster))
        else {
            return false;
        };
        revisions.copy_in_sync(cluster, share).is_none_or(|copy| copy.health().phase == Phase::Working)
            && self.can_send_to(cluster)
            && !requeue.is_due(timeouts::deadline(spec).after(since))
    }

    /// Returns a cluster's state without regard to its deadline.
    pub(super) fn observe(&self, cluster: &ClusterName) -> UpdateState {
        let RolloutContext { input, revisions, holds, .. } = self.context;
        let Some((member, &share)) = input.member(cluster).zip(self.assignments.shares.get(cluster)) else {
            return UpdateState::Skipped;
        };
        let state = if member.is_unavailable() {
            UpdateState::Skipped
        } else if member.connection == ConnectionState::Reconnecting {
            UpdateState::Reconnecting
        } else if share.revision != self.context.revision {
            match ability::obstacle(self, cluster, self.context.revision) {
                Some(why) if why.reason == Reason::RenderFailed => UpdateState::Failed(why.message),
                Some(_) => UpdateState::Skipped,
                None => UpdateState::Pending,
            }
        } else if self.restricted.contains(cluster) {
            UpdateState::Skipped
        } else if let Some(copy) = revisions.copy_in_sync(cluster, share) {
            self.state_of_synced_copy(cluster, share, copy)
        } else {
            self.state_before_sync(cluster, share, member)
        };
        let state = match state {
            UpdateState::Ready => match self.verify(cluster) {
                Verdict::Passed => UpdateState::Ready,
                Verdict::Waiting(verification) => UpdateState::Verifying(verification),
                Verdict::Unable(_) => UpdateState::Skipped,
                Verdict::Failed(why) => UpdateState::Failed(why.message),
            },
            state => state,
        };
        match state {
            // An agent starts no hook during a hold, but goes on measuring.
            UpdateState::Pending
            | UpdateState::Updating
            | UpdateState::Verifying(Verification { check_state: None, .. }) => {
                holds.active_until(input, cluster).map_or(state, UpdateState::Held)
            }
            _ => state,
        }
    }

    /// The cluster is assigned the revision, and its agent has not recorded it.
    fn state_before_sync(&self, cluster: &ClusterName, share: Share, member: &MemberState) -> UpdateState {
        let refusal = self.context.input.live_copy(cluster).and_then(AppCopy::refusal_cause);
        match (self.context.revisions.render(cluster, share), refusal) {
            (Some(Err(error)), _) => UpdateState::Failed(error),
            (Some(Ok(rendered)), _) if rendered.missing_capability(member).is_some() => UpdateState::Skipped,
            (_, Some(cause)) => UpdateState::Failed(describe(cause)),
            _ => UpdateState::Updating,
        }
    }

    fn state_of_synced_copy(&self, cluster: &ClusterName, share: Share, copy: &AppCopy) -> UpdateState {
        let RolloutContext { spec, requeue, stable_revision, .. } = self.context;
        let (readiness, started) = (&copy.readiness, self.progress.started);
        match copy.reason() {
            // The revision is not at fault if an autoscaler runs into a quota, or if an unchanged route is refused.
            Some(AgentReason::QuotaExceeded) if readiness.is_up => return UpdateState::Ready,
            Some(AgentReason::RouteRefused) if self.keeps_routing(cluster) => return UpdateState::Ready,
            _ => {}
        }

        let replicas = copy.scaled_to().unwrap_or(share.replicas).unsigned_abs() as usize;
        if let Some(count) = readiness.excessive_flaps_since(started, replicas) {
            return UpdateState::Failed(format!(
                "its pods were Ready, and then stopped being so {count} times"
            ));
        }
        if let Some(since) = readiness.awaiting_gateway_since()
            && stable_revision.is_some()
            && !self.keeps_routing(cluster)
            && !requeue.is_due(timeouts::GATEWAY_TIMEOUT.after(since))
        {
            return UpdateState::Updating;
        }
        match readiness.stuck_since() {
            Some(since) if requeue.is_due(timeouts::grace_period(spec).after(since.max(started))) => self
                .fail_or_skip(
                    cluster,
                    copy.health().cause.as_ref().map_or("the agent gave no cause".into(), describe),
                ),
            None if readiness.is_up && copy.health().phase != Phase::Failed => UpdateState::Ready,
            _ => UpdateState::Updating,
        }
    }

    /// Returns whether the stable revision needs every kind on the cluster that the new one does.
    fn adds_no_kind(&self, cluster: &ClusterName) -> bool {
        let render = |revision| self.context.revisions.render_with_any_counts(cluster, revision)?.ok();
        let revisions = self.context.stable_revision.and_then(render).zip(render(self.context.revision));
        revisions.is_some_and(|(stable, new)| new.capabilities.is_subset(&stable.capabilities))
    }

    /// Returns whether the cluster's route and Services are the same as in the stable revision.
    fn keeps_routing(&self, cluster: &ClusterName) -> bool {
        let routing =
            |revision| self.context.revisions.render_with_any_counts(cluster, revision)?.ok()?.routing;
        self.context
            .stable_revision
            .and_then(routing)
            .is_some_and(|stable| Some(stable) == routing(self.context.revision))
    }
}

fn describe(cause: &Cause) -> String {
    format!("{}: {}", cause.reason, cause.message)
}
