//! What a spec would give, for the admission webhook and the command line. It takes the hub's own steps.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use flotilla_crds::{Stage, Stored, WaitingFor, WebApp, WebAppSpec, blocks::StringMap};
use flotilla_proto::{AppId, ChildSet, ClusterName};
use jiff::Timestamp;
use serde_json::Value;

pub use crate::layout::Share;
use crate::{
    Copies, Copy, Deliverables, Fleet, Input, Memo, Revision, StoredRevision, Turnout,
    alarm::Alarm,
    catalogue::Catalogue,
    check::check_spec,
    decide::first_decision,
    layout::Layout,
    place::{self, Scene},
    render::{Renderer, RendererVersion, Target},
    requests::Desk,
    revision, roll, warnings, words,
};

/// One cluster's children. `delivered` has the short hashes of the Secrets that the hub delivers, and those
/// appear without their values.
pub fn children(
    app: &AppId,
    spec: &WebAppSpec,
    delivered: StringMap,
    cluster: &ClusterName,
    labels: &StringMap,
) -> Result<Vec<Value>, String> {
    check_spec(spec)?;
    let (none, memo) = (Deliverables::new(), Memo::default());
    let renderer = Renderer::new(app, spec.adopt == Some(true), &none, delivered, &memo);
    let (revision, share) = (&Revision::of(spec), Share::of(spec, 0, cluster, labels));
    let children = renderer.children(Target { revision, share, cluster, labels, fallback: None })?;
    children.decode().map_err(|error| error.to_string())
}

/// How many bytes of children a review renders, so that the webhook answers in time. What it leaves unchecked
/// shows in the status.
const REVIEW_BYTES: usize = 16 * 1024 * 1024;

/// An app and its surroundings, as a client of the API can see them.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub id: &'a AppId,
    pub app: &'a Stored<WebApp>,
    pub revisions: &'a [StoredRevision],
    pub fleet: &'a Fleet,
    pub namespace_labels: Option<&'a StringMap>,
    pub now: Timestamp,
}

/// What one cluster runs, or is to run.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    pub share: Share,
    /// Delivered Secrets appear without their values.
    pub children: Result<ChildSet, String>,
}

/// Where an app ends up, once every cluster has done as it is told.
#[derive(Debug, Default)]
pub struct Outlook {
    pub revision: i64,
    /// The revision was stable before, so it skips soaks, approvals and windows.
    pub is_return: bool,
    pub parts: BTreeMap<ClusterName, Part>,
    /// For every cluster, why it was or was not chosen.
    pub reasons: BTreeMap<ClusterName, String>,
    /// The clusters whose removal waits for approval.
    pub held: Vec<ClusterName>,
    /// The clusters that it should leave but cannot, and why.
    pub stuck: BTreeMap<ClusterName, &'static str>,
    /// The stages that a rollout would go through, each with its clusters.
    pub stages: Vec<(Stage, Vec<ClusterName>)>,
    pub warnings: Vec<String>,
}

