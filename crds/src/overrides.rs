//! Overrides, which change an app's spec on some of its clusters.

use flotilla_proto::ClusterName;
use k8s_openapi::api::core::v1::{EnvVar, ResourceRequirements};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    ChildPatch, CronJob, Selector, Worker,
    blocks::{Autoscaling, HttpRoute, Ingress, RawObject, Service, ServiceAccount, StringMap},
    patterns,
    selector::selects_cluster,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.clusters) != has(self.selector)",
    "message": "give exactly one of clusters and selector"
}, {
    "rule": "!self.?autoscaling.share.hasValue()",
    "message": "an override cannot set autoscaling.share; set it in spec.autoscaling"
}]))]
pub struct Override {
    /// A name by which `flotilla explain` and warnings refer to this override. Changing it makes no new revision.
    #[schemars(length(max = 63), regex(pattern = patterns::DNS_LABEL))]
    pub name: Option<String>,
    /// The clusters that it applies to, by name.
    #[schemars(with = "Option<Vec<String>>", length(min = 1, max = 5000), inner(length(max = 63), regex(pattern = patterns::DNS_LABEL)))]
    pub clusters: Option<Vec<ClusterName>>,
    /// The clusters that it applies to, by label.
    pub selector: Option<Selector>,
    /// Replaces the registry in every container's image. Repository and tag stay.
    #[schemars(length(max = 255), regex(pattern = "^[a-zA-Z0-9][a-zA-Z0-9.:/_-]*[a-zA-Z0-9]$"))]
    pub registry: Option<String>,
    /// Replaces spec.image.
    #[schemars(length(max = 512), regex(pattern = "^\\S+$"))]
    pub image: Option<String>,
    /// Replaces spec.replicas.
    #[schemars(range(min = 0, max = i32::MAX))]
    pub replicas: Option<i32>,
    /// Replaces spec.args.
    pub args: Option<Vec<String>>,
    /// Merged into spec.config.
    pub config: Option<StringMap>,
    /// Merged into spec.files.
    pub files: Option<StringMap>,
    /// Merged into spec.env by name.
    pub env: Option<Vec<EnvVar>>,
    /// Merged into spec.resources.
    pub resources: Option<ResourceRequirements>,
    /// Merged into spec.service.
    pub service: Option<Service>,
    /// Merged into spec.serviceAccount.
    pub service_account: Option<ServiceAccount>,
    /// Merged into spec.ingress.
    pub ingress: Option<Ingress>,
    /// Merged into spec.httpRoute.
    pub http_route: Option<HttpRoute>,
    /// Merged into spec.autoscaling.
    pub autoscaling: Option<Autoscaling>,
    /// Merged into spec.podAnnotations.
    pub pod_annotations: Option<StringMap>,
    /// Merged into spec.podSpec, by Kubernetes' list keys.
    pub pod_spec: Option<RawObject>,
    /// Merged into spec.workers by name.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub workers: Option<Vec<Worker>>,

    /// Merged into spec.cronJobs by name.
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub cron_jobs: Option<Vec<CronJob>>,

    /// Merged into spec.objects by kind and name.
    #[schemars(length(max = 100))]
    pub objects: Option<Vec<RawObject>>,

    /// Applied after spec.patches.
    #[schemars(length(max = 64))]
    pub patches: Option<Vec<ChildPatch>>,

    /// What to remove, before the rest of this override is merged.
    pub unset: Option<Unset>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Unset {
    /// Keys of config.
    pub config: Option<Vec<String>>,
    /// Names of variables.
    pub env: Option<Vec<String>>,
    /// Paths of files.
    pub files: Option<Vec<String>>,
    /// Names of workers.
    pub workers: Option<Vec<String>>,
    /// Names of cron jobs.
    pub cron_jobs: Option<Vec<String>>,
    /// Objects, each as KIND/NAME.
    pub objects: Option<Vec<String>>,
    /// Patches, each as KIND/NAME, or as KIND if it has no name.
    pub patches: Option<Vec<String>>,
}

impl Override {
    /// Returns its name, or else its place in the spec, as in `overrides[0]`.
    pub fn title(&self, index: usize) -> String {
        self.name.clone().unwrap_or_else(|| format!("overrides[{index}]"))
    }

    pub fn applies_to(&self, cluster: &ClusterName, labels: &StringMap) -> bool {
        selects_cluster(&self.clusters, &self.selector, cluster, labels)
    }
}
