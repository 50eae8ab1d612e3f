//! The state of one app on this member, and the rules for its record and its hold.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use flotilla_daemon::{api::is_older_version, rate_limiter::RateLimiter};
use flotilla_proto::{
    Action, AppId, Cause, ChildSet, Contents, Digest, FleetId, Instruction, Refusal, Report, Slot,
};
use jiff::Timestamp;

use super::{
    applied::AppliedChild, config_checks::ConfigCheckSchedule, diagnosis::PodDiagnosis,
    hook_progress::HookProgress, kind_status::KindStatus, readiness::ReadyStreak, readings::Readings,
};
use crate::{
    children::{self, ChildId, DesiredChild, HoldAnnotation, ObservedObject},
    kinds::{ChildKind, ChildProblem},
    record::{AppRecord, RetainedSecrets, secrets_to_retain},
};

#[derive(Default)]
pub struct AppState {
    // What the hub wants.
    /// The latest instruction that is not recorded yet.
    pub pending_instruction: Option<Instruction>,
    pub(crate) record: Option<AppRecord>,
    /// The resource version of the record's Secret.
    record_version: Option<String>,
    pub(crate) unconfirmed_write: Option<UnconfirmedWrite>,
    /// The record has been read or written since the last watch event for a child. Another agent stores its record
    /// before it writes a child, so no observed child can be the work of a later record.
    pub(crate) is_record_verified: bool,
    pub(crate) retained_secrets: RetainedSecrets,
    /// A summary of the record's child set, so that a report need not decode it.
    pub(crate) contents: Option<Arc<Contents>>,

    // What is on the member.
    /// The values are boxed because the map makes room for eleven at a time, and most apps have three.
    pub(crate) observed: BTreeMap<ChildId, Box<ObservedObject>>,
    pub(crate) applied: BTreeMap<ChildId, Box<AppliedChild>>,
    /// The children on which another field manager owns some of the agent's fields too.
    pub(crate) co_owned: BTreeSet<ChildId>,
    /// A watch has reported a deletion, or has relisted, since the current writes began. The response to a write may
    /// be older than that event.
    pub(crate) saw_deletion_during_writes: bool,
    /// The optional children whose version the member does not serve, each with the time of the next try.
    pub(crate) unserved: BTreeMap<ChildId, (Cause, Instant)>,
    /// Until then, an apply that got no answer may still create its object.
    pub(super) applies_settle_at: Option<Instant>,
    pub(crate) held_until: Option<Timestamp>,

    // What the agent's state shares with every app, each time that it hands one out.
    pub(crate) namespace: Option<Arc<str>>,
    pub(super) kind_statuses: Arc<BTreeMap<ChildKind, KindStatus>>,
    /// What the autoscalers on the member target, whether they are the app's or not.
    pub(crate) scale_targets: Arc<BTreeSet<ScaleTarget>>,
    pub(crate) gateway_addresses: Arc<BTreeMap<AppId, Vec<String>>>,

    // What limits the agent's requests.
    pub(super) repair_limiter: Option<RateLimiter>,
    pub(crate) config_checks: ConfigCheckSchedule,

    // How far the tasks have got.
    /// `None` unless the app has hooks.
    pub(crate) hook_progress: Option<Box<HookProgress>>,
    /// `None` while the child set is not ready.
    pub(crate) readiness: Option<ReadyStreak>,
    /// Those of each check, and then those of each query.
    pub(super) readings: Vec<Readings>,

    // What the hub is told.
    /// Why the last instruction was not recorded.
    pub(crate) refusal: Option<Refusal>,
    /// Why the last reconcile could not carry out the record.
    pub(crate) failure: Option<Cause>,
    pub(crate) diagnoses: Vec<(ChildId, PodDiagnosis)>,
    pub(crate) problems: BTreeMap<ChildId, ChildProblem>,
    /// `None` until the child set's PodDisruptionBudgets, if it has any, have been compared with the others.
    pub(crate) budget_check: Option<Box<BudgetCheck>>,
    /// The last report that was sent on the current stream.
    pub(crate) last_report: Option<Report>,
}

/// The object whose replica count an autoscaler sets.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct ScaleTarget {
    /// The object's namespace and name.
    pub id: AppId,
    /// The name of its kind, without the group.
    pub kind: String,
}

pub struct BudgetCheck {
    pub overlap: Option<Cause>,
    /// `None` if there is no reason to look again.
    pub repeat_at: Option<Instant>,
}

/// A write of the record that has started, and that the API server may or may not have stored.
#[derive(Clone, Copy)]
pub struct UnconfirmedWrite {
    /// `None` if the write deletes the record.
    pub slot: Option<Slot>,
}

