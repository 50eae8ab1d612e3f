//! The work that a change of the state calls for.

use std::{collections::BTreeMap, time::Duration};

use flotilla_crds::NotifyFormat;
use flotilla_planner::Notification;
use flotilla_proto::{AppId, ClusterName};

use super::change_timer::ChangeMilestone;

pub enum FollowUp {
    /// Reconcile the app, after `delay` at the latest.
    ReconcileApp {
        id: AppId,
        delay: Duration,
    },
    /// Put the app's reconciles before those of other apps, or stop doing so.
    SetUrgent {
        id: AppId,
        is_urgent: bool,
    },
    /// Reconcile the MemberCluster's status, after `delay` at the latest.
    ReconcileMember {
        cluster: ClusterName,
        delay: Duration,
    },
    /// Start on the streams that wait for their turn in a paced delivery.
    WakeStreams,
    /// Over half of the fleet has become unreachable.
    AnnounceFailoverPaused,
    /// At least half of the fleet is connected again.
    AnnounceFailoverResumed,
    RecordMilestone(ChangeMilestone),
    /// Something has changed that a FleetPolicy's status may show.
    WritePolicyStatuses,
    /// Send a message to each target, which is given by the name of its Secret.
    Notify {
        notification: Box<Notification>,
        targets: BTreeMap<String, NotifyFormat>,
    },
}

impl FollowUp {
    pub(crate) fn reconcile_app_now(id: AppId) -> Self {
        Self::ReconcileApp { id, delay: Duration::ZERO }
    }

    pub(crate) fn reconcile_member_now(cluster: ClusterName) -> Self {
        Self::ReconcileMember { cluster, delay: Duration::ZERO }
    }
}
