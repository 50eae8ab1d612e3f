//! `flotilla rollout status`: waits for the spec's revision to be rolled out, and fails unless that very revision is.
//!
//! This file chooses which revision to follow. The planner's `rollout_completion` says whether it is rolled out.

use std::time::Duration;

use anyhow::{Result, bail};
use flotilla_crds::{
    RolloutStatus, Stored, UnreadableStatus, WebApp,
    duration::{self, HumanDuration},
};
use flotilla_planner::{
    RolloutCompletion,
    format::{command, short_list},
    rollout_completion,
};
use flotilla_proto::ClusterName;
use serde::Serialize;

use crate::{
    app::WebAppExt,
    client::{ApiClient, WatchCache},
    commands::app_arg::AppArg,
    view::{
        gates,
        images::{RunningImage, SpecComparison},
        next_steps,
        output::OutputArg,
        policy_waits,
        progress::ProgressLines,
        stage::StageView,
        text,
    },
};

#[derive(clap::Args)]
pub struct RolloutStatusArgs {
    #[command(flatten)]
    app: AppArg,

    /// First wait for spec.image to be this, as when a GitOps tool has yet to apply it; fail if a pin or a hold keeps it from a cluster
    #[arg(long, value_name = "REF")]
    image: Option<String>,

    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    timeout: Duration,

    #[command(flatten)]
    output: OutputArg,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RolloutStatusOutput {
    /// No hub was leading when the command started.
    stale: bool,
    app: String,
    done: bool,
    error: Option<String>,
    skipped: Vec<SkippedCluster>,
    /// What runs where a pin or a hold keeps `spec.image` away.
    other_images: Vec<RunningImage>,
    rollout: Option<RolloutStatus>,
    /// What a user can do about failing pods, and about the hooks and checks in `rollout`.
    next_steps: Vec<String>,
}

/// A cluster that does not run the revision although the rollout is complete, such as an unreachable one.
#[derive(Serialize)]
struct SkippedCluster {
    cluster: ClusterName,
    reason: String,
}

pub async fn run(client: &ApiClient, args: RolloutStatusArgs) -> Result<()> {
    let name = &args.app.name;
    // With --image, the WebApp does not have to exist yet.
    if args.image.is_some() {
        client.ensure_apps_listable(&client.apps_api()).await?;
    } else {
        client.get_app(name).await?;
    }
    let stale = client.warn_if_no_leader().await;

    let mut follower = RolloutFollower::new(args.image);
    let cache = WatchCache::for_one(client.apps_api(), name);
    // After a timeout, the follower still says what it was waiting for.
    if let Ok(result) = tokio::time::timeout(args.timeout, follower.follow(cache, name, args.output)).await {
        result?;
    }

    let (skipped_rows, error) = match follower.completion {
        RolloutCompletion::Complete { skipped } => {
            let missed = follower.required_image.filter(|_| !follower.other_images.is_empty());
            let running = short_list(&follower.other_images);
            let inventory = command("inventory", &client.app_id(name));
            (
                skipped,
                missed.map(|image| {
                    format!("not every cluster runs {image}: there is {running}; {inventory} says why")
                }),
            )
        }
        RolloutCompletion::Failed(cause) => (Vec::new(), Some(cause)),
        RolloutCompletion::InProgress(waiting_for) => {
            (Vec::new(), Some(format!("not done within {}: {waiting_for}", HumanDuration(args.timeout))))
        }
    };
    let data = RolloutStatusOutput {
        stale,
        app: client.app_id(name).to_string(),
        done: error.is_none(),
        error,
        skipped: skipped_rows
            .into_iter()
            .map(|row| SkippedCluster { cluster: row.name, reason: row.reason })
            .collect(),
        other_images: follower.other_images,
        rollout: follower.rollout,
        next_steps: follower.next_steps,
    };
    let mut lines = Vec::new();
    if let Some(revision) = follower.revision
        && data.done
    {
        lines.push(format!("Revision {revision} of {name} is rolled out."));
        lines.extend(data.other_images.iter().map(|running| format!("  it still runs {running}")));
    }
    lines.extend(
        data.skipped
            .iter()
            .map(|SkippedCluster { cluster, reason }| format!("  skipped {cluster}: {reason}")),
    );
    lines.extend(data.next_steps.iter().map(|step| format!("Next: {step}")));

    // A failed rollout takes precedence over a failure to print, because `main` exits with 0 for a broken pipe.
    let print_result = args.output.print_result(&data, &text::lines(lines));
    if let Some(error) = data.error {
        bail!("{name}: {error}");
    }
    print_result
}

/// Follows one revision through the changes of its app.
struct RolloutFollower {
    /// The value of `--image`.
    required_image: Option<String>,
    /// The first revision that was seen for a spec with the required image. No later revision may take its place.
    revision: Option<i64>,
    /// The latest `status.rollout`, if it describes that revision.
    rollout: Option<RolloutStatus>,
    other_images: Vec<RunningImage>,
    next_steps: Vec<String>,
    completion: RolloutCompletion,
}

impl RolloutFollower {
    fn new(required_image: Option<String>) -> Self {
        let completion = RolloutCompletion::InProgress("waiting for the API server".into());
        Self {
            required_image,
            revision: None,
            rollout: None,
            other_images: Vec::new(),
            next_steps: Vec::new(),
            completion,
        }
    }

