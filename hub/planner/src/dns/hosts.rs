//! Which of its hosts an app may publish: those in an allowed domain to which it has the oldest claim.

use std::{collections::BTreeMap, time::Duration};

use flotilla_crds::{Dns, DnsMemory, condition::Reason, duration::HumanDuration};
use jiff::Timestamp;

use super::context::DnsContext;
use crate::{
    format::short_list,
    model::{Explanation, NamespacePolicies, ReconcileInput},
};

/// How often external-dns syncs, unless it is told otherwise.
pub const DNS_SYNC_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Hosts {
    pub claims: BTreeMap<String, Timestamp>,
    /// Those to publish.
    pub held: Vec<String>,
    /// A claim is about to be stored, and its host may then be held.
    pub is_claiming: bool,
    pub fault: Option<Explanation>,
}

pub(super) fn claim(context: &DnsContext, settings: &Dns) -> Hosts {
    let DnsContext { input, policies, previous, requeue, .. } = *context;
    let mut hosts = Hosts { claims: BTreeMap::new(), held: Vec::new(), is_claiming: false, fault: None };
    for host in &settings.hosts {
        let stored = previous.and_then(|memory| memory.claims.get(host)).copied();
        let records = input.dns.endpoint.object().into_iter().flat_map(|endpoint| &endpoint.spec.endpoints);
        let is_published = records.into_iter().any(|record| record.dns_name == *host);
        // A host that is claimed already stays, so that a mistake in a policy or a flag takes no site down.
        let refusal = refusal(input, policies, host);
        let is_allowed = stored.is_some() || refusal.is_none();
        hosts.fault = hosts.fault.or(refusal);
        if !is_allowed {
            continue;
        }
        // A hub with no decision, as after a restore, dates the claim by the records that it finds.
        let found = input.dns.endpoint.object().filter(|_| is_published && previous.is_none());
        let since_found = found.and_then(|endpoint| Some(endpoint.metadata.creation_timestamp.as_ref()?.0));
        let since = stored.or(since_found).unwrap_or(input.now);
        hosts.claims.insert(host.clone(), since);
        // Only an app whose claim is stored is seen by its rivals, and woken when they give the host up.
        if stored.is_none() {
            requeue.schedule_soon();
        }
        match why_taken(input, host, since, is_published) {
            Some(message) => hosts.fault = hosts.fault.or(Some(Explanation::new(Reason::HostTaken, message))),
            None if stored.is_some() || is_published => hosts.held.push(host.clone()),
            // The claim is stored first, so that of two apps which ask at once, the later sees the earlier.
            None => hosts.is_claiming = true,
        }
    }
    hosts
}

fn why_taken(input: &ReconcileInput, host: &str, since: Timestamp, is_published: bool) -> Option<String> {
    let oldest_rival = input.dns.rivals.iter().filter(|rival| rival.host == host).min();
    if let Some(rival) = oldest_rival.filter(|rival| (rival.since, &rival.app) < (since, input.id)) {
        return Some(format!("{host} belongs to the app {}, which asked for it first", rival.app));
    }
    // Records outlast their claim: briefly while a host changes hands, and for good after a deletion with Keep.
    let other = input.dns.published_by_others.get(host).filter(|_| !is_published)?;
    Some(format!("{host} is still in the DNSEndpoint {other}; if that app is gone, delete its DNSEndpoint"))
}

fn is_within(host: &str, domain: &str) -> bool {
    host.strip_suffix(domain).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
}

/// Says why the app may not claim a host.
fn refusal(input: &ReconcileInput, policies: &NamespacePolicies, host: &str) -> Option<Explanation> {
    let of_policies: Vec<_> = policies.specs().filter_map(|(_, spec)| spec.dns_domains.as_ref()).collect();
    let allowed = || of_policies.iter().copied().flatten();
    let message = if !input.dns.domains.iter().any(|domain| is_within(host, domain)) {
        format!(
            "{host} is in none of the hub's domains ({}); change it, or add to dns.domains in the hub's chart",
            short_list(input.dns.domains.iter())
        )
    } else if let Some(unreadable) = policies.iter().find(|policy| policy.spec.is_none()) {
        format!("the FleetPolicy {} cannot be read, and may forbid {host}", unreadable.name)
    } else if !of_policies.is_empty() && !allowed().any(|domain| is_within(host, domain)) {
        let allowed = allowed().next().map_or("none".into(), |_| short_list(allowed()));
        format!("{host} is in none of the dnsDomains that FleetPolicies allow this namespace ({allowed})")
    } else {
        return None;
    };
    Some(Explanation::new(Reason::HostNotAllowed, message))
}

pub(super) fn explain_off() -> Explanation {
    let message = "the hub publishes no DNS; set dns.domains in its chart, or take dns out of the spec";
    Explanation::new(Reason::DnsOff, message)
}

/// Fails if the spec adds a host that the app may not claim. A hub whose DNS is off refuses none, and only warns.
pub(crate) fn refuse_new_hosts(
    input: &ReconcileInput,
    policies: &NamespacePolicies,
    settings: &Dns,
    previous: Option<&DnsMemory>,
) -> Result<(), String> {
    let is_new = |host: &&String| previous.is_none_or(|memory| !memory.settings.hosts.contains(host));
    let mut added = settings.hosts.iter().filter(is_new).filter(|_| !input.dns.domains.is_empty());
    added
        .find_map(|host| refusal(input, policies, host))
        .map_or(Ok(()), |why| Err(format!("spec.dns.hosts: {}", why.message)))
}

pub(crate) fn warnings(input: &ReconcileInput, policies: &NamespacePolicies, settings: &Dns) -> Vec<String> {
    if input.dns.domains.is_empty() {
        return vec![explain_off().message];
    }
    let refused = settings.hosts.iter().filter_map(|host| refusal(input, policies, host));
    refused.map(|why| why.message).chain(warn_of_short_drain_delay(settings)).collect()
}

/// Returns a warning if `drainDelay` may end before the withdrawn addresses have left the resolvers' caches.
pub fn warn_of_short_drain_delay(settings: &Dns) -> Option<String> {
    let (delay, needed) = (settings.drain_delay(), HumanDuration(settings.ttl().0 + DNS_SYNC_INTERVAL));
    (delay < needed).then(|| {
        format!(
            "spec.dns.drainDelay is {delay}, and the TTL with external-dns's default interval takes {needed}; a copy \
             may be removed while clients still reach it"
        )
    })
}
