//! A MemberCluster's status.

use flotilla_crds::{
    Allocatable, MemberCluster, MemberClusterStatus, Stored,
    condition::{self, Maker, Reason, Type},
};
use flotilla_proto::{AppId, MemberFacts};
use jiff::Timestamp;

use crate::{Event, Link, Standing, events};

const ORPHANS_LISTED: usize = 1000;

/// What a connected agent has said.
pub struct Sighting<'a> {
    pub agent_version: &'a str,
    pub facts: &'a MemberFacts,
    pub apps: usize,
    pub orphans: Vec<&'a AppId>,
}

/// While a cluster is not live, its status keeps what was last known.
pub fn member_status(
    member: &Stored<MemberCluster>,
    link: Link,
    sighting: Option<Sighting>,
    last_well: Timestamp,
    now: Timestamp,
) -> (MemberClusterStatus, Option<Event>) {
    let before = member.status.clone().unwrap_or_default();
    let maker = Maker { before: &before.conditions, generation: member.metadata.generation, now };
    let both = |reason, message: &str| {
        [Type::Joined, Type::Ready].map(|kind| maker.make(kind, false, reason, message))
    };
    let joined = |ready| [maker.make(Type::Joined, true, Reason::Enrolled, "an agent has enrolled"), ready];
    let earlier = condition::find(&before.conditions, Type::Ready);

    let conditions = match (&member.spec, Standing::of(member), link) {
        (Err(error), ..) => both(Reason::InvalidSpec, &format!("the hub cannot read {error}")),
        (_, Standing::Invited, _) => both(
            Reason::NotJoined,
            "no agent has enrolled; start one with a token from `flotilla cluster invite`",
        ),
        (.., Link::Live) => {
            joined(maker.make(Type::Ready, true, Reason::Connected, "the agent is connected"))
        }
        (.., Link::Lost(loss)) => joined(maker.make(Type::Ready, false, loss.explain().0, loss.explain().1)),
        (.., Link::Awaited) => {
            joined(match earlier.filter(|_| condition::is_true(&before.conditions, Type::Joined)) {
                Some(earlier) => earlier.clone(),
                None => {
                    maker.make(Type::Ready, false, Reason::AwaitingAgent, "waiting for the agent to connect")
                }
            })
        }
    };
    let event =
        events::of_readiness(&before.conditions, &conditions, &[Reason::NotJoined, Reason::AwaitingAgent]);

    let mut status = MemberClusterStatus {
        observed_generation: member.metadata.generation,
        conditions: conditions.into(),
        ..before.clone()
    };
    match (link, sighting) {
        (Link::Live, Some(Sighting { agent_version, facts, apps, orphans })) => {
            status.agent_version = Some(agent_version.to_owned());
            status.kubernetes_version = Some(facts.kubernetes_version.clone());
            status.nodes = Some(facts.nodes.into());
            status.allocatable = Some(Allocatable {
                cpu: format!("{}m", facts.allocatable_millicores),
                memory: format!("{}Mi", facts.allocatable_memory_bytes >> 20),
            });
            status.apps = apps.try_into().ok();
            status.orphans = orphans.iter().take(ORPHANS_LISTED).map(ToString::to_string).collect();
            status.last_seen = None;
        }
        (Link::Lost(_), _) if status.agent_version.is_some() => {
            status.last_seen.get_or_insert(condition::time(last_well));
        }
        _ => {}
    }
    (status, event)
}
