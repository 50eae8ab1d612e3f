//! What every step of choosing the runners reads.

use std::collections::BTreeSet;

use flotilla_crds::{CronJobRow, Decision, Failover};
use flotilla_proto::ClusterName;

use crate::{
    model::{Assignments, ReconcileInput, RequeueAt},
    render::RevisionSet,
};

pub(crate) struct CronJobContext<'a> {
    pub input: &'a ReconcileInput<'a>,
    /// `None` also if the spec is invalid.
    pub failover: Option<&'a Failover>,
    /// It still has the stored stamp and the stored runners.
    pub decision: &'a Decision,
    pub previous: &'a Assignments,
    pub previous_rows: &'a [CronJobRow],
    /// As the placement and the rollout have left them.
    pub assignments: &'a Assignments,
    pub revisions: &'a RevisionSet<'a>,
    /// Leaving clusters that must not be updated.
    pub disqualified: &'a BTreeSet<ClusterName>,
    pub requeue: &'a RequeueAt,
    /// For a preview: every wait is taken to be over, so the result is where the jobs end up.
    pub is_forecast: bool,
}
