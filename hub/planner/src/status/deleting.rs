//! The status of a WebApp that is being deleted.

use flotilla_crds::{
    ClusterRow, Leaving, State, Stored, WaitingFor, WebApp, WebAppStatus, condition::Reason,
};
use flotilla_proto::ClusterName;

use super::{
    app::write_rows,
    conditions::{self, ReadyCondition},
};
use crate::{
    format::short_list,
    model::{Assignments, DeferrableWrite, Explanation, ReconcileInput, StatusPriority, StatusUpdate},
};

/// Returns the status of an app whose deletion waits for what `message` says.
pub(crate) fn deleting(
    input: &ReconcileInput,
    app: &Stored<WebApp>,
    previous: &WebAppStatus,
    message: &str,
) -> WebAppStatus {
    let builder = conditions::builder(input, app, &previous.conditions);
    WebAppStatus {
        observed_generation: app.metadata.generation.unwrap_or_default(),
        conditions: ReadyCondition::Reconciling(Explanation::new(Reason::Deleting, message))
            .into_conditions(&builder),
        ..previous.clone()
    }
}

/// Returns the status of an app whose clusters are being told of its deletion.
pub(crate) fn removing(
    input: &ReconcileInput,
    app: &Stored<WebApp>,
    previous: &WebAppStatus,
) -> WebAppStatus {
    let mut status = deleting(input, app, previous, "waiting for its clusters to confirm the deletion");
    write_rows(leaving_rows(previous, Assignments::from_status(previous).clusters()), &mut status);
    status
}

/// Returns the write for an app that only the finalizers of others keep. It lists the copies that are not known to be gone.
pub(crate) fn after_finalizer(input: &ReconcileInput) -> Option<DeferrableWrite> {
    let app = input.app?;
    let finalizers = app.metadata.finalizers.as_ref().filter(|finalizers| !finalizers.is_empty())?;
    let previous = app.status.as_ref().ok()?;
    let clusters = Vec::from_iter(input.tombstone.map(|tombstone| tombstone.clusters()).unwrap_or_default());
    let message = format!("it is deleted, and waits for the finalizer {}", short_list(finalizers));
    let leaving =
        Leaving { waiting_for: WaitingFor::Removal, clusters: clusters.iter().copied().cloned().collect() };
    let mut status = Box::new(WebAppStatus {
        assignments: Vec::new(),
        leaving: Vec::from_iter((!clusters.is_empty()).then_some(leaving)),
        rollout: None,
        cron_jobs: Vec::new(),
        awaiting: Default::default(),
        ..deleting(input, app, previous, &message)
    });
    write_rows(leaving_rows(previous, clusters.into_iter()), &mut status);
    let priority = StatusPriority::of_app(previous, &status);
    (*status != *previous)
        .then(|| DeferrableWrite::UpdateStatus(StatusUpdate { status, priority, events: Vec::new() }))
}

fn leaving_rows<'a>(
    previous: &WebAppStatus,
    clusters: impl Iterator<Item = &'a ClusterName>,
) -> Vec<ClusterRow> {
    let mut clusters = Vec::from_iter(clusters);
    clusters.sort();
    let to_row = |cluster| ClusterRow {
        state: State::Leaving,
        image: previous.image_on(cluster).map(String::from),
        reason: Reason::Deleting.to_string(),
        message: "the app is deleted, and the cluster has yet to confirm that".into(),
        ..ClusterRow::blank(cluster)
    };
    clusters.into_iter().map(to_row).collect()
}
