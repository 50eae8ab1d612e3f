//! Hears the request to stop.

use anyhow::Context;
use tokio::signal::unix::{SignalKind, signal};

/// Resolves on SIGTERM or SIGINT. The handlers are in place from this call on.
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
