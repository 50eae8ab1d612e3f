//! Records one run of a simulation, and repeats it to trace a failure and to check that it is deterministic.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    rc::Rc,
    time::Duration,
};

use super::environment::Environment;

pub struct RecordedRun {
    outcome: RunOutcome,
    /// Empty unless the run was traced.
    pub trace: Vec<String>,
}

/// Two runs that diverge at any step almost certainly differ in one of these fields.
#[derive(Debug, PartialEq, Eq)]
struct RunOutcome {
    failure: Option<String>,
    elapsed: Duration,
    write_count: usize,
    next_random: u64,
}

impl RecordedRun {
    /// Calls `run` in a new environment. If it panics, the panic's message is the failure.
    pub fn record(seed: u64, is_traced: bool, run: impl FnOnce(&Rc<Environment>)) -> Self {
        let env = Rc::new(Environment::new(seed, is_traced));
        let failure = catch_unwind(AssertUnwindSafe(|| run(&env))).err().map(|panic| {
            let literal = panic.downcast_ref::<&str>().map(ToString::to_string);
            literal.or(panic.downcast_ref::<String>().cloned()).unwrap_or_default()
        });
        let outcome = RunOutcome {
            failure,
            elapsed: env.elapsed.get(),
            write_count: env.write_count.get(),
            next_random: env.random(),
        };
        Self { outcome, trace: env.take_trace() }
    }
}

/// Runs a simulation. If it fails, returns the failure with the last `trace_lines` lines of its trace.
///
/// Tracing is slow, so `run` is told to trace only a second run. There is one after a failure, or if `must_repeat`.
/// A difference between the two is a failure too, since a bug that its seed does not reproduce cannot be studied.
pub fn find_failure(
    run: impl Fn(bool) -> RecordedRun,
    must_repeat: bool,
    trace_lines: usize,
) -> Option<String> {
    let first = run(false).outcome;
    if first.failure.is_none() && !must_repeat {
        return None;
    }
    let RecordedRun { outcome: second, trace } = run(true);
    let failure = if first == second {
        first.failure?
    } else {
        format!(
            "the run does not repeat; look for a real clock, unseeded randomness or the order of a hash map\n\
             The first run: {first:?}\nThe second run: {second:?}"
        )
    };
    let last_lines = &trace[trace.len().saturating_sub(trace_lines)..];
    Some(format!("{failure}\n  {}", last_lines.join("\n  ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn failure_of(must_repeat: bool, run: impl Fn(&Environment, bool)) -> Option<String> {
        find_failure(|is_second| RecordedRun::record(0, is_second, |env| run(env, is_second)), must_repeat, 1)
    }

    #[test]
    fn a_failure_that_does_not_come_back_is_still_reported() {
        let failure = failure_of(false, |_, is_second| assert!(is_second, "only once")).unwrap();
        assert!(failure.contains("does not repeat") && failure.contains("only once"), "{failure}");
    }

    #[test]
    fn two_passing_runs_must_agree() {
        assert_eq!(failure_of(true, |env, _| _ = env.random()), None);
        let failure = failure_of(true, |env, is_second| _ = is_second.then(|| env.random())).unwrap();
        assert!(failure.contains("does not repeat"), "{failure}");
    }

    #[test]
    fn a_failure_that_repeats_comes_with_the_end_of_its_trace() {
        let failure = failure_of(false, |env, _| {
            ["first", "last"].into_iter().for_each(|line| env.trace(|| line.into()));
            panic!("broken");
        });
        assert_eq!(failure.unwrap(), "broken\n      0.00s last");
    }
}
