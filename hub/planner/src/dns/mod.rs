//! Decides which clusters an app's DNS records lead to.
//!
//! The order for a move is: Ready, publish, withdraw, wait, remove. The placement puts a replaced cluster in the state
//! `AwaitingDns`, `choice` then withdraws it, and `withdrawals` tells the placement when the wait is over.

mod address;
mod choice;
mod context;
mod hosts;
mod records;
mod withdrawals;

pub(crate) use context::{DnsContext, DnsOutcome};
use flotilla_crds::{
    DnsMemory,
    condition::{self, Reason, Type},
};
pub use hosts::{DNS_SYNC_INTERVAL, warn_of_short_drain_delay};
pub(crate) use hosts::{refuse_new_hosts, warnings};
pub(crate) use withdrawals::{clusters_in_dns, withdraw_all};

use crate::model::{Explanation, ObservedEndpoint, ReconcileInput};

pub(crate) fn plan(context: &DnsContext) -> DnsOutcome {
    let DnsContext { input, previous, requeue, .. } = *context;
    let Some(settings) = context.settings else { return withdraw_all(input, previous, requeue) };
    if let ObservedEndpoint::Unknown = input.dns.endpoint {
        return leave_unchanged(input, previous);
    }
    let hosts = hosts::claim(context, settings);
    // A hub with no decision, as after a restore, starts from the records that it finds.
    let found = || input.dns.endpoint.object().map(|endpoint| endpoint.published()).unwrap_or_default();
    let before = previous
        .filter(|memory| !memory.published.is_empty())
        .map_or_else(found, |memory| memory.published.clone());
    // When an edit replaces every host, the records stay until the new claims are stored.
    let is_renaming = hosts.held.is_empty() && hosts.is_claiming;
    let choice = match hosts.held.is_empty() {
        true if is_renaming => choice::Choice { published: before, left_out: Vec::new() },
        true => choice::Choice::default(),
        // With no CRD nothing can be published, and the status must not say that it is.
        false if before.is_empty() && matches!(input.dns.endpoint, ObservedEndpoint::CrdMissing) => {
            choice::Choice::default()
        }
        false => choice::choose(context, settings, &before),
    };
    let mut memory = DnsMemory {
        settings: settings.clone(),
        claims: hosts.claims,
        published: choice.published,
        withdrawn: Vec::new(),
    };
    withdrawals::update(input, previous, &mut memory, requeue);

    let nothing_serves = || {
        let message = "no cluster serves the app yet, so it has no records";
        (memory.published.is_empty() && !hosts.held.is_empty())
            .then(|| Explanation::new(Reason::NothingServes, message))
    };
    // More clusters than one answer can hold are no fault.
    let left_out = choice.left_out.iter().map(|(why, _)| why).find(|why| why.reason != Reason::RecordFull);
    DnsOutcome {
        fault: unavailable(input).or(hosts.fault).or(left_out.cloned()).or_else(nothing_serves),
        write: records::write(input, &memory, &hosts.held).filter(|_| !is_renaming),
        status: Some(records::status(&memory, hosts.held, choice.left_out)),
        memory: Some(memory),
    }
}

/// The records cannot be changed, so the clusters that they lead to must stay. A routine new list changes no status.
fn leave_unchanged(input: &ReconcileInput, previous: Option<&DnsMemory>) -> DnsOutcome {
    let status = input.app.and_then(|app| app.status.as_ref().ok());
    let last_fault = || {
        let found = condition::find(&status?.conditions, Type::DnsPublished)?;
        Some(Explanation::new(found.reason.parse().ok()?, &found.message))
    };
    DnsOutcome {
        memory: previous.cloned(),
        status: status.and_then(|status| status.dns.as_deref().cloned()),
        fault: unavailable(input).or_else(last_fault),
        write: None,
    }
}

/// Says why the hub cannot keep the DNSEndpoint current, if it cannot. A cache that is only loading is no fault.
fn unavailable(input: &ReconcileInput) -> Option<Explanation> {
    if input.dns.domains.is_empty() {
        return Some(hosts::explain_off());
    }
    let message = match (&input.dns.endpoint, &input.dns.error) {
        (ObservedEndpoint::CrdMissing, _) => {
            "the CRD dnsendpoints.externaldns.k8s.io is not installed on the hub's cluster; it comes with external-dns".into()
        }
        (_, error) => format!("the hub cannot keep the DNSEndpoint {} current: {}", input.id.name, error.as_ref()?),
    };
    Some(Explanation::new(Reason::DnsUnavailable, message))
}
