//! Stands between a program and a real API server, to count its requests and spoil some of them.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Result;
use axum::{
    body::{Body, to_bytes},
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use flotilla_daemon::lock;
use futures::StreamExt;
use kube::Client;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

use crate::{RUNTIME, cluster};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListFault {
    /// No answer, until the fault is lifted.
    Hang,
    Fail,
    /// A first page of one object, and then an error.
    BreakBetweenPages,
}

pub struct ApiProxy {
    /// Leads to the proxy, which adds the credentials.
    pub kubeconfig: Value,
    shared: Arc<Shared>,
    _task: JoinSet<std::io::Result<()>>,
}

/// One 429 with `Retry-After`, from the test's request for it to the client's next try.
enum RetryAfter {
    Off,
    Due { plural: &'static str, pause: Duration },
    Sent { path: String, at: Instant },
    Retried(Duration),
}

struct Shared {
    client: Client,
    fault: watch::Sender<Option<(&'static str, ListFault)>>,
    spoiled: AtomicUsize,
    requests: AtomicUsize,
    writes: AtomicUsize,
    throttle_every: AtomicUsize,
    retry_after: Mutex<RetryAfter>,
    /// The resources whose writes are not answered, and whether one has been made.
    swallowing: watch::Sender<(&'static [&'static str], bool)>,
    /// The resource whose watch events are held back.
    delayed: watch::Sender<Option<&'static str>>,
}

impl ApiProxy {
    pub fn new(mut kubeconfig: Value) -> Result<Self> {
        let client = cluster::client(kubeconfig.clone())?;
        let shared = Arc::new(Shared {
            client,
            fault: watch::Sender::new(None),
            spoiled: 0.into(),
            requests: 0.into(),
            writes: 0.into(),
            throttle_every: usize::MAX.into(),
            retry_after: Mutex::new(RetryAfter::Off),
            swallowing: watch::Sender::new((&[], false)),
            delayed: watch::Sender::new(None),
        });
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?;
        kubeconfig["clusters"][0]["cluster"] =
            json!({"server": format!("http://{}", listener.local_addr()?)});
        kubeconfig["users"][0]["user"] = json!({});

        let for_handler = shared.clone();
        let handler =
            async move |request| for_handler.handle(request).await.map_err(|_| StatusCode::BAD_GATEWAY);
        let mut task = JoinSet::new();
        task.spawn_on(
            axum::serve(listener, axum::Router::new().fallback(handler)).into_future(),
            RUNTIME.handle(),
        );
        Ok(Self { kubeconfig, shared, _task: task })
    }

    /// Spoils the lists of the resource with this plural name, or with `None`, no list.
    pub fn set(&self, fault: Option<(&'static str, ListFault)>) {
        self.shared.spoiled.store(0, Ordering::SeqCst);
        self.shared.fault.send_replace(fault);
    }

    /// Answers one write in so many with 429.
    pub fn throttle_writes(&self, every: usize) {
        self.shared.throttle_every.store(every, Ordering::SeqCst);
    }

    /// Answers the next write to this resource with 429 and `Retry-After`.
    pub fn ask_to_retry_after(&self, plural: &'static str, pause: Duration) {
        *lock(&self.shared.retry_after) = RetryAfter::Due { plural, pause };
    }

    /// How long the client took to repeat that write, once it has.
    pub fn retried_after(&self) -> Option<Duration> {
        if let RetryAfter::Retried(waited) = *lock(&self.shared.retry_after) { Some(waited) } else { None }
    }

    /// From now on, the first write that succeeds on one of these resources is never answered, and no other gets through.
    pub fn swallow_answers(&self, plurals: &'static [&'static str]) {
        self.shared.swallowing.send_replace((plurals, false));
    }

    /// Holds back the events of the watches on this resource, or with `None`, lets them all through.
    pub fn delay_watch(&self, plural: Option<&'static str>) {
        self.shared.delayed.send_replace(plural);
    }

    pub fn has_swallowed(&self) -> bool {
        self.shared.swallowing.borrow().1
    }

    /// Lets the next write through.
    pub fn forget_swallowed(&self) {
        self.shared.swallowing.send_modify(|(_, has_swallowed)| *has_swallowed = false);
    }

    pub fn requests(&self) -> usize {
        self.shared.requests.load(Ordering::SeqCst)
    }

    /// How many requests have met the current fault.
    pub fn spoiled(&self) -> usize {
        self.shared.spoiled.load(Ordering::SeqCst)
    }
}

impl Shared {
    /// The pause to ask of a write to this path, if it is the one to be refused.
    fn pause_for(&self, write: &str) -> Option<Duration> {
        let mut state = lock(&self.retry_after);
        match &*state {
            &RetryAfter::Due { plural, pause } if write.split('/').any(|step| step == plural) => {
                *state = RetryAfter::Sent { path: write.to_owned(), at: Instant::now() };
                return Some(pause);
            }
            RetryAfter::Sent { path, at } if path == write => *state = RetryAfter::Retried(at.elapsed()),
            _ => {}
        }
        None
    }

    async fn handle(&self, request: Request) -> Result<Response> {
        let (mut parts, body) = request.into_parts();
        self.requests.fetch_add(1, Ordering::SeqCst);
        if parts.method != "GET"
            && (self.writes.fetch_add(1, Ordering::SeqCst) + 1)
                .is_multiple_of(self.throttle_every.load(Ordering::SeqCst))
        {
            return Ok(StatusCode::TOO_MANY_REQUESTS.into_response());
        }
        if parts.method != "GET"
            && let Some(pause) = self.pause_for(parts.uri.path())
        {
            let header = [("retry-after", pause.as_secs().to_string())];
            return Ok((StatusCode::TOO_MANY_REQUESTS, header).into_response());
        }
        let query = parts.uri.query().unwrap_or_default().to_owned();
        let is_list = parts.method == "GET" && !query.contains("watch=true");
        let fault = self
            .fault
            .borrow()
            .filter(|(plural, _)| is_list && parts.uri.path().rsplit('/').next() == Some(plural));
        match fault {
            Some((_, ListFault::BreakBetweenPages)) if !query.contains("continue=") => {
                parts.uri = parts.uri.to_string().replace("limit=500", "limit=1").parse()?;
            }
            Some((_, kind)) => {
                self.spoiled.fetch_add(1, Ordering::SeqCst);
                if kind == ListFault::Hang {
                    self.fault.subscribe().wait_for(|now| *now != fault).await?;
                }
                return Ok(StatusCode::INTERNAL_SERVER_ERROR.into_response());
            }
            None => {}
        }
        parts.headers.remove("host");
        let (plurals, has_swallowed) = *self.swallowing.borrow();
        // The hub publishes its profile at every start.
        let is_swallowed = parts.method != "GET"
            && !parts.uri.path().ends_with("/flotilla-hub")
            && parts.uri.path().split('/').any(|step| plurals.contains(&step));
        if is_swallowed && has_swallowed {
            std::future::pending::<()>().await;
        }
        let watched = query.contains("watch=true").then(|| parts.uri.path().to_owned());
        let body = to_bytes(body, usize::MAX).await?;
        let response = self.client.send(http::Request::from_parts(parts, body.into())).await?;
        if is_swallowed && response.status().is_success() {
            self.swallowing.send_replace((plurals, true));
            std::future::pending::<()>().await;
        }
        let Some(path) = watched else { return Ok(response.map(Body::new)) };
        let delayed = self.delayed.subscribe();
        let pass_on = move |chunk| {
            let (mut delayed, path) = (delayed.clone(), path.clone());
            async move {
                delayed.wait_for(|plural| plural.is_none_or(|plural| !path.ends_with(plural))).await.ok();
                chunk
            }
        };
        Ok(response.map(|body| Body::from_stream(Body::new(body).into_data_stream().then(pass_on))))
    }
}
