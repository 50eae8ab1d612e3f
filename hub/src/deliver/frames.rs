//! Encodes the messages of an agent's stream as gRPC frames, in place of tonic.
//!
//! tonic encodes a stream into one buffer, which grows to its largest message and stays that size. After one large
//! app, that would be most of a megabyte for every agent. Here each message has a buffer that is freed once it is sent.

use std::{
    convert::Infallible,
    sync::{Arc, Mutex},
};

use bytes::{BufMut, Bytes};
use flotilla_daemon::lock;
use flotilla_proto::grpc::wire::LinkResponse;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use http_body_util::StreamBody;
use hyper::body::Frame;
use prost::Message;
use tonic::{Response, Status, body::Body};

pub type OutboundMessages = BoxStream<'static, Result<LinkResponse, Status>>;

/// Carries the messages past tonic, in the response's extensions.
#[derive(Clone)]
struct UnframedMessages(Arc<Mutex<Option<OutboundMessages>>>);

/// Returns a response with an empty body, which `fill_body` later replaces with these messages.
pub fn respond_with(messages: OutboundMessages) -> Response<OutboundMessages> {
    let mut response = Response::new(stream::empty().boxed());
    response.extensions_mut().insert(UnframedMessages(Arc::new(Mutex::new(Some(messages)))));
    response
}

/// Gives a response from `respond_with` its real body. Leaves any other response as it is.
pub fn fill_body(mut response: http::Response<Body>) -> http::Response<Body> {
    let extension = response.extensions_mut().remove::<UnframedMessages>();
    let Some(messages) = extension.and_then(|UnframedMessages(messages)| lock(&messages).take()) else {
        return response;
    };
    let frames = messages.map(frame).map(Ok::<_, Infallible>);
    response.map(|_| Body::new(StreamBody::new(frames)))
}

/// Encodes a message after gRPC's five-byte prefix: a compression flag and the length. An error becomes the trailers.
fn frame(item: Result<LinkResponse, Status>) -> Frame<Bytes> {
    let message = match item {
        Ok(message) => message,
        Err(status) => return Frame::trailers(status.into_http::<()>().into_parts().0.headers),
    };
    let length = message.encoded_len();
    let mut bytes = Vec::with_capacity(5 + length);
    bytes.put_u8(0);
    bytes.put_u32(length as u32);
    message.encode_raw(&mut bytes);
    Frame::data(bytes.into())
}
