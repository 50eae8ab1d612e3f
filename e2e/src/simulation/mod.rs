//! A whole fleet in one thread, on a virtual clock, from a seed.
//!
//! The hub's world, planner and commit, and the agent's ledger, records and passes, are the real ones. Modelled are
//! the API servers, the Deployment controller, the streams and the user. Every call may pause, fail, or land
//! unanswered, and a crash drops a pass wherever it has paused.

mod api;
mod faults;
mod fleet;
mod history;
mod hub;
mod member;
mod oracle;
#[cfg(test)]
mod scenarios;
mod stage;
mod tasks;
mod user;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use fleet::Fleet;
use history::History;
use user::User;

const STEPS: usize = 400;
/// A run stops once it has shown this many failures.
const FAILURES_SHOWN: usize = 5;
/// One seed in so many is played twice even if it passes, to show that histories repeat.
const REPEAT_EVERY: u64 = 20;

#[derive(clap::Args)]
pub struct Options {
    /// How many seeds to run
    #[arg(long, default_value_t = 10_000)]
    pub seeds: u64,

    /// The first of them
    #[arg(long, default_value_t = 0)]
    pub from: u64,

    /// How many of a failure's last events to print
    #[arg(long, default_value_t = 40)]
    pub trace: usize,
}

pub fn run(&Options { seeds, from, trace }: &Options) -> Result<()> {
    let (next, failures) = (AtomicU64::new(0), AtomicUsize::new(0));
    let work = || {
        while let Some(offset) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&offset| offset < seeds)
            && failures.load(Ordering::Relaxed) < FAILURES_SHOWN
        {
            let seed = from.wrapping_add(offset);
            let must_repeat = offset.is_multiple_of(REPEAT_EVERY);
            if let Some(failure) =
                history::find_failure(|is_traced| play(seed, is_traced), must_repeat, trace)
            {
                failures.fetch_add(1, Ordering::Relaxed);
                println!(
                    "seed {seed} failed: {failure}\nRepeat it with `cargo simulate --from {seed} --seeds 1`.\n"
                );
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(work)));
    ensure!(failures.into_inner() == 0, "the simulation found a fault");
    println!("{seeds} seeds passed.");
    Ok(())
}

/// Lets chance choose every step.
fn play(seed: u64, is_traced: bool) -> History {
    History::record(seed, is_traced, |stage| {
        let mut fleet = Fleet::new(stage.clone(), User::new);
        for _ in 0..STEPS {
            match stage.draw(100) {
                0..7 => fleet.let_user_act(),
                7..12 => fleet.strike(),
                12..15 => fleet.wait([1, 5, 40, 700][stage.draw(4)]),
                15..17 => fleet.settle(),
                _ => _ = fleet.step(),
            }
        }
        fleet.mend_everything();
        fleet.check_at_rest();
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_fixed_seeds_nothing_is_lost_and_the_fleet_comes_to_rest() {
        run(&Options { seeds: 120, from: 0, trace: 40 }).unwrap();
    }

    #[test]
    fn a_seed_does_the_same_every_time() {
        let events = play(7, true).events;
        assert!(events.len() > 100 && events == play(7, true).events);
    }
}
