//! What every part of a simulation shares: chance, the clock, the hub's API server, the oracle and the trace.

use std::{
    cell::{Cell, RefCell},
    collections::VecDeque,
    task::Poll,
    time::{Duration, Instant},
};

use flotilla_hub::world::Now;
use jiff::Timestamp;
use kube::core::Status;
use rand::{Rng, RngExt, SeedableRng, rngs::Xoshiro256PlusPlus};

use super::{api::Api, oracle::Oracle};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// What becomes of a request, or of an answer, on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trip {
    #[cfg(test)]
    Arrives,
    /// Other parts of the fleet may take steps before it arrives.
    Pauses,
    IsLost,
}

pub struct Stage {
    pub api: RefCell<Api>,
    pub oracle: RefCell<Oracle>,
    /// While false, every call is answered at once.
    pub has_faults: Cell<bool>,
    /// What becomes of the next requests and answers, in turn, whatever `has_faults` says.
    pub script: RefCell<VecDeque<Trip>>,
    pub elapsed: Cell<Duration>,
    /// To any API server.
    pub writes: Cell<usize>,
    chance: RefCell<Xoshiro256PlusPlus>,
    origin: Instant,
    trace: Option<RefCell<Vec<String>>>,
}

impl Stage {
    pub fn new(seed: u64, is_traced: bool) -> Self {
        Self {
            api: RefCell::default(),
            oracle: RefCell::default(),
            has_faults: Cell::new(true),
            script: RefCell::default(),
            elapsed: Cell::default(),
            writes: Cell::default(),
            chance: RefCell::new(Xoshiro256PlusPlus::seed_from_u64(seed)),
            origin: Instant::now(),
            trace: is_traced.then(RefCell::default),
        }
    }

    pub fn random(&self) -> u64 {
        self.chance.borrow_mut().next_u64()
    }

    pub fn draw(&self, below: usize) -> usize {
        self.chance.borrow_mut().random_range(..below)
    }

    pub fn one_in(&self, times: usize) -> bool {
        self.draw(times) == 0
    }

    /// No two readings are the same, as on a real clock.
    pub fn now(&self) -> Now {
        self.elapsed.update(|elapsed| elapsed + Duration::from_millis(1));
        Now { steady: self.origin + self.elapsed.get(), wall: START + self.elapsed.get() }
    }

    pub fn note(&self, event: impl FnOnce() -> String) {
        if let Some(trace) = &self.trace {
            trace.borrow_mut().push(format!("{:>8.2}s {}", self.elapsed.get().as_secs_f64(), event()));
        }
    }

    pub fn take_trace(&self) -> Vec<String> {
        self.trace.as_ref().map(RefCell::take).unwrap_or_default()
    }

    /// Anything else may happen before the request arrives, and again before its answer does. Either may be lost.
    pub async fn call<T>(&self, request: impl FnOnce() -> kube::Result<T>) -> kube::Result<T> {
        self.travel().await?;
        let answer = request();
        self.travel().await?;
        answer
    }

    pub async fn write<T>(&self, request: impl FnOnce() -> kube::Result<T>) -> kube::Result<T> {
        self.writes.update(|writes| writes + 1);
        self.call(request).await
    }

    async fn travel(&self) -> kube::Result<()> {
        let scripted = self.script.borrow_mut().pop_front();
        let happens = |trip, times| {
            scripted.map_or_else(|| self.has_faults.get() && self.one_in(times), |scripted| scripted == trip)
        };
        let mut pauses = happens(Trip::Pauses, 4);
        std::future::poll_fn(|_| if std::mem::take(&mut pauses) { Poll::Pending } else { Poll::Ready(()) })
            .await;
        if happens(Trip::IsLost, 80) { Err(refusal(504)) } else { Ok(()) }
    }
}

pub fn refusal(code: u16) -> kube::Error {
    kube::Error::Api(Box::new(Status { code, message: code.to_string(), ..Status::default() }))
}
