//! Turns a revision into one cluster's child set.
//!
//! Revisions pin this output. To change what an existing spec renders to, add a renderer version.

mod cache;
mod merge;
mod network;
mod pod;
mod secrets;
mod tailor;
mod variables;
mod version;

use std::{cell::RefCell, collections::BTreeSet, sync::Arc};

use cache::Key;
pub(crate) use cache::RenderCache;
use flotilla_crds::{WebAppSpec, blocks::StringMap, without_nulls};
use flotilla_proto::{
    AppId, ChildSet, ClusterName, Digest, MAX_CHILD_SET_BYTES, annotation, capability, label,
};
pub(crate) use pod::check_pod_spec;
use secrets::Delivery;
pub(crate) use secrets::secret_names;
pub use secrets::{Deliverable, Deliverables, is_copy_of_secret, secrets_named_in};
use serde_json::{Value, json};
pub(crate) use tailor::unexpanded_variables;
pub use variables::escape;
pub(crate) use version::RendererVersion;

use crate::{Memo, Revision, layout::Share, words::within_limit};

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Rendered {
    pub digest: Digest,
    pub bytes: usize,
    /// `None` if the cache had no room for them.
    pub children: Option<ChildSet>,
    /// The capabilities that an agent must have to run them.
    pub needs: BTreeSet<String>,
    /// The short hash of each Secret that they deliver or keep.
    pub secrets: StringMap,
    /// The names of the copies that they deliver.
    secret_copies: Vec<String>,
    /// The hash of the HTTPRoute and the Services, which are all that a gateway judges.
    pub routing: Option<Digest>,
}

impl Rendered {
    fn kept_bytes(&self) -> usize {
        self.children.as_ref().map_or(0, |_| self.bytes)
    }
}

pub(crate) type Rendering = Result<Arc<Rendered>, String>;

/// One cluster's part in one revision.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub revision: &'a Revision,
    pub share: Share,
    pub cluster: &'a ClusterName,
    pub labels: &'a StringMap,
    /// What a rollback would return the cluster to. Its Secrets must stay, since the hub may lose their sources.
    pub fallback: Option<&'a Rendered>,
}

/// Renders each distinct result once, however many clusters and passes share it.
pub(crate) struct Renderer<'a> {
    app: &'a AppId,
    adopt: bool,
    at_hand: &'a Deliverables,
    /// The short hash of each Secret that was delivered before.
    remembered: StringMap,
    cache: &'a RefCell<RenderCache>,
}

impl<'a> Renderer<'a> {
    pub fn new(
        app: &'a AppId,
        adopt: bool,
        at_hand: &'a Deliverables,
        remembered: StringMap,
        memo: &'a Memo,
    ) -> Self {
        Self { app, adopt, at_hand, remembered, cache: &memo.renderings }
    }

    /// Once the pass has spent its allowance, this gives an error and notes the target as postponed.
    pub fn render(&self, target: Target) -> Rendering {
        let (key, mut cache) = (self.key(target), self.cache.borrow_mut());
        if let Some(result) = cache.get(&key) {
            return result;
        }
        if cache.is_spent() {
            cache.postponed.push((target.cluster.clone(), target.share));
            return Err("it is not rendered yet".into());
        }
        let result = self.build(target, &key.overrides, &mut cache).map(|(rendered, _)| rendered);
        cache.insert(key, result)
    }

    /// From the cache if it kept them, and otherwise rendered now, whatever the allowance.
    pub fn children(&self, target: Target) -> Result<ChildSet, String> {
        let (key, mut cache) = (self.key(target), self.cache.borrow_mut());
        let cached = cache.get(&key);
        if let Some(children) = cached.clone().transpose()?.and_then(|rendered| rendered.children.clone()) {
            return Ok(children);
        }
        let (rendered, children) = self.build(target, &key.overrides, &mut cache)?;
        if cached.is_none() {
            cache.insert(key, Ok(rendered))?;
        }
        Ok(children)
    }

