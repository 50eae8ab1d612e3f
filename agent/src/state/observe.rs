//! Updates the state from watch events, and from the responses to the agent's writes.

use std::{collections::BTreeMap, sync::Arc};

use flotilla_daemon::{api::is_older_version, watch::WatchEvent};
use flotilla_proto::{AppId, Digest, FleetId};
use kube::{ResourceExt, api::DynamicObject};
use serde_json::json;

use super::{
    agent_state::AgentState,
    app_state::{AppState, ScaleTarget},
    applied::AppliedChild,
    kind_status::KindStatus,
};
use crate::{
    children::{ApplyOptions, ObservedChild, ObservedObject, contains, managed_fields},
    kinds::ChildKind,
};

/// Any autoscaler on the member, whether or not it is a child.
pub struct ObservedAutoscaler {
    /// The autoscaler's namespace and name.
    pub id: AppId,
    pub target: Option<ScaleTarget>,
}

impl AgentState {
    /// Notes all that needs the whole of a watched object, and returns its summary for [`Self::observe_children`].
    ///
    /// A list is observed only once its last page is in. Each object is summarized as it arrives, so that the whole
    /// list is never in memory.
    pub fn summarize(&mut self, kind: ChildKind, object: &DynamicObject, fleet: FleetId) -> ObservedChild {
        let child = ObservedChild::new(kind, object);
        self.note_problem(&child, object);
        if managed_fields::claim_co_owned(object.managed_fields()).is_some() {
            self.app(&child.app_id).co_owned.insert(child.id.clone());
        } else if let Some(app) = self.apps.get_mut(&child.app_id) {
            app.co_owned.remove(&child.id);
        }
        // A listed object that matches its record counts as applied, so that a restarted agent writes nothing.
        if !self.synced_kinds.contains(&kind)
            && let Some(app) = self.apps.get_mut(&child.app_id)
            && !app.applied.contains_key(&child.id)
            && let Some(applied) = match_with_record(app, &child, object, fleet)
        {
            app.applied.insert(child.id.clone(), applied.into());
        }
        child
    }

    /// Notes what other controllers find wrong with a child, unless a later version of it has been observed.
    pub(crate) fn note_problem(&mut self, child: &ObservedChild, object: &DynamicObject) {
        let Some(app) = self.apps.get_mut(&child.app_id) else { return };
        let is_stale = self.synced_kinds.contains(&child.id.kind)
            && app.observed.get(&child.id).is_some_and(|known| is_older(&child.observed, known));
        if is_stale {
            return;
        }
        let has_changed = match (child.id.kind.problem(object), app.problems.get(&child.id)) {
            (Some(problem), Some(previous)) if problem.repeats(previous) => false,
            (Some(problem), _) => {
                app.problems.insert(child.id.clone(), problem);
                true
            }
            (None, _) => app.problems.remove(&child.id).is_some(),
        };
        if has_changed {
            self.apps_to_reconcile.push(child.app_id.clone());
        }
    }

    /// Handles an event from the watch on one kind.
    pub fn observe_children(&mut self, kind: ChildKind, event: WatchEvent<ObservedChild>) {
        match event {
            WatchEvent::Broken if !kind.is_base() => {
                let was_synced = self.synced_kinds.contains(&kind);
                self.set_kind_status(
                    kind,
                    if was_synced { KindStatus::Relisting } else { KindStatus::Listing },
                );
            }
            WatchEvent::Broken => self.is_heartbeat_due |= self.synced_kinds.remove(&kind),
            WatchEvent::Listed(children) => {
                for app in self.apps.values_mut() {
                    app.observed.retain(|child_id, _| child_id.kind != kind);
                    if kind.is_base() || app.uses(kind) {
                        app.saw_deletion_during_writes = true;
                        app.is_record_verified = false;
                    }
                }
                for ObservedChild { app_id, id, observed } in children {
                    let app = self.app(&app_id);
                    app.observed.insert(id, observed.into());
                    app.is_record_verified = false;
                    if !kind.is_base() {
                        self.apps_to_reconcile.push(app_id);
                    }
                }
                self.synced_kinds.insert(kind);
                if kind.is_base() {
                    self.requeue_all_if_synced();
                } else {
                    self.set_kind_status(kind, KindStatus::Synced);
                }
            }
            WatchEvent::Applied(child) => {
                let app_id = child.app_id.clone();
                if self.store_if_newer(child) {
                    self.app(&app_id).is_record_verified = false;
                    self.apps_to_reconcile.push(app_id);
                }
            }
            WatchEvent::Deleted(ObservedChild { app_id, id, observed }) => {
                let app = self.app(&app_id);
                app.saw_deletion_during_writes = true;
                app.is_record_verified = false;
                if app.observed.get(&id).is_some_and(|known| !is_older(&observed, known)) {
                    app.observed.remove(&id);
                    app.co_owned.remove(&id);
                }
                self.apps_to_reconcile.push(app_id);
            }
        }
    }

