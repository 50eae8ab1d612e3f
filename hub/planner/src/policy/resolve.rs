//! Resolves an app's own spec and its namespace's policies into the one spec that the rest of the planner reads.
//!
//! Only `placement` and `rollout` can change. A revision has neither, so no policy can restart a pod.

use std::sync::Arc;

use flotilla_crds::{
    Check, FieldOrigin, Placement, PolicyField, Rollout, WebAppSpec, blocks::StringMap, without_nulls,
};
use flotilla_proto::{ClusterName, Digest, label, truncate_message};
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{
    model::{NamespacePolicies, Policy},
    placement::{names_cluster, placement_matches},
    tasks::MAX_CHECKS,
    validation::sets_replica_counts,
};

/// A placement has exactly one of these, so they count as one field.
pub(super) const CLUSTER_FIELDS: [&str; 3] = ["all", "clusters", "selector"];

#[derive(Debug, Default)]
pub struct EffectiveSpec {
    /// `None` if no policy changes the app's own spec.
    spec: Option<Box<WebAppSpec>>,
    /// Where each changed field comes from.
    pub fields: Vec<PolicyField>,
    /// A hash of the placement, if a policy has a part in it.
    pub(crate) placement_hash: Option<Digest>,
    /// Why the policies cannot be applied in full. New revisions wait until that is mended.
    pub(crate) fault: Option<String>,
}

impl EffectiveSpec {
    pub fn new(own: &WebAppSpec, policies: &NamespacePolicies) -> Self {
        let describe = |policy: &Policy| {
            Some(format!("the FleetPolicy {} is invalid: {}", policy.name, policy.error.as_ref()?))
        };
        let mut effective = Self { fault: policies.iter().find_map(describe), ..Self::default() };
        if policies.specs().all(|(_, spec)| spec.defaults.is_none() && spec.enforce.is_none()) {
            return effective;
        }
        let (placement, rollout) =
            (effective.resolve_placement(own, policies), effective.resolve_rollout(own, policies));
        effective.fields.sort_by(|a, b| a.path.cmp(&b.path));
        if placement != own.placement {
            effective.placement_hash = Some(Digest::of(without_nulls(json!(placement)).to_string()));
        }
        if (&placement, &rollout) != (&own.placement, &own.rollout) {
            effective.spec = Some(Box::new(WebAppSpec { placement, rollout, ..own.clone() }));
        }
        effective
    }

    /// `own` must be the spec that this was made from.
    pub fn spec<'a>(&'a self, own: &'a WebAppSpec) -> &'a WebAppSpec {
        self.spec.as_deref().unwrap_or(own)
    }

    pub(crate) fn is_enforced(&self, path: &str) -> bool {
        self.fields.iter().any(|field| field.path == path && field.origin == FieldOrigin::Enforced)
    }

    /// A default that would make the placement invalid is left out, as the app has made another choice.
    fn resolve_placement(&mut self, own: &WebAppSpec, policies: &NamespacePolicies) -> Option<Placement> {
        let defaults = policies.specs().flat_map(|(policy, spec)| {
            let placement = spec.defaults.as_ref().and_then(|defaults| defaults.placement.as_ref());
            fields_of(&placement).into_iter().map(move |(name, value)| (policy, name, value))
        });
        // The fields that need another go last. The sort is stable, so the first policy by name still wins.
        let mut defaults: Vec<_> = defaults.collect();
        defaults.sort_by_key(|(_, name, _)| matches!(name.as_str(), "failover" | "prefer" | "spreadBy"));

        let mut fields = fields_of(&own.placement);
        let has_any =
            |fields: &Map<_, _>, names: &[&str]| names.iter().any(|&name| fields.contains_key(name));
        for (policy, name, value) in defaults {
            let fits = match name.as_str() {
                name if CLUSTER_FIELDS.contains(&name) => !has_any(&fields, &CLUSTER_FIELDS),
                "split" => !sets_replica_counts(own),
                "failover" | "prefer" => has_any(&fields, &["count", "split"]),
                "spreadBy" => has_any(&fields, &["count"]),
                _ => true,
            };
            if fits && !fields.contains_key(&name) {
                self.record(format!("placement.{name}"), policy, FieldOrigin::Default, &value);
                fields.insert(name, value);
            }
        }
        if fields.is_empty() {
            return own.placement.clone();
        }
        if !has_any(&fields, &CLUSTER_FIELDS) {
            fields.insert("selector".into(), json!({"matchLabels": {label::DEFAULT: "true"}}));
        }
        serde_json::from_value(fields.into()).ok()
    }

