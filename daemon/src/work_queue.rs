//! A queue of keys to reconcile, like client-go's workqueue.
//!
//! A key is queued at most once and is never reconciled concurrently, so a burst of events costs only one
//! more reconcile.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Mutex,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{sync::Notify, time::Instant};

use crate::{backoff::Backoff, lock};

const INITIAL_BACKOFF: Duration = Duration::from_millis(100);

/// Whether and when a key is to be reconciled again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Requeue {
    /// Not until the key is added again.
    No,
    After(Duration),
    /// The reconcile failed. Retry after a delay that grows with each consecutive failure.
    WithBackoff,
}

pub struct WorkQueue<K> {
    state: Mutex<QueueState<K>>,
    wake: Notify,
    max_backoff: Duration,
}

struct QueueState<K> {
    /// The dirty keys that are not active, in order of arrival.
    waiting: VecDeque<K>,
    /// The keys that have been added since their last reconcile started.
    dirty: BTreeSet<K>,
    /// The keys that are being reconciled.
    active: BTreeSet<K>,
    /// The keys that go before the others whenever they wait.
    urgent: BTreeSet<K>,
    timers: BTreeSet<(Instant, K)>,
    /// The same timers, indexed by key. A key has at most one.
    timer_by_key: BTreeMap<K, Instant>,
}

impl<K: Ord + Clone> QueueState<K> {
    fn mark_dirty(&mut self, key: K) {
        if self.dirty.insert(key.clone()) && !self.active.contains(&key) {
            self.waiting.push_back(key);
        }
    }

    fn cancel_timer(&mut self, key: &K) {
        if let Some(deadline) = self.timer_by_key.remove(key) {
            self.timers.remove(&(deadline, key.clone()));
        }
    }

    /// Starts the next key, unless `concurrency` keys are active. As many again may be active if they are urgent.
    fn start(&mut self, concurrency: usize) -> Option<K> {
        let first_urgent = match self.urgent.is_empty() || self.active.len() >= 2 * concurrency {
            true => None,
            false => self.waiting.iter().position(|key| self.urgent.contains(key)),
        };
        let key = self.waiting.remove(first_urgent.or((self.active.len() < concurrency).then_some(0))?)?;
        self.dirty.remove(&key);
        self.cancel_timer(&key);
        self.active.insert(key.clone());
        Some(key)
    }

    fn finish(&mut self, key: K) {
        self.active.remove(&key);
        if self.dirty.contains(&key) {
            self.waiting.push_back(key);
        }
    }

    /// Marks the keys whose timers have expired as dirty, and returns the deadline of the next timer.
    fn fire_timers(&mut self, now: Instant) -> Option<Instant> {
        loop {
            let (deadline, key) = self.timers.first()?.clone();
            if deadline > now {
                return Some(deadline);
            }
            self.cancel_timer(&key);
            self.mark_dirty(key);
        }
    }
}

impl<K: Ord + Clone> WorkQueue<K> {
    /// Creates an empty queue. `max_backoff` caps the delay after a failed reconcile.
    pub fn new(max_backoff: Duration) -> Self {
        let state = QueueState {
            waiting: VecDeque::new(),
            dirty: BTreeSet::new(),
            active: BTreeSet::new(),
            urgent: BTreeSet::new(),
            timers: BTreeSet::new(),
            timer_by_key: BTreeMap::new(),
        };
        Self { state: Mutex::new(state), wake: Notify::new(), max_backoff }
    }

    pub fn add(&self, key: K) {
        lock(&self.state).mark_dirty(key);
        self.wake.notify_one();
    }

    /// Makes a key go before those that are not urgent, each time that it is added, or ends that.
    pub fn set_urgent(&self, key: K, is_urgent: bool) {
        let urgent = &mut lock(&self.state).urgent;
        if is_urgent {
            urgent.insert(key)
        } else {
            urgent.remove(&key)
        };
    }

    pub fn is_urgent(&self, key: &K) -> bool {
        lock(&self.state).urgent.contains(key)
    }

    pub fn has_urgent_keys(&self) -> bool {
        !lock(&self.state).urgent.is_empty()
    }

    /// Adds the key after `delay`, unless a reconcile of it starts first.
    pub fn add_after(&self, key: K, delay: Duration) {
        let Some(deadline) = Instant::now().checked_add(delay) else { return };
        let mut state = lock(&self.state);
        if state.timer_by_key.get(&key).is_none_or(|&current| deadline < current) {
            state.cancel_timer(&key);
            state.timer_by_key.insert(key.clone(), deadline);
            state.timers.insert((deadline, key));
            self.wake.notify_one();
        }
    }

