//! Finds the clusters that cannot take a revision, before anything is sent to them.

use std::collections::BTreeMap;

use flotilla_proto::{ClusterName, capability};

use crate::{
    format::short_list,
    model::MemberState,
    render::{Rendered, explain_missing_capability},
};

#[derive(Default)]
pub(super) struct CapabilityCheck {
    /// The cause and the fix for each cluster that keeps what it runs.
    pub unable: BTreeMap<ClusterName, String>,
    /// For each kind, the clusters that need it and whose members have said which kinds they allow.
    kinds: BTreeMap<String, KindVerdicts>,
}

#[derive(Default)]
struct KindVerdicts {
    is_allowed_somewhere: bool,
    refused_by: Vec<ClusterName>,
}

impl CapabilityCheck {
    pub fn add(&mut self, cluster: &ClusterName, member: &MemberState, rendered: &Rendered) {
        // Nothing is known of an agent that has never connected.
        if member.capabilities.is_empty() {
            return;
        }
        if let Some(missing) = rendered.missing_capability(member) {
            self.unable.insert(cluster.clone(), explain_missing_capability(missing).message);
        }
        // An older agent lists no kinds, and its member may well allow them once it is upgraded.
        if !member.capabilities.contains(capability::WHOLE_APPS) {
            return;
        }
        for needed in &rendered.capabilities {
            let Some(kind) = needed.strip_prefix(capability::ALLOWED_KIND_PREFIX) else { continue };
            let verdicts = self.kinds.entry(kind.to_owned()).or_default();
            if member.capabilities.contains(needed) {
                verdicts.is_allowed_somewhere = true;
            } else {
                verdicts.refused_by.push(cluster.clone());
            }
        }
    }

    /// Returns an error if the app has a kind that none of its clusters allows.
    pub fn refuse_forbidden_kinds(&self) -> Result<(), String> {
        let mut forbidden = self.kinds.iter().filter(|(_, verdicts)| !verdicts.is_allowed_somewhere);
        forbidden.next().map_or(Ok(()), |(kind, verdicts)| {
            Err(format!(
                "none of the app's clusters ({}) allows the kind {kind}; add {kind} to allowKinds in each member's agent \
                 chart, or take it out of the app",
                short_list(&verdicts.refused_by)
            ))
        })
    }

    /// Returns one warning for each distinct cause.
    pub fn warnings(&self) -> Vec<String> {
        let mut by_cause = BTreeMap::<_, Vec<_>>::new();
        for (cluster, cause) in &self.unable {
            by_cause.entry(cause).or_default().push(cluster);
        }
        let warning =
            |(cause, clusters)| format!("{} cannot take this revision: {cause}", short_list(clusters));
        by_cause.into_iter().map(warning).collect()
    }
}
