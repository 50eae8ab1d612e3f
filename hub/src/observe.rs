//! Feeds the world from the hub's API server.

use std::convert::identity;

use flotilla_crds::blocks::StringMap;
use flotilla_daemon::{
    api,
    watch::{Change, Only, follow},
};
use flotilla_planner::{Deliverable, StoredRevision, Tombstone};
use flotilla_proto::{AppId, label};
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::{Api, ResourceExt, api::ListParams, core::PartialObjectMeta};

use crate::{
    leader::Leader,
    world::{Now, StoredTombstone, World},
};

pub async fn observe(leader: &Leader) {
    let client = || leader.hub.client.clone();
    let revisions = Only::Labelled(StoredRevision::selector(None));
    let tombstones = Only::Labelled(Tombstone::selector());
    let own_config_maps = Api::namespaced(client(), &leader.hub.options.namespace);

    let take_app = |change| take(leader, |world| world.observe_apps(change));
    let take_revision = |change| take(leader, |world| world.observe_revisions(change));
    let take_tombstone = |change| take(leader, |world| world.observe_tombstones(change));
    let take_member = |change| take(leader, |world| world.observe_members(change, Now::read()));
    let take_namespace = |change| take(leader, |world| world.observe_namespaces(change));
    tokio::join!(
        follow("namespaces", Api::all(client()), Only::All, read_namespace, take_namespace),
        observe_secrets(leader),
        follow("WebApps", Api::all(client()), Only::All, identity, take_app),
        follow("revisions", Api::all(client()), revisions, StoredRevision::read, take_revision),
        follow("tombstones", own_config_maps, tombstones, StoredTombstone::read, take_tombstone),
        follow("MemberClusters", Api::all(client()), Only::All, identity, take_member),
    );
}

async fn observe_secrets(leader: &Leader) {
    let take_secret = |change| take(leader, |world| world.observe_secrets(change));
    if !leader.hub.options.deliver_secrets {
        return take_secret(Change::Listed(Vec::new()));
    }
    let read = |secret: Secret| {
        let (namespace, name) = (secret.namespace().unwrap_or_default(), secret.name_any());
        let (kind, data) = (secret.type_, secret.data.unwrap_or_default());
        // The namespace and name are in it, so that one tenant cannot test a guess at another's values.
        let hash = leader
            .authority
            .keyed_hash(serde_json::json!([namespace, name, kind, data]).to_string().as_bytes());
        (namespace, name, Deliverable { kind, data, hash })
    };
    follow(
        "Secrets to deliver",
        Api::all(leader.hub.client.clone()),
        Only::Labelled(to_deliver()),
        read,
        take_secret,
    )
    .await;
}

fn to_deliver() -> String {
    format!("{}=true", label::DELIVER)
}

/// False while the cache has yet to hear of a Secret that the app's new spec names, and that is on offer.
pub async fn has_seen_secrets_of(leader: &Leader, id: &AppId) -> kube::Result<bool> {
    while leader.hub.options.deliver_secrets
        && let Some((app, unseen)) = leader.world(|world| world.unseen_secrets(id))
    {
        let secrets = Api::<Secret>::namespaced(leader.hub.client.clone(), &id.namespace);
        let on_offer = api::call(secrets.list_metadata(&ListParams::default().labels(&to_deliver()))).await?;
        if on_offer.iter().any(|secret| unseen.contains(&secret.name_any())) {
            return Ok(false);
        }
        leader.world(|world| world.note_secrets_checked(id, &app));
    }
    Ok(true)
}

fn take(leader: &Leader, change: impl FnOnce(&mut World)) {
    leader.world(|world| {
        change(world);
        leader.hub.readiness.set(world.is_whole().then_some(()).ok_or("the hub's caches are not whole"));
    });
}

pub fn read_namespace(namespace: PartialObjectMeta<Namespace>) -> (String, StringMap) {
    (namespace.name_any(), namespace.metadata.labels.unwrap_or_default())
}
