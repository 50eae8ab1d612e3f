//! Diffs an app's current hooks against its next ones. Hooks are not children, so `child_diff` does not see them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use flotilla_planner::preview::Preview;
use flotilla_proto::{ClusterName, Digest};
use serde::Serialize;
use serde_json::{Value, json};

use super::child_effects::{ChildVersions, pair_children};
use crate::view::diff;

/// The Jobs of the hooks on each cluster that has some.
pub type HookJobs = BTreeMap<ClusterName, Vec<Value>>;

#[derive(Serialize)]
pub struct HooksDiff {
    pub clusters: BTreeSet<ClusterName>,
    /// The diff on the first of the clusters. On the others, only its context lines may be different.
    pub diff: String,
}

/// Returns one diff for each distinct set of changed lines. `schedules` are those of the live and the proposed spec.
pub fn diff_hooks<'a>(
    clusters: impl Iterator<Item = &'a ClusterName>,
    current: &HookJobs,
    preview: &Preview,
    schedules: [Vec<String>; 2],
) -> Result<Vec<HooksDiff>> {
    let [old, new] = schedules.map(|lines| json!((!lines.is_empty()).then_some(lines)));
    let schedule_diff = diff::unified("order and place", &old, &new)?;

    let mut clusters_by_jobs = BTreeMap::new();
    for cluster in clusters {
        let jobs = [current, &preview.hook_jobs].map(|jobs| jobs.get(cluster).map_or(&[][..], Vec::as_slice));
        let (_, group) =
            clusters_by_jobs.entry(Digest::of(json!(jobs).to_string())).or_insert((jobs, BTreeSet::new()));
        group.insert(cluster.clone());
    }
    let mut groups = Vec::from_iter(clusters_by_jobs.into_values());
    groups.sort_by(|(_, one), (_, other)| one.cmp(other));

    let mut diff_by_changed_lines = BTreeMap::new();
    for ([current, next], clusters) in groups {
        let mut diff = schedule_diff.clone();
        for ChildVersions { title, current, next } in pair_children(current, next) {
            diff += &diff::unified(&title, current, next)?;
        }
        if !diff.is_empty() {
            let same = diff_by_changed_lines.entry(diff::changed_lines(&diff));
            same.or_insert(HooksDiff { clusters: BTreeSet::new(), diff }).clusters.extend(clusters);
        }
    }
    let mut diffs = Vec::from_iter(diff_by_changed_lines.into_values());
    diffs.sort_by(|one, other| one.clusters.cmp(&other.clusters));
    Ok(diffs)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_job_or_order_is_a_change_and_clusters_share_its_diff() {
        let clusters = ["a", "b"].map(ClusterName::new);
        let jobs = |command: &str| -> HookJobs {
            let job = |cluster| json!({"kind": "Job", "metadata": {"name": "migrate"}, "on": cluster, "spec": command});
            clusters.iter().map(|cluster| (cluster.clone(), vec![job(cluster)])).collect()
        };
        let diffs = |command: &str, order: [&str; 2]| {
            let mut preview = Preview::default();
            preview.hook_jobs = jobs(command);
            let schedules = [["one", "two"], order].map(|lines| lines.map(String::from).into());
            diff_hooks(clusters.iter(), &jobs("old"), &preview, schedules).unwrap()
        };
        assert!(diffs("old", ["one", "two"]).is_empty());
        assert!(diffs("old", ["two", "one"])[0].diff.starts_with("@@ order and place\n"));
        let [only] = &diffs("new", ["one", "two"])[..] else { panic!("the clusters do not share a diff") };
        assert_eq!(only.clusters.len(), 2);
        assert_eq!(diff::changed_lines(&only.diff), "@@ Job migrate\n-spec: old\n+spec: new\n");
    }
}
