//! A MemberCluster's status.

use std::collections::BTreeSet;

use flotilla_crds::{
    Allocatable, MemberCluster, MemberClusterStatus, Orphan, Stored,
    condition::{self, ConditionBuilder, Reason, Type},
};
use flotilla_proto::{AppId, MemberFacts, Stamp};
use jiff::Timestamp;

use crate::{Event, Link, Member, Standing, events};

const ORPHANS_LISTED: usize = 1000;
/// A clock counts as wrong, and as having moved, by this many seconds.
const SKEW_STEP: u64 = 30;

/// What a connected agent has said.
pub struct Sighting<'a> {
    pub agent_version: &'a str,
    pub capabilities: &'a BTreeSet<String>,
    /// How far the agent's clock is ahead, in seconds.
    pub clock_skew: i64,
    pub by_former_address: bool,
    pub facts: Option<&'a MemberFacts>,
    pub apps: usize,
    pub orphans: Vec<(&'a AppId, Stamp)>,
}

/// While a cluster is not live, its status keeps what was last known.
pub fn member_status(
    member: &Stored<MemberCluster>,
    view: &Member,
    sighting: Option<Sighting>,
    last_well: Timestamp,
    now: Timestamp,
) -> (MemberClusterStatus, Option<Event>) {
    let before = member.status.clone().unwrap_or_default();
    let maker = ConditionBuilder { before: &before.conditions, generation: member.metadata.generation, now };
    let both = |reason, message: &str| {
        [Type::Joined, Type::Ready].map(|kind| maker.make(kind, false, reason, message))
    };
    let joined = |ready| [maker.make(Type::Joined, true, Reason::Enrolled, "an agent has enrolled"), ready];
    let earlier = condition::find(&before.conditions, Type::Ready);

    let conditions = match (&member.spec, &view.standing, view.link) {
        (Err(error), ..) => both(Reason::InvalidSpec, &format!("the hub cannot read {error}")),
        (_, Standing::Invited, _) => both(
            Reason::NotJoined,
            "no agent has enrolled; start one with a token from `flotilla cluster invite`",
        ),
        _ if let Some((reason, message)) = view.absence() => {
            joined(maker.make(Type::Ready, false, reason, message))
        }
        (.., Link::Live) => {
            joined(maker.make(Type::Ready, true, Reason::Connected, "the agent is connected"))
        }
        _ => joined(match earlier.filter(|_| condition::is_true(&before.conditions, Type::Joined)) {
            Some(earlier) => earlier.clone(),
            None => maker.make(Type::Ready, false, Reason::AwaitingAgent, "waiting for the agent to connect"),
        }),
    };
    let event = events::of_condition(
        Type::Ready,
        &before.conditions,
        &conditions,
        &[Reason::NotJoined, Reason::AwaitingAgent],
    );

    let mut status = MemberClusterStatus {
        observed_generation: member.metadata.generation,
        conditions: conditions.into(),
        ..before.clone()
    };
    match (view.link, sighting) {
        (
            Link::Live,
            Some(Sighting {
                agent_version,
                capabilities,
                clock_skew,
                by_former_address,
                facts,
                apps,
                orphans,
            }),
        ) => {
            status.agent_version = Some(agent_version.to_owned());
            status.capabilities = capabilities.iter().cloned().collect();
            status.by_former_address = by_former_address;
            status.clock_skew_seconds = shown_skew(before.clock_skew_seconds, clock_skew);
            if let Some(facts) = facts {
                status.kubernetes_version = Some(facts.kubernetes_version.clone());
                status.nodes = Some(facts.nodes.into());
                status.allocatable = Some(Allocatable {
                    cpu: format!("{}m", facts.allocatable_millicores),
                    memory: format!("{}Mi", facts.allocatable_memory_bytes >> 20),
                });
            }
            status.apps = apps.try_into().ok();
            status.orphans = orphans
                .iter()
                .take(ORPHANS_LISTED)
                .map(|(app, stamp)| Orphan { app: app.to_string(), id: stamp.to_string() })
                .collect();
            status.last_seen.take_if(|_| !view.attendance.flapping);
        }
        (Link::Lost(_), _) if status.agent_version.is_some() => {
            status.last_seen.get_or_insert(condition::time(last_well));
        }
        _ => {}
    }
    (status, event)
}

/// Keeps the figure that is shown while it is about right, so that a wrong clock causes no stream of writes.
fn shown_skew(shown: Option<i64>, measured: i64) -> Option<i64> {
    let has_moved = shown.unwrap_or(0).abs_diff(measured) > SKEW_STEP;
    if has_moved { Some(measured).filter(|skew| skew.unsigned_abs() > SKEW_STEP) } else { shown }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_that_has_just_restarted_does_not_blank_what_is_known() {
        let spec = serde_json::json!({"identity": {"key": "0".repeat(64), "clusterUid": "uid"}});
        let member = serde_json::json!({"metadata": {}, "spec": spec, "status": {"kubernetesVersion": "v1.34.3", "nodes": 7}});
        let sighting = Sighting {
            agent_version: "1",
            capabilities: &BTreeSet::new(),
            clock_skew: 0,
            by_former_address: false,
            facts: None,
            apps: 0,
            orphans: vec![],
        };
        let (member, now) = (serde_json::from_value(member).unwrap(), Timestamp::UNIX_EPOCH);
        let (status, _) = member_status(
            &member,
            &Member::new(&member, Link::Live, crate::Attendance::new(now)),
            Some(sighting),
            now,
            now,
        );
        assert_eq!((status.kubernetes_version.as_deref(), status.nodes), (Some("v1.34.3"), Some(7)));
    }

    #[test]
    fn skew_is_shown_past_thirty_seconds_and_does_not_flicker() {
        let mut shown = None;
        let seen = [5, -31, -29, -600, -601, 0].map(|measured| {
            shown = shown_skew(shown, measured);
            shown
        });
        assert_eq!(seen, [None, Some(-31), Some(-31), Some(-600), Some(-600), None]);
    }
}
