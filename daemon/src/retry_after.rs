//! Honours `Retry-After` on a 429, for every request that a client makes.
//!
//! Only requests with the same method and path wait. The API server throttles by flow, so a refused status write
//! must not hold up the hub's Lease.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use http::{Method, Request, Response, StatusCode, header::RETRY_AFTER};
use kube::{Client, client::Body, core::Status};
use tokio::time::{Instant, sleep_until};

use crate::{api_errors, lock};

/// How long one call may wait in total. It is less than a call's timeout, so that the caller sees the 429.
const MAX_TOTAL_WAIT: Duration = Duration::from_secs(10);
/// A longer `Retry-After` is more likely to come from a faulty proxy than from the API server.
const MAX_PAUSE: Duration = Duration::from_secs(120);

/// A request's method and path.
type Endpoint = (Method, String);

/// When each throttled endpoint may be called again. This outlives a call, so it also delays the caller's
/// retries.
#[derive(Default)]
struct Pauses(Mutex<HashMap<Endpoint, Instant>>);

impl Pauses {
    fn start(&self, endpoint: &Endpoint, pause: Duration, now: Instant) {
        let mut pauses = lock(&self.0);
        pauses.retain(|_, until| now < *until);
        pauses.insert(endpoint.clone(), now + pause);
    }

    fn end_of(&self, endpoint: &Endpoint, now: Instant) -> Option<Instant> {
        lock(&self.0).get(endpoint).copied().filter(|until| now < *until)
    }
}

/// Wraps a client so that it waits and resends when the API server asks for that.
pub(crate) fn with_retry_after(client: Client) -> Client {
    let (namespace, pauses) = (client.default_namespace().to_owned(), Arc::new(Pauses::default()));
    Client::new(tower::service_fn(move |request| send(client.clone(), pauses.clone(), request)), namespace)
}

async fn send(client: Client, pauses: Arc<Pauses>, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, mut body) = request.into_parts();
    let endpoint = (head.method.clone(), head.uri.path().to_owned());
    let deadline = Instant::now() + MAX_TOTAL_WAIT;
    loop {
        match pauses.end_of(&endpoint, Instant::now()) {
            Some(end) if end > deadline => {
                let message = "the API server has too many requests, and has asked for a pause";
                return Err(kube::Error::Api(
                    Status::failure(message, "TooManyRequests").with_code(429).boxed(),
                ));
            }
            Some(end) => sleep_until(end).await,
            None => {}
        }
        let retry_body = body.try_clone();
        let response = client.send(Request::from_parts(head.clone(), body)).await?;
        let Some(pause) = requested_pause(&response) else { return Ok(response) };
        pauses.start(&endpoint, pause, Instant::now());
        match retry_body.filter(|_| Instant::now() + pause <= deadline) {
            Some(retry_body) => body = retry_body,
            None => return Ok(response),
        }
        // The caller never sees this 429, so it must be counted here.
        api_errors::record_cause("throttled");
    }
}

/// Reads `Retry-After` from a 429. Kubernetes sends whole seconds; any other form is left to the caller's
/// backoff.
fn requested_pause<B>(response: &Response<B>) -> Option<Duration> {
    let header =
        response.headers().get(RETRY_AFTER).filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS)?;
    let seconds: u64 = header.to_str().ok()?.trim().parse().ok()?;
    (seconds > 0).then(|| Duration::from_secs(seconds).min(MAX_PAUSE))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::api::status_code;

    fn response(code: u16, retry_after: &str) -> Response<Body> {
        Response::builder().status(code).header(RETRY_AFTER, retry_after).body(Body::empty()).unwrap()
    }

    #[test]
    fn only_a_429_with_a_number_of_seconds_asks_for_a_pause_and_that_is_bounded() {
        let responses =
            [(429, "3"), (429, "18446744073709551615"), (429, "0"), (429, "-1"), (429, "soon"), (503, "3")];
        let pauses = responses
            .map(|(code, header)| requested_pause(&response(code, header)).map(|pause| pause.as_secs()));
        assert_eq!(pauses, [Some(3), Some(120), None, None, None, None]);
    }

    #[tokio::test]
    async fn a_pause_longer_than_a_call_holds_back_later_calls_to_that_path_only() {
        let sent = Arc::new(AtomicUsize::new(0));
        let counter = sent.clone();
        let server = tower::service_fn(move |_: Request<Body>| {
            counter.fetch_add(1, Ordering::SeqCst);
            std::future::ready(Ok::<_, kube::Error>(response(429, "60")))
        });
        let client = with_retry_after(Client::new(server, "default"));
        for (path, sent_so_far) in [("/a", 1), ("/a", 1), ("/b", 2)] {
            let error = client.request_text(Request::get(path).body(Vec::new()).unwrap()).await.unwrap_err();
            assert_eq!((status_code(&error), sent.load(Ordering::SeqCst)), (Some(429), sent_so_far));
        }
    }
}
