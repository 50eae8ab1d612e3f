//! The released items of the `record` module.

use std::time::Duration;

use flotilla_proto::{AppId, Cause, ChildSet, Digest, FleetId, Slot};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;

use super::{
    child::{ChildId, Kind},
    member::{Member, MemberAdapter},
};
pub use crate::record::RECORD_LABEL_VALUE as HOLDS;
use crate::{
    apply::record_store,
    record::{AppRecord, Autoscaler, Outline},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub slot: Slot,
    pub children: Option<ChildSet>,
    pub wanted: Vec<(ChildId, Digest)>,
    pub spared: Vec<ChildId>,
    pub finished: Option<Timestamp>,
}

impl Record {
    pub fn new(
        app_id: &AppId,
        fleet: FleetId,
        slot: Slot,
        children: Option<ChildSet>,
    ) -> Result<Self, Cause> {
        AppRecord::new(app_id, fleet, slot, children).map(Self::from_current)
    }

    pub fn time_left(&self, now: Timestamp) -> Option<Duration> {
        self.to_current().retention_left(now)
    }

    pub fn to_secret(&self, app_id: &AppId, fleet: FleetId) -> Secret {
        self.to_current().to_secret(app_id, fleet)
    }

    pub fn from_secret(secret: Secret, fleet: FleetId) -> anyhow::Result<(AppId, Self)> {
        AppRecord::from_secret(secret, fleet).map(|(app_id, record)| (app_id, Self::from_current(record)))
    }

    pub(super) fn to_current(&self) -> AppRecord {
        // A released child set has one Deployment, which any autoscaler in it targets.
        let find = |kind| self.wanted.iter().find(|(child_id, _)| child_id.kind == kind);
        let main = find(Kind::Deployment).map(|(child_id, _)| child_id.to_current());
        let autoscaler =
            find(Kind::Autoscaler).zip(main.clone()).map(|((child_id, digest), target)| Autoscaler {
                id: child_id.to_current(),
                target,
                scales_to_zero: false,
                spec_without_bound: *digest,
            });
        AppRecord {
            outline: Outline { main, autoscalers: Vec::from_iter(autoscaler), ..Outline::default() }.into(),
            inventory: Box::default(),
            tasks: None,
            ledger: None,
            slot: self.slot,
            child_set: self.children.clone(),
            desired: self.wanted.iter().map(|(child_id, digest)| (child_id.to_current(), *digest)).collect(),
            stubs: self.spared.iter().map(ChildId::to_current).collect(),
            finished_at: self.finished,
        }
    }

    pub(super) fn from_current(
        AppRecord { slot, child_set, desired, stubs, finished_at, .. }: AppRecord,
    ) -> Self {
        let wanted =
            desired.iter().filter_map(|(child_id, digest)| Some((ChildId::from_current(child_id)?, *digest)));
        Self {
            slot,
            children: child_set,
            wanted: wanted.collect(),
            spared: stubs.iter().filter_map(ChildId::from_current).collect(),
            finished: finished_at,
        }
    }
}

pub fn load(member: &impl Member, secret: Secret) {
    record_store::load_record(&MemberAdapter(member), secret);
}

pub async fn reload(member: &impl Member, app_id: &AppId) -> kube::Result<()> {
    record_store::reload_record(&MemberAdapter(member), app_id).await
}

pub async fn save(member: &impl Member, app_id: &AppId, record: Option<Record>) -> kube::Result<()> {
    match record {
        Some(record) => record_store::store_record(&MemberAdapter(member), app_id, record.to_current()).await,
        None => record_store::delete_record(&MemberAdapter(member), app_id).await,
    }
}
