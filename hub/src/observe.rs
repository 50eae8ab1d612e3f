//! Feeds the world from the hub's API server.

use std::time::Instant;

use flotilla_daemon::watch::follow;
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
    let revisions = format!("{},{}=flotilla", label::APP, label::MANAGED_BY);
    let tombstones = format!("{}={}", label::HOLDS, Tombstone::HOLDS);
    let own_config_maps = Api::namespaced(client(), &leader.hub.options.namespace);
    tokio::join!(
        follow("WebApps", Api::all(client()), "", |app| app, |c| take(leader, |w| w.observe_apps(c))),
        follow("revisions", Api::all(client()), &revisions, StoredRevision::read, |c| {
            take(leader, |w| w.observe_revisions(c));
        }),
        follow("tombstones", own_config_maps, &tombstones, read_tombstone, |c| take(leader, |w| w
            .observe_tombstones(c))),
        follow(
            "MemberClusters",
            Api::all(client()),
            "",
            |member| member,
            |c| {
                take(leader, |w| w.observe_members(c, Instant::now()));
            }
        ),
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
