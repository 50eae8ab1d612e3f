//! Finds the value that a revision has for a Secret.

use flotilla_crds::{Decision, SecretPins, blocks::StringMap};
use flotilla_proto::Digest;

use crate::{
    model::{DeliverableSecret, DeliverableSecrets, KeptSecret, ReconcileInput},
    revision::pin,
};

/// All of these belong to one app and its namespace. So whatever a forged pin or status says, it finds no other
/// tenant's value.
pub(crate) struct SecretValues<'a> {
    sources: &'a DeliverableSecrets,
    kept: &'a [KeptSecret],
    /// The short hash of each Secret that has been delivered before.
    delivered: StringMap,
    pins: Vec<SecretPins>,
}

#[derive(Clone, Copy)]
pub(crate) enum SecretValue<'a> {
    Known(&'a DeliverableSecret),
    /// The member is to keep the copy that it has, whose short hash this is.
    OnMember(&'a str),
}

impl<'a> SecretValues<'a> {
    pub fn new(input: &ReconcileInput<'a>, decision: &Decision) -> Self {
        let (delivered, pins) = (decision.secrets.clone(), decision.pins.clone());
        Self { sources: input.secrets, kept: input.kept_secrets, delivered, pins }
    }

    /// Knows only the short hash of each delivered Secret.
    pub fn without_values(delivered: StringMap) -> Self {
        static NO_SOURCES: DeliverableSecrets = DeliverableSecrets::new();
        Self { sources: &NO_SOURCES, kept: &[], delivered, pins: Vec::new() }
    }

    /// Returns `None` if the hub does not deliver this Secret for this revision.
    pub fn get(&self, revision: Digest, name: &str) -> Option<SecretValue<'_>> {
        let source = self.sources.get(name);
        let Some(pins) = self.pins.iter().find(|pins| pins.revision == revision) else {
            let on_member = || self.delivered.get(name).map(|hash| SecretValue::OnMember(hash));
            return source.map(SecretValue::Known).or_else(on_member);
        };
        let pin = pins.get(name)?;
        // The label on the source is the permission to deliver. Without it, not even a kept value is sent.
        let value = source.and_then(|source| {
            let kept = self.kept.iter().filter(|kept| kept.source == name).map(|kept| &kept.value);
            [source].into_iter().chain(kept).find(|value| pin::matches(pin, value.hash))
        });
        Some(value.map_or(SecretValue::OnMember(pin::short(pin)), SecretValue::Known))
    }
}

impl SecretValue<'_> {
    pub(super) fn short_hash(self) -> String {
        match self {
            Self::Known(secret) => secret.hash.short(pin::SHORT_DIGITS),
            Self::OnMember(hash) => hash.to_owned(),
        }
    }

    /// Returns a digest that differs whenever the rendered copy does.
    pub(super) fn cache_key(self) -> Digest {
        match self {
            Self::Known(secret) => secret.hash,
            Self::OnMember(hash) => Digest::of(hash),
        }
    }
}
