//! Checks that an app may be looked into, and finds its pods among all those of its namespace.
//!
//! No label narrows the search, because an operator's pods need not have any. Lists are read a page at a time, and only
//! what is the app's is kept.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use flotilla_proto::{AppId, Cause, FleetId, grpc::wire, tenancy};
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, ResourceExt, api::ListParams, core::GroupVersionKind, discovery};
use serde::Deserialize;
use tokio::{sync::Semaphore, time::timeout};
use tonic::{Code, Status};

use super::{
    member_api::{MemberApi, call},
    ownership::{Metadata, OwnObjects, OwnerReference, Owners, Ownership},
    pod::Pod,
    selection::PodSelection,
};
use crate::apply::NamespacePolicy;

/// How many queries may read through a namespace at once. Each holds a few pages in memory meanwhile.
pub const MAX_CONCURRENT_SCANS: usize = 4;
const SCAN_TIMEOUT: Duration = Duration::from_secs(60);
/// The most possible owners that one scan reads.
const MAX_OWNERS: usize = 30_000;
/// The most kinds that one scan reads, besides ReplicaSets and Jobs.
const MAX_OWNER_KINDS: usize = 16;
const MAX_FOREIGN_CONTROLLERS: usize = 2000;

/// What queries need from the rest of the agent.
pub trait AccessHost: Send + Sync {
    fn agent_namespace(&self) -> &str;
    fn fleet_id(&self) -> FleetId;
    fn namespace_policy(&self) -> &NamespacePolicy;
    /// Fails unless the agent runs the app.
    fn own_objects(&self, app_id: &AppId) -> Result<OwnObjects, Status>;
}

pub struct AppReader {
    pub app_id: AppId,
    pub api: MemberApi,
    pub host: Arc<dyn AccessHost>,
    pub scans: Arc<Semaphore>,
}

pub struct FoundPods {
    pub selection: PodSelection,
    /// Only the app's objects.
    pub owners: Owners,
    /// The UIDs of controllers whose pods are not the app's.
    pub foreign_controllers: HashSet<String>,
    /// Where a watch of the pods carries on from.
    pub resource_version: String,
}

#[derive(Deserialize)]
struct Object {
    metadata: Metadata,
}

/// Returns the field selector for the pod that a filter names, if it names one.
pub fn pod_selector(filter: &wire::PodFilter) -> Result<Option<String>, Status> {
    match filter.pod.as_str() {
        "" => Ok(None),
        name if tenancy::is_valid_name(name) => Ok(Some(format!("metadata.name={name}"))),
        name => Err(Status::invalid_argument(format!("{name:?} is not the name of a pod"))),
    }
}

impl AppReader {
    /// Runs a read through the namespace when its turn comes. It must not wait for the user, or it would hold up others.
    pub async fn scan<T>(&self, read: impl Future<Output = Result<T, Status>>) -> Result<T, Status> {
        let in_turn = async {
            let _turn = self.scans.acquire().await;
            read.await
        };
        let too_slow =
            |_| Status::unavailable(format!("the member did not list the namespace within {SCAN_TIMEOUT:?}"));
        timeout(SCAN_TIMEOUT, in_turn).await.map_err(too_slow)?
    }

    /// Every answer starts here, so this is also where the app's record and its namespace are checked.
    pub async fn find_pods(&self, filter: &wire::PodFilter) -> Result<FoundPods, Status> {
        self.scan(self.read_pods(filter)).await
    }

    async fn read_pods(&self, filter: &wire::PodFilter) -> Result<FoundPods, Status> {
        let mut owners = Owners::new(self.host.own_objects(&self.app_id)?);
        let params = ListParams { field_selector: pod_selector(filter)?, ..ListParams::default() };
        let mut pages = self.api.list(self.api.pods(), params);
        let ((), replica_sets, jobs, mut page) = tokio::try_join!(
            self.check_namespace(),
            self.list_owners("apps/v1", "replicasets"),
            self.list_owners("batch/v1", "jobs"),
            pages.next::<Pod>(),
        )?;
        replica_sets.into_iter().for_each(|replica_set| owners.add(replica_set));
        jobs.into_iter().for_each(|job| owners.add_job(job, &self.app_id, self.host.fleet_id()));

        let resource_version = page.as_ref().and_then(|page| page.metadata.resource_version.clone());
        let mut selection = PodSelection::new(filter.clone());
        let (mut foreign_controllers, mut kinds_read) = (HashSet::new(), BTreeSet::new());
        while let Some(pods) = page.map(|page| page.into_items()) {
            if owners.own.has_custom_objects {
                self.read_other_owners(&pods, &mut owners, &mut kinds_read).await?;
            }
            for controller in pods.iter().filter_map(|pod| pod.metadata.controller()) {
                let is_foreign = match owners.trace(Some(controller)) {
                    Ownership::Ours(_) => false,
                    Ownership::Foreign => true,
                    // A ReplicaSet or a Job that is missing may be newer than the list of its kind.
                    Ownership::Unread(owner) => !is_always_read(owner),
                };
                if is_foreign && foreign_controllers.len() < MAX_FOREIGN_CONTROLLERS {
                    foreign_controllers.insert(controller.uid.clone());
                }
            }
            selection.extend(pods.into_iter().filter_map(|pod| pod.claim(&owners)));
            page = pages.next().await?;
        }
        owners.retain_ours();
        Ok(FoundPods {
            selection,
            owners,
            foreign_controllers,
            resource_version: resource_version.unwrap_or_default(),
        })
    }

