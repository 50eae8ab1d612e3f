//! external-dns's DNSEndpoint, as far as Flotilla uses it. Its CRD comes with external-dns.

use flotilla_proto::{AppId, label};
use kube::CustomResource;
use serde::{Deserialize, Serialize};

use crate::{ProviderProperty, PublishedCluster};

/// Says which clusters the records lead to, since their addresses alone do not.
const CLUSTERS_ANNOTATION: &str = "flotilla.dev/clusters";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[kube(
    group = "externaldns.k8s.io",
    version = "v1alpha1",
    kind = "DNSEndpoint",
    root = "DnsEndpoint",
    namespaced,
    status = "DnsEndpointStatus",
    schema = "disabled",
    derive = "PartialEq"
)]
#[serde(default)]
pub struct DnsEndpointSpec {
    pub endpoints: Vec<DnsRecord>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct DnsRecord {
    pub dns_name: String,
    pub record_type: String,
    #[serde(rename = "recordTTL")]
    pub record_ttl: i64,
    pub targets: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub set_identifier: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub provider_specific: Vec<ProviderProperty>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DnsEndpointStatus {
    /// external-dns sets this when it has read the object, which is before it calls the provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl DnsEndpoint {
    /// Returns the label selector for those that the hub has written.
    pub fn selector() -> String {
        format!("{}=flotilla,{}", label::MANAGED_BY, label::APP)
    }

    /// It has no owner, because it must stay whenever the app's copies do, as when the WebApp CRD is deleted.
    pub fn for_app(app: &AppId, endpoints: Vec<DnsRecord>, published: &[PublishedCluster]) -> Self {
        let mut object = Self::new(&app.name, DnsEndpointSpec { endpoints });
        let labels = [(label::APP, &*app.name), (label::MANAGED_BY, "flotilla")];
        object.metadata.namespace = Some(app.namespace.to_string());
        object.metadata.labels = Some(labels.map(|(key, value)| (key.into(), value.into())).into());
        object.metadata.annotations =
            Some([(CLUSTERS_ANNOTATION.into(), serde_json::json!(published).to_string())].into());
        object
    }

    /// Returns the clusters that the hub published when it last wrote the object.
    pub fn published(&self) -> Vec<PublishedCluster> {
        let annotation =
            self.metadata.annotations.as_ref().and_then(|annotations| annotations.get(CLUSTERS_ANNOTATION));
        annotation.and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }
}
