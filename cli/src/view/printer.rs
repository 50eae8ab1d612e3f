//! Prints from a thread of its own, so that a reader that stalls holds up the senders but not the runtime, which must
//! go on answering the hub's pings.

use std::{
    io::{self, Write},
    thread,
};

use anyhow::{Context, Result};
use tokio::sync::{mpsc, oneshot};

use super::terminal;

const QUEUE_LENGTH: usize = 8;

/// Writes items, and may block.
pub trait Sink: Send + 'static {
    type Item: Send + 'static;

    fn write(&mut self, item: Self::Item) -> io::Result<()>;

    /// Writes whatever was held back.
    fn finish(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub struct Printer<T>(mpsc::Sender<T>);

impl<T> Clone for Printer<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Printer<T> {
    /// Waits for room in the queue. If the sink has failed, [`print_with`] is about to return its error.
    pub async fn print(&self, item: T) {
        let _ = self.0.send(item).await;
    }
}

/// Runs `work`, and then waits until all that it printed is written. A failed write ends the work at once.
pub async fn print_with<S: Sink, T>(
    mut sink: S,
    work: impl AsyncFnOnce(Printer<S::Item>) -> Result<T>,
) -> Result<T> {
    let (sender, mut items) = mpsc::channel(QUEUE_LENGTH);
    let (report, written) = oneshot::channel();
    thread::Builder::new().spawn(move || {
        let result = std::iter::from_fn(|| items.blocking_recv()).try_for_each(|item| sink.write(item));
        let _ = report.send(result.and_then(|()| sink.finish()));
    })?;
    let written = async { anyhow::Ok(written.await.context("the thread that prints has stopped")??) };
    let (outcome, ()) = tokio::try_join!(async { Ok(work(Printer(sender)).await) }, written)?;
    outcome
}

pub fn write_and_flush(mut stream: impl Write, bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes)?;
    stream.flush()
}

pub enum Plain {
    /// For standard output. Any text from a cluster must have been sanitized.
    Text(String),
    /// One line for standard error.
    Note(String),
}

pub struct PlainSink;

impl Sink for PlainSink {
    type Item = Plain;

    fn write(&mut self, item: Plain) -> io::Result<()> {
        match item {
            Plain::Text(text) => write_and_flush(io::stdout(), text.as_bytes())?,
            Plain::Note(line) => terminal::note(&line),
        }
        Ok(())
    }
}
