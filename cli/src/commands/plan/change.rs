//! The difference between what an app runs now and the planner's preview of it, as data and as text.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use flotilla_crds::{State, Stored, WebApp, duration::HumanDuration};
use flotilla_planner::{
    format::short_list,
    preview::{ClusterPreview, Preview, StagePlan},
};
use flotilla_proto::{AppId, ClusterName};
use serde::Serialize;

use super::{
    child_diff::{ChildrenDiff, LeftBehind, diff_children, left_behind},
    cron_moves::{CronJobMove, cron_job_moves},
    dns_change::DnsChange,
    gates::{GatePlan, hook_schedule},
    hook_diff::{HookJobs, HooksDiff, diff_hooks},
};
use crate::{
    app::WebAppExt,
    view::{
        policies::{PolicyEffects, describe_field},
        text,
        wait::WaitView,
    },
};

const MAX_WARNINGS_SHOWN: usize = 10;
/// The name of the single stage that an app has if its spec lists none.
const IMPLICIT_STAGE: &str = "all";

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppChange {
    /// `NAMESPACE/NAME`.
    app: String,
    namespace: String,
    name: String,
    is_new: bool,
    /// The revision that the spec would have.
    revision: i64,
    #[serde(rename = "fields")]
    changed_fields: BTreeSet<String>,
    gained: BTreeSet<ClusterName>,
    lost: BTreeSet<ClusterName>,
    /// The clusters in `lost` whose removal would wait for approval.
    held: BTreeSet<ClusterName>,
    left_behind: Vec<LeftBehind>,
    replicas: Vec<ReplicaChange>,
    cron_jobs: Vec<CronJobMove>,
    pub dns: Option<DnsChange>,
    /// The names that would join `spec.secrets`. A plan reads no Secret, so these may be missing from the children.
    added_secrets: BTreeSet<String>,
    children: Vec<ChildrenDiff>,
    /// The clusters on which `adopt` would take over what runs already. The hub cannot see those pods, which may restart.
    adopts_on: BTreeSet<ClusterName>,
    restarts_pods: bool,
    hook_changes: Vec<HooksDiff>,
    #[serde(flatten)]
    gates: GatePlan,
    /// Empty unless some cluster would get a new revision.
    stages: Vec<PlannedStage>,
    /// The clusters that would not get the revision at once, grouped by what they would wait for.
    rollout_waits: Vec<WaitingClusters>,
    /// The clusters that cannot take the revision, each with the cause and the fix. The warnings say so too.
    unable: BTreeMap<ClusterName, String>,
    warnings: Vec<String>,
    depends_on: Vec<String>,
    #[serde(flatten)]
    pub policies: PolicyEffects,
}

/// The clusters whose replica count would change in the same way.
#[derive(Serialize)]
pub struct ReplicaChange {
    clusters: BTreeSet<ClusterName>,
    /// `None` for clusters that the app would gain.
    from: Option<ReplicaCount>,
    /// `None` for clusters that the app would lose.
    to: Option<ReplicaCount>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
struct ReplicaCount {
    replicas: i32,
    max_replicas: Option<i32>,
}

#[derive(Serialize)]
struct PlannedStage {
    name: String,
    clusters: BTreeSet<ClusterName>,
    approval: bool,
    soak: Option<HumanDuration>,
}

#[derive(Serialize)]
struct WaitingClusters {
    clusters: BTreeSet<ClusterName>,
    #[serde(flatten)]
    wait: WaitView,
}

impl AppChange {
    pub fn new(
        id: &AppId,
        live: Option<&Stored<WebApp>>,
        proposed: &Stored<WebApp>,
        changed_fields: BTreeSet<String>,
        current: &BTreeMap<ClusterName, ClusterPreview>,
        current_hooks: &HookJobs,
        preview: &Preview,
    ) -> Result<Self> {
        let current_clusters: BTreeSet<_> = current.keys().cloned().collect();
        let next_clusters: BTreeSet<_> = preview.clusters.keys().cloned().collect();
        let children = diff_children(id, current, &preview.clusters)?;
        let has_rollout =
            current.is_empty() || current.values().any(|cluster| cluster.share.revision != preview.revision);
        let render_errors = preview.clusters.iter().filter_map(|(name, cluster)| {
            let error = cluster.children.as_ref().err()?;
            Some(format!("cannot render for {name}: {error}"))
        });
        // As with the children, a gained cluster gets what the others have.
        let rendered =
            preview.clusters.iter().filter(|(_, cluster)| cluster.children.is_ok()).map(|(name, _)| name);
        let compared = rendered.filter(|name| current.is_empty() || current.contains_key(*name));
        let schedules = [live.map(hook_schedule).unwrap_or_default(), hook_schedule(proposed)];
        let live_status = live.and_then(|live| live.status.as_ref().ok());
        let listed_secrets = |app: &Stored<WebApp>| -> BTreeSet<_> {
            app.spec.iter().flat_map(|spec| spec.secrets.iter().flatten().cloned()).collect()
        };
        let adopts_on = adopting_clusters(live, proposed, &next_clusters);
        Ok(Self {
            app: id.to_string(),
            namespace: id.namespace.to_string(),
            name: id.name.to_string(),
            is_new: live.is_none(),
            revision: preview.revision,
            changed_fields,
            gained: &next_clusters - &current_clusters,
            lost: &current_clusters - &next_clusters,
            held: preview.held_removals.iter().cloned().collect(),
            left_behind: left_behind(current, &preview.clusters)?,
            replicas: replica_changes(current, &preview.clusters),
            cron_jobs: cron_job_moves(
                live_status.map_or(&[], |status| &status.cron_jobs),
                &preview.cron_jobs,
            ),
            dns: None,
            added_secrets: &listed_secrets(proposed) - &live.map(listed_secrets).unwrap_or_default(),
            unable: preview.unable.clone(),
            restarts_pods: !adopts_on.is_empty() || children.iter().any(|diff| diff.restarts_pods),
            adopts_on,
            children,
            hook_changes: diff_hooks(compared, current_hooks, preview, schedules)?,
            gates: GatePlan::new(proposed, current, preview),
            stages: if has_rollout {
                preview.stages.iter().map(PlannedStage::of).collect()
            } else {
                Vec::new()
            },
            rollout_waits: group_waits(preview),
            warnings: preview.warnings.iter().cloned().chain(render_errors).collect(),
            depends_on: proposed.dependencies().map(String::from).collect(),
            policies: PolicyEffects::default(),
        })
    }

