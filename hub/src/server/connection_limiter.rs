//! Limits the number of connections that have not opened a member's stream.
//!
//! At the limit, the oldest such connection is evicted as soon as it has had time for a handshake. So idle connections
//! cannot keep an agent out, and a burst of real agents only waits in the kernel's backlog.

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

const MAX_PERMITS: usize = 256;
const MIN_TIME_BEFORE_EVICTION: Duration = Duration::from_secs(2);

pub(super) struct ConnectionLimiter {
    permits: Mutex<IssuedPermits>,
    permit_released: Notify,
    gauge: Gauge,
}

#[derive(Default)]
struct IssuedPermits {
    last_number: u64,
    /// By permit number, so the oldest comes first.
    holders: BTreeMap<u64, PermitHolder>,
}

#[derive(Clone)]
struct PermitHolder {
    acquired_at: Instant,
    evict: Arc<Notify>,
}

/// Counts one connection against the limit until it is dropped.
pub(super) struct ConnectionPermit {
    limiter: Arc<ConnectionLimiter>,
    number: u64,
    evict: Arc<Notify>,
}

impl ConnectionLimiter {
    pub fn new(gauge: Gauge) -> Arc<Self> {
        Arc::new(Self { permits: Mutex::default(), permit_released: Notify::new(), gauge })
    }

    /// Waits for a permit, and evicts the oldest holder if none is released in time.
    pub async fn acquire(self: &Arc<Self>) -> ConnectionPermit {
        loop {
            let oldest = match self.try_acquire() {
                Ok(permit) => return permit,
                Err(oldest) => oldest,
            };
            let evict_at = oldest.acquired_at + MIN_TIME_BEFORE_EVICTION;
            if timeout_at(evict_at, self.permit_released.notified()).await.is_err() {
                oldest.evict.notify_one();
                self.permit_released.notified().await;
            }
        }
    }

    /// Returns a permit or, at the limit, the oldest holder.
    fn try_acquire(self: &Arc<Self>) -> Result<ConnectionPermit, PermitHolder> {
        let mut permits = lock(&self.permits);
        if permits.holders.len() >= MAX_PERMITS
            && let Some(oldest) = permits.holders.values().next()
        {
            return Err(oldest.clone());
        }
        permits.last_number += 1;
        let number = permits.last_number;
        let evict = Arc::new(Notify::new());
        permits.holders.insert(number, PermitHolder { acquired_at: Instant::now(), evict: evict.clone() });
        self.gauge.inc();
        Ok(ConnectionPermit { limiter: self.clone(), number, evict })
    }
}

impl ConnectionPermit {
    /// Returns a future that completes when the connection must close to make room for another.
    pub fn evicted(&self) -> impl Future<Output = ()> + use<> {
        self.evict.clone().notified_owned()
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        lock(&self.limiter.permits).holders.remove(&self.number);
        self.limiter.gauge.dec();
        self.limiter.permit_released.notify_one();
    }
}
