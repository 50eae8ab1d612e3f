//! What the hub and the agent both need in order to run: logs, health and metrics, a Kubernetes client,
//! watches, a work queue, backoff, rate limiting and a clean shutdown.

pub mod admin;
pub mod api;
mod api_errors;
pub mod backoff;
mod compat;
pub mod log;
mod mutex;
pub mod rate_limiter;
mod retry_after;
pub mod shutdown;
pub mod trace;
pub mod watch;
pub mod work_queue;

#[doc(hidden)]
pub use compat::{pace, queue, retry};
pub use mutex::lock;
