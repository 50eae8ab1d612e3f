//! One app's record, and its stored form.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::Context;
use flotilla_proto::{
    AgentReason, AppId, Cause, ChildSet, Digest, FleetId, FormatVersion, Intent, Slot, TaskSet, label,
};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{
    inventory::Inventory,
    outline::Outline,
    task_ledger::TaskLedger,
    tasks::{RecordedChildren, RecordedTasks},
};
use crate::children::{self, ChildId};

/// The value of the label `flotilla.dev/holds` on a record's Secret.
pub const RECORD_LABEL_VALUE: &str = "record";
/// The key in the Secret that holds the [`RecordHeader`].
const HEADER_KEY: &str = "slot";
/// The key in the Secret that holds the child set, byte for byte as the hub sent it.
const CHILD_SET_KEY: &str = "children";
/// The key in the Secret that holds the tasks, byte for byte as the hub sent them. Agents of earlier releases ignore it.
const TASKS_KEY: &str = "tasks";
/// A Secret holds 1 MiB, and the header must be able to grow by a full ledger. Otherwise no outcome could be stored.
const MAX_CHILDREN_AND_TASKS_BYTES: usize = 960 * 1024;
/// A finished removal stays recorded this long, so that a restored hub cannot bring the app back unnoticed.
const REMOVAL_RETENTION: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AppRecord {
    pub slot: Slot,
    /// `None` unless the slot's intent is to run the app.
    pub child_set: Option<ChildSet>,
    /// The id and the digest of each child to write, in the order of applying.
    pub desired: Vec<(ChildId, Digest)>,
    /// The children for which the hub has sent only a name. They are not pruned.
    pub stubs: Vec<ChildId>,
    /// When a removal or a release was found to be complete.
    pub finished_at: Option<Timestamp>,
    pub outline: Box<Outline>,
    pub inventory: Box<Inventory>,
    pub tasks: Option<Arc<RecordedTasks>>,
    /// `None` while it is empty, as for most apps.
    pub ledger: Option<Arc<TaskLedger>>,
}

#[derive(Serialize, Deserialize)]
struct RecordHeader {
    format: FormatVersion<1>,
    app: AppId,
    slot: Slot,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    finished: Option<Timestamp>,
    /// Agents of earlier releases ignore it.
    #[serde(default, skip_serializing_if = "Inventory::is_empty")]
    inventory: Inventory,
    /// Agents of earlier releases ignore it too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ledger: Option<Arc<TaskLedger>>,
}

impl AppRecord {
    /// Makes a record. Fails if the agent cannot decode the child set.
    pub fn new(
        app_id: &AppId,
        fleet: FleetId,
        slot: Slot,
        child_set: Option<ChildSet>,
    ) -> Result<Self, Cause> {
        let (mut desired, mut stubs) = (Vec::new(), Vec::new());
        let mut outline = Box::default();
        if let Some(child_set) = &child_set {
            let children = children::decode(child_set, app_id, fleet)?;
            *outline = Outline::of(&children, app_id);
            for child in children {
                if child.is_stub {
                    stubs.push(child.id);
                } else {
                    desired.push((child.id, child.digest));
                }
            }
        }
        desired.sort();
        desired.shrink_to_fit();
        Ok(Self {
            slot,
            child_set,
            desired,
            stubs,
            finished_at: None,
            outline,
            inventory: Box::default(),
            tasks: None,
            ledger: None,
        })
    }

    /// Replaces the tasks. Fails if the agent cannot decode them.
    pub fn set_tasks(
        &mut self,
        set: Option<Arc<TaskSet>>,
        app_id: &AppId,
        fleet: FleetId,
    ) -> Result<(), Cause> {
        let child_set_bytes = self.child_set.as_ref().map_or(0, |child_set| child_set.json().len());
        if set.as_ref().is_some_and(|set| child_set_bytes + set.json.len() > MAX_CHILDREN_AND_TASKS_BYTES) {
            let message = format!(
                "the app's objects and those for its hooks are over {} KiB together; make its config smaller",
                MAX_CHILDREN_AND_TASKS_BYTES / 1024
            );
            return Err(Cause::new(AgentReason::Refused, message));
        }
        let children =
            self.child_set.as_ref().map(|_| RecordedChildren { desired: &self.desired, stubs: &self.stubs });
        self.tasks =
            set.map(|set| RecordedTasks::new(set, children, app_id, fleet)).transpose()?.map(Arc::new);
        Ok(())
    }

    /// Notes in the ledger that the tasks are being recorded. The clock is read only if there are any.
    pub(crate) fn note_tasks(&mut self, now: impl FnOnce() -> Timestamp) {
        if let Some(tasks) = self.tasks.clone().filter(|_| self.child_set.is_some()) {
            self.ledger_mut().note_tasks(&tasks, now());
            self.ledger.take_if(|ledger| ledger.is_empty());
        }
    }

    pub(crate) fn ledger_mut(&mut self) -> &mut TaskLedger {
        Arc::make_mut(self.ledger.get_or_insert_default())
    }

    /// Returns the id and the digest of each object that is written for the hooks alone, in the order of applying.
    pub fn prepared(&self) -> &[(ChildId, Digest)] {
        self.tasks.as_ref().map_or(&[], |tasks| &tasks.prepared)
    }

    /// Returns the outline of the child set, and that of the objects that are written for the hooks alone.
    pub(crate) fn outlines(&self) -> impl Iterator<Item = &Outline> {
        [&*self.outline].into_iter().chain(self.tasks.as_ref().map(|tasks| &tasks.outline))
    }

