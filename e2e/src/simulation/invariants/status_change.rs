//! One write of a WebApp's status, and the checker's ways of reading a status.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use flotilla_crds::{WaitingFor, WebAppSpec, WebAppStatus};
use flotilla_proto::ClusterName;

/// A cluster that gains an app has this in place of a revision while it waits for its stage.
pub(super) const NO_REVISION: i64 = 0;

#[derive(Clone, Copy)]
pub(super) struct StatusChange<'a> {
    pub app: &'a str,
    /// With what the policies that the hub had seen give it.
    pub spec: &'a WebAppSpec,
    pub previous: &'a WebAppStatus,
    pub next: &'a WebAppStatus,
    pub now: Duration,
}

#[derive(Clone, Copy)]
pub(super) struct AssignedShare {
    pub revision: i64,
    pub replicas: u64,
}

pub(super) fn shares_in(status: &WebAppStatus) -> BTreeMap<&ClusterName, AssignedShare> {
    let mut shares = BTreeMap::new();
    for group in &status.assignments {
        let share = AssignedShare { revision: group.revision, replicas: group.replicas as u64 };
        shares.extend(group.clusters.iter().map(|cluster| (cluster, share)));
    }
    shares
}

pub(super) fn leaving_in(status: &WebAppStatus) -> BTreeSet<&ClusterName> {
    leaving_where(status, |_| true)
}

/// Returns the clusters that the app is leaving, and whose removal waits for something that `filter` selects.
pub(super) fn leaving_where(
    status: &WebAppStatus,
    filter: impl Fn(WaitingFor) -> bool,
) -> BTreeSet<&ClusterName> {
    status
        .leaving
        .iter()
        .filter(|group| filter(group.waiting_for))
        .flat_map(|group| &group.clusters)
        .collect()
}

/// Describes a status in one line, for the trace and for failures.
pub fn summarise(status: &WebAppStatus) -> String {
    let rows = status.clusters.iter().map(|row| {
        format!("{}={}r{}x{} {}", row.name, row.state, row.revision.unwrap_or(0), row.replicas, row.reason)
    });
    let rows: Vec<_> = rows.collect();
    let reason = status.conditions.first().map_or("", |ready| &ready.reason);
    let stamp = status.decision.as_ref().map(|decision| decision.stamp);
    let bounds = status.assignments.iter().filter_map(|group| {
        Some(format!(" {:?}={}..{}", group.clusters, group.replicas, group.max_replicas?))
    });
    let bounds: String = bounds.collect();
    format!("{reason} {stamp:?} r{:?} stable {:?} {rows:?}{bounds}", status.revision, status.stable_revision)
}
