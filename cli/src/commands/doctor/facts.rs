//! Reads everything that the checks on the hub and its clusters look at.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use flotilla_crds::{
    ExecRequest, FleetPolicy, LogRequest, MemberCluster, MemberClusterStatus, Stored, VERSION_ANNOTATION,
    hub::Profile,
};
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{Api, CustomResourceExt, ResourceExt};

use crate::client::ApiClient;

pub struct FleetFacts {
    pub cli_version: &'static str,
    pub crds: Vec<CrdFacts>,
    pub lease: Option<Lease>,
    /// The hub's profile, or why it cannot be read. It is `None` if no hub has ever been the leader.
    pub profile: Option<Result<Profile, String>>,
    pub members: Vec<Stored<MemberCluster>>,
    pub now: Timestamp,
}

pub struct CrdFacts {
    pub name: String,
    /// The release of Flotilla that the CRD comes from. It is `None` if the CRD is missing or is being deleted.
    pub version: Option<String>,
}

impl CrdFacts {
    /// Returns what cannot work without it, if apps are delivered all the same.
    pub fn optional_for(&self) -> Option<&'static str> {
        if self.name == FleetPolicy::crd_name() {
            return Some("policies");
        }
        let is_for_access = [LogRequest::crd_name(), ExecRequest::crd_name()].contains(&self.name.as_str());
        is_for_access.then_some("`flotilla logs` or `flotilla exec`")
    }
}

impl FleetFacts {
    pub async fn read(client: &ApiClient) -> Result<Self> {
        let crds = read_crds(client).await?;
        let has_main_crds = crds.iter().all(|crd| crd.version.is_some() || crd.optional_for().is_some());
        let members = if has_main_crds { client.list_clusters().await? } else { Vec::new() };
        let lease = client.hub_lease().await?;
        // The time is taken before the wait for the profile, so that the Lease does not look older than it is.
        let now = Timestamp::now();
        let profile = match lease {
            Some(_) => {
                Some(client.find_hub().await.map(|hub| hub.profile).map_err(|error| format!("{error:#}")))
            }
            None => None,
        };
        Ok(Self { cli_version: env!("CARGO_PKG_VERSION"), crds, lease, profile, members, now })
    }

    pub fn lease_spec(&self) -> Option<&LeaseSpec> {
        self.lease.as_ref()?.spec.as_ref()
    }

    /// Returns the name and status of each member whose status is readable.
    pub fn member_statuses(&self) -> impl Iterator<Item = (String, &MemberClusterStatus)> {
        self.members.iter().filter_map(|member| Some((member.name_any(), member.status.as_ref().ok()?)))
    }

    /// Groups the members' names by a key, and leaves out the members that have none.
    pub fn group_members<K: Ord>(
        &self,
        key_of: impl Fn(&Stored<MemberCluster>) -> Option<K>,
    ) -> BTreeMap<K, BTreeSet<String>> {
        let mut groups = BTreeMap::<K, BTreeSet<String>>::new();
        for member in &self.members {
            if let Some(key) = key_of(member) {
                groups.entry(key).or_default().insert(member.name_any());
            }
        }
        groups
    }
}

async fn read_crds(client: &ApiClient) -> Result<Vec<CrdFacts>> {
    let api = Api::<CustomResourceDefinition>::all(client.kube());
    let mut crds = Vec::new();
    for name in flotilla_crds::all_definitions().iter().map(ResourceExt::name_any) {
        let installed = client.call("read the CRDs", api.get_metadata_opt(&name)).await?;
        let version = installed
            .filter(|crd| crd.metadata.deletion_timestamp.is_none())
            .map(|crd| crd.annotations().get(VERSION_ANNOTATION).cloned().unwrap_or_default());
        crds.push(CrdFacts { name, version });
    }
    Ok(crds)
}
