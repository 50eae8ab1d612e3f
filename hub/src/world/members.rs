//! The world by cluster: its MemberCluster, how well it is heard, and the status that follows.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_crds::{Identity, MemberCluster, MemberClusterSpec, MemberClusterStatus, Stored};
use flotilla_daemon::{api::is_older, watch::Change};
use flotilla_planner::{Attendance, Event, Link, Loss, Member, Sighting, Urgency, asks_for, member_status};
use flotilla_proto::{AppId, ClusterName};
use kube::ResourceExt;

use super::{Cache, Now, Wake, World, budget::Turn, streams::Stream};

/// Counts and orphans reach a MemberCluster this late, so that a burst of apps costs one write.
const COUNTS_DELAY: Duration = Duration::from_secs(2);

pub(super) struct MemberEntry {
    stored: Arc<Stored<MemberCluster>>,
    /// The last heartbeat with live watches, or when this leader first could have heard one.
    pub last_well: Instant,
    pub stream: Option<Stream>,
    orphans: BTreeSet<AppId>,
    pub has_pass_booked: bool,
    pub write_turn: Option<Turn>,
}

pub struct MemberPass {
    pub member: Arc<Stored<MemberCluster>>,
    /// To be written now.
    pub status: Option<MemberClusterStatus>,
    pub event: Option<Event>,
    /// When the cluster will count as lost, or no longer as flapping, if nothing else happens.
    pub again_after: Option<Duration>,
}

impl MemberEntry {
    /// The identity whose stream the hub will take.
    pub fn admitted(&self) -> Option<&Identity> {
        self.stored.identity().filter(|_| !self.is_unapproved())
    }

    fn is_unapproved(&self) -> bool {
        self.stored.spec.as_ref().is_ok_and(|spec| !spec.approved)
    }

    fn link(&self, lost_after: Duration, now: Now) -> Link {
        match self.stream.as_ref().and_then(|stream| stream.heartbeat.as_ref()) {
            _ if self.is_unapproved() => Link::Lost(Loss::Approval),
            Some(heartbeat) if heartbeat.watching => Link::Live,
            _ if now.steady < self.last_well + lost_after => Link::Awaited,
            Some(_) => Link::Lost(Loss::ApiServer),
            None => Link::Lost(Loss::Agent),
        }
    }
}

fn name_of(member: &Stored<MemberCluster>) -> ClusterName {
    ClusterName::new(&member.name_any())
}

impl World {
    pub fn observe_members(&mut self, change: Change<Stored<MemberCluster>>, now: Now) {
        match change {
            Change::Broken => self.distrust(Cache::Members),
            Change::Listed(members) => {
                self.members_watched_to = None;
                let listed: BTreeSet<_> = members.iter().map(name_of).collect();
                let gone: Vec<_> =
                    self.members.keys().filter(|name| !listed.contains(*name)).cloned().collect();
                gone.iter().for_each(|name| self.remove_member(name, now));
                members.into_iter().for_each(|member| self.put_member(member, now));
                self.mend(Cache::Members);
            }
            Change::Applied(member) => {
                let version = member.resource_version();
                self.refresh_member(member, now);
                self.members_watched_to = version;
            }
            Change::Deleted(member) => {
                self.members_watched_to = member.resource_version();
                self.remove_member(&name_of(&member), now);
            }
        }
    }

    /// Takes in a write's answer, unless the watch is past it and may have seen the MemberCluster go.
    pub fn refresh_member(&mut self, member: Stored<MemberCluster>, now: Now) {
        let is_late =
            is_older(member.metadata.resource_version.as_deref(), self.members_watched_to.as_deref());
        if !is_late && self.is_news(&member) {
            self.put_member(member, now);
        }
    }

    fn is_news(&self, member: &Stored<MemberCluster>) -> bool {
        self.members.get(&name_of(member)).is_none_or(|entry| {
            let [version, known] = [member, &*entry.stored].map(|m| m.metadata.resource_version.as_deref());
            version != known && !is_older(version, known)
        })
    }

    fn put_member(&mut self, member: Stored<MemberCluster>, now: Now) {
        let (name, stored) = (name_of(&member), Arc::new(member));
        let fresh = || MemberEntry {
            stored: stored.clone(),
            last_well: now.steady,
            stream: None,
            orphans: BTreeSet::new(),
            has_pass_booked: false,
            write_turn: None,
        };
        let entry = self.members.entry(name.clone()).or_insert_with(fresh);
        let identity = entry.admitted().cloned();
        entry.stored = stored;
        if entry.admitted() != identity.as_ref() {
            entry.last_well = now.steady;
            self.end_stream(&name, now);
        }
        self.review_member(&name, now);
        self.wakes.push(Wake::Member(name, Duration::ZERO));
    }

    fn remove_member(&mut self, name: &ClusterName, now: Now) {
        self.end_stream(name, now);
        // It may be back before their next pass, which must then find them to be news.
        for id in self.members.remove(name).into_iter().flat_map(|entry| entry.orphans) {
            self.apps.get_mut(&id).map(|app| app.orphans.remove(name));
        }
        self.review_member(name, now);
    }

    /// Brings the planner's view of a cluster up to date, and wakes the apps that a change concerns.
    pub(super) fn review_member(&mut self, name: &ClusterName, now: Now) {
        let (before, lost_after) = (self.fleet.remove(name), self.turnout.lost_after);
        let view = self.members.get(name).map(|entry| {
            let link = entry.link(lost_after, now);
            let (earlier, mut attendance) =
                before.as_ref().map_or((link, Attendance::new(now.wall)), |b| (b.link, b.attendance));
            attendance.follow(earlier, link, now.wall, lost_after);
            let capabilities = entry.stream.as_ref().map(|stream| stream.agent.capabilities.clone());
            Member {
                capabilities: capabilities.unwrap_or_default(),
                ..Member::new(&entry.stored, link, attendance)
            }
        });
        if before != view {
            self.wake_for(name, before.as_ref(), view.as_ref(), now);
        }
        self.fleet.extend(view.map(|view| (name.clone(), view)));
    }

