//! An app's DNS records, as its status gives them. They are what the hub has asked external-dns to publish.

use flotilla_crds::{Dns, DnsStatus, PublishedCluster, Routing, Stored, WebApp, Withdrawal};
use flotilla_planner::format::short_list;
use serde::Serialize;

use super::text::list_all;
use crate::app::WebAppExt;

/// How many published clusters get a line in a terminal.
pub const MAX_PUBLISHED_IN_TEXT: usize = 8;

#[derive(Clone, Serialize)]
pub struct DnsView {
    /// `None` once the spec has dropped `dns`, while its clusters are still being withdrawn.
    settings: Option<DnsSettings>,
    #[serde(flatten)]
    status: DnsStatus,
    /// Why the condition `DnsPublished` is false.
    fault: Option<DnsFault>,
}

/// `spec.dns` with its defaults filled in.
#[derive(Clone, PartialEq, Serialize)]
#[serde(transparent)]
pub struct DnsSettings(pub Dns);

#[derive(Clone, Serialize)]
struct DnsFault {
    reason: String,
    message: String,
}

impl DnsSettings {
    pub fn of(app: &Stored<WebApp>) -> Option<Self> {
        let dns = app.dns_settings()?;
        let mut dns = Dns {
            ttl: Some(dns.ttl()),
            routing: dns.routing.or(Some(Routing::Even)),
            drain_delay: Some(dns.drain_delay()),
            ..dns.clone()
        };
        dns.hosts.sort();
        Some(Self(dns))
    }

    /// Describes all but the hosts.
    pub fn describe(&self) -> String {
        let Self(dns) = self;
        let mut parts = Vec::from_iter(dns.routing.map(|routing| format!("{routing} routing")));
        parts.extend([format!("ttl {}", dns.ttl()), format!("drainDelay {}", dns.drain_delay())]);
        parts.extend(dns.provider_specific.iter().map(|extra| format!("{}={}", extra.name, extra.value)));
        parts.join(", ")
    }
}

impl DnsView {
    /// Returns `None` for an app that has nothing to do with DNS.
    pub fn of(app: &Stored<WebApp>) -> Option<Self> {
        let (settings, status) = (DnsSettings::of(app), app.dns_status());
        (settings.is_some() || status.is_some()).then(|| Self {
            settings,
            status: status.cloned().unwrap_or_default(),
            fault: app
                .dns_fault()
                .map(|fault| DnsFault { reason: fault.reason.clone(), message: fault.message.clone() }),
        })
    }

    /// Returns a label and a text for each fact. An empty label continues the line before.
    pub fn lines(&self, max_published: usize) -> Vec<(&'static str, String)> {
        let DnsStatus { hosts, published, withdrawing, left_out } = &self.status;
        let mut lines = Vec::new();
        if let Some(settings) = &self.settings {
            // While nothing is published, that goes for every host, and the next line says so.
            let name = |host: &String| match published.is_empty() || hosts.contains(host) {
                true => host.clone(),
                false => format!("{host} (no records)"),
            };
            let names = list_all(settings.0.hosts.iter().map(name));
            lines.push(("DNS", format!("{names}; {}", settings.describe())));
        }
        let mut entries: Vec<_> = published.iter().take(max_published).map(describe_published).collect();
        if published.is_empty() {
            entries.push("no cluster".into());
        } else if published.len() > max_published {
            entries.push(format!("and {} more; -o json has all", published.len() - max_published));
        }
        lines.extend(std::iter::once("Published").chain(std::iter::repeat("")).zip(entries));
        lines.extend(withdrawing.iter().map(|withdrawal| ("Withdrawn", describe_withdrawal(withdrawal))));
        let is_the_fault = |message| self.fault.as_ref().is_some_and(|fault| fault.message == message);
        let other_causes = left_out.iter().filter(|cause| !is_the_fault(cause.message.as_str()));
        lines.extend(other_causes.map(|cause| ("Left out", cause.message.clone())));
        lines.extend(
            self.fault.iter().map(|fault| ("DNS fault", format!("{}: {}", fault.reason, fault.message))),
        );
        lines
    }
}

fn describe_published(PublishedCluster { cluster, addresses, weight }: &PublishedCluster) -> String {
    let weight = weight.map(|weight| format!(" (weight {weight})")).unwrap_or_default();
    format!("{cluster} at {}{weight}", list_all(addresses))
}

