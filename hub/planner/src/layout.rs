//! Who runs what and who is leaving: by cluster here, and grouped in the status.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{
    Assignment, Leaving, Override, WaitingFor, WebAppSpec, WebAppStatus,
    blocks::{Autoscaling, StringMap},
};
use flotilla_proto::ClusterName;

/// What one cluster is to run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Share {
    pub revision: i64,
    /// With autoscaling, the fewest.
    pub replicas: i32,
    pub max_replicas: Option<i32>,
}

fn latest_first<'a>(
    spec: &'a WebAppSpec,
    cluster: &'a ClusterName,
    labels: &'a StringMap,
) -> impl Iterator<Item = &'a Override> {
    spec.overrides.iter().flatten().rev().filter(|change| change.applies_to(cluster, labels))
}

fn scalings<'a>(
    spec: &'a WebAppSpec,
    cluster: &'a ClusterName,
    labels: &'a StringMap,
) -> impl Iterator<Item = &'a Autoscaling> {
    latest_first(spec, cluster, labels)
        .filter_map(|change| change.autoscaling.as_ref())
        .chain(&spec.autoscaling)
}

impl Share {
    /// The cluster is chosen, but the app's first revision has not reached its stage.
    pub(crate) const NO_REVISION: i64 = 0;

    pub(crate) fn is_autoscaled(spec: &WebAppSpec, cluster: &ClusterName, labels: &StringMap) -> bool {
        scalings(spec, cluster, labels).find_map(|own| own.enabled) == Some(true)
    }

    /// Counts come from the spec, never from a revision, so that they take effect at once.
    pub(crate) fn of(spec: &WebAppSpec, revision: i64, cluster: &ClusterName, labels: &StringMap) -> Self {
        let scaling = || scalings(spec, cluster, labels);
        if Self::is_autoscaled(spec, cluster, labels) {
            let replicas = scaling().find_map(|own| own.min_replicas).unwrap_or(1);
            return Self { revision, replicas, max_replicas: scaling().find_map(|own| own.max_replicas) };
        }
        Self {
            revision,
            replicas: latest_first(spec, cluster, labels)
                .find_map(|change| change.replicas)
                .or(spec.replicas)
                .unwrap_or(1),
            max_replicas: None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Layout {
    pub assigned: BTreeMap<ClusterName, Share>,
    /// A leaving cluster is also assigned, until it waits only for its removal.
    pub leaving: BTreeMap<ClusterName, WaitingFor>,
    /// Added clusters that have not yet been Ready.
    pub arriving: BTreeSet<ClusterName>,
}

impl Layout {
    pub fn of(status: &WebAppStatus) -> Self {
        let mut layout = Self::default();
        for &Assignment { revision, replicas, max_replicas, ref clusters } in &status.assignments {
            layout.assigned.extend(
                clusters.iter().map(|name| (name.clone(), Share { revision, replicas, max_replicas })),
            );
        }
        for Leaving { waiting_for, clusters } in &status.leaving {
            layout.leaving.extend(clusters.iter().map(|name| (name.clone(), *waiting_for)));
        }
        layout.arriving = status.decision.iter().flat_map(|decision| &decision.arriving).cloned().collect();
        layout
    }

    pub fn leaving_for(&self, what: WaitingFor) -> impl Iterator<Item = &ClusterName> {
        self.leaving.iter().filter(move |(_, waiting_for)| **waiting_for == what).map(|(name, _)| name)
    }

    /// The clusters that are to lose their copy now.
    pub fn removing(&self) -> impl Iterator<Item = &ClusterName> {
        self.leaving_for(WaitingFor::Removal).filter(|name| !self.assigned.contains_key(*name))
    }

    /// Every cluster that may hold a copy, once each.
    pub fn clusters(&self) -> impl Iterator<Item = &ClusterName> {
        self.assigned.keys().chain(self.removing())
    }

    pub fn assignments(&self) -> Vec<Assignment> {
        let assignment = |(Share { revision, replicas, max_replicas }, clusters)| Assignment {
            revision,
            replicas,
            max_replicas,
            clusters,
        };
        group(&self.assigned).map(assignment).collect()
    }

    pub fn leaving_groups(&self) -> Vec<Leaving> {
        group(&self.leaving).map(|(waiting_for, clusters)| Leaving { waiting_for, clusters }).collect()
    }
}

pub(crate) fn group<T: Ord + Copy>(
    by_cluster: &BTreeMap<ClusterName, T>,
) -> impl Iterator<Item = (T, Vec<ClusterName>)> {
    let mut groups = BTreeMap::<T, Vec<ClusterName>>::new();
    for (name, &value) in by_cluster {
        groups.entry(value).or_default().push(name.clone());
    }
    groups.into_iter()
}