    fn key(&self, Target { revision, share, cluster, labels, fallback }: Target) -> Key {
        let overrides = revision.spec.overrides.iter().flatten().enumerate();
        let variable = |name: &String| variables::value(name, cluster, labels).map(str::to_owned);
        let secret = |name| {
            self.at_hand
                .get(name)
                .map(|secret| secret.hash)
                .or_else(|| self.remembered.get(name).map(Digest::of))
        };
        Key {
            revision: revision.hash(),
            counts: (share.replicas, share.max_replicas),
            overrides: overrides
                .filter(|(_, change)| change.applies_to(cluster, labels))
                .map(|(index, _)| index)
                .collect(),
            variables: revision.variables.iter().map(variable).collect(),
            secrets: revision.secrets.iter().map(secret).collect(),
            spared: fallback.map(|fallback| (fallback.secret_copies.clone(), fallback.secrets.clone())),
            adopt: self.adopt,
        }
    }

    fn build(
        &self,
        target: Target,
        overrides: &[usize],
        cache: &mut RenderCache,
    ) -> Result<(Rendered, ChildSet), String> {
        let Target { revision, share, cluster, labels, fallback } = target;
        cache.spend(revision.bytes);
        let (spec, registry) = tailor::tailor(&revision.spec, overrides, cluster, labels)?;
        let parts = Parts { app: self.app, spec: &spec, share, renderer: revision.renderer };
        let mut delivery = Delivery::new(self.at_hand, &self.remembered);
        let mut children = parts.children(registry, &mut delivery)?;
        let need = |child: &Value| {
            Some(capability::for_kind(child["apiVersion"].as_str()?, child["kind"].as_str()?))
        };
        let needs = children.iter().filter_map(need).collect();
        let of_kind = |kind: &'static str| children.iter().filter(move |child| child["kind"] == kind);
        let secret_copies: Vec<_> = of_kind("Secret")
            .filter_map(|copy| Some(copy["metadata"]["name"].as_str()?.to_owned()))
            .collect();
        let routing = of_kind("HTTPRoute").next().map(|route| {
            let services =
                of_kind("Service").map(|service| json!([service["metadata"]["name"], service["spec"]]));
            Digest::of(json!([route["spec"], services.collect::<Value>()]).to_string())
        });

        let mut secrets = fallback.map(|fallback| fallback.secrets.clone()).unwrap_or_default();
        secrets.extend(delivery.used.clone());
        let spared = fallback.iter().flat_map(|fallback| &fallback.secret_copies);
        children
            .extend(spared.filter(|name| !secret_copies.contains(name)).map(|name| parts.kept_secret(name)));
        for child in &mut children {
            if self.adopt {
                child["metadata"]["annotations"][annotation::ADOPT] = json!("true");
            }
            *child = without_nulls(child.take());
            drop_empty_lists(child);
        }

        let children = ChildSet::new(children);
        let (digest, bytes) = (children.digest(), children.json().len());
        cache.spend(bytes.saturating_sub(revision.bytes));
        delivery.check_size(bytes)?;
        within_limit("the child set", bytes, MAX_CHILD_SET_BYTES)?;
        Ok((
            Rendered {
                digest,
                bytes,
                children: Some(children.clone()),
                needs,
                secrets,
                secret_copies,
                routing,
            },
            children,
        ))
    }
}

pub(crate) fn variables_in(text: &str) -> BTreeSet<String> {
    variables::named_in(text)
}

/// A spec that has been tailored to one cluster.
struct Parts<'a> {
    app: &'a AppId,
    spec: &'a WebAppSpec,
    share: Share,
    renderer: RendererVersion,
}