fn describe_withdrawal(Withdrawal { clusters, until }: &Withdrawal) -> String {
    let clusters = short_list(clusters);
    match until {
        Some(until) => format!("{clusters}, which clients may reach until {:.0}", until.0),
        None => format!("{clusters}, once the DNSEndpoint has been written"),
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::view::{app_status, app_status::AppStatusView, text};

    /// Returns the app team/shop. `fault` is the reason and the message of `DnsPublished`.
    pub fn app_with_dns(dns: Value, status: Value, fault: Option<(&str, &str)>) -> Stored<WebApp> {
        let conditions = Vec::from_iter(fault.map(|(reason, message)| {
            json!({
                "type": "DnsPublished", "status": "False", "reason": reason, "message": message,
                "lastTransitionTime": "2027-01-05T12:00:00Z",
            })
        }));
        let app = json!({
            "metadata": {"namespace": "team", "name": "shop"},
            "spec": {"image": "shop:1", "dns": dns},
            "status": {"dns": status, "conditions": conditions},
        });
        serde_json::from_value(app).unwrap()
    }

    /// Returns an app that is published on a and b, and has been withdrawn from c.
    pub fn moving_app(fault: Option<(&str, &str)>) -> Stored<WebApp> {
        let status = json!({
            "hosts": ["shop.example.com"],
            "published": [
                {"cluster": "a", "addresses": ["192.0.2.1", "2001:db8::1"]},
                {"cluster": "b", "addresses": ["192.0.2.2"]},
            ],
            "withdrawing": [{"clusters": ["c"], "until": "2027-01-05T12:02:00Z"}],
        });
        app_with_dns(json!({"hosts": ["shop.example.com"]}), status, fault)
    }

    fn to_text(app: &Stored<WebApp>, max_published: usize) -> String {
        text::lines(DnsView::of(app).unwrap().lines(max_published).into_iter().map(text::labelled))
    }

    #[test]
    fn the_status_shows_what_is_published_and_until_when_a_cluster_may_be_reached() {
        let view = AppStatusView::of(&moving_app(None));
        let expected = "\
DNS:       shop.example.com; Even routing, ttl 30s, drainDelay 2m
Published: a at 192.0.2.1, 2001:db8::1
           b at 192.0.2.2
Withdrawn: c, which clients may reach until 2027-01-05T12:02:00Z
";
        assert!(view.header().contains(expected), "{}", view.header());
        let dns = &json!(view)["dns"];
        assert_eq!((&dns["settings"]["ttl"], &dns["published"][1]["cluster"]), (&json!("30s"), &json!("b")));
    }

    #[test]
    fn a_long_list_is_cut_and_each_cause_is_given_once() {
        let published = |name| json!({"cluster": name, "addresses": ["lb.example.net"], "weight": 3});
        let left_out = |reason, message| json!({"reason": reason, "message": message, "clusters": 1});
        let status = json!({
            "hosts": ["a.example.com"], "published": (["a", "b", "c"].map(published)),
            "withdrawing": [{"clusters": ["d"]}],
            "leftOut": [left_out("NoAddress", "e has\u{7} none"), left_out("RecordFull", "f does not fit")],
        });
        let dns = json!({"hosts": ["b.example.com", "a.example.com"], "routing": "Weighted"});
        let expected = "\
DNS:       a.example.com, b.example.com (no records); Weighted routing, ttl 30s, drainDelay 2m
Published: a at lb.example.net (weight 3)
           and 2 more; -o json has all
Withdrawn: d, once the DNSEndpoint has been written
Left out:  f does not fit
DNS fault: NoAddress: e has\\u{7} none
";
        assert_eq!(to_text(&app_with_dns(dns, status, Some(("NoAddress", "e has\u{7} none"))), 1), expected);
    }

    #[test]
    fn an_app_that_has_dropped_dns_shows_it_only_while_it_withdraws() {
        let app = app_with_dns(Value::Null, json!({"withdrawing": [{"clusters": ["a"]}]}), None);
        assert!(to_text(&app, 1).starts_with("Published: no cluster\nWithdrawn: a, "));
        assert!(DnsView::of(&app_with_dns(Value::Null, Value::Null, None)).is_none());
    }

    #[test]
    fn the_overview_has_a_fault_of_dns_unless_the_app_has_only_yet_to_serve() {
        let overview = |reason| app_status::overview(&[&moving_app(Some((reason, "why")))], false);
        assert!(overview("HostTaken").lines().any(|line| line.split_whitespace().eq([
            "Pending",
            "HostTaken",
            "shop",
            "-",
            "why"
        ])));
        assert!(!overview("NothingServes").contains("why"));
    }
}
