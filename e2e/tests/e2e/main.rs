//! End-to-end tests: the real programs against real API servers. One binary, so that they share members.

#![allow(clippy::unwrap_used, reason = "in a test, a panic is a failure like any other")]

mod accepting;
mod admission;
mod bad_input;
mod certificates;
mod charts;
mod children;
mod commands;
mod committing;
mod connecting;
mod crashing;
mod dashboard;
mod declaring;
mod deleting;
mod delivering;
mod demo;
mod failing_over;
mod gitops;
mod guarantees;
mod guarding;
mod healing;
mod holding;
mod identity;
mod importing;
mod isolating;
mod joining;
mod judging;
mod leading;
mod load;
mod monitoring;
mod neighbours;
mod placing;
mod reachability;
mod recovering;
mod released;
mod restoring;
mod rig;
mod rolling;
mod scale;
mod transport;
mod typos;