    /// Handles the response to an apply, so that the next reconcile need not wait for the watch.
    pub fn observe_applied(&mut self, child: ObservedChild, desired_digest: Digest, options: ApplyOptions) {
        let app = self.app(&child.app_id);
        app.applied
            .insert(child.id.clone(), AppliedChild::new(desired_digest, options, &child.observed).into());
        if !app.saw_deletion_during_writes {
            self.store_if_newer(child);
        }
    }

    /// Stores a child unless the same or a later version of it is known. Returns whether it was stored.
    fn store_if_newer(&mut self, ObservedChild { app_id, id, observed }: ObservedChild) -> bool {
        match self.app(&app_id).observed.get(&id) {
            Some(known) if **known == observed || is_older(&observed, known) => return false,
            Some(_) => {}
            // Someone may have changed its label from the name of another app, which has then lost it.
            None => {
                let apps_in_namespace = self
                    .apps
                    .range_mut(AppId::new(&app_id.namespace, "")..)
                    .take_while(|(other_id, _)| other_id.namespace == app_id.namespace);
                for (other_id, other_app) in apps_in_namespace {
                    if other_app.observed.remove(&id).is_some() {
                        self.apps_to_reconcile.push(other_id.clone());
                    }
                }
            }
        }
        self.app(&app_id).observed.insert(id, observed.into());
        true
    }

    /// Handles an event from the watch on all autoscalers, and requeues the apps that have gained or lost one.
    pub fn observe_autoscalers(&mut self, event: WatchEvent<ObservedAutoscaler>) {
        match (event, &mut self.autoscaler_targets) {
            (WatchEvent::Listed(autoscalers), _) => {
                let targets = autoscalers
                    .into_iter()
                    .filter_map(|autoscaler| Some((autoscaler.id, autoscaler.target?)));
                self.autoscaler_targets = Some(targets.collect());
                self.requeue_all_if_synced();
            }
            (WatchEvent::Applied(autoscaler), Some(targets)) => {
                // Nearly every event is a change of status.
                if targets.get(&autoscaler.id) == autoscaler.target.as_ref() {
                    return;
                }
                match autoscaler.target {
                    Some(target) => targets.insert(autoscaler.id, target),
                    None => targets.remove(&autoscaler.id),
                };
            }
            (WatchEvent::Deleted(autoscaler), Some(targets)) => _ = targets.remove(&autoscaler.id),
            (WatchEvent::Broken, _) | (_, None) => {
                self.is_heartbeat_due |= self.autoscaler_targets.take().is_some();
                return;
            }
        }
        let current = self.autoscaler_targets.iter().flat_map(BTreeMap::values).cloned().collect();
        let previous = std::mem::replace(&mut self.scale_targets, Arc::new(current));
        // Otherwise each app would hold on to the set that it last saw.
        self.apps.values_mut().for_each(|app| app.scale_targets = self.scale_targets.clone());
        for ScaleTarget { id, kind } in previous.symmetric_difference(&self.scale_targets) {
            let apps_in_namespace = self.apps.range(AppId::new(&id.namespace, "")..);
            for (app_id, app) in apps_in_namespace.take_while(|(app_id, _)| app_id.namespace == id.namespace)
            {
                if app.wanted_ids().any(|child| child.kind.name() == kind && child.name == *id.name) {
                    self.apps_to_reconcile.push(app_id.clone());
                }
            }
        }
    }
}

fn is_older(observed: &ObservedObject, than: &ObservedObject) -> bool {
    is_older_version(observed.resource_version.as_deref(), than.resource_version.as_deref())
}

/// Returns what an apply would have left in memory, if the live object has all that the record wants of it.
fn match_with_record(
    app: &AppState,
    child: &ObservedChild,
    live: &DynamicObject,
    fleet: FleetId,
) -> Option<AppliedChild> {
    let desired_children = app.decode_children(&child.app_id, fleet).ok()?;
    let mut desired = desired_children.into_iter().find(|desired| desired.id == child.id)?;
    let options = ApplyOptions {
        autoscaled: desired.object["spec"]["replicas"].is_u64() && !child.observed.agent_owns_replicas,
        kept: child.observed.kept.clone(),
    };
    options.customize(child.id.kind, &mut desired.object);
    // The items of a list come without their type.
    desired.object.as_object_mut()?.retain(|key, _| key != "apiVersion" && key != "kind");
    contains(&json!(live), &desired.object)
        .then(|| AppliedChild::new(desired.digest, options, &child.observed))
}
