//! The planner's view of the FleetPolicies, and what those of one namespace add up to.

use std::sync::Arc;

use flotilla_crds::{FleetPolicySpec, Freeze, QuotaResource, blocks::StringMap};
use jiff::Timestamp;

#[derive(Debug, PartialEq, Eq)]
pub struct Policy {
    pub name: String,
    /// `None` if it cannot be read.
    pub spec: Option<FleetPolicySpec>,
    /// Why it cannot be read, or what is wrong with it. New revisions wait until that is mended.
    pub error: Option<String>,
}

impl Policy {
    /// Returns `None` if the answer depends on labels that are not known. A policy that cannot be read may apply anywhere.
    pub fn applies_to(&self, namespace: &str, labels: Option<&StringMap>) -> Option<bool> {
        self.spec.as_ref().map_or(Some(true), |spec| spec.applies_to(namespace, labels))
    }
}

/// The policies that apply to one namespace, sorted by name.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NamespacePolicies(Vec<Arc<Policy>>);

/// A freeze that is in force on a cluster.
pub(crate) struct ActiveFreeze<'a> {
    pub policy: &'a str,
    pub freeze: &'a Freeze,
    /// When the cluster is next free. That is after this freeze's end if another follows without a gap.
    pub until: Timestamp,
}

impl NamespacePolicies {
    /// `all` must be sorted by name. This leaves out a policy that selects by label if the labels are not known.
    pub fn new(all: &[Arc<Policy>], namespace: &str, labels: Option<&StringMap>) -> Self {
        Self(
            all.iter().filter(|policy| policy.applies_to(namespace, labels) == Some(true)).cloned().collect(),
        )
    }

    pub fn iter(&self) -> impl Iterator<Item = &Policy> {
        self.0.iter().map(|policy| &**policy)
    }

    /// Returns the name and the spec of each policy that can be read.
    pub fn specs(&self) -> impl Iterator<Item = (&str, &FleetPolicySpec)> {
        self.iter().filter_map(|policy| Some((policy.name.as_str(), policy.spec.as_ref()?)))
    }

    pub fn has_quota(&self) -> bool {
        self.specs().any(|(_, spec)| spec.quota.is_some())
    }

    /// Returns the lowest limit on a resource, with the name of the policy that sets it.
    pub fn limit(&self, resource: QuotaResource) -> Option<(u64, &str)> {
        self.specs().filter_map(|(name, spec)| Some((spec.quota.as_ref()?.limit(resource)?, name))).min()
    }

    /// Returns the freeze that is in force on a cluster with these labels, or of several the one that ends last.
    pub(crate) fn freeze_on(&self, labels: &StringMap, now: Timestamp) -> Option<ActiveFreeze<'_>> {
        let in_force_at = |time: Timestamp| {
            let all =
                self.specs().flat_map(|(name, spec)| spec.freezes.iter().map(move |freeze| (name, freeze)));
            all.filter(|(_, freeze)| (freeze.from.0..freeze.until.0).contains(&time))
                .filter(|(_, freeze)| {
                    freeze.selector.as_ref().is_none_or(|selector| selector.matches(labels))
                })
                .max_by_key(|(_, freeze)| freeze.until.0)
        };
        let (policy, freeze) = in_force_at(now)?;
        let mut until = freeze.until.0;
        while let Some((_, following)) = in_force_at(until) {
            until = following.until.0;
        }
        Some(ActiveFreeze { policy, freeze, until })
    }
}
