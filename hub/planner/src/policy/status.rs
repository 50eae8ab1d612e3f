//! Builds a FleetPolicy's status: whether it is in effect, what it overlaps with, and how much of its quota is used.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use flotilla_crds::{
    FleetPolicy, FleetPolicySpec, FleetPolicyStatus, QuotaResource, QuotaRow, Stored, Usage,
    blocks::StringMap,
    condition::{self, ConditionBuilder, Reason, Type},
};
use flotilla_proto::truncate_message;
use jiff::Timestamp;

use super::resolve::{CLUSTER_FIELDS, fields_of};
use crate::{
    format::{plural, short_list},
    model::Policy,
};

const MAX_QUOTA_ROWS: usize = 500;

/// One namespace of the hub's cluster, and what its WebApps add up to.
#[derive(Clone, Debug, Default)]
pub struct NamespaceSummary {
    pub labels: Option<Arc<StringMap>>,
    pub apps: usize,
    pub usage: Usage,
}

/// All that the policies' statuses depend on.
pub struct PolicyStatusInput {
    /// Sorted by name.
    pub policies: Arc<Vec<Arc<Policy>>>,
    pub namespaces: BTreeMap<String, NamespaceSummary>,
    /// Why the last message to a target failed, by the name of its Secret.
    pub failing_targets: BTreeMap<String, String>,
    pub now: Timestamp,
}

type Covered<'a> = [(&'a String, &'a NamespaceSummary)];

impl PolicyStatusInput {
    /// `policy` must have been read from `stored`.
    pub fn status_of(&self, policy: &Policy, stored: &Stored<FleetPolicy>) -> FleetPolicyStatus {
        let covered: Vec<_> = self.namespaces.iter().filter(|&namespace| covers(policy, namespace)).collect();
        let apps: usize = covered.iter().map(|(_, namespace)| namespace.apps).sum();
        let unreadable = FleetPolicySpec::default();
        let spec = policy.spec.as_ref().unwrap_or(&unreadable);
        let (quota, over_quota) = quota_rows(spec, &covered);
        let failures = spec.notify.iter().filter_map(|target| {
            let (secret, why) = self.failing_targets.get_key_value(&target.secret_name)?;
            Some(format!("the last message for the Secret {secret} was not sent: {why}"))
        });

        let ready = match &policy.error {
            None => {
                (Type::Ready, true, Reason::InEffect, vec![format!("it applies to {}", plural(apps, "app"))])
            }
            Some(error) => {
                let message = format!("new revisions of its apps wait until this is mended: {error}");
                (Type::Ready, false, Reason::InvalidPolicy, vec![message])
            }
        };
        let conditions = [
            ready,
            (Type::Overlapping, true, Reason::SameField, self.overlaps(policy, &covered)),
            (Type::OverQuota, true, Reason::OverQuota, over_quota),
            (Type::Notifying, false, Reason::NotificationFailed, failures.collect()),
        ];
        let builder = ConditionBuilder {
            before: stored.status.as_ref().map_or(&[], |status| &status.conditions),
            generation: stored.metadata.generation,
            now: self.now,
        };
        let conditions = conditions.into_iter().filter(|(.., findings)| !findings.is_empty()).map(
            |(kind, value, reason, findings)| {
                builder.build(kind, value, reason, &truncate_message(&findings.join("; ")))
            },
        );
        let in_force =
            spec.freezes.iter().filter(|freeze| (freeze.from.0..freeze.until.0).contains(&self.now));
        FleetPolicyStatus {
            observed_generation: stored.metadata.generation,
            conditions: conditions.collect(),
            apps: apps.try_into().unwrap_or(i64::MAX),
            frozen_until: in_force.map(|freeze| freeze.until.0).max().map(condition::time),
            quota,
        }
    }

    /// Returns when a freeze next starts or ends.
    pub fn next_change(&self) -> Option<Timestamp> {
        let freezes = self.policies.iter().flat_map(|policy| &policy.spec).flat_map(|spec| &spec.freezes);
        freezes.flat_map(|freeze| [freeze.from.0, freeze.until.0]).filter(|&time| time > self.now).min()
    }

