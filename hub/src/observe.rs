//! Feeds the world from the hub's API server.

use std::{convert::identity, time::Instant};

use flotilla_daemon::watch::{Only, follow};
use flotilla_planner::{StoredRevision, Tombstone};
use flotilla_proto::label;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use tracing::warn;

use crate::{
    leader::Leader,
    world::{StoredTombstone, World},
};

pub async fn observe(leader: &Leader) {
    let client = || leader.hub.client.clone();
    let revisions = Only::Labelled(format!("{},{}=flotilla", label::APP, label::MANAGED_BY));
    let tombstones = Only::Labelled(format!("{}={}", label::HOLDS, Tombstone::HOLDS));
    let own_config_maps = Api::namespaced(client(), &leader.hub.options.namespace);

    let take_app = |change| take(leader, |world| world.observe_apps(change));
    let take_revision = |change| take(leader, |world| world.observe_revisions(change));
    let take_tombstone = |change| take(leader, |world| world.observe_tombstones(change));
    let take_member = |change| take(leader, |world| world.observe_members(change, Instant::now()));
    tokio::join!(
        follow("WebApps", Api::all(client()), Only::All, identity, take_app),
        follow("revisions", Api::all(client()), revisions, StoredRevision::read, take_revision),
        follow("tombstones", own_config_maps, tombstones, read_tombstone, take_tombstone),
        follow("MemberClusters", Api::all(client()), Only::All, identity, take_member),
    );
}

fn take(leader: &Leader, change: impl FnOnce(&mut World)) {
    leader.world(|world| {
        change(world);
        leader.hub.readiness.set(world.is_whole().then_some(()).ok_or("the hub's caches are not whole"));
    });
}

pub fn read_tombstone(stored: ConfigMap) -> Option<StoredTombstone> {
    match Tombstone::from_config_map(&stored) {
        Ok(tombstone) => Some(StoredTombstone { version: stored.metadata.resource_version, tombstone }),
        Err(error) => {
            warn!(name = stored.metadata.name, %error, "cannot read a tombstone, so its deletion waits");
            None
        }
    }
}
