//! What became of each stage of a rollout, shared by `flotilla rollout status` and the dashboard.

use flotilla_crds::{RolloutPhase, RolloutStatus, Stage, StageStatus};
use flotilla_planner::format::plural;

#[derive(Clone, Copy)]
pub enum StageLabel {
    Passed,
    Current,
    Failed,
    Upcoming,
    /// The rollout ended without it.
    NotRun,
    /// The stage has no clusters.
    Empty,
}

impl StageLabel {
    fn of(rollout: &RolloutStatus, stage: &StageStatus) -> Self {
        let is_last_reached = rollout.stage.as_ref() == Some(&stage.name);
        match rollout.phase {
            _ if stage.clusters == 0 => Self::Empty,
            _ if stage.passed => Self::Passed,
            RolloutPhase::Progressing if is_last_reached => Self::Current,
            RolloutPhase::Progressing => Self::Upcoming,
            _ if is_last_reached => Self::Failed,
            _ => Self::NotRun,
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Current => "current",
            Self::Failed => "failed",
            Self::Upcoming => "to come",
            Self::NotRun => "not run",
            Self::Empty => "empty",
        }
    }
}

pub struct StageView<'a> {
    pub name: &'a str,
    pub label: StageLabel,
    pub detail: String,
    /// How many of its clusters are Ready, and how many it has. Only a rollout that is under way keeps these current.
    pub progress: Option<(i32, i32)>,
}

impl<'a> StageView<'a> {
    pub fn new(rollout: &RolloutStatus, stage: &'a StageStatus) -> Self {
        let label = StageLabel::of(rollout, stage);
        let is_under_way = rollout.phase == RolloutPhase::Progressing;
        let mut detail = match label {
            StageLabel::Empty => "it selects none of the app's clusters".into(),
            _ if is_under_way => format!("{}/{} Ready", stage.ready, stage.clusters),
            _ => plural(stage.clusters, "cluster"),
        };
        let updating = if is_under_way { stage.updating } else { 0 };
        for (count, word) in [(updating, "updating"), (stage.failed, "failed"), (stage.skipped, "skipped")] {
            if count > 0 {
                detail += &format!(", {count} {word}");
            }
        }
        let progress = (is_under_way && stage.clusters > 0).then_some((stage.ready, stage.clusters));
        Self { name: &stage.name, label, detail, progress }
    }

    /// Returns the stages of the rollout, and then those of the spec that it did not have.
    pub fn all(rollout: &'a RolloutStatus, in_spec: &'a [Stage]) -> Vec<Self> {
        let reported = rollout.stages.iter().chain(&rollout.completed_stages);
        let mut stages: Vec<_> = reported.map(|stage| Self::new(rollout, stage)).collect();
        for Stage { name, .. } in in_spec {
            if stages.iter().all(|stage| stage.name != name) {
                let detail = "the latest rollout has no record of it".into();
                stages.push(Self { name, label: StageLabel::NotRun, detail, progress: None });
            }
        }
        stages
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_stage_reads_passed_only_if_it_ran_and_one_that_has_ended_has_nothing_updating() {
        let stage = |name: &str, passed: bool, [clusters, ready, updating, failed]: [i32; 4]| {
            json!({
                "name": name, "passed": passed, "clusters": clusters, "ready": ready, "updating": updating,
                "failed": failed, "skipped": 0,
            })
        };
        let in_spec = [Stage { name: "added".into(), ..Stage::default() }];
        let lines = |phase: &str, field: &str, stages| {
            let rollout = json!({
                "revision": 2, "phase": phase, "stage": "one", "since": "2027-01-05T12:00:00Z", "message": "",
                field: stages,
            });
            let rollout = serde_json::from_value(rollout).unwrap();
            let views = StageView::all(&rollout, &in_spec).into_iter();
            Vec::from_iter(views.map(|view| format!("{}: {}", view.label.as_str(), view.detail)))
        };
        let added = "not run: the latest rollout has no record of it";
        assert_eq!(
            lines(
                "Complete",
                "completedStages",
                [stage("one", true, [0; 4]), stage("two", true, [2, 2, 0, 0])]
            ),
            ["empty: it selects none of the app's clusters", "passed: 2 clusters", added]
        );
        let failing = [stage("one", false, [3, 0, 2, 1]), stage("two", false, [1, 0, 0, 0])];
        assert_eq!(
            lines("Progressing", "stages", failing.clone()),
            ["current: 0/3 Ready, 2 updating, 1 failed", "to come: 0/1 Ready", added]
        );
        assert_eq!(
            lines("RolledBack", "stages", failing),
            ["failed: 3 clusters, 1 failed", "not run: 1 cluster", added]
        );
    }
}
