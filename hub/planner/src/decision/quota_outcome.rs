//! What a quota has done to the next decision.

use flotilla_crds::Usage;

use crate::{
    model::{Explanation, QuotaClaim},
    rollout::QuotaHold,
};

#[derive(Default)]
pub(crate) struct QuotaOutcome {
    /// Why the app has fewer clusters or replicas than its spec asks for.
    pub holds_size: Option<Explanation>,
    pub holds_revision: Option<QuotaHold>,
    pub claim: Option<QuotaClaim>,
    /// What the app will use once its rollout has finished. `None` if that is held back, or the spec is invalid.
    pub(super) reserved: Option<Usage>,
    /// The replicas of the clusters that the placement chose, or `None` if the spec is invalid.
    pub(super) max_replicas: Option<i32>,
}

impl QuotaOutcome {
    pub fn why_held(&self) -> Option<&Explanation> {
        self.holds_size.as_ref().or(self.holds_revision.as_ref().map(|hold| &hold.why))
    }
}
