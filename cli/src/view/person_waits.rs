//! What will not move until a person decides: approvals, pauses, held removals, and apps to accept after a restore.

use flotilla_crds::{MemberCluster, Request, RolloutPhase, Stored, WebApp, condition::Reason};
use flotilla_planner::format::{command, promote_command};
use kube::ResourceExt;

use super::display_state::ClusterReadiness;
use crate::app::WebAppExt;

pub struct PersonWait {
    pub what: String,
    /// The command that ends the wait, in backticks.
    pub command: String,
}

impl PersonWait {
    pub fn of_app(app: &Stored<WebApp>) -> Vec<Self> {
        // The commands would act on a later spec than the status describes.
        let Some(spec) = app.spec.as_ref().ok().filter(|_| app.is_observed()) else { return Vec::new() };
        let id = app.id();
        let awaits = |request| app.awaited_request_id(request).is_some();
        let mut waits = Vec::new();
        let mut add = |what: String, command| waits.push(Self { what, command });
        if let Some(rollout) = app.rollout().filter(|rollout| rollout.phase == RolloutPhase::Progressing) {
            let release = format!("revision {} ({})", rollout.revision, spec.image);
            if let Some(stage) = rollout.stage.as_ref().filter(|_| awaits(Request::Promote)) {
                add(
                    format!("{release} needs approval for the stage {stage}"),
                    promote_command(&id, rollout.revision),
                );
            }
            if spec.rollout.as_ref().is_some_and(|strategy| strategy.paused == Some(true)) {
                add(format!("the rollout of {release} is paused"), command("rollout resume", &id));
            }
        }
        if awaits(Request::ApproveRemovals) {
            add("its removal from some clusters needs approval".into(), command("approve-removals", &id));
        }
        if awaits(Request::Accept) {
            add("a cluster runs a copy that this hub does not know".into(), command("accept --plan", &id));
        }
        waits
    }

    pub fn of_cluster(member: &Stored<MemberCluster>) -> Option<Self> {
        (ClusterReadiness::of(member).reason == Reason::NotApproved.as_ref()).then(|| Self {
            what: "the cluster needs approval".into(),
            command: format!("`flotilla cluster approve {}`", member.name_any()),
        })
    }
}
