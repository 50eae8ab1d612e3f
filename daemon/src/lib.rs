//! What the hub and the agent both need in order to run: logs, health and metrics, a Kubernetes client,
//! watches, a work queue, retries and a clean shutdown.

pub mod admin;
pub mod api;
pub mod log;
pub mod pace;
pub mod queue;
pub mod retry;
mod retry_after;
pub mod shutdown;
pub mod trace;
pub mod watch;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex. A panic ends the process, so a poisoned lock needs no handling of its own.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
