//! A local copy of some objects that a watch keeps current, for commands that wait for a change.
//!
//! It has no background task: it makes progress only while one of its `wait_for` methods is being awaited.

use std::{collections::BTreeMap, fmt::Debug, sync::Arc, time::Duration};

use futures::{
    FutureExt, Stream, StreamExt,
    stream::{self, BoxStream},
};
use kube::{Api, Resource, ResourceExt, api::ListParams};
use kube_runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout_at};

/// Changes that come within this time of the first one wake the caller only once.
const DEBOUNCE: Duration = Duration::from_millis(100);
const RETRY_DELAY: Duration = Duration::from_secs(2);

/// Objects by namespace and name.
type ObjectsByName<K> = BTreeMap<(Option<String>, String), Arc<K>>;

pub struct WatchCache<K> {
    events: BoxStream<'static, watcher::Result<Event<K>>>,
    objects: ObjectsByName<K>,
    /// A list that is still arriving. It is kept apart, because a partial list would look as if objects were deleted.
    partial_list: Option<ObjectsByName<K>>,
    /// When to wake the caller, if there are changes that it has not seen.
    wake_at: Option<Instant>,
    is_broken: bool,
    /// Whether a list has completed since `wait_for_fresh_data` was last called.
    has_fresh_list: bool,
}

impl<K: Resource + Clone + DeserializeOwned + Debug + Send + 'static> WatchCache<K> {
    /// Watches the objects that the selectors in `params` match.
    pub fn new(api: Api<K>, params: ListParams) -> Self {
        let ListParams { label_selector, field_selector, .. } = params;
        let config = watcher::Config { label_selector, field_selector, ..Default::default() };
        // After an error, kube's watcher resumes without emitting an event, so on a quiet fleet the watch would look
        // broken for ever. Each attempt therefore gets a new watcher, which starts with a list.
        let start_watcher = move |attempt| {
            let delay = if attempt == 0 { Duration::ZERO } else { RETRY_DELAY };
            let events = watcher(api.clone(), config.clone());
            stream::once(sleep(delay).map(|()| end_after_first_error(events.boxed()))).flatten()
        };
        Self {
            events: stream::iter(0u64..).flat_map(start_watcher).boxed(),
            objects: ObjectsByName::new(),
            partial_list: None,
            wake_at: None,
            is_broken: false,
            has_fresh_list: false,
        }
    }

    /// Watches the object with this name.
    pub fn for_one(api: Api<K>, name: &str) -> Self {
        Self::new(api, ListParams::default().fields(&format!("metadata.name={name}")))
    }

    /// Waits until a list completes, an object changes or the watch breaks. It is safe to cancel.
    pub async fn wait_for_change(&mut self) {
        loop {
            let event = match self.wake_at {
                Some(wake_at) if wake_at <= Instant::now() => break,
                Some(wake_at) => timeout_at(wake_at, self.events.next()).await.ok().flatten(),
                None => self.events.next().await,
            };
            if event.is_some_and(|event| self.apply(event)) {
                self.wake_at.get_or_insert(Instant::now() + DEBOUNCE);
            }
        }
        self.wake_at = None;
    }

    /// Waits like [`Self::wait_for_change`], but returns only when the cached objects are current. A list counts even
    /// if the watch after it fails, so that this works for a user who may list but not watch.
    pub async fn wait_for_fresh_data(&mut self) {
        self.has_fresh_list = false;
        self.wait_for_change().await;
        while self.is_broken && !self.has_fresh_list {
            self.wait_for_change().await;
        }
    }

    /// Returns whether the watch has failed, with no list completed since.
    pub fn is_broken(&self) -> bool {
        self.is_broken
    }

    /// Returns the objects, sorted by namespace and name.
    pub fn iter(&self) -> impl Iterator<Item = &K> {
        self.objects.values().map(AsRef::as_ref)
    }

    /// Returns shared pointers to the objects, sorted by namespace and name.
    pub fn iter_shared(&self) -> impl Iterator<Item = Arc<K>> {
        self.objects.values().cloned()
    }

    /// Applies a watch event, and returns whether the caller should be woken.
    fn apply(&mut self, event: watcher::Result<Event<K>>) -> bool {
        let Ok(event) = event else {
            let was_broken = std::mem::replace(&mut self.is_broken, true);
            return !was_broken;
        };
        let key = |object: &K| (object.namespace(), object.name_any());
        match event {
            Event::Init => self.partial_list = Some(ObjectsByName::new()),
            Event::InitApply(object) => {
                self.partial_list.get_or_insert_default().insert(key(&object), object.into());
            }
            Event::InitDone => {
                self.objects = self.partial_list.take().unwrap_or_default();
                self.has_fresh_list = true;
            }
            Event::Apply(object) => {
                self.objects.insert(key(&object), object.into());
            }
            Event::Delete(object) => {
                self.objects.remove(&key(&object));
            }
        }
        let is_synced = self.partial_list.is_none();
        if is_synced {
            self.is_broken = false;
        }
        is_synced
    }
}

fn end_after_first_error<T: Send, E: Send>(
    events: BoxStream<'static, Result<T, E>>,
) -> impl Stream<Item = Result<T, E>> {
    stream::unfold(Some(events), |events| async {
        let mut events = events?;
        let event = events.next().await?;
        let remaining_events = event.is_ok().then_some(events);
        Some((event, remaining_events))
    })
}
