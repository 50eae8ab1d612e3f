//! One run of a simulated fleet, and the check that a second run goes the same way.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    time::Duration,
};

use super::stage::Stage;

pub struct History {
    ending: Ending,
    /// Empty unless the run was traced.
    pub events: Vec<String>,
}

/// Two runs that part ways anywhere all but surely differ in one of these.
#[derive(Debug, PartialEq, Eq)]
struct Ending {
    failure: Option<String>,
    elapsed: Duration,
    writes: usize,
    next_random: u64,
}

impl History {
    /// A panic in `run` is the history's failure.
    pub fn record(seed: u64, is_traced: bool, run: impl FnOnce(&Rc<Stage>)) -> Self {
        let stage = Rc::new(Stage::new(seed, is_traced));
        let failure = catch_unwind(AssertUnwindSafe(|| run(&stage))).err().map(|panic| {
            let text = panic.downcast_ref::<&str>().map(ToString::to_string);
            text.or(panic.downcast_ref().cloned()).unwrap_or_default()
        });
        let (elapsed, writes, next_random) = (stage.elapsed.get(), stage.writes.get(), stage.random());
        Self { ending: Ending { failure, elapsed, writes, next_random }, events: stage.take_trace() }
    }
}

/// Plays a history, and says what went wrong, with so many of its last events.
///
/// Tracing is slow, so only a second run is traced. There is one after a failure, or if `must_repeat`. It is a failure
/// for the two to differ, since a fault that its seed does not bring back cannot be studied.
pub fn find_failure(play: impl Fn(bool) -> History, must_repeat: bool, events: usize) -> Option<String> {
    let first = play(false).ending;
    if first.failure.is_none() && !must_repeat {
        return None;
    }
    let second = play(true);
    let why = if first == second.ending {
        first.failure?
    } else {
        format!(
            "its history does not repeat; look for a real clock, unseeded randomness or the order of a hash map\n\
             The first run: {first:?}\nThe second run: {:?}",
            second.ending
        )
    };
    let last = &second.events[second.events.len().saturating_sub(events)..];
    Some(format!("{why}\n  {}", last.join("\n  ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure_of(must_repeat: bool, run: impl Fn(&Stage, bool)) -> Option<String> {
        find_failure(|is_second| History::record(0, is_second, |stage| run(stage, is_second)), must_repeat, 1)
    }

    #[test]
    fn a_failure_that_does_not_come_back_is_still_reported() {
        let failure = failure_of(false, |_, is_second| assert!(is_second, "only once")).unwrap();
        assert!(failure.contains("does not repeat") && failure.contains("only once"), "{failure}");
    }

    #[test]
    fn two_passing_runs_must_agree() {
        assert_eq!(failure_of(true, |stage, _| _ = stage.random()), None);
        let failure = failure_of(true, |stage, is_second| _ = is_second.then(|| stage.random())).unwrap();
        assert!(failure.contains("does not repeat"), "{failure}");
    }

    #[test]
    fn a_failure_that_repeats_comes_with_its_last_events() {
        let failure = failure_of(false, |stage, _| {
            ["first", "last"].into_iter().for_each(|event| stage.note(|| event.into()));
            panic!("broken");
        });
        assert_eq!(failure.unwrap(), "broken\n      0.00s last");
    }
}
