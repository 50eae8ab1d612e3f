//! Tells a slow peer from a silent one. On a slow link, one message can take longer than the allowed silence.

use std::{
    io,
    pin::{Pin, pin},
    task::{Context, Poll},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    net::TcpStream,
    sync::watch,
    time::{Instant, timeout_at},
};

/// When bytes last arrived on a connection.
#[derive(Clone)]
pub struct Activity(watch::Receiver<Instant>);

/// A socket that keeps its [`Activity`] up to date.
pub struct TrackedSocket {
    socket: TcpStream,
    last_read: watch::Sender<Instant>,
}

impl Activity {
    pub fn track(socket: TcpStream) -> (TrackedSocket, Self) {
        let (last_read, activity) = watch::channel(Instant::now());
        (TrackedSocket { socket, last_read }, Self(activity))
    }

    /// Waits for `message`, and gives `None` once no byte has arrived for as long as `patience`.
    pub async fn unless_silent<T>(&self, patience: Duration, message: impl Future<Output = T>) -> Option<T> {
        let (mut message, mut since) = (pin!(message), Instant::now());
        loop {
            if let Ok(message) = timeout_at(since + patience, &mut message).await {
                return Some(message);
            }
            since = Some(*self.0.borrow()).filter(|last_read| *last_read > since)?;
        }
    }
}

impl AsyncRead for TrackedSocket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let outcome = Pin::new(&mut self.socket).poll_read(context, buffer);
        if buffer.filled().len() > before {
            self.last_read.send_replace(Instant::now());
        }
        outcome
    }
}

impl AsyncWrite for TrackedSocket {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
