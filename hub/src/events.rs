//! Publishes Kubernetes Events in the background. Nothing waits for an Event, and any may be lost.
//!
//! kube-runtime's `Recorder` does not fit. It merges Events that have the same object and reason into a series, which
//! keeps only the first note, so `kubectl describe` would hide where an app was placed the second time. It also needs
//! permission to create and patch in `events.k8s.io`, and scans every Event of the last six minutes on each call.

use std::time::Duration;

use flotilla_daemon::api;
use flotilla_planner::Event;
use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{self as core, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Api, Client, api::PostParams, core::ObjectMeta};
use tokio::{
    sync::mpsc::{self, Receiver, Sender},
    time::{sleep, timeout},
};
use tracing::{debug, info, warn};

const QUEUE_CAPACITY: usize = 1024;
/// An Event waits this long, so that its write does not compete with the change that it describes.
const PUBLISH_DELAY: Duration = Duration::from_millis(100);
/// Routine Events are written once they pause. A longer run of them than this is only logged.
const MAX_ROUTINE_RUN: u32 = 100;
/// The pause that ends a run is `PUBLISH_DELAY` for each of its Events, up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub struct EventPublisher {
    important: Sender<core::Event>,
    routine: Sender<core::Event>,
}

impl EventPublisher {
    /// Returns the publisher, and a future that writes its Events for as long as it is polled.
    pub fn new(client: Client) -> (Self, impl Future<Output = ()>) {
        let (important, mut important_events) = mpsc::channel(QUEUE_CAPACITY);
        let (routine, mut routine_events) = mpsc::channel(QUEUE_CAPACITY);
        let write_events = async move {
            let write_important = async {
                let mut events = Vec::new();
                while important_events.recv_many(&mut events, QUEUE_CAPACITY).await > 0 {
                    sleep(PUBLISH_DELAY).await;
                    write(&client, std::mem::take(&mut events)).await;
                }
            };
            let write_routine = async {
                while let Some(events) = next_run(&mut routine_events).await {
                    write(&client, events).await;
                }
            };
            tokio::join!(write_important, write_routine);
        };
        (Self { important, routine }, write_events)
    }

    /// Logs an Event about `object`, and queues it to be written.
    pub fn publish(&self, object: &ObjectReference, event: Event) {
        enqueue(if event.warning { &self.important } else { &self.routine }, object, event);
    }

    /// Works like `publish`, for a normal Event that matters as much as a warning.
    pub fn publish_regardless_of_rate(&self, object: &ObjectReference, event: Event) {
        enqueue(&self.important, object, event);
    }
}

/// Waits for a run of Events to end, and returns them, or none if there were too many.
async fn next_run<T>(queue: &mut Receiver<T>) -> Option<Vec<T>> {
    let (mut run, mut length) = (vec![queue.recv().await?], 1_u32);
    while let Ok(Some(event)) = timeout(LONGEST_PAUSE.min(PUBLISH_DELAY * length), queue.recv()).await {
        length = length.saturating_add(1);
        run.push(event);
        if length > MAX_ROUTINE_RUN {
            run.clear();
        }
    }
    Some(run)
}

async fn write(client: &Client, events: Vec<core::Event>) {
    for event in events {
        // Events about cluster-scoped objects belong in the default namespace.
        let namespace = event.involved_object.namespace.as_deref().unwrap_or("default");
        let api = Api::<core::Event>::namespaced(client.clone(), namespace);
        if let Err(error) = api::call(api.create(&PostParams::default(), &event)).await {
            debug!(error = api::error_message(&error), "cannot publish an Event");
        }
    }
}

fn enqueue(queue: &Sender<core::Event>, object: &ObjectReference, event: Event) {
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
    if queue.try_send(event).is_err() {
        debug!("dropped an Event, because too many are waiting");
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

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_run_of_routine_events_is_written_whole_or_not_at_all() {
        for (length, written) in [(1, 1), (100, 100), (101, 0), (300, 0)] {
            let (sender, mut queue) = mpsc::channel(QUEUE_CAPACITY);
            (0..length).for_each(|number| sender.try_send(number).unwrap());
            drop(sender);
            assert_eq!(next_run(&mut queue).await, Some(Vec::from_iter(0..written)));
        }
    }
}