    /// Shows the rollout's progress until it is complete or has failed.
    async fn follow(
        &mut self,
        mut cache: WatchCache<Stored<WebApp>>,
        name: &str,
        output: OutputArg,
    ) -> Result<()> {
        let mut progress = ProgressLines::new(output)?;
        while matches!(self.completion, RolloutCompletion::InProgress(_)) {
            cache.wait_for_fresh_data().await;
            let app = cache.iter().next();
            self.completion = self.evaluate(app);
            let followed = app
                .filter(|app| app.rollout().is_some_and(|rollout| Some(rollout.revision) == self.revision));
            self.rollout = followed.and_then(WebAppExt::rollout).cloned();
            let completed =
                followed.filter(|_| matches!(self.completion, RolloutCompletion::Complete { .. }));
            self.other_images = completed.and_then(other_images).unwrap_or_default();
            self.next_steps = followed.map(next_steps::for_faults).unwrap_or_default();

            let mut lines = self.rollout.as_ref().map(stage_lines).unwrap_or_default();
            let gate_lines = self.rollout.iter().flat_map(gates::lines);
            lines.extend(gate_lines.map(|line| format!("  {}", text::labelled(line))));
            if let RolloutCompletion::InProgress(waiting_for) = &self.completion {
                lines.push(format!("{name}: {waiting_for}"));
                let steps = followed.map(policy_waits::next_steps).unwrap_or_default();
                lines.extend(steps.iter().map(|step| format!("  Next: {step}")));
            }
            progress.update(lines)?;
        }
        Ok(())
    }

