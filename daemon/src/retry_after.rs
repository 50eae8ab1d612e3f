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

use crate::{api, lock};

/// How long one call waits in all. It is less than a call's timeout, so that the caller learns the real cause.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// A longer pause is more likely a proxy's mistake than the API server's wish.
const LONGEST_PAUSE: Duration = Duration::from_secs(120);

type Target = (Method, String);

/// When each refused request may be sent again. This outlasts a call, so it also holds back a caller's own retries.
#[derive(Default)]
struct Pauses(Mutex<HashMap<Target, Instant>>);

impl Pauses {
    fn start(&self, target: &Target, pause: Duration, now: Instant) {
        let mut pauses = lock(&self.0);
        pauses.retain(|_, until| now < *until);
        pauses.insert(target.clone(), now + pause);
    }

    fn end_of(&self, target: &Target, now: Instant) -> Option<Instant> {
        lock(&self.0).get(target).copied().filter(|until| now < *until)
    }
}

pub(crate) fn honour(client: Client) -> Client {
    let (namespace, pauses) = (client.default_namespace().to_owned(), Arc::new(Pauses::default()));
    Client::new(tower::service_fn(move |request| send(client.clone(), pauses.clone(), request)), namespace)
}

async fn send(client: Client, pauses: Arc<Pauses>, request: Request<Body>) -> kube::Result<Response<Body>> {
    let (head, mut body) = request.into_parts();
    let (target, give_up_at) =
        ((head.method.clone(), head.uri.path().to_owned()), Instant::now() + LONGEST_WAIT);
    loop {
        match pauses.end_of(&target, Instant::now()) {
            Some(end) if end > give_up_at => {
                let message = "the API server has too many requests, and has asked for a pause";
                return Err(kube::Error::Api(
                    Status::failure(message, "TooManyRequests").with_code(429).boxed(),
                ));
            }
            Some(end) => sleep_until(end).await,
            None => {}
        }
        let spare = body.try_clone();
        let response = client.send(Request::from_parts(head.clone(), body)).await?;
        let Some(pause) = pause_in(&response) else { return Ok(response) };
        pauses.start(&target, pause, Instant::now());
        match spare.filter(|_| Instant::now() + pause <= give_up_at) {
            Some(spare) => body = spare,
            None => return Ok(response),
        }
        // The caller counts only the answer that it gets.
        api::count_cause("throttled");
    }
}

/// Kubernetes gives whole seconds. Any other form leaves the pause to the caller's own backoff.
fn pause_in<B>(response: &Response<B>) -> Option<Duration> {
    let header =
        response.headers().get(RETRY_AFTER).filter(|_| response.status() == StatusCode::TOO_MANY_REQUESTS)?;
    let seconds: u64 = header.to_str().ok()?.trim().parse().ok()?;
    (seconds > 0).then(|| Duration::from_secs(seconds).min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    fn answer(code: u16, retry_after: &str) -> Response<Body> {
        Response::builder().status(code).header(RETRY_AFTER, retry_after).body(Body::empty()).unwrap()
    }

    #[test]
    fn only_a_429_with_a_number_of_seconds_asks_for_a_pause_and_that_is_bounded() {
        let answers =
            [(429, "3"), (429, "18446744073709551615"), (429, "0"), (429, "-1"), (429, "soon"), (503, "3")];
        let pauses =
            answers.map(|(code, header)| pause_in(&answer(code, header)).map(|pause| pause.as_secs()));
        assert_eq!(pauses, [Some(3), Some(120), None, None, None, None]);
    }

    #[tokio::test]
    async fn a_pause_longer_than_a_call_holds_back_later_calls_to_that_path_only() {
        let sent = Arc::new(AtomicUsize::new(0));
        let counter = sent.clone();
        let server = tower::service_fn(move |_: Request<Body>| {
            counter.fetch_add(1, Ordering::SeqCst);
            std::future::ready(Ok::<_, kube::Error>(answer(429, "60")))
        });
        let client = honour(Client::new(server, "default"));
        for (path, sent_so_far) in [("/a", 1), ("/a", 1), ("/b", 2)] {
            let error = client.request_text(Request::get(path).body(Vec::new()).unwrap()).await.unwrap_err();
            assert_eq!((api::code(&error), sent.load(Ordering::SeqCst)), (Some(429), sent_so_far));
        }
    }
}
