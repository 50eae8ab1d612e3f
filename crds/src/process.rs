//! Workers, cron jobs and hooks: further processes that run from an app's image and settings.

use k8s_openapi::api::core::v1::{EnvVar, Probe, ResourceRequirements};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    blocks::{Deployment, RawObject, StringMap},
    duration::HumanDuration,
    patterns,
};

/// Declares a struct with the fields that every process has, followed by its own. `serde(flatten)` cannot do this,
/// because it does not work together with `deny_unknown_fields`.
macro_rules! process_struct {
    ($(#[$attribute:meta])* $name:ident { $($fields:tt)* }) => {
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        $(#[$attribute])*
        pub struct $name {
            /// The process's name. Its object is named APP-NAME.
            #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
            pub name: String,
            /// The object's name, in place of APP-NAME.
            #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
            pub full_name: Option<String>,
            /// The container's name, in podSpec too. The app's containerName when absent.
            #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
            pub container_name: Option<String>,
            /// The app's image when absent.
            #[schemars(length(max = 512), regex(pattern = "^\\S+$"))]
            pub image: Option<String>,
            /// Replaces the image's entrypoint. The app's command is not inherited.
            pub command: Option<Vec<String>>,
            /// Arguments for the entrypoint. The app's args are not inherited.
            pub args: Option<Vec<String>>,
            /// Merged into the app's env by name.
            #[schemars(length(max = 1024))]
            pub env: Option<Vec<EnvVar>>,
            /// The container's requests and limits. The app's are not inherited.
            pub resources: Option<ResourceRequirements>,
            /// None when absent.
            pub readiness_probe: Option<Probe>,
            /// None when absent.
            pub liveness_probe: Option<Probe>,
            /// None when absent.
            pub startup_probe: Option<Probe>,
            /// Labels for this process's pods. The app's podLabels are not inherited.
            pub pod_labels: Option<StringMap>,
            /// Annotations for this process's pods. The app's podAnnotations are not inherited.
            pub pod_annotations: Option<StringMap>,
            /// A partial PodSpec, merged in last by Kubernetes' list keys.
            pub pod_spec: Option<RawObject>,
            $($fields)*
        }
    };
}

process_struct! {
    /// A Deployment that has no Service, and rolls out with the app.
    Worker {
        /// How many pods run on each cluster. 1 when absent.
        #[schemars(range(min = 0, max = i32::MAX))]
        pub replicas: Option<i32>,
        /// Settings of the worker's Deployment. The app's are not inherited.
        pub deployment: Option<Deployment>,
    }
}

process_struct! {
    /// A CronJob, which runs on every cluster of the app or on only some of them.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.per) || !has(self.perLabel)",
        "message": "give only one of per and perLabel"
    }]))]
    CronJob {
        /// When to run, in cron format, such as "0 6 * * *".
        #[schemars(length(min = 1, max = 256))]
        pub schedule: Option<String>,
        /// The schedule's time zone, such as Europe/Berlin. That of the member's controller manager when absent.
        #[schemars(length(min = 1, max = 256))]
        pub time_zone: Option<String>,
        /// Cluster runs it on every cluster of the app, and Fleet on one of them.
        pub per: Option<Per>,
        /// A label key. It runs on one cluster for each value of this label, and on none that lacks the label.
        #[schemars(length(max = 317), regex(pattern = patterns::LABEL_KEY))]
        pub per_label: Option<String>,
        /// True starts no further runs.
        pub suspend: Option<bool>,
        /// Allow, Forbid or Replace: what to do if the last run has not ended. Allow when absent.
        #[schemars(regex(pattern = "^(Allow|Forbid|Replace)$"))]
        pub concurrency_policy: Option<String>,
        /// How late a run may start.
        #[schemars(range(min = 0))]
        pub starting_deadline_seconds: Option<i64>,
        /// How many finished Jobs the member keeps. 3 when absent.
        #[schemars(range(min = 0, max = i32::MAX))]
        pub successful_jobs_history_limit: Option<i32>,
        /// How many failed Jobs the member keeps. 1 when absent.
        #[schemars(range(min = 0, max = i32::MAX))]
        pub failed_jobs_history_limit: Option<i32>,
        /// How often a run is retried. 6 when absent.
        #[schemars(range(min = 0, max = i32::MAX))]
        pub backoff_limit: Option<i32>,
        /// How long a run may take.
        #[schemars(range(min = 1))]
        pub active_deadline_seconds: Option<i64>,
        /// How long a finished Job is kept.
        #[schemars(range(min = 0, max = i32::MAX))]
        pub ttl_seconds_after_finished: Option<i32>,
    }
}

process_struct! {
    /// A Job that runs once for each new revision. The Job's name ends with the revision and the attempt.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "!has(self.per) || !has(self.perLabel)",
        "message": "give only one of per and perLabel"
    }]))]
    Hook {
        /// Cluster runs it on every cluster of the app, and Fleet on one of them. When absent: Fleet for a before hook,
        /// and Cluster for an after hook.
        pub per: Option<Per>,
        /// A label key. It runs on one cluster for each value of this label, and on none that lacks the label.
        #[schemars(length(max = 317), regex(pattern = patterns::LABEL_KEY))]
        pub per_label: Option<String>,
        /// How long each try may take. 10m when absent.
        pub timeout: Option<HumanDuration>,
        /// How often a failed try is repeated before the hook fails. 0 when absent.
        #[schemars(range(min = 0, max = 100))]
        pub retries: Option<u8>,
    }
}

/// On how many of an app's clusters a process runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Per {
    Cluster,
    Fleet,
}
