//! The released `app` module.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use flotilla_daemon::lock;
use flotilla_proto::{AppId, Cause, Digest, FleetId, Instruction, Refusal, Report};
use jiff::Timestamp;
use serde_json::Value;

use super::{
    child::ChildId,
    record::Record,
    seen::{Seen, node_ports},
    terms::Terms,
};
use crate::{
    children::{self, ObservedObject},
    state::{AppState, AppliedChild, InstructionOutcome, PendingWrite, UnconfirmedWrite, WriteScope},
};

/// The public fields are copied into `state` before each call, and back after each call that may change them.
#[derive(Default)]
pub struct App {
    pub record: Option<Record>,
    pub record_in_doubt: bool,
    pub inbox: Option<Instruction>,
    pub refusal: Option<Refusal>,
    pub seen: BTreeMap<ChildId, Seen>,
    pub lost_a_child: bool,
    pub applied: BTreeMap<ChildId, Applied>,
    pub failure: Option<Cause>,
    pub reported: Option<Report>,
    pub has_autoscaler: bool,
    state: Mutex<AppState>,
}

impl App {
    pub(super) fn from_current(state: AppState) -> Self {
        let applied = state.applied.iter().filter_map(|(child_id, applied)| {
            Some((ChildId::from_current(child_id)?, Applied::from_current((**applied).clone())))
        });
        Self {
            record: state.record.clone().map(Record::from_current),
            record_in_doubt: state.unconfirmed_write.is_some(),
            inbox: state.pending_instruction.clone(),
            refusal: state.refusal.clone(),
            seen: seen_children(state.observed.clone().into_iter().map(|(id, observed)| (id, *observed))),
            lost_a_child: state.saw_deletion_during_writes,
            applied: applied.collect(),
            failure: state.failure.clone(),
            reported: state.last_report.clone(),
            has_autoscaler: state
                .main_workload()
                .is_some_and(|main| state.scale_targets.contains(&state.as_scale_target(main))),
            state: Mutex::new(state),
        }
    }

    pub(super) fn into_current(self) -> AppState {
        self.with_state(std::mem::take)
    }

    fn with_state<T>(&self, access: impl FnOnce(&mut AppState) -> T) -> T {
        let mut state = lock(&self.state);
        state.record = self.record.as_ref().map(Record::to_current);
        state.unconfirmed_write =
            self.record_in_doubt.then_some(UnconfirmedWrite { slot: state.unconfirmed_slot() });
        state.pending_instruction = self.inbox.clone();
        state.refusal = self.refusal.clone();
        state.observed = self
            .seen
            .iter()
            .map(|(child_id, seen)| (child_id.to_current(), seen.to_current().into()))
            .collect();
        state.saw_deletion_during_writes = self.lost_a_child;
        state.applied = self
            .applied
            .iter()
            .map(|(child_id, applied)| (child_id.to_current(), applied.to_current().into()))
            .collect();
        state.failure = self.failure.clone();
        state.last_report = self.reported.clone();
        let target =
            state.main_workload().filter(|_| self.has_autoscaler).map(|main| state.as_scale_target(main));
        state.scale_targets = Arc::new(target.into_iter().collect());
        access(&mut state)
    }

    fn update<T>(&mut self, change: impl FnOnce(&mut AppState) -> T) -> T {
        let mut state = std::mem::take(self).into_current();
        let result = change(&mut state);
        *self = Self::from_current(state);
        result
    }

    pub fn answer(&self, instruction: &Instruction, fleet: FleetId) -> Answer {
        match self.with_state(|state| state.evaluate(instruction, fleet, |_| false)) {
            InstructionOutcome::Record(record) => Answer::Record(Record::from_current(*record)),
            InstructionOutcome::StampMismatch => Answer::Mismatch,
            InstructionOutcome::Refuse(cause) => Answer::Refuse(cause),
        }
    }

    pub fn check_hold(&mut self, now: Timestamp) -> Option<Duration> {
        self.update(|state| state.refresh_hold(now))
    }

    pub fn start_recording(&mut self, record: Option<&Record>) -> Option<String> {
        self.update(|state| state.begin_record_write(record.map(|record| record.slot)))
    }

    pub fn may_be_overtaken(&self) -> bool {
        self.with_state(|state| state.may_be_superseded())
    }

    pub fn recorded(&mut self, record: Option<Record>, version: Option<String>) {
        self.update(|state| state.set_record(record.as_ref().map(Record::to_current), version));
    }

    pub fn start_writing(&mut self) -> Vec<Write> {
        self.update(AppState::begin_writes).iter().filter_map(Write::from_current).collect()
    }

    pub fn take_repair_turn(&mut self, now: Instant) -> Result<(), Duration> {
        self.update(|state| state.try_acquire_repair(WriteScope::ChildSet, now))
    }

    pub fn prunes(&self) -> Vec<(ChildId, Seen)> {
        seen_children(self.with_state(|state| state.prunable_children()))
    }

    pub fn in_the_way_of(&self, object: &Value) -> Vec<(ChildId, Seen)> {
        seen_children(self.with_state(|state| state.obsolete_children_holding(&node_ports(object))))
    }

    pub fn has_leftovers(&self) -> bool {
        self.with_state(|state| state.has_deletable_children())
    }

    pub fn next_diagnosis(&mut self, now: Instant) -> Option<(Duration, Option<String>)> {
        self.update(|state| state.schedule_pod_read(now)).map(|read| (read.delay, read.pods.owner))
    }

    pub fn diagnosed(&mut self, cause: Option<Cause>, now: Instant) {
        self.update(|state| {
            if let Some(main) = state.main_workload().cloned() {
                state.set_pod_cause(&main, cause, now);
            }
        });
    }

    pub fn report(&self, app_id: &AppId) -> Report {
        self.with_state(|state| state.build_report(app_id))
    }

    /// Reads the public fields, because the result borrows from them.
    pub fn trouble(&self) -> Option<&Cause> {
        self.refusal.as_ref().map(|refusal| &refusal.cause).or(self.failure.as_ref())
    }

    pub fn is_empty(&self) -> bool {
        self.with_state(|state| state.is_empty())
    }
}

fn seen_children<C: FromIterator<(ChildId, Seen)>>(
    children: impl IntoIterator<Item = (children::ChildId, ObservedObject)>,
) -> C {
    let convert =
        |(child_id, observed)| Some((ChildId::from_current(&child_id)?, Seen::from_current(observed)));
    children.into_iter().filter_map(convert).collect()
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applied {
    pub wanted: Digest,
    current: AppliedChild,
}

impl Applied {
    pub fn new(wanted: Digest, terms: Terms, returned: &Seen) -> Self {
        Self::from_current(AppliedChild::new(wanted, terms, &returned.to_current()))
    }

    fn from_current(current: AppliedChild) -> Self {
        Self { wanted: current.desired_digest, current }
    }

    fn to_current(&self) -> AppliedChild {
        let mut current = self.current.clone();
        current.desired_digest = self.wanted;
        current
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Write {
    pub child: ChildId,
    pub over: Option<Seen>,
    pub terms: Terms,
    pub is_repair: bool,
}

impl Write {
    pub(super) fn from_current(write: &PendingWrite) -> Option<Self> {
        Some(Self {
            child: ChildId::from_current(&write.child_id)?,
            over: write.observed.clone().map(Seen::from_current),
            terms: write.options.clone(),
            is_repair: write.is_repair,
        })
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Answer {
    Record(Record),
    Mismatch,
    Refuse(Cause),
}
