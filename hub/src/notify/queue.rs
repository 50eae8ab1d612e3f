//! One queue of messages for each target. Targets are served side by side, so a slow one delays only itself.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, Mutex},
    time::Duration,
};

use flotilla_crds::NotifyFormat;
use flotilla_daemon::{
    api,
    backoff::Backoff,
    lock,
    work_queue::{Requeue, WorkQueue},
};
use flotilla_planner::Notification;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use tokio::time::sleep;
use tracing::warn;

use super::{
    endpoint::{Endpoint, SendError},
    formats::Message,
};
use crate::{context::HubContext, metrics::NotificationOutcome};

const MAX_QUEUED_PER_TARGET: usize = 256;
const MAX_RETRIES: usize = 3;
const FIRST_RETRY_DELAY: Duration = Duration::from_secs(1);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(8);

/// A target is known by the name of its Secret.
pub struct Notifier {
    hub: Arc<HubContext>,
    messages: Mutex<BTreeMap<String, VecDeque<Message>>>,
    targets_with_messages: WorkQueue<String>,
}

impl Notifier {
    pub fn new(hub: Arc<HubContext>) -> Self {
        Self { hub, messages: Mutex::default(), targets_with_messages: WorkQueue::new(MAX_RETRY_DELAY) }
    }

    /// Queues a message for each target. A full queue loses its oldest message, which is the likeliest to be out of date.
    pub fn enqueue(&self, notification: &Notification, targets: BTreeMap<String, NotifyFormat>) {
        let (id, now) = (rand::random(), Timestamp::now());
        for (secret, format) in targets {
            let mut messages = lock(&self.messages);
            let queue = messages.entry(secret.clone()).or_default();
            if queue.len() == MAX_QUEUED_PER_TARGET {
                queue.pop_front();
                self.hub.metrics.count_notification(NotificationOutcome::Dropped);
            }
            queue.push_back(Message::new(notification, format, id, now));
            self.targets_with_messages.add(secret);
        }
    }

    /// Sends for ever. After each message, it calls `on_outcome` with the target and with the cause of any failure.
    pub async fn run(&self, on_outcome: impl Fn(&str, Option<String>)) {
        let on_outcome = &on_outcome;
        let send_next = |secret: String| async move {
            let Some(message) = self.take_next(&secret) else { return Requeue::No };
            let failure = self.send_with_retries(&secret, &message).await.err().map(|error| error.why);
            if let Some(error) = &failure {
                warn!(secret, error, "cannot send a notification");
            }
            let outcome =
                if failure.is_some() { NotificationOutcome::Failed } else { NotificationOutcome::Sent };
            self.hub.metrics.count_notification(outcome);
            on_outcome(&secret, failure);
            sleep(message.pause).await;
            Requeue::After(Duration::ZERO)
        };
        // The policies bound the number of targets.
        self.targets_with_messages.run(usize::MAX, send_next).await;
    }

    fn take_next(&self, secret: &str) -> Option<Message> {
        let mut messages = lock(&self.messages);
        let message = messages.get_mut(secret)?.pop_front();
        if message.is_none() {
            messages.remove(secret);
        }
        message
    }

    async fn send_with_retries(&self, secret: &str, message: &Message) -> Result<(), SendError> {
        let mut backoff = Backoff::new(FIRST_RETRY_DELAY, MAX_RETRY_DELAY);
        for _ in 0..MAX_RETRIES {
            match self.send(secret, message).await {
                Err(SendError { retry_after: Some(least), .. }) => {
                    sleep(backoff.next_delay().max(least)).await
                }
                outcome => return outcome,
            }
        }
        self.send(secret, message).await
    }

    /// The Secret is read each time, so that a new URL takes effect at once.
    async fn send(&self, secret: &str, message: &Message) -> Result<(), SendError> {
        let namespace = &self.hub.options.namespace;
        let secrets = Api::<Secret>::namespaced(self.hub.client.clone(), namespace);
        let found = api::call(secrets.get_opt(secret)).await.map_err(|error| SendError {
            why: format!("cannot read it ({})", api::error_message(&error)),
            retry_after: Some(Duration::ZERO),
        })?;
        let missing = format!("it does not exist; create it in the namespace {namespace}, with the key url");
        Endpoint::from_secret(&found.ok_or(&*missing)?)?.post(message).await
    }
}
