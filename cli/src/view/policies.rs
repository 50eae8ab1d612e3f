//! What FleetPolicies do to an app: the fields that they give it, their freezes and their quota.

use std::collections::BTreeSet;

use flotilla_crds::{FieldOrigin, Freeze, PolicyField, QuotaResource, Usage};
use flotilla_planner::{FleetState, NamespacePolicies, format::short_list, preview::Preview};
use flotilla_proto::ClusterName;
use jiff::Timestamp;
use serde::Serialize;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PolicyEffects {
    /// The fields of the effective spec that come from a policy.
    pub from_policies: Vec<PolicyField>,
    /// The freezes that cover some of the app's clusters, and have not ended.
    pub freezes: Vec<FreezeView>,
    pub quota: Vec<QuotaUse>,
    /// Why the quota holds back the app's growth.
    pub over_quota: Option<String>,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FreezeView {
    policy: String,
    name: String,
    from: Timestamp,
    until: Timestamp,
    reason: Option<String>,
    in_force: bool,
    clusters: BTreeSet<ClusterName>,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QuotaUse {
    pub resource: String,
    pub policy: String,
    pub limit: String,
    /// What this app counts for.
    app: String,
    /// What all the apps of its namespace count for.
    namespace: String,
    pub is_exceeded: bool,
}

impl PolicyEffects {
    pub fn new(
        policies: &NamespacePolicies,
        preview: &Preview,
        members: &FleetState,
        usage_of_others: Usage,
        now: Timestamp,
    ) -> Self {
        let freezes = policies
            .specs()
            .flat_map(|(policy, spec)| spec.freezes.iter().map(move |freeze| (policy, freeze)));
        let view_of = |(policy, freeze): (&str, &Freeze)| {
            let is_covered = |cluster: &&ClusterName| {
                let labels = members.get(*cluster).map(|member| &member.labels);
                freeze
                    .selector
                    .as_ref()
                    .is_none_or(|selector| labels.is_some_and(|labels| selector.matches(labels)))
            };
            let clusters: BTreeSet<_> = preview.clusters.keys().filter(is_covered).cloned().collect();
            (now < freeze.until.0 && !clusters.is_empty()).then(|| FreezeView {
                policy: policy.into(),
                name: freeze.name.clone(),
                from: freeze.from.0,
                until: freeze.until.0,
                reason: freeze.reason.clone(),
                in_force: freeze.from.0 <= now,
                clusters,
            })
        };
        let use_of = |resource: QuotaResource| {
            let ((limit, policy), usage) = policies.limit(resource).zip(preview.usage)?;
            let total = (usage + usage_of_others).of(resource);
            Some(QuotaUse {
                resource: resource.to_string(),
                policy: policy.into(),
                limit: resource.format(limit),
                app: resource.format(usage.of(resource)),
                namespace: resource.format(total),
                is_exceeded: total > limit,
            })
        };
        Self {
            from_policies: preview.from_policies.clone(),
            freezes: freezes.filter_map(view_of).collect(),
            quota: QuotaResource::ALL.into_iter().filter_map(use_of).collect(),
            over_quota: preview.over_quota.clone(),
        }
    }

    /// Returns a label and a text for each freeze and each limit.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let freezes = self
            .freezes
            .iter()
            .map(|freeze| ("Freeze", format!("{}, on {}", freeze.describe(), short_list(&freeze.clusters))));
        let quota = self.quota.iter().map(|QuotaUse { resource, policy, limit, app, namespace, .. }| {
            let text = format!(
                "{resource}: {app} for this app, and {namespace} of {limit} for its namespace (FleetPolicy {policy})"
            );
            ("Quota", text)
        });
        freezes.chain(quota).collect()
    }
}

impl FreezeView {
    pub fn describe(&self) -> String {
        let Self { policy, name, from, until, .. } = self;
        let start = if self.in_force { String::new() } else { format!("from {from:.0} ") };
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        format!(
            "the freeze {name} of the FleetPolicy {policy}{reason} holds new revisions {start}until {until:.0}"
        )
    }
}

pub fn describe_origin(field: &PolicyField) -> String {
    match field.origin {
        FieldOrigin::Default => format!("default of {}", field.policy),
        FieldOrigin::Enforced => format!("enforced by {}", field.policy),
    }
}

pub fn describe_field(field: &PolicyField) -> String {
    format!("{} ({}): {}", field.path, describe_origin(field), field.value)
}
