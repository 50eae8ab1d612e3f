//! The leader's watches on its API server.

use std::{convert::identity, time::Duration};

use flotilla_crds::{DnsEndpoint, blocks::StringMap};
use flotilla_daemon::{
    api,
    watch::{WatchEvent, WatchFilter, list_and_watch, watch_once},
};
use flotilla_planner::{DeliverableSecret, KeptSecret, StoredRevision, Tombstone};
use flotilla_proto::{AppId, label};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Api, ResourceExt, api::ListParams, core::PartialObjectMeta};

use super::{kept_secrets::read_kept_secret, policy_watch::watch_policies, secrets::ObservedSecret};
use crate::{
    context::NOT_SYNCED,
    leader::Leader,
    state::{DnsWatch, LeaderState, Now, StoredTombstone},
};

const RELIST_DELAY: Duration = Duration::from_secs(5);

/// Keeps the leader's caches current. Never returns.
pub async fn watch_api_server(leader: &Leader) {
    let client = || leader.hub.client.clone();
    let revisions = WatchFilter::Labelled(StoredRevision::selector(None));
    let tombstones = WatchFilter::Labelled(Tombstone::selector());
    let hub_config_maps = Api::namespaced(client(), &leader.hub.options.namespace);
    let kept = WatchFilter::Labelled(KeptSecret::selector());
    let hub_secrets = Api::namespaced(client(), &leader.hub.options.namespace);

    let on_app = |event| update_cache(leader, |state| state.observe_apps(event));
    let on_revision = |event| update_cache(leader, |state| state.observe_revisions(event));
    let on_tombstone = |event| update_cache(leader, |state| state.observe_tombstones(event));
    let on_kept = |event| update_cache(leader, |state| state.observe_kept_secrets(event));
    let on_member = |event| update_cache(leader, |state| state.observe_members(event, Now::read()));
    let on_policy = |event| update_cache(leader, |state| state.observe_policies(event));
    let on_namespace = |event| update_cache(leader, |state| state.observe_namespaces(event));
    tokio::join!(
        list_and_watch("namespaces", Api::all(client()), WatchFilter::All, namespace_labels, on_namespace),
        watch_deliverable_secrets(leader),
        watch_dns_endpoints(leader),
        // This runs even while delivery is off, so that the values which were kept earlier still get deleted.
        list_and_watch("kept Secrets", hub_secrets, kept, read_kept_secret, on_kept),
        list_and_watch("WebApps", Api::all(client()), WatchFilter::All, identity, on_app),
        list_and_watch("revisions", Api::all(client()), revisions, StoredRevision::read, on_revision),
        list_and_watch("tombstones", hub_config_maps, tombstones, StoredTombstone::read, on_tombstone),
        list_and_watch("MemberClusters", Api::all(client()), WatchFilter::All, identity, on_member),
        watch_policies("FleetPolicies", &leader.hub.client, on_policy),
    );
}

/// Updates a cache, and then the hub's readiness, which depends on all of them being synced.
fn update_cache(leader: &Leader, update: impl FnOnce(&mut LeaderState)) {
    leader.with_state(|state| {
        update(state);
        leader.hub.readiness.set(if state.is_synced() { Ok(()) } else { Err(NOT_SYNCED) });
    });
}

/// Reduces a namespace to its name and its labels.
pub fn namespace_labels(namespace: PartialObjectMeta<Namespace>) -> (String, StringMap) {
    (namespace.name_any(), namespace.metadata.labels.unwrap_or_default())
}

async fn watch_deliverable_secrets(leader: &Leader) {
    let on_secret = |event| update_cache(leader, |state| state.observe_deliverable_secrets(event));
    if !leader.hub.options.deliver_secrets {
        return on_secret(WatchEvent::Listed(Vec::new()));
    }
    let hash_secret = |secret: Secret| {
        let (namespace, name) = (secret.namespace().unwrap_or_default(), secret.name_any());
        let (kind, data) = (secret.type_, secret.data.unwrap_or_default());
        // The namespace and name are hashed too, so that one tenant cannot test a guess at another's values.
        let content = serde_json::json!([namespace, name, kind, data]).to_string();
        let hash = leader.authority.keyed_hash(content.as_bytes());
        ObservedSecret { namespace, name, secret: DeliverableSecret { kind, data, hash } }
    };
    let secrets = Api::all(leader.hub.client.clone());
    let filter = WatchFilter::Labelled(deliverable_selector());
    list_and_watch("Secrets to deliver", secrets, filter, hash_secret, on_secret).await;
}

/// This is no `list_and_watch`, because an app's status says why the watch fails.
async fn watch_dns_endpoints(leader: &Leader) {
    let filter = WatchFilter::Labelled(DnsEndpoint::selector());
    let mut on_event = |event| leader.with_state(|state| state.observe_dns_endpoints(event));
    while !leader.hub.dns_domains.is_empty() {
        let error = watch_once(Api::all(leader.hub.client.clone()), &filter, &identity, &mut on_event).await;
        let (watch, delay) = match api::status_code(&error) {
            // The watch had fallen too far behind, which is routine.
            Some(410) => (DnsWatch::Loading, Duration::ZERO),
            Some(404) => (DnsWatch::CrdMissing, RELIST_DELAY),
            _ => (DnsWatch::Failing(api::error_message(&error)), RELIST_DELAY),
        };
        leader.with_state(|state| state.set_dns_watch(watch));
        tokio::time::sleep(delay).await;
    }
}

fn deliverable_selector() -> String {
    format!("{}=true", label::DELIVER)
}

/// Returns false if the app's new spec names a deliverable Secret that exists but has not reached the cache yet.
///
/// Secrets and WebApps come by separate watches, so a Secret that was created just before its app may arrive after it.
pub async fn is_secret_cache_current_for(leader: &Leader, id: &AppId) -> kube::Result<bool> {
    // This loops because the spec may change again during the list.
    while leader.hub.options.deliver_secrets
        && let Some(uncached) = leader.with_state(|state| state.uncached_secrets(id))
    {
        let secrets = Api::<Secret>::namespaced(leader.hub.client.clone(), &id.namespace);
        let params = ListParams::default().labels(&deliverable_selector());
        let deliverable = api::call(secrets.list_metadata(&params)).await?;
        if deliverable.iter().any(|secret| uncached.names.contains(&secret.name_any())) {
            return Ok(false);
        }
        leader.with_state(|state| state.record_secrets_absent(id, uncached));
    }
    Ok(true)
}
