//! Keeps the values of a delivered Secret that the hub has stopped sending, so that it can still be repaired.
//!
//! For such a Secret the child set holds only a stub, annotated `flotilla.dev/keep`. The values are carried from one
//! record to the next under a separate key, which agents of earlier releases ignore.

use std::collections::BTreeSet;

use flotilla_proto::{AgentReason, AppId, Cause, ChildSet, FleetId, annotation, label};
use serde_json::Value;

use super::app_record::AppRecord;
use crate::{
    children::{self, ChildId, DesiredChild, references},
    kinds::ChildKind,
};

/// The key in a record's Secret that holds the retained Secrets.
pub const RETAINED_KEY: &str = "retained";
/// A Secret holds 1 MiB, and the record's header needs some of that.
const MAX_RECORD_BYTES: usize = 1020 * 1024;

#[derive(Default)]
pub struct RetainedSecrets {
    /// The Secrets as the hub last sent them.
    pub secrets: Option<ChildSet>,
    /// The stubs that the app cannot run without, and for which no values are retained.
    required_without_values: Vec<ChildId>,
}

/// Picks from previous child sets the Secrets that `record` has only a stub for, as far as they fit beside it.
pub fn secrets_to_retain<'a>(
    record: &AppRecord,
    previous_sets: impl IntoIterator<Item = &'a ChildSet>,
) -> Option<ChildSet> {
    let secret_stubs = record.stubs.iter().filter(|stub| stub.kind.row().holds_secrets);
    let mut names_to_find: BTreeSet<_> = secret_stubs.map(|stub| stub.name.as_str()).collect();
    if names_to_find.is_empty() {
        return None;
    }
    let mut free_bytes =
        MAX_RECORD_BYTES.saturating_sub(record.child_set.as_ref()?.json().len() + record.task_bytes());
    let previous_objects =
        previous_sets.into_iter().flat_map(|child_set| child_set.decode().unwrap_or_default());
    let mut retained = Vec::new();
    for secret in previous_objects.filter(is_secret_with_values) {
        if names_to_find.remove(secret["metadata"]["name"].as_str().unwrap_or_default())
            && let Some(bytes_left) = free_bytes.checked_sub(secret.to_string().len() + 1)
        {
            free_bytes = bytes_left;
            retained.push(secret);
        }
    }
    (!retained.is_empty()).then(|| ChildSet::new(retained))
}

fn is_secret_with_values(object: &Value) -> bool {
    ChildKind::of(object).is_some_and(|kind| kind.row().holds_secrets)
        && object["metadata"]["annotations"][annotation::KEEP].is_null()
}

impl RetainedSecrets {
    /// Adds a retained Secret to the record's desired children if another child refers to it.
    ///
    /// The hub also sends stubs for Secrets that only a rollback would need. Those are not repaired, and are not
    /// reported as lost.
    pub fn attach(secrets: Option<ChildSet>, record: &mut AppRecord, app_id: &AppId, fleet: FleetId) -> Self {
        let AppRecord { child_set, desired, stubs, .. } = record;
        if stubs.is_empty() {
            return Self::default();
        }
        let objects = child_set.as_ref().and_then(|child_set| child_set.decode().ok()).unwrap_or_default();
        let referenced_names: BTreeSet<_> = objects.iter().flat_map(references::all).collect();
        let required_names: BTreeSet<_> = objects.iter().flat_map(references::required).collect();
        let retained = decode_or_empty(secrets.as_ref(), app_id, fleet);

        // A restamp reuses the record, so the Secrets may have been added before.
        desired.retain(|(child_id, _)| !stubs.contains(child_id));
        let mut required_without_values = Vec::new();
        for stub in stubs.iter().filter(|stub| referenced_names.contains(stub.name.as_str())) {
            match retained.iter().find(|secret| secret.id == *stub) {
                Some(secret) => desired.push((stub.clone(), secret.digest)),
                None if required_names.contains(stub.name.as_str()) => {
                    required_without_values.push(stub.clone())
                }
                None => {}
            }
        }
        desired.sort();
        Self { secrets, required_without_values }
    }

