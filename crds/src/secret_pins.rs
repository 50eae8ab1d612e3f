//! Which value of each delivered Secret a revision has, under `spec.rollout.stageSecrets`.

use flotilla_proto::Digest;
use serde::{Deserialize, Serialize};

use crate::blocks::StringMap;

/// The pins of one revision, by the name of the Secret. A pin is the start of a value's keyed hash, so it reveals
/// nothing. A revision that has pins is given no other Secret and no other value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SecretPins {
    /// The revision's hash.
    pub revision: Digest,
    /// The hash that it would have without `own`. Revisions that differ only in their Secrets share this.
    pub spec: Digest,
    /// The pins that are part of the revision. They are repeated here because the webhook reads no revisions.
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pub own: StringMap,
    /// The pins that it gained later: when `stageSecrets` was turned on, or when a cluster variable gave a new name.
    #[serde(default, skip_serializing_if = "StringMap::is_empty")]
    pub added: StringMap,
}

impl SecretPins {
    pub fn get(&self, secret: &str) -> Option<&str> {
        self.own.get(secret).or_else(|| self.added.get(secret)).map(String::as_str)
    }

    /// Returns the name of each Secret, with its pin.
    pub fn iter(&self) -> impl Iterator<Item = (&String, &String)> {
        self.own.iter().chain(&self.added)
    }
}
