//! A list-and-watch loop that tells its consumer when its cache is synced.
//!
//! A list is delivered only once its last page has arrived, and every error is followed by a new list. So the
//! consumer's cache is synced from each `Listed` until the next `Broken`.

use std::{collections::BTreeMap, fmt::Debug, pin::pin, sync::Mutex, time::Duration};

use futures::StreamExt;
use kube::{Api, Resource, ResourceExt};
use kube_runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};

#[doc(hidden)]
pub use crate::compat::watch::*;
use crate::{
    api, api_errors,
    backoff::Backoff,
    lock,
    work_queue::{Requeue, WorkQueue},
};

/// kube sets no timeout on a list.
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// A watch that lasted this long was healthy, so the backoff is reset when it fails.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

pub enum WatchEvent<T> {
    /// A complete list. Any object that the consumer has cached but that is not in it has been deleted.
    Listed(Vec<T>),
    Applied(T),
    Deleted(T),
    /// The watch failed. Events may be missed until the next `Listed`.
    Broken,
}

pub enum WatchFilter {
    All,
    /// The objects that match a label selector.
    Labelled(String),
    /// The object with this name.
    Named(String),
}

/// Watches the objects that match `filter`, forever. `transform` reduces each object to what the consumer
/// needs, and `name` identifies the watch in logs.
pub async fn list_and_watch<K, T>(
    name: &str,
    api: Api<K>,
    filter: WatchFilter,
    transform: impl Fn(K) -> T,
    mut on_event: impl FnMut(WatchEvent<T>),
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let mut backoff = Backoff::new(Duration::from_millis(200), Duration::from_secs(5));
    let mut last_error = None;
    loop {
        let started = Instant::now();
        let error = api::error_message(&watch_once(api.clone(), &filter, &transform, &mut on_event).await);
        on_event(WatchEvent::Broken);
        if started.elapsed() > HEALTHY_AFTER {
            backoff.reset();
            last_error = None;
        }
        if last_error.as_ref() != Some(&error) {
            tracing::warn!(error, "cannot watch {name}; listing again");
            last_error = Some(error);
        }
        backoff.sleep().await;
    }
}

/// Calls `reconcile` with all matching objects whenever one of them changes, and again whenever it asks to be
/// requeued.
pub async fn reconcile_on_change<K, Reconcile: Future<Output = Requeue>>(
    name: &str,
    api: Api<K>,
    filter: WatchFilter,
    max_backoff: Duration,
    reconcile: impl Fn(Vec<K>) -> Reconcile,
) where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let (cache, queue) = (Mutex::new(BTreeMap::new()), WorkQueue::new(max_backoff));
    let watch = list_and_watch(
        name,
        api,
        filter,
        |object| (object.name_any(), object),
        |event| {
            let mut cache = lock(&cache);
            match event {
                WatchEvent::Listed(objects) => *cache = objects.into_iter().collect(),
                WatchEvent::Applied(object) => cache.extend([object]),
                WatchEvent::Deleted((name, _)) => _ = cache.remove(&name),
                WatchEvent::Broken => return,
            }
            queue.add(());
        },
    );
    tokio::join!(watch, queue.run(1, |()| reconcile(lock(&cache).values().cloned().collect())));
}

/// Lists and watches once, and returns the error that ended the watch. It delivers no `Broken`.
pub async fn watch_once<K, T>(
    api: Api<K>,
    filter: &WatchFilter,
    transform: &impl Fn(K) -> T,
    on_event: &mut impl FnMut(WatchEvent<T>),
) -> kube::Error
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
{
    let config = match filter {
        WatchFilter::All => watcher::Config::default(),
        WatchFilter::Labelled(selector) => watcher::Config::default().labels(selector),
        WatchFilter::Named(name) => watcher::Config::default().fields(&format!("metadata.name={name}")),
    };
    let failure = |message: String| kube::Error::Service(message.into());
    let mut events = pin!(watcher(api, config));
    let mut partial_list = Some(Vec::new());
    loop {
        let limit = if partial_list.is_some() { PAGE_TIMEOUT } else { Duration::MAX };
        match timeout(limit, events.next()).await {
            Ok(Some(Ok(Event::Init))) => partial_list = Some(Vec::new()),
            Ok(Some(Ok(Event::InitApply(object)))) => {
                partial_list.get_or_insert_default().push(transform(object))
            }
            Ok(Some(Ok(Event::InitDone))) => {
                on_event(WatchEvent::Listed(partial_list.take().unwrap_or_default()))
            }
            Ok(Some(Ok(Event::Apply(object)))) => on_event(WatchEvent::Applied(transform(object))),
            Ok(Some(Ok(Event::Delete(object)))) => on_event(WatchEvent::Deleted(transform(object))),
            Ok(Some(Err(error))) => return record_error(error),
            Ok(None) => return failure("the watch ended".into()),
            Err(_) => return failure(format!("the list gave no page within {PAGE_TIMEOUT:?}")),
        }
    }
}

/// Counts a watch's error in the `api_errors` metric, and returns the API error in it.
fn record_error(error: watcher::Error) -> kube::Error {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
            api_errors::record(&error);
            error
        }
        WatchError(status) => kube::Error::Api(status),
        NoResourceVersion => kube::Error::Service(error.to_string().into()),
    }
}
