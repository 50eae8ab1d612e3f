//! Reads FleetPolicies.

use anyhow::Result;
use flotilla_crds::{FleetPolicy, Stored};
use kube::{Api, Resource, api::ListParams};

use super::api_client::ApiClient;

impl ApiClient {
    pub fn policies_api(&self) -> Api<Stored<FleetPolicy>> {
        Api::all(self.kube())
    }

    /// Returns `None` if the user may not list them. A hub that lacks their CRD has none.
    pub async fn list_policies(&self) -> Result<Option<Vec<Stored<FleetPolicy>>>> {
        let list = async {
            match self.policies_api().list(&ListParams::default()).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(Some(Vec::new())),
                // The API server checks the right first, so it says Forbidden even if there is no such resource.
                Err(kube::Error::Api(status)) if status.code == 403 => {
                    let served = self.kube().list_api_group_resources(&FleetPolicy::api_version(&())).await?;
                    let is_served = served.resources.iter().any(|resource| resource.kind == "FleetPolicy");
                    Ok((!is_served).then(Vec::new))
                }
                response => response.map(|list| Some(list.items)),
            }
        };
        self.call("list the FleetPolicies", list).await
    }
}
