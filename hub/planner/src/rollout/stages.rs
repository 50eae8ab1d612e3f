//! Assigns an app's clusters to its stages.

use flotilla_crds::{Rollout, Stage, decision::RolloutProgress};
use flotilla_proto::ClusterName;

use crate::model::{Assignments, ClusterMap, Holds, MemberState, ReconcileInput, Share, affinity};

pub(super) struct StageClusters<'a> {
    pub stage: Stage,
    /// Sorted by name.
    pub clusters: Vec<&'a ClusterName>,
}

/// The stage that the gates are asked about, with the stages around it.
pub(super) struct CurrentStage<'a> {
    pub stage: &'a Stage,
    pub clusters: &'a [&'a ClusterName],
    pub earlier: &'a [StageClusters<'a>],
    pub later: &'a [StageClusters<'a>],
    /// Whether the stage passed its gates in an earlier reconcile.
    pub has_passed: bool,
    /// Whether approvals and soaks are skipped, because the revision was stable before or changes nothing.
    pub is_expedited: bool,
}

impl<'a> CurrentStage<'a> {
    /// Returns the clusters of the earlier stages and then of this one.
    pub fn clusters_so_far(&self) -> impl Iterator<Item = &'a ClusterName> {
        clusters_of(self.earlier).chain(self.clusters.iter().copied())
    }
}

pub(super) fn clusters_of<'a>(stages: &[StageClusters<'a>]) -> impl Iterator<Item = &'a ClusterName> {
    stages.iter().flat_map(|stage| stage.clusters.iter().copied())
}

/// Puts each wanted cluster in the first stage that takes it. The clusters that are left over form a last stage.
pub(super) fn assign<'a>(
    input: &ReconcileInput,
    strategy: &Rollout,
    wanted: &'a ClusterMap<Share>,
    assignments: &Assignments,
    holds: &Holds,
    progress: &mut RolloutProgress,
) -> Vec<StageClusters<'a>> {
    // Where a stage may take any cluster, it prefers one that has the revision, so that it keeps the same clusters.
    let revision = progress.revision;
    let lacks_revision = |cluster: &ClusterName| assignments.revision_of(cluster) != Some(revision);
    let is_held_back =
        |cluster: &ClusterName| lacks_revision(cluster) && holds.active_until(input, cluster).is_some();
    let preference = |cluster: &ClusterName| {
        let is_unavailable = input.member(cluster).is_none_or(MemberState::is_unavailable);
        (lacks_revision(cluster), is_held_back(cluster), is_unavailable, affinity(input.id, cluster))
    };
    let selects = |stage: &Stage, cluster| {
        input.member(cluster).is_some_and(|member| stage.selects(cluster, &member.labels))
    };

    let in_spec = strategy.stages.as_deref().filter(|_| !progress.is_full).unwrap_or_default();
    let mut remaining: Vec<_> = wanted.keys().collect();
    let mut stages = Vec::new();
    for (index, stage) in in_spec.iter().enumerate() {
        let mut clusters: Vec<_> = match stage.percent {
            Some(percent) => {
                remaining.sort_by_cached_key(|&cluster| {
                    (in_spec[index..].iter().any(|later| selects(later, cluster)), preference(cluster))
                });
                remaining
                    .drain(..(wanted.len() * usize::from(percent)).div_ceil(100).min(remaining.len()))
                    .collect()
            }
            None if stage.clusters.is_none() && stage.selector.is_none() => std::mem::take(&mut remaining),
            None => remaining.extract_if(.., |cluster| selects(stage, cluster)).collect(),
        };
        clusters.sort();
        stages.push(StageClusters { stage: stage.clone(), clusters });
    }
    if !remaining.is_empty() || stages.is_empty() {
        remaining.sort();
        let name = if in_spec.is_empty() { "all" } else { "rest" }.into();
        stages.push(StageClusters { stage: Stage { name, ..Stage::default() }, clusters: remaining });
    }
    remember_manned(&stages, progress);
    defer_to_last(&mut stages, is_held_back);
    refill_emptied(&mut stages, progress, |cluster| (!is_held_back(cluster)).then(|| preference(cluster)));
    stages
}

fn remember_manned(stages: &[StageClusters], progress: &mut RolloutProgress) {
    for StageClusters { stage, clusters } in stages {
        if !clusters.is_empty() && !progress.manned.contains(&stage.name) {
            progress.manned.push(stage.name.clone());
        }
    }
}

/// A held cluster waits in the last stage, so that it keeps the revision from no other. One that was held after its
/// update stays where it is, since the hold may be there to look into a failure.
fn defer_to_last(stages: &mut [StageClusters], is_held_back: impl Fn(&ClusterName) -> bool) {
    let Some((last, earlier)) = stages.split_last_mut() else { return };
    for stage in earlier {
        last.clusters.extend(stage.clusters.extract_if(.., |cluster| is_held_back(cluster)));
    }
    last.clusters.sort();
}

/// A stage that loses all its clusters before it has passed takes one from the next stage. Otherwise the rest would get
/// a revision that no cluster has tried. A stage that needs approval gives up none, nor is a cluster
/// taken that has no `preference`.
fn refill_emptied<K: Ord>(
    stages: &mut [StageClusters],
    progress: &RolloutProgress,
    preference: impl Fn(&ClusterName) -> Option<K>,
) {
    let needs_approval = |stage: &StageClusters| stage.stage.approval == Some(true);
    for index in 0..stages.len() {
        let Some((StageClusters { stage, clusters }, later)) = stages[index..].split_first_mut() else {
            continue;
        };
        let had_clusters = progress.manned.contains(&stage.name);
        if !clusters.is_empty() || !had_clusters || progress.passed.contains(&stage.name) {
            continue;
        }
        let next = later.iter_mut().find(|next| !next.clusters.is_empty() || needs_approval(next));
        if let Some(next) = next.filter(|next| !needs_approval(next)) {
            let candidates =
                next.clusters.iter().filter_map(|&cluster| Some((preference(cluster)?, cluster)));
            clusters.extend(candidates.min().map(|(_, cluster)| cluster));
            next.clusters.retain(|cluster| !clusters.contains(cluster));
        }
    }
}
