//! Diffs an app's current children against its next ones, and groups the clusters whose changes are the same.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use flotilla_planner::preview::ClusterPreview;
use flotilla_proto::{AppId, ChildSet, ClusterName};
use serde::Serialize;
use serde_json::Value;

use super::child_effects::{ChildEffects, ChildVersions, pair_children};
use crate::view::diff;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChildrenDiff {
    pub clusters: BTreeSet<ClusterName>,
    pub restarts_pods: bool,
    #[serde(flatten)]
    pub effects: ChildEffects,
    /// The diff on the first of the clusters. On the others, only its context lines may be different.
    pub diff: String,
}

/// The clusters that have the same current children and the same next ones, and so need to be diffed only once.
struct ChildSetPair<'a> {
    current: Option<&'a ChildSet>,
    next: &'a ChildSet,
    clusters: BTreeSet<ClusterName>,
}

/// Returns one diff for each distinct set of changed lines, sorted by cluster.
pub fn diff_children(
    app: &AppId,
    current: &BTreeMap<ClusterName, ClusterPreview>,
    next: &BTreeMap<ClusterName, ClusterPreview>,
) -> Result<Vec<ChildrenDiff>> {
    let mut diff_by_changed_lines = BTreeMap::<(String, ChildEffects), ChildrenDiff>::new();
    for pair in distinct_pairs(current, next) {
        let pair_diff = pair.into_diff(app)?;
        let changed_lines = diff::changed_lines(&pair_diff.diff);
        if changed_lines.is_empty() {
            continue;
        }
        let key = (changed_lines, pair_diff.effects.clone());
        if let Some(same_diff) = diff_by_changed_lines.get_mut(&key) {
            same_diff.clusters.extend(pair_diff.clusters);
        } else {
            diff_by_changed_lines.insert(key, pair_diff);
        }
    }
    let mut diffs: Vec<_> = diff_by_changed_lines.into_values().collect();
    diffs.sort_by(|a, b| a.clusters.cmp(&b.clusters));
    Ok(diffs)
}

/// Returns the pairs to diff, sorted by cluster. It leaves out the clusters whose next children cannot be rendered.
fn distinct_pairs<'a>(
    current: &'a BTreeMap<ClusterName, ClusterPreview>,
    next: &'a BTreeMap<ClusterName, ClusterPreview>,
) -> Vec<ChildSetPair<'a>> {
    let mut pair_by_digests = BTreeMap::new();
    for (name, next_cluster) in next {
        let Ok(next_children) = &next_cluster.children else { continue };
        // A gained cluster gets what the app's other clusters have, so listing all its children would say nothing new.
        if !current.is_empty() && !current.contains_key(name) {
            continue;
        }
        let current_children = current.get(name).and_then(|cluster| cluster.children.as_ref().ok());
        let digests = (current_children.map(ChildSet::digest), next_children.digest());
        let new_pair =
            ChildSetPair { current: current_children, next: next_children, clusters: BTreeSet::new() };
        pair_by_digests.entry(digests).or_insert(new_pair).clusters.insert(name.clone());
    }
    let mut pairs: Vec<_> = pair_by_digests.into_values().collect();
    pairs.sort_by(|a, b| a.clusters.cmp(&b.clusters));
    pairs
}

impl ChildSetPair<'_> {
    fn into_diff(self, app: &AppId) -> Result<ChildrenDiff> {
        let current =
            self.current.map(|children| without_share(children, app)).transpose()?.unwrap_or_default();
        let next = without_share(self.next, app)?;
        let pairs = pair_children(&current, &next);
        let diff =
            pairs.iter().map(|ChildVersions { title, current, next }| diff::unified(title, current, next));
        let effects = ChildEffects::of(&pairs);
        Ok(ChildrenDiff {
            clusters: self.clusters,
            restarts_pods: !effects.restarted.is_empty(),
            effects,
            diff: diff.collect::<Result<_>>()?,
        })
    }
}

/// Returns the children without the replica counts of the cluster's share, which the plan shows separately. Those of
/// workers and objects stay.
fn without_share(child_set: &ChildSet, app: &AppId) -> Result<Vec<Value>> {
    let mut children = child_set.decode()?;
    for child in children.iter_mut().filter(|child| child["metadata"]["name"] == *app.name) {
        let counts: &[&str] = match child["kind"].as_str() {
            Some("Deployment") => &["replicas"],
            Some("HorizontalPodAutoscaler") => &["minReplicas", "maxReplicas"],
            _ => &[],
        };
        if let Some(spec) = child.get_mut("spec").and_then(Value::as_object_mut) {
            spec.retain(|key, _| !counts.contains(&key.as_str()));
        }
    }
    Ok(children)
}

/// The children that stay behind on clusters that the app would lose.
#[derive(Serialize)]
pub struct LeftBehind {
    pub clusters: BTreeSet<ClusterName>,
    pub released: BTreeSet<String>,
}

pub fn left_behind(
    current: &BTreeMap<ClusterName, ClusterPreview>,
    next: &BTreeMap<ClusterName, ClusterPreview>,
) -> Result<Vec<LeftBehind>> {
    let mut clusters_by_digest = BTreeMap::new();
    for (name, cluster) in current.iter().filter(|(name, _)| !next.contains_key(*name)) {
        let Ok(children) = &cluster.children else { continue };
        clusters_by_digest.entry(children.digest()).or_insert((children, Vec::new())).1.push(name.clone());
    }
    let mut clusters_by_released = BTreeMap::<_, BTreeSet<_>>::new();
    for (children, clusters) in clusters_by_digest.into_values() {
        let ChildEffects { released, .. } = ChildEffects::of(&pair_children(&children.decode()?, &[]));
        if !released.is_empty() {
            clusters_by_released.entry(released).or_default().extend(clusters);
        }
    }
    Ok(clusters_by_released
        .into_iter()
        .map(|(released, clusters)| LeftBehind { clusters, released })
        .collect())
}