    /// Describes each other policy that gives one of the same fields to one of the same namespaces.
    fn overlaps(&self, policy: &Policy, covered: &Covered) -> Vec<String> {
        let own_fields = given_fields(policy);
        let describe = |other: &Arc<Policy>| {
            let shared = Some(&own_fields & &given_fields(other)).filter(|shared| !shared.is_empty())?;
            let (namespace, _) = covered.iter().find(|&&namespace| covers(other, namespace))?;
            Some(format!(
                "the FleetPolicy {} also gives {} to the namespace {namespace}, and {} wins",
                other.name,
                short_list(shared),
                (&policy.name).min(&other.name)
            ))
        };
        let others = self.policies.iter().filter(|other| !own_fields.is_empty() && other.name != policy.name);
        others.filter_map(describe).collect()
    }
}

fn covers(policy: &Policy, (name, namespace): (&String, &NamespaceSummary)) -> bool {
    policy.applies_to(name, namespace.labels.as_deref()) == Some(true)
}

/// Returns the paths of the fields that only one policy can give to an app.
fn given_fields(policy: &Policy) -> BTreeSet<String> {
    let mut paths = BTreeSet::new();
    let Some(spec) = &policy.spec else { return paths };
    if let Some(defaults) = &spec.defaults {
        for (name, _) in fields_of(&defaults.placement) {
            let name = if CLUSTER_FIELDS.contains(&name.as_str()) { CLUSTER_FIELDS.join("/") } else { name };
            paths.insert(format!("defaults.placement.{name}"));
        }
        // Default checks are one field, since an app takes only the first policy's list.
        paths.extend(fields_of(&defaults.rollout).keys().map(|name| format!("defaults.rollout.{name}")));
    }
    if let Some(rollout) = spec.enforce.as_ref().and_then(|enforced| enforced.rollout.as_ref()) {
        let checks = rollout.checks.iter().flatten().map(|check| format!("checks[{}]", check.name));
        let fields = fields_of(rollout).into_iter().map(|(name, _)| name).filter(|name| name != "checks");
        paths.extend(fields.chain(checks).map(|name| format!("enforce.rollout.{name}")));
    }
    paths
}

