//! A proxy between a program and a real API server, which counts requests and injects faults.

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
    /// No response until the fault is cleared.
    Hang,
    Fail,
    /// A first page of one object, and then an error.
    BreakBetweenPages,
}

pub struct ApiProxy {
    /// A kubeconfig that points at the proxy, which adds the credentials.
    pub kubeconfig: Value,
    proxy_state: Arc<ProxyState>,
    _task: JoinSet<std::io::Result<()>>,
}

/// The progress of one injected 429 with `Retry-After`, up to the client's retry.
enum RetryAfterFault {
    Off,
    Due { plural: &'static str, pause: Duration },
    Sent { path: String, at: Instant },
    Retried(Duration),
}

/// The resources whose writes get no response.
#[derive(Clone, Copy, Default)]
struct DroppedResponses {
    plurals: &'static [&'static str],
    /// One such write has succeeded, so the following ones are not forwarded.
    has_dropped: bool,
}

struct ProxyState {
    client: Client,
    list_fault: watch::Sender<Option<(&'static str, ListFault)>>,
    faulted_requests: AtomicUsize,
    requests: AtomicUsize,
    writes: AtomicUsize,
    throttle_every: AtomicUsize,
    retry_after: Mutex<RetryAfterFault>,
    dropping: watch::Sender<DroppedResponses>,
    /// The resource whose watch events are held back.
    delayed_watch: watch::Sender<Option<&'static str>>,
}

impl ApiProxy {
    pub fn new(mut kubeconfig: Value) -> Result<Self> {
        let client = cluster::client(kubeconfig.clone())?;
        let proxy_state = Arc::new(ProxyState {
            client,
            list_fault: watch::Sender::new(None),
            faulted_requests: 0.into(),
            requests: 0.into(),
            writes: 0.into(),
            throttle_every: usize::MAX.into(),
            retry_after: Mutex::new(RetryAfterFault::Off),
            dropping: watch::Sender::default(),
            delayed_watch: watch::Sender::new(None),
        });
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0"))?;
        kubeconfig["clusters"][0]["cluster"] =
            json!({"server": format!("http://{}", listener.local_addr()?)});
        kubeconfig["users"][0]["user"] = json!({});

        let handler_state = proxy_state.clone();
        let handler =
            async move |request| handler_state.handle(request).await.map_err(|_| StatusCode::BAD_GATEWAY);
        let mut task = JoinSet::new();
        task.spawn_on(
            axum::serve(listener, axum::Router::new().fallback(handler)).into_future(),
            RUNTIME.handle(),
        );
        Ok(Self { kubeconfig, proxy_state, _task: task })
    }

    /// Injects a fault into every list of the resource with this plural name. `None` clears the fault.
    pub fn set_list_fault(&self, list_fault: Option<(&'static str, ListFault)>) {
        self.proxy_state.faulted_requests.store(0, Ordering::SeqCst);
        self.proxy_state.list_fault.send_replace(list_fault);
    }

    /// Answers one in every `every` writes with 429.
    pub fn throttle_writes(&self, every: usize) {
        self.proxy_state.throttle_every.store(every, Ordering::SeqCst);
    }

    /// Answers the next write to this resource with 429 and `Retry-After`.
    pub fn ask_to_retry_after(&self, plural: &'static str, pause: Duration) {
        *lock(&self.proxy_state.retry_after) = RetryAfterFault::Due { plural, pause };
    }

    /// Returns how long the client waited before it retried that write, once it has.
    pub fn retried_after(&self) -> Option<Duration> {
        if let RetryAfterFault::Retried(waited) = *lock(&self.proxy_state.retry_after) {
            Some(waited)
        } else {
            None
        }
    }

    /// Forwards the next successful write to one of these resources but never responds to it. Later writes to
    /// them hang without being forwarded.
    pub fn drop_write_responses(&self, plurals: &'static [&'static str]) {
        self.proxy_state.dropping.send_replace(DroppedResponses { plurals, has_dropped: false });
    }

    /// Holds back the events of the watches on this resource, or with `None`, lets them all through.
    pub fn delay_watch(&self, plural: Option<&'static str>) {
        self.proxy_state.delayed_watch.send_replace(plural);
    }

    pub fn has_dropped_response(&self) -> bool {
        self.proxy_state.dropping.borrow().has_dropped
    }

    /// Lets the next write through.
    pub fn allow_next_write(&self) {
        self.proxy_state.dropping.send_modify(|dropping| dropping.has_dropped = false);
    }

    pub fn request_count(&self) -> usize {
        self.proxy_state.requests.load(Ordering::SeqCst)
    }

    /// Returns how many requests the current list fault has affected.
    pub fn faulted_request_count(&self) -> usize {
        self.proxy_state.faulted_requests.load(Ordering::SeqCst)
    }
}

impl ProxyState {
    /// Returns the `Retry-After` to answer a write to this path with, if it is the write to be throttled.
    fn pause_for(&self, write_path: &str) -> Option<Duration> {
        let mut state = lock(&self.retry_after);
        match &*state {
            &RetryAfterFault::Due { plural, pause }
                if write_path.split('/').any(|segment| segment == plural) =>
            {
                *state = RetryAfterFault::Sent { path: write_path.to_owned(), at: Instant::now() };
                return Some(pause);
            }
            RetryAfterFault::Sent { path, at } if path == write_path => {
                *state = RetryAfterFault::Retried(at.elapsed())
            }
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
        let list_fault = self
            .list_fault
            .borrow()
            .filter(|(plural, _)| is_list && parts.uri.path().rsplit('/').next() == Some(plural));
        match list_fault {
            Some((_, ListFault::BreakBetweenPages)) if !query.contains("continue=") => {
                parts.uri = parts.uri.to_string().replace("limit=500", "limit=1").parse()?;
            }
            Some((_, kind)) => {
                self.faulted_requests.fetch_add(1, Ordering::SeqCst);
                if kind == ListFault::Hang {
                    self.list_fault.subscribe().wait_for(|current| *current != list_fault).await?;
                }
                return Ok(StatusCode::INTERNAL_SERVER_ERROR.into_response());
            }
            None => {}
        }
        parts.headers.remove("host");
        let DroppedResponses { plurals, has_dropped } = *self.dropping.borrow();
        // The hub's profile is exempt, because the hub writes it at every start.
        let drops_response = parts.method != "GET"
            && !parts.uri.path().ends_with("/flotilla-hub")
            && parts.uri.path().split('/').any(|segment| plurals.contains(&segment));
        if drops_response && has_dropped {
            std::future::pending::<()>().await;
        }
        let watch_path = query.contains("watch=true").then(|| parts.uri.path().to_owned());
        let body = to_bytes(body, usize::MAX).await?;
        let response = self.client.send(http::Request::from_parts(parts, body.into())).await?;
        if drops_response && response.status().is_success() {
            self.dropping.send_replace(DroppedResponses { plurals, has_dropped: true });
            std::future::pending::<()>().await;
        }
        let Some(path) = watch_path else { return Ok(response.map(Body::new)) };
        let delayed_watch = self.delayed_watch.subscribe();
        let forward = move |chunk| {
            let (mut delayed_watch, path) = (delayed_watch.clone(), path.clone());
            async move {
                delayed_watch
                    .wait_for(|plural| plural.is_none_or(|plural| !path.ends_with(plural)))
                    .await
                    .ok();
                chunk
            }
        };
        Ok(response.map(|body| Body::from_stream(Body::new(body).into_data_stream().then(forward))))
    }
}
