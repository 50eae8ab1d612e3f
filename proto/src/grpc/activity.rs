//! Tells a slow peer from an idle one. On a slow link, a single message can take longer than the idle
//! timeout.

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
pub struct TrackedSocket<S = TcpStream> {
    socket: S,
    last_read: watch::Sender<Instant>,
}

impl Activity {
    pub fn track<S>(socket: S) -> (TrackedSocket<S>, Self) {
        let (last_read, activity) = watch::channel(Instant::now());
        (TrackedSocket { socket, last_read }, Self(activity))
    }

    /// Waits for `message`. Returns `None` once no byte has arrived for `idle_timeout`.
    pub async fn with_idle_timeout<T>(
        &self,
        idle_timeout: Duration,
        message: impl Future<Output = T>,
    ) -> Option<T> {
        let (mut message, mut idle_since) = (pin!(message), Instant::now());
        loop {
            if let Ok(message) = timeout_at(idle_since + idle_timeout, &mut message).await {
                return Some(message);
            }
            idle_since = Some(*self.0.borrow()).filter(|last_read| *last_read > idle_since)?;
        }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for TrackedSocket<S> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let previous_length = buffer.filled().len();
        let result = Pin::new(&mut self.socket).poll_read(context, buffer);
        if buffer.filled().len() > previous_length {
            self.last_read.send_replace(Instant::now());
        }
        result
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for TrackedSocket<S> {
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