    pub fn to_text(&self) -> String {
        let cause = if self.is_new {
            "new".into()
        } else if self.changed_fields.is_empty() && !self.policies.from_policies.is_empty() {
            "affected by the change of clusters or policies".into()
        } else if self.changed_fields.is_empty() {
            "affected by the clusters' change".into()
        } else {
            format!("changes {}", text::list_all(&self.changed_fields))
        };
        let mut text = text::lines([format!("WebApp {}: {cause} (revision {})", self.app, self.revision)]);
        text += &text::lines(self.replicas.iter().map(ReplicaChange::to_line));
        text += &text::lines(self.left_behind.iter().map(|LeftBehind { clusters, released }| {
            format!(
                "  - on {}, releases, and does not delete, {}",
                short_list(clusters),
                text::list_all(released)
            )
        }));
        text += &text::lines(self.cron_jobs.iter().map(CronJobMove::to_line));
        text.extend(self.dns.as_ref().map(DnsChange::to_text));
        text += &text::lines(
            self.added_secrets
                .iter()
                .map(|name| format!("  + delivers the Secret {name}, if it is labelled for delivery")),
        );
        for ChildrenDiff { clusters, restarts_pods, effects, diff } in &self.children {
            let effect = match restarts_pods {
                true => "pods restart",
                false if clusters.is_disjoint(&self.adopts_on) => "no pod restarts",
                false => "pods may restart",
            };
            text += &format!("  ~ children on {} ({effect}):\n", short_list(clusters));
            text += &text::indent(&effects.to_text(), 4);
            text += &text::indent(diff, 6);
        }
        for HooksDiff { clusters, diff } in &self.hook_changes {
            text += &format!("  ~ hooks on {}:\n{}", short_list(clusters), text::indent(diff, 6));
        }
        text += &text::lines(
            self.policies.from_policies.iter().map(|field| format!("  {}", describe_field(field))),
        );
        text += &text::lines(
            self.policies.lines().iter().map(|(label, line)| format!("  {}: {line}", label.to_lowercase())),
        );
        if !self.depends_on.is_empty() {
            text += &text::lines([format!(
                "  a new revision follows {} on each cluster",
                text::list_all(&self.depends_on)
            )]);
        }
        text += &self.gates.to_text();
        let has_only_implicit_stage = matches!(&self.stages[..], [stage] if stage.name == IMPLICIT_STAGE);
        if !has_only_implicit_stage {
            text += &text::lines(self.stages.iter().zip(1..).map(|(stage, number)| stage.to_line(number)));
        }
        text += &text::lines(self.rollout_waits.iter().map(WaitingClusters::to_line));
        if !self.adopts_on.is_empty() {
            text += &format!(
                "  adopts any objects of the same names on {}; their pods restart unless the pod template stays the \
                 same\n",
                short_list(&self.adopts_on)
            );
        } else if self.children.is_empty() && !self.is_new {
            text += "  No pod restarts.\n";
        }
        text + &text::lines(
            self.warnings.iter().take(MAX_WARNINGS_SHOWN).map(|warning| format!("  ! {warning}")),
        )
    }
}

/// Returns the clusters where the app would adopt, and does not run a Deployment of its own yet.
fn adopting_clusters(
    live: Option<&Stored<WebApp>>,
    proposed: &Stored<WebApp>,
    clusters: &BTreeSet<ClusterName>,
) -> BTreeSet<ClusterName> {
    if !proposed.spec.as_ref().is_ok_and(|spec| spec.adopt == Some(true)) {
        return BTreeSet::new();
    }
    let rows = live.iter().flat_map(|live| &live.status).flat_map(|status| status.all_rows());
    let running = rows.filter(|row| row.image.is_some() || row.state == State::Ready);
    clusters - &running.map(|row| row.name).collect()
}

pub fn replica_changes(
    current: &BTreeMap<ClusterName, ClusterPreview>,
    next: &BTreeMap<ClusterName, ClusterPreview>,
) -> Vec<ReplicaChange> {
    let count_of = |cluster: &ClusterPreview| ReplicaCount {
        replicas: cluster.share.replicas,
        max_replicas: cluster.share.max_replicas,
    };
    let mut clusters_by_change = BTreeMap::<_, BTreeSet<_>>::new();
    for name in current.keys().chain(next.keys()) {
        let (from, to) = (current.get(name).map(count_of), next.get(name).map(count_of));
        if from != to {
            clusters_by_change.entry((from, to)).or_default().insert(name.clone());
        }
    }
    clusters_by_change
        .into_iter()
        .map(|((from, to), clusters)| ReplicaChange { clusters, from, to })
        .collect()
}

fn group_waits(preview: &Preview) -> Vec<WaitingClusters> {
    let mut clusters_by_wait = BTreeMap::<_, BTreeSet<_>>::new();
    for (cluster, wait) in &preview.waits {
        clusters_by_wait.entry(WaitView::from(wait)).or_default().insert(cluster.clone());
    }
    clusters_by_wait.into_iter().map(|(wait, clusters)| WaitingClusters { clusters, wait }).collect()
}

impl ReplicaChange {
    pub fn to_line(&self) -> String {
        let clusters = short_list(&self.clusters);
        let format_count = |count: ReplicaCount| text::replica_range(count.replicas, count.max_replicas);
        match (self.from.map(format_count), self.to.map(format_count)) {
            (None, Some(to)) => format!("  + gains {clusters}: {to} replicas each"),
            (Some(from), Some(to)) => format!("  ~ scales {clusters}: {from} -> {to} replicas each"),
            (_, None) => format!("  - loses {clusters}"),
        }
    }
}

impl PlannedStage {
    fn of(plan: &StagePlan) -> Self {
        Self {
            name: plan.stage.name.clone(),
            clusters: plan.clusters.iter().cloned().collect(),
            approval: plan.needs_approval,
            soak: plan.soak,
        }
    }

