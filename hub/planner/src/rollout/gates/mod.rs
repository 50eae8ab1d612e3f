//! The gates that a rollout passes through, one to a file.
//!
//! Each list is asked in order, and the first gate that is not open decides. Its answer goes into the status, from
//! where `flotilla explain`, `flotilla rollout status` and the dashboard show it. To add a gate:
//!
//! 1. Write its function in a new file here, and add it to a list.
//! 2. Add its setting, and a variant of `Gate`, in `crds/src/rollout.rs`. `status/conditions.rs` maps that to a reason.
//! 3. If it needs facts from outside, add them to `ReconcileInput` or to the agents' reports. A gate does no I/O.
//! 4. If `flotilla plan` should announce it, add it to `StagePlan`.

pub(super) mod ability;
pub(super) mod after_hooks;
pub(super) mod approval;
pub(super) mod before_hooks;
mod concurrency;
mod connection;
mod dependency;
mod earlier_stages;
mod failures;
pub(super) mod freeze;
mod health;
pub(super) mod held_back;
mod hold;
mod pause;
mod policy;
mod scheduled;
pub(super) mod soak;
pub(super) mod some_ready;
mod verification;
mod window;

use super::{
    active::ActiveRollout,
    answer::{Answer, ClusterWait},
    stages::CurrentStage,
    update_state::ClusterUpdate,
};

pub(super) type StageGate = fn(&mut ActiveRollout, &CurrentStage) -> Answer;
/// Answers `None` for open. A cluster gate cannot fail: a cluster fails through its `UpdateState`.
pub(super) type ClusterGate = fn(&ActiveRollout, &ClusterUpdate) -> Option<ClusterWait>;

/// These must be open before any cluster of a stage is updated.
pub(super) const BEFORE_STAGE: &[StageGate] = &[
    before_hooks::check_failures,
    failures::check,
    verification::check_errors,
    approval::check,
    earlier_stages::check,
];

/// These must be open before one cluster is updated. Its `before` hooks then run, as the last gate.
pub(super) const BEFORE_CLUSTER: &[ClusterGate] = &[
    pause::check_cluster,
    connection::check,
    ability::check,
    policy::check_validity,
    policy::check_quota,
    freeze::check,
    dependency::check,
    hold::check,
    window::check,
    concurrency::check,
];

/// These hold back a release even where no other gate is asked, as when a cluster gains a halted app.
pub(super) const BEFORE_ANY_RELEASE: &[ClusterGate] =
    &[policy::check_validity, policy::check_quota, freeze::check, dependency::check];

/// These must be open before a stage has passed and the next may start.
pub(super) const AFTER_STAGE: &[StageGate] = &[
    failures::check,
    pause::check_stage,
    health::check,
    before_hooks::check_stage,
    verification::check,
    held_back::check,
    scheduled::check,
    some_ready::check,
    soak::check,
];

/// Returns the first answer that is not `Open`, if there is one.
pub(super) fn ask(gates: &[StageGate], rollout: &mut ActiveRollout, current: &CurrentStage) -> Answer {
    gates
        .iter()
        .map(|gate| gate(rollout, current))
        .find(|answer| !matches!(answer, Answer::Open))
        .unwrap_or(Answer::Open)
}
