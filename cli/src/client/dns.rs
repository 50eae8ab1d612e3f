//! Reads the hub's DNS domains, and the DNSEndpoints that it has written.

use anyhow::Result;
use flotilla_crds::DnsEndpoint;
use kube::{Api, api::ListParams};

use super::api_client::ApiClient;

impl ApiClient {
    /// Returns the hub's `--dns-domains`. It fails at once if no hub has published its profile.
    pub async fn dns_domains(&self) -> Result<Vec<String>> {
        Ok(self.find_hub_now().await?.profile.dns_domains)
    }

    /// Lists the hub's DNSEndpoints in all namespaces. Returns `None` if their CRD is not installed.
    pub async fn list_dns_endpoints(&self) -> Result<Option<Vec<DnsEndpoint>>> {
        let params = ListParams::default().labels(&DnsEndpoint::selector());
        let list = async {
            match Api::<DnsEndpoint>::all(self.kube()).list(&params).await {
                Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
                response => response.map(|list| Some(list.items)),
            }
        };
        self.call("list the DNSEndpoints", list).await
    }
}
