//! Decides which agent does the work when several run on one member. Nothing here does I/O or reads a clock.
//!
//! A lone agent writes nothing for this. One that has a sign of another starts renewing a presence ConfigMap, and so
//! does each agent that sees such a ConfigMap. They stop when they no longer hear each other.
//!
//! Safety does not rest on this choice. An agent checks that its record is the stored one before it writes a child,
//! so two agents that both believe that they are alone write the same content.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use flotilla_daemon::watch::Change;
use flotilla_proto::FormatVersion;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

const LONGEST_VALIDITY: Duration = Duration::from_secs(3600);

/// What an agent says about itself in its presence ConfigMap.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Presence {
    pub format: FormatVersion<1>,
    /// How a person can find the process.
    pub description: String,
    pub started: Timestamp,
    /// Whether it has the stream to the hub.
    pub connected: bool,
    /// Makes each renewal a change. Readers time the changes on their own clock.
    pub renewals: u64,
    pub valid_for_ms: u64,
}

struct Peer {
    presence: Presence,
    expires: Instant,
    /// False for a ConfigMap that has only been listed, which a dead agent may have left.
    is_alive: bool,
}

pub struct Peers {
    /// The name of this agent's presence ConfigMap.
    pub own_name: String,
    pub started: Timestamp,
    /// By the name of their ConfigMap.
    others: BTreeMap<String, Peer>,
    /// Until when a suspected agent may answer.
    answer_due: Option<Instant>,
}

impl Peers {
    pub fn new(own_name: String, started: Timestamp) -> Self {
        Self { own_name, started, others: BTreeMap::new(), answer_due: None }
    }

    /// Another agent has written a record or taken the stream.
    pub fn suspect(&mut self, answer_due: Instant) {
        self.answer_due = Some(answer_due);
    }

    pub fn observe(&mut self, change: Change<(String, Presence)>, now: Instant) {
        match change {
            Change::Listed(all) => {
                self.others.retain(|known, _| all.iter().any(|(name, _)| name == known));
                for (name, presence) in all {
                    let was_known = self.others.contains_key(&name);
                    self.hear(name, presence, was_known, now);
                }
            }
            Change::Applied((name, presence)) => self.hear(name, presence, true, now),
            Change::Deleted((name, _)) => _ = self.others.remove(&name),
            Change::Broken => {}
        }
    }

    fn hear(&mut self, name: String, presence: Presence, is_alive: bool, now: Instant) {
        if name != self.own_name && self.others.get(&name).is_none_or(|known| known.presence != presence) {
            let expires = now + Duration::from_millis(presence.valid_for_ms).min(LONGEST_VALIDITY);
            self.others.insert(name, Peer { presence, expires, is_alive });
        }
    }

    /// Forgets the agents that have fallen silent, and gives the names of their ConfigMaps.
    pub fn expire(&mut self, now: Instant) -> Vec<String> {
        self.answer_due.take_if(|due| *due <= now);
        self.others.extract_if(.., |_, peer| peer.expires <= now).map(|(name, _)| name).collect()
    }

    pub fn is_alone(&self) -> bool {
        self.others.is_empty() && self.answer_due.is_none()
    }

    fn alive(&self) -> impl Iterator<Item = (&String, &Presence)> {
        self.others.iter().filter(|(_, peer)| peer.is_alive).map(|(name, peer)| (name, &peer.presence))
    }

    pub fn descriptions(&self) -> Vec<String> {
        self.alive().map(|(_, presence)| presence.description.clone()).collect()
    }

    /// A cluster has one stream, and dialling would take it from the agent that has it.
    pub fn may_connect(&self) -> bool {
        self.answer_due.is_none() && self.alive().all(|(_, presence)| !presence.connected)
    }

    /// The agent with the stream writes. If none has it, the one that started last does.
    pub fn may_write(&self, connected: bool) -> bool {
        let own_rank = (connected, self.started, &self.own_name);
        (connected || self.answer_due.is_none())
            && self.alive().all(|(name, other)| (other.connected, other.started, name) < own_rank)
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

    use super::*;

    const VALIDITY: Duration = Duration::from_secs(15);

    fn agent(name: &str, started: i64) -> Peers {
        Peers::new(name.into(), Timestamp::from_second(started).unwrap())
    }

    fn presence(of: &Peers, connected: bool, renewals: u64) -> (String, Presence) {
        let (description, started) = (of.own_name.clone(), of.started);
        let presence = Presence {
            format: FormatVersion,
            description,
            started,
            connected,
            renewals,
            valid_for_ms: 15_000,
        };
        (of.own_name.clone(), presence)
    }

    fn rights(peers: &Peers) -> [bool; 3] {
        [peers.is_alone(), peers.may_connect(), peers.may_write(false)]
    }

    #[test]
    fn an_agent_stands_by_for_a_connected_one_until_that_falls_silent() {
        let (mut old, new, now) = (agent("old", 1), agent("new", 2), Instant::now());
        assert_eq!(rights(&old), [true; 3]);
        old.suspect(now + VALIDITY / 2);
        assert_eq!(rights(&old), [false; 3]);

        old.observe(Change::Applied(presence(&new, true, 1)), now);
        assert_eq!((old.expire(now + VALIDITY / 2), rights(&old)), (vec![], [false; 3]));
        // Listing the same ConfigMap again is no sign of life.
        old.observe(Change::Listed(vec![presence(&new, true, 1)]), now + VALIDITY / 2);
        assert_eq!((old.expire(now + VALIDITY), rights(&old)), (vec!["new".into()], [true; 3]));
    }

    #[test]
    fn a_config_map_that_a_dead_agent_left_holds_nobody_up_and_is_cleared_away() {
        let (mut fresh, dead, now) = (agent("fresh", 1), agent("dead", 2), Instant::now());
        fresh.observe(Change::Listed(vec![presence(&dead, true, 7)]), now);
        assert_eq!((rights(&fresh), fresh.descriptions()), ([false, true, true], vec![]));
        assert_eq!(fresh.expire(now + VALIDITY), ["dead"]);
    }

    #[test]
    fn of_agents_that_hear_each_other_exactly_one_writes_and_it_has_the_stream_if_any_does() {
        for seed in 0..500 {
            let (mut chance, now) = (Xoshiro256PlusPlus::seed_from_u64(seed), Instant::now());
            let mut agents: Vec<_> = (0..chance.random_range(1..5))
                .map(|number| {
                    (agent(&number.to_string(), chance.random_range(0..3)), chance.random_bool(0.3))
                })
                .collect();
            let all: Vec<_> =
                agents.iter().map(|(peers, connected)| presence(peers, *connected, 1)).collect();
            for (peers, _) in &mut agents {
                all.iter().for_each(|presence| peers.observe(Change::Applied(presence.clone()), now));
            }
            let writers = agents.iter().filter(|(peers, connected)| peers.may_write(*connected));
            let any_is_connected = agents.iter().any(|(_, connected)| *connected);
            assert_eq!(
                writers.map(|(_, connected)| *connected).collect::<Vec<_>>(),
                [any_is_connected],
                "seed {seed}"
            );
        }
    }
}
