//! Three real members with no controllers, and the direct writes that give the floor: the time that it takes
//! to write the same children without Flotilla.

use std::{collections::BTreeMap, time::Instant};

use anyhow::{Context, Result, ensure};
use flotilla_crds::hub::DEFAULT_NAMESPACE;
use flotilla_planner::preview;
use flotilla_proto::{AppId, ClusterName};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    core::PartialObjectMeta,
};
use serde_json::{Value, json};

use super::{
    measured_hub::{self, MeasuredHub, NAMESPACE, REPLICAS, app_name},
    usage::ResourceUsage,
};
use crate::{
    RUNTIME,
    cluster::{self, CONCURRENT_REQUESTS, Cluster},
    json::text,
    object_watcher::ObjectWatcher,
    programs::Daemon,
    wait,
};

/// The namespace that the direct writes go to.
pub const FLOOR_NAMESPACE: &str = "floor";

pub struct MeasuredMember {
    pub agent: Daemon,
    /// The children that are written directly.
    pub floor_children: ChildWatchers,
    /// The children that the agent writes.
    pub app_children: ChildWatchers,
    /// Uses the agent's account, so that direct writes pay for the same authorisation and audit.
    direct_client: Client,
    pub cluster: Cluster,
}

pub struct ChildWatchers {
    /// Each Deployment's image and UID.
    pub deployments: ObjectWatcher<(String, String)>,
    services_and_config_maps: [ObjectWatcher<()>; 2],
}

impl ChildWatchers {
    fn watch(client: &Client, namespace: &str) -> Result<Self> {
        let read = |deployment: Deployment| {
            let uid = deployment.uid().unwrap_or_default();
            let container = deployment.spec.and_then(|spec| spec.template.spec?.containers.pop());
            (container.and_then(|container| container.image).unwrap_or_default(), uid)
        };
        Ok(Self {
            deployments: ObjectWatcher::start(Api::namespaced(client.clone(), namespace), read)?,
            services_and_config_maps: [
                ObjectWatcher::start(
                    Api::<PartialObjectMeta<Service>>::namespaced(client.clone(), namespace),
                    drop,
                )?,
                ObjectWatcher::start(
                    Api::<PartialObjectMeta<ConfigMap>>::namespaced(client.clone(), namespace),
                    drop,
                )?,
            ],
        })
    }

    pub fn until_all_of(&self, apps: usize) -> Result<Instant> {
        let [services, config_maps] = self
            .services_and_config_maps
            .each_ref()
            .map(|objects| objects.until("the children", |objects| objects.len() == apps));
        Ok(self
            .deployments
            .until("the Deployments", |objects| objects.len() == apps)?
            .max(services?)
            .max(config_maps?))
    }

    pub fn until_image(&self, number: usize, tag: usize) -> Result<Instant> {
        let (name, wanted) = (app_name(number), measured_hub::image(number, tag));
        self.deployments
            .until("the new image", |objects| objects.get(&name).is_some_and(|(image, _)| *image == wanted))
    }
}

/// Returns the children that the hub renders for an app of row B.
pub fn children(namespace: &str, number: usize, tag: usize) -> Result<Vec<Value>> {
    render(namespace, number, measured_hub::spec(number, tag))
}

pub fn render(namespace: &str, number: usize, spec: Value) -> Result<Vec<Value>> {
    let (app, spec) = (AppId::new(namespace, &app_name(number)), serde_json::from_value(spec)?);
    preview::children(&app, &spec, [].into(), &ClusterName::new("any"), &[].into())
        .map_err(anyhow::Error::msg)
}

pub fn resource_of(object: &Value) -> ApiResource {
    let version = text(&object["apiVersion"]);
    let (group, version) = version.split_once('/').unwrap_or(("", version));
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, text(&object["kind"])))
}

/// Returns the API path of the objects that have this child's kind and namespace.
fn collection_path(child: &Value) -> String {
    DynamicObject::url_path(&resource_of(child), child["metadata"]["namespace"].as_str())
}

pub fn group_by_kind(children: &[Value]) -> BTreeMap<&str, Vec<&Value>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for child in children {
        groups.entry(text(&child["kind"])).or_default().push(child);
    }
    groups
}

pub fn largest_agent_mib(members: &[MeasuredMember]) -> Result<f64> {
    members
        .iter()
        .try_fold(0.0, |largest, member| Ok(ResourceUsage::of(&member.agent)?.resident_mib.max(largest)))
}

