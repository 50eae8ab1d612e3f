//! Takes a rollout as far through its stages as the evidence allows.

use std::collections::BTreeMap;

use flotilla_crds::{Gate, Request, Stage, StageStatus, condition};
use flotilla_proto::ClusterName;
use jiff::Timestamp;

use super::{Roll, evidence::Evidence, stages};
use crate::{
    layout::Share,
    words::{self, some_of},
};

/// Why the rollout goes no further in this pass.
pub(super) enum Stop {
    Done,
    Wait(Wait),
    Fail { clusters: Vec<ClusterName>, why: String },
}

pub(super) struct Wait {
    pub gate: Gate,
    pub until: Option<Timestamp>,
    pub what: String,
}

pub(super) struct Outcome {
    pub stop: Stop,
    pub stage: Option<String>,
    pub stages: Vec<StageStatus>,
    pub skipped: Vec<ClusterName>,
}

type Findings<'a> = BTreeMap<&'a ClusterName, Evidence>;

fn wait(gate: Gate, until: Option<Timestamp>, what: String) -> Stop {
    Stop::Wait(Wait { gate, until, what })
}

impl<'a> Roll<'a> {
    pub(super) fn advance(&mut self) -> Outcome {
        self.recognise_copies();
        let targets = self.targets.clone();
        let mut found: Findings = targets.iter().map(|&cluster| (cluster, self.evidence(cluster))).collect();
        let mut stages = stages::sort(
            self.input,
            &self.rollout,
            targets.iter().map(|&c| (c, self.is_updated(c))).collect(),
        );
        let (assigned, revision) = (&self.layout.assigned, self.progress.revision);
        stages::refill(self.input, &mut stages, &mut self.progress, |cluster| {
            assigned.get(cluster).is_some_and(|share| share.revision == revision)
        });

        let (mut stop, mut reached) = (Stop::Done, stages.len());
        for index in 0..stages.len() {
            if let Some(reason) = self.pass(&stages[..=index], &stages[index + 1..], &mut found) {
                (stop, reached) = (reason, index);
                break;
            }
        }
        // Stages that are all through say nothing of clusters that are all new.
        if matches!(stop, Stop::Done) && !found.values().any(|evidence| *evidence == Evidence::Ready) {
            stop = self.failure(&found, true).unwrap_or_else(|| self.blocked(&targets));
        }

        // Any stage notices a failure, but it belongs to the last that has a failed cluster.
        if let Stop::Fail { clusters: failed, .. } = &stop {
            let has_failed = |cluster: &&ClusterName| failed.binary_search(cluster).is_ok();
            reached =
                stages.iter().rposition(|(_, clusters)| clusters.iter().any(has_failed)).unwrap_or(reached);
        }

        for (stage, clusters) in stages.iter().skip(reached) {
            for &cluster in clusters.iter().filter(|cluster| !self.is_updated(cluster)).collect::<Vec<_>>() {
                let why =
                    || (condition::Reason::AwaitingStage, format!("it waits for the stage {}", stage.name));
                self.waits.entry(cluster.clone()).or_insert_with(why);
            }
        }
        let open = stages.iter().take(reached + 1).flat_map(|(_, clusters)| clusters);
        let mut skipped: Vec<_> = open
            .filter(|cluster| found.get(**cluster) == Some(&Evidence::Skipped))
            .map(|&c| c.clone())
            .collect();
        skipped.sort();
        Outcome {
            stop,
            stage: stages.get(reached).map(|(stage, _)| stage.name.clone()),
            stages: stages
                .iter()
                .enumerate()
                .map(|(index, stage)| tally(stage, index < reached, &found))
                .collect(),
            skipped,
        }
    }

    /// After a restore the first revision may be running already, and then there is nothing to stage.
    fn recognise_copies(&mut self) {
        for cluster in self.targets.clone() {
            let Some(&share) = self.layout.assigned.get(cluster) else { continue };
            let is_first = share.revision == Share::NO_REVISION;
            if (is_first || self.is_updated(cluster)) && self.holds_revision(cluster) {
                self.assign(cluster, self.progress.revision);
            } else if self.input.live_copy(cluster).is_some() {
                self.progress.changes_something = true;
            }
        }
    }

