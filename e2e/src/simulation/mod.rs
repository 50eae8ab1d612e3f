//! Runs a whole fleet in one thread, on a virtual clock, from a seed.
//!
//! The hub's state, planner and reconciles are the real ones, and so are the agent's. The API servers, the members'
//! controllers, Prometheus, the streams and the user are models. Any API call may be delayed, fail, or succeed without an answer.
//! The hub's planner may be delayed too, and a crash drops a reconcile wherever it is waiting.
//!
//! `fleet` chooses what happens next, `faults`, `user_actions`, `policies`, `dns` and `capacity` disturb it, `invariants`
//! checks every write and instruction, and `wake_ups` checks the fleet at rest. `convergence` and `capacity_at_rest` check
//! the state in which each run ends.

mod agent;
mod api_server;
mod capacity;
mod capacity_at_rest;
mod constants;
mod convergence;
mod cron_jobs;
mod dns;
#[cfg(test)]
mod dns_scenarios;
mod environment;
mod faults;
mod fleet;
mod gate_outcomes;
mod gates;
mod hub;
mod invariants;
mod job;
mod member_autoscalers;
mod member_capacity;
mod member_cluster;
mod member_jobs;
mod member_kinds;
mod object_api;
mod policies;
#[cfg(test)]
mod policy_scenarios;
mod queue;
mod release;
mod repeat;
#[cfg(test)]
mod scenarios;
mod secrets;
mod sizing;
#[cfg(test)]
mod task_scenarios;
mod user;
mod user_actions;
mod wake_ups;

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use anyhow::{Result, ensure};

use self::{fleet::SimulatedFleet, repeat::RecordedRun, user::SimulatedUser};

const STEPS_PER_SEED: usize = 400;
/// No further seed is started after this many failures.
const MAX_FAILURES: usize = 5;
/// One seed in this many is run twice even if it passes, to check that runs are deterministic.
const REPEAT_EVERY: u64 = 20;
/// One seed in this many has an app that is placed by capacity.
const CAPACITY_EVERY: u64 = 5;

#[derive(clap::Args)]
pub struct SimulationOptions {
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

/// Runs the seeds on all cores, and prints each failure.
pub fn run(&SimulationOptions { seeds, from, trace }: &SimulationOptions) -> Result<()> {
    let (next_offset, failures) = (AtomicU64::new(0), AtomicUsize::new(0));
    let run_seeds = || {
        loop {
            let offset = next_offset.fetch_add(1, Ordering::Relaxed);
            if offset >= seeds || failures.load(Ordering::Relaxed) >= MAX_FAILURES {
                return;
            }
            let seed = from.wrapping_add(offset);
            let must_repeat = offset.is_multiple_of(REPEAT_EVERY);
            let failure = repeat::find_failure(|is_traced| run_seed(seed, is_traced), must_repeat, trace);
            if let Some(failure) = failure {
                failures.fetch_add(1, Ordering::Relaxed);
                println!(
                    "seed {seed} failed: {failure}\nRepeat it with `cargo simulate --from {seed} --seeds 1`.\n"
                );
            }
        }
    };
    let threads = std::thread::available_parallelism().map_or(1, usize::from);
    std::thread::scope(|scope| (0..threads).for_each(|_| _ = scope.spawn(run_seeds)));
    ensure!(failures.into_inner() == 0, "the simulation found a fault");
    println!("{seeds} seeds passed.");
    Ok(())
}

/// Takes random steps, then ends the faults and checks that the fleet converges.
fn run_seed(seed: u64, is_traced: bool) -> RecordedRun {
    RecordedRun::record(seed, is_traced, |env| {
        let has_capacity = seed % CAPACITY_EVERY == CAPACITY_EVERY - 1;
        let user =
            if has_capacity { SimulatedUser::random_with_capacity(env) } else { SimulatedUser::random(env) };
        let mut fleet = SimulatedFleet::new(env.clone(), user);
        for _ in 0..STEPS_PER_SEED {
            match env.random_below(100) {
                0..7 => fleet.take_random_user_action(),
                7..12 => fleet.inject_random_fault(),
                12..15 => fleet.wait_seconds(env.choose(&[1, 5, 40, 700])),
                15..17 => fleet.settle_and_check_wake_ups(),
                17..21 if fleet.user.has_policies => fleet.take_random_policy_action(),
                21..24 if fleet.user.has_dns => fleet.take_random_dns_action(),
                24..30 if has_capacity => fleet.take_random_capacity_action(),
                _ => _ = fleet.step(),
            }
        }
        fleet.repair_everything();
        fleet.check_converged();
        fleet.check_capacity();
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn under_fixed_seeds_nothing_is_lost_and_the_fleet_comes_to_rest() {
        run(&SimulationOptions { seeds: 100, from: 0, trace: 40 }).unwrap();
    }

    #[test]
    fn a_seed_does_the_same_every_time() {
        let trace = run_seed(7, true).trace;
        assert!(trace.len() > 100 && trace == run_seed(7, true).trace);
    }
}
