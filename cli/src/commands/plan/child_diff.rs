//! Diffs an app's current children against its next ones, and groups the clusters whose changes are the same.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use flotilla_planner::preview::ClusterPreview;
use flotilla_proto::{ChildSet, ClusterName};
use serde::Serialize;
use serde_json::Value;

use crate::view::diff;

/// The length of the hash that ends the name of a rendered ConfigMap or Secret.
const NAME_HASH_LENGTH: usize = 8;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ChildrenDiff {
    pub clusters: BTreeSet<ClusterName>,
    pub restarts_pods: bool,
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
    current: &BTreeMap<ClusterName, ClusterPreview>,
    next: &BTreeMap<ClusterName, ClusterPreview>,
) -> Result<Vec<ChildrenDiff>> {
    let mut diff_by_changed_lines = BTreeMap::<String, ChildrenDiff>::new();
    for pair in distinct_pairs(current, next) {
        let pair_diff = pair.into_diff()?;
        let changed_lines: String =
            pair_diff.diff.split_inclusive('\n').filter(|line| !line.starts_with(' ')).collect();
        if let Some(same_diff) = diff_by_changed_lines.get_mut(&changed_lines) {
            same_diff.clusters.extend(pair_diff.clusters);
        } else if !changed_lines.is_empty() {
            diff_by_changed_lines.insert(changed_lines, pair_diff);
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
    fn into_diff(self) -> Result<ChildrenDiff> {
        let current_children = self.current.map(children_by_title).transpose()?.unwrap_or_default();
        let next_children = children_by_title(self.next)?;
        let titles: BTreeSet<_> = current_children.keys().chain(next_children.keys()).collect();

        let mut diff = String::new();
        let mut restarts_pods = false;
        for title in titles {
            let current = current_children.get(title).unwrap_or(&Value::Null);
            let next = next_children.get(title).unwrap_or(&Value::Null);
            diff += &diff::unified(title, current, next)?;
            restarts_pods |=
                current["kind"] == "Deployment" && current["spec"]["template"] != next["spec"]["template"];
        }
        Ok(ChildrenDiff { clusters: self.clusters, restarts_pods, diff })
    }
}

/// Returns the children by title, without their replica counts, which the plan shows separately.
fn children_by_title(child_set: &ChildSet) -> Result<BTreeMap<String, Value>> {
    let mut children = BTreeMap::new();
    for mut child in child_set.decode()? {
        if let Some(spec) = child.get_mut("spec").and_then(Value::as_object_mut) {
            spec.retain(|key, _| !matches!(key.as_str(), "replicas" | "minReplicas" | "maxReplicas"));
        }
        children.insert(title_of(&child), child);
    }
    Ok(children)
}

/// Returns a child's kind and name. The content hash in the name of a ConfigMap or a Secret is left out, so that its
/// next version is diffed against its current one.
fn title_of(child: &Value) -> String {
    let kind = child["kind"].as_str().unwrap_or_default();
    let name = child["metadata"]["name"].as_str().unwrap_or_default();
    let is_hash = |suffix: &str| {
        suffix.len() == NAME_HASH_LENGTH && suffix.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    match name.rsplit_once('-') {
        Some((base_name, suffix)) if matches!(kind, "ConfigMap" | "Secret") && is_hash(suffix) => {
            format!("{kind} {base_name}")
        }
        _ => format!("{kind} {name}"),
    }
}