    fn wake_for(&mut self, name: &ClusterName, before: Option<&Member>, after: Option<&Member>, now: Now) {
        let was_outage = self.turnout.is_outage;
        let turnout_changed = self.turnout.follow(before, after, now.wall);
        self.wakes.extend((self.turnout.is_outage != was_outage).then_some(Wake::Outage(!was_outage)));

        let is_redefined = before
            .zip(after)
            .is_none_or(|(b, a)| (&b.labels, &b.standing, &b.spec) != (&a.labels, &a.standing, &a.spec));
        for (id, entry) in self.apps.iter_mut().filter(|(_, entry)| !entry.has_pass_booked) {
            let spec = entry.app.as_ref().and_then(|app| app.spec.as_ref().ok());
            let matches = |member: &Member| spec.is_some_and(|spec| asks_for(spec, name, &member.labels));
            let stamp = entry.copies.get(name).and_then(|copy| copy.stamp());
            if entry.concerns.contains(name)
                || (entry.is_seeking && turnout_changed)
                || ((is_redefined || entry.is_seeking) && before.into_iter().chain(after).any(matches))
                || after.zip(stamp).is_some_and(|(member, stamp)| member.condemned.contains(&stamp))
            {
                self.wakes.extend(entry.book_pass(id, &self.fleet, &mut self.budget, now));
            }
        }
        self.wakes.push(Wake::Member(name.clone(), Duration::ZERO));
    }

    pub(super) fn set_orphan(&mut self, cluster: &ClusterName, app: &AppId, is_orphan: bool) {
        let Some(entry) = self.members.get_mut(cluster) else { return };
        if is_orphan {
            entry.orphans.insert(app.clone());
        } else {
            entry.orphans.remove(app);
        }
        self.recount(cluster);
    }

    pub(super) fn recount(&mut self, cluster: &ClusterName) {
        if self
            .members
            .get_mut(cluster)
            .is_some_and(|entry| !std::mem::replace(&mut entry.has_pass_booked, true))
        {
            self.wakes.push(Wake::Member(cluster.clone(), COUNTS_DELAY));
        }
    }

    pub fn spec_of(&self, cluster: &ClusterName) -> Option<&MemberClusterSpec> {
        self.members.get(cluster)?.stored.spec.as_ref().ok()
    }

    /// The name under which this key or this cluster has joined, other than `besides`.
    pub fn other_name_of(&self, identity: &Identity, besides: &ClusterName) -> Option<ClusterName> {
        let is_same =
            |other: &Identity| other.key == identity.key || other.cluster_uid == identity.cluster_uid;
        let found = self
            .members
            .iter()
            .find(|(name, entry)| *name != besides && entry.stored.identity().is_some_and(is_same));
        found.map(|(name, _)| name.clone())
    }

    /// `None` if the cluster is gone, or if the caches are not whole.
    pub fn plan_member(&mut self, name: &ClusterName, now: Now) -> Option<MemberPass> {
        self.review_member(name, now);
        self.members.get_mut(name)?.has_pass_booked = false;
        let entry = self.members.get(name).filter(|_| self.is_whole())?;
        let (view, lost_after, wall) = (self.fleet.get(name)?, self.turnout.lost_after, now.wall);
        let running = |id: &AppId| self.apps.get(id)?.copies.get(name).filter(|copy| copy.runs())?.stamp();
        let sighting = entry.stream.as_ref().and_then(|stream| {
            Some(Sighting {
                agent_version: &stream.agent.version,
                capabilities: &stream.agent.capabilities,
                clock_skew: stream.clock_skew,
                by_former_address: stream.agent.by_former_address,
                facts: stream.heartbeat.as_ref()?.member.as_ref(),
                apps: stream.running,
                orphans: entry.orphans.iter().filter_map(|id| Some((id, running(id)?))).collect(),
            })
        });
        let silence = now.steady.saturating_duration_since(entry.last_well);
        let (mut status, event) =
            member_status(&entry.stored, view, sighting, wall.checked_sub(silence).unwrap_or(wall), wall);
        if view.link != Link::Awaited {
            let heartbeat = entry.stream.as_ref().and_then(|stream| stream.heartbeat.as_ref());
            status.other_agents =
                heartbeat.map(|heartbeat| heartbeat.other_agents.clone()).unwrap_or_default();
        }
        let until_lost = (view.link == Link::Awaited).then(|| lost_after.saturating_sub(silence));
        let until_steady = view
            .attendance
            .flaps_until(view.link, lost_after)
            .map(|at| at.duration_since(wall).unsigned_abs());

        let entry = self.members.get_mut(name)?;
        let before = entry.stored.status.as_ref().ok();
        let urgency = before.map_or(Urgency::Detail, |before| Urgency::of_member(before, &status));
        let status = Some(status).filter(|status| before != Some(status));
        let until_turn = match &status {
            Some(status) => self.budget.put_off(&mut entry.write_turn, urgency, status, now.steady),
            // Its counts are unknown whenever its agent reconnects, which must not send them to the back of the line.
            None => Turn::time_left(&mut entry.write_turn, now.steady),
        };
        let again_after = until_lost.or(until_steady).into_iter().chain(until_turn).min();
        Some(MemberPass {
            member: entry.stored.clone(),
            status: status.filter(|_| until_turn.is_none()),
            event,
            again_after,
        })
    }
}
