//! All that the agent knows, by app, and what of it the hub has yet to hear. Nothing here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_daemon::{api::is_older, watch::Change};
use flotilla_proto::{AppId, Digest, FleetId, Heartbeat, Instruction, MemberFacts, Refusal, Report};
use kube::{ResourceExt, api::DynamicObject};

use crate::{
    app::{App, Applied},
    child::Kind,
    ownership,
    seen::{Sighting, contains},
    terms::Terms,
};

/// Keeps a message far below the protocol's limit.
pub const REPORTS_PER_MESSAGE: usize = 200;

#[derive(Default)]
pub struct Ledger {
    apps: BTreeMap<AppId, App>,
    /// The kinds whose watch is live.
    whole: BTreeSet<Kind>,
    /// Each autoscaler's target, by its own namespace and name. `None` while that watch is broken.
    autoscalers: Option<BTreeMap<AppId, AppId>>,
    autoscaled: BTreeSet<AppId>,
    api_answers: bool,
    facts: Option<MemberFacts>,
    /// Another agent writes the apps, so the records that are held here may be out of date.
    is_standing_by: bool,
    other_agents: Vec<String>,
    /// Apps that need a pass.
    wakes: Vec<AppId>,
    /// Apps whose report may have changed.
    unreported: BTreeSet<AppId>,
    heartbeat_due: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum News {
    Reports(Vec<Report>),
    Heartbeat(Heartbeat),
}

impl Ledger {
    pub fn app(&mut self, id: &AppId) -> &mut App {
        let app = self.apps.entry(id.clone()).or_default();
        app.has_autoscaler = self.autoscaled.contains(id);
        app
    }

    pub fn take_wakes(&mut self) -> Vec<AppId> {
        std::mem::take(&mut self.wakes)
    }

    /// Until this holds, a child that is not seen may still exist, so nothing is written.
    pub fn is_whole(&self) -> bool {
        self.whole.len() == Kind::ALL.len() && self.autoscalers.is_some()
    }

    pub fn is_watching(&self) -> bool {
        self.is_whole() && self.api_answers
    }

    pub(crate) fn is_standing_by(&self) -> bool {
        self.is_standing_by
    }

    pub(crate) fn stand_by(&mut self) {
        (self.is_standing_by, self.heartbeat_due) = (true, true);
    }

    /// The records must have been read again.
    pub(crate) fn resume(&mut self) {
        self.is_standing_by = false;
        self.resume_if_whole();
    }

    pub(crate) fn set_other_agents(&mut self, agents: Vec<String>) {
        self.heartbeat_due |= self.other_agents != agents;
        self.other_agents = agents;
    }

    /// Says whether the API server has come back.
    pub fn probed(&mut self, answers: bool) -> bool {
        self.heartbeat_due = true;
        !std::mem::replace(&mut self.api_answers, answers) && answers
    }

    pub fn surveyed(&mut self, facts: MemberFacts) {
        self.heartbeat_due |= self.facts.as_ref() != Some(&facts);
        self.facts = Some(facts);
    }

    /// Cuts an object down. One that is plainly as its record wants it counts as applied from here on, so a
    /// restart of the agent writes nothing.
    pub fn recognise(&mut self, kind: Kind, object: &DynamicObject, fleet: FleetId) -> Sighting {
        let sighting = Sighting::of(kind, object);
        self.note_conditions(&sighting, object);
        if ownership::claim_shared(object.managed_fields()).is_some() {
            self.app(&sighting.app).shared.insert(sighting.child.clone());
        } else if let Some(app) = self.apps.get_mut(&sighting.app) {
            app.shared.remove(&sighting.child);
        }
        let app = self.apps.get_mut(&sighting.app).filter(|app| !app.applied.contains_key(&sighting.child));
        let Some(app) = app.filter(|_| !self.whole.contains(&kind)) else { return sighting };

        let children = app.children(&sighting.app, fleet);
        if let Some(mut child) = children.into_iter().flatten().find(|child| child.id == sighting.child) {
            let terms = Terms {
                autoscaled: kind == Kind::Deployment && !sighting.seen.owns_replicas,
                kept: sighting.seen.kept.clone(),
            };
            terms.adjust(&mut child.object);
            // The items of a list come without their type.
            if let Some(fields) = child.object.as_object_mut() {
                fields.retain(|key, _| key != "apiVersion" && key != "kind");
            }
            if contains(&serde_json::json!(object), &child.object) {
                app.applied.insert(child.id, Applied::new(child.digest, terms, &sighting.seen));
            }
        }
        sighting
    }

    /// Takes in what other controllers hold against a child, unless a later version of it has been seen.
    pub(crate) fn note_conditions(
        &mut self,
        Sighting { app: id, child, seen }: &Sighting,
        object: &DynamicObject,
    ) {
        let Some(app) = self.apps.get_mut(id) else { return };
        let is_stale = self.whole.contains(&child.kind)
            && app
                .seen
                .get(child)
                .is_some_and(|known| is_older(seen.version.as_deref(), known.version.as_deref()));
        if !is_stale && app.note_complaint(child, crate::conditions::complaint(child.kind, object)) {
            self.wakes.push(id.clone());
        }
    }

    fn resume_if_whole(&mut self) {
        if self.is_whole() {
            self.wakes.extend(self.apps.keys().cloned());
            self.unreported.extend(self.apps.keys().cloned());
            self.heartbeat_due = true;
        }
    }

