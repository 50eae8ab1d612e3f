//! One app's record, and its stored form.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use flotilla_proto::{AppId, Cause, ChildSet, Digest, FleetId, FormatVersion, Intent, Slot, label};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::{inventory::Inventory, outline::Outline};
use crate::children::{self, ChildId};

/// The value of the label `flotilla.dev/holds` on a record's Secret.
pub const RECORD_LABEL_VALUE: &str = "record";
/// The key in the Secret that holds the [`RecordHeader`].
const HEADER_KEY: &str = "slot";
/// The key in the Secret that holds the child set, byte for byte as the hub sent it.
const CHILD_SET_KEY: &str = "children";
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
        Ok(Self { slot, child_set, desired, stubs, finished_at: None, outline, inventory: Box::default() })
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
        };
        let mut data = BTreeMap::new();
        data.insert(HEADER_KEY.into(), ByteString(serde_json::json!(header).to_string().into()));
        if let Some(child_set) = &self.child_set {
            data.insert(CHILD_SET_KEY.into(), ByteString(child_set.json().to_vec()));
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
        let RecordHeader { app, slot, finished, inventory, .. } = serde_json::from_slice(&header.0)?;
        let child_set = data.remove(CHILD_SET_KEY).map(|json| ChildSet::from_json(json.0.into()));
        let matches_slot = match &child_set {
            Some(child_set) => slot.intent == Intent::Run(child_set.digest()),
            None => !slot.intent.is_run(),
        };
        anyhow::ensure!(matches_slot, "its children do not match their hash");
        let app_id = AppId::checked(&app.namespace, &app.name)?;
        let record =
            Self::new(&app_id, fleet, slot, child_set).map_err(|cause| anyhow::anyhow!(cause.message))?;
        Ok((app_id, Self { finished_at: finished, inventory: inventory.into(), ..record }))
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
        let fixtures: [Vec<BTreeMap<String, String>>; 2] = [
            include_str!("../../fixtures/records-1.json"),
            include_str!("../../fixtures/records-1-inventory.json"),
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