/// Returns the rows of the namespaces that have apps, and a description of each limit that one of them is past.
fn quota_rows(spec: &FleetPolicySpec, covered: &Covered) -> (Vec<QuotaRow>, Vec<String>) {
    let Some(quota) = &spec.quota else { return Default::default() };
    let limits: Vec<_> = QuotaResource::ALL
        .into_iter()
        .filter_map(|resource| Some((resource, quota.limit(resource)?)))
        .collect();
    let fullness = |usage: Usage| {
        // Using none of a limit of 0 gives NaN, which `max` ignores.
        limits.iter().map(|&(resource, limit)| usage.of(resource) as f64 / limit as f64).fold(0.0, f64::max)
    };
    let mut used: Vec<_> = covered.iter().filter(|(_, namespace)| namespace.apps > 0).collect();
    used.sort_by(|(_, a), (_, b)| fullness(b.usage).total_cmp(&fullness(a.usage)));
    used.truncate(MAX_QUOTA_ROWS);

    let mut excesses = Vec::new();
    for (name, NamespaceSummary { usage, .. }) in &used {
        for &(resource, limit) in limits.iter().filter(|&&(resource, limit)| usage.of(resource) > limit) {
            let [amount, limit] = [usage.of(resource), limit].map(|amount| resource.format(amount));
            excesses
                .push(format!("the namespace {name} has {resource} at {amount}, over the quota of {limit}"));
        }
    }
    (used.iter().map(|(name, namespace)| QuotaRow::new(name, namespace.usage)).collect(), excesses)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::read_policy;

    /// Names the policies p0, p1 and so on. The namespaces a and b have 1 and 3 apps of 2 replicas, and c has none.
    fn input(specs: &[Value]) -> (PolicyStatusInput, Vec<Stored<FleetPolicy>>) {
        let stored = specs.iter().enumerate().map(|(index, spec)| {
            serde_json::from_value(json!({"metadata": {"name": format!("p{index}")}, "spec": spec})).unwrap()
        });
        let stored: Vec<_> = stored.collect();
        let namespaces = [("a", 1), ("b", 3), ("c", 0)].map(|(name, apps)| {
            let usage = Usage { apps, replicas: 2 * apps, ..Usage::default() };
            (name.into(), NamespaceSummary { labels: None, apps: apps as usize, usage })
        });
        let input = PolicyStatusInput {
            policies: Arc::new(stored.iter().map(read_policy).map(Arc::new).collect()),
            namespaces: namespaces.into(),
            failing_targets: [("chat".into(), "it answered 404".into())].into(),
            now: "2027-01-05T00:00:00Z".parse().unwrap(),
        };
        (input, stored)
    }

    fn messages(specs: &[Value], kind: Type) -> Vec<String> {
        let (input, stored) = input(specs);
        let statuses =
            input.policies.iter().zip(&stored).map(|(policy, stored)| input.status_of(policy, stored));
        let message =
            |status: FleetPolicyStatus| Some(condition::find(&status.conditions, kind)?.message.clone());
        statuses.map(|status| message(status).unwrap_or_default()).collect()
    }

    #[test]
    fn both_policies_name_a_field_that_they_give_to_the_same_namespace() {
        let checks = |name| json!({"rollout": {"checks": [{"name": name, "query": "up", "max": 1}]}});
        let specs = [
            json!({"namespaces": {"names": ["a", "c"]}, "defaults": {"placement": {"all": true}}}),
            json!({"namespaces": {"names": ["c"]}, "defaults": {"placement": {"clusters": ["x"]}}}),
            json!({"namespaces": {"names": ["b"]}, "defaults": {"placement": {"all": true}}, "enforce": checks("up")}),
            json!({"enforce": checks("up")}),
            json!({"enforce": checks("other"), "defaults": checks("up")}),
        ];
        let clusters = "also gives defaults.placement.all/clusters/selector to the namespace c, and p0 wins";
        let check = "also gives enforce.rollout.checks[up] to the namespace b, and p2 wins";
        let expected = [("p1", clusters), ("p0", clusters), ("p3", check), ("p2", check)]
            .map(|(other, rest)| format!("the FleetPolicy {other} {rest}"));
        assert_eq!(messages(&specs, Type::Overlapping), [&expected[..], &[String::new()]].concat());
    }

    #[test]
    fn faults_are_named_in_conditions() {
        let notify = |secret| json!([{"secretName": secret, "format": "Slack"}]);
        let specs = [
            json!({"quota": {"apps": 3, "replicas": 5, "cpu": 0}, "notify": notify("chat")}),
            json!({"quota": {"cpu": -1}, "notify": notify("other")}),
        ];
        assert_eq!(
            messages(&specs, Type::OverQuota),
            ["the namespace b has replicas at 6, over the quota of 5", ""]
        );
        assert_eq!(
            messages(&specs, Type::Notifying),
            ["the last message for the Secret chat was not sent: it answered 404", ""]
        );
        let ready = messages(&specs, Type::Ready);
        assert!(ready[0] == "it applies to 4 apps" && ready[1].contains("spec.quota.cpu"), "{ready:?}");
    }

    #[test]
    fn the_status_lists_the_fullest_namespace_first_and_changes_only_when_a_freeze_starts_or_ends() {
        let day = |day: u8| format!("2027-01-{day:02}T00:00:00Z").parse::<Timestamp>().unwrap();
        let freezes = [(1, 7), (8, 9)]
            .map(|(from, until)| json!({"name": "a", "from": day(from), "until": day(until)}));
        let (mut input, mut stored) = input(&[json!({"freezes": freezes, "quota": {"apps": 9}})]);
        let first = input.status_of(&input.policies[0], &stored[0]);
        assert_eq!(
            first.quota.iter().map(|row| (&*row.namespace, row.apps)).collect::<Vec<_>>(),
            [("b", 3), ("a", 1)]
        );
        stored[0].status = Ok(first.clone());
        for (today, until, next) in
            [(6, Some(7), Some(7)), (7, None, Some(8)), (8, Some(9), Some(9)), (9, None, None)]
        {
            input.now = day(today);
            let expected =
                FleetPolicyStatus { frozen_until: until.map(day).map(condition::time), ..first.clone() };
            assert_eq!(input.status_of(&input.policies[0], &stored[0]), expected);
            assert_eq!(input.next_change(), next.map(day));
        }
    }
}