impl Parts<'_> {
    /// Dependencies first.
    fn children(&self, registry: Option<String>, delivery: &mut Delivery) -> Result<Vec<Value>, String> {
        let (config_maps, mut pod) = self.pod(registry)?;
        let (services, mut routes) = self.network()?;
        let secrets = delivery.deliver(self, &mut pod, &mut routes);
        let account = self.spec.service_account.as_ref().filter(|account| account.create == Some(true)).map(
            |account| {
                self.child(
                    "v1",
                    "ServiceAccount",
                    account.name.as_deref().unwrap_or(&self.app.name),
                    &None,
                    &account.annotations,
                )
            },
        );
        let scaling = self.autoscaler()?.into_iter().chain(self.disruption_budget());
        Ok(account
            .into_iter()
            .chain(config_maps)
            .chain(secrets)
            .chain(services)
            .chain([self.deployment(pod)])
            .chain(routes)
            .chain(scaling)
            .collect())
    }

    fn labels(&self, own: &Option<StringMap>) -> StringMap {
        let mut labels = StringMap::from([(label::NAME.into(), self.app.name.to_string())]);
        labels.extend([&self.spec.common_labels, own].into_iter().flatten().flat_map(StringMap::clone));
        labels.extend([
            (label::APP.into(), self.app.name.to_string()),
            (label::MANAGED_BY.into(), "flotilla".into()),
        ]);
        labels
    }

    fn child(
        &self,
        api_version: &str,
        kind: &str,
        name: &str,
        labels: &Option<StringMap>,
        annotations: &Option<StringMap>,
    ) -> Value {
        let metadata = json!({"name": name, "namespace": self.app.namespace, "labels": self.labels(labels), "annotations": annotations});
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    /// A child that is named like the app, and has only a spec.
    fn plain_child(&self, api_version: &str, kind: &str, spec: Value) -> Value {
        let mut child = self.child(api_version, kind, &self.app.name, &None, &None);
        child["spec"] = spec;
        child
    }

    fn selector(&self) -> Value {
        json!({label::APP: self.app.name})
    }

    fn deployment(&self, pod: Value) -> Value {
        let own = self.spec.deployment.clone().unwrap_or_default();
        // Every field of a rolling update is set, and so is ours to take away when the type changes.
        let mut strategy =
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 0}});
        match &own.strategy {
            Some(given) if given.type_.as_deref() == Some("Recreate") => {
                strategy = json!({"type": "Recreate"})
            }
            Some(given) => merge::merge(&mut strategy, json!(given)),
            None => {}
        }
        let mut annotations = json!(self.spec.pod_annotations);
        if let Some(at) = &self.spec.restarted_at {
            annotations["flotilla.dev/restarted-at"] = json!(at);
        }
        let mut deployment =
            self.child("apps/v1", "Deployment", &self.app.name, &own.labels, &own.annotations);
        deployment["spec"] = json!({
            "replicas": self.share.replicas,
            "selector": {"matchLabels": self.selector()},
            "strategy": strategy,
            "minReadySeconds": own.min_ready_seconds,
            "progressDeadlineSeconds": own.min_ready_seconds.and_then(|seconds| self.renderer.progress_deadline(seconds.into())),
            "revisionHistoryLimit": own.revision_history_limit,
            "template": {"metadata": {"labels": self.labels(&self.spec.pod_labels), "annotations": annotations}, "spec": pod},
        });
        deployment
    }

    fn autoscaler(&self) -> Result<Option<Value>, String> {
        let Some(own) = self.spec.enabled_autoscaling() else {
            return Ok(None);
        };
        let max = self.share.max_replicas.filter(|&max| max >= self.share.replicas);
        let cpu = json!([{"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}}}]);
        let spec = json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": self.app.name},
            "minReplicas": self.share.replicas,
            "maxReplicas": max.ok_or("autoscaling.maxReplicas must be given, and be at least minReplicas")?,
            "metrics": own.metrics.as_ref().filter(|metrics| !metrics.is_empty()).map_or(cpu, |metrics| json!(metrics)),
            "behavior": own.behavior,
        });
        Ok(Some(self.plain_child("autoscaling/v2", "HorizontalPodAutoscaler", spec)))
    }

    fn disruption_budget(&self) -> Option<Value> {
        let mut spec = json!(self.spec.disruption_budget.as_ref()?);
        spec["selector"] = json!({"matchLabels": self.selector()});
        Some(self.plain_child("policy/v1", "PodDisruptionBudget", spec))
    }
}

/// In an apply, an empty list would claim the field and take it from other managers.
fn drop_empty_lists(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| field.as_array().is_none_or(|items| !items.is_empty()));
            fields.values_mut().for_each(drop_empty_lists);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_empty_lists),
        _ => {}
    }
}
