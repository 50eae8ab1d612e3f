//! Reads and writes the gRPC frames of an agent's stream, in place of tonic.
//!
//! tonic keeps one buffer for each direction, which grows to the largest message and stays that size. That is 32 KiB
//! once an agent has listed its slots, and most of a megabyte after one large app. Here each message has a buffer of
//! its own.

use std::convert::Infallible;

use bytes::{Buf, BufMut, Bytes};
use flotilla_proto::grpc::{
    MAX_MESSAGE_BYTES,
    wire::{LinkRequest, LinkResponse},
};
use futures::{Stream, StreamExt};
use http::{HeaderValue, header::CONTENT_TYPE};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use prost::Message;
use tonic::{Status, body::Body};

/// Each message follows a compression flag and its length.
const PREFIX_BYTES: usize = 5;

pub struct InboundMessages {
    body: Body,
    /// What has arrived after the last message.
    unread: Bytes,
}

impl InboundMessages {
    pub fn new(body: Body) -> Self {
        Self { body, unread: Bytes::new() }
    }

    /// Returns `None` once the agent has closed the stream. A call that is cancelled loses what it has read.
    pub async fn next(&mut self) -> Result<Option<LinkRequest>, Status> {
        let Some(mut prefix) = self.read(PREFIX_BYTES).await? else { return Ok(None) };
        let (is_compressed, length) = (prefix.get_u8() != 0, prefix.get_u32() as usize);
        if is_compressed {
            return Err(Status::unimplemented("the hub takes no compressed messages"));
        }
        if length > MAX_MESSAGE_BYTES {
            return Err(Status::out_of_range(format!(
                "a message is over the limit of {MAX_MESSAGE_BYTES} bytes"
            )));
        }
        let message = self.read(length).await?.map(LinkRequest::decode).transpose();
        message.map_err(|error| Status::internal(error.to_string()))
    }

    /// Returns the next `length` bytes, or `None` if the stream ends before them.
    async fn read(&mut self, length: usize) -> Result<Option<Bytes>, Status> {
        let mut bytes = Vec::new();
        while bytes.len() + self.unread.len() < length {
            bytes.put(std::mem::take(&mut self.unread));
            let Some(frame) = self.body.frame().await else { return Ok(None) };
            self.unread = frame?.into_data().unwrap_or_default();
        }
        bytes.put(self.unread.split_to(length - bytes.len()));
        Ok(Some(bytes.into()))
    }
}

/// Returns a response whose body is these messages.
pub fn respond_with(
    messages: impl Stream<Item = Result<LinkResponse, Status>> + Send + 'static,
) -> http::Response<Body> {
    let mut response =
        http::Response::new(Body::new(StreamBody::new(messages.map(frame).map(Ok::<_, Infallible>))));
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    response
}

/// An error becomes the trailers.
fn frame(item: Result<LinkResponse, Status>) -> Frame<Bytes> {
    let message = match item {
        Ok(message) => message,
        Err(status) => return Frame::trailers(status.into_http::<()>().into_parts().0.headers),
    };
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(PREFIX_BYTES + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    message.encode_raw(&mut bytes);
    Frame::data(bytes.into())
}

#[cfg(test)]
mod tests {
    use flotilla_proto::grpc::wire::{Hello, link_request};
    use futures::{FutureExt, stream};
    use tonic::Code;

    use super::*;

    /// Returns the messages in `bytes`, which arrive in pieces of this size, and the error that ends them.
    fn read_all(bytes: &[u8], piece: usize) -> (Vec<LinkRequest>, Option<Code>) {
        let frames =
            bytes.chunks(piece).map(|chunk| Ok::<_, Status>(Frame::data(Bytes::copy_from_slice(chunk))));
        let mut inbound =
            InboundMessages::new(Body::new(StreamBody::new(stream::iter(Vec::from_iter(frames)))));
        let mut messages = Vec::new();
        loop {
            match inbound.next().now_or_never().unwrap() {
                Ok(Some(message)) => messages.push(message),
                end => return (messages, end.err().map(|status| status.code())),
            }
        }
    }

    #[test]
    fn messages_are_read_however_their_bytes_are_divided() {
        let hello = link_request::Message::Hello(Hello { agent_version: "1.2.3".into(), ..Hello::default() });
        let messages = vec![hello.clone().into(), LinkRequest::default(), hello.into()];
        let framed =
            |message: &LinkRequest| [vec![0, 0, 0, 0, message.encoded_len() as u8], message.encode_to_vec()];
        let bytes: Vec<u8> = messages.iter().flat_map(framed).flatten().collect();
        for piece in 1..=bytes.len() {
            assert_eq!(read_all(&bytes, piece), (messages.clone(), None));
        }
        assert_eq!(read_all(&bytes[..bytes.len() - 1], 4), (messages[..2].to_vec(), None));
    }

    #[test]
    fn a_frame_that_is_compressed_too_large_or_malformed_is_refused() {
        let frames: [&[u8]; 3] = [&[1, 0, 0, 0, 0], &[0, 255, 0, 0, 0], &[0, 0, 0, 0, 1, 255]];
        let codes = frames.map(|bytes| read_all(bytes, 8).1.unwrap());
        assert_eq!(codes, [Code::Unimplemented, Code::OutOfRange, Code::Internal]);
    }
}
