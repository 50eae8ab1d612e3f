//! The checks on DNS: that the hub can write its DNSEndpoints, that external-dns reads them, and that each has an app.

use std::collections::BTreeSet;

use flotilla_crds::{DnsEndpoint, Stored, WebApp, condition::Reason, duration::HumanDuration};
use flotilla_planner::{DNS_SYNC_INTERVAL, format::short_list, warn_of_short_drain_delay};
use flotilla_proto::AppId;
use jiff::Timestamp;
use kube::ResourceExt;

use super::{
    finding::{CheckFindings, CheckLevel, Finding},
    gate_checks::warn_of_apps,
};
use crate::app::WebAppExt;

/// How long a change may go unread. One sync may have begun just before it.
const UNREAD_AFTER: HumanDuration = HumanDuration(DNS_SYNC_INTERVAL.saturating_mul(2));

/// `endpoints` is `Ok(None)` if their CRD is missing.
pub fn check_dns(
    domains: &[String],
    endpoints: &anyhow::Result<Option<Vec<DnsEndpoint>>>,
    apps: &[Stored<WebApp>],
    now: Timestamp,
) -> Vec<Finding> {
    let mut findings = CheckFindings::new("DNS");
    let is_on = !domains.is_empty();
    let is_crd_missing = is_on && matches!(endpoints, Ok(None));
    let listed = endpoints.iter().flatten().flatten();
    if is_crd_missing {
        let is_needed = apps.iter().any(|app| app.dns_settings().is_some());
        findings.add(
            if is_needed { CheckLevel::Fail } else { CheckLevel::Warn },
            "the CRD dnsendpoints.externaldns.k8s.io is missing, so no host can be published",
            "Install external-dns on this cluster, with its CRD and --source=crd.",
        );
    }
    if let Err(error) = endpoints
        && is_on
    {
        findings.warn(
            format!("not checked: {error:#}"),
            "Run this as someone who may list them in all namespaces.",
        );
    }

    let unread: Vec<_> =
        listed.clone().filter_map(|object| Some((id_of(object), unread_since(object)?))).collect();
    let overdue: Vec<_> = unread.iter().filter(|(_, since)| UNREAD_AFTER.after(*since) < now).collect();
    if !overdue.is_empty() {
        findings.fail(
            format!(
                "{}: nothing has read the DNSEndpoint for over {UNREAD_AFTER}, so its records may be out of date",
                short_list(overdue.iter().map(|(id, _)| id))
            ),
            "Check that external-dns runs with --source=crd, that no filter hides it, and that it may update dnsendpoints/status.",
        );
    }

    let reasons: BTreeSet<_> = apps.iter().filter_map(|app| Some(app.dns_fault()?.reason.as_str())).collect();
    for reason in
        reasons.into_iter().filter(|&reason| !(is_crd_missing && reason == Reason::DnsUnavailable.as_ref()))
    {
        warn_of_apps(
            &mut findings,
            apps,
            "`flotilla status APP` shows what is published, and what is not.",
            |app| app.dns_fault().filter(|fault| fault.reason == reason).map(|fault| fault.message.clone()),
        );
    }
    warn_of_apps(
        &mut findings,
        apps,
        "Raise drainDelay or lower ttl, unless external-dns has a shorter --interval.",
        |app| warn_of_short_drain_delay(app.dns_settings().filter(|_| is_on)?),
    );

    let app_ids: BTreeSet<_> = apps.iter().map(WebAppExt::id).collect();
    let leftovers: Vec<_> = listed.map(id_of).filter(|id| !app_ids.contains(id)).collect();
    if !leftovers.is_empty() {
        findings.warn(
            format!("{}: the DNSEndpoint has no WebApp, so its records no longer follow any cluster", short_list(leftovers)),
            "Apply the WebApp again, or once its copies need no traffic, `kubectl delete dnsendpoint NAME -n NAMESPACE`.",
        );
    }
    findings.or_ok(match (is_on, unread.len()) {
        (false, _) => "it is off, and no app asks for it".into(),
        (true, 0) => "no DNSEndpoint waits to be read".into(),
        (true, count) => {
            format!("{count} of the DNSEndpoints changed within {UNREAD_AFTER}, and may yet be read")
        }
    })
}

