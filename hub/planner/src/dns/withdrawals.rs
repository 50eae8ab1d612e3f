//! Times the wait between taking a cluster out of the records and removing its copy.
//!
//! The wait starts when the hub sees the DNSEndpoint without the cluster, and that time is stored with the decision.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{Dns, DnsMemory};
use flotilla_proto::ClusterName;
use jiff::{RoundMode, TimestampRound, Unit};

use super::{context::DnsOutcome, records};
use crate::model::{DnsInput, ObservedEndpoint, ReconcileInput, RequeueAt, group_by_value};

fn in_endpoint(input: &ReconcileInput) -> BTreeSet<ClusterName> {
    let published = input.dns.endpoint.object().into_iter().flat_map(|endpoint| endpoint.published());
    published.map(|entry| entry.cluster).collect()
}

/// Returns the clusters to which DNS may still lead clients, by the previous decision and by the DNSEndpoint itself.
pub(crate) fn clusters_in_dns(input: &ReconcileInput, previous: Option<&DnsMemory>) -> BTreeSet<ClusterName> {
    let mut clusters = in_endpoint(input);
    if let Some(DnsMemory { settings, published, withdrawn, .. }) = previous {
        clusters.extend(published.iter().map(|entry| entry.cluster.clone()));
        let waiting = withdrawn
            .iter()
            .filter(|(since, _)| since.is_none_or(|since| input.now < settings.drain_delay().after(since)));
        clusters.extend(waiting.flat_map(|(_, clusters)| clusters.iter().cloned()));
    } else if is_loading(input) && settings_in_spec(input).is_some() {
        // After a restore there may be records that the decision knows nothing of.
        let assignments = input.app.iter().flat_map(|app| &app.status).flat_map(|status| &status.assignments);
        clusters.extend(assignments.flat_map(|group| group.clusters.iter().cloned()));
    }
    clusters
}

fn is_loading(input: &ReconcileInput) -> bool {
    let DnsInput { endpoint, domains, error, .. } = input.dns;
    matches!(endpoint, ObservedEndpoint::Unknown) && !domains.is_empty() && error.is_none()
}

fn settings_in_spec<'a>(input: &ReconcileInput<'a>) -> Option<&'a Dns> {
    input.app?.spec.as_ref().ok()?.dns.as_ref()
}

/// Fills in `next.withdrawn`: every cluster that clients may reach, and that `next` does not publish.
pub(super) fn update(
    input: &ReconcileInput,
    previous: Option<&DnsMemory>,
    next: &mut DnsMemory,
    requeue: &RequeueAt,
) {
    let started = previous.iter().flat_map(|memory| &memory.withdrawn);
    let started: BTreeMap<_, _> =
        started.flat_map(|(since, clusters)| clusters.iter().map(move |cluster| (cluster, *since))).collect();
    let in_endpoint = in_endpoint(input);
    // Whole seconds keep the groups few. A hub whose DNS is off will never see the DNSEndpoint, so it only waits.
    let can_tell = !matches!(input.dns.endpoint, ObservedEndpoint::Unknown) || input.dns.domains.is_empty();
    let now = input
        .now
        .round(TimestampRound::new().smallest(Unit::Second).mode(RoundMode::Ceil))
        .ok()
        .filter(|_| can_tell);

    let mut withdrawn = BTreeMap::new();
    for cluster in clusters_in_dns(input, previous) {
        if next.published.iter().all(|entry| entry.cluster != cluster) {
            // A cluster that the previous decision published may be in a write that the cache has yet to show.
            let since = started
                .get(&cluster)
                .filter(|_| !in_endpoint.contains(&cluster))
                .and_then(|since| since.or(now));
            match since.map(|since| next.settings.drain_delay().after(since)) {
                Some(until) if until > input.now => requeue.schedule(until),
                _ if !in_endpoint.contains(&cluster) && can_tell => requeue.schedule_soon(),
                _ => {}
            }
            withdrawn.insert(cluster, since);
        }
    }
    next.withdrawn = group_by_value(&withdrawn).collect();
}

/// Deletes the records of an app that is being deleted, or no longer has `dns`. There is no memory once all waits are over.
pub(crate) fn withdraw_all(
    input: &ReconcileInput,
    previous: Option<&DnsMemory>,
    requeue: &RequeueAt,
) -> DnsOutcome {
    let settings =
        previous.map(|memory| &memory.settings).or(settings_in_spec(input)).cloned().unwrap_or_default();
    let mut memory = DnsMemory { settings, ..DnsMemory::default() };
    update(input, previous, &mut memory, requeue);
    let write = records::write(input, &memory, &[]);
    let memory = Some(memory).filter(|memory| !memory.withdrawn.is_empty());
    let status = memory.as_ref().map(|memory| records::status(memory, Vec::new(), Vec::new()));
    DnsOutcome { memory, status, fault: None, write }
}