    /// Returns how far the followed revision is. The first time that the app has a suitable revision, it starts to
    /// follow that one.
    fn evaluate(&mut self, app: Option<&Stored<WebApp>>) -> RolloutCompletion {
        use RolloutCompletion::{Failed, InProgress};

        let awaited_image = if self.revision.is_none() { self.required_image.as_deref() } else { None };
        let app = match app {
            Some(app) => app,
            None if awaited_image.is_some() => return InProgress("waiting for the WebApp to exist".into()),
            None => return Failed("it was deleted".into()),
        };
        let (spec, status) = match (&app.spec, &app.status) {
            (Ok(spec), Ok(status)) => (spec, status),
            (Err(error), _) | (_, Err(UnreadableStatus { error, .. })) => {
                return Failed(format!("cannot read {error}"));
            }
        };
        if app.metadata.deletion_timestamp.is_some() {
            return Failed("it is being deleted".into());
        }
        if let Some(image) = awaited_image
            && image != spec.image
        {
            return InProgress(format!("waiting for spec.image to be {image}; it is {}", spec.image));
        }
        if !app.is_observed() {
            return InProgress("waiting for the hub to see the spec".into());
        }
        if let Some(latest) = status.revision {
            let followed = *self.revision.get_or_insert(latest);
            if followed != latest {
                return Failed(format!("revision {followed} was superseded by revision {latest}"));
            }
        }
        rollout_completion(spec, status)
    }
}

fn other_images(app: &Stored<WebApp>) -> Option<Vec<RunningImage>> {
    let (comparison, rows) = (SpecComparison::new(app)?, app.status.as_ref().ok()?.all_rows());
    Some(RunningImage::group(rows.iter().filter(|row| comparison.is_kept_from_image(row))))
}

fn stage_lines(rollout: &RolloutStatus) -> Vec<String> {
    let name_width = rollout.stages.iter().map(|stage| stage.name.len()).max().unwrap_or(0);
    let lines = rollout.stages.iter().map(|stage| {
        let StageView { name, label, detail, .. } = StageView::new(rollout, stage);
        format!("  {name:name_width$}  {:7}  {detail}", label.as_str())
    });
    lines.collect()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Returns an app with the image shop:1, whose status describes generation 1 and a complete rollout of revision 1.
    fn rolled_out_app(generation: i64, problems: Value) -> Stored<WebApp> {
        let status = json!({
            "observedGeneration": 1,
            "revision": 1,
            "rollout": {"revision": 1, "phase": "Complete", "since": "2027-01-05T12:00:00Z", "message": ""},
            "assignments": [{"revision": 1, "replicas": 1, "clusters": ["a", "b"]}],
            "problems": problems,
        });
        let app =
            json!({"metadata": {"generation": generation}, "spec": {"image": "shop:1"}, "status": status});
        serde_json::from_value(app).unwrap()
    }

    #[test]
    fn a_complete_rollout_of_another_revision_does_not_count_as_the_awaited_one() {
        let (complete, edited) = (rolled_out_app(1, json!([])), rolled_out_app(2, json!([])));
        let awaiting_image = |image: &str| RolloutFollower::new(Some(image.into()));
        let mut following_revision_2 = RolloutFollower { revision: Some(2), ..RolloutFollower::new(None) };

        assert!(matches!(
            RolloutFollower::new(None).evaluate(Some(&edited)),
            RolloutCompletion::InProgress(_)
        ));
        assert!(matches!(
            awaiting_image("shop:2").evaluate(Some(&complete)),
            RolloutCompletion::InProgress(_)
        ));
        assert!(matches!(following_revision_2.evaluate(Some(&complete)), RolloutCompletion::Failed(_)));
        assert_eq!(
            awaiting_image("shop:1").evaluate(Some(&complete)),
            RolloutCompletion::Complete { skipped: vec![] }
        );
    }

    #[test]
    fn an_unreachable_cluster_is_skipped_but_a_progressing_or_failed_one_is_not() {
        let completion_with_b = |state| {
            let problems = json!([{"state": state, "reason": "Why", "message": "", "clusters": ["b"]}]);
            RolloutFollower::new(None).evaluate(Some(&rolled_out_app(1, problems)))
        };
        let RolloutCompletion::Complete { skipped } = completion_with_b("Unreachable") else {
            panic!("an unreachable cluster kept the rollout from completing");
        };
        let skipped: Vec<_> = skipped.iter().map(|row| (row.name.as_str(), row.reason.as_str())).collect();
        assert_eq!(skipped, [("b", "Why")]);
        assert!(matches!(completion_with_b("Progressing"), RolloutCompletion::InProgress(_)));
        assert!(matches!(completion_with_b("Failed"), RolloutCompletion::Failed(_)));
    }
}
