//! Reads an app's revisions, which the hub stores as ControllerRevisions.

use anyhow::Result;
use flotilla_crds::{Stored, WebApp};
use flotilla_planner::StoredRevision;
use flotilla_proto::AppId;
use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::{Api, api::ListParams};

use super::api_client::ApiClient;
use crate::app::WebAppExt;

impl ApiClient {
    /// Lists every revision that is labelled with the app's name, including those of an earlier app of that name.
    pub async fn list_revisions(&self, id: &AppId) -> Result<Vec<StoredRevision>> {
        let api = Api::<ControllerRevision>::namespaced(self.kube(), &id.namespace);
        let params = ListParams::default().labels(&StoredRevision::selector(Some(&id.name)));
        let objects = self.call("list the app's revisions", api.list(&params)).await?;
        Ok(objects.into_iter().filter_map(StoredRevision::read).map(|(_, revision)| revision).collect())
    }

    /// Lists the revisions that belong to this very app and that this release can read, oldest first.
    pub async fn revision_history(&self, app: &Stored<WebApp>) -> Result<Vec<StoredRevision>> {
        let mut revisions = self.list_revisions(&app.id()).await?;
        revisions.retain(|stored| stored.belongs_to(app) && stored.revision().is_some());
        revisions.sort_by_key(|stored| stored.number);
        Ok(revisions)
    }
}
