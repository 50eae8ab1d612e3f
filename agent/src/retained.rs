//! Keeps the values of a delivered Secret that the hub has stopped sending, so that it can still be repaired.
//!
//! For such a Secret the child set holds only a stub marked `flotilla.dev/keep`. The values are carried from one
//! record to the next under a key of their own, which agents of earlier releases ignore.

use std::collections::BTreeSet;

use flotilla_proto::{AgentReason, AppId, Cause, ChildSet, FleetId, annotation, label};
use serde_json::Value;

use crate::{
    child::{self, Child, ChildId, Kind},
    record::Record,
    references,
};

/// In a record's Secret.
pub const KEY: &str = "retained";
/// A Secret holds 1 MiB, and the record's header needs some of that.
const RECORD_BYTES: usize = 1020 * 1024;

#[derive(Default)]
pub struct Retained {
    /// The Secrets as the hub last sent them.
    pub secrets: Option<ChildSet>,
    /// The stubs that the app cannot do without, and for which there are no values.
    without_values: Vec<ChildId>,
}

/// The Secrets from `earlier` child sets that `record` has a stub for, as far as they fit beside it.
pub fn carry_over<'a>(record: &Record, earlier: impl IntoIterator<Item = &'a ChildSet>) -> Option<ChildSet> {
    let mut missing: BTreeSet<_> =
        record.spared.iter().filter(|id| id.kind == Kind::Secret).map(|id| id.name.as_str()).collect();
    if missing.is_empty() {
        return None;
    }
    let mut room = RECORD_BYTES.saturating_sub(record.children.as_ref()?.json().len());
    let has_values = |object: &Value| {
        object["kind"] == "Secret" && object["metadata"]["annotations"][annotation::KEEP].is_null()
    };
    let mut carried = Vec::new();
    for secret in earlier.into_iter().flat_map(|set| set.decode().unwrap_or_default()).filter(has_values) {
        if missing.remove(secret["metadata"]["name"].as_str().unwrap_or_default())
            && let Some(left) = room.checked_sub(secret.to_string().len() + 1)
        {
            room = left;
            carried.push(secret);
        }
    }
    (!carried.is_empty()).then(|| ChildSet::new(carried))
}

impl Retained {
    /// Adds the retained Secrets that the other children refer to to those that `record` wants.
    ///
    /// The hub also sends stubs for what only a rollback would need. Those are neither repaired nor missed.
    pub fn attach(secrets: Option<ChildSet>, record: &mut Record, app: &AppId, fleet: FleetId) -> Self {
        let Record { children, wanted, spared, .. } = record;
        if spared.is_empty() {
            return Self::default();
        }
        let objects = children.as_ref().and_then(|children| children.decode().ok()).unwrap_or_default();
        let used: BTreeSet<_> = objects.iter().flat_map(references::all).collect();
        let required: BTreeSet<_> = objects.iter().flat_map(references::required).collect();
        let held = decode(secrets.as_ref(), app, fleet);

        wanted.retain(|(id, _)| !spared.contains(id));
        let mut without_values = Vec::new();
        for stub in spared.iter().filter(|stub| used.contains(stub.name.as_str())) {
            match held.iter().find(|child| child.id == *stub) {
                Some(child) => wanted.push((stub.clone(), child.digest)),
                None if required.contains(stub.name.as_str()) => without_values.push(stub.clone()),
                None => {}
            }
        }
        wanted.sort();
        Self { secrets, without_values }
    }

    /// Puts the retained Secrets in place of their stubs, and leaves the other stubs out.
    pub fn fill_in(&self, children: Vec<Child>, app: &AppId, fleet: FleetId) -> Vec<Child> {
        let mut held = decode(self.secrets.as_ref(), app, fleet);
        let fill = |child: Child| {
            if !child.spared {
                return Some(child);
            }
            let secret = held.extract_if(.., |secret| secret.id == child.id).next()?;
            Some(Child { adopt: child.adopt, ..secret })
        };
        children.into_iter().filter_map(fill).collect()
    }

