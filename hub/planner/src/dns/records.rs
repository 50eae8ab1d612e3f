//! Turns the published clusters into the DNSEndpoint's records, and into `status.dns`.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{
    DnsEndpoint, DnsMemory, DnsRecord, DnsStatus, LeftOut, ProviderProperty, Withdrawal, condition,
};

use crate::model::{DeferrableWrite, Explanation, ObservedEndpoint, ReconcileInput};

/// Of the providers in external-dns, only Route 53 has weights.
const WEIGHT_PROPERTY: &str = "aws/weight";
const MAX_WEIGHT: i64 = 255;

/// Returns the write that brings the DNSEndpoint up to date, if it needs one. It never holds an empty set of records.
pub(super) fn write(input: &ReconcileInput, memory: &DnsMemory, hosts: &[String]) -> Option<DeferrableWrite> {
    let current = match &input.dns.endpoint {
        ObservedEndpoint::Unknown | ObservedEndpoint::CrdMissing => return None,
        endpoint => endpoint.object(),
    };
    let records = records(memory, hosts);
    if records.is_empty() {
        return Some(DeferrableWrite::DeleteDnsEndpoint(current?.metadata.resource_version.clone()));
    }
    let mut desired = DnsEndpoint::for_app(input.id, records, &memory.published);
    if let Some(current) = current {
        if current.spec == desired.spec && current.published() == memory.published {
            return None;
        }
        // An admin may have added a label or an annotation for external-dns to filter by.
        let mut metadata = current.metadata.clone();
        metadata
            .annotations
            .get_or_insert_default()
            .extend(desired.metadata.annotations.into_iter().flatten());
        desired.metadata = metadata;
    }
    Some(DeferrableWrite::SaveDnsEndpoint(Box::new(desired)))
}

fn records(DnsMemory { settings, published, .. }: &DnsMemory, hosts: &[String]) -> Vec<DnsRecord> {
    let heaviest =
        published.iter().filter_map(|entry| entry.weight).max().map_or(0, i64::from).max(MAX_WEIGHT);
    // With weights, each cluster has sets of its own. Without, all share one set of each type.
    let mut sets = BTreeMap::<_, BTreeSet<_>>::new();
    for entry in published {
        let weighted =
            entry.weight.map(|weight| (&entry.cluster, (i64::from(weight) * MAX_WEIGHT / heaviest).max(1)));
        for address in &entry.addresses {
            sets.entry((record_type(address), weighted)).or_default().insert(address.clone());
        }
    }
    let for_host = |host: &String| {
        let to_record =
            |(&(record_type, weighted), targets): (&(&str, Option<(_, i64)>), &BTreeSet<String>)| {
                let mut provider_specific = settings.provider_specific.clone();
                if let Some((_, weight)) = weighted {
                    provider_specific.retain(|property| property.name != WEIGHT_PROPERTY);
                    provider_specific
                        .push(ProviderProperty { name: WEIGHT_PROPERTY.into(), value: weight.to_string() });
                }
                DnsRecord {
                    dns_name: host.clone(),
                    record_type: record_type.into(),
                    record_ttl: settings.ttl().0.as_secs().try_into().unwrap_or(i64::MAX),
                    targets: targets.iter().cloned().collect(),
                    set_identifier: weighted
                        .map(|(cluster, _): (&flotilla_proto::ClusterName, _)| cluster.to_string()),
                    provider_specific,
                }
            };
        sets.iter().map(to_record).collect::<Vec<_>>()
    };
    hosts.iter().flat_map(for_host).collect()
}

fn record_type(address: &str) -> &'static str {
    match address.parse() {
        Ok(std::net::IpAddr::V4(_)) => "A",
        Ok(std::net::IpAddr::V6(_)) => "AAAA",
        Err(_) => "CNAME",
    }
}

pub(super) fn status(
    memory: &DnsMemory,
    hosts: Vec<String>,
    left_out: Vec<(Explanation, usize)>,
) -> DnsStatus {
    let to_withdrawal = |(since, clusters): &(Option<_>, Vec<_>)| Withdrawal {
        clusters: clusters.clone(),
        until: since.map(|since| condition::time(memory.settings.drain_delay().after(since))),
    };
    let to_left_out = |(Explanation { reason, message }, count): (_, usize)| LeftOut {
        reason: reason.to_string(),
        message,
        clusters: count.try_into().unwrap_or(i32::MAX),
    };
    DnsStatus {
        hosts: if memory.published.is_empty() { Vec::new() } else { hosts },
        published: memory.published.clone(),
        withdrawing: memory.withdrawn.iter().map(to_withdrawal).collect(),
        left_out: left_out.into_iter().map(to_left_out).collect(),
    }
}
