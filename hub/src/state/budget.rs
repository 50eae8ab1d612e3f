//! The rate limits for a busy fleet: on bytes of status written to the API server, and on reconciles that agents cause.
//!
//! Each limit allows a burst, so a quiet fleet never waits for one.

use std::time::{Duration, Instant};

use flotilla_daemon::rate_limiter::RateLimiter;
use flotilla_planner::StatusPriority;
use serde::Serialize;

/// A megabyte a second.
const STATUS_BYTES_LIMIT: RateLimiter = RateLimiter::new(Duration::from_micros(1), 256 * 1024);
/// What a write costs besides its status.
const OVERHEAD_BYTES_PER_WRITE: usize = 4096;
/// How long the remaining clusters have to answer an instruction, before the status shows the first answers.
const PARTIAL_REPORTS_DELAY: Duration = Duration::from_secs(2);
/// A member's counts seldom change only once, so their write waits for further changes.
const COUNTS_MIN_DELAY: Duration = Duration::from_secs(3);
const COUNTS_MAX_DELAY: Duration = Duration::from_secs(600);
/// Without this cap, turns that were reserved and never used could leave a status wrong for minutes.
const MAX_DELAY: Duration = Duration::from_secs(30);
/// Decisions are written however many there are, so the delay that they cause other writes has a cap too.
const MAX_DELAY_FROM_DECISIONS: Duration = Duration::from_secs(2);
/// To mere details, a decision counts as at least this large. So they stand back from a burst of small decisions too,
/// and many are out of date before their turn comes.
const MIN_DECISION_BYTES: usize = 100_000;
const MAX_DETAIL_DELAY_FROM_DECISIONS: Duration = Duration::from_secs(6);

/// Each limit on status counts the writes of its priority and of all higher ones. So a write waits only for those that
/// are at least as urgent.
pub(crate) struct Budget {
    loss_of_ready_bytes: RateLimiter,
    outcome_bytes: RateLimiter,
    detail_bytes: RateLimiter,
    count_writes: RateLimiter,
    /// Measured in clusters that a reconcile has to look at.
    reconciles: RateLimiter,
}

/// The time that is reserved for a delayed write of one object's status.
#[derive(Clone, Copy)]
pub(crate) struct WriteTurn {
    priority: StatusPriority,
    at: Instant,
}

impl WriteTurn {
    /// Returns the time until `turn`. If it has come, clears it and returns `None`.
    pub fn time_left(turn: &mut Option<Self>, now: Instant) -> Option<Duration> {
        turn.take_if(|turn| turn.at <= now);
        turn.map(|turn| turn.at - now)
    }
}

/// Returns what writing this status costs in the budget.
pub(crate) fn status_bytes(status: &impl Serialize) -> usize {
    OVERHEAD_BYTES_PER_WRITE + serde_json::to_vec(status).map_or(0, |json| json.len())
}

impl Budget {
    pub const FULL: Self = Self {
        loss_of_ready_bytes: STATUS_BYTES_LIMIT,
        outcome_bytes: STATUS_BYTES_LIMIT,
        detail_bytes: STATUS_BYTES_LIMIT,
        count_writes: RateLimiter::new(Duration::from_millis(100), 20),
        reconciles: RateLimiter::new(Duration::from_micros(5), 40_000),
    };

    /// Reserves a reconcile that looks at this many clusters, and returns how long it has to wait.
    pub fn reserve_reconcile(&mut self, clusters: usize, now: Instant) -> Duration {
        self.reconciles.reserve(clusters, now, MAX_DELAY)
    }

    /// Counts the write of a decision. It never waits, but it delays the writes that can.
    pub fn record_decision(&mut self, bytes: usize, now: Instant) {
        for limit in [&mut self.loss_of_ready_bytes, &mut self.outcome_bytes] {
            limit.reserve(bytes, now, MAX_DELAY_FROM_DECISIONS);
        }
        self.detail_bytes.reserve(bytes.max(MIN_DECISION_BYTES), now, MAX_DETAIL_DELAY_FROM_DECISIONS);
    }

    /// Returns how long a status write has to wait, or `None` if it may be made now.
    ///
    /// `turn` keeps the write's reservation between calls. A new one is made only if the write has become more urgent.
    pub fn write_delay(
        &mut self,
        turn: &mut Option<WriteTurn>,
        priority: StatusPriority,
        bytes: usize,
        now: Instant,
    ) -> Option<Duration> {
        self.reserve_turn(turn, priority, bytes, now);
        WriteTurn::time_left(turn, now)
    }

