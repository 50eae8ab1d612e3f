//! The states of a rollout, with the status that each shows.

use flotilla_crds::{Gate, RolloutPhase, RolloutStatus, StageStatus, condition, decision::FailedRevision};
use flotilla_proto::{ClusterName, MAX_MESSAGE_BYTES, truncate_message};

use super::{answer::StageWait, context::RolloutContext};
use crate::format::{command, short_list};

pub(super) enum RolloutState {
    /// A gate is closed.
    Progressing { wait: StageWait, report: StageReport },
    /// The revision is the stable one. The skipped clusters get it when they can.
    Complete { skipped: Vec<ClusterName>, stages: Vec<StageStatus> },
    /// The revision failed or was aborted, and the clusters return to the stable one.
    RolledBack { failure: FailedRevision, stages: Vec<StageStatus>, stable_revision: i64 },
    /// The revision failed, and the clusters stay as they are.
    Halted { failure: FailedRevision, stages: Vec<StageStatus>, can_roll_back: bool },
    /// The hub may have been restored, so the rollout and its status stay as they are.
    Frozen,
}

/// How far a rollout has got through its stages.
pub(super) struct StageReport {
    /// `None` once every stage has passed.
    pub current: Option<String>,
    pub stages: Vec<StageStatus>,
    pub skipped: Vec<ClusterName>,
}

impl RolloutState {
    /// `is_staged` is false if all clusters form one stage, which the message then does not name.
    pub fn into_status(self, context: &RolloutContext, is_staged: bool) -> Option<RolloutStatus> {
        let revision = context.revision;
        let base = RolloutStatus {
            revision,
            phase: RolloutPhase::Progressing,
            stage: None,
            waiting_for: None,
            since: condition::time(context.input.now),
            until: None,
            message: String::new(),
            stages: Vec::new(),
            completed_stages: Vec::new(),
            skipped: Vec::new(),
            hooks: Vec::new(),
            checks: Vec::new(),
        };
        let subject = |stage: &Option<String>| match stage {
            Some(stage) if is_staged => format!("revision {revision}, at the stage {stage},"),
            _ => format!("revision {revision}"),
        };
        let retry = || command("rollout retry", context.input.id);

        let mut status = match self {
            Self::Frozen => return context.previous_rollout().cloned(),
            Self::Progressing { wait, report } => RolloutStatus {
                message: format!("{} {}", subject(&report.current), wait.message),
                stage: report.current,
                waiting_for: Some(wait.gate),
                until: wait.until.map(condition::time),
                stages: report.stages,
                skipped: report.skipped,
                ..base
            },
            Self::Complete { skipped, stages } => {
                let mut message = format!("revision {revision} is rolled out");
                if !skipped.is_empty() {
                    message += &format!("; {} will catch up", short_list(&skipped));
                }
                RolloutStatus {
                    phase: RolloutPhase::Complete,
                    message,
                    skipped,
                    completed_stages: stages,
                    ..base
                }
            }
            Self::RolledBack { failure: FailedRevision { stage, why, .. }, stages, stable_revision } => {
                let outcome =
                    format!("rolled back to revision {stable_revision} until an edit or {}", retry());
                let message = cause_and_outcome(&format!("{} {why}", subject(&stage)), &outcome);
                RolloutStatus { phase: RolloutPhase::RolledBack, message, stage, stages, ..base }
            }
            Self::Halted { failure: FailedRevision { stage, why, .. }, stages, can_roll_back } => {
                let outcome = match context.previous_status.stable_revision {
                    _ if can_roll_back => format!("halted until an edit, an abort or {}", retry()),
                    Some(deleted) => format!(
                        "halted, because the stable revision's ControllerRevision was deleted; to go back, apply the \
                         spec of revision {deleted} again"
                    ),
                    None => "halted, with no stable revision to return to".into(),
                };
                let message = cause_and_outcome(&format!("{} {why}", subject(&stage)), &outcome);
                RolloutStatus { phase: RolloutPhase::Halted, message, stage, stages, ..base }
            }
        };
        if let Some(previous) =
            context.previous_rollout().filter(|previous| is_same_position(previous, &status))
        {
            status.since = previous.since.clone();
        }
        status.message = truncate_message(&status.message);
        Some(status)
    }
}

/// Puts the cause first. If the two are too long together, the cause is cut, because the outcome has the command to run.
fn cause_and_outcome(cause: &str, outcome: &str) -> String {
    let room = MAX_MESSAGE_BYTES.saturating_sub(outcome.len() + "...; ".len());
    let kept = &cause[..cause.floor_char_boundary(room)];
    format!("{kept}{}; {outcome}", if kept.len() < cause.len() { "..." } else { "" })
}

/// Returns whether two statuses are in the same phase, at the same stage and waiting at the same gate.
fn is_same_position(a: &RolloutStatus, b: &RolloutStatus) -> bool {
    (a.phase, &a.stage, a.waiting_for) == (b.phase, &b.stage, b.waiting_for)
}

/// Like [`is_same_position`], but waiting for clusters, hooks and checks is all one. Reports move a stage among those, as
/// does each reconnection, and no instruction should wait for that to be written.
pub(crate) fn differs_only_by_reports(a: &RolloutStatus, b: &RolloutStatus) -> bool {
    let gate = |status: &RolloutStatus| match status.waiting_for {
        Some(Gate::Hook | Gate::Check) => Some(Gate::Clusters),
        other => other,
    };
    (a.phase, &a.stage, gate(a)) == (b.phase, &b.stage, gate(b))
}
