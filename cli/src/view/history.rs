//! An app's revision history, shared by `flotilla rollout history` and the dashboard.

use std::collections::BTreeSet;

use anyhow::Result;
use flotilla_crds::{WebAppStatus, decision::Promotion};
use flotilla_planner::{Revision, StoredRevision, format::short_list};
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use serde::Serialize;

use super::{diff, images::RunningImage};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    pub revision: i64,
    pub created: Option<Timestamp>,
    pub image: Option<String>,
    /// Whether this is the revision of the current spec.
    current: bool,
    stable: bool,
    was_stable: bool,
    /// Why its rollout failed, if it did.
    failure: Option<String>,
    /// The clusters that are assigned this revision.
    pub clusters: BTreeSet<ClusterName>,
    /// The images that those clusters really run.
    pub running: Vec<RunningImage>,
    pub promotions: Vec<Promotion>,
    /// What changed since the previous stored revision. It is empty for the oldest.
    pub diff: String,
}

impl HistoryEntry {
    /// Returns a sentence for each promotion, and one if some of its clusters run another image than its own.
    pub fn notes(&self) -> Vec<String> {
        let others: Vec<_> =
            self.running.iter().filter(|running| Some(&running.image) != self.image.as_ref()).collect();
        let of_images = (!others.is_empty())
            .then(|| format!("Revision {} runs as {}.", self.revision, short_list(others)));
        let of_promotions =
            self.promotions.iter().map(|promotion| format!("{:.0}: {promotion}.", promotion.at));
        of_images.into_iter().chain(of_promotions).collect()
    }

    /// Formats the revision's roles, as in `current, stable`.
    pub fn state(&self) -> String {
        let stability = if self.stable { Some("stable") } else { self.was_stable.then_some("was stable") };
        let labels = [self.current.then_some("current"), stability, self.failure.as_deref()];
        labels.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

/// Returns an entry for each of `revisions`, which must be sorted oldest first.
pub fn entries(status: &WebAppStatus, revisions: &[StoredRevision]) -> Result<Vec<HistoryEntry>> {
    let rollouts = status.decision.as_ref().map(|decision| decision.releases.clone()).unwrap_or_default();
    let (rows, mut entries) = (status.all_rows(), Vec::new());
    let mut previous_content = None;
    for stored in revisions {
        let number = stored.number;
        let content = stored.revision().map(Revision::content).unwrap_or_default();
        let diff = match &previous_content {
            Some(previous_content) => diff::unified("spec", previous_content, &content)?,
            None => String::new(),
        };
        let failure = rollouts.failed.iter().find(|failure| failure.revision == number);
        let assignments = status.assignments.iter().filter(|assignment| assignment.revision == number);
        entries.push(HistoryEntry {
            revision: number,
            created: stored.created,
            image: content["image"].as_str().map(String::from),
            current: status.revision == Some(number),
            stable: status.stable_revision == Some(number),
            was_stable: rollouts.were_stable.contains(&number),
            failure: failure.map(|failure| failure.why.clone()),
            clusters: assignments.flat_map(|assignment| assignment.clusters.iter().cloned()).collect(),
            running: RunningImage::group(rows.iter().filter(|row| row.revision == Some(number))),
            promotions: rollouts
                .promotions
                .iter()
                .filter(|promotion| promotion.revision == number)
                .cloned()
                .collect(),
            diff,
        });
        previous_content = Some(content);
    }
    Ok(entries)
}