    /// Each comes as its own namespace and name, and those of the Deployment that it targets.
    pub fn observe_autoscalers(&mut self, change: Change<(AppId, Option<AppId>)>) {
        match (change, &mut self.autoscalers) {
            (Change::Listed(all), _) => {
                self.autoscalers =
                    Some(all.into_iter().filter_map(|(name, target)| Some((name, target?))).collect());
                self.resume_if_whole();
            }
            // Nearly every event is a change of status.
            (Change::Applied((name, target)), Some(known)) if known.get(&name) == target.as_ref() => return,
            (Change::Applied((name, Some(target))), Some(known)) => _ = known.insert(name, target),
            (Change::Applied((name, None)) | Change::Deleted((name, _)), Some(known)) => {
                _ = known.remove(&name)
            }
            _ => return self.heartbeat_due |= self.autoscalers.take().is_some(),
        }
        let before = std::mem::replace(
            &mut self.autoscaled,
            self.autoscalers.iter().flat_map(BTreeMap::values).cloned().collect(),
        );
        self.wakes.extend(
            before.symmetric_difference(&self.autoscaled).filter(|id| self.apps.contains_key(id)).cloned(),
        );
    }

    pub fn observe(&mut self, kind: Kind, change: Change<Sighting>) {
        match change {
            Change::Broken => self.heartbeat_due |= self.whole.remove(&kind),
            Change::Listed(sightings) => {
                for app in self.apps.values_mut() {
                    app.seen.retain(|child, _| child.kind != kind);
                    (app.lost_a_child, app.record_is_confirmed) = (true, false);
                }
                for Sighting { app, child, seen } in sightings {
                    self.app(&app).seen.insert(child, seen);
                }
                self.whole.insert(kind);
                self.resume_if_whole();
            }
            Change::Applied(sighting) => {
                let app = sighting.app.clone();
                if self.see(sighting) {
                    self.app(&app).record_is_confirmed = false;
                    self.wakes.push(app);
                }
            }
            Change::Deleted(Sighting { app: id, child, seen }) => {
                let app = self.app(&id);
                (app.lost_a_child, app.record_is_confirmed) = (true, false);
                if app
                    .seen
                    .get(&child)
                    .is_some_and(|known| !is_older(seen.version.as_deref(), known.version.as_deref()))
                {
                    app.seen.remove(&child);
                    app.shared.remove(&child);
                }
                self.wakes.push(id);
            }
        }
    }

    /// Takes in the answer to an apply, so that the next pass need not wait for the watch.
    pub fn wrote(&mut self, sighting: Sighting, wanted: Digest, terms: Terms) {
        let app = self.app(&sighting.app);
        app.applied.insert(sighting.child.clone(), Applied::new(wanted, terms, &sighting.seen));
        if !app.lost_a_child {
            self.see(sighting);
        }
    }

    /// Says whether the sighting was news.
    fn see(&mut self, Sighting { app: id, child, seen }: Sighting) -> bool {
        match self.app(&id).seen.get(&child) {
            Some(known) if *known == seen || is_older(seen.version.as_deref(), known.version.as_deref()) => {
                return false;
            }
            Some(_) => {}
            // Someone may have changed its label from another app's name.
            None => {
                let neighbours = self.apps.range_mut(AppId::new(&id.namespace, "")..);
                for (other, app) in neighbours.take_while(|(other, _)| other.namespace == id.namespace) {
                    self.wakes.extend(app.seen.remove(&child).map(|_| other.clone()));
                }
            }
        }
        self.app(&id).seen.insert(child, seen);
        true
    }

    /// A new stream starts from the slots alone: the hub sends again whatever it still wants.
    pub fn start_stream(&mut self) {
        for app in self.apps.values_mut() {
            (app.inbox, app.refusal, app.reported) = (None, None, None);
        }
        self.unreported.extend(self.apps.keys().cloned());
        self.heartbeat_due = true;
    }

    pub fn receive(&mut self, instruction: Instruction) {
        let id = instruction.app.clone();
        let app = self.app(&id);
        // The hub hears nothing of one that does not fit, so it would wait for ever for the one that it displaced.
        let fits =
            |own: &Instruction| own.applied_to(app.record.as_ref().map(|record| record.slot)).is_some();
        if !fits(&instruction) && app.inbox.as_ref().is_some_and(fits) {
            return;
        }
        (app.inbox, app.refusal) = (Some(instruction), None);
        self.wakes.push(id);
    }

    /// For an instruction that cannot even be read.
    pub fn refuse(&mut self, id: &AppId, refusal: Refusal) {
        let app = self.app(id);
        (app.inbox, app.refusal) = (None, Some(refusal));
        self.passed(id);
    }

    /// Reports wait for the end of a pass, so that the hub does not hear of each step.
    pub fn passed(&mut self, id: &AppId) {
        self.unreported.insert(id.clone());
    }

    pub fn has_news(&self) -> bool {
        self.heartbeat_due || !self.unreported.is_empty()
    }

    /// A heartbeat vouches for the reports before it, so it goes only when none is left.
    pub fn take_news(&mut self) -> Option<News> {
        let mut reports = Vec::new();
        while reports.len() < REPORTS_PER_MESSAGE
            && let Some(id) = self.unreported.pop_first()
        {
            let app = self.app(&id);
            let report = app.report(&id);
            let has_content = report.slot.is_some() || report.refusal.is_some();
            if app.reported.as_ref().map_or(has_content, |reported| *reported != report) {
                app.reported = Some(report.clone());
                reports.push(report);
            }
            if app.is_empty() {
                self.apps.remove(&id);
            }
        }
        if !reports.is_empty() {
            return Some(News::Reports(reports));
        }
        let heartbeat = Heartbeat {
            watching: self.is_watching() && !self.is_standing_by,
            member: self.facts.clone(),
            other_agents: self.other_agents.clone(),
        };
        std::mem::take(&mut self.heartbeat_due).then_some(News::Heartbeat(heartbeat))
    }
}
