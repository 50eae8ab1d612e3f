//! Decides which agent does the work when several run on one member.
//!
//! A lone agent writes nothing for this. One that suspects another starts to renew a presence ConfigMap, and so does
//! each agent that sees such a ConfigMap. They stop when the others' ConfigMaps have expired.
//!
//! Safety does not depend on this choice. An agent checks that its record is the stored one before it writes a child,
//! so two agents that both believe that they are alone write the same content.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use flotilla_daemon::watch::WatchEvent;
use flotilla_proto::FormatVersion;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const MAX_VALIDITY: Duration = Duration::from_secs(3600);

/// What an agent says about itself in its presence ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Presence {
    pub format: FormatVersion<1>,
    /// Tells a person where to find the process.
    pub description: String,
    pub started: Timestamp,
    /// Whether it has the stream to the hub.
    pub connected: bool,
    /// Makes each renewal a change to the ConfigMap. Readers time the changes on their own clock.
    pub renewals: u64,
    pub valid_for_ms: u64,
}

/// A presence, with the name of the ConfigMap that holds it.
#[derive(Clone)]
pub struct NamedPresence {
    pub name: String,
    pub presence: Presence,
}

struct PeerAgent {
    presence: Presence,
    expires_at: Instant,
    /// False for a ConfigMap that has only been listed once, which a dead agent may have left.
    is_alive: bool,
}

pub struct PeerAgents {
    /// The name of this agent's presence ConfigMap.
    pub presence_name: String,
    pub started: Timestamp,
    /// The other agents, by the name of their ConfigMap.
    peers: BTreeMap<String, PeerAgent>,
    /// How long to wait for a suspected agent to publish its presence.
    suspected_until: Option<Instant>,
}

impl PeerAgents {
    pub fn new(presence_name: String, started: Timestamp) -> Self {
        Self { presence_name, started, peers: BTreeMap::new(), suspected_until: None }
    }

    /// Notes that another agent has written a record or taken the stream.
    pub fn suspect_peer(&mut self, until: Instant) {
        self.suspected_until = Some(until);
    }

    pub fn observe(&mut self, event: WatchEvent<NamedPresence>, now: Instant) {
        match event {
            WatchEvent::Listed(listed) => {
                self.peers.retain(|name, _| listed.iter().any(|peer| peer.name == *name));
                for peer in listed {
                    let was_known = self.peers.contains_key(&peer.name);
                    self.store_if_changed(peer, was_known, now);
                }
            }
            WatchEvent::Applied(peer) => self.store_if_changed(peer, true, now),
            WatchEvent::Deleted(peer) => _ = self.peers.remove(&peer.name),
            WatchEvent::Broken => {}
        }
    }

    fn store_if_changed(
        &mut self,
        NamedPresence { name, presence }: NamedPresence,
        is_alive: bool,
        now: Instant,
    ) {
        if name != self.presence_name && self.peers.get(&name).is_none_or(|known| known.presence != presence)
        {
            let expires_at = now + Duration::from_millis(presence.valid_for_ms).min(MAX_VALIDITY);
            self.peers.insert(name, PeerAgent { presence, expires_at, is_alive });
        }
    }

    /// Forgets the agents that have stopped renewing their presence, and returns the names of their ConfigMaps.
    pub fn expire(&mut self, now: Instant) -> Vec<String> {
        self.suspected_until.take_if(|until| *until <= now);
        self.peers.extract_if(.., |_, peer| peer.expires_at <= now).map(|(name, _)| name).collect()
    }

    pub fn is_alone(&self) -> bool {
        self.peers.is_empty() && self.suspected_until.is_none()
    }

    fn live_peers(&self) -> impl Iterator<Item = (&String, &Presence)> {
        self.peers.iter().filter(|(_, peer)| peer.is_alive).map(|(name, peer)| (name, &peer.presence))
    }

    pub fn descriptions(&self) -> Vec<String> {
        self.live_peers().map(|(_, presence)| presence.description.clone()).collect()
    }

