//! A model of a program's work queue, on the virtual clock. Dropping it drops the running reconciles, as a crash does.

use std::{
    collections::BTreeMap,
    task::{Context, Poll, Waker},
    time::Duration,
};

use flotilla_daemon::work_queue::Requeue;
use futures::future::LocalBoxFuture;

use super::environment::Environment;

const RETRY_DELAY: Duration = Duration::from_secs(1);

pub struct SimulatedQueue<K> {
    /// While this is set no reconcile starts or continues, but the program's watches and streams still work.
    pub is_stalled: bool,
    /// While this is set, reconciles start, but none that is waiting continues.
    pub only_starts: bool,
    /// When each key is to be reconciled, as virtual time since the start.
    due: BTreeMap<K, Duration>,
    running: BTreeMap<K, LocalBoxFuture<'static, Requeue>>,
}

impl<K> Default for SimulatedQueue<K> {
    fn default() -> Self {
        Self { is_stalled: false, only_starts: false, due: BTreeMap::new(), running: BTreeMap::new() }
    }
}

impl<K: Ord + Clone> SimulatedQueue<K> {
    /// Makes the key due at `time`, unless it is due sooner.
    pub fn add(&mut self, key: K, time: Duration) {
        self.due.entry(key).and_modify(|due| *due = time.min(*due)).or_insert(time);
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    #[cfg(test)]
    pub fn is_running(&self, key: &K) -> bool {
        self.running.contains_key(key)
    }

    pub fn next_due_time(&self) -> Option<Duration> {
        self.due.values().min().copied()
    }

    /// Picks a reconcile that is running or due, and runs it until it next waits. Returns false if there is none.
    pub fn step(
        &mut self,
        env: &Environment,
        start: impl FnOnce(K) -> LocalBoxFuture<'static, Requeue>,
    ) -> bool {
        let due_keys = self.due.iter().filter(|(_, time)| **time <= env.elapsed.get()).map(|(key, _)| key);
        let runnable: Vec<_> = self
            .running
            .keys()
            .chain(due_keys)
            .filter(|key| !self.only_starts || !self.running.contains_key(key))
            .collect();
        if self.is_stalled || runnable.is_empty() {
            return false;
        }
        let key = env.choose(&runnable).clone();
        let mut reconcile = self.running.remove(&key).unwrap_or_else(|| {
            self.due.remove(&key);
            start(key.clone())
        });
        match reconcile.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => _ = self.running.insert(key, reconcile),
            Poll::Ready(Requeue::No) => {}
            Poll::Ready(Requeue::After(delay)) => self.add(key, env.elapsed.get() + delay),
            Poll::Ready(Requeue::WithBackoff) => self.add(key, env.elapsed.get() + RETRY_DELAY),
        }
        true
    }
}
