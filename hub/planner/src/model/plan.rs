//! The result of one reconcile.

use std::{collections::BTreeSet, time::Duration};

use flotilla_crds::{DnsEndpoint, WebAppStatus};
use flotilla_proto::{ClusterName, Instruction, Stamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;

use super::{
    event::Event, kept_secret::KeptSecret, priority::StatusPriority, progress::Progress, quota::QuotaClaim,
    tombstone::Tombstone,
};
use crate::revision::Revision;

/// What the hub is to do for one app. Every write to the WebApp is conditional on the version that was reconciled.
#[derive(Debug, Default, PartialEq)]
pub struct AppPlan {
    /// These come first, in order. If one fails, the rest of the plan is dropped.
    pub required_writes: Vec<RequiredWrite>,
    /// These are sent once all the required writes have succeeded.
    pub instructions: Vec<(ClusterName, Instruction)>,
    /// The clusters whose instruction only moves a cron job or an autoscaler's upper bound.
    pub same_pods: BTreeSet<ClusterName>,
    /// No instruction depends on these, so they may be delayed or left to a later reconcile.
    pub deferrable_writes: Vec<DeferrableWrite>,
    /// These describe the required writes, and are published after them.
    pub events: Vec<Event>,
    /// The clusters where the app runs although nothing asks for it.
    pub orphans: BTreeSet<ClusterName>,

    /// The app needs another reconcile when one of these clusters connects or disconnects.
    pub watched_clusters: BTreeSet<ClusterName>,
    /// If true, so it does for any cluster that its placement matches, and when an outage starts or ends.
    pub watches_fleet: bool,
    /// If true, so it does when an outage starts or ends, even without `watches_fleet`.
    pub watches_outages: bool,
    /// The app is due to fail over, and waits for `ReconcileInput::has_failover_turn`.
    pub wants_failover_turn: bool,
    /// The app needs another reconcile whenever an app that it depends on makes progress.
    pub awaits_dependencies: bool,
    /// Set while a quota applies to the app's namespace.
    pub quota_claim: Option<QuotaClaim>,
    /// Routine progress changes neither the decision, the instructions nor the Ready condition until `ready` more copies
    /// are Ready. `answers` is how many instructions are unanswered. With `None`, any report may change them.
    pub awaited: Option<Progress>,
    pub requeue_after: Option<Duration>,
}

/// A write that must succeed before any instruction is sent.
#[derive(Debug, PartialEq)]
pub enum RequiredWrite {
    AddFinalizer,
    /// Stores a value that a revision has pinned.
    KeepSecret(Box<KeptSecret>),
    SaveRevision {
        number: i64,
        revision: Box<Revision>,
    },
    /// Writes a status in which something was decided.
    CommitDecision {
        status: Box<WebAppStatus>,
        /// Set if the decision has a new stamp, which becomes `ReconcileInput::last_committed`.
        new_stamp: Option<Stamp>,
    },
    SaveTombstone(Tombstone),
    DeleteTombstone,
    RemoveFinalizer,
}

/// A write whose delay is harmless. If it is dropped, the next reconcile plans it again.
#[derive(Debug, PartialEq)]
pub enum DeferrableWrite {
    UpdateStatus(StatusUpdate),
    /// Writes only the conditions, because the rest of the status cannot be read.
    SetConditions(Vec<Condition>),
    /// Deletes the ControllerRevision of this name.
    DeleteRevision(String),
    /// Deletes the Secret of this name in the hub's namespace.
    DeleteKeptSecret(String),
    /// Creates the app's DNSEndpoint or, if this has a resource version, replaces that version.
    SaveDnsEndpoint(Box<DnsEndpoint>),
    /// Deletes the app's DNSEndpoint, if it still has this resource version.
    DeleteDnsEndpoint(Option<String>),
}

/// A status that has the same decision as the stored one, and newer observations.
#[derive(Debug, PartialEq)]
pub struct StatusUpdate {
    pub status: Box<WebAppStatus>,
    pub priority: StatusPriority,
    /// These describe the update, and are published only once it is written.
    pub events: Vec<Event>,
}

impl AppPlan {
    /// Returns the status that the plan writes, as either kind of write.
    pub fn status(&self) -> Option<&WebAppStatus> {
        let committed = self.required_writes.iter().find_map(|write| match write {
            RequiredWrite::CommitDecision { status, .. } => Some(&**status),
            _ => None,
        });
        committed.or(self.deferrable_writes.iter().find_map(|write| match write {
            DeferrableWrite::UpdateStatus(update) => Some(&*update.status),
            _ => None,
        }))
    }
}
