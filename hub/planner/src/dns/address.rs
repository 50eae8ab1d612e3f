//! Finds the address to publish for a cluster. Members choose what they report, so each address is checked.

use std::{collections::BTreeSet, net::IpAddr};

use flotilla_proto::{capability, tenancy};

use crate::model::{AppCopy, JoinState, MemberState};

/// What a name can lead to. DNS lets it have addresses or one alias, and never both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Target {
    Addresses(BTreeSet<IpAddr>),
    Alias(String),
}

impl Target {
    /// Takes the IP addresses, or if there are none the first host name. An alias to one of `hosts` would be a loop.
    pub fn parse(addresses: &[String], hosts: &[String]) -> Option<Self> {
        let ips =
            addresses.iter().filter_map(|address| address.parse::<IpAddr>().ok()).map(|ip| ip.to_canonical());
        let ips: BTreeSet<_> = ips.filter(|ip| !ip.is_unspecified() && !ip.is_multicast()).collect();
        if !ips.is_empty() {
            return Some(Self::Addresses(ips));
        }
        // external-dns drops a whole record if its target ends in a dot.
        let names = addresses.iter().map(|name| name.strip_suffix('.').unwrap_or(name).to_ascii_lowercase());
        names.filter(|name| is_host_name(name) && !hosts.contains(name)).min().map(Self::Alias)
    }

    /// Returns the pinned target, or else the one that the agent reports.
    pub fn of(member: &MemberState, copy: Option<&AppCopy>, hosts: &[String]) -> Option<Self> {
        // An unreadable MemberCluster may have a pin, so its agent is not believed.
        if !member.spec.addresses.is_empty() || member.join_state == JoinState::Unreadable {
            return Self::parse(&member.spec.addresses, hosts);
        }
        let health = copy.filter(|_| member.capabilities.contains(capability::ENTRY_ADDRESSES))?.health();
        let entry = health.details.as_ref().and_then(|details| details.entry_addresses.as_ref());
        Self::parse(entry.unwrap_or(&health.addresses), hosts)
    }

    pub fn is_alias(&self) -> bool {
        matches!(self, Self::Alias(_))
    }

    pub fn to_strings(&self) -> Vec<String> {
        match self {
            Self::Addresses(ips) => ips.iter().map(IpAddr::to_string).collect(),
            Self::Alias(name) => vec![name.clone()],
        }
    }
}

fn is_host_name(name: &str) -> bool {
    let is_label = |label: &str| label.len() <= 63 && tenancy::is_valid_name(label);
    let has_top_level_domain =
        name.rsplit_once('.').is_some_and(|(_, last)| last.starts_with(char::is_alphabetic));
    name.len() <= 253 && has_top_level_domain && name.split('.').all(is_label)
}
