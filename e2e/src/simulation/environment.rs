//! What every part of a simulation shares: randomness, the clock, the network, the hub's API server, the invariant
//! checker and the trace.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    task::Poll,
    time::{Duration, Instant},
};

use flotilla_hub::state::Now;
use jiff::Timestamp;
use rand::{Rng, RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use super::{
    api_server::{HubApiServer, api_error},
    invariants::InvariantChecker,
};

const WALL_CLOCK_START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// What happens to an API request, or to its answer, on the network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MessageFate {
    #[cfg(test)]
    Delivered,
    /// Other parts of the fleet may take steps before it arrives.
    Delayed,
    Lost,
}

pub struct Environment {
    pub api_server: RefCell<HubApiServer>,
    pub checker: RefCell<InvariantChecker>,
    /// While this is false, nothing is delayed or lost at random.
    pub has_faults: Cell<bool>,
    /// The fates of the next requests and answers, in order. They apply whatever `has_faults` says.
    pub scripted_fates: RefCell<VecDeque<MessageFate>>,
    /// The virtual time since the start.
    pub elapsed: Cell<Duration>,
    /// The number of writes that have been sent to any API server.
    pub write_count: Cell<usize>,
    rng: RefCell<Xoshiro256PlusPlus>,
    steady_clock_start: Instant,
    trace: Option<RefCell<Vec<String>>>,
}

/// Returns to the simulation's main loop once, so that other parts of the fleet can take steps.
pub async fn yield_to_fleet() {
    let mut has_yielded = false;
    let poll = |_: &mut std::task::Context| {
        if std::mem::replace(&mut has_yielded, true) { Poll::Ready(()) } else { Poll::Pending }
    };
    std::future::poll_fn(poll).await;
}

impl Environment {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        Self {
            api_server: RefCell::default(),
            checker: RefCell::default(),
            has_faults: Cell::new(true),
            scripted_fates: RefCell::default(),
            elapsed: Cell::default(),
            write_count: Cell::default(),
            rng: RefCell::new(Xoshiro256PlusPlus::seed_from_u64(seed)),
            steady_clock_start: Instant::now(),
            trace: is_traced.then(RefCell::default),
        }
    }

    pub fn random(&self) -> u64 {
        self.rng.borrow_mut().next_u64()
    }

    pub fn random_below(&self, limit: usize) -> usize {
        self.rng.borrow_mut().random_range(..limit)
    }

    /// Returns one of `choices`, which must not be empty.
    pub fn choose<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.random_below(choices.len())].clone()
    }

    pub fn one_in(&self, times: usize) -> bool {
        self.random_below(times) == 0
    }

    /// Reads the virtual clock. Each reading advances it a little, so that no two are the same.
    pub fn now(&self) -> Now {
        self.elapsed.update(|elapsed| elapsed + Duration::from_millis(1));
        Now { steady: self.steady_clock_start + self.elapsed.get(), wall: self.wall_time() }
    }

    /// Returns the time of the clock's last reading.
    pub fn wall_time(&self) -> Timestamp {
        WALL_CLOCK_START + self.elapsed.get()
    }

    /// Adds a line to the trace. `line` is called only if the run is traced.
    pub fn trace(&self, line: impl FnOnce() -> String) {
        if let Some(trace) = &self.trace {
            trace.borrow_mut().push(format!("{:>8.2}s {}", self.elapsed.get().as_secs_f64(), line()));
        }
    }

    pub fn take_trace(&self) -> Vec<String> {
        self.trace.as_ref().map(RefCell::take).unwrap_or_default()
    }

    /// Makes an API call, which `handle` answers. Both the request and the answer may be delayed or lost.
    pub async fn api_call<T>(&self, handle: impl FnOnce() -> kube::Result<T>) -> kube::Result<T> {
        self.cross_network().await?;
        let answer = handle();
        self.cross_network().await?;
        answer
    }

    /// Makes an API call that counts as a write.
    pub async fn api_write<T>(&self, handle: impl FnOnce() -> kube::Result<T>) -> kube::Result<T> {
        self.write_count.update(|count| count + 1);
        self.api_call(handle).await
    }

    async fn cross_network(&self) -> kube::Result<()> {
        let scripted_fate = self.scripted_fates.borrow_mut().pop_front();
        let meets = |fate, one_in| match scripted_fate {
            Some(scripted_fate) => scripted_fate == fate,
            None => self.has_faults.get() && self.one_in(one_in),
        };
        if meets(MessageFate::Delayed, 4) {
            yield_to_fleet().await;
        }
        if meets(MessageFate::Lost, 80) { Err(api_error(504)) } else { Ok(()) }
    }
}
