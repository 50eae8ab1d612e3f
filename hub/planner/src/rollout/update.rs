//! Gives one cluster a revision if its gates are open, and otherwise records what it waits for.

use flotilla_crds::condition;
use flotilla_proto::ClusterName;

use super::{active::ActiveRollout, answer::ClusterWait, gates, update_state::ClusterUpdate};

impl ActiveRollout<'_> {
    /// Returns whether the cluster got the revision.
    pub(super) fn try_update(&mut self, cluster: &ClusterName, revision: i64, max_concurrent: usize) -> bool {
        let input = self.context.input;
        let Some(member) = input.member(cluster) else { return false };
        let update = ClusterUpdate { cluster, member, revision, max_concurrent };
        let wait = gates::BEFORE_CLUSTER.iter().find_map(|gate| gate(self, &update));
        if let Some(wait) = wait.or_else(|| gates::before_hooks::run_for_cluster(self, cluster, revision)) {
            self.waits.insert(cluster.clone(), wait);
            return false;
        }
        self.assign(cluster, revision);
        if self.can_send_to(cluster) {
            self.unready.insert(cluster.clone(), condition::time(input.now).0);
        }
        true
    }

    /// Returns whether the policies and the dependencies let the cluster have the revision.
    pub(super) fn may_release(&self, cluster: &ClusterName, revision: i64) -> bool {
        self.context.input.member(cluster).is_some() && self.release_wait(cluster, revision).is_none()
    }

    /// Returns why a policy or a dependency keeps the revision from the cluster.
    pub(super) fn release_wait(&self, cluster: &ClusterName, revision: i64) -> Option<ClusterWait> {
        let member = self.context.input.member(cluster)?;
        let update = ClusterUpdate { cluster, member, revision, max_concurrent: usize::MAX };
        gates::BEFORE_ANY_RELEASE.iter().find_map(|gate| gate(self, &update))
    }
}
