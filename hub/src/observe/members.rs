//! Caches MemberClusters, and ends the stream of a cluster that is removed, replaced or unapproved.

use std::{collections::BTreeSet, sync::Arc};

use flotilla_crds::{MemberCluster, Stored};
use flotilla_daemon::{api::is_older_version, watch::WatchEvent};
use flotilla_proto::ClusterName;
use kube::ResourceExt;

use crate::state::{FollowUp, LeaderState, MemberEntry, Now, WatchedKind};

fn name_of(member: &Stored<MemberCluster>) -> ClusterName {
    ClusterName::new(&member.name_any())
}

impl LeaderState {
    pub fn observe_members(&mut self, event: WatchEvent<Stored<MemberCluster>>, now: Now) {
        match event {
            WatchEvent::Broken => self.mark_unsynced(WatchedKind::Members),
            WatchEvent::Listed(members) => {
                self.last_member_event_version = None;
                let listed: BTreeSet<_> = members.iter().map(name_of).collect();
                let gone: Vec<_> =
                    self.members.keys().filter(|cluster| !listed.contains(*cluster)).cloned().collect();
                gone.iter().for_each(|cluster| self.remove_member(cluster, now));
                members.into_iter().for_each(|member| self.store_member(member, now));
                self.mark_synced(WatchedKind::Members);
            }
            WatchEvent::Applied(member) => {
                let version = member.resource_version();
                self.refresh_member(member, now);
                self.last_member_event_version = version;
            }
            WatchEvent::Deleted(member) => {
                self.last_member_event_version = member.resource_version();
                self.remove_member(&name_of(&member), now);
            }
        }
    }

    /// Caches a MemberCluster that a write has returned, unless the cache or the watch has seen a later version.
    pub fn refresh_member(&mut self, member: Stored<MemberCluster>, now: Now) {
        let version = member.metadata.resource_version.as_deref();
        // A watch that is past this version may have seen the MemberCluster's deletion.
        let is_behind_watch = is_older_version(version, self.last_member_event_version.as_deref());
        let is_newer_than_cached = self.members.get(&name_of(&member)).is_none_or(|entry| {
            let cached_version = entry.member.metadata.resource_version.as_deref();
            version != cached_version && !is_older_version(version, cached_version)
        });
        if is_newer_than_cached && !is_behind_watch {
            self.store_member(member, now);
        }
    }

    fn store_member(&mut self, member: Stored<MemberCluster>, now: Now) {
        let cluster = name_of(&member);
        let member = Arc::new(member);
        let has_new_identity = match self.members.get_mut(&cluster) {
            Some(entry) => {
                let previous_identity = entry.approved_identity().cloned();
                entry.member = member;
                entry.approved_identity() != previous_identity.as_ref()
            }
            None => {
                self.members.insert(cluster.clone(), MemberEntry::new(member));
                true
            }
        };
        if has_new_identity {
            self.end_stream(&cluster, now);
            self.connections.reset_lost_after_timer(&cluster, now.steady);
        }
        self.update_member_state(&cluster, now);
        self.follow_ups.push(FollowUp::reconcile_member_now(cluster));
    }

    fn remove_member(&mut self, cluster: &ClusterName, now: Now) {
        self.end_stream(cluster, now);
        self.connections.remove_cluster(cluster);
        // The cluster may be back before these apps are reconciled, and their orphans must then be listed on it again.
        for id in self.members.remove(cluster).into_iter().flat_map(|entry| entry.orphans) {
            if let Some(app_entry) = self.apps.get_mut(&id) {
                app_entry.orphans.remove(cluster);
            }
        }
        self.update_member_state(cluster, now);
    }
}
