//! The images that an app's clusters really run, and why a copy differs from the spec.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use flotilla_crds::{
    ClusterRow, RolloutPhase, State, Stored, WebApp, WebAppSpec, WebAppStatus, condition::Reason,
};
use flotilla_planner::{ImagePin, format::short_list, is_same_image};
use flotilla_proto::ClusterName;
use kube::ResourceExt;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RunningImage {
    pub image: String,
    pub clusters: BTreeSet<ClusterName>,
}

impl RunningImage {
    /// Groups the rows by their image, the most common first.
    pub fn group<'a>(rows: impl IntoIterator<Item = &'a ClusterRow>) -> Vec<Self> {
        let mut by_image = BTreeMap::<_, BTreeSet<_>>::new();
        for (image, row) in rows.into_iter().filter_map(|row| Some((row.image.as_ref()?, row))) {
            by_image.entry(image).or_default().insert(row.name.clone());
        }
        let mut groups: Vec<_> =
            by_image.into_iter().map(|(image, clusters)| Self { image: image.clone(), clusters }).collect();
        groups.sort_by_key(|group| Reverse(group.clusters.len()));
        groups
    }
}

/// Reads like "shop:2 on ams-1, fra-1".
impl std::fmt::Display for RunningImage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "{} on {}", self.image, short_list(&self.clusters))
    }
}

/// Returns the images for a table with a row for each app. A hub of an earlier release reports none.
pub fn summary(app: &Stored<WebApp>) -> Option<&str> {
    let running =
        app.status.as_ref().ok().and_then(|status| status.columns.as_ref()).map(|columns| &columns.image);
    running
        .filter(|images| !images.is_empty())
        .or(app.spec.as_ref().ok().map(|spec| &spec.image))
        .map(String::as_str)
}

/// Compares the copies of one app with its spec.
pub struct SpecComparison<'a> {
    spec: &'a WebAppSpec,
    status: &'a WebAppStatus,
    pins: Vec<ImagePin>,
}

impl<'a> SpecComparison<'a> {
    /// Returns `None` if the app cannot be read.
    pub fn new(app: &'a Stored<WebApp>) -> Option<Self> {
        let (spec, status) = (app.spec.as_ref().ok()?, app.status.as_ref().ok()?);
        Some(Self { spec, status, pins: ImagePin::all(&app.name_any(), spec) })
    }

    /// Returns whether a pin or a hold keeps `spec.image` from a cluster. A mirror's copy of that image counts as the same,
    /// and so does whatever the member's admission control has made of it.
    pub fn is_kept_from_image(&self, row: &ClusterRow) -> bool {
        let differs =
            row.image.as_ref().is_some_and(|image| !is_same_image(self.spec, image, &self.spec.image));
        differs && (row.state == State::Held || (row.state == State::Ready && !self.pins.is_empty()))
    }

    /// Returns `None` if the copy has the spec's revision and image, or would have but for a passing fault.
    pub fn why_it_differs(&self, row: &ClusterRow) -> Option<String> {
        let latest = self.status.revision.unwrap_or_default();
        let is_rolled_back =
            self.status.rollout.as_ref().is_some_and(|rollout| rollout.phase == RolloutPhase::RolledBack);
        let image = row.image.as_deref().filter(|image| *image != self.spec.image);
        let pin =
            image.and_then(|image| self.pins.iter().rfind(|pin| is_same_image(self.spec, image, &pin.image)));
        let is_behind = row.revision != Some(latest);
        Some(match (row.state, pin) {
            (State::Unreachable, _) => "the cluster is unreachable, so this is what it last ran".into(),
            (State::Leaving, _) => format!("the app is leaving; {}", row.message),
            _ if row.reason == Reason::ChangeHeld.as_ref() => row.message.clone(),
            _ if is_behind && is_rolled_back => format!("revision {latest} was rolled back"),
            _ if is_behind => format!("it does not have revision {latest}: {}", row.message),
            (_, Some(pin)) => format!("{} pins its image", pin.source),
            _ if is_same_image(self.spec, image?, &self.spec.image) => "an override sets its registry".into(),
            (State::Ready | State::Held, None) if self.pins.is_empty() => {
                "the member's admission control changes its image".into()
            }
            (State::Ready | State::Held, None) => "an override or a patch sets its image".into(),
            _ => row.message.clone(),
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_difference_from_the_spec_has_its_cause_and_a_mirror_hides_no_image() {
        let overrides = json!([{"name": "legacy", "clusters": ["a"], "image": "shop:1"}, {"clusters": ["b"], "registry": "m.test"}]);
        let app = json!({"metadata": {"name": "shop"}, "spec": {"image": "shop:2", "overrides": overrides}, "status": {"revision": 2}});
        let app = serde_json::from_value(app).unwrap();
        let comparison = SpecComparison::new(&app).unwrap();
        for (state, reason, revision, image, why, is_kept) in [
            (State::Ready, "", 2, "shop:2", None, false),
            (State::Ready, "", 2, "shop:1", Some("the override legacy pins its image"), true),
            (State::Ready, "", 2, "m.test/library/shop:2", Some("an override sets its registry"), false),
            (State::Held, "ChangeHeld", 2, "hotfix:1", Some("a message"), true),
            (
                State::Pending,
                "AwaitingStage",
                1,
                "shop:0",
                Some("it does not have revision 2: a message"),
                false,
            ),
            (State::Failed, "CrashLoopBackOff", 2, "shop:2", None, false),
        ] {
            let (revision, image, reason, message) =
                (Some(revision), Some(image.into()), reason.into(), "a message".into());
            let row = ClusterRow {
                state,
                reason,
                message,
                revision,
                image,
                ..ClusterRow::blank(&ClusterName::new("a"))
            };
            assert_eq!(
                (comparison.why_it_differs(&row).as_deref(), comparison.is_kept_from_image(&row)),
                (why, is_kept)
            );
        }
    }
}