/// What is to be done with an instruction.
#[derive(Debug, PartialEq, Eq)]
pub enum InstructionOutcome {
    Record(Box<AppRecord>),
    /// The slot does not hold the stamp that the instruction replaces. The next report tells the hub what it holds.
    StampMismatch,
    Refuse(Cause),
}

impl AppState {
    pub(crate) fn slot(&self) -> Option<Slot> {
        self.record.as_ref().map(|record| record.slot)
    }

    /// Returns the id and the digest of each child that the record wants, in the order of applying.
    pub(crate) fn desired(&self) -> &[(ChildId, Digest)] {
        self.record.as_ref().map_or(&[], |record| &record.desired)
    }

    /// Returns the objects that are written for the hooks alone. They are not part of the app's health.
    pub(crate) fn prepared(&self) -> &[(ChildId, Digest)] {
        self.record.as_ref().map_or(&[], AppRecord::prepared)
    }

    /// Returns the ids of the desired children, and of the prepared objects.
    pub(crate) fn wanted_ids(&self) -> impl Iterator<Item = &ChildId> {
        self.desired().iter().chain(self.prepared()).map(|(child_id, _)| child_id)
    }

    pub(crate) fn is_desired(&self, child_id: &ChildId) -> bool {
        self.desired().iter().any(|(desired_id, _)| desired_id == child_id)
    }

    /// Decodes the record's children, with the retained Secrets in place of their stubs, and its prepared objects.
    pub(crate) fn decode_children(&self, app_id: &AppId, fleet: FleetId) -> Result<Vec<DesiredChild>, Cause> {
        let Some(child_set) = self.record.as_ref().and_then(|record| record.child_set.as_ref()) else {
            return Ok(Vec::new());
        };
        let children = children::decode(child_set, app_id, fleet)?;
        let mut children = self.retained_secrets.replace_stubs(children, app_id, fleet);
        if let Some(tasks) = self.tasks().filter(|tasks| !tasks.prepared.is_empty()) {
            children.extend(tasks.decode_prepared(app_id, fleet)?);
        }
        Ok(children)
    }

    pub(crate) fn is_placeholder(&self) -> bool {
        self.record.as_ref().is_some_and(AppRecord::is_placeholder)
    }

    pub(crate) fn main_workload(&self) -> Option<&ChildId> {
        self.record.as_ref()?.outline.main.as_ref()
    }

    pub(crate) fn evaluate(
        &self,
        instruction: &Instruction,
        fleet: FleetId,
        is_allowed: impl Fn(ChildKind) -> bool,
    ) -> InstructionOutcome {
        let Some(slot) = instruction.applied_to(self.slot()) else {
            return InstructionOutcome::StampMismatch;
        };
        self.next_record(instruction, slot, fleet, is_allowed)
            .map_or_else(InstructionOutcome::Refuse, |record| InstructionOutcome::Record(record.into()))
    }

    fn next_record(
        &self,
        Instruction { app: app_id, action, tasks, .. }: &Instruction,
        slot: Slot,
        fleet: FleetId,
        is_allowed: impl Fn(ChildKind) -> bool,
    ) -> Result<AppRecord, Cause> {
        let mut record = match (action, &self.record) {
            (Action::Restamp, Some(record)) => AppRecord { slot, ..record.clone() },
            (Action::Run(child_set), _) => {
                let record = AppRecord::new(app_id, fleet, slot, Some(child_set.clone()))?;
                children::admit(child_set, app_id, fleet, &is_allowed)?;
                self.with_inventory(record)
            }
            _ => self.with_inventory(AppRecord::new(app_id, fleet, slot, None)?),
        };
        record.ledger = self.record.as_ref().and_then(|current| current.ledger.clone());
        record.set_tasks(tasks.clone(), app_id, fleet)?;
        if let Some(tasks) = tasks.as_ref().filter(|_| slot.intent.is_run()) {
            children::admit_tasks(tasks, app_id, fleet, is_allowed)?;
        }
        Ok(record)
    }

    fn with_inventory(&self, mut next: AppRecord) -> AppRecord {
        let Some(current) = &self.record else {
            // A new app's record names its objects from the start, which saves a second write before the first apply.
            *next.inventory = self.inventory_for(&next, next.desired.iter().map(|(child_id, _)| child_id));
            return next;
        };
        next.inventory.clone_from(&current.inventory);
        // A kept object is not watched, so its note lasts only as long as the child set that dropped it.
        if next.slot.intent != current.slot.intent {
            next.inventory.kept.clear();
        }
        let may_lack_annotation = |child_id: &ChildId| match self.observed.get(child_id) {
            Some(observed) => !observed.is_kept,
            None => !self.is_kind_synced(child_id.kind),
        };
        next.inventory.to_keep.extend(current.outline.annotated_to_keep.iter().cloned());
        next.inventory.to_keep.retain(|child_id| {
            may_lack_annotation(child_id) && next.desired.iter().all(|(desired_id, _)| desired_id != child_id)
        });
        next
    }

