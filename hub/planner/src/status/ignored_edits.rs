//! Warns of an edit that is valid, and that some other part of the spec keeps from having its effect.

use flotilla_crds::WebAppStatus;

use super::images;
use crate::{decision::NextDecision, model::Event};

/// Returns a Warning Event for each such edit since the previous decision. A preview shows their notes.
pub(crate) fn ignored_edits(next: &NextDecision) -> impl Iterator<Item = Event> + use<> {
    let replicas = next.context.spec.ok().filter(|valid| valid.spec.enabled_autoscaling().is_some());
    let of_replicas =
        replicas.and_then(|valid| warn_of_ignored_replicas(next.context.previous, valid.spec.replicas?));
    let warnings = [("ImagePinned", images::pin_warning(next)), ("ReplicasIgnored", of_replicas)];
    warnings.into_iter().filter_map(|(reason, note)| Some(Event::warning(reason, note?)))
}

/// Returns a warning if `replicas` is a new value for `spec.replicas`, and an autoscaler sets the count on every cluster.
pub fn warn_of_ignored_replicas(status: &WebAppStatus, replicas: i32) -> Option<String> {
    let is_autoscaled =
        !status.assignments.is_empty() && status.assignments.iter().all(|group| group.max_replicas.is_some());
    (is_autoscaled && replicas != status.replicas_per_cluster).then(|| {
        format!("spec.replicas is now {replicas}, which has no effect while autoscaling is enabled; set autoscaling.minReplicas")
    })
}