    /// Replaces each stub with its retained Secret, and drops the stubs that have none.
    pub fn replace_stubs(
        &self,
        children: Vec<DesiredChild>,
        app_id: &AppId,
        fleet: FleetId,
    ) -> Vec<DesiredChild> {
        let mut retained = decode_or_empty(self.secrets.as_ref(), app_id, fleet);
        let replace_stub = |child: DesiredChild| {
            if !child.is_stub {
                return Some(child);
            }
            let secret = retained.extract_if(.., |secret| secret.id == child.id).next()?;
            Some(DesiredChild { may_adopt: child.may_adopt, ..secret })
        };
        children.into_iter().filter_map(replace_stub).collect()
    }

    /// Describes a Secret that the app needs, that is not on the member, and whose values nobody has.
    pub fn lost_secret(&self, exists_on_member: impl Fn(&ChildId) -> bool) -> Option<Cause> {
        let lost = self.required_without_values.iter().find(|stub| !exists_on_member(stub))?;
        let message = format!(
            "{lost} cannot be repaired: it is missing on this cluster, and neither the hub nor the agent has its \
             values; make its source again on the hub, with the label {}=true",
            label::DELIVER
        );
        Some(Cause::new(AgentReason::MissingSecret, message))
    }
}

/// Decodes the retained Secrets. Values that cannot be decoded count as not retained.
fn decode_or_empty(secrets: Option<&ChildSet>, app_id: &AppId, fleet: FleetId) -> Vec<DesiredChild> {
    secrets.and_then(|secrets| children::decode(secrets, app_id, fleet).ok()).unwrap_or_default()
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
        let metadata = json!({"name": name, "annotations": {annotation::KEEP: "true"}});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
    }

    /// Returns a record with these Secrets, and a Deployment whose spec holds `references`.
    fn record(references: Value, secrets: &[Value]) -> AppRecord {
        let deployment = json!({
            "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "shop"}, "spec": {"uses": references},
        });
        let child_set = ChildSet::new([secrets, &[deployment]].concat());
        let intent = Intent::Run(child_set.digest());
        let slot =
            Slot { stamp: Stamp::first(RunId(1)), born: Born(0), intent, held_until: None, tasks: None };
        AppRecord::new(&shop(), FLEET, slot, Some(child_set)).unwrap()
    }

    #[test]
    fn a_secret_that_turns_into_a_stub_stays_desired_with_the_same_digest() {
        let previous = record(json!(["a"]), &[secret("a", "1")]);
        let mut next = record(json!(["a"]), &[stub("a")]);
        let secrets = secrets_to_retain(&next, &previous.child_set);
        assert_eq!(secrets_to_retain(&next, next.child_set.iter().chain(&secrets)), secrets);
        // A restamp attaches them a second time.
        for _ in 0..2 {
            let retained = RetainedSecrets::attach(secrets.clone(), &mut next, &shop(), FLEET);
            assert_eq!(next.desired, previous.desired);
            assert_eq!(retained.lost_secret(|_| false), None);
        }
    }

    #[test]
    fn only_a_missing_secret_that_the_app_requires_is_reported_as_lost() {
        let lost_reason = |references: Value, exists_on_member: bool| {
            let retained =
                RetainedSecrets::attach(None, &mut record(references, &[stub("a")]), &shop(), FLEET);
            retained.lost_secret(|_| exists_on_member).map(|cause| cause.reason)
        };
        assert_eq!(lost_reason(json!([{"name": "a"}]), false), Some(AgentReason::MissingSecret));
        assert_eq!(lost_reason(json!([{"name": "a"}]), true), None);
        assert_eq!(lost_reason(json!([{"name": "a", "optional": true}]), false), None);
        assert_eq!(lost_reason(json!([]), false), None);
    }

    #[test]
    fn a_secret_that_only_a_rollback_needs_is_retained_but_not_written() {
        let previous = record(json!(["a"]), &[secret("a", "1")]);
        let mut next = record(json!([]), &[stub("a")]);
        let secrets = secrets_to_retain(&next, &previous.child_set);
        let retained = RetainedSecrets::attach(secrets, &mut next, &shop(), FLEET);
        assert_eq!(retained.secrets, Some(ChildSet::new(vec![secret("a", "1")])));
        assert_eq!(next.desired.len(), 1);
    }

    #[test]
    fn values_that_would_overfill_the_record_are_left_out() {
        let large = "x".repeat(600 * 1024);
        let previous = record(json!([]), &[secret("large", &large), secret("small", "1")]);
        let next = record(json!([large]), &[stub("large"), stub("small")]);
        assert_eq!(
            secrets_to_retain(&next, &previous.child_set),
            Some(ChildSet::new(vec![secret("small", "1")]))
        );
    }
}
