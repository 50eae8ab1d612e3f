//! Checks staged Secrets: a cluster is sent only the value that its revision pins, and the hub keeps each value for as
//! long as its stored decision needs it.

use std::collections::BTreeMap;

use flotilla_crds::{Decision, Stored, WebApp, WebAppStatus};
use flotilla_proto::{Action, AppId, ClusterName, Instruction};
use k8s_openapi::api::core::v1::Secret;
use serde::Deserialize;
use serde_json::Value;

use super::{
    checker::{CommittedValues, InvariantChecker},
    status_change::{StatusChange, shares_in},
};
use crate::simulation::{
    api_server::HubApiServer,
    constants::SECRET,
    secrets::{hash_of, stages_secrets, value_in},
};

impl CommittedValues {
    /// A hook's id ends with the start of its revision's hash. Its Job's name may have a number from before a restore.
    fn revision_of_hook(&self, id: &str) -> i64 {
        let hash = id.rsplit('-').next().unwrap_or_default();
        let revision = self.revisions.iter().find(|used| used.hash.to_string().starts_with(hash));
        revision.expect("a hook belongs to a revision in the decision").number
    }
}

/// Returns the name of the app that a kept Secret belongs to. It reads the stored form without the planner's code.
pub fn owner_of_kept(kept: &Secret) -> String {
    #[derive(Deserialize)]
    struct Header {
        app: AppId,
    }
    let mut annotations = kept.metadata.annotations.iter().flat_map(BTreeMap::values);
    let header = annotations.find_map(|json| serde_json::from_str::<Header>(json).ok());
    header.expect("a kept Secret names its app").app.name.to_string()
}

fn has_pin(value: &str, pin: &str) -> bool {
    hash_of(value).to_string().starts_with(pin)
}

/// Returns the stable revision, the spec's, and those that clusters are assigned.
fn live_revisions(status: &WebAppStatus) -> impl Iterator<Item = i64> {
    let assigned = status.assignments.iter().map(|group| group.revision);
    assigned.chain(status.revision).chain(status.stable_revision)
}

impl InvariantChecker {
    /// Only a revision that was made without `stageSecrets` has its pin in the decision alone.
    fn pins_in(&self, decision: &Decision) -> BTreeMap<i64, String> {
        let pin_of = |hash| {
            let added = || decision.pins.iter().find(|pins| pins.revision == hash)?.added.get(SECRET);
            self.pins_by_revision_hash.get(&hash).or_else(added).cloned()
        };
        decision.revisions.iter().filter_map(|used| Some((used.number, pin_of(used.hash)?))).collect()
    }

    /// Records what the commit lets the hub send, and checks that it gives no revision another value.
    pub(super) fn record_pins(&mut self, change: StatusChange, decision: &Decision) {
        let StatusChange { app, spec, previous, next, .. } = change;
        let (pins, is_staged) = (self.pins_in(decision), stages_secrets(spec));
        let previous_pins = previous.decision.as_ref().map(|decision| self.pins_in(decision));
        for (number, pin) in previous_pins.unwrap_or_default() {
            let is_same = |next_pin: &String| next_pin.starts_with(&pin) || pin.starts_with(next_pin);
            let must_keep_pin = is_staged && live_revisions(next).any(|live| live == number);
            assert!(
                !must_keep_pin || pins.get(&number).is_some_and(is_same),
                "revision {number} of {app} loses its pin {pin}"
            );
        }
        let assigned = shares_in(next).into_iter().map(|(cluster, share)| (cluster.clone(), share.revision));
        // Exception: what was sent under a stamp answers to the spec of that time. A later spec may have added `stageSecrets`.
        let earlier = self.timeline.committed_values.get(&decision.stamp);
        let values = CommittedValues {
            is_staged: is_staged && earlier.is_none_or(|values| values.is_staged),
            pins,
            assigned_revisions: assigned.collect(),
            revisions: decision.revisions.clone(),
        };
        self.timeline.committed_values.insert(decision.stamp, values);
    }

    /// Checks each Secret in an instruction. With `stages`, this shows that no cluster gets a value before its stage.
    pub(super) fn check_values_sent(&self, cluster: &ClusterName, instruction: &Instruction) {
        let Instruction { app, stamp, action, tasks, .. } = instruction;
        let check = |objects: Vec<Value>, revision_in: &dyn Fn(&CommittedValues) -> i64| {
            let secrets = objects.into_iter().filter(|object| object["kind"] == "Secret");
            let read = |object| value_in(&serde_json::from_value(object).expect("a Secret is valid"));
            for value in secrets.filter_map(read) {
                let committed = &self.timeline.committed_values[stamp];
                let revision = revision_in(committed);
                // Exception: without `stageSecrets`, a revision that has no pin gets each value at once.
                let is_allowed =
                    committed.pins.get(&revision).map_or(!committed.is_staged, |pin| has_pin(&value, pin));
                assert!(
                    is_allowed,
                    "{cluster} is sent {value}, which revision {revision} of {app} does not pin"
                );
            }
        };
        if let Action::Run(children) = action {
            let children = children.decode().expect("a child set can be read");
            check(children, &|committed| committed.assigned_revisions[cluster]);
        }
        if let Some(tasks) = tasks {
            let tasks = tasks.decode().expect("tasks can be read");
            let first_hook = || tasks.before.first().expect("objects are prepared only for a hook");
            check(tasks.prepare.clone(), &|committed| committed.revision_of_hook(&first_hook().id));
        }
    }

    /// Checks the deletion of a kept Secret by a hub, whose reconciles have just read or written `confirmed_apps`.
    pub fn on_kept_secret_deleted(
        &self,
        kept: &Secret,
        hub_id: u64,
        confirmed_apps: &BTreeMap<String, Option<Stored<WebApp>>>,
        api_server: &HubApiServer,
    ) {
        let (name, value) = (owner_of_kept(kept), value_in(kept).expect("a kept Secret has a value"));
        let is_needed = api_server.apps.objects.get(&name).is_some_and(|app| self.needs_value(app, &value));
        // Exception: a deposed hub cannot know what the leader has decided since.
        let is_deposed = hub_id != api_server.lease_holder;
        // Exception: no write spans two objects, so a deposed hub may pin the value just after the leader has looked.
        let was_unneeded = confirmed_apps
            .get(&name)
            .is_some_and(|app| !app.as_ref().is_some_and(|app| self.needs_value(app, &value)));
        assert!(!is_needed || is_deposed || was_unneeded, "the hub deletes {value}, which {name} needs");
    }

    fn needs_value(&self, app: &Stored<WebApp>, value: &str) -> bool {
        // Exception: nothing is rendered any more for an app that is being deleted.
        let (Ok(status), None) = (&app.status, &app.metadata.deletion_timestamp) else { return false };
        let pins = status.decision.as_ref().map(|decision| self.pins_in(decision)).unwrap_or_default();
        live_revisions(status).any(|revision| pins.get(&revision).is_some_and(|pin| has_pin(value, pin)))
    }
}