    /// Reserves a turn and returns the time until it, unless `turn` holds one that is at least as urgent.
    pub fn reserve_turn(
        &mut self,
        turn: &mut Option<WriteTurn>,
        priority: StatusPriority,
        bytes: usize,
        now: Instant,
    ) -> Option<Duration> {
        turn.is_none_or(|turn| priority < turn.priority).then(|| {
            let delay = self.reserve_write(priority, bytes, now);
            *turn = Some(WriteTurn { priority, at: now + delay });
            delay
        })
    }

    fn reserve_write(&mut self, priority: StatusPriority, bytes: usize, now: Instant) -> Duration {
        let reserve_in = |limit: &mut RateLimiter| limit.reserve(bytes, now, MAX_DELAY);
        match priority {
            StatusPriority::LossOfReady => {
                reserve_in(&mut self.detail_bytes);
                reserve_in(&mut self.outcome_bytes);
                reserve_in(&mut self.loss_of_ready_bytes)
            }
            StatusPriority::Outcome => {
                reserve_in(&mut self.detail_bytes);
                reserve_in(&mut self.outcome_bytes)
            }
            StatusPriority::Detail => reserve_in(&mut self.detail_bytes),
            StatusPriority::PartialReports => reserve_in(&mut self.detail_bytes).max(PARTIAL_REPORTS_DELAY),
            StatusPriority::Counts => {
                self.count_writes.reserve(1, now, COUNTS_MAX_DELAY).max(COUNTS_MIN_DELAY)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use StatusPriority::{Detail, LossOfReady, Outcome, PartialReports};

    use super::*;

    /// One second's worth of the budget.
    const BYTES: usize = 1_000_000;

    fn delay_seconds(
        budget: &mut Budget,
        turn: &mut Option<WriteTurn>,
        priority: StatusPriority,
        now: Instant,
    ) -> Option<u64> {
        budget.write_delay(turn, priority, BYTES, now).map(|delay| delay.as_secs())
    }

    #[test]
    fn a_lone_write_goes_at_once_and_under_load_each_waits_only_for_what_is_as_urgent() {
        let (mut budget, now) = (Budget::FULL, Instant::now());
        let delays = [Detail, Detail, Detail, Outcome, Outcome, LossOfReady]
            .map(|priority| delay_seconds(&mut budget, &mut None, priority, now));
        assert_eq!(delays, [None, Some(0), Some(1), None, Some(0), None]);
        budget.record_decision(BYTES, now);
        let delays =
            [LossOfReady, Detail].map(|priority| delay_seconds(&mut budget, &mut None, priority, now));
        assert_eq!(delays, [Some(1), Some(6)]);
    }

    #[test]
    fn a_flood_of_decisions_delays_a_loss_of_ready_by_under_two_seconds() {
        let (mut budget, now) = (Budget::FULL, Instant::now());
        (0..40).for_each(|_| budget.record_decision(BYTES, now));
        assert_eq!(delay_seconds(&mut budget, &mut None, LossOfReady, now), Some(1));
    }

    #[test]
    fn a_burst_of_small_decisions_delays_details_and_no_outcome() {
        for (decisions, detail_delay) in [(2, None), (40, Some(3))] {
            let (mut budget, now) = (Budget::FULL, Instant::now());
            (0..decisions).for_each(|_| budget.record_decision(5000, now));
            let delays =
                [Detail, Outcome].map(|priority| delay_seconds(&mut budget, &mut None, priority, now));
            assert_eq!(delays, [detail_delay, None]);
        }
    }

    #[test]
    fn a_flood_of_losses_of_ready_delays_the_next_by_under_thirty_seconds() {
        let (mut budget, now) = (Budget::FULL, Instant::now());
        (0..40).for_each(|_| _ = delay_seconds(&mut budget, &mut None, LossOfReady, now));
        assert_eq!(delay_seconds(&mut budget, &mut None, LossOfReady, now), Some(29));
    }

    #[test]
    fn a_write_keeps_its_turn_unless_it_becomes_more_urgent() {
        let (mut budget, mut turn, start) = (Budget::FULL, None, Instant::now());
        let at = |second| start + Duration::from_secs(second);
        let delays =
            [0, 1, 2].map(|second| delay_seconds(&mut budget, &mut turn, PartialReports, at(second)));
        assert_eq!(delays, [Some(2), Some(1), None]);
        let delays =
            [PartialReports, Outcome].map(|priority| delay_seconds(&mut budget, &mut turn, priority, at(60)));
        assert_eq!(delays, [Some(2), None]);
    }
}
