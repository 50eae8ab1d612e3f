//! Builds a MemberCluster's status.

use std::collections::BTreeSet;

use flotilla_crds::{
    Allocatable, MemberCluster, MemberClusterStatus, Orphan, Stored,
    condition::{self, ConditionBuilder, Reason, Type},
};
use flotilla_proto::{AppId, MemberFacts};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::events;
use crate::model::{AppCopy, ClusterSize, ConnectionState, Event, JoinState, MemberState};

const MAX_ORPHANS_LISTED: usize = 1000;
/// Clock skew is shown only above this many seconds, and is updated only when it changes by more than this.
const SKEW_THRESHOLD: u64 = 30;

/// What a connected agent has reported about itself and its cluster.
pub struct AgentDetails<'a> {
    pub agent_version: &'a str,
    pub capabilities: &'a BTreeSet<String>,
    /// How far the agent's clock is ahead of the hub's, in seconds.
    pub clock_skew: i64,
    /// Whether the agent dialled an address that the hub has since replaced.
    pub by_former_address: bool,
    pub facts: Option<&'a MemberFacts>,
    pub apps: usize,
    pub orphans: Vec<Orphan>,
}

/// Returns the status, and an Event if the Ready condition has a new reason. While the cluster is not connected, the
/// status keeps the details that were last reported. `last_connected` is when it was last known to be connected.
pub fn build_member_status(
    stored: &Stored<MemberCluster>,
    member: &MemberState,
    agent: Option<AgentDetails>,
    last_connected: Timestamp,
    now: Timestamp,
) -> (MemberClusterStatus, Option<Event>) {
    let mut status = stored.status.clone().unwrap_or_default();
    let conditions = conditions(stored, member, &status.conditions, now);
    let event = events::for_condition(
        Type::Ready,
        &status.conditions,
        &conditions,
        &[Reason::NotJoined, Reason::AwaitingAgent],
    );
    status.conditions = conditions.into();
    status.observed_generation = stored.metadata.generation;

    match (member.connection, agent) {
        (ConnectionState::Connected, Some(agent)) => {
            let previous_size = ClusterSize::settled(&status);
            write_agent_details(agent, &mut status);
            status.settled_allocatable = ClusterSize::settle(previous_size, &status, now);
            status.last_seen.take_if(|_| !member.history.is_flapping);
        }
        (ConnectionState::Unreachable(_), _) if status.agent_version.is_some() => {
            status.last_seen.get_or_insert(condition::time(last_connected));
        }
        _ => {}
    }
    (status, event)
}

/// Returns the entry in `status.orphans` for a copy that no WebApp asks for, or `None` if it runs no more.
pub fn describe_orphan(app: &AppId, copy: &AppCopy) -> Option<Orphan> {
    let held_until = copy.removal_held_until();
    let slot = copy.slot().filter(|_| copy.runs() || held_until.is_some())?;
    Some(Orphan {
        app: app.to_string(),
        id: slot.stamp.to_string(),
        image: copy.health().image.as_deref().filter(|image| !image.is_empty()).map(String::from),
        held_until: held_until.map(condition::time),
        held_on_member: held_until > slot.held_until,
    })
}

/// Returns the Joined and Ready conditions.
fn conditions(
    stored: &Stored<MemberCluster>,
    member: &MemberState,
    previous: &[Condition],
    now: Timestamp,
) -> [Condition; 2] {
    let builder = ConditionBuilder { before: previous, generation: stored.metadata.generation, now };
    let both_false = |reason, message: &str| {
        [Type::Joined, Type::Ready].map(|kind| builder.build(kind, false, reason, message))
    };
    if let Err(error) = &stored.spec {
        return both_false(Reason::InvalidSpec, &format!("the hub cannot read {error}"));
    }
    if member.join_state == JoinState::Invited {
        return both_false(
            Reason::NotJoined,
            "no agent has enrolled; start one with a token from `flotilla cluster invite`",
        );
    }

    let ready = if let Some(why) = member.why_unavailable() {
        builder.build(Type::Ready, false, why.reason, &why.message)
    } else if member.connection == ConnectionState::Connected {
        builder.build(Type::Ready, true, Reason::Connected, "the agent is connected")
    } else {
        // A reconnecting cluster keeps its condition, unless it has only just joined.
        match condition::find(previous, Type::Ready).filter(|_| condition::is_true(previous, Type::Joined)) {
            Some(ready) => ready.clone(),
            None => {
                builder.build(Type::Ready, false, Reason::AwaitingAgent, "waiting for the agent to connect")
            }
        }
    };
    [builder.build(Type::Joined, true, Reason::Enrolled, "an agent has enrolled"), ready]
}

fn write_agent_details(agent: AgentDetails, status: &mut MemberClusterStatus) {
    status.agent_version = Some(agent.agent_version.to_owned());
    status.capabilities = agent.capabilities.iter().cloned().collect();
    status.by_former_address = agent.by_former_address;
    status.clock_skew_seconds = skew_to_show(status.clock_skew_seconds, agent.clock_skew);
    if let Some(facts) = agent.facts {
        status.kubernetes_version = Some(facts.kubernetes_version.clone());
        status.nodes = Some(facts.nodes.into());
        status.allocatable = Some(Allocatable {
            cpu: format!("{}m", facts.allocatable_millicores),
            memory: format!("{}Mi", facts.allocatable_memory_bytes >> 20),
        });
    }
    status.apps = agent.apps.try_into().ok();
    status.orphans = agent.orphans;
    status.orphans.truncate(MAX_ORPHANS_LISTED);
}

/// Keeps the figure that is shown while it is about right, so that a wrong clock does not cause a stream of writes.
fn skew_to_show(shown: Option<i64>, measured: i64) -> Option<i64> {
    let has_changed = shown.unwrap_or(0).abs_diff(measured) > SKEW_THRESHOLD;
    if has_changed { Some(measured).filter(|skew| skew.unsigned_abs() > SKEW_THRESHOLD) } else { shown }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::model::ConnectionHistory;

    #[test]
    fn an_agent_that_has_just_restarted_does_not_clear_the_last_reported_facts() {
        let spec = json!({"identity": {"key": "0".repeat(64), "clusterUid": "uid"}});
        let stored =
            json!({"metadata": {}, "spec": spec, "status": {"kubernetesVersion": "v1.34.3", "nodes": 7}});
        let agent = AgentDetails {
            agent_version: "1",
            capabilities: &BTreeSet::new(),
            clock_skew: 0,
            by_former_address: false,
            facts: None,
            apps: 0,
            orphans: vec![],
        };
        let (stored, now) = (serde_json::from_value(stored).unwrap(), Timestamp::UNIX_EPOCH);
        let member = MemberState::new(&stored, ConnectionState::Connected, ConnectionHistory::new(now));
        let (status, _) = build_member_status(&stored, &member, Some(agent), now, now);
        assert_eq!((status.kubernetes_version.as_deref(), status.nodes), (Some("v1.34.3"), Some(7)));
    }

    #[test]
    fn skew_is_shown_past_thirty_seconds_and_does_not_flicker() {
        let mut shown = None;
        let sequence = [5, -31, -29, -600, -601, 0].map(|measured| {
            shown = skew_to_show(shown, measured);
            shown
        });
        assert_eq!(sequence, [None, Some(-31), Some(-31), Some(-600), Some(-600), None]);
    }
}