    /// Returns whether no other agent has the stream. A cluster has only one, and dialling would take it over.
    pub fn may_connect(&self) -> bool {
        self.suspected_until.is_none() && self.live_peers().all(|(_, presence)| !presence.connected)
    }

    /// Returns whether this agent is the writer: the one with the stream or, if none has it, the last to start.
    pub fn may_write(&self, is_connected: bool) -> bool {
        let rank = (is_connected, self.started, &self.presence_name);
        (is_connected || self.suspected_until.is_none())
            && self.live_peers().all(|(name, peer)| (peer.connected, peer.started, name) < rank)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

    use super::*;

    const VALIDITY: Duration = Duration::from_secs(15);

    fn agent(name: &str, started: i64) -> PeerAgents {
        PeerAgents::new(name.into(), Timestamp::from_second(started).unwrap())
    }

    fn presence_of(agent: &PeerAgents, connected: bool, renewals: u64) -> NamedPresence {
        let presence = Presence {
            format: FormatVersion,
            description: agent.presence_name.clone(),
            started: agent.started,
            connected,
            renewals,
            valid_for_ms: 15_000,
        };
        NamedPresence { name: agent.presence_name.clone(), presence }
    }

    fn is_alone_may_connect_may_write(agent: &PeerAgents) -> [bool; 3] {
        [agent.is_alone(), agent.may_connect(), agent.may_write(false)]
    }

    #[test]
    fn an_agent_stands_by_for_a_connected_one_until_its_presence_expires() {
        let (mut old, new, now) = (agent("old", 1), agent("new", 2), Instant::now());
        assert_eq!(is_alone_may_connect_may_write(&old), [true; 3]);
        old.suspect_peer(now + VALIDITY / 2);
        assert_eq!(is_alone_may_connect_may_write(&old), [false; 3]);

        old.observe(WatchEvent::Applied(presence_of(&new, true, 1)), now);
        assert!(old.expire(now + VALIDITY / 2).is_empty());
        assert_eq!(is_alone_may_connect_may_write(&old), [false; 3]);

        // Listing the same ConfigMap again does not renew it.
        old.observe(WatchEvent::Listed(vec![presence_of(&new, true, 1)]), now + VALIDITY / 2);
        assert_eq!(old.expire(now + VALIDITY), ["new"]);
        assert_eq!(is_alone_may_connect_may_write(&old), [true; 3]);
    }

    #[test]
    fn a_config_map_left_by_a_dead_agent_blocks_nothing_and_expires() {
        let (mut fresh, dead, now) = (agent("fresh", 1), agent("dead", 2), Instant::now());
        fresh.observe(WatchEvent::Listed(vec![presence_of(&dead, true, 7)]), now);
        assert_eq!(is_alone_may_connect_may_write(&fresh), [false, true, true]);
        assert!(fresh.descriptions().is_empty());
        assert_eq!(fresh.expire(now + VALIDITY), ["dead"]);
    }

    #[test]
    fn exactly_one_agent_writes_and_it_is_connected_if_any_is() {
        for seed in 0..500 {
            let (mut rng, now) = (Xoshiro256PlusPlus::seed_from_u64(seed), Instant::now());
            let mut agents: Vec<_> = (0..rng.random_range(1..5))
                .map(|number| (agent(&number.to_string(), rng.random_range(0..3)), rng.random_bool(0.3)))
                .collect();
            let presences: Vec<_> =
                agents.iter().map(|(agent, is_connected)| presence_of(agent, *is_connected, 1)).collect();
            for (agent, _) in &mut agents {
                presences
                    .iter()
                    .for_each(|presence| agent.observe(WatchEvent::Applied(presence.clone()), now));
            }
            let writers = agents.iter().filter(|(agent, is_connected)| agent.may_write(*is_connected));
            let any_is_connected = agents.iter().any(|(_, is_connected)| *is_connected);
            assert_eq!(
                writers.map(|(_, is_connected)| *is_connected).collect::<Vec<_>>(),
                [any_is_connected],
                "seed {seed}"
            );
        }
    }
}
