//! The released view of a member cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use flotilla_crds::{MemberCluster, MemberClusterSpec, MemberClusterStatus, Orphan, Stored};
use flotilla_proto::{AppId, ClusterName, Instruction, MemberFacts, Report, Stamp};
use jiff::Timestamp;

use crate::{
    AgentDetails, AppCopy, ConnectionHistory, ConnectionState, Event, FleetAvailability, FleetState,
    JoinState, MemberState, UnreachableCause, build_member_status,
};

pub type Fleet = BTreeMap<ClusterName, Member>;

pub(super) fn to_fleet_state(fleet: &Fleet) -> FleetState {
    fleet.iter().map(|(cluster, member)| (cluster.clone(), Arc::new(member.into()))).collect()
}

/// Now [`ConnectionState`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    Live,
    Awaited,
    Lost(UnreachableCause),
}

impl From<Link> for ConnectionState {
    fn from(link: Link) -> Self {
        match link {
            Link::Live => Self::Connected,
            Link::Awaited => Self::Reconnecting,
            Link::Lost(cause) => Self::Unreachable(cause),
        }
    }
}

impl From<ConnectionState> for Link {
    fn from(state: ConnectionState) -> Self {
        match state {
            ConnectionState::Connected => Self::Live,
            ConnectionState::Reconnecting => Self::Awaited,
            ConnectionState::Unreachable(cause) => Self::Lost(cause),
        }
    }
}

/// Now [`ConnectionHistory`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attendance {
    pub since: Timestamp,
    pub heard: bool,
    pub flapping: bool,
    outages: u32,
}

impl From<Attendance> for ConnectionHistory {
    fn from(Attendance { since, heard, flapping, outages }: Attendance) -> Self {
        Self { since, has_connected: heard, is_flapping: flapping, outages }
    }
}

impl From<ConnectionHistory> for Attendance {
    fn from(ConnectionHistory { since, has_connected, is_flapping, outages }: ConnectionHistory) -> Self {
        Self { since, heard: has_connected, flapping: is_flapping, outages }
    }
}

impl Attendance {
    pub fn new(now: Timestamp) -> Self {
        ConnectionHistory::new(now).into()
    }

    pub fn follow(&mut self, previous: Link, current: Link, now: Timestamp, lost_after: Duration) {
        let mut history = ConnectionHistory::from(*self);
        history.record(previous.into(), current.into(), now, lost_after);
        *self = history.into();
    }

    pub fn flaps_until(&self, link: Link, lost_after: Duration) -> Option<Timestamp> {
        ConnectionHistory::from(*self).flapping_until(link.into(), lost_after)
    }
}

/// Now [`MemberState`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub labels: BTreeMap<String, String>,
    pub standing: JoinState,
    pub link: Link,
    pub capabilities: Arc<BTreeSet<String>>,
    pub spec: MemberClusterSpec,
    pub attendance: Attendance,
    pub condemned: BTreeSet<Stamp>,
}

impl From<&Member> for MemberState {
    fn from(member: &Member) -> Self {
        let Member { labels, standing, link, capabilities, spec, attendance, condemned } = member.clone();
        let (connection, history) = (link.into(), attendance.into());
        Self {
            labels,
            spec,
            join_state: standing,
            connection,
            history,
            capabilities,
            orphans_to_delete: condemned,
            size: None,
        }
    }
}

impl From<MemberState> for Member {
    fn from(member: MemberState) -> Self {
        let MemberState {
            labels,
            spec,
            join_state,
            connection,
            history,
            capabilities,
            orphans_to_delete,
            ..
        } = member;
        let (link, attendance) = (connection.into(), history.into());
        Self {
            labels,
            standing: join_state,
            link,
            capabilities,
            spec,
            attendance,
            condemned: orphans_to_delete,
        }
    }
}

impl Member {
    pub fn new(stored: &Stored<MemberCluster>, link: Link, attendance: Attendance) -> Self {
        MemberState::new(stored, link.into(), attendance.into()).into()
    }

    pub fn as_reported(stored: &Stored<MemberCluster>, now: Timestamp) -> Self {
        MemberState::from_status(stored, now).into()
    }
}

/// Now [`AgentDetails`].
pub struct Sighting<'a> {
    pub agent_version: &'a str,
    pub capabilities: &'a BTreeSet<String>,
    pub clock_skew: i64,
    pub by_former_address: bool,
    pub facts: Option<&'a MemberFacts>,
    pub apps: usize,
    pub orphans: Vec<(&'a AppId, Stamp)>,
}

/// Now [`build_member_status`].
pub fn member_status(
    stored: &Stored<MemberCluster>,
    member: &Member,
    agent: Option<Sighting>,
    last_connected: Timestamp,
    now: Timestamp,
) -> (MemberClusterStatus, Option<Event>) {
    let to_orphan = |(app, stamp): (&AppId, Stamp)| Orphan {
        app: app.to_string(),
        id: stamp.to_string(),
        ..Orphan::default()
    };
    let agent = agent.map(|seen| AgentDetails {
        agent_version: seen.agent_version,
        capabilities: seen.capabilities,
        clock_skew: seen.clock_skew,
        by_former_address: seen.by_former_address,
        facts: seen.facts,
        apps: seen.apps,
        orphans: seen.orphans.into_iter().map(to_orphan).collect(),
    });
    build_member_status(stored, &member.into(), agent, last_connected, now)
}

#[doc(hidden)]
impl FleetAvailability {
    pub fn follow(&mut self, previous: Option<&Member>, current: Option<&Member>, now: Timestamp) -> bool {
        self.record(previous.map(Into::into).as_ref(), current.map(Into::into).as_ref(), now)
    }
}

#[doc(hidden)]
impl AppCopy {
    pub fn take_report(&mut self, report: Report, now: Timestamp) {
        self.record_report(report, now);
    }

    pub fn note_sent(&mut self, instruction: &Instruction) -> bool {
        self.record_sent(instruction)
    }
}
