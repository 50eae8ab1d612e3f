//! Reads the objects that may still refer to an app's obsolete ConfigMaps and Secrets.

use flotilla_daemon::api;
use flotilla_proto::{AppId, label};
use k8s_openapi::api::{apps::v1::ReplicaSet, batch::v1::Job};
use kube::{
    Api, Resource,
    api::{ApiResource, DynamicObject, ListParams},
};
use serde_json::{Value, json};

use super::objects::LiveObject;
use crate::{
    agent::Agent,
    apply::{ConfigReferrers, ObjectApi},
    children::ChildId,
    kinds::{ChildKind, PodQuery},
};

/// Reads the children, and then their ReplicaSets and Jobs. In that order, one that is created too late to be listed
/// is for a template that has been read.
pub async fn read_config_referrers(
    agent: &Agent,
    app_id: &AppId,
    child_ids: &[ChildId],
) -> kube::Result<ConfigReferrers> {
    let mut referrers = ConfigReferrers::default();
    let mut selectors = Vec::new();
    for child_id in child_ids {
        let Some(live) = LiveObject::new(agent, app_id, child_id)?.get().await? else { continue };
        // A worker has a selector of its own, and an adopted Deployment keeps the one that it had.
        if child_id.kind == ChildKind::DEPLOYMENT {
            selectors.push(PodQuery::new(&live.data["spec"], None).selector);
        }
        referrers.children.push(json!(live));
    }
    if selectors.is_empty() {
        selectors.push(format!("{}={}", label::APP, app_id.name));
    }
    for selector in selectors {
        let params = ListParams::default().labels(&selector);
        referrers.replica_sets.extend(list::<ReplicaSet>(agent, app_id, &params).await?);
    }

    let cron_jobs: Vec<_> =
        child_ids.iter().filter(|child_id| child_id.kind == ChildKind::CRON_JOB).collect();
    if !cron_jobs.is_empty() {
        // The Jobs of a CronJob in `objects` have none of Flotilla's labels, so they are told by their owner.
        referrers.jobs = list::<Job>(agent, app_id, &ListParams::default()).await?;
        referrers.jobs.retain(|job| {
            let mut owners = job["metadata"]["ownerReferences"].as_array().into_iter().flatten();
            owners.any(|owner| cron_jobs.iter().any(|cron_job| owner["name"] == cron_job.name))
        });
    }
    Ok(referrers)
}

async fn list<K: Resource<DynamicType = ()>>(
    agent: &Agent,
    app_id: &AppId,
    params: &ListParams,
) -> kube::Result<Vec<Value>> {
    let resource = ApiResource::erase::<K>(&());
    let objects = Api::<DynamicObject>::namespaced_with(agent.client.clone(), &app_id.namespace, &resource);
    Ok(api::call(objects.list(params)).await?.into_iter().map(|object| json!(object)).collect())
}
