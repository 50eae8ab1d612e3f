//! Redeems each LogRequest and ExecRequest at most once, and deletes those that are not used in time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Mutex,
    time::{Duration, Instant},
};

use flotilla_crds::{ACCESS_REQUEST_LIFETIME, ExecRequest, LogRequest};
use flotilla_daemon::{
    api, lock,
    watch::{WatchEvent, WatchFilter, list_and_watch},
    work_queue::{Requeue, WorkQueue},
};
use flotilla_proto::{
    Digest,
    grpc::wire::{OpenRequest, RequestKind},
};
use jiff::Timestamp;
use kube::{
    Api, Client, Resource,
    api::{ApiResource, DeleteParams, DynamicObject, Preconditions},
    core::{ObjectMeta, PartialObjectMeta},
};
use tokio::{sync::Notify, time::timeout};
use tonic::Status;
use tracing::warn;

use super::grant::Grant;

/// How long a caller waits for the watch to deliver the request that it has just created.
const WATCH_DELAY: Duration = Duration::from_secs(3);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct RequestId {
    kind: RequestKind,
    namespace: String,
    name: String,
}

#[derive(Clone)]
struct SeenRequest {
    uid: Option<String>,
    /// It is on the hub's own clock, which need not agree with the API server's.
    expires: Instant,
}

pub struct AccessRequests {
    client: Client,
    /// Callers have not authenticated, so only a name that is in here causes an API call.
    seen: Mutex<BTreeMap<RequestId, SeenRequest>>,
    watched_kinds: Mutex<BTreeSet<RequestKind>>,
    seen_changed: Notify,
    expiries: WorkQueue<RequestId>,
}

impl AccessRequests {
    pub fn new(client: Client) -> Self {
        Self {
            client,
            seen: Mutex::default(),
            watched_kinds: Mutex::default(),
            seen_changed: Notify::new(),
            expiries: WorkQueue::new(MAX_RETRY_DELAY),
        }
    }

    /// Checks the secret and deletes the request. Of two callers, or two hubs, only one can delete it.
    pub async fn redeem(&self, open: &OpenRequest) -> Result<Grant, Status> {
        let id = RequestId { kind: open.kind(), namespace: open.namespace.clone(), name: open.name.clone() };
        let api = self
            .api(&id)
            .ok_or_else(|| Status::unimplemented("the hub does not know this kind of request; upgrade it"))?;
        let gone = || {
            Status::not_found(
                "the request has been used, has expired or never existed; each is good once, for a minute",
            )
        };
        let failed = |error| {
            Status::unavailable(format!("the hub cannot use the request: {}", api::error_message(&error)))
        };

        let Ok(seen) = timeout(WATCH_DELAY, self.wait_until_seen(&id)).await else {
            let is_watching = lock(&self.watched_kinds).contains(&id.kind);
            let not_watching =
                "the hub cannot watch its requests; if that lasts, upgrade its chart and its CRDs";
            return Err(if is_watching { gone() } else { Status::unavailable(not_watching) });
        };
        let request = api::call(api.get_opt(&id.name)).await.map_err(failed)?;
        let is_usable = |request: &DynamicObject| {
            request.metadata.uid == seen.uid
                && request.metadata.deletion_timestamp.is_none()
                && Instant::now() < seen.expires
        };
        let DynamicObject { metadata, mut data, .. } = request.filter(is_usable).ok_or_else(gone)?;
        let grant = match id.kind {
            RequestKind::Exec => serde_json::from_value(data["spec"].take()).map(Grant::Exec),
            _ => serde_json::from_value(data["spec"].take()).map(Grant::Logs),
        };
        // The error is left out, because it could quote the spec to a caller who may not read it.
        let grant = grant
            .map_err(|_| Status::invalid_argument("the hub cannot read the request; upgrade the hub"))?;
        if grant.secret_hash() != Digest::of(&open.secret) {
            return Err(Status::permission_denied("the secret does not match the request"));
        }

        let unchanged = Preconditions { uid: metadata.uid, resource_version: metadata.resource_version };
        match api::call(api.delete(&id.name, &DeleteParams::default().preconditions(unchanged))).await {
            Ok(_) => Ok(grant),
            Err(error) if matches!(api::status_code(&error), Some(404 | 409)) => Err(gone()),
            Err(error) => Err(failed(error)),
        }
    }

