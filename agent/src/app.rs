//! One app on this member, and the agent's choices about it: what to accept, write, prune and report.
//!
//! Nothing here does I/O or reads a clock.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_daemon::{api::is_older, pace::Pace};
use flotilla_proto::{
    Action, AgentReason, AppId, Cause, ChildSet, Contents, Digest, FleetId, Health, Instruction, Intent,
    Phase, Refusal, Report, Slot,
};
use jiff::Timestamp;

use crate::{
    child::{self, Child, ChildId, Kind},
    conditions::Complaint,
    diagnosis::{Diagnosis, phase_of},
    health::Rollout,
    old_copies::{Schedule, Users},
    record::Record,
    retained::{self, Retained},
    seen::{Seen, node_ports},
    terms::Terms,
};

/// Against another controller that keeps undoing our writes, repairs slow down.
const REPAIRS: Pace = Pace::new(Duration::from_secs(2), 20);

#[derive(Default)]
pub struct App {
    pub record: Option<Record>,
    record_version: Option<String>,
    /// A write of the record has started, and its outcome is not known.
    pub record_in_doubt: bool,
    /// The slot in that write, which may have been stored.
    slot_in_doubt: Option<Slot>,
    /// The record has been read or written since the watches last had news of a child. Another agent stores its
    /// record before it writes a child, so none of what is seen can be the work of a later record.
    pub(crate) record_is_confirmed: bool,
    pub(crate) retained: Retained,
    /// The latest instruction that is not recorded yet.
    pub inbox: Option<Instruction>,
    pub refusal: Option<Refusal>,
    pub seen: BTreeMap<ChildId, Seen>,
    /// Since the writes began, the watch has said that a child is gone. A write's answer may be older than that.
    pub lost_a_child: bool,
    pub applied: BTreeMap<ChildId, Applied>,
    /// The children on which another manager owns some of our fields too.
    pub(crate) shared: BTreeSet<ChildId>,
    pub(crate) old_copy_checks: Schedule,
    /// Why the last pass left the record unfinished.
    pub failure: Option<Cause>,
    /// What the hub was last told on the current stream.
    pub reported: Option<Report>,
    /// Some autoscaler on the member targets its Deployment.
    pub has_autoscaler: bool,
    held_until: Option<Timestamp>,
    diagnosis: Option<Diagnosis>,
    /// What other controllers hold against the route and the autoscaler.
    complaints: BTreeMap<ChildId, Complaint>,
    repairs: Option<Pace>,
    /// What the record runs, kept so that a report need not decode its children.
    contents: Option<Arc<Contents>>,
}

/// Drift is judged against what the API server returned, so defaulting and webhooks cause no loop.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applied {
    pub wanted: Digest,
    terms: Terms,
    returned: Digest,
    /// As returned, unless an autoscaler owns the count.
    replicas: Option<u64>,
}

