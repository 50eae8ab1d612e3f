//! Step 4: sends committed instructions to the agents.
//!
//! `outbox` queues each instruction on its cluster's stream, and `stream_writer` sends it when the agent has room.
//! `pacing` keeps a delivery to thousands of clusters from holding up all others.

mod outbox;
mod pacing;
mod stream_writer;

pub use pacing::wake_streams;
pub use stream_writer::StreamWriter;