    async fn check_namespace(&self) -> Result<(), Status> {
        let (name, policy) = (&self.app_id.namespace, self.host.namespace_policy());
        let refuse = |cause: Cause| Status::permission_denied(cause.message);
        policy.check_name(name).map_err(refuse)?;
        let namespace = call(Api::<Namespace>::all(self.api.client.clone()).get(name)).await?;
        policy.check_existing(name, namespace.labels()).map_err(refuse)
    }

    async fn list_owners(&self, api_version: &str, plural: &str) -> Result<Vec<Metadata>, Status> {
        let mut pages = self.api.list_metadata(self.api.resource(api_version, plural));
        let mut objects = Vec::new();
        while let Some(page) = pages.next::<Object>().await? {
            objects.extend(page.into_items().into_iter().map(|object| object.metadata));
            if objects.len() > MAX_OWNERS {
                let message =
                    format!("the namespace has over {MAX_OWNERS} {plural}; delete those that are not needed");
                return Err(Status::resource_exhausted(message));
            }
        }
        Ok(objects)
    }

    /// Lists each further kind at which a pod's chain of controllers stops, as far as the agent may read it.
    async fn read_other_owners(
        &self,
        pods: &[Pod],
        owners: &mut Owners,
        kinds_read: &mut BTreeSet<(String, String)>,
    ) -> Result<(), Status> {
        while kinds_read.len() < MAX_OWNER_KINDS && owners.count() < MAX_OWNERS {
            let mut unread_kinds =
                pods.iter().filter_map(|pod| match owners.trace(pod.metadata.controller()) {
                    Ownership::Unread(owner) if !is_always_read(owner) => {
                        Some((owner.api_version.clone(), owner.kind.clone()))
                    }
                    _ => None,
                });
            let Some((api_version, kind)) = unread_kinds.find(|kind| !kinds_read.contains(kind)) else {
                break;
            };
            match self.list_kind(&api_version, &kind).await {
                Ok(objects) => objects.into_iter().for_each(|object| owners.add(object)),
                Err(status) if status.code() == Code::ResourceExhausted => return Err(status),
                // The kind may be another tenant's, so a failure to read it must not fail this app's query.
                Err(status) => {
                    tracing::debug!(kind, error = status.message(), "cannot read the owners of some pods")
                }
            }
            kinds_read.insert((api_version, kind));
        }
        Ok(())
    }

    async fn list_kind(&self, api_version: &str, kind: &str) -> Result<Vec<Metadata>, Status> {
        let Some(kind) = parse_kind(api_version, kind) else { return Ok(Vec::new()) };
        let (resource, _) = call(discovery::pinned_kind(&self.api.client, &kind)).await?;
        self.list_owners(api_version, &resource.plural).await
    }
}

fn is_always_read(owner: &OwnerReference) -> bool {
    matches!(
        (owner.api_version.as_str(), owner.kind.as_str()),
        ("apps/v1", "ReplicaSet") | ("batch/v1", "Job")
    )
}

/// Returns `None` for an `apiVersion` that is not safe in a path. Whoever creates a pod can put any text there.
fn parse_kind(api_version: &str, kind: &str) -> Option<GroupVersionKind> {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let is_safe = api_version.splitn(2, '/').all(tenancy::is_valid_name);
    is_safe.then(|| GroupVersionKind::gvk(group, version, kind))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_that_could_change_a_path_or_a_selector_is_refused() {
        for text in ["../secrets", "a/../b", "a/b/c", "a?watch=1", "a,b=c", "a%2f", "/v1", "a b"] {
            assert_eq!(parse_kind(text, "Thing"), None, "{text}");
            let filter = wire::PodFilter { pod: text.into(), ..Default::default() };
            assert_eq!(pod_selector(&filter).unwrap_err().code(), Code::InvalidArgument, "{text}");
        }
        assert_eq!(
            parse_kind("example.com/v1", "Db"),
            Some(GroupVersionKind::gvk("example.com", "v1", "Db"))
        );
        assert_eq!(parse_kind("v1", "Service"), Some(GroupVersionKind::gvk("", "v1", "Service")));
    }
}
