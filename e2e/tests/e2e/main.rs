//! End-to-end tests, which run the real programs against real API servers.
//!
//! They form one binary, so that they can share member clusters. `harness` sets up a fleet, and each other module
//! tests one subject.

#![allow(clippy::unwrap_used, reason = "in a test, a panic is a failure like any other")]

mod accept_after_restore;
mod admission_webhook;
mod adoption;
mod agent_connection;
mod agent_identity;
mod app_lifecycle;
mod backup_restore;
mod bad_input;
mod capacity;
mod certificates;
mod checks;
mod child_resources;
mod claims;
mod cli;
mod crash_safety;
mod cron_jobs;
mod dashboard;
mod deletion;
mod demo;
mod dns;
mod dns_commands;
mod drift_repair;
mod duplicate_agents;
mod enrolment;
mod failover;
mod fault_isolation;
mod fitting_in;
mod gitops;
mod guarantees;
mod harness;
mod helm_charts;
mod holds;
mod hooks;
mod import;
mod incidents;
mod kubeconfig;
mod leader_election;
mod load;
mod looking_inside;
mod manual;
mod monitoring;
mod notifications;
mod objects;
mod oldest_kubernetes;
mod other_controllers;
mod placement;
mod policy_faults;
mod policy_guide;
mod pruning;
mod reachability;
mod released;
mod removal_guard;
mod revisions;
mod rollout_failures;
mod scale;
mod secret_copies;
mod secret_delivery;
mod separate_approvals;
mod slow_peers;
mod staged_rollouts;
mod staged_secrets;
mod stale_hub;
mod tenancy;
mod whole_apps;
mod workers;
