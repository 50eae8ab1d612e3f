//! `flotilla rollout status`: waits for the spec's revision, and fails unless that very one gets done.

use std::time::Duration;

use anyhow::{Result, bail};
use flotilla_crds::{
    RolloutPhase, RolloutStatus, StageStatus, State,
    condition::{self, Reason, Type},
    duration,
};
use serde_json::json;

use crate::{
    app::{self, App, Named},
    connect::Session,
    hub,
    mirror::Mirror,
    output::{self, Progress},
    stage::{Step, counts},
};

#[derive(clap::Args)]
pub struct Options {
    #[command(flatten)]
    named: Named,

    /// First wait for spec.image to be this, as when a GitOps tool has yet to apply it
    #[arg(long, value_name = "REF")]
    image: Option<String>,

    /// How long to wait
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = duration::parse)]
    timeout: Duration,
}

#[derive(Debug, PartialEq, Eq)]
enum Outcome {
    Waiting(String),
    /// With the clusters that do not have the revision running, and why.
    Done(Vec<(String, String)>),
    Failed(String),
}

/// `followed` is the first revision that fitted, and no later one may stand in for it.
fn judge(app: &App, image: Option<&str>, followed: &mut Option<i64>) -> Outcome {
    let (spec, status) = match (&app.spec, &app.status) {
        (Ok(spec), Ok(status)) => (spec, status),
        (Err(error), _) | (_, Err(flotilla_crds::UnreadableStatus { error, .. })) => {
            return Outcome::Failed(format!("cannot read {error}"));
        }
    };
    match (image.filter(|&image| image != spec.image), app::is_observed(app)) {
        _ if app.metadata.deletion_timestamp.is_some() => {
            return Outcome::Failed("it is being deleted".into());
        }
        (Some(image), _) if followed.is_none() => {
            return Outcome::Waiting(format!("waiting for spec.image to be {image}; it is {}", spec.image));
        }
        (_, false) => return Outcome::Waiting("waiting for the hub to see the spec".into()),
        (_, true) => {}
    }
    if let Some(revision) = status.revision.filter(|&revision| *followed.get_or_insert(revision) != revision)
    {
        return Outcome::Failed(format!(
            "revision {} was superseded by revision {revision}",
            followed.unwrap_or_default()
        ));
    }
    if let Some(stall) = condition::find(&status.conditions, Type::Stalled) {
        return Outcome::Failed(stall.message.clone());
    }
    match &status.rollout {
        Some(rollout) if rollout.phase == RolloutPhase::Complete => {}
        Some(rollout) => return Outcome::Waiting(rollout.message.clone()),
        None => return Outcome::Waiting("waiting for the hub to place it".into()),
    }

    // A revision that is stable says nothing of a later change of replicas, or of the way back to it.
    let rows = status.all_rows();
    let is_at_work =
        |reason: &str| [Reason::AwaitingAgent, Reason::AwaitingTurn].iter().any(|own| own.as_ref() == reason);
    let busy = rows.iter().find(|row| {
        row.state == State::Progressing || (row.state == State::Pending && is_at_work(&row.reason))
    });
    let failed: Vec<_> = rows.iter().filter(|row| row.state == State::Failed).collect();
    let staying = rows.iter().filter(|row| row.state != State::Leaving);
    let allowed = spec
        .rollout
        .as_ref()
        .and_then(|own| own.max_failures)
        .map_or(0, |own| own.of(staying.clone().count()));
    let (well, others): (Vec<_>, Vec<_>) =
        staying.partition(|row| row.state == State::Ready || row.reason == Reason::Held.as_ref());
    match (busy, failed.first()) {
        (_, Some(row)) if failed.len() > allowed => {
            Outcome::Failed(format!("{} has failed: {}: {}", row.name, row.reason, row.message))
        }
        (Some(row), _) => Outcome::Waiting(format!("{} is {}: {}", row.name, row.state, row.message)),
        _ if well.is_empty() => Outcome::Waiting("it is Ready on no cluster".into()),
        _ => {
            Outcome::Done(others.into_iter().map(|row| (row.name.to_string(), row.reason.clone())).collect())
        }
    }
}

fn stage_line(rollout: &RolloutStatus, stage: &StageStatus) -> String {
    let width = rollout.stages.iter().map(|stage| stage.name.len()).max().unwrap_or(0);
    format!("  {:width$}  {:7}  {}", stage.name, Step::of(rollout, stage).words(), counts(stage))
}

