//! Reads and edits MemberClusters.

use anyhow::Result;
use flotilla_crds::{MemberCluster, Scheduling, Stored};
use flotilla_proto::ClusterName;
use kube::{
    Api,
    api::{ListParams, Patch},
};
use serde_json::{Value, json};

use super::api_client::{ApiClient, patch_params};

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

    pub async fn set_scheduling(
        &self,
        name: &ClusterName,
        scheduling: Scheduling,
    ) -> Result<Stored<MemberCluster>> {
        self.patch_cluster("change", name.as_str(), json!({"spec": {"scheduling": scheduling}})).await
    }
}