impl Applied {
    pub fn new(wanted: Digest, terms: Terms, returned: &Seen) -> Self {
        Self {
            wanted,
            returned: returned.fingerprint,
            replicas: returned.replicas().filter(|_| !terms.autoscaled),
            terms,
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Write {
    pub child: ChildId,
    pub over: Option<Seen>,
    pub terms: Terms,
    /// The same content was applied before.
    pub is_repair: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Record(Record),
    /// The slot has moved on. Reporting it is all the answer that the hub needs.
    Mismatch,
    Refuse(Cause),
}

impl App {
    pub fn answer(&self, instruction: &Instruction, fleet: FleetId) -> Answer {
        let Some(slot) = instruction.applied_to(self.record.as_ref().map(|record| record.slot)) else {
            return Answer::Mismatch;
        };
        let children = match (&instruction.action, &self.record) {
            (Action::Restamp, Some(held)) => return Answer::Record(Record { slot, ..held.clone() }),
            (Action::Run(children), _) => Some(children.clone()),
            _ => None,
        };
        Record::new(&instruction.app, fleet, slot, children).map_or_else(Answer::Refuse, Answer::Record)
    }

    /// Notes whether the app is held, by the hub or by an annotation, and gives how much longer.
    pub fn check_hold(&mut self, now: Timestamp) -> Option<Duration> {
        let unfinished = self.record.as_ref().filter(|record| record.finished.is_none());
        let annotated =
            self.seen.values().filter(|seen| seen.applied_by_us).filter_map(|seen| seen.hold.clone()?.ok());
        self.held_until = unfinished
            .and_then(|record| {
                annotated
                    .chain(record.slot.held_until)
                    .chain(self.slot_in_doubt.and_then(|slot| slot.held_until))
                    .max()
            })
            .filter(|&until| now < until);
        self.held_until.map(|until| until.duration_since(now).unsigned_abs())
    }

    /// Gives the version that the write must be conditional on.
    pub fn start_recording(&mut self, record: Option<&Record>) -> Option<String> {
        (self.record_in_doubt, self.slot_in_doubt) = (true, record.map(|record| record.slot));
        self.record_is_confirmed = true;
        self.record_version.clone()
    }

    pub(crate) fn slot(&self) -> Option<Slot> {
        self.record.as_ref().map(|record| record.slot)
    }

    /// Whether a stored record of this version is later than the one that is held.
    pub(crate) fn is_behind(&self, stored: Option<&str>) -> bool {
        let held = self.record_version.as_deref();
        held != stored && !is_older(stored, held)
    }

    /// Whether this agent has stored the slot, or has tried to.
    pub(crate) fn has_recorded(&self, slot: Slot) -> bool {
        [self.slot(), self.slot_in_doubt].contains(&Some(slot))
    }

    /// The values to store with the next record, for the Secrets that it has only a stub of.
    pub(crate) fn secrets_to_retain(&self, next: &Record) -> Option<ChildSet> {
        let held = self.record.iter().flat_map(|record| &record.children);
        retained::carry_over(next, held.chain(&self.retained.secrets))
    }

    /// The record's children, ready to apply.
    pub(crate) fn children(&self, id: &AppId, fleet: FleetId) -> Result<Vec<Child>, Cause> {
        let Some(children) = self.record.as_ref().and_then(|record| record.children.as_ref()) else {
            return Ok(Vec::new());
        };
        Ok(self.retained.fill_in(child::decode(children, id, fleet)?, id, fleet))
    }

    /// Another intent may have been stored in the record's place, and may want what the record would take away.
    pub fn may_be_overtaken(&self) -> bool {
        self.slot_in_doubt
            .zip(self.record.as_ref())
            .is_some_and(|(slot, record)| slot.intent != record.slot.intent)
    }

    pub fn recorded(&mut self, record: Option<Record>, version: Option<String>) {
        self.contents =
            record.as_ref().and_then(|record| Contents::of(record.children.as_ref()?)).map(Arc::new);
        let intent = |record: &Option<Record>| record.as_ref().map(|record| record.slot.intent);
        if intent(&record) != intent(&self.record) {
            self.failure = None;
        }
        (self.record, self.record_version, self.record_in_doubt) = (record, version, false);
        self.slot_in_doubt = None;
        let wanted = self.record.as_ref().map_or(&[][..], |record| &record.wanted);
        self.applied.retain(|id, applied| wanted.contains(&(id.clone(), applied.wanted)));
    }

    fn wanted(&self) -> &[(ChildId, Digest)] {
        self.record.as_ref().map_or(&[], |record| &record.wanted)
    }

    fn is_autoscaled(&self) -> bool {
        if self.wanted().iter().any(|(child, _)| child.kind == Kind::Autoscaler) {
            // Ours does nothing at zero, so the agent must start it off. Another's may scale to zero on purpose.
            return self.rollouts().all(|rollout| rollout.wanted > 0);
        }
        self.has_autoscaler
    }

    fn terms(&self, child: &ChildId) -> Terms {
        let kept = self.seen.get(child).and_then(|seen| seen.kept.clone());
        if child.kind == Kind::Deployment {
            return Terms { autoscaled: self.is_autoscaled(), kept };
        }
        // Until then, an adopted Service's pods do not all have the label that we select by.
        let has_rolled = || {
            let mut deployments = self.wanted().iter().filter(|(child, _)| child.kind == Kind::Deployment);
            deployments.all(|(child, digest)| self.is_in_step(child, *digest))
                && self.rollouts().all(Rollout::has_rolled)
        };
        Terms { autoscaled: false, kept: kept.filter(|_| !has_rolled()) }
    }

    fn is_in_step(&self, child: &ChildId, wanted: Digest) -> bool {
        self.seen.get(child).is_some_and(|seen| {
            seen.applied_by_us
                && !seen.hand_edited
                && !seen.terminating
                && self.applied.get(child) == Some(&Applied::new(wanted, self.terms(child), seen))
        })
    }

    /// The children to write now. One that is being deleted has to go first.
    pub fn start_writing(&mut self) -> Vec<Write> {
        self.lost_a_child = false;
        let due = self.wanted().iter().filter(|(child, digest)| !self.is_in_step(child, *digest));
        let write = |(child, _): &(ChildId, Digest)| Write {
            child: child.clone(),
            over: self.seen.get(child).cloned(),
            terms: self.terms(child),
            is_repair: self
                .applied
                .get(child)
                .is_some_and(|applied| !self.seen.contains_key(child) || applied.terms == self.terms(child)),
        };
        due.map(write).filter(|write| write.over.as_ref().is_none_or(|seen| !seen.terminating)).collect()
    }

    /// Takes a turn to repair, or says how long until there is one.
    pub fn take_repair_turn(&mut self, now: Instant) -> Result<(), Duration> {
        self.repairs.get_or_insert(REPAIRS).take_turn(now)
    }

    fn first_out_of_step(&self) -> Option<&ChildId> {
        self.wanted().iter().find(|(child, digest)| !self.is_in_step(child, *digest)).map(|(child, _)| child)
    }

    fn rollouts(&self) -> impl Iterator<Item = &Rollout> {
        self.wanted().iter().filter_map(|(child, _)| self.seen.get(child)?.rollout.as_ref())
    }

    /// The children that have left the set, once no old pod can still need them.
    pub fn prunes(&self) -> Vec<(ChildId, Seen)> {
        let runs = self.record.as_ref().is_some_and(|record| record.slot.intent.runs());
        if !runs
            || self.may_be_overtaken()
            || self.first_out_of_step().is_some()
            || !self.rollouts().all(Rollout::has_rolled)
        {
            return Vec::new();
        }
        self.departed().collect()
    }

    /// The ConfigMaps and Secrets that have left the set, and the children that may still refer to them.
    pub(crate) fn old_copies(&self) -> (Vec<(ChildId, Seen)>, Users) {
        let may_prune = self.slot().is_some_and(|slot| slot.intent.runs()) && !self.may_be_overtaken();
        let copies = self
            .departed()
            .filter(|(child, _)| may_prune && matches!(child.kind, Kind::ConfigMap | Kind::Secret));
        let users =
            self.seen.iter().filter(|(child, _)| matches!(child.kind, Kind::Deployment | Kind::Ingress));
        (copies.collect(), users.map(|(child, seen)| (child.clone(), seen.version.clone())).collect())
    }

    /// A renamed Service cannot be made while its former self holds its node port, so that one cannot wait.
    pub fn in_the_way_of(&self, object: &serde_json::Value) -> Vec<(ChildId, Seen)> {
        let needed = node_ports(object);
        self.departed().filter(|(_, seen)| seen.node_ports.iter().any(|port| needed.contains(port))).collect()
    }

    fn departed(&self) -> impl Iterator<Item = (ChildId, Seen)> {
        let has_left = |child: &ChildId| {
            self.wanted().iter().all(|(wanted, _)| wanted != child)
                && self.record.iter().all(|record| !record.spared.contains(child))
        };
        let left = self.seen.iter().filter(move |(child, seen)| has_left(child) && seen.is_ours_to_delete());
        left.map(|(child, seen)| (child.clone(), seen.clone()))
    }

    /// An apply that timed out may land after a removal was found complete.
    pub fn has_leftovers(&self) -> bool {
        self.seen.values().any(Seen::is_ours_to_delete)
    }

    /// For an app that is not ready: how long until its pods are to be read, and whose pods.
    pub fn next_diagnosis(&mut self, now: Instant) -> Option<(Duration, Option<String>)> {
        let rollout = self.rollouts().find(|rollout| rollout.has_pods_in_doubt()).cloned();
        self.diagnosis.take_if(|diagnosis| {
            rollout.as_ref().is_none_or(|rollout| rollout.generation != diagnosis.generation)
        });
        let Rollout { generation, replica_set, .. } = rollout?;
        Some((self.diagnosis.get_or_insert(Diagnosis::new(generation, now)).time_to_next(now), replica_set))
    }

    pub fn diagnosed(&mut self, cause: Option<Cause>, now: Instant) {
        if let Some(diagnosis) = &mut self.diagnosis {
            diagnosis.found(cause, now);
        }
    }

    /// Says whether that is news.
    pub(crate) fn note_complaint(&mut self, child: &ChildId, complaint: Option<Complaint>) -> bool {
        match (self.complaints.get(child), complaint) {
            (Some(earlier), Some(complaint)) if complaint.repeats(earlier) => false,
            (_, Some(complaint)) => {
                self.complaints.insert(child.clone(), complaint);
                true
            }
            (_, None) => self.complaints.remove(child).is_some(),
        }
    }

    /// Those about the wanted children. The route's comes before the autoscaler's, since it keeps users out.
    fn complaints(&self) -> impl Iterator<Item = &Complaint> {
        let is_wanted = |child: &ChildId| self.wanted().iter().any(|(wanted, _)| wanted == child);
        self.complaints
            .iter()
            .rev()
            .filter(move |(child, _)| is_wanted(child))
            .map(|(_, complaint)| complaint)
    }

    fn first_fault(&self) -> Option<Cause> {
        self.complaints().find_map(|complaint| match complaint {
            Complaint::Fault(cause) => Some(cause.clone()),
            Complaint::Unanswered => None,
        })
    }

    fn phase(&self, rollout: &Rollout) -> (Phase, Option<Cause>) {
        let current = self
            .diagnosis
            .as_ref()
            .filter(|found| found.generation == rollout.generation && rollout.has_pods_in_doubt());
        match (rollout.phase(), current.and_then(|found| found.cause.clone())) {
            ((Phase::Failed, _), Some(cause)) => (Phase::Failed, Some(cause)),
            (_, Some(cause)) => (phase_of(cause.reason), Some(cause)),
            (own, None) => own,
        }
    }

    pub fn report(&self, app: &AppId) -> Report {
        let (slot, health) = self.record.as_ref().map(|record| (record.slot, self.health(record))).unzip();
        let mut health = health.unwrap_or_default();
        // Running pods do not notice the loss, and those that do cannot say why it lasts.
        if let Some(loss) = self.retained.loss(|child| self.seen.contains_key(child)) {
            (health.phase, health.cause) = (Phase::Failed, Some(loss));
        }
        Report { app: app.clone(), slot, health, refusal: self.refusal.clone() }
    }

    fn health(&self, record: &Record) -> Health {
        let working = |reason, message: String| (Phase::Working, Some(Cause::new(reason, message)));
        let unfinished = self.first_out_of_step();
        let (phase, cause) = match (record.slot.intent, &self.failure) {
            (Intent::Remove | Intent::Release, _) if record.finished.is_some() => (Phase::Done, None),
            // A prune that fails is tried again, but the app itself is well.
            (Intent::Run(_), _) if unfinished.is_none() => self
                .rollouts()
                .map(|rollout| self.phase(rollout))
                .find(|(phase, _)| *phase != Phase::Done)
                .unwrap_or_else(|| (Phase::Done, self.first_fault())),
            (_, Some(cause)) if cause.reason == AgentReason::ApiError => {
                (Phase::Working, Some(cause.clone()))
            }
            (_, Some(cause)) => (Phase::Failed, Some(cause.clone())),
            (_, None) => match unfinished {
                Some(child) if self.seen.get(child).is_some_and(|seen| seen.terminating) => working(
                    AgentReason::Applying,
                    format!("waiting for the old {child} to finish terminating"),
                ),
                Some(child) => working(AgentReason::Applying, format!("applying {child}")),
                None => working(AgentReason::Removing, "waiting for the children to go".into()),
            },
        };
        let current = self.wanted().iter().filter_map(|(child, _)| self.seen.get(child));
        let addresses: BTreeSet<_> = current.flat_map(|seen| seen.addresses.clone()).collect();
        Health {
            addresses: addresses.into_iter().collect(),
            scaled_to: self
                .rollouts()
                .next()
                .filter(|_| self.is_autoscaled())
                .and_then(|rollout| rollout.wanted.try_into().ok()),
            phase,
            contents: self.contents.clone(),
            awaits_gateway: self.complaints().any(|complaint| *complaint == Complaint::Unanswered),
            held_until: self.held_until,
            ready_replicas: self.rollouts().map(|rollout| rollout.ready).fold(0, u32::saturating_add),
            cause,
        }
    }

    /// Why the last instruction was not taken, or not carried out.
    pub fn trouble(&self) -> Option<&Cause> {
        self.refusal.as_ref().map(|refusal| &refusal.cause).or(self.failure.as_ref())
    }

    /// Whether there is nothing left to remember.
    pub fn is_empty(&self) -> bool {
        self.record.is_none()
            && self.record_version.is_none()
            && !self.record_in_doubt
            && self.inbox.is_none()
            && self.refusal.is_none()
            && self.seen.is_empty()
    }
}