    fn to_line(&self, number: usize) -> String {
        let mut line = format!("  stage {number}, {}: {}", self.name, short_list(&self.clusters));
        if self.approval {
            line += ", after approval";
        }
        if let Some(soak) = self.soak {
            line += &format!(", then a soak of {soak}");
        }
        line
    }
}

impl WaitingClusters {
    fn to_line(&self) -> String {
        format!("  deferred on {}: {}", short_list(&self.clusters), self.wait.message)
    }
}

#[cfg(test)]
mod tests {
    use flotilla_crds::condition::Reason;
    use flotilla_planner::preview::ClusterWait;
    use serde_json::json;

    use super::*;

    #[test]
    fn clusters_that_would_wait_for_the_same_gate_share_a_line() {
        let paused =
            ClusterWait { reason: Reason::Paused, message: "the rollout is paused".into(), until: None };
        let mut preview = Preview::default();
        preview.waits = ["a", "b"].map(|name| (ClusterName::new(name), paused.clone())).into();
        let app = serde_json::from_value(json!({"metadata": {}})).unwrap();
        let change = AppChange::new(
            &AppId::new("team", "shop"),
            None,
            &app,
            [].into(),
            &[].into(),
            &[].into(),
            &preview,
        )
        .unwrap();
        assert!(change.to_text().ends_with("\n  deferred on a, b: the rollout is paused\n"));
        assert_eq!(
            json!(change)["rolloutWaits"],
            json!([{"clusters": ["a", "b"], "reason": "Paused", "message": "the rollout is paused", "until": null}])
        );
    }
}
