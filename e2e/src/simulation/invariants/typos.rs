//! Checks that an edit with a mistyped cluster name takes the app off no cluster without approval.

use flotilla_crds::{Scheduling, WaitingFor};

use super::status_change::{StatusChange, leaving_in, leaving_where, shares_in};
use crate::simulation::{api_server::HubApiServer, constants::TYPO_PREFIX};

pub(super) fn check_typo_removes_nothing(
    StatusChange { app, spec, previous, next, .. }: StatusChange,
    api_server: &HubApiServer,
) {
    let mut named_clusters = spec.placement.iter().flat_map(|placement| placement.clusters.iter().flatten());
    let Some(typo) = named_clusters.find(|name| name.as_str().starts_with(TYPO_PREFIX)) else { return };
    // Exception: the user has approved the removals that were held.
    if next.handled.approve_removals != previous.handled.approve_removals {
        return;
    }
    let mut protected = leaving_where(previous, |waiting_for| waiting_for == WaitingFor::Approval);
    let is_new_typo = previous.row(typo).is_none();
    if is_new_typo {
        let already_leaving = leaving_in(previous);
        protected
            .extend(shares_in(previous).into_keys().filter(|cluster| !already_leaving.contains(cluster)));
    }
    // Exception: the user has drained the cluster too, and a drain needs no approval.
    protected.retain(|cluster| {
        let spec =
            api_server.members.objects.get(cluster.as_str()).and_then(|member| member.spec.as_ref().ok());
        spec.is_none_or(|spec| spec.scheduling != Scheduling::Draining)
    });
    let not_held = leaving_where(next, |waiting_for| waiting_for != WaitingFor::Approval);
    assert!(
        protected.is_disjoint(&not_held),
        "after the typo {typo}, {app} is taken off {not_held:?} unapproved"
    );
}
