//! A kind of Kubernetes object, whatever its version.

use std::{fmt, str::FromStr};

use serde_json::Value;

use crate::Malformed;

/// It is written `Kind.group`, or `Kind` alone in the core group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct GroupKind {
    pub kind: String,
    /// Empty for the core group.
    pub group: String,
}

impl GroupKind {
    /// Returns `None` unless the object has an `apiVersion` and a `kind` that are safe to use in an API path.
    pub fn of(object: &Value) -> Option<Self> {
        let (api_version, kind) = (object["apiVersion"].as_str()?, object["kind"].as_str()?);
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let is_valid =
            is_kind(kind) && is_dns_label(version) && (!api_version.contains('/') || is_group(group));
        is_valid.then(|| Self { kind: kind.into(), group: group.into() })
    }
}

fn is_kind(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|first: char| first.is_ascii_uppercase())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
}

fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-')
}

fn is_group(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(is_dns_label)
}

impl FromStr for GroupKind {
    type Err = Malformed;

    fn from_str(text: &str) -> Result<Self, Malformed> {
        let (kind, group) = text.split_once('.').unwrap_or((text, ""));
        if is_kind(kind) && (!text.contains('.') || is_group(group)) {
            return Ok(Self { kind: kind.into(), group: group.into() });
        }
        Err(Malformed(
            "expected Kind.group, such as StatefulSet.apps, or Kind alone in the core group".into(),
        ))
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}
