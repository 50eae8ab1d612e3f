//! What the agent's tasks share.

use std::{
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use flotilla_daemon::{admin::Readiness, lock, queue::Queue};
use flotilla_proto::{AppId, FleetId, Instruction, Refusal};
use jiff::Timestamp;
use kube::Client;
use tokio::sync::Notify;
use tracing::warn;

use crate::{
    api::Namespaces,
    child::Kind,
    identity::Membership,
    ledger::{Ledger, News},
    link::{Host, Line},
    metrics::Metrics,
    options::Options,
    peers::Peers,
};

/// How long a failing app waits, at most, for its next try. Nothing announces that a conflict has cleared.
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(30);

pub struct Agent {
    pub options: Options,
    pub client: Client,
    pub fleet: FleetId,
    pub metrics: Metrics,
    pub namespaces: Namespaces,
    pub apps: Queue<AppId>,
    pub line: Line,
    /// Signalled when the watches may have died unnoticed.
    pub rewatch: Notify,
    /// Signalled when a child has been written whose kind may have been missing.
    pub kind_arrived: Notify,
    /// Signalled when there is a sign of another agent on this member.
    pub peers_changed: Notify,
    readiness: Readiness,
    ledger: Mutex<Ledger>,
    peers: Mutex<Peers>,
}

impl Agent {
    pub fn new(
        options: Options,
        client: Client,
        membership: &Membership,
        readiness: Readiness,
        metrics: Metrics,
    ) -> Arc<Self> {
        Arc::new(Self {
            namespaces: Namespaces::new(&options, &membership.hub_namespace),
            line: Line {
                connected: metrics.connected.clone(),
                certificates: metrics.certificates.clone(),
                certificate_expiry: metrics.certificate_expiry.clone(),
                ..Line::default()
            },
            options,
            client,
            fleet: membership.fleet,
            metrics,
            apps: Queue::new(LONGEST_RETRY_PAUSE),
            rewatch: Notify::new(),
            kind_arrived: Notify::new(),
            readiness,
            ledger: Mutex::default(),
            peers_changed: Notify::new(),
            peers: Mutex::new(Peers::new(
                format!("flotilla-presence-{:016x}", rand::random::<u64>()),
                Timestamp::now(),
            )),
        })
    }

    /// The kinds that this agent writes.
    pub fn kinds(&self) -> impl DoubleEndedIterator<Item = Kind> {
        Kind::ALL.into_iter().filter(|&kind| self.writes(kind))
    }

    /// Reads or changes the ledger, then wakes whatever that change concerns.
    pub fn ledger<T>(&self, act: impl FnOnce(&mut Ledger) -> T) -> T {
        let mut ledger = lock(&self.ledger);
        let outcome = act(&mut ledger);
        ledger.take_wakes().into_iter().for_each(|app| self.apps.add(app));
        if ledger.has_news() {
            self.line.news.notify_one();
        }
        self.readiness
            .set(ledger.is_watching().then_some(()).ok_or("the agent is not watching its API server"));
        outcome
    }

    pub fn is_connected(&self) -> bool {
        self.line.connected.get() == 1
    }

    /// Reads or changes what is known of other agents, and stops writing at once if one of them is to write.
    pub fn peers<T>(&self, act: impl FnOnce(&mut Peers) -> T) -> T {
        let mut peers = lock(&self.peers);
        let outcome = act(&mut peers);
        self.ledger(|ledger| {
            ledger.set_other_agents(peers.descriptions());
            if !peers.may_write(self.is_connected()) && !ledger.is_standing_by() {
                warn!("standing by, because another agent is writing the apps of this cluster");
                ledger.stand_by();
            }
        });
        if !peers.is_alone() {
            self.peers_changed.notify_one();
        }
        outcome
    }

    pub fn suspect_another_agent(&self) {
        let answer_due = Instant::now() + *self.line.lost_after.borrow() / 3;
        self.peers(|peers| peers.suspect(answer_due));
    }
}

impl Host for Agent {
    fn options(&self) -> &Options {
        &self.options
    }

    fn line(&self) -> &Line {
        &self.line
    }

    fn writes(&self, kind: Kind) -> bool {
        kind != Kind::Secret || self.options.accept_secrets
    }

    fn start_stream(&self) {
        self.ledger(Ledger::start_stream);
    }

    fn receive(&self, instruction: Instruction) {
        self.ledger(|ledger| ledger.receive(instruction));
    }

    fn refuse(&self, app: &AppId, refusal: Refusal) {
        self.ledger(|ledger| ledger.refuse(app, refusal));
    }

    fn take_news(&self) -> Option<News> {
        self.ledger(Ledger::take_news)
    }

    fn may_connect(&self) -> bool {
        self.peers(|peers| peers.may_connect())
    }

    fn stream_was_taken(&self) {
        self.suspect_another_agent();
    }
}
