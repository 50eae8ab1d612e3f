//! The Deployment, with its ServiceAccount, HorizontalPodAutoscaler and PodDisruptionBudget.

use flotilla_crds::blocks::Deployment;
use flotilla_proto::annotation;
use serde_json::{Value, json};

use super::{builder::ChildBuilder, merge::merge};

impl ChildBuilder<'_> {
    pub(super) fn deployment(&self, pod_spec: Value) -> Value {
        let metadata =
            json!({"labels": self.labels(&self.spec.pod_labels), "annotations": self.spec.pod_annotations});
        let template = json!({"metadata": metadata, "spec": pod_spec});
        let mut deployment = self.deployment_of(
            &self.app.name,
            &self.spec.deployment,
            self.share.replicas,
            self.selector(),
            template,
        );
        if let Some(name) = &self.spec.container_name {
            deployment["metadata"]["annotations"][annotation::MAIN_CONTAINER] = json!(name);
        }
        deployment
    }

    /// Returns the Deployment of the app, or of one of its workers.
    pub(super) fn deployment_of(
        &self,
        name: &str,
        settings: &Option<Deployment>,
        replicas: i32,
        selector: Value,
        mut template: Value,
    ) -> Value {
        let settings = settings.clone().unwrap_or_default();
        // Setting every field of `rollingUpdate` makes Flotilla their manager, so it can remove them for Recreate.
        let mut strategy =
            json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": 0}});
        match &settings.strategy {
            Some(given) if given.type_.as_deref() == Some("Recreate") => {
                strategy = json!({"type": "Recreate"})
            }
            Some(given) => merge(&mut strategy, json!(given)),
            None => {}
        }
        if let Some(time) = &self.spec.restarted_at {
            template["metadata"]["annotations"]["flotilla.dev/restarted-at"] = json!(time);
        }
        let progress_deadline = settings
            .progress_deadline_seconds
            .map(i64::from)
            .or_else(|| self.version.progress_deadline(settings.min_ready_seconds?.into()));

        let mut deployment =
            self.object("apps/v1", "Deployment", name, &settings.labels, &settings.annotations);
        deployment["spec"] = json!({
            "replicas": replicas,
            "selector": {"matchLabels": selector},
            "strategy": strategy,
            "minReadySeconds": settings.min_ready_seconds,
            "progressDeadlineSeconds": progress_deadline,
            "revisionHistoryLimit": settings.revision_history_limit,
            "template": template,
        });
        deployment
    }

    pub(super) fn service_account(&self) -> Option<Value> {
        let account = self.spec.service_account.as_ref().filter(|account| account.create == Some(true))?;
        let name = account.name.as_deref().unwrap_or(&self.app.name);
        Some(self.object("v1", "ServiceAccount", name, &None, &account.annotations))
    }

    pub(super) fn autoscaler(&self) -> Result<Option<Value>, String> {
        let Some(autoscaling) = self.spec.enabled_autoscaling() else { return Ok(None) };
        let max_replicas = self.share.max_replicas.filter(|&max| max >= self.share.replicas);
        let max_replicas =
            max_replicas.ok_or("autoscaling.maxReplicas must be given, and be at least minReplicas")?;
        let metrics = match &autoscaling.metrics {
            Some(metrics) if !metrics.is_empty() => json!(metrics),
            _ => json!([{
                "type": "Resource",
                "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}},
            }]),
        };
        let spec = json!({
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": self.app.name},
            "minReplicas": self.share.replicas,
            "maxReplicas": max_replicas,
            "metrics": metrics,
            "behavior": autoscaling.behavior,
        });
        Ok(Some(self.object_with_spec("autoscaling/v2", "HorizontalPodAutoscaler", spec)))
    }

    pub(super) fn disruption_budget(&self) -> Option<Value> {
        let mut spec = json!(self.spec.disruption_budget.as_ref()?);
        spec["selector"] = json!({"matchLabels": self.selector()});
        Some(self.object_with_spec("policy/v1", "PodDisruptionBudget", spec))
    }
}
