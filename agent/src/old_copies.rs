//! Decides which old ConfigMap and Secret copies can go before a rollout has ended, and when to find that out.
//!
//! ReplicaSets are not watched. They are read only when there are old copies and something has changed, so a rollout
//! that is stuck costs no requests. Nothing here does I/O or reads a clock.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::{child::ChildId, references};

/// The least time between two checks that only a change of status asks for. A rollout that ends sooner needs none.
const GAP: Duration = Duration::from_secs(2);
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(20);

/// The children that can refer to a copy, with their resource versions.
pub type Users = Vec<(ChildId, Option<String>)>;

#[derive(Default)]
pub struct Schedule {
    copies: Vec<ChildId>,
    /// As they were at the last check that went through.
    checked: Option<Users>,
    not_before: Option<Instant>,
}

impl Schedule {
    /// How long until the next check, or `None` if the last one still holds.
    pub fn next_check(&mut self, copies: Vec<ChildId>, users: &Users, now: Instant) -> Option<Duration> {
        if copies.is_empty() {
            *self = Self::default();
            return None;
        }
        if copies.iter().any(|copy| !self.copies.contains(copy)) {
            // A further edit within one rollout is checked at once, since a quota may need the room for the next.
            (self.checked, self.not_before) = (None, self.copies.is_empty().then(|| now + GAP));
        }
        self.copies = copies;
        let wait = self.not_before.map_or(Duration::ZERO, |at| at.saturating_duration_since(now));
        (self.checked.as_ref() != Some(users)).then_some(wait)
    }

    pub fn checked(&mut self, users: Users, now: Instant) {
        (self.checked, self.not_before) = (Some(users), Some(now + GAP));
    }

    /// Gives the time until the next try.
    pub fn failed(&mut self, now: Instant) -> Duration {
        self.not_before = Some(now + PAUSE_AFTER_ERROR);
        PAUSE_AFTER_ERROR
    }
}

/// The names that these live objects still need. A ReplicaSet needs nothing once it has no pods and wants none.
pub fn names_in_use(objects: &[Value]) -> BTreeSet<&str> {
    let is_idle = |object: &Value| {
        let status = &object["status"];
        object["kind"] == "ReplicaSet"
            && object["spec"]["replicas"] == 0
            && status["replicas"].as_u64().unwrap_or(0) == 0
            && status["observedGeneration"].as_i64() >= object["metadata"]["generation"].as_i64()
    };
    objects.iter().filter(|object| !is_idle(object)).flat_map(references::all).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::child::Kind;

    #[test]
    fn a_copy_is_in_use_until_its_replica_set_is_known_to_be_empty() {
        let object = |kind: &str, copy: &str, wanted: u32, running: u32, observed: u32| {
            json!({
                "kind": kind, "metadata": {"generation": 2}, "spec": {"replicas": wanted, "template": {"uses": [copy]}},
                "status": {"replicas": running, "observedGeneration": observed},
            })
        };
        let objects = [
            object("Deployment", "current", 0, 0, 2),
            object("ReplicaSet", "no-pod-yet", 1, 0, 2),
            object("ReplicaSet", "pods-left", 0, 1, 2),
            object("ReplicaSet", "status-behind", 0, 0, 1),
            object("ReplicaSet", "idle", 0, 0, 2),
        ];
        assert_eq!(names_in_use(&objects), ["current", "no-pod-yet", "pods-left", "status-behind"].into());
    }

    #[test]
    fn a_check_is_due_only_after_a_change() {
        let id = |kind, name: &str| ChildId { kind, name: name.into() };
        let copies = |names: &[&str]| names.iter().map(|name| id(Kind::ConfigMap, name)).collect::<Vec<_>>();
        let users = |version: &str| vec![(id(Kind::Deployment, "shop"), Some(version.to_owned()))];
        let (mut schedule, now) = (Schedule::default(), Instant::now());
        assert_eq!(schedule.next_check(copies(&[]), &users("1"), now), None);
        assert_eq!(schedule.next_check(copies(&["a"]), &users("1"), now), Some(GAP));
        schedule.checked(users("1"), now);
        assert_eq!(schedule.next_check(copies(&["a"]), &users("1"), now + GAP * 100), None);
        assert_eq!(schedule.next_check(copies(&["a"]), &users("2"), now), Some(GAP));
        assert_eq!(schedule.next_check(copies(&["a", "b"]), &users("2"), now), Some(Duration::ZERO));
    }
}