    /// Returns whether the two child sets differ at most in the upper bound of the main autoscaler.
    pub(crate) fn differs_only_in_bound(&self, other: &Self) -> bool {
        let Some(autoscaler) = self.outline.main_autoscaler() else { return false };
        let is_other_child = |(id, _): &&(ChildId, Digest)| *id != autoscaler.id;
        other.outline.main_autoscaler() == Some(autoscaler)
            && self.desired.iter().filter(is_other_child).eq(other.desired.iter().filter(is_other_child))
    }

    /// Returns whether the child set is empty. Such a record only makes a slot for tasks.
    pub fn is_placeholder(&self) -> bool {
        self.child_set.is_some() && self.desired.is_empty() && self.stubs.is_empty()
    }

    /// Returns how much of the Secret the tasks and the ledger take.
    pub(super) fn task_bytes(&self) -> usize {
        let ledger_bytes =
            self.ledger.as_ref().map_or(0, |ledger| serde_json::json!(ledger).to_string().len());
        ledger_bytes + self.tasks.as_ref().map_or(0, |tasks| tasks.set.json.len())
    }

    /// Returns how much longer the record of a finished removal is kept, or `None` for any other record.
    pub fn retention_left(&self, now: Timestamp) -> Option<Duration> {
        let age = now.duration_since(self.finished_at?).try_into().unwrap_or_default();
        Some(REMOVAL_RETENTION.saturating_sub(age))
    }

    pub fn to_secret(&self, app_id: &AppId, fleet: FleetId) -> Secret {
        let header = RecordHeader {
            format: FormatVersion,
            app: app_id.clone(),
            slot: self.slot,
            finished: self.finished_at,
            inventory: (*self.inventory).clone(),
            ledger: self.ledger.clone(),
        };
        let mut data = BTreeMap::new();
        data.insert(HEADER_KEY.into(), ByteString(serde_json::json!(header).to_string().into()));
        if let Some(child_set) = &self.child_set {
            data.insert(CHILD_SET_KEY.into(), ByteString(child_set.json().to_vec()));
        }
        if let Some(tasks) = &self.tasks {
            data.insert(TASKS_KEY.into(), ByteString(tasks.set.json.to_vec()));
        }
        let labels =
            [(label::HOLDS.into(), RECORD_LABEL_VALUE.into()), (label::FLEET.into(), fleet.to_string())];
        let metadata = ObjectMeta {
            name: Some(secret_name(app_id, fleet)),
            labels: Some(labels.into()),
            ..ObjectMeta::default()
        };
        Secret { metadata, data: Some(data), ..Secret::default() }
    }

    /// Reads a record, and returns it with the app that it belongs to.
    pub fn from_secret(secret: Secret, fleet: FleetId) -> anyhow::Result<(AppId, Self)> {
        let mut data = secret.data.unwrap_or_default();
        let header = data.remove(HEADER_KEY).context("it has no key named slot")?;
        let RecordHeader { app, slot, finished, inventory, ledger, .. } = serde_json::from_slice(&header.0)?;
        let child_set = data.remove(CHILD_SET_KEY).map(|json| ChildSet::from_json(json.0.into()));
        let matches_slot = match &child_set {
            Some(child_set) => slot.intent == Intent::Run(child_set.digest()),
            None => !slot.intent.is_run(),
        };
        anyhow::ensure!(matches_slot, "its children do not match their hash");
        let app_id = AppId::checked(&app.namespace, &app.name)?;
        let mut record =
            Self::new(&app_id, fleet, slot, child_set).map_err(|cause| anyhow::anyhow!(cause.message))?;
        let tasks =
            slot.tasks.zip(data.remove(TASKS_KEY)).map(|(id, json)| TaskSet { id, json: json.0.into() });
        // Tasks that cannot be read cost neither the children nor the ledger. The hub sees that the slot lacks them.
        record.set_tasks(tasks.map(Arc::new), &app_id, fleet).ok();
        record.slot.tasks = record.tasks.as_ref().map(|tasks| tasks.set.id);
        Ok((app_id, Self { finished_at: finished, inventory: inventory.into(), ledger, ..record }))
    }
}

/// Returns the name of the Secret that holds an app's record.
pub fn secret_name(app_id: &AppId, fleet: FleetId) -> String {
    format!("flotilla-record-{}-{}", app_id.name, Digest::of(format!("{fleet}/{app_id}")).short(16))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn records_of_format_1_are_written_back_unchanged_under_the_same_name() {
        let fixtures: [Vec<BTreeMap<String, String>>; 3] = [
            include_str!("../../fixtures/records-1.json"),
            include_str!("../../fixtures/records-1-inventory.json"),
            include_str!("../../fixtures/records-1-tasks.json"),
        ]
        .map(|text| serde_json::from_str(text).unwrap());
        for fields in fixtures.concat() {
            let data = Some(fields.into_iter().map(|(key, text)| (key, ByteString(text.into()))).collect());
            let stored = Secret { data, ..Secret::default() };
            let (app_id, record) = AppRecord::from_secret(stored.clone(), FleetId(1)).unwrap();
            let written = record.to_secret(&app_id, FleetId(1));
            assert_eq!(written.data, stored.data);
            assert_eq!(written.metadata.name.unwrap(), "flotilla-record-shop-586135cd7fa06107");
        }
    }
}