    async fn wait_until_seen(&self, id: &RequestId) -> SeenRequest {
        loop {
            let changed = self.seen_changed.notified();
            if let Some(seen) = lock(&self.seen).get(id) {
                return seen.clone();
            }
            changed.await;
        }
    }

    fn api(&self, id: &RequestId) -> Option<Api<DynamicObject>> {
        let resource = match id.kind {
            RequestKind::Log => ApiResource::erase::<LogRequest>(&()),
            RequestKind::Exec => ApiResource::erase::<ExecRequest>(&()),
            RequestKind::Unspecified => return None,
        };
        Some(Api::namespaced_with(self.client.clone(), &id.namespace, &resource))
    }

    /// Never returns. Nothing else in the hub waits for these watches, so it still works where their CRDs are missing.
    pub async fn watch_and_clean_up(&self) {
        tokio::join!(
            self.watch::<LogRequest>(RequestKind::Log, "LogRequests"),
            self.watch::<ExecRequest>(RequestKind::Exec, "ExecRequests"),
            self.expiries.run(4, |id| self.delete_if_expired(id)),
        );
    }

    async fn watch<K>(&self, kind: RequestKind, name: &str)
    where
        K: Resource<DynamicType = ()> + Clone + std::fmt::Debug + Send + 'static,
    {
        let identify = |request: PartialObjectMeta<K>| {
            let ObjectMeta { namespace, name, uid, creation_timestamp, .. } = request.metadata;
            let id =
                RequestId { kind, namespace: namespace.unwrap_or_default(), name: name.unwrap_or_default() };
            (id, uid, creation_timestamp.map(|time| time.0).unwrap_or_default())
        };
        let on_event = |event: WatchEvent<(RequestId, Option<String>, Timestamp)>| match event {
            WatchEvent::Listed(requests) => {
                let listed: BTreeSet<_> = requests.iter().map(|(id, ..)| id).collect();
                lock(&self.seen).retain(|id, _| id.kind != kind || listed.contains(id));
                lock(&self.watched_kinds).insert(kind);
                for (id, uid, created) in requests {
                    self.note(
                        id,
                        uid,
                        Timestamp::now().duration_since(created).try_into().unwrap_or_default(),
                    );
                }
            }
            WatchEvent::Applied((id, uid, _)) => self.note(id, uid, Duration::ZERO),
            WatchEvent::Deleted((id, ..)) => _ = lock(&self.seen).remove(&id),
            WatchEvent::Broken => _ = lock(&self.watched_kinds).remove(&kind),
        };
        list_and_watch(name, Api::all(self.client.clone()), WatchFilter::All, identify, on_event).await;
    }

    /// Starts a request's minute, unless it has been seen before.
    fn note(&self, id: RequestId, uid: Option<String>, age: Duration) {
        let mut seen = lock(&self.seen);
        if seen.get(&id).is_none_or(|known| known.uid != uid) {
            let time_left = ACCESS_REQUEST_LIFETIME.saturating_sub(age);
            seen.insert(id.clone(), SeenRequest { uid, expires: Instant::now() + time_left });
            self.expiries.add_after(id, time_left);
            self.seen_changed.notify_waiters();
        }
    }

    async fn delete_if_expired(&self, id: RequestId) -> Requeue {
        let seen = lock(&self.seen).get(&id).cloned();
        let Some((SeenRequest { uid, expires }, api)) = seen.zip(self.api(&id)) else { return Requeue::No };
        if let Some(time_left) = expires.checked_duration_since(Instant::now()) {
            return Requeue::After(time_left);
        }
        let same_object =
            DeleteParams::default().preconditions(Preconditions { uid, resource_version: None });
        match api::call(api.delete(&id.name, &same_object)).await {
            Err(error) if !matches!(api::status_code(&error), Some(404 | 409)) => {
                let RequestId { namespace, name, .. } = id;
                warn!(
                    namespace,
                    name,
                    error = api::error_message(&error),
                    "cannot delete an expired request; trying again"
                );
                Requeue::WithBackoff
            }
            _ => Requeue::No,
        }
    }
}
