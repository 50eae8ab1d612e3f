//! What `flotilla rollout undo` is about to do, and where another command would serve better.

use anyhow::Result;
use flotilla_crds::{Stored, WebApp};
use flotilla_planner::{
    Revision,
    format::{command, short_list},
};
use jiff::Timestamp;
use serde::Serialize;

use crate::app::WebAppExt;

#[derive(Serialize)]
pub struct Forecast {
    app: String,
    /// The revision that the spec would go back to, and its image.
    revision: i64,
    image: String,
    /// Each says how the outcome may surprise, and what to run instead.
    pub cautions: Vec<String>,
}

impl Forecast {
    /// `current` is `None` if the spec is invalid. `is_default` is false if the user has named the target.
    pub fn new(
        app: &Stored<WebApp>,
        current: Option<i64>,
        revision: i64,
        target: &Revision,
        is_default: bool,
    ) -> Result<Self> {
        let (id, status) = (app.id(), app.readable_status()?);
        let mut cautions = Vec::new();
        if let Some((decision, spec)) = status.decision.as_ref().zip(app.spec.as_ref().ok()) {
            let history = &decision.releases;
            if let Some(current) = current.filter(|&current| {
                is_default && current < revision && status.stable_revision == Some(current)
            }) {
                let instead = match history.were_stable.iter().filter(|&&stable| stable < current).max() {
                    Some(earlier) => format!(
                        "to go further back, run {}",
                        command(&format!("rollout undo --to {earlier}"), &id)
                    ),
                    None => format!("no revision before {current} was stable"),
                };
                cautions.push(format!(
                    "revision {revision} is the newer release that the app has just left; {instead}"
                ));
            }
            if let Some(failure) = history.failed.iter().find(|failure| failure.revision == revision) {
                cautions.push(format!(
                    "revision {revision} {}, so no cluster gets it, and the app stalls until you run {}; {} shows which were stable",
                    failure.why,
                    command("rollout retry", &id),
                    command("rollout history", &id)
                ));
            }
            if decision.placed_with.as_ref().is_some_and(|hash| *hash != spec.placement_hash()) {
                cautions.push(format!(
                    "the placement was edited after the last release, and undo leaves it as it is; to take that edit back, \
                     run `kubectl edit webapp {} -n {}`",
                    id.name, id.namespace
                ));
            }
            let held: Vec<_> = decision.holds.iter().filter(|hold| Timestamp::now() < hold.until.0).collect();
            if let Some(first) = held.first() {
                cautions.push(format!(
                    "{} is held, and keeps what it runs while the others go back; {} ends that",
                    short_list(held.iter().map(|hold| &hold.cluster)),
                    command(&format!("hold --release --cluster {}", first.cluster), &id)
                ));
            }
        }
        let image = target.content()["image"].as_str().unwrap_or_default().into();
        Ok(Self { app: id.to_string(), revision, image, cautions })
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        let Self { app, revision, image, cautions } = self;
        let change = format!(
            "Undo sets the spec of {app} to revision {revision} ({image}). Its placement, replicas and rollout settings stay."
        );
        [change].into_iter().chain(cautions.iter().map(|caution| format!("warning: {caution}")))
    }
}
