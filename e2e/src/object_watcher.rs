//! Watches one kind of object, so that a change can be timed without polling.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use flotilla_daemon::watch::{WatchEvent, WatchFilter, list_and_watch};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::{sync::watch, task::JoinHandle};

use crate::RUNTIME;

const TIMEOUT: Duration = Duration::from_secs(600);

pub type ObjectsByName<T> = BTreeMap<String, T>;

pub struct ObjectWatcher<T> {
    /// The objects and the time of the last event, or `None` while the watch is not synced.
    state: watch::Receiver<Option<(ObjectsByName<T>, Instant)>>,
    task: JoinHandle<()>,
}

impl<T: Send + Sync + 'static> ObjectWatcher<T> {
    /// Starts watching, and returns once the first list has arrived. `transform` picks what to keep of each
    /// object.
    pub fn start<K>(api: Api<K>, transform: fn(K) -> T) -> Result<Self>
    where
        K: Resource + Clone + DeserializeOwned + Debug + Send + 'static,
    {
        let (sender, state) = watch::channel(None::<(ObjectsByName<T>, Instant)>);
        let on_event = move |event| {
            sender.send_modify(|state| {
                let (objects, changed_at) = state.get_or_insert((ObjectsByName::new(), Instant::now()));
                *changed_at = Instant::now();
                match event {
                    WatchEvent::Listed(listed) => *objects = listed.into_iter().collect(),
                    WatchEvent::Applied(object) => objects.extend([object]),
                    WatchEvent::Deleted((name, _)) => _ = objects.remove(&name),
                    WatchEvent::Broken => *state = None,
                }
            })
        };
        let with_name = move |object: K| (object.name_any(), transform(object));
        let watcher = Self {
            state,
            task: RUNTIME.spawn(list_and_watch(
                "objects for a test",
                api,
                WatchFilter::All,
                with_name,
                on_event,
            )),
        };
        watcher.until("a list", |_| true)?;
        Ok(watcher)
    }

    /// Waits until `condition` is true of the objects, and returns the time of the last event before that was
    /// seen.
    pub fn until(&self, what: &str, condition: impl Fn(&ObjectsByName<T>) -> bool) -> Result<Instant> {
        let mut state = self.state.clone();
        let waiting = async {
            let found = state.wait_for(|state| state.as_ref().is_some_and(|(objects, _)| condition(objects)));
            tokio::time::timeout(TIMEOUT, found).await.ok()?.ok()?.as_ref().map(|&(_, changed_at)| changed_at)
        };
        RUNTIME.block_on(waiting).with_context(|| format!("gave up waiting for {what}"))
    }

    pub fn objects(&self) -> ObjectsByName<T>
    where
        T: Clone,
    {
        self.state.borrow().as_ref().map(|(objects, _)| objects.clone()).unwrap_or_default()
    }
}

impl<T> Drop for ObjectWatcher<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