    /// Counts the distinct keys that are active, waiting for a worker, or in `scheduled`. Timers do not
    /// count.
    pub fn depth(&self, scheduled: &[K]) -> usize {
        let state = lock(&self.state);
        let unqueued =
            scheduled.iter().filter(|key| !state.dirty.contains(key) && !state.active.contains(key));
        state.waiting.len() + state.active.len() + unqueued.count()
    }

    /// Reconciles keys forever, at most `concurrency` at a time besides urgent ones. Dropping the future cancels those
    /// in flight.
    pub async fn run<Reconcile: Future<Output = Requeue>>(
        &self,
        concurrency: usize,
        reconcile: impl Fn(K) -> Reconcile,
    ) {
        let mut in_flight = FuturesUnordered::new();
        let mut backoffs = BTreeMap::<K, Backoff>::new();
        loop {
            let next_timer = lock(&self.state).fire_timers(Instant::now());
            for key in std::iter::from_fn(|| lock(&self.state).start(concurrency)) {
                let future = reconcile(key.clone());
                in_flight.push(async move { (key, future.await) });
            }
            tokio::select! {
                Some((key, requeue)) = in_flight.next() => {
                    let backoff = backoffs.remove(&key);
                    match requeue {
                        Requeue::No => {}
                        Requeue::After(delay) => self.add_after(key.clone(), delay),
                        Requeue::WithBackoff => {
                            let mut backoff = backoff.unwrap_or_else(|| Backoff::new(INITIAL_BACKOFF, self.max_backoff));
                            self.add_after(key.clone(), backoff.next_delay());
                            backoffs.insert(key.clone(), backoff);
                        }
                    }
                    lock(&self.state).finish(key);
                    // A reconcile that does no I/O never yields, and a long run of those must not starve the
                    // streams.
                    tokio::task::yield_now().await;
                }
                () = self.wake.notified() => {}
                () = tokio::time::sleep_until(next_timer.unwrap_or_else(Instant::now)), if next_timer.is_some() => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn queue() -> WorkQueue<&'static str> {
        WorkQueue::new(Duration::from_secs(1))
    }

    #[test]
    fn a_burst_during_a_reconcile_causes_exactly_one_more() {
        let mut state = queue().state.into_inner().unwrap();
        state.mark_dirty("a");
        assert_eq!(state.start(8), Some("a"));
        ["a", "b", "a", "b"].into_iter().for_each(|key| state.mark_dirty(key));
        assert_eq!([state.start(8), state.start(8)], [Some("b"), None]);
        state.finish("a");
        assert_eq!([state.start(8), state.start(8)], [Some("a"), None]);
    }

    #[test]
    fn an_urgent_key_goes_first_until_it_no_longer_is() {
        let queue = queue();
        for (is_urgent, order) in [(true, ["c", "a", "b"]), (false, ["a", "b", "c"])] {
            queue.set_urgent("c", is_urgent);
            ["a", "b", "c"].into_iter().for_each(|key| queue.add(key));
            let mut state = lock(&queue.state);
            assert_eq!(order.map(|_| state.start(8).unwrap()), order);
            order.into_iter().for_each(|key| state.finish(key));
        }
    }

    #[test]
    fn an_urgent_key_starts_although_every_worker_is_busy() {
        let queue = queue();
        ["a", "b", "c", "d"].into_iter().for_each(|key| queue.add(key));
        let start = || lock(&queue.state).start(1);
        assert_eq!([start(), start()], [Some("a"), None]);
        ["c", "d"].into_iter().for_each(|key| queue.set_urgent(key, true));
        assert_eq!([start(), start()], [Some("c"), None]);
    }

    #[test]
    fn only_the_earliest_timer_of_a_key_fires() {
        let queue = queue();
        [300, 100, 200].into_iter().for_each(|seconds| queue.add_after("a", Duration::from_secs(seconds)));
        let mut state = lock(&queue.state);
        assert!(state.fire_timers(Instant::now()).is_some());
        assert_eq!(state.start(8), None);
        assert_eq!(state.fire_timers(Instant::now() + Duration::from_secs(150)), None);
        assert_eq!(state.start(8), Some("a"));
    }
}
