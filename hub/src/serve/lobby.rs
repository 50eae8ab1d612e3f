//! Bounds the connections that carry no member's stream.
//!
//! When all seats are taken, the one held longest is given up as soon as it has had time for a handshake. So
//! idle connections cannot keep an agent out, and a storm of real agents only waits in the kernel's backlog.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use flotilla_daemon::lock;
use prometheus_client::metrics::gauge::Gauge;
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};

const SEATS: usize = 256;
const FAIR_TIME: Duration = Duration::from_secs(2);

pub(super) struct Lobby {
    seats: Mutex<Seats>,
    freed: Notify,
    gauge: Gauge,
}

#[derive(Default)]
struct Seats {
    given: u64,
    /// By order of arrival: since when, and how to evict.
    taken: BTreeMap<u64, (Instant, Arc<Notify>)>,
}

/// Is freed when dropped.
pub(super) struct Seat {
    lobby: Arc<Lobby>,
    number: u64,
    eviction: Arc<Notify>,
}

impl Lobby {
    pub fn new(gauge: Gauge) -> Arc<Self> {
        Arc::new(Self { seats: Mutex::default(), freed: Notify::new(), gauge })
    }

    pub async fn enter(self: &Arc<Self>) -> Seat {
        loop {
            let (since, eviction) = {
                let mut seats = lock(&self.seats);
                match seats.taken.first_key_value() {
                    Some((_, oldest)) if seats.taken.len() >= SEATS => oldest.clone(),
                    _ => {
                        seats.given += 1;
                        let seat =
                            Seat { lobby: self.clone(), number: seats.given, eviction: Arc::default() };
                        seats.taken.insert(seat.number, (Instant::now(), seat.eviction.clone()));
                        self.gauge.inc();
                        return seat;
                    }
                }
            };
            if timeout_at(since + FAIR_TIME, self.freed.notified()).await.is_err() {
                eviction.notify_one();
                self.freed.notified().await;
            }
        }
    }
}

impl Seat {
    /// Resolves if the connection must go to make room.
    pub fn evicted(&self) -> impl Future<Output = ()> + use<> {
        self.eviction.clone().notified_owned()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        lock(&self.lobby.seats).taken.remove(&self.number);
        self.lobby.gauge.dec();
        self.lobby.freed.notify_one();
    }
}