/// Writes the same objects to every member at once.
pub fn write_directly(members: &[MeasuredMember], objects: &[Value]) -> Result<()> {
    let write = async |member: &MeasuredMember| {
        let apply = async |object: &Value| {
            let api = Api::<DynamicObject>::namespaced_with(
                member.direct_client.clone(),
                FLOOR_NAMESPACE,
                &resource_of(object),
            );
            api.patch(
                text(&object["metadata"]["name"]),
                // These are the agent's parameters too.
                &PatchParams::apply("floor").force().validation_ignore(),
                &Patch::Apply(object),
            )
            .await
        };
        stream::iter(objects)
            .map(apply)
            .buffer_unordered(CONCURRENT_REQUESTS)
            .try_for_each(async |_| Ok(()))
            .await
    };
    Ok(RUNTIME.block_on(try_join_all(members.iter().map(write))).map(drop)?)
}

impl MeasuredMember {
    pub fn join(hub: &MeasuredHub, name: &str) -> Result<Self> {
        let cluster = Cluster::start(&hub.sandbox, name)?;
        [DEFAULT_NAMESPACE, FLOOR_NAMESPACE]
            .into_iter()
            .try_for_each(|name| cluster.create_namespace(name))?;
        let agent = hub.join(&cluster)?;
        let floor_children = ChildWatchers::watch(&cluster.client, FLOOR_NAMESPACE)?;
        let app_children = ChildWatchers::watch(&cluster.client, NAMESPACE)?;
        Ok(Self {
            direct_client: cluster::client(agent.kubeconfig.clone())?,
            agent,
            floor_children,
            app_children,
            cluster,
        })
    }

    pub fn restart_agent(&mut self) -> Result<()> {
        self.agent.restart()?;
        wait::until_equal("the agent to connect", 1, || self.agent.metric("flotilla_agent_connected"))
    }

    pub fn deployment_path(number: usize) -> String {
        format!("/apis/apps/v1/namespaces/{NAMESPACE}/deployments/{}", app_name(number))
    }

    /// Marks a Deployment as available, in place of its controller, and returns when the write started.
    pub fn mark_available(&self, number: usize) -> Result<Instant> {
        let path = Self::deployment_path(number);
        let status = json!({"status": {
            "observedGeneration": self.cluster.get(&path)?["metadata"]["generation"],
            "replicas": REPLICAS, "updatedReplicas": REPLICAS, "readyReplicas": REPLICAS, "availableReplicas": REPLICAS,
        }});
        let started = Instant::now();
        self.cluster.patch(&format!("{path}/status"), &status).map(|()| started)
    }

    /// Gives a child that has never been changed the status that its controller would, if its health depends on one.
    pub fn mark_ready(&self, child: &Value) -> Result<()> {
        let replicas = &child["spec"]["replicas"];
        let status = match text(&child["kind"]) {
            "Deployment" | "StatefulSet" => json!({
                "observedGeneration": 1, "replicas": replicas, "currentReplicas": replicas, "updatedReplicas": replicas,
                "readyReplicas": replicas, "availableReplicas": replicas,
            }),
            "PersistentVolumeClaim" => json!({"phase": "Bound"}),
            _ => return Ok(()),
        };
        let path = format!("{}/{}/status", collection_path(child), text(&child["metadata"]["name"]));
        self.cluster.patch(&path, &json!({"status": status}))
    }

    /// Checks that every child has all the fields that were rendered for it, and that there is no other
    /// child.
    pub fn check(&self, expected: &[Value]) -> Result<()> {
        for (kind, mut wanted) in group_by_kind(expected) {
            let mut list = self.cluster.get(&collection_path(wanted[0]))?;
            let found = list["items"].as_array_mut().context("a list has no items")?;
            let name_of = |object: &Value| text(&object["metadata"]["name"]).to_owned();
            found.sort_by_key(name_of);
            wanted.sort_by_key(|child| name_of(child));
            ensure!(
                found.len() == wanted.len(),
                "{} has {} of the kind {kind}",
                self.cluster.name,
                found.len()
            );
            for (found, wanted) in found.iter().zip(wanted) {
                let matches = |key: &&str| flotilla_agent::children::contains(&found[key], &wanted[key]);
                ensure!(
                    ["metadata", "spec", "data"].iter().all(matches),
                    "{} has {found}, not {wanted}",
                    self.cluster.name
                );
            }
        }
        Ok(())
    }
}