pub async fn run(
    session: &Session,
    Options { named: Named { app: name, output }, image, timeout }: Options,
) -> Result<()> {
    // With --image the WebApp itself may be yet to come, but a list still says what else is wrong.
    match image {
        Some(_) => {
            _ = session
                .call("list the WebApps", app::apps(session).list(&kube::api::ListParams::default().limit(1)))
                .await?
        }
        None => _ = app::get(session, &name).await?,
    }
    let stale = hub::warn_if_stale(session).await;
    let (mut mirror, mut progress) = (Mirror::of_one(app::apps(session), &name), Progress::new(output));
    let (mut outcome, mut rollout, mut followed) =
        (Outcome::Waiting("waiting for the API server".into()), None, None);
    let following = async {
        while let Outcome::Waiting(_) = outcome {
            mirror.refreshed().await;
            let app = mirror.iter().next();
            outcome = match app {
                Some(app) => judge(app, image.as_deref(), &mut followed),
                None if followed.is_none() && image.is_some() => {
                    Outcome::Waiting("waiting for the WebApp to exist".into())
                }
                None => Outcome::Failed("it was deleted".into()),
            };
            rollout = app
                .and_then(|app| app.status.as_ref().ok()?.rollout.clone())
                .filter(|own| Some(own.revision) == followed);
            let stages = rollout
                .iter()
                .flat_map(|rollout| rollout.stages.iter().map(move |stage| stage_line(rollout, stage)));
            let wait =
                if let Outcome::Waiting(what) = &outcome { Some(format!("{name}: {what}")) } else { None };
            progress.show(stages.chain(wait).collect())?;
        }
        anyhow::Ok(())
    };
    tokio::time::timeout(timeout, following).await.ok().transpose()?;

    let (skipped, error) = match outcome {
        Outcome::Done(skipped) => (skipped, None),
        Outcome::Failed(why) => (Vec::new(), Some(why)),
        Outcome::Waiting(what) => {
            (Vec::new(), Some(format!("not done within {}: {what}", duration::HumanDuration(timeout))))
        }
    };
    let mut lines: Vec<_> = followed
        .filter(|_| error.is_none())
        .map(|revision| format!("Revision {revision} of {name} is rolled out."))
        .into_iter()
        .collect();
    lines.extend(skipped.iter().map(|(cluster, reason)| format!("  skipped {cluster}: {reason}")));
    let skipped: Vec<_> =
        skipped.iter().map(|(cluster, reason)| json!({"cluster": cluster, "reason": reason})).collect();
    let data = json!({"stale": stale, "app": session.app_id(&name).to_string(), "done": error.is_none(), "error": error, "skipped": skipped, "rollout": rollout});
    let reported = output::report(output, &data, &output::lines(&lines));
    error.map_or(reported, |why| bail!("{name}: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn app(generation: i64, revision: i64, problems: serde_json::Value) -> App {
        let rollout = json!({"revision": revision, "phase": "Complete", "since": "2027-01-05T12:00:00Z", "message": ""});
        let assignments = json!([{"revision": revision, "replicas": 1, "clusters": ["a", "b"]}]);
        let status = json!({"observedGeneration": 1, "revision": revision, "rollout": rollout, "assignments": assignments, "problems": problems});
        serde_json::from_value(
            json!({"metadata": {"generation": generation}, "spec": {"image": "shop:1"}, "status": status}),
        )
        .unwrap()
    }

    #[test]
    fn an_earlier_revision_that_is_done_never_stands_in_for_the_one_that_is_awaited() {
        let done = app(1, 1, json!([]));
        assert!(matches!(judge(&app(2, 1, json!([])), None, &mut None), Outcome::Waiting(_)));
        assert!(matches!(judge(&done, Some("shop:2"), &mut None), Outcome::Waiting(_)));
        assert!(matches!(judge(&done, None, &mut Some(2)), Outcome::Failed(_)));
        assert_eq!(judge(&done, Some("shop:1"), &mut None), Outcome::Done(vec![]));
    }

    #[test]
    fn a_cluster_that_is_away_is_named_and_one_that_is_busy_or_failed_is_not_passed_over() {
        let outcome = |state| {
            judge(
                &app(1, 1, json!([{"state": state, "reason": "Why", "message": "", "clusters": ["b"]}])),
                None,
                &mut None,
            )
        };
        assert_eq!(outcome("Unreachable"), Outcome::Done(vec![("b".into(), "Why".into())]));
        assert!(matches!(
            [outcome("Progressing"), outcome("Failed")],
            [Outcome::Waiting(_), Outcome::Failed(_)]
        ));
    }
}
