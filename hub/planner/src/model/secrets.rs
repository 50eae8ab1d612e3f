//! Secrets on the management cluster that are labelled for delivery to members.

use std::{collections::BTreeMap, fmt};

use flotilla_proto::Digest;
use k8s_openapi::ByteString;

/// The deliverable Secrets of one namespace, by name.
pub type DeliverableSecrets = BTreeMap<String, DeliverableSecret>;

#[derive(Clone, PartialEq)]
pub struct DeliverableSecret {
    /// The Secret's `type`.
    pub kind: Option<String>,
    pub data: BTreeMap<String, ByteString>,
    /// A hash of the content. It is keyed with the fleet's hash key, so that it reveals nothing about the values.
    pub hash: Digest,
}

impl fmt::Debug for DeliverableSecret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}
