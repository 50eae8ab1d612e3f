//! The user's terminal while a remote command has it: raw mode, its size, and the signals that end the command.

use std::{io, panic, process::ExitCode};

use anyhow::{Context, Result};
use crossterm::terminal;
use flotilla_proto::grpc::wire::{TerminalSize, input::Input};
#[cfg(unix)]
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::client::session::RelayInput;

/// Until this is dropped, every key goes to the remote command, Ctrl-C included.
pub struct RawMode(());

impl RawMode {
    pub fn enter() -> Result<Self> {
        // A release build aborts on a panic, and drops nothing.
        let report_panic = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let _ = terminal::disable_raw_mode();
            report_panic(info);
        }));
        terminal::enable_raw_mode().context("cannot put the terminal in raw mode; try without -t")?;
        Ok(Self(()))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        // This fails only if the terminal is gone.
        let _ = terminal::disable_raw_mode();
    }
}

pub fn size() -> Option<Input> {
    let (columns, rows) = terminal::size().ok()?;
    Some(Input::Resize(TerminalSize { columns: columns.into(), rows: rows.into() }))
}

/// Sends the terminal's size whenever it differs from the last one sent. It returns only on a failure.
pub async fn pass_resizes(input: &RelayInput, mut sent: Option<Input>) -> io::Result<()> {
    #[cfg(unix)]
    let mut resizes = signal(SignalKind::window_change())?;
    loop {
        if let Some(size) = size().filter(|size| Some(size) != sent.as_ref()) {
            sent = Some(size.clone());
            input.send(size).await;
        }
        #[cfg(unix)]
        resizes.recv().await;
        #[cfg(not(unix))]
        tokio::time::sleep(std::time::Duration::from_millis(250)).await;
    }
}

/// The signals that would otherwise end the process without restoring the terminal.
pub struct Signals {
    #[cfg(unix)]
    caught: Vec<(SignalKind, Signal)>,
}

#[cfg(unix)]
impl Signals {
    pub fn catch() -> io::Result<Self> {
        let kinds =
            [SignalKind::hangup(), SignalKind::interrupt(), SignalKind::quit(), SignalKind::terminate()];
        let caught = kinds.into_iter().map(|kind| Ok((kind, signal(kind)?))).collect::<io::Result<_>>()?;
        Ok(Self { caught })
    }

    /// Waits for one, and returns the exit code that a shell would report for it.
    pub async fn wait_for_end(&mut self) -> ExitCode {
        let arrivals = self.caught.iter_mut().map(|(kind, signal)| {
            Box::pin(async move {
                signal.recv().await;
                kind.as_raw_value()
            })
        });
        let (number, ..) = futures::future::select_all(arrivals).await;
        ExitCode::from(u8::try_from(128 + number).unwrap_or(u8::MAX))
    }
}

#[cfg(not(unix))]
impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {})
    }

    pub async fn wait_for_end(&mut self) -> ExitCode {
        if tokio::signal::ctrl_c().await.is_err() {
            std::future::pending::<()>().await;
        }
        ExitCode::from(130)
    }
}
