//! Reads and edits MemberClusters.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use flotilla_crds::{DELETE_ORPHANS, MemberCluster, Orphan, Scheduling, Stored};
use flotilla_proto::{ClusterName, annotation::HOLD_UNTIL};
use kube::{
    Api,
    api::{ListParams, Patch},
};
use serde_json::{Value, json};

use super::{
    api_client::{ApiClient, patch_params},
    watch_cache::WatchCache,
};

const DELETION_TIMEOUT: Duration = Duration::from_secs(60);

impl ApiClient {
    pub fn clusters_api(&self) -> Api<Stored<MemberCluster>> {
        Api::all(self.kube())
    }

    pub async fn list_clusters(&self) -> Result<Vec<Stored<MemberCluster>>> {
        Ok(self.call("list the clusters", self.clusters_api().list(&ListParams::default())).await?.items)
    }

    /// Fails unless all the clusters exist. Call it before changing any, so that a typo leaves no change half done.
    pub async fn ensure_clusters_exist(&self, names: &[ClusterName]) -> Result<()> {
        for name in names {
            self.call(&format!("read {name}"), self.clusters_api().get_metadata(name.as_str())).await?;
        }
        Ok(())
    }

    /// Applies a JSON merge patch. `verb` names the action in the error, as in "cannot approve fra-1".
    pub async fn patch_cluster(&self, verb: &str, name: &str, patch: Value) -> Result<Stored<MemberCluster>> {
        let action = format!("{verb} {name}");
        self.call(&action, self.clusters_api().patch(name, &patch_params(), &Patch::Merge(patch))).await
    }

    /// `drains_all_apps` is the value for `spec.drainAllApps`.
    pub async fn set_scheduling(
        &self,
        name: &ClusterName,
        scheduling: Scheduling,
        drains_all_apps: bool,
    ) -> Result<Stored<MemberCluster>> {
        let spec = json!({"scheduling": scheduling, "drainAllApps": drains_all_apps.then_some(true)});
        self.patch_cluster("change", name.as_str(), json!({"spec": spec})).await
    }

    /// Asks the hub to delete orphans by annotating their MemberCluster, and waits for them to leave its status. The
    /// annotation is removed again even if the wait times out.
    pub async fn delete_orphans(&self, cluster: &str, orphans: &[Orphan]) -> Result<()> {
        if let Some(Orphan { app, .. }) = orphans.iter().find(|orphan| orphan.held_on_member) {
            bail!(
                "{app} is held on {cluster} itself; remove the annotation {HOLD_UNTIL} from its Deployment there"
            );
        }
        let set_annotation = async |ids: Option<String>| {
            self.patch_cluster("change", cluster, json!({"metadata": {"annotations": {DELETE_ORPHANS: ids}}}))
                .await
        };
        let ids: Vec<_> = orphans.iter().map(|orphan| orphan.id.as_str()).collect();
        set_annotation(Some(ids.join(","))).await?;
        let mut cache = WatchCache::for_one(self.clusters_api(), cluster);
        let wait = async {
            cache.wait_for_fresh_data().await;
            while cache.iter().flat_map(orphans_of).any(|remaining| ids.contains(&remaining.id.as_str())) {
                cache.wait_for_fresh_data().await;
            }
        };
        let is_confirmed = tokio::time::timeout(DELETION_TIMEOUT, wait).await.is_ok();
        set_annotation(None).await?;
        ensure!(is_confirmed, "{cluster} has not confirmed the deletion; check it with `flotilla doctor`");
        Ok(())
    }
}

pub fn orphans_of(member: &Stored<MemberCluster>) -> impl Iterator<Item = &Orphan> {
    member.status.iter().flat_map(|status| &status.orphans)
}
