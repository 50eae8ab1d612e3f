//! Pins the values of an app's Secrets, and finds the revision that has both the spec and the current values.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{Decision, SecretPins, WebAppSpec, WebAppStatus, blocks::StringMap};
use flotilla_proto::Digest;

use crate::{
    model::ReconcileInput,
    placement::placement_matches,
    revision::{self, Revision, pin, variables},
};

/// Pins are stored in the status and in the revision, and each has a Secret of its own in the hub's namespace.
const MAX_PINS: usize = 500;

#[derive(Default)]
pub(crate) struct PinnedSpec {
    /// The spec's revision, or `None` if that is the one without pins.
    pub revision: Option<Box<Revision>>,
    /// The pins of the spec's revision, and of those that the previous decision needs.
    pub pins: Vec<SecretPins>,
}

impl PinnedSpec {
    /// `unpinned` is the spec's revision without pins. `cached` is an earlier result for the same spec, which only
    /// saves work.
    pub fn new(
        input: &ReconcileInput,
        status: &WebAppStatus,
        spec: &WebAppSpec,
        unpinned: &Revision,
        cached: Option<Self>,
    ) -> Result<Self, String> {
        let is_staged = spec.rollout.as_ref().is_some_and(|rollout| rollout.stage_secrets == Some(true));
        let context = PinContext { input, status, spec, unpinned };
        let mut pins = status.decision.as_ref().map(|decision| decision.pins.clone()).unwrap_or_default();
        if is_staged {
            context.pin_running_revisions(&mut pins);
        }
        pins.iter_mut().for_each(|pins| context.follow_variables(pins));
        if !is_staged {
            // A revision that was made with pins keeps them until the rollout has replaced it.
            pins.retain(|pins| !pins.own.is_empty() && pins.iter().count() <= MAX_PINS);
            return Ok(Self { revision: None, pins });
        }

        let own = context.own_pins(&pins);
        let count = pins.iter().map(|pins| pins.iter().count()).fold(own.len(), usize::max);
        if count > MAX_PINS {
            return Err(format!(
                "rollout.stageSecrets covers at most {MAX_PINS} delivered Secrets, and the app has {count} across its \
                 clusters; turn it off, or let clusters share their Secrets"
            ));
        }
        let revision = (!own.is_empty()).then(|| {
            let cached = cached.and_then(|cached| cached.revision).filter(|revision| revision.pins == own);
            cached.unwrap_or_else(|| Box::new(unpinned.with_pins(own.clone())))
        });
        let hash = revision.as_deref().unwrap_or(unpinned).hash();
        if !unpinned.secrets.is_empty() && pins.iter().all(|pins| pins.revision != hash) {
            pins.push(SecretPins { revision: hash, spec: unpinned.hash(), own, added: StringMap::new() });
        }
        Ok(Self { revision, pins })
    }
}

struct PinContext<'a> {
    input: &'a ReconcileInput<'a>,
    status: &'a WebAppStatus,
    spec: &'a WebAppSpec,
    unpinned: &'a Revision,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Naming {
    Fixed,
    ByVariable,
}

