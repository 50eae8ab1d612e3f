//! The Jobs of an app's hooks, and the objects that must be on a cluster before those start.
//!
//! The Jobs are rendered among the children, so that patches, the registry and delivered Secrets reach them. They are
//! then taken out, because an agent must run each once and never repair it.

use flotilla_crds::{Hook, HookTime, Hooks};
use flotilla_proto::{Digest, GroupKind, annotation, label};
use serde_json::{Value, json};

use super::builder::ChildBuilder;
use crate::revision::hooks::DEFAULT_TIMEOUT;

/// How long a finished Job, and so its pod with its logs, stays on the member.
const FINISHED_JOB_SECONDS: u64 = 7 * 24 * 3600;
/// The Job controller waits up to six minutes before it starts the next try.
const MAX_RETRY_DELAY_SECONDS: u64 = 360;
/// What a pod can refer to, and what gives its service account its rights.
const POD_DEPENDENCIES: [&str; 6] = [
    "ServiceAccount",
    "ConfigMap",
    "Secret",
    "PersistentVolumeClaim",
    "Role.rbac.authorization.k8s.io",
    "RoleBinding.rbac.authorization.k8s.io",
];

/// All that a cluster needs in order to run one revision's hooks.
pub(crate) struct HookObjects {
    /// Each has its hook's base name.
    pub jobs: Vec<Value>,
    /// The revision's config, Secrets, claims and service account.
    pub pod_dependencies: Vec<Value>,
    /// The rest of `spec.objects`, such as a database, which a cluster that does not run the app yet gets too. A CronJob
    /// is not among them, because it could run the new code before the migration.
    pub other_objects: Vec<Value>,
}

/// What the planner keeps of [`HookObjects`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct HookSummary {
    pub digest: Digest,
    /// The size of the Jobs alone.
    pub job_bytes: usize,
    pub pod_dependency_bytes: usize,
}

impl HookObjects {
    /// Takes the Jobs out of `children`, whose last `object_count` are `spec.objects`. Returns `None` if there are none.
    pub(super) fn extract(children: &mut Vec<Value>, object_count: usize) -> Option<Self> {
        let kind = |child: &Value| GroupKind::of(child).map(|kind| kind.to_string()).unwrap_or_default();
        let is_hook = |child: &mut Value| child["kind"] == "Job" && kind(child) == "Job.batch";
        let jobs: Vec<_> = children.extract_if(.., is_hook).collect();
        if jobs.is_empty() {
            return None;
        }
        let is_dependency = |child: &&Value| POD_DEPENDENCIES.contains(&kind(child).as_str());
        let objects = children.iter().skip(children.len().saturating_sub(object_count));
        let others = objects.filter(|object| !is_dependency(object) && kind(object) != "CronJob.batch");
        Some(Self {
            jobs,
            pod_dependencies: children.iter().filter(is_dependency).cloned().collect(),
            other_objects: others.cloned().collect(),
        })
    }

    pub(super) fn summary(&self) -> HookSummary {
        let [jobs, pod_dependencies, others] =
            [&self.jobs, &self.pod_dependencies, &self.other_objects].map(|objects| {
                let mut objects = json!(objects);
                objects.sort_all_objects();
                objects.to_string()
            });
        HookSummary {
            job_bytes: jobs.len(),
            pod_dependency_bytes: pod_dependencies.len(),
            digest: Digest::of(jobs + &pod_dependencies + &others),
        }
    }
}

impl ChildBuilder<'_> {
    pub(super) fn hook_jobs(&self, app_pod: &Value) -> Result<Vec<Value>, String> {
        let hooks = self.spec.hooks.iter().flat_map(Hooks::iter);
        hooks.map(|(when, hook)| self.hook_job(when, hook, app_pod)).collect()
    }

    fn hook_job(&self, when: HookTime, hook: &Hook, app_pod: &Value) -> Result<Value, String> {
        // The Job's name is shortened as needed when its revision and attempt are added.
        let process = self.process(&hook.name, json!(hook), "hooks", usize::MAX)?;
        let when = json!(when.to_string().to_lowercase());
        let (timeout, retries) =
            (hook.timeout.unwrap_or(DEFAULT_TIMEOUT).0.as_secs(), hook.retries.unwrap_or(0));

        let mut template = self.pod_template(&process, app_pod, "hooks")?;
        template["metadata"]["labels"][label::HOOK] = when.clone();
        // The deadline is on the pod because the Job's own would delete the pod, and its logs with it.
        for (field, default) in [("restartPolicy", json!("Never")), ("activeDeadlineSeconds", json!(timeout))]
        {
            if template["spec"][field].is_null() {
                template["spec"][field] = default;
            }
        }

        let mut job = self.object("batch/v1", "Job", &process.object_name, &None, &None);
        job["metadata"]["labels"][label::PROCESS] = json!(hook.name);
        job["metadata"]["labels"][label::HOOK] = when;
        // The agent reports the first container's exit code, unless this names another.
        let container_name = hook.container_name.as_deref().unwrap_or(self.spec.container_name());
        if template["spec"]["containers"][0]["name"] != container_name {
            job["metadata"]["annotations"][annotation::MAIN_CONTAINER] = json!(container_name);
        }
        job["spec"] = json!({
            "backoffLimit": retries,
            // This ends a Job whose pod is never scheduled, and so never starts its own deadline.
            "activeDeadlineSeconds": (timeout + MAX_RETRY_DELAY_SECONDS) * (u64::from(retries) + 1),
            // By default a new pod starts while the last one is still terminating, and two would run at once.
            "podReplacementPolicy": "Failed",
            "ttlSecondsAfterFinished": FINISHED_JOB_SECONDS,
            "template": template,
        });
        Ok(job)
    }
}
