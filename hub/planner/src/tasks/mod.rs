//! The hooks and checks that an agent is asked to carry out, and what its reports on them mean.
//!
//! `rollout` decides which cluster gets which task, and when.

mod check;
mod check_result;
mod check_run;
mod hook;
mod plan;
mod query;

pub(crate) use check::{CheckAttempt, validate as validate_checks};
pub(crate) use check::{MAX_CHECKS, missing_to_measure};
pub(crate) use check_run::plan as plan_check_run;
pub(crate) use hook::{HookAttempt, PlannedHook};
pub(crate) use plan::{MAX_BYTES_WITH_HOOKS, PlannedHooks, TaskPlan};
pub(crate) use query::expand as expand_query;