    /// Names a Secret that the app needs, that is not on the member, and that nobody has the values of.
    pub fn loss(&self, exists: impl Fn(&ChildId) -> bool) -> Option<Cause> {
        let lost = self.without_values.iter().find(|id| !exists(id))?;
        let message = format!(
            "{lost} cannot be repaired: it is missing on this cluster, and neither the hub nor the agent has its \
             values; make its source again on the hub, with the label {}=true",
            label::DELIVER
        );
        Some(Cause::new(AgentReason::MissingSecret, message))
    }
}

/// Values that cannot be read count as not held.
fn decode(secrets: Option<&ChildSet>, app: &AppId, fleet: FleetId) -> Vec<Child> {
    secrets.and_then(|secrets| child::decode(secrets, app, fleet).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use flotilla_proto::{Born, Intent, RunId, Slot, Stamp};
    use serde_json::json;

    use super::*;

    const FLEET: FleetId = FleetId(1);

    fn shop() -> AppId {
        AppId::new("team", "shop")
    }

    fn secret(name: &str, value: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": {"key": value}})
    }

    fn stub(name: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name, "annotations": {annotation::KEEP: "true"}}})
    }

    fn record(uses: Value, secrets: &[Value]) -> Record {
        let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": {"uses": uses}});
        let children = ChildSet::new([secrets, &[deployment]].concat());
        let slot = Slot {
            stamp: Stamp::first(RunId(1)),
            born: Born(0),
            intent: Intent::Run(children.digest()),
            held_until: None,
        };
        Record::new(&shop(), FLEET, slot, Some(children)).unwrap()
    }

    #[test]
    fn a_secret_that_turns_into_a_stub_is_wanted_exactly_as_before() {
        let (before, mut after) =
            (record(json!(["a"]), &[secret("a", "1")]), record(json!(["a"]), &[stub("a")]));
        let carried = carry_over(&after, &before.children);
        assert_eq!(carry_over(&after, after.children.iter().chain(&carried)), carried);
        // A restamp attaches them a second time.
        for _ in 0..2 {
            let retained = Retained::attach(carried.clone(), &mut after, &shop(), FLEET);
            assert_eq!((&after.wanted, retained.loss(|_| false)), (&before.wanted, None));
        }
    }

    #[test]
    fn only_a_stub_that_the_app_requires_is_missed() {
        let loss = |uses: Value, exists: bool| {
            let retained = Retained::attach(None, &mut record(uses, &[stub("a")]), &shop(), FLEET);
            retained.loss(|_| exists).map(|cause| cause.reason)
        };
        assert_eq!(loss(json!([{"name": "a"}]), false), Some(AgentReason::MissingSecret));
        assert_eq!(loss(json!([{"name": "a"}]), true), None);
        assert_eq!(loss(json!([{"name": "a", "optional": true}]), false), None);
        assert_eq!(loss(json!([]), false), None);
    }

    #[test]
    fn a_secret_that_only_a_rollback_needs_is_carried_but_not_written() {
        let (before, mut after) =
            (record(json!(["a"]), &[secret("a", "1")]), record(json!([]), &[stub("a")]));
        let retained = Retained::attach(carry_over(&after, &before.children), &mut after, &shop(), FLEET);
        assert_eq!((retained.secrets, after.wanted.len()), (Some(ChildSet::new(vec![secret("a", "1")])), 1));
    }

    #[test]
    fn values_that_would_overfill_the_record_are_left_out() {
        let large = "x".repeat(600 * 1024);
        let before = record(json!([]), &[secret("large", &large), secret("small", "1")]);
        let after = record(json!([large]), &[stub("large"), stub("small")]);
        assert_eq!(carry_over(&after, &before.children), Some(ChildSet::new(vec![secret("small", "1")])));
    }
}
