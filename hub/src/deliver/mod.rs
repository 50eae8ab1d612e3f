//! Step 4: sends committed instructions to the agents.
//!
//! `outbox` queues each instruction on its cluster's stream, and `stream_writer` sends it when the agent has room.

mod outbox;
mod stream_writer;

pub use stream_writer::StreamWriter;