impl PinContext<'_> {
    /// Pins the revisions that were made without `stageSecrets` to the values that the clusters have. So turning it on
    /// starts no rollout, and already guards the very next change.
    fn pin_running_revisions(&self, all_pins: &mut Vec<SecretPins>) {
        let assigned = self.status.assignments.iter().map(|group| group.revision);
        for hash in self.latest_and_stable().chain(assigned.filter_map(|number| self.hash_of(number))) {
            if all_pins.iter().all(|pins| pins.revision != hash)
                && let Some(revision) = self.find(hash).filter(|revision| !revision.secrets.is_empty())
            {
                let own = revision.pins.clone();
                let names = self.names(revision).into_keys().filter(|name| !own.contains_key(name));
                let added = names.filter_map(|name| self.first_pin(&name).map(|pin| (name, pin))).collect();
                let spec = revision.with_pins(StringMap::new()).hash();
                all_pins.push(SecretPins { revision: hash, spec, own, added });
            }
        }
    }

    /// Pins each name that a cluster variable newly gives. A cluster that gains the app starts on the stable revision,
    /// so it must find its own Secret there, and must not need a rollout for that.
    fn follow_variables(&self, pins: &mut SecretPins) {
        let Some(revision) = self.find(pins.spec).or_else(|| self.find(pins.revision)) else { return };
        let names = self.names(revision);
        pins.added.retain(|name, _| names.contains_key(name));
        for (name, naming) in names {
            if naming == Naming::ByVariable && pins.get(&name).is_none() {
                pins.added.extend(self.first_pin(&name).map(|pin| (name, pin)));
            }
        }
    }

    /// Returns the pins that are part of the spec's revision. If the latest or the stable revision has this spec and
    /// the current values, these are that revision's, so that it stays the same one.
    fn own_pins(&self, all_pins: &[SecretPins]) -> StringMap {
        let known: Vec<_> = (self.latest_and_stable())
            .filter_map(|hash| all_pins.iter().find(|pins| pins.revision == hash))
            .collect();
        // A source that is gone counts as unchanged. A preview has no sources, so it too sees no change.
        let last_pin = |name: &str| known.iter().find_map(|pins| pins.get(name)).map(str::to_owned);
        let current: StringMap = (self.names(self.unpinned).into_keys())
            .filter_map(|name| self.source_pin(&name).or_else(|| last_pin(&name)).map(|pin| (name, pin)))
            .collect();
        let has_current_values = |pins: &SecretPins| {
            current.iter().all(|(name, pin)| pins.get(name).is_some_and(|pinned| pin::is_same(pinned, pin)))
        };
        let same = known.iter().find(|pins| pins.spec == self.unpinned.hash() && has_current_values(pins));
        same.map_or(current, |pins| pins.own.clone())
    }

    /// Returns the names of the Secrets that a revision refers to, on the clusters that have the app or may get it.
    fn names(&self, revision: &Revision) -> BTreeMap<String, Naming> {
        let (patterns, fixed): (Vec<_>, Vec<_>) =
            revision.secrets.iter().partition(|name| variables::mentions(name).next().is_some());
        let mut names = BTreeMap::new();
        if !patterns.is_empty() {
            let assigned: BTreeSet<_> =
                self.status.assignments.iter().flat_map(|group| &group.clusters).collect();
            for (cluster, member) in self.input.fleet.iter() {
                if assigned.contains(cluster) || placement_matches(self.spec, cluster, &member.labels) {
                    let expand = |pattern: &&String| variables::expand(pattern, cluster, &member.labels).ok();
                    names.extend(patterns.iter().filter_map(expand).map(|name| (name, Naming::ByVariable)));
                }
            }
        }
        names.extend(fixed.into_iter().map(|name| (name.clone(), Naming::Fixed)));
        names
    }

    /// Returns the pin of the value that has been delivered, or else of the source's.
    fn first_pin(&self, name: &str) -> Option<String> {
        let delivered = self.decision().and_then(|decision| decision.secrets.get(name));
        let source = self.source_pin(name);
        source
            .filter(|pin| delivered.is_none_or(|hash| pin::is_same(pin, hash)))
            .or_else(|| delivered.cloned())
    }

    fn source_pin(&self, name: &str) -> Option<String> {
        let source = self.input.secrets.get(name)?;
        // A restore writes the fleet's hash key last. Until then a running hub gives each source another hash, which
        // must not look like a new value.
        let restored = self.input.kept_secrets.iter().find(|kept| {
            kept.restored.is_some()
                && kept.source == name
                && (&kept.value.kind, &kept.value.data) == (&source.kind, &source.data)
        });
        Some(pin::of(restored.map_or(source.hash, |kept| kept.value.hash)))
    }

    fn decision(&self) -> Option<&Decision> {
        self.status.decision.as_ref()
    }

    fn hash_of(&self, number: i64) -> Option<Digest> {
        self.decision()?.revisions.iter().find(|used| used.number == number).map(|used| used.hash)
    }

    fn latest_and_stable(&self) -> impl Iterator<Item = Digest> {
        [self.status.revision, self.status.stable_revision]
            .into_iter()
            .filter_map(|number| self.hash_of(number?))
    }

    fn find(&self, hash: Digest) -> Option<&Revision> {
        let unpinned = Some(self.unpinned).filter(|revision| revision.hash() == hash);
        unpinned.or_else(|| revision::find(self.input.revisions, hash))
    }
}
