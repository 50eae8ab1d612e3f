//! What one cluster is to run.

use flotilla_crds::{
    Override, WebAppSpec,
    blocks::{Autoscaling, StringMap},
};
use flotilla_proto::ClusterName;

/// One cluster's revision and replica count.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    pub revision: i64,
    /// With autoscaling, this is the autoscaler's minimum.
    pub replicas: i32,
    /// The autoscaler's maximum, or `None` without autoscaling.
    pub max_replicas: Option<i32>,
}

impl Share {
    /// The revision of a cluster that is chosen, but whose stage the app's first rollout has not reached yet.
    pub(crate) const NO_REVISION: i64 = 0;

    /// Reads a cluster's counts from the spec. Revisions hold no counts, so scaling needs no rollout.
    pub(crate) fn from_spec(
        spec: &WebAppSpec,
        revision: i64,
        cluster: &ClusterName,
        labels: &StringMap,
    ) -> Self {
        if Self::is_autoscaled(spec, cluster, labels) {
            let layers = || autoscaling_layers(spec, cluster, labels);
            let replicas = layers().find_map(|layer| layer.min_replicas).unwrap_or(1);
            return Self { revision, replicas, max_replicas: layers().find_map(|layer| layer.max_replicas) };
        }
        let overridden = overrides_last_first(spec, cluster, labels).find_map(|entry| entry.replicas);
        Self { revision, replicas: overridden.or(spec.replicas).unwrap_or(1), max_replicas: None }
    }

    /// Returns the most replicas that the cluster may run.
    pub(crate) fn most_replicas(self) -> i32 {
        self.max_replicas.unwrap_or(self.replicas)
    }

    /// Returns the most replicas that these clusters may run together.
    pub(crate) fn most_in_all<'a>(shares: impl Iterator<Item = &'a Self>) -> i32 {
        shares.map(|share| share.most_replicas()).fold(0, i32::saturating_add)
    }

    pub(crate) fn is_autoscaled(spec: &WebAppSpec, cluster: &ClusterName, labels: &StringMap) -> bool {
        autoscaling_layers(spec, cluster, labels).find_map(|layer| layer.enabled) == Some(true)
    }
}

fn overrides_last_first<'a>(
    spec: &'a WebAppSpec,
    cluster: &'a ClusterName,
    labels: &'a StringMap,
) -> impl Iterator<Item = &'a Override> {
    spec.overrides.iter().flatten().rev().filter(|entry| entry.applies_to(cluster, labels))
}

/// Returns the `autoscaling` blocks that apply to a cluster, in order of precedence.
fn autoscaling_layers<'a>(
    spec: &'a WebAppSpec,
    cluster: &'a ClusterName,
    labels: &'a StringMap,
) -> impl Iterator<Item = &'a Autoscaling> {
    overrides_last_first(spec, cluster, labels)
        .filter_map(|entry| entry.autoscaling.as_ref())
        .chain(&spec.autoscaling)
}
