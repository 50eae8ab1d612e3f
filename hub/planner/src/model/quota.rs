//! How much a quota leaves for one app, and what the app's plan claims of that.

use flotilla_crds::{QuotaResource, Usage};

use super::policy::NamespacePolicies;

/// What one plan counts for against its namespace's quota.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QuotaClaim {
    pub usage: Usage,
    /// Whether the app wants more, and so needs another reconcile when the other apps use less.
    pub is_held: bool,
    /// Whether nothing new is let through, so that any growth comes from a move or a rollback.
    pub(crate) is_exempt: bool,
    /// What the app had been given before. Keeping that much needs no room.
    pub(crate) admitted: Usage,
    pub(crate) policies: NamespacePolicies,
}

impl QuotaClaim {
    /// Returns whether the plan may be carried out, now that the other apps use this much. Several apps are planned at
    /// once, so the room that a plan saw may have gone to another.
    pub fn fits_beside(&self, others: Option<Usage>) -> bool {
        self.is_exempt || exceeded(&self.policies, others, self.admitted, self.usage).is_empty()
    }
}

/// Returns the resources of which an app would grow past the limit. While the usage of the other apps is not known, that
/// is each limited resource of which it grows at all.
pub(crate) fn exceeded(
    policies: &NamespacePolicies,
    others: Option<Usage>,
    admitted: Usage,
    requested: Usage,
) -> Vec<QuotaResource> {
    let is_exceeded = |&resource: &QuotaResource| {
        let is_over = |(limit, _)| others.is_none_or(|others| (others + requested).of(resource) > limit);
        requested.of(resource) > admitted.of(resource) && policies.limit(resource).is_some_and(is_over)
    };
    QuotaResource::ALL.into_iter().filter(is_exceeded).collect()
}
