//! Publishes Kubernetes Events in the background. Nothing waits for an Event, and any may be lost.
//!
//! kube-runtime's `Recorder` does not fit. It merges Events that have the same object and reason into a series, which
//! keeps only the first note, so `kubectl describe` would hide where an app was placed the second time. It also needs
//! permission to create and patch in `events.k8s.io`, and scans every Event of the last six minutes on each call.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use flotilla_daemon::{api, lock, rate_limiter::RateLimiter};
use flotilla_planner::Event;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{self as core, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Api, Client, api::PostParams, core::ObjectMeta};
use tokio::sync::mpsc;
use tracing::{debug, info, warn};

const QUEUE_CAPACITY: usize = 1024;
/// Each Event waits this long, so that its write does not compete with the change that it describes.
const PUBLISH_DELAY: Duration = Duration::from_millis(100);
/// Normal Events over this limit are only logged. Warnings have no limit.
const NORMAL_EVENT_LIMIT: RateLimiter = RateLimiter::new(Duration::from_millis(200), 30);

pub struct EventPublisher {
    queue: mpsc::Sender<QueuedEvent>,
    normal_event_limit: Mutex<RateLimiter>,
}

struct QueuedEvent {
    publish_at: Instant,
    event: core::Event,
}

impl EventPublisher {
    /// Returns the publisher, and a future that writes its Events for as long as it is polled.
    pub fn new(client: Client) -> (Self, impl Future<Output = ()>) {
        let (queue, mut receiver) = mpsc::channel(QUEUE_CAPACITY);
        let write_events = async move {
            while let Some(QueuedEvent { publish_at, event }) = receiver.recv().await {
                tokio::time::sleep_until(publish_at.into()).await;
                // Events about cluster-scoped objects belong in the default namespace.
                let namespace = event.involved_object.namespace.as_deref().unwrap_or("default");
                let events = Api::<core::Event>::namespaced(client.clone(), namespace);
                if let Err(error) = api::call(events.create(&PostParams::default(), &event)).await {
                    debug!(error = api::error_message(&error), "cannot publish an Event");
                }
            }
        };
        (Self { queue, normal_event_limit: Mutex::new(NORMAL_EVENT_LIMIT) }, write_events)
    }

    /// Logs an Event about `object`, and queues it to be written.
    pub fn publish(&self, object: &ObjectReference, event: Event) {
        if event.warning || lock(&self.normal_event_limit).try_acquire(Instant::now()).is_ok() {
            self.publish_regardless_of_rate(object, event);
        } else {
            log(object, &event);
        }
    }

    /// Works like `publish`, for a normal Event that matters as much as a warning.
    pub fn publish_regardless_of_rate(&self, object: &ObjectReference, event: Event) {
        log(object, &event);
        let (name, Event { warning, reason, note }) = (&object.name, event);
        let now = Timestamp::now();
        let event_name = format!("{}.{:x}", name.as_deref().unwrap_or_default(), now.as_nanosecond());
        let event = core::Event {
            metadata: ObjectMeta { name: Some(event_name), ..ObjectMeta::default() },
            involved_object: object.clone(),
            type_: Some(if warning { "Warning" } else { "Normal" }.into()),
            reason: Some(reason),
            message: Some(note),
            source: Some(EventSource { component: Some(flotilla_crds::hub::NAME.into()), host: None }),
            first_timestamp: Some(Time(now)),
            last_timestamp: Some(Time(now)),
            count: Some(1),
            ..core::Event::default()
        };
        if self.queue.try_send(QueuedEvent { publish_at: Instant::now() + PUBLISH_DELAY, event }).is_err() {
            debug!("dropped an Event, because too many are waiting");
        }
    }
}

fn log(
    ObjectReference { kind, namespace, name, .. }: &ObjectReference,
    Event { warning, reason, note }: &Event,
) {
    if *warning {
        warn!(kind, namespace, name, reason, note, "event");
    } else {
        info!(kind, namespace, name, reason, note, "event");
    }
}