fn id_of(object: &DnsEndpoint) -> AppId {
    AppId::new(&object.namespace().unwrap_or_default(), &object.name_any())
}

/// Returns since when the object has had a change that external-dns has not read, if it has one.
fn unread_since(object: &DnsEndpoint) -> Option<Timestamp> {
    let observed = object.status.as_ref().and_then(|status| status.observed_generation);
    if observed >= object.metadata.generation {
        return None;
    }
    // Frequent writes must not hide that it has never been read.
    let writes =
        object.managed_fields().iter().filter(|entry| observed.is_some() && entry.subresource.is_none());
    writes
        .filter_map(|entry| entry.time.as_ref())
        .chain(&object.metadata.creation_timestamp)
        .map(|time| time.0)
        .max()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::view::dns::tests::{app_with_dns, moving_app};

    const LONG_AGO: &str = "2027-01-05T11:00:00Z";
    const JUST_NOW: &str = "2027-01-05T11:59:00Z";

    /// Returns a DNSEndpoint at generation 2 that was created long ago.
    fn endpoint(name: &str, observed: Option<i64>, written: &str) -> DnsEndpoint {
        let metadata = json!({
            "namespace": "team", "name": name, "generation": 2, "creationTimestamp": LONG_AGO,
            "managedFields": [{"time": written}, {"time": JUST_NOW, "subresource": "status"}],
        });
        serde_json::from_value(
            json!({"metadata": metadata, "spec": {}, "status": {"observedGeneration": observed}}),
        )
        .unwrap()
    }

    fn check(
        is_on: bool,
        endpoints: anyhow::Result<Option<Vec<DnsEndpoint>>>,
        apps: &[Stored<WebApp>],
    ) -> String {
        let domains = Vec::from_iter(is_on.then(|| "example.com".to_owned()));
        let findings = check_dns(&domains, &endpoints, apps, "2027-01-05T12:00:00Z".parse().unwrap());
        findings.iter().map(|finding| format!("{:?}: {}\n", finding.level, finding.found)).collect()
    }

    #[test]
    fn a_change_that_stays_unread_for_two_intervals_is_a_failure() {
        let unread = "Fail: team/shop: nothing has read the DNSEndpoint for over 2m, so its records may be out of date\n";
        for (observed, written, expected) in [
            (Some(2), LONG_AGO, "Ok: no DNSEndpoint waits to be read\n"),
            (Some(1), JUST_NOW, "Ok: 1 of the DNSEndpoints changed within 2m, and may yet be read\n"),
            (Some(1), LONG_AGO, unread),
            (None, JUST_NOW, unread),
        ] {
            let endpoints = Ok(Some(vec![endpoint("shop", observed, written)]));
            assert_eq!(check(true, endpoints, &[moving_app(None)]), expected);
        }
    }

    #[test]
    fn a_missing_crd_and_a_refused_list_matter_only_where_dns_is_on() {
        let missing = "the CRD dnsendpoints.externaldns.k8s.io is missing, so no host can be published\n";
        let refused = || Err(anyhow::anyhow!("forbidden"));
        assert_eq!(
            check(true, Ok(None), &[moving_app(Some(("DnsUnavailable", "no CRD")))]),
            format!("Fail: {missing}")
        );
        assert_eq!(check(true, Ok(None), &[]), format!("Warn: {missing}"));
        assert_eq!(check(true, refused(), &[]), "Warn: not checked: forbidden\n");
        for endpoints in [Ok(None), refused()] {
            assert_eq!(check(false, endpoints, &[]), "Ok: it is off, and no app asks for it\n");
        }
    }

    #[test]
    fn a_fault_a_short_delay_and_a_leftover_are_warnings() {
        let dns = json!({"hosts": ["shop.example.com"], "ttl": "5m"});
        let apps = [app_with_dns(dns, Value::Null, Some(("HostTaken", "it is taken")))];
        let expected = "\
Warn: team/shop: it is taken
Warn: team/shop: spec.dns.drainDelay is 2m, and the TTL with external-dns's default interval takes 6m; a copy may be removed while clients still reach it
Warn: team/gone: the DNSEndpoint has no WebApp, so its records no longer follow any cluster
";
        assert_eq!(check(true, Ok(Some(vec![endpoint("gone", Some(2), LONG_AGO)])), &apps), expected);
    }
}
