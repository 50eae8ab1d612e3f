//! Labels for the stages of a rollout, shared by `flotilla rollout status` and the dashboard.

use flotilla_crds::{RolloutPhase, RolloutStatus, StageStatus};

#[derive(Clone, Copy)]
pub enum StageLabel {
    Passed,
    Current,
    Failed,
    Upcoming,
    /// The stage has no clusters.
    Empty,
}

impl StageLabel {
    pub fn of(rollout: &RolloutStatus, stage: &StageStatus) -> Self {
        if stage.clusters == 0 {
            Self::Empty
        } else if stage.passed {
            Self::Passed
        } else if rollout.stage.as_ref() != Some(&stage.name) {
            Self::Upcoming
        } else if rollout.phase == RolloutPhase::Progressing {
            Self::Current
        } else {
            Self::Failed
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Passed => "passed",
            Self::Current => "current",
            Self::Failed => "failed",
            Self::Upcoming => "to come",
            Self::Empty => "empty",
        }
    }
}

/// Formats how many of a stage's clusters are in each state, as in `2/5 Ready, 1 updating`.
pub fn cluster_counts(stage: &StageStatus) -> String {
    let mut text = format!("{}/{} Ready", stage.ready, stage.clusters);
    for (count, label) in [(stage.updating, "updating"), (stage.failed, "failed"), (stage.skipped, "skipped")]
    {
        if count > 0 {
            text += &format!(", {count} {label}");
        }
    }
    text
}
