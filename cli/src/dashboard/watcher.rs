//! Keeps the dashboard's data current, by watching WebApps and MemberClusters and by checking on the hub.

use std::{convert::Infallible, time::Duration};

use anyhow::Result;
use flotilla_crds::{MemberCluster, Stored, WebApp};
use futures::future::OptionFuture;
use jiff::Timestamp;
use kube::api::ListParams;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::data::DashboardData;
use crate::client::{ApiClient, WatchCache};

/// How long the API server has to answer before the dashboard says that it does not.
pub const API_TIMEOUT: Duration = Duration::from_secs(4);
const HUB_CHECK_INTERVAL: Duration = Duration::from_secs(4);

pub struct DashboardWatcher {
    apps: WatchCache<Stored<WebApp>>,
    /// `None` for a user who may not list MemberClusters.
    members: Option<WatchCache<Stored<MemberCluster>>>,
    data: watch::Sender<DashboardData>,
}

impl DashboardWatcher {
    /// Starts the watches, and returns once their first lists have arrived. It watches the apps of all namespaces,
    /// unless `only_one_namespace` is set or the user may not list them all.
    pub async fn start(client: &ApiClient, only_one_namespace: bool) -> Result<Self> {
        let one_item = ListParams::default().limit(1);
        let shows_all_namespaces = !only_one_namespace
            && client.is_allowed("list the WebApps", client.all_apps_api().list_metadata(&one_item)).await?;
        let apps_api = if shows_all_namespaces { client.all_apps_api() } else { client.apps_api() };
        client
            .call("list the WebApps (-n names another namespace)", apps_api.list_metadata(&one_item))
            .await?;
        let may_list_members =
            client.is_allowed("list the clusters", client.clusters_api().list_metadata(&one_item)).await?;

        let namespace = (!shows_all_namespaces).then(|| client.namespace().to_owned());
        let mut watcher = Self {
            apps: WatchCache::new(apps_api, ListParams::default()),
            members: may_list_members.then(|| WatchCache::new(client.clusters_api(), ListParams::default())),
            data: watch::Sender::new(DashboardData {
                namespace,
                hub: client.hub_liveness().await,
                ..DashboardData::default()
            }),
        };
        watcher.apps.wait_for_fresh_data().await;
        if let Some(members) = &mut watcher.members {
            members.wait_for_fresh_data().await;
        }
        watcher.publish();
        Ok(watcher)
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<DashboardData> {
        self.data.subscribe()
    }

    /// Keeps the data current for as long as it is polled.
    pub(super) async fn run(mut self, client: &ApiClient) -> Infallible {
        let data = self.data.clone();
        tokio::select! {
            never = self.publish_changes() => never,
            never = check_hub_periodically(client, &data) => never,
        }
    }

    async fn publish_changes(&mut self) -> Infallible {
        loop {
            let members_changed = OptionFuture::from(self.members.as_mut().map(WatchCache::wait_for_change));
            tokio::select! {
                () = self.apps.wait_for_change() => {}
                Some(()) = members_changed => {}
            }
            self.publish();
        }
    }

    fn publish(&self) {
        let is_broken = self.apps.is_broken() || self.members.as_ref().is_some_and(WatchCache::is_broken);
        self.data.send_modify(|data| {
            data.apps = self.apps.iter_shared().collect();
            data.members = self.members.iter().flat_map(WatchCache::iter_shared).collect();
            data.watch_broken_since =
                is_broken.then(|| data.watch_broken_since.unwrap_or_else(Timestamp::now));
        });
    }
}

/// Checks that the API server answers and that a hub is leading. A watch would take minutes to notice that its server
/// has gone silent.
async fn check_hub_periodically(client: &ApiClient, data: &watch::Sender<DashboardData>) -> Infallible {
    let mut last_answer = Timestamp::now();
    loop {
        sleep(HUB_CHECK_INTERVAL).await;
        let check = async {
            client.kube().apiserver_version().await.ok()?;
            Some(client.hub_liveness().await)
        };
        match timeout(API_TIMEOUT, check).await.ok().flatten() {
            Some(liveness) => {
                last_answer = Timestamp::now();
                data.send_modify(|data| (data.hub, data.api_silent_since) = (liveness, None));
            }
            None => data.send_modify(|data| data.api_silent_since = Some(last_answer)),
        }
    }
}
