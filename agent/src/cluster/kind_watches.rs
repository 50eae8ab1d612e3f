//! Watches the kinds beyond the base ones, each for as long as some app uses it.

use std::{
    collections::BTreeMap,
    sync::Mutex,
    time::{Duration, Instant},
};

use flotilla_daemon::{
    backoff::Backoff,
    lock,
    watch::{WatchFilter, watch_once},
};
use flotilla_proto::{AgentReason, Cause, label};
use futures::{
    StreamExt,
    future::{AbortHandle, abortable},
    stream::FuturesUnordered,
};
use kube::{Api, api::DynamicObject};
use tracing::warn;

use super::discovery::discover;
use crate::{
    agent::Agent,
    apply::kind_failure,
    children::not_allowed,
    kinds::ChildKind,
    state::{AgentState, KindStatus},
};

const MIN_RETRY_DELAY: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(20);
/// A watch that lasted this long was healthy, so it is listed again at once.
const HEALTHY_AFTER: Duration = Duration::from_secs(30);

/// Starts and stops watches as the records change, for ever.
pub async fn watch_used_kinds(agent: &Agent) {
    let versions = Mutex::new(BTreeMap::new());
    let mut handles = BTreeMap::<ChildKind, AbortHandle>::new();
    let mut watches = FuturesUnordered::new();
    loop {
        // The watches are polled by this task, so none can deliver an event between these two steps.
        let used = agent.with_state(AgentState::kinds_to_watch);
        for (kind, handle) in handles.extract_if(.., |kind, _| !used.contains_key(kind)) {
            handle.abort();
            lock(&agent.discovered_kinds).remove(&kind);
        }
        for &kind in used.keys() {
            handles.entry(kind).or_insert_with(|| {
                let (watch, handle) = abortable(watch_kind(agent, kind, &versions));
                watches.push(watch);
                handle
            });
        }
        *lock(&versions) = used;
        tokio::select! {
            () = agent.used_kinds_changed.notified() => {}
            Some(_) = watches.next() => {}
        }
    }
}

/// Each try uses the version that an app now wants, so an app can get away from one that cannot be listed.
async fn watch_kind(agent: &Agent, kind: ChildKind, versions: &Mutex<BTreeMap<ChildKind, String>>) {
    let set_status = |status| agent.with_state(|state| state.set_kind_status(kind, status));
    if !agent.supports(kind) {
        return set_status(KindStatus::Unusable(not_allowed(kind)));
    }
    let mut backoff = Backoff::new(MIN_RETRY_DELAY, MAX_RETRY_DELAY);
    let mut last_cause = None;
    loop {
        let Some(version) = lock(versions).get(&kind).cloned() else { return };
        let (status, synced_for) = discover_and_watch(agent, kind, &version).await;
        if synced_for > HEALTHY_AFTER {
            backoff.reset();
            last_cause = None;
            set_status(KindStatus::Relisting);
            continue;
        }
        let cause = status.cause(kind);
        if let Some(cause) = cause.as_ref().filter(|_| cause != last_cause) {
            warn!(error = cause.message, "cannot watch {}; trying again", kind.group_kind());
        }
        last_cause = cause;
        set_status(status);
        backoff.sleep().await;
    }
}

/// Returns why the kind is not watched any more, and for how long it was.
async fn discover_and_watch(agent: &Agent, kind: ChildKind, version: &str) -> (KindStatus, Duration) {
    let resource = match discover(&agent.client, kind, version).await {
        Ok(Some(found)) if found.is_namespaced => found.resource,
        Ok(Some(_)) => {
            let message = format!(
                "{} is cluster-scoped, and an app owns only objects in its namespace; apply it to the members yourself",
                kind.group_kind()
            );
            return (KindStatus::Unusable(Cause::new(AgentReason::KindNotAllowed, message)), Duration::ZERO);
        }
        Ok(None) => return (KindStatus::Missing, Duration::ZERO),
        Err(error) => return (KindStatus::Unusable(kind_failure(kind, &error)), Duration::ZERO),
    };
    let objects = Api::<DynamicObject>::all_with(agent.client.clone(), &resource);
    lock(&agent.discovered_kinds).insert(kind, resource);

    let filter = WatchFilter::Labelled(format!("{},{}={}", label::APP, label::FLEET, agent.fleet));
    let summarize = |object| agent.with_state(|state| state.summarize(kind, &object, agent.fleet));
    let mut listed_at = None;
    let error = watch_once(objects, &filter, &summarize, &mut |event| {
        listed_at.get_or_insert_with(Instant::now);
        agent.with_state(|state| state.observe_children(kind, event));
    })
    .await;
    (KindStatus::Unusable(kind_failure(kind, &error)), listed_at.map_or(Duration::ZERO, |at| at.elapsed()))
}
