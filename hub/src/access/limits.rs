//! Bounds the sessions and relays that are open, since each ties up some hundreds of kilobytes while its reader stalls.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use flotilla_daemon::lock;
use prometheus_client::metrics::gauge::Gauge;
use tonic::Status;

/// One thing that is counted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LimitKey {
    Sessions,
    SessionsOfNamespace(String),
    Relays,
    RelaysOfNamespace(String),
    /// By the namespace and name of the session's request.
    RelaysOfSession(String, String),
    RelaysToCluster(String),
    /// By namespace and cluster, so that one tenant cannot take all of a cluster's.
    RelaysOfNamespaceToCluster(String, String),
}

impl LimitKey {
    /// Returns the limit, and the words for what it counts.
    fn limit(&self) -> (usize, &'static str) {
        match self {
            Self::Sessions => (256, "sessions on the hub"),
            Self::SessionsOfNamespace(_) => (64, "sessions in this namespace"),
            Self::Relays => (512, "queries on the hub"),
            Self::RelaysOfNamespace(_) => (256, "queries in this namespace"),
            Self::RelaysOfSession(..) => (128, "queries of one command"),
            Self::RelaysToCluster(_) => (64, "queries to this cluster"),
            Self::RelaysOfNamespaceToCluster(..) => (48, "queries from this namespace to this cluster"),
        }
    }
}

pub struct Limits {
    counts: Mutex<BTreeMap<LimitKey, usize>>,
    sessions: Gauge,
    relays: Gauge,
}

/// Counts against some quotas until it is dropped.
pub struct Permit {
    limits: Arc<Limits>,
    quotas: Vec<LimitKey>,
}

impl Limits {
    pub fn new(sessions: Gauge, relays: Gauge) -> Self {
        Self { counts: Mutex::default(), sessions, relays }
    }

    /// Takes a place in every one of the quotas, or in none.
    pub fn acquire(self: &Arc<Self>, quotas: Vec<LimitKey>) -> Result<Permit, Status> {
        let mut counts = lock(&self.counts);
        if let Some(full) = quotas.iter().find(|quota| counts.get(quota) >= Some(&quota.limit().0)) {
            let (limit, what) = full.limit();
            return Err(Status::resource_exhausted(format!(
                "the limit of {limit} open {what} is reached; close some, and try again"
            )));
        }
        for quota in &quotas {
            *counts.entry(quota.clone()).or_default() += 1;
            self.gauge_of(quota).map(Gauge::inc);
        }
        Ok(Permit { limits: self.clone(), quotas })
    }

    fn gauge_of(&self, quota: &LimitKey) -> Option<&Gauge> {
        match quota {
            LimitKey::Sessions => Some(&self.sessions),
            LimitKey::Relays => Some(&self.relays),
            _ => None,
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = lock(&self.limits.counts);
        for quota in self.quotas.drain(..) {
            self.limits.gauge_of(&quota).map(Gauge::dec);
            if let Some(count @ 2..) = counts.remove(&quota) {
                counts.insert(quota, count - 1);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_namespace_cannot_take_every_session_and_nothing_is_left_counted() {
        let limits = Arc::new(Limits::new(Gauge::default(), Gauge::default()));
        let open = |namespace: &str| {
            limits.acquire(vec![LimitKey::Sessions, LimitKey::SessionsOfNamespace(namespace.into())])
        };
        let permits: Vec<_> = (0..100).flat_map(|_| open("greedy")).chain(open("other")).collect();
        assert_eq!((permits.len(), limits.sessions.get()), (65, 65));
        drop(permits);
        assert_eq!((lock(&limits.counts).len(), limits.sessions.get()), (0, 0));
    }
}
