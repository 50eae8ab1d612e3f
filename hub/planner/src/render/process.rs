//! Workers and cron jobs, and how the pod of any process is derived from the app's.

use flotilla_crds::{CronJob, Worker, blocks::StringMap, without_nulls};
use flotilla_proto::label;
use serde_json::{Value, json};

use super::{builder::ChildBuilder, merge::merge_pod_spec, pod};
use crate::revision::cron_jobs::process_object_name;

/// A CronJob's Jobs add 11 characters to its name, and that must fit in a label.
const MAX_CRON_JOB_NAME: usize = 52;
const MAX_WORKER_NAME: usize = 63;
/// The fields of the app's pod that are about serving, and so are not inherited. Its other containers are not either.
const SERVING_POD_FIELDS: [&str; 5] =
    ["initContainers", "readinessGates", "hostname", "subdomain", "restartPolicy"];
const INHERITED_CONTAINER_FIELDS: [&str; 8] = [
    "image",
    "imagePullPolicy",
    "env",
    "envFrom",
    "securityContext",
    "volumeMounts",
    "volumeDevices",
    "workingDir",
];
/// The fields of a process that go straight into its container.
const CONTAINER_SETTINGS: [&str; 8] =
    ["image", "command", "args", "env", "resources", "readinessProbe", "livenessProbe", "startupProbe"];

/// One process, with the fields that all kinds of process share.
pub(super) struct Process<'a> {
    name: &'a str,
    pub object_name: String,
    /// Its entry in the spec.
    settings: Value,
}

impl ChildBuilder<'_> {
    pub(super) fn workers(&self, app_pod: &Value) -> Result<Vec<Value>, String> {
        self.spec.workers.iter().flatten().map(|worker| self.worker(worker, app_pod)).collect()
    }

    pub(super) fn cron_jobs(&self, app_pod: &Value) -> Result<Vec<Value>, String> {
        self.spec.cron_jobs.iter().flatten().map(|cron_job| self.cron_job(cron_job, app_pod)).collect()
    }

    fn worker(&self, worker: &Worker, app_pod: &Value) -> Result<Value, String> {
        let process = self.process(&worker.name, json!(worker), "workers", MAX_WORKER_NAME)?;
        let template = self.pod_template(&process, app_pod, "workers")?;
        let selector = json!({label::PROCESS_OF: self.app.name, label::PROCESS: process.name});
        let replicas = worker.replicas.unwrap_or(1);
        let mut deployment =
            self.deployment_of(&process.object_name, &worker.deployment, replicas, selector, template);
        deployment["metadata"]["labels"][label::PROCESS] = json!(process.name);
        Ok(deployment)
    }

    fn cron_job(&self, cron_job: &CronJob, app_pod: &Value) -> Result<Value, String> {
        let name = &cron_job.name;
        // The CRD requires these in the spec itself. An override may add a cron job without them.
        if cron_job.schedule.is_none() || cron_job.per.is_some() == cron_job.per_label.is_some() {
            return Err(format!("cronJobs: {name} needs a schedule, and one of per and perLabel"));
        }
        let process = self.process(name, json!(cron_job), "cronJobs", MAX_CRON_JOB_NAME)?;
        let mut template = self.pod_template(&process, app_pod, "cronJobs")?;
        if template["spec"]["restartPolicy"].is_null() {
            template["spec"]["restartPolicy"] = json!("OnFailure");
        }
        let mut object = self.object("batch/v1", "CronJob", &process.object_name, &None, &None);
        object["metadata"]["labels"][label::PROCESS] = json!(process.name);
        object["spec"] = json!({
            "schedule": cron_job.schedule,
            "timeZone": cron_job.time_zone,
            "suspend": cron_job.suspend,
            "concurrencyPolicy": cron_job.concurrency_policy,
            "startingDeadlineSeconds": cron_job.starting_deadline_seconds,
            "successfulJobsHistoryLimit": cron_job.successful_jobs_history_limit,
            "failedJobsHistoryLimit": cron_job.failed_jobs_history_limit,
            "jobTemplate": {
                "metadata": {"labels": self.process_labels(&process, StringMap::new())},
                "spec": {
                    "backoffLimit": cron_job.backoff_limit,
                    "activeDeadlineSeconds": cron_job.active_deadline_seconds,
                    "ttlSecondsAfterFinished": cron_job.ttl_seconds_after_finished,
                    "template": template,
                },
            },
        });
        Ok(object)
    }

    pub(super) fn process<'a>(
        &self,
        name: &'a str,
        settings: Value,
        field: &str,
        max_name: usize,
    ) -> Result<Process<'a>, String> {
        let object_name = process_object_name(&self.app.name, name, settings["fullName"].as_str());
        if object_name.len() > max_name {
            return Err(format!(
                "{field}: {name} would be named {object_name}, which has over {max_name} characters; shorten its \
                 name, or set fullName"
            ));
        }
        Ok(Process { name, object_name, settings: without_nulls(settings) })
    }

    /// Returns the labels of a process's pods. They lack the two by which Services select the app's own pods.
    fn process_labels(&self, process: &Process, extra: StringMap) -> StringMap {
        let mut labels = self.labels(&None);
        labels.insert(label::NAME.into(), process.object_name.clone());
        labels.extend(extra);
        labels.remove(label::APP);
        let own = [
            (label::PROCESS_OF, &*self.app.name),
            (label::PROCESS, process.name),
            (label::MANAGED_BY, "flotilla"),
        ];
        labels.extend(own.map(|(key, value)| (key.into(), value.into())));
        labels
    }

    pub(super) fn pod_template(
        &self,
        process: &Process,
        app_pod: &Value,
        field: &str,
    ) -> Result<Value, String> {
        let settings = &process.settings;
        let container_name = settings["containerName"].as_str().unwrap_or(self.spec.container_name());
        let mut containers = app_pod["containers"].as_array().into_iter().flatten();
        let app_container = containers.find(|container| container["name"] == self.spec.container_name());
        let named_container = |source: &Value, fields: &[&str]| {
            let given = fields.iter().filter_map(|&field| Some((field, source.get(field)?.clone())));
            given.chain([("name", json!(container_name))]).collect::<Value>()
        };

        let mut pod_spec = app_pod.clone();
        pod_spec
            .as_object_mut()
            .into_iter()
            .for_each(|pod| pod.retain(|key, _| !SERVING_POD_FIELDS.contains(&key.as_str())));
        pod_spec["containers"] =
            json!([named_container(app_container.unwrap_or(&Value::Null), &INHERITED_CONTAINER_FIELDS)]);
        merge_pod_spec(
            &mut pod_spec,
            json!({"containers": [named_container(settings, &CONTAINER_SETTINGS)]}),
        );
        if let Some(patch) = settings.get("podSpec") {
            merge_pod_spec(&mut pod_spec, patch.clone());
            pod::order_containers_like(&mut pod_spec, patch, container_name);
        }
        pod::check_images(&pod_spec, container_name)
            .map_err(|error| format!("{field}: {}: {error}", process.name))?;

        let pod_labels = serde_json::from_value(settings["podLabels"].clone()).unwrap_or_default();
        let metadata = json!({"labels": self.process_labels(process, pod_labels), "annotations": settings["podAnnotations"]});
        Ok(json!({"metadata": metadata, "spec": pod_spec}))
    }
}