    /// Works on the last of `open`, and gives nothing if it is through.
    fn pass(
        &mut self,
        open: &[(Stage, Vec<&'a ClusterName>)],
        later: &[(Stage, Vec<&'a ClusterName>)],
        found: &mut Findings<'a>,
    ) -> Option<Stop> {
        let ((stage, own), earlier) = open.split_last()?;
        if let Some(failure) = self.failure(found, false) {
            return Some(failure);
        }
        let is_last = later.is_empty();
        let has_passed = self.progress.passed.contains(&stage.name);
        let is_formality =
            !self.progress.changes_something && !found.values().any(|found| *found == Evidence::Unheard);
        let skips_gates = self.progress.is_return || is_formality;
        let is_needed = own
            .iter()
            .chain(later.iter().flat_map(|(_, clusters)| clusters))
            .any(|cluster| !self.is_updated(cluster));

        let is_approved = has_passed || skips_gates || !is_needed || self.take_approval(stage);
        let is_starting = is_approved && !has_passed && !own.iter().any(|cluster| self.is_updated(cluster));
        let in_doubt: Vec<_> = earlier
            .iter()
            .flat_map(|(_, clusters)| clusters)
            .filter(|cluster| is_starting && self.is_in_doubt(cluster, found))
            .collect();
        if !in_doubt.is_empty() {
            return Some(wait(
                Gate::Clusters,
                None,
                format!("waits for {} to be Ready again", some_of(in_doubt.into_iter().copied())),
            ));
        }
        // Clusters that return, join or are relabelled into a stage that is through catch up at once.
        let limit = self.limit(stage.max_concurrent);
        for &cluster in own.iter().filter(|_| is_approved) {
            if !self.is_updated(cluster) && self.try_update(cluster, self.progress.revision, limit) {
                found.insert(cluster, self.evidence(cluster));
            }
        }
        if !is_approved {
            let what =
                format!("waits for approval; run {}", words::command("rollout promote", self.input.id));
            return Some(wait(Gate::Approval, None, what));
        }
        if has_passed && !is_last {
            return None;
        }

        if own.iter().any(|cluster| found.get(cluster) == Some(&Evidence::Updating)) {
            self.progress.healthy_since = None;
        }
        let clusters: Vec<_> = open.iter().flat_map(|(_, clusters)| clusters).copied().collect();
        if let Some(stop) = self.failure(found, false).or_else(|| self.unfinished(&clusters, found)) {
            return Some(stop);
        }
        let own_found: Findings =
            own.iter().filter_map(|&cluster| Some((cluster, found.get(cluster)?.clone()))).collect();
        let ready: Vec<_> = own_found
            .iter()
            .filter(|(_, found)| **found == Evidence::Ready)
            .map(|(&cluster, _)| cluster)
            .collect();
        if ready.is_empty() && !own.is_empty() && !has_passed {
            return Some(self.failure(&own_found, true).unwrap_or_else(|| self.blocked(own)));
        }

        if let Some(soak) = stage.soak.filter(|_| !skips_gates && !has_passed && !ready.is_empty()) {
            let until = soak.after(self.healthy_since(&ready));
            if !self.alarm.has_come(until) {
                return Some(wait(Gate::Soak, Some(until), format!("soaks until {until:.0}")));
            }
        }
        // A stage with no cluster has shown nothing, so one that gains a cluster still has all its gates.
        if !has_passed && !own.is_empty() {
            self.progress.healthy_since = None;
            self.progress.passed.push(stage.name.clone());
        }
        None
    }

    /// It has the revision, and has been silent, has lost pods or has met a fault since it was Ready.
    fn is_in_doubt(&self, cluster: &ClusterName, found: &Findings) -> bool {
        let lapses = self.input.live_copy(cluster).map(|copy| &copy.lapses);
        let has_lapsed = || lapses.is_some_and(|lapses| lapses.is_in_one() || lapses.stuck_since().is_some());
        self.is_updated(cluster)
            && found.get(cluster).is_some_and(|found| {
                *found == Evidence::Unheard || (*found == Evidence::Updating && has_lapsed())
            })
    }

    fn take_approval(&mut self, stage: &Stage) -> bool {
        if stage.approval != Some(true) || self.progress.approved.contains(&stage.name) {
            return true;
        }
        // An id stands for one stage.
        if self.progress.asked_for.replace(stage.name.clone()).as_ref() != Some(&stage.name) {
            self.desk.withdraw(Request::Promote);
        }
        let is_approved = self.desk.take(Request::Promote);
        self.progress.approved.extend(is_approved.then(|| stage.name.clone()));
        is_approved
    }

    /// With `any`, one failed cluster is too many, since no other can speak for the revision.
    fn failure(&self, found: &Findings, any: bool) -> Option<Stop> {
        let failed = found.iter().filter_map(|(&cluster, found)| {
            if let Evidence::Failed(why) = found { Some((cluster, why)) } else { None }
        });
        let failed: Vec<_> = failed.collect();
        let allowed = self.rollout.max_failures.filter(|_| !any).map_or(0, |own| own.of(self.targets.len()));
        let (_, why) = failed.first().filter(|_| failed.len() > allowed)?;
        let clusters: Vec<_> = failed.iter().map(|&(cluster, _)| cluster.clone()).collect();
        Some(Stop::Fail { why: format!("failed on {}: {why}", some_of(&clusters)), clusters })
    }

    fn blocked(&self, clusters: &[&ClusterName]) -> Stop {
        let what = match clusters {
            [] => "waits for the app to have a cluster".into(),
            _ => format!(
                "waits, because none of its clusters ({}) can be reached and updated",
                some_of(clusters.iter().copied())
            ),
        };
        wait(Gate::Reachability, None, what)
    }

    /// What the open stages' clusters still wait for, the most pressing first.
    fn unfinished(&self, clusters: &[&ClusterName], found: &Findings) -> Option<Stop> {
        let those = |is_it: fn(&Evidence) -> bool| {
            clusters.iter().copied().filter(move |cluster| found.get(cluster).is_some_and(is_it))
        };
        let behind = || those(|found| *found == Evidence::Behind);
        let active: Vec<_> = those(|found| matches!(found, Evidence::Updating | Evidence::Unheard)).collect();
        if self.rollout.paused == Some(true) && behind().next().is_some() {
            return Some(wait(
                Gate::Resume,
                None,
                format!("is paused; run {}", words::command("rollout resume", self.input.id)),
            ));
        }
        if !active.is_empty() {
            return Some(wait(Gate::Clusters, None, format!("waits for {} to be Ready", some_of(active))));
        }
        let held = clusters.iter().filter_map(|&cluster| match found.get(cluster)? {
            Evidence::Held(until) => Some((Some(*until), Gate::Hold, cluster)),
            _ => None,
        });
        let closed = behind().map(|cluster| (self.opens_at.get(cluster).copied(), Gate::Window, cluster));
        let (until, gate, cluster) =
            held.chain(closed).min_by_key(|&(until, _, cluster)| (until.is_none(), until, cluster))?;
        let what = if gate == Gate::Hold { "the hold on" } else { "the update window of" };
        let until_words = until.map(|until| format!(", until {until:.0}")).unwrap_or_default();
        Some(wait(gate, until, format!("waits for {what} {cluster}{until_words}")))
    }

    /// A soak counts from the end of the last lapse, and only time in which most of its clusters were heard.
    fn healthy_since(&mut self, ready: &[&ClusterName]) -> Timestamp {
        let mut heard: Vec<_> = ready
            .iter()
            .filter_map(|&cluster| Some(self.input.fleet.get(cluster)?.attendance.since))
            .collect();
        heard.sort();
        let recovered = ready.iter().filter_map(|cluster| self.input.live_copy(cluster)?.lapses.last_ended());
        let began = self.progress.healthy_since.unwrap_or(self.input.now);
        *self
            .progress
            .healthy_since
            .insert(recovered.chain(heard.get(heard.len() / 2).copied()).fold(began, Timestamp::max))
    }
}

fn tally((stage, clusters): &(Stage, Vec<&ClusterName>), passed: bool, found: &Findings) -> StageStatus {
    let count = |is_it: fn(&Evidence) -> bool| {
        clusters
            .iter()
            .filter(|cluster| found.get(**cluster).is_some_and(is_it))
            .count()
            .try_into()
            .unwrap_or(i32::MAX)
    };
    StageStatus {
        name: stage.name.clone(),
        passed,
        clusters: count(|_| true),
        ready: count(|found| *found == Evidence::Ready),
        updating: count(|found| *found == Evidence::Updating),
        failed: count(|found| matches!(found, Evidence::Failed(_))),
        skipped: count(|found| *found == Evidence::Skipped),
    }
}
