//! Waits for a signal to shut down.

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

/// Returns a future that resolves on SIGTERM or SIGINT. The handlers are installed before this returns.
pub fn requested() -> anyhow::Result<impl Future<Output = ()>> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        tracing::info!("shutting down");
    })
}
