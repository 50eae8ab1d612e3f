//! Frames the messages of an agent's stream.
//!
//! tonic encodes a stream into one buffer, which grows to its largest message and stays that size. After one large
//! app, that would be most of a megabyte for every agent. Here each message has a buffer that goes once it is sent.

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

pub type Messages = BoxStream<'static, Result<LinkResponse, Status>>;

/// Carries the messages past tonic, in the response's extensions.
#[derive(Clone)]
struct Unframed(Arc<Mutex<Option<Messages>>>);

/// A response whose body `fill_body` will make of these messages.
pub fn respond_with(messages: Messages) -> Response<Messages> {
    let mut response = Response::new(stream::empty().boxed());
    response.extensions_mut().insert(Unframed(Arc::new(Mutex::new(Some(messages)))));
    response
}

/// Leaves any other response as it is.
pub fn fill_body(mut response: http::Response<Body>) -> http::Response<Body> {
    match response.extensions_mut().remove::<Unframed>().and_then(|Unframed(messages)| lock(&messages).take())
    {
        Some(messages) => {
            response.map(|_| Body::new(StreamBody::new(messages.map(frame).map(Ok::<_, Infallible>))))
        }
        None => response,
    }
}

/// In gRPC a message follows a byte that says it is not compressed, and its length. An error goes in the trailers.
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
