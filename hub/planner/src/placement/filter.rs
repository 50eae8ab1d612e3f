//! Decides whether a cluster may run an app at all, like the filter phase of the Kubernetes scheduler.

use flotilla_crds::{Effect, Placement, Scheduling, Taint, WebAppSpec, blocks::StringMap, condition::Reason};
use flotilla_proto::{ClusterName, label};

use crate::model::{ConnectionState, Explanation, JoinState, MemberState, ReconcileInput, UnreachableCause};

/// Returns whether a spec's placement matches a cluster by name or label, whether or not the cluster has joined.
pub fn placement_matches(spec: &WebAppSpec, cluster: &ClusterName, labels: &StringMap) -> bool {
    match &spec.placement {
        None => labels.get(label::DEFAULT).is_some_and(|value| value == "true"),
        Some(placement) => names_cluster(placement, cluster, labels),
    }
}

pub(crate) fn names_cluster(placement: &Placement, cluster: &ClusterName, labels: &StringMap) -> bool {
    match placement {
        Placement { clusters: Some(names), .. } => names.contains(cluster),
        Placement { selector: Some(selector), .. } => selector.matches(labels),
        Placement { all, .. } => *all == Some(true),
    }
}

/// Why a cluster cannot gain the app.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Exclusion {
    NoSuchCluster,
    Unreadable,
    NotSelected,
    NotJoined,
    NamespaceNotAdmitted,
    /// The cluster admits namespaces by label, and the labels of the app's namespace are not known.
    NamespaceLabelsUnknown,
    ZeroWeight,
    Tainted(Taint),
    Draining,
    Cordoned,
    NotApproved,
}

impl Exclusion {
    /// Returns whether an existing copy may stay. Missing information is never a reason to remove one.
    pub fn may_keep_copy(&self) -> bool {
        match self {
            Self::Unreadable
            | Self::NamespaceLabelsUnknown
            | Self::Draining
            | Self::Cordoned
            | Self::NotApproved => true,
            Self::Tainted(taint) => taint.effect != Effect::NoExecute,
            Self::NoSuchCluster
            | Self::NotSelected
            | Self::NotJoined
            | Self::NamespaceNotAdmitted
            | Self::ZeroWeight => false,
        }
    }

    /// Returns whether an existing copy should move. A draining cluster keeps its copy only if there is nowhere to go.
    pub fn evicts(&self) -> bool {
        !self.may_keep_copy() || *self == Self::Draining
    }

    pub fn explain(&self) -> Explanation {
        let (reason, message) = match self {
            Self::NoSuchCluster => {
                (Reason::UnknownCluster, "no MemberCluster has this name; fix spec.placement, or invite it")
            }
            Self::Unreadable => (Reason::InvalidSpec, "the hub cannot read its MemberCluster"),
            Self::NotSelected => (Reason::NotSelected, "the placement does not match it"),
            Self::NotJoined => (Reason::NotJoined, "it is invited, but its agent has not enrolled"),
            Self::NamespaceNotAdmitted => {
                (Reason::NamespaceNotAdmitted, "its spec.namespaces does not admit this namespace")
            }
            Self::NamespaceLabelsUnknown => (
                Reason::NamespaceNotAdmitted,
                "it admits namespaces by label, and this one's labels are not known",
            ),
            Self::ZeroWeight => (Reason::NotSelected, "its weight is 0"),
            Self::Tainted(taint) => {
                return Explanation::new(
                    Reason::Tainted,
                    format!("the app does not tolerate its taint {taint}"),
                );
            }
            Self::Draining => (Reason::Draining, "it is draining"),
            Self::Cordoned => (Reason::Cordoned, "it is cordoned, and takes no new app"),
            Self::NotApproved => return UnreachableCause::Approval.explain(),
        };
        Explanation::new(reason, message)
    }
}

/// Returns why a cluster cannot gain the app. Of several reasons, one that removes an existing copy comes first.
pub(super) fn exclusion(
    input: &ReconcileInput,
    spec: &WebAppSpec,
    cluster: &ClusterName,
) -> Option<Exclusion> {
    let Some(member) = input.member(cluster) else { return Some(Exclusion::NoSuchCluster) };
    match member.join_state {
        JoinState::Unreadable => return Some(Exclusion::Unreadable),
        _ if !placement_matches(spec, cluster, &member.labels) => return Some(Exclusion::NotSelected),
        JoinState::Invited => return Some(Exclusion::NotJoined),
        JoinState::Joined { .. } => {}
    }
    let split = spec.placement.as_ref().and_then(|placement| placement.split.as_ref());
    let taint =
        worst_untolerated_taint(spec, member).filter(|taint| taint.effect >= Effect::NoSchedule).cloned();
    Some(match (input.is_admitted_by(member), taint, member.spec.scheduling) {
        (Some(false), ..) => Exclusion::NamespaceNotAdmitted,
        _ if split.is_some_and(|split| split.weight_of(cluster, &member.labels) == 0) => {
            Exclusion::ZeroWeight
        }
        (_, Some(taint), _) if taint.effect == Effect::NoExecute => Exclusion::Tainted(taint),
        (None, ..) => Exclusion::NamespaceLabelsUnknown,
        (.., Scheduling::Draining) => Exclusion::Draining,
        (.., Scheduling::Cordoned) => Exclusion::Cordoned,
        (_, Some(taint), _) => Exclusion::Tainted(taint),
        _ if member.connection == ConnectionState::Unreachable(UnreachableCause::Approval) => {
            Exclusion::NotApproved
        }
        _ => return None,
    })
}

pub(super) fn worst_untolerated_taint<'a>(spec: &WebAppSpec, member: &'a MemberState) -> Option<&'a Taint> {
    let tolerations = || spec.placement.iter().flat_map(|placement| placement.tolerations.iter().flatten());
    let is_tolerated = |taint: &Taint| tolerations().any(|toleration| toleration.tolerates(taint));
    member.spec.taints.iter().filter(|taint| !is_tolerated(taint)).max_by_key(|taint| taint.effect)
}
