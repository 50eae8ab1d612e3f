//! The names of apps, clusters and fleets.

use std::{borrow::Borrow, cmp::Ordering, fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::Malformed;

/// Identifies an app by namespace and name. A UID would not survive a restore of the hub.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct AppId {
    pub namespace: Arc<str>,
    pub name: Arc<str>,
}

impl AppId {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// Validates names that were received over the network, before they can reach a URL, a label or a log.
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
///
/// A large fleet holds each name millions of times, and comparing names is most of the work of reconciling an app. So a
/// short name is held in place: to clone or drop it touches no shared memory, and to compare it takes three integers.
#[derive(Clone)]
pub struct ClusterName {
    /// The first bytes of the name, padded with zeros, and then its length, or `u8::MAX` if it does not fit.
    head: [u8; INLINE_BYTES + 1],
    /// The whole of a name that does not fit. Unlike an `Arc<str>`, this takes one word.
    long: Option<Arc<Box<str>>>,
}

const INLINE_BYTES: usize = 23;

impl ClusterName {
    /// Wraps a name that the API server has already validated. Use `parse` for any other text.
    pub fn new(name: &str) -> Self {
        let long = (name.len() > INLINE_BYTES).then(|| Arc::new(name.into()));
        let mut head = std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0));
        head[INLINE_BYTES] = if long.is_some() { u8::MAX } else { name.len() as u8 };
        Self { head, long }
    }

    pub fn as_str(&self) -> &str {
        match &self.long {
            Some(name) => name,
            None => str::from_utf8(&self.head[..self.head[INLINE_BYTES].into()]).unwrap_or_default(),
        }
    }

    #[inline]
    fn word(&self, index: usize) -> u64 {
        u64::from_be_bytes(self.head.as_chunks().0[index])
    }
}

impl Ord for ClusterName {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let words = |name: &Self| (name.word(0), name.word(1), name.word(2));
        words(self).cmp(&words(other)).then_with(|| self.long.cmp(&other.long))
    }
}

impl PartialOrd for ClusterName {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ClusterName {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for ClusterName {}

impl Serialize for ClusterName {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.as_str())
    }
}

impl<'de> Deserialize<'de> for ClusterName {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(ClusterNameVisitor)
    }
}

/// Reads a name with no `String` in between, since one status can hold 15,000.
struct ClusterNameVisitor;

impl de::Visitor<'_> for ClusterNameVisitor {
    type Value = ClusterName;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: de::Error>(self, name: &str) -> Result<ClusterName, E> {
        Ok(ClusterName::new(name))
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
        self.as_str()
    }
}

impl fmt::Display for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Debug for ClusterName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// Identifies a fleet. A new hub picks it at random, and it never changes.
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
    fn cluster_names_of_any_length_sort_as_their_text_does() {
        let endings = |length| ["", "\0", "-", "a", "ab", "é"].map(|ending| "a".repeat(length) + ending);
        let names: Vec<_> = [0, 7, 8, 16, 21, 22, 23, 24, 25, 62].into_iter().flat_map(endings).collect();
        for (a, b) in names.iter().flat_map(|a| names.iter().map(move |b| (a, b))) {
            assert_eq!(ClusterName::new(a).cmp(&ClusterName::new(b)), a.cmp(b), "{a:?} {b:?}");
            assert_eq!(ClusterName::new(a).as_str(), a);
        }
    }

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
