//! Starts a delivery to many clusters a few streams at a time.
//!
//! The runtime runs its tasks in the order in which they were woken. If 5,000 streams were woken at once, every report and
//! every rollback would wait behind them all. A stream that waits here also gathers several apps' instructions, which
//! then share one write to its socket.

use std::sync::Arc;

use tokio::{
    runtime::Handle,
    task::{JoinSet, yield_now},
};

use super::outbox::STREAMS_WOKEN_AT_ONCE;
use crate::leader::Leader;

/// A delivery goes on, slowly, even if the backlog never ends.
const MAX_YIELDS: usize = 32;

/// Wakes the streams that `LeaderState::deliver` has left waiting. Never returns.
pub async fn wake_streams(leader: Arc<Leader>) {
    // It runs as a task beside the streams, so that it goes only as fast as they do.
    let mut task = JoinSet::new();
    task.spawn(async move {
        loop {
            let streams: Vec<_> = leader.with_state(|state| {
                let count = state.streams_to_wake.len().min(STREAMS_WOKEN_AT_ONCE);
                state.streams_to_wake.drain(..count).collect()
            });
            streams.iter().for_each(|outbox_changed| outbox_changed.notify_one());
            if streams.is_empty() {
                leader.streams_are_waiting.notified().await;
            }
            yield_to_backlog().await;
        }
    });
    task.join_all().await;
}

/// One yield lets only this thread's tasks run. Those in the shared queue would be left to wait.
async fn yield_to_backlog() {
    for _ in 0..MAX_YIELDS {
        yield_now().await;
        if Handle::current().metrics().global_queue_depth() == 0 {
            return;
        }
    }
}
