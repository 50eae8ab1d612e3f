//! The Kubernetes objects that make up one app on one cluster.

use std::fmt;

use bytes::Bytes;
use serde_json::Value;

use crate::Digest;

/// The size limit of a child set. It leaves some room in the Secret that stores the set on the member.
pub const MAX_CHILD_SET_BYTES: usize = 768 * 1024;

/// A JSON array of objects, dependencies first. Clones share the bytes.
#[derive(Clone, Eq)]
pub struct ChildSet {
    json: Bytes,
    digest: Digest,
}

impl ChildSet {
    /// Encodes with sorted keys, so that equal children always give the same digest.
    pub fn new(children: Vec<Value>) -> Self {
        let mut children = Value::Array(children);
        children.sort_all_objects();
        Self::from_json(children.to_string().into())
    }

    /// Wraps bytes without checking that they are valid JSON.
    pub fn from_json(json: Bytes) -> Self {
        Self { digest: Digest::of(&json), json }
    }

    pub fn json(&self) -> &Bytes {
        &self.json
    }

    pub fn digest(&self) -> Digest {
        self.digest
    }

    pub fn decode(&self) -> serde_json::Result<Vec<Value>> {
        serde_json::from_slice(&self.json)
    }
}

impl PartialEq for ChildSet {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

/// Children may hold secrets, so only their digest is ever printed.
impl fmt::Debug for ChildSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ChildSet({:?})", self.digest)
    }
}