    /// Returns whether an object must be released rather than deleted, though its own annotations do not say so.
    pub(crate) fn must_keep(&self, child_id: &ChildId) -> bool {
        self.record.as_ref().is_some_and(|record| record.inventory.to_keep.contains(child_id))
    }

    /// Returns the Secret values to store with the next record, for the Secrets that it has only a stub of.
    pub(crate) fn secrets_to_retain(&self, next: &AppRecord) -> Option<ChildSet> {
        let current_set = self.record.iter().flat_map(|record| &record.child_set);
        secrets_to_retain(next, current_set.chain(&self.retained_secrets.secrets))
    }

    /// Notes that a write of the record starts. Returns the resource version that the write must be conditional on.
    pub(crate) fn begin_record_write(&mut self, next_slot: Option<Slot>) -> Option<String> {
        self.unconfirmed_write = Some(UnconfirmedWrite { slot: next_slot });
        self.is_record_verified = true;
        self.record_version.clone()
    }

    /// Replaces the record in memory with what is known to be stored.
    pub(crate) fn set_record(&mut self, record: Option<AppRecord>, resource_version: Option<String>) {
        let child_set = record.as_ref().and_then(|record| record.child_set.as_ref());
        self.contents = child_set.and_then(Contents::of).map(Arc::new);
        if record.as_ref().map(|record| record.slot.intent) != self.slot().map(|slot| slot.intent) {
            self.failure = None;
            self.budget_check = None;
            self.unserved.clear();
            // The hub moves the bound whenever the load does, which must not keep a check from ever finishing.
            let mut records = self.record.iter().zip(&record);
            if !records.any(|(current, next)| current.differs_only_in_bound(next)) {
                self.set_readiness(None);
            }
        }
        self.applied.retain(|child_id, applied| {
            let child = (child_id.clone(), applied.desired_digest);
            record
                .as_ref()
                .is_some_and(|record| record.desired.contains(&child) || record.prepared().contains(&child))
        });
        self.record = record;
        self.align_readings();
        self.record_version = resource_version;
        self.unconfirmed_write = None;
    }

    /// Returns whether a stored record with this resource version is newer than the one in memory.
    pub(crate) fn is_record_older_than(&self, stored_version: Option<&str>) -> bool {
        let known_version = self.record_version.as_deref();
        known_version != stored_version && !is_older_version(stored_version, known_version)
    }

    pub(crate) fn unconfirmed_slot(&self) -> Option<Slot> {
        self.unconfirmed_write?.slot
    }

    /// Returns whether this agent has stored the slot, or has tried to.
    pub(crate) fn has_written_slot(&self, slot: Slot) -> bool {
        self.slot() == Some(slot) || self.unconfirmed_slot() == Some(slot)
    }

    /// Returns whether an unconfirmed write may have stored another intent. That intent may want the children that
    /// the record in memory would delete.
    pub(crate) fn may_be_superseded(&self) -> bool {
        self.unconfirmed_slot().zip(self.slot()).is_some_and(|(next, current)| next.intent != current.intent)
    }

    /// Works out whether the app is held, by the hub or by an annotation. Returns how much longer the hold lasts.
    pub(crate) fn refresh_hold(&mut self, now: Timestamp) -> Option<Duration> {
        let applied_children = self.observed.values().filter(|observed| observed.is_applied_by_agent);
        let annotated = applied_children.filter_map(|observed| match observed.hold {
            Some(HoldAnnotation::Until(until)) => Some(until),
            _ => None,
        });
        let from_hub =
            self.slot().into_iter().chain(self.unconfirmed_slot()).filter_map(|slot| slot.held_until);
        let has_unfinished_record = self.record.as_ref().is_some_and(|record| record.finished_at.is_none());
        self.held_until =
            annotated.chain(from_hub).max().filter(|&until| has_unfinished_record && now < until);
        self.held_until.map(|until| until.duration_since(now).unsigned_abs())
    }

    /// Returns the text of a hold annotation that is not a time.
    pub(crate) fn malformed_hold(&self) -> Option<String> {
        self.observed.values().find_map(|observed| match &observed.hold {
            Some(HoldAnnotation::Malformed(text)) => Some(text.clone()),
            _ => None,
        })
    }

    /// Returns why the last instruction was refused, or else why it could not be carried out.
    pub(crate) fn last_error(&self) -> Option<&Cause> {
        self.refusal.as_ref().map(|refusal| &refusal.cause).or(self.failure.as_ref())
    }

    /// Returns whether there is nothing left to remember about the app.
    pub(crate) fn is_empty(&self) -> bool {
        self.record.is_none()
            && self.record_version.is_none()
            && self.unconfirmed_write.is_none()
            && self.pending_instruction.is_none()
            && self.refusal.is_none()
            && self.observed.is_empty()
    }
}