    fn resolve_rollout(&mut self, own: &WebAppSpec, policies: &NamespacePolicies) -> Option<Rollout> {
        let enforced: Vec<_> = policies
            .specs()
            .filter_map(|(name, spec)| Some((name, spec.enforce.as_ref()?.rollout.as_ref()?)))
            .collect();
        let defaults = policies
            .specs()
            .filter_map(|(name, spec)| Some((name, spec.defaults.as_ref()?.rollout.as_ref()?)));

        // An app that bore any number of failed clusters would pass an enforced check by one good cluster.
        let checker = enforced
            .iter()
            .find(|(_, rollout)| rollout.checks.as_ref().is_some_and(|checks| !checks.is_empty()));
        let mut own_rollout = own.rollout.clone();
        let has_lost_limit = own_rollout
            .as_mut()
            .is_some_and(|rollout| rollout.max_failures.take_if(|_| checker.is_some()).is_some());

        // The layers are in order of precedence.
        let layers =
            (enforced.iter().map(|&(policy, rollout)| (Some((policy, FieldOrigin::Enforced)), rollout)))
                .chain(own_rollout.iter().map(|rollout| (None, rollout)))
                .chain(defaults.map(|(policy, rollout)| (Some((policy, FieldOrigin::Default)), rollout)));
        let (mut fields, mut checks, mut has_own_checks) = (Map::new(), Vec::<Check>::new(), false);
        for (source, rollout) in layers {
            for (name, value) in fields_of(&Rollout { checks: None, ..rollout.clone() }) {
                if !fields.contains_key(&name) {
                    source.inspect(|&(policy, origin)| {
                        self.record(format!("rollout.{name}"), policy, origin, &value)
                    });
                    fields.insert(name, value);
                }
            }
            // Every enforced list adds up. Of the others, only the first counts.
            let is_enforced = matches!(source, Some((_, FieldOrigin::Enforced)));
            let Some(list) = rollout.checks.as_ref().filter(|_| !has_own_checks) else { continue };
            has_own_checks = !is_enforced;
            for check in list {
                if checks.iter().all(|other| other.name != check.name) {
                    let (path, value) =
                        (format!("rollout.checks[{}]", check.name), without_nulls(json!(check)));
                    source.inspect(|&(policy, origin)| self.record(path, policy, origin, &value));
                    checks.push(check.clone());
                }
            }
        }
        if let Some((policy, _)) = checker.filter(|_| has_lost_limit && !fields.contains_key("maxFailures")) {
            self.record("rollout.maxFailures".into(), policy, FieldOrigin::Enforced, &json!(0));
        }
        if checks.len() > MAX_CHECKS {
            let count = checks.len();
            self.fault.get_or_insert(format!(
                "with those of its policies the app has {count} checks, over the limit of {MAX_CHECKS}; take some out"
            ));
            checks.truncate(MAX_CHECKS);
        }
        if self.fields.iter().all(|field| !field.path.starts_with("rollout.")) {
            return own.rollout.clone();
        }
        let rollout = serde_json::from_value(fields.into()).ok()?;
        Some(Rollout { checks: Some(checks).filter(|checks| !checks.is_empty()), ..rollout })
    }

    fn record(&mut self, path: String, policy: &str, origin: FieldOrigin, value: &Value) {
        let value = truncate_message(&value.to_string());
        self.fields.push(PolicyField { path, policy: policy.into(), origin, value });
    }
}

/// Returns the fields that are given, under the names that users write.
pub(super) fn fields_of(block: &impl Serialize) -> Map<String, Value> {
    match without_nulls(json!(block)) {
        Value::Object(fields) => fields,
        _ => Map::new(),
    }
}

/// Returns whether an app's effective placement may match a cluster. It is quick, since it ignores namespaces.
pub fn may_place_on(
    own: &WebAppSpec,
    policies: &[Arc<Policy>],
    cluster: &ClusterName,
    labels: &StringMap,
) -> bool {
    let mut defaults =
        policies.iter().filter_map(|policy| policy.spec.as_ref()?.defaults.as_ref()?.placement.as_ref());
    placement_matches(own, cluster, labels)
        || (own.placement.is_none() && defaults.any(|placement| names_cluster(placement, cluster, labels)))
}
