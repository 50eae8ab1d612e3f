//! Publishes each MemberCluster as a ClusterProfile, the inventory entry of Kubernetes' SIG Multicluster.
//!
//! It has watches and a queue of its own, so a missing CRD or a refused write holds up no app.

mod profile;

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use flotilla_crds::{MemberCluster, Stored};
use flotilla_daemon::{
    api, lock,
    watch::{WatchEvent, WatchFilter, list_and_watch},
    work_queue::{Requeue, WorkQueue},
};
use jiff::Timestamp;
use kube::{
    Api, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams,
        Preconditions,
    },
};
use tracing::warn;

use self::profile::{MemberSummary, ProfileWrite, next_write};
use crate::context::HubContext;

const CONCURRENT_WRITES: usize = 2;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);

/// The objects of one kind by name. It is `None` while their watch is not synced.
type Cache<T> = Mutex<Option<BTreeMap<String, T>>>;

/// Returns at once unless the hub has `--cluster-profile-namespace`, and otherwise never.
pub async fn publish(hub: &HubContext) {
    let Some(namespace) = &hub.cluster_profile_namespace else { return };
    let kind =
        ApiResource::from_gvk(&GroupVersionKind::gvk("multicluster.x-k8s.io", "v1alpha1", "ClusterProfile"));
    let api = Api::namespaced_with(hub.client.clone(), namespace, &kind);
    let (members, profiles) = (Cache::default(), Cache::default());
    let queue = WorkQueue::new(MAX_RETRY_DELAY);

    let reconcile = async |name: String| {
        let write = match (&*lock(&members), &*lock(&profiles)) {
            (Some(members), Some(profiles)) => {
                next_write(members.get(&name), profiles.get(&name), Timestamp::now())
            }
            _ => None,
        };
        let Some(write) = write else { return Requeue::No };
        match api::call(make_write(&api, &kind, &name, write)).await {
            // The watch brings the changed profile, and with it the next write.
            Ok(()) => Requeue::No,
            Err(error) => {
                if api::status_code(&error) != Some(409) {
                    warn!(
                        cluster = name,
                        error = api::error_message(&error),
                        "cannot publish a ClusterProfile; trying again"
                    );
                }
                Requeue::WithBackoff
            }
        }
    };
    let summarise = |member: Stored<MemberCluster>| (member.name_any(), MemberSummary::of(&member));
    let with_name = |profile: DynamicObject| (profile.name_any(), profile);
    tokio::join!(
        list_and_watch(
            "MemberClusters",
            Api::all(hub.client.clone()),
            WatchFilter::All,
            summarise,
            |event| {
                observe(event, &members, &profiles, &queue);
            }
        ),
        list_and_watch(
            "ClusterProfiles, whose CRD must be installed",
            api.clone(),
            WatchFilter::All,
            with_name,
            |event| {
                observe(event, &profiles, &members, &queue);
            }
        ),
        queue.run(CONCURRENT_WRITES, reconcile),
    );
}

/// Updates a cache, and queues the names that the event concerns. A list concerns those of the other cache too.
fn observe<T, U>(
    event: WatchEvent<(String, T)>,
    cache: &Cache<T>,
    other: &Cache<U>,
    queue: &WorkQueue<String>,
) {
    match event {
        WatchEvent::Broken => *lock(cache) = None,
        WatchEvent::Listed(objects) => {
            objects.iter().for_each(|(name, _)| queue.add(name.clone()));
            lock(other).iter().flatten().for_each(|(name, _)| queue.add(name.clone()));
            *lock(cache) = Some(objects.into_iter().collect());
        }
        WatchEvent::Applied((name, object)) => {
            lock(cache).get_or_insert_default().insert(name.clone(), object);
            queue.add(name);
        }
        WatchEvent::Deleted((name, _)) => {
            lock(cache).get_or_insert_default().remove(&name);
            queue.add(name);
        }
    }
}

async fn make_write(
    api: &Api<DynamicObject>,
    kind: &ApiResource,
    name: &str,
    write: ProfileWrite,
) -> kube::Result<()> {
    let params = PatchParams::default();
    match write {
        ProfileWrite::Create { labels, spec } => {
            let mut profile = DynamicObject::new(name, kind).data(serde_json::json!({"spec": spec}));
            *profile.labels_mut() = labels;
            api.create(&PostParams::default(), &profile).await.map(drop)
        }
        ProfileWrite::PatchLabels(patch) => api.patch(name, &params, &Patch::Merge(patch)).await.map(drop),
        ProfileWrite::PatchStatus(patch) => {
            api.patch_status(name, &params, &Patch::Merge(patch)).await.map(drop)
        }
        ProfileWrite::Delete { uid } => {
            let preconditions = Some(Preconditions { uid, resource_version: None });
            api::ignore_not_found(
                api.delete(name, &DeleteParams { preconditions, ..DeleteParams::default() }).await,
            )
            .map(drop)
        }
    }
}
