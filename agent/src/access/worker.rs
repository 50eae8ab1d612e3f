//! Runs queries on a thread and a Kubernetes client of their own, so that a pod that writes without pause cannot delay
//! instructions, heartbeats or repairs. The thread ends with the last query, and closes all its connections.

use std::{
    io,
    sync::{Arc, Mutex},
};

use flotilla_daemon::lock;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{runtime, sync::mpsc, task::JoinSet};
use tracing::warn;

use super::{
    app_reader::AccessHost,
    call::{self, MAX_QUERIES, Shared},
};
use crate::{allowed_access::AllowedAccess, link::Summons};

/// A query past the limit still takes a call, to be refused with the reason. A summons past this limit gets no answer.
const MAX_CALLS: usize = 2 * MAX_QUERIES;

/// The way to the thread, or `None` while there is no thread.
type Inbox = Arc<Mutex<Option<mpsc::Sender<Summons>>>>;

pub struct AccessWorker {
    pub allowed: AllowedAccess,
    open_queries: Gauge,
    inbox: Inbox,
}

impl AccessWorker {
    pub fn new(allowed: AllowedAccess, open_queries: Gauge) -> Self {
        Self { allowed, open_queries, inbox: Inbox::default() }
    }

    /// Hands a summons to the thread, which it starts if need be. It never waits.
    pub fn submit(&self, host: Arc<dyn AccessHost>, summons: Summons) {
        let mut inbox = lock(&self.inbox);
        if inbox.as_ref().is_none_or(mpsc::Sender::is_closed) {
            *inbox =
                self.start(host).inspect_err(|error| warn!(%error, "cannot start a thread for queries")).ok();
        }
        if inbox.as_ref().is_some_and(|sender| sender.try_send(summons).is_err()) {
            warn!("ignoring a query from the hub, because too many are waiting");
        }
    }

    fn start(&self, host: Arc<dyn AccessHost>) -> io::Result<mpsc::Sender<Summons>> {
        let (sender, receiver) = mpsc::channel(MAX_CALLS);
        let shared = Arc::new(Shared::new(host, self.allowed.clone(), self.open_queries.clone()));
        let inbox = self.inbox.clone();
        std::thread::Builder::new().name("access".into()).spawn(move || {
            match runtime::Builder::new_current_thread().enable_all().build() {
                Ok(runtime) => runtime.block_on(run_until_idle(shared, receiver, &inbox)),
                Err(error) => warn!(%error, "cannot start a runtime for queries"),
            }
        })?;
        Ok(sender)
    }
}

async fn run_until_idle(shared: Arc<Shared>, mut receiver: mpsc::Receiver<Summons>, inbox: &Inbox) {
    let mut calls = JoinSet::new();
    loop {
        tokio::select! {
            Some(summons) = receiver.recv(), if calls.len() < MAX_CALLS => {
                calls.spawn(call::serve(shared.clone(), summons));
            }
            Some(_) = calls.join_next() => {
                // `submit` sends under this lock, so no summons can arrive between the check and the end.
                let mut inbox = lock(inbox);
                if calls.is_empty() && receiver.is_empty() {
                    *inbox = None;
                    return;
                }
            }
            else => return,
        }
    }
}
