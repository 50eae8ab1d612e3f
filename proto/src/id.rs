//! The names of apps, clusters and fleets.

use std::{borrow::Borrow, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::Malformed;

/// An app is known by namespace and name, never by a UID, so that it survives a restore of the hub.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AppId {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl AppId {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Checks names that come from the other side before they reach a URL, a label or a log.
    pub fn checked(namespace: &str, name: &str) -> Result<Self, Malformed> {
        if is_dns_label(namespace) && is_dns_label(name) {
            Ok(Self::new(namespace, name))
        } else {
            Err(Malformed("an app's namespace and name must be DNS labels".into()))
        }
    }
}

impl fmt::Display for AppId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The name of a MemberCluster.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClusterName(Arc<str>);

impl ClusterName {
    /// Takes a name that the API server has already checked. Other text goes through `parse`.
    pub fn new(name: &str) -> Self {
        Self(name.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ClusterName {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        if is_dns_label(text) {
            return Ok(Self::new(text));
        }
        Err(Malformed(
            "a cluster's name has at most 63 lower-case letters, digits and inner hyphens, such as fra-1"
                .into(),
        ))
    }
}

impl Borrow<str> for ClusterName {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Drawn at random by a new hub, and kept for the life of the fleet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FleetId(pub u64);

impl FromStr for FleetId {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        u64::from_str_radix(text, 16).map(Self).map_err(|_| Malformed(format!("{text:?} is not a fleet id")))
    }
}

impl fmt::Display for FleetId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-')
        && !text.starts_with('-')
        && !text.ends_with('-')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_from_outside_must_be_dns_labels() {
        assert_eq!(AppId::checked("team-1", "shop"), Ok(AppId::new("team-1", "shop")));
        for bad in ["", "-a", "a-", "A", "a.b", "../secrets", "a,b=c", &"a".repeat(64)] {
            assert!(AppId::checked(bad, "shop").is_err(), "{bad}");
            assert!(AppId::checked("team", bad).is_err(), "{bad}");
            assert!(bad.parse::<ClusterName>().is_err(), "{bad}");
        }
    }
}