impl Setting<'_> {
    fn with_input<T>(&self, act: impl FnOnce(&Input) -> T) -> T {
        let Self { id, app, revisions, fleet, namespace_labels, now } = *self;
        let rows =
            app.status.iter().flat_map(|status| status.all_rows()).filter(|row| row.revision.is_some());
        let copies: Copies = rows.map(|row| (row.name.clone(), Copy::as_reported(&row))).collect();
        act(&Input {
            id,
            app: Some(app),
            revisions,
            tombstone: None,
            secrets: &Deliverables::new(),
            namespace_labels,
            fleet,
            // Only the leader knows how long a cluster has been steady, so no failover or failback is foreseen.
            turnout: &Turnout::new(Duration::from_secs(30)),
            has_failover_turn: false,
            copies: &copies,
            committed: None,
            memo: &Memo::default(),
            verified: None,
            random: 0,
            now,
        })
    }

    /// What the last decision has each cluster run.
    pub fn decided(&self) -> BTreeMap<ClusterName, Part> {
        let Ok(status) = &self.app.status else { return BTreeMap::new() };
        let Some(decision) = &status.decision else { return BTreeMap::new() };
        let mut assigned = Layout::of(status).assigned;
        assigned.retain(|_, share| share.revision != Share::NO_REVISION);
        self.with_input(|input| parts(&Catalogue::new(input, decision, None), assigned))
    }

    pub fn outlook(&self) -> Result<Outlook, String> {
        self.foresee(|catalogue, shares, _, outlook| Outlook { parts: parts(catalogue, shares), ..outlook })
    }

    /// Gives `finish` each target's share, the clusters that start to leave, and an outlook that lacks its parts.
    fn foresee<T>(
        &self,
        finish: impl FnOnce(&Catalogue, BTreeMap<ClusterName, Share>, Vec<&ClusterName>, Outlook) -> T,
    ) -> Result<T, String> {
        let spec = self.app.spec.as_ref().map_err(|error| format!("cannot read {error}"))?;
        let status =
            self.app.status.as_ref().map_err(|unreadable| format!("cannot read {}", unreadable.error))?;
        check_spec(spec)?;
        Ok(self.with_input(|input| {
            let mut decision = status.decision.clone().unwrap_or_else(|| first_decision(input));
            decision.adopt = spec.adopt == Some(true);
            let current = revision::of_spec(input, self.app, spec);
            let revision =
                revision::number(input, self.app, status.decision.as_ref(), current.hash()).0.number;
            let catalogue = Catalogue::new(input, &decision, Some((revision, &current)));
            let before = place::forget_departed(Layout::of(status), self.fleet);
            let scene = Scene::new(input, spec, &before, &catalogue, revision);
            let (mut desk, mut alarm) = (Desk::new(&self.app.metadata, status, 0), Alarm::new(self.now));
            let edited = self.app.metadata.generation != Some(status.observed_generation);
let placed = scene.place(&mut decision, &mut desk, &mut alarm, edited);

            let choice = &placed.choice;
            let absent =
                choice.absent.iter().next().filter(|_| !choice.wanted.is_empty()).map(|(first, obstacle)| {
                    let (all, why) = (words::some_of(choice.absent.keys()), obstacle.explain().1);
                    format!("the placement names {all}, which cannot take the app ({first}: {why})")
                });
            let notes = [placed.stall, placed.remark].into_iter().flatten().map(|(_, message)| message);
            let reason =
                |cluster: &ClusterName| (cluster.clone(), scene.explain(choice, &decision.moves, cluster));
            let is_updated =
                |cluster| before.assigned.get(cluster).is_some_and(|share| share.revision == revision);
            let targets = choice.wanted.keys().map(|cluster| (cluster, is_updated(cluster))).collect();
            let stages = roll::stages::sort(input, &spec.rollout.clone().unwrap_or_default(), targets);
            let is_named = |stage: &Stage| stage.clusters.is_some() || stage.selector.is_some();
            let empty = stages.iter().filter(|(stage, clusters)| {
                is_named(stage) && clusters.is_empty() && !choice.wanted.is_empty()
            });
            let empty = empty.map(|(stage, _)| {
                format!("the stage {} takes none of the app's clusters, so it guards nothing", stage.name)
            });
            let failed = decision
                .releases
                .failed
                .iter()
                .find(|failure| failure.revision == revision && failure.clusters.is_empty());
            let failed = failed.map(|failure| {
                format!(
                    "this is revision {revision}, which {}; only {} starts it again",
                    failure.why,
                    words::command("rollout retry", self.id)
                )
            });
            let is_outdated = current.renderer == RendererVersion::First && Revision::of(spec).hash() != current.hash();
            let outdated = is_outdated.then(|| {
                let restart = words::command("rollout restart", self.id);
                format!("revision {revision} is from an earlier release, which renders its mirrored image or its minReadySeconds wrongly; {restart} makes a new one")
            });
            let doubts = warnings::of_spec(spec, self.fleet, &choice.wanted);
            let outlook = Outlook {
                revision,
                is_return: decision.releases.were_stable.contains(&revision),
                warnings: notes.chain(absent).chain(empty).chain(failed).chain(outdated).chain(doubts).collect(),
                stages: stages
                    .into_iter()
                    .map(|(stage, clusters)| (stage, clusters.into_iter().cloned().collect()))
                    .collect(),
                parts: BTreeMap::new(),
                reasons: self.fleet.keys().chain(choice.absent.keys()).map(reason).collect(),
                held: placed.layout.leaving_for(WaitingFor::Approval).cloned().collect(),
                stuck: choice.stuck.iter().map(|cluster| (cluster.clone(), scene.why_stuck())).collect(),
            };
            let shares = choice.wanted.iter().map(|(cluster, &share)| (cluster.clone(), Share { revision, ..share }));
            let leaving = placed.layout.leaving.keys().filter(|cluster| !before.leaving.contains_key(*cluster));
            finish(&catalogue, shares.collect(), leaving.collect(), outlook)
        }))
    }

    /// Refuses a spec that cannot be rendered for one of its clusters, and otherwise gives the warnings.
    pub fn review(&self) -> Result<Vec<String>, String> {
        self.foresee(|catalogue, shares, leaving, outlook| {
            let mut rendered = BTreeSet::new();
            let mut bytes = 0;
            for (cluster, share) in shares {
                let rendering = catalogue.render(&cluster, share).transpose();
                let rendering = rendering.map_err(|error| format!("for {cluster}: {error}"))?;
                bytes += rendering.filter(|new| rendered.insert(new.digest)).map_or(0, |new| new.bytes);
                if bytes > REVIEW_BYTES {
                    break;
                }
            }
            Ok([outlook.warnings, warnings::of_removals(leaving)].concat())
        })?
    }
}

fn parts(catalogue: &Catalogue, shares: BTreeMap<ClusterName, Share>) -> BTreeMap<ClusterName, Part> {
    let part = |(cluster, share): (ClusterName, Share)| {
        let children =
            catalogue.children(&cluster, share).unwrap_or_else(|| Err("its revision is not stored".into()));
        (cluster, Part { share, children })
    };
    shares.into_iter().map(part).collect()
}
