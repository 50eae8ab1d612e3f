//! Renderer 1: turns a revision into one cluster's child set.
//!
//! Revisions pin this output. To change what an existing spec renders to, add a renderer.

mod merge;
mod network;
mod pod;
mod secrets;
mod tailor;
mod variables;

use std::{
    cell::RefCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_crds::{WebAppSpec, blocks::Strings, without_nulls};
use flotilla_proto::{
    AppId, ChildSet, ClusterName, Digest, MAX_CHILD_SET_BYTES, annotation, capability, label,
};
pub(crate) use pod::check_pod_spec;
use secrets::Delivery;
pub use secrets::{Deliverable, Deliverables, is_copy_of_secret};
use serde_json::{Value, json};
pub use variables::escape;

use crate::{Memo, Revision, layout::Share, words::within_limit};

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Rendered {
    pub children: ChildSet,
    /// The capabilities that an agent must have to run them.
    pub needs: BTreeSet<String>,
    /// The short hash of each Secret that they deliver.
    pub secrets: Strings,
}

pub(crate) type Rendering = Result<Arc<Rendered>, String>;

/// A revision, the replica counts, the overrides that apply, and the values of the variables that it uses.
type Inputs = (Digest, (i32, Option<i32>), Vec<usize>, Vec<Option<String>>);

/// The results of one pass, and all else that they depend on.
#[derive(Default)]
pub(crate) struct Renderings {
    adopt: bool,
    at_hand: Vec<Digest>,
    remembered: Strings,
    results: BTreeMap<Inputs, Rendering>,
}

/// Renders each distinct result once, however many clusters and passes share it.
pub(crate) struct Renderer<'a> {
    app: &'a AppId,
    at_hand: &'a Deliverables,
    memo: &'a RefCell<Renderings>,
    /// The last pass's results that this one has not asked for. They go when it ends.
    earlier: RefCell<BTreeMap<Inputs, Rendering>>,
}

impl<'a> Renderer<'a> {
    pub fn new(
        app: &'a AppId,
        adopt: bool,
        at_hand: &'a Deliverables,
        remembered: Strings,
        memo: &'a Memo,
    ) -> Self {
        let hashes = at_hand.values().map(|secret| secret.hash).collect();
        let last = memo.renderings.replace(Renderings {
            adopt,
            at_hand: hashes,
            remembered,
            results: BTreeMap::new(),
        });
        let now = memo.renderings.borrow();
        let still_holds =
            (last.adopt, &last.at_hand, &last.remembered) == (now.adopt, &now.at_hand, &now.remembered);
        let earlier = RefCell::new(if still_holds { last.results } else { BTreeMap::new() });
        Self { app, at_hand, memo: &memo.renderings, earlier }
    }

    pub fn render(
        &self,
        revision: &Revision,
        share: Share,
        cluster: &ClusterName,
        labels: &Strings,
    ) -> Rendering {
        let overrides = revision.spec.overrides.iter().flatten().enumerate();
        let applying = overrides
            .filter(|(_, change)| change.applies_to(cluster, labels))
            .map(|(index, _)| index)
            .collect();
        let values = revision
            .variables
            .iter()
            .map(|name| variables::value(name, cluster, labels).map(str::to_owned))
            .collect();
        let (Self { app, at_hand, .. }, Renderings { adopt, remembered, results, .. }) =
            (self, &mut *self.memo.borrow_mut());
        let inputs = (revision.hash(), (share.replicas, share.max_replicas), applying, values);
        let result = results.entry(inputs).or_insert_with_key(|inputs @ (_, _, applying, _)| {
            if let Some(result) = self.earlier.borrow_mut().remove(inputs) {
                return result;
            }
            let (spec, registry) = tailor::tailor(&revision.spec, applying, cluster, labels)?;
            let mut delivery = Delivery::new(at_hand, remembered);
            let mut children = Parts { app, spec: &spec, share }.children(registry, &mut delivery)?;
            for child in &mut children {
                if *adopt {
                    child["metadata"]["annotations"][annotation::ADOPT] = json!("true");
                }
                *child = without_nulls(child.take());
                drop_empty_lists(child);
            }
            let need = |child: &Value| {
                Some(capability::for_kind(child["apiVersion"].as_str()?, child["kind"].as_str()?))
            };
            let rendered = Rendered {
                needs: children.iter().filter_map(need).collect(),
                children: ChildSet::new(children),
                secrets: delivery.used,
            };
            within_limit("the child set", rendered.children.json().len(), MAX_CHILD_SET_BYTES)?;
            Ok(Arc::new(rendered))
        });
        result.clone()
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

    fn labels(&self, own: &Option<Strings>) -> Strings {
        let mut labels = Strings::from([(label::NAME.into(), self.app.name.to_string())]);
        labels.extend([&self.spec.common_labels, own].into_iter().flatten().flat_map(Strings::clone));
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
        labels: &Option<Strings>,
        annotations: &Option<Strings>,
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
