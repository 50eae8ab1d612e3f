//! A program's work queue, on the virtual clock. Dropping it is a crash.

use std::{
    collections::BTreeMap,
    task::{Context, Poll, Waker},
    time::Duration,
};

use flotilla_daemon::queue::Next;
use futures::future::LocalBoxFuture;

use super::stage::Stage;

const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Tasks<K> {
    /// No pass starts or goes on, while the program's watches and streams still do.
    pub is_stalled: bool,
    due: BTreeMap<K, Duration>,
    running: BTreeMap<K, LocalBoxFuture<'static, Next>>,
}

impl<K> Default for Tasks<K> {
    fn default() -> Self {
        Self { is_stalled: false, due: BTreeMap::new(), running: BTreeMap::new() }
    }
}

impl<K: Ord + Clone> Tasks<K> {
    pub fn add(&mut self, key: K, at: Duration) {
        self.due.entry(key).and_modify(|due| *due = at.min(*due)).or_insert(at);
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    #[cfg(test)]
    pub fn is_running(&self, key: &K) -> bool {
        self.running.contains_key(key)
    }

    pub fn next_timer(&self) -> Option<Duration> {
        self.due.values().min().copied()
    }

    /// Takes one pass as far as its next pause. False if there was none to take.
    pub fn step(&mut self, stage: &Stage, start: impl FnOnce(K) -> LocalBoxFuture<'static, Next>) -> bool {
        let due = self.due.iter().filter(|(_, at)| **at <= stage.elapsed.get()).map(|(key, _)| key);
        let ready: Vec<_> = self.running.keys().chain(due).collect();
        if self.is_stalled || ready.is_empty() {
            return false;
        }
        let key = ready[stage.draw(ready.len())].clone();
        let mut pass = self.running.remove(&key).unwrap_or_else(|| {
            self.due.remove(&key);
            start(key.clone())
        });
        match pass.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Pending => _ = self.running.insert(key, pass),
            Poll::Ready(Next::Rest) => {}
            Poll::Ready(Next::After(delay)) => self.add(key, stage.elapsed.get() + delay),
            Poll::Ready(Next::Retry) => self.add(key, stage.elapsed.get() + RETRY_PAUSE),
        }
        true
    }
}
