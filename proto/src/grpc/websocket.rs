//! Carries a byte stream in a WebSocket, which is what the API server's proxy and the gateways in front of it let through.

use std::{future::ready, io};

use bytes::Bytes;
use futures::{SinkExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{
        Message,
        protocol::{Role, WebSocketConfig},
    },
};
use tokio_util::io::{CopyToBytes, SinkWriter, StreamReader};

/// TLS writes at most 64 KiB at a time.
const MAX_MESSAGE_BYTES: usize = 256 * 1024;
const BUFFER_BYTES: usize = 16 * 1024;

/// Turns a connection that has been upgraded to a WebSocket into a stream of bytes, which travel as binary messages.
pub async fn websocket_bytes<S: AsyncRead + AsyncWrite + Unpin>(
    upgraded: S,
    role: Role,
) -> impl AsyncRead + AsyncWrite + Unpin {
    let config = WebSocketConfig::default()
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES))
        .read_buffer_size(BUFFER_BYTES)
        .write_buffer_size(BUFFER_BYTES);
    let messages = WebSocketStream::from_raw_socket(upgraded, role, Some(config)).await;
    let chunks = messages
        .map_err(io::Error::other)
        .try_filter_map(|message| ready(Ok(message.is_binary().then(|| message.into_data()))))
        .sink_map_err(io::Error::other)
        .with(|bytes: Bytes| ready(io::Result::Ok(Message::Binary(bytes))));
    SinkWriter::new(StreamReader::new(CopyToBytes::new(chunks)))
}
