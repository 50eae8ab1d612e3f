//! Whether a cluster may run an app at all, whatever the other clusters do.

use flotilla_crds::{Effect, Placement, Scheduling, Taint, WebAppSpec, blocks::StringMap, condition::Reason};
use flotilla_proto::{ClusterName, label};

use crate::{Input, Link, Loss, Member, Standing};

/// Whether a spec's placement matches a cluster, joined or not.
pub fn asks_for(spec: &WebAppSpec, cluster: &ClusterName, labels: &StringMap) -> bool {
    match &spec.placement {
        None => labels.get(label::DEFAULT).is_some_and(|value| value == "true"),
        Some(Placement { clusters: Some(names), .. }) => names.contains(cluster),
        Some(Placement { selector: Some(selector), .. }) => selector.matches(labels),
        Some(Placement { all, .. }) => *all == Some(true),
    }
}

/// Why a cluster cannot gain the app.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Obstacle {
    NoSuchCluster,
    Unreadable,
    NotAsked,
    NotJoined,
    NotAdmitted,
    /// The cluster admits namespaces by label, and this one's labels are not known.
    NamespaceUnseen,
    Weightless,
    Tainted(Taint),
    Draining,
    Cordoned,
    NotApproved,
}

impl Obstacle {
    /// Whether a copy that is there already may stay. Doubt never reads as a wish to remove it.
    pub fn lets_stay(&self) -> bool {
        match self {
            Self::Unreadable
            | Self::NamespaceUnseen
            | Self::Draining
            | Self::Cordoned
            | Self::NotApproved => true,
            Self::Tainted(taint) => taint.effect != Effect::NoExecute,
            Self::NoSuchCluster | Self::NotAsked | Self::NotJoined | Self::NotAdmitted | Self::Weightless => {
                false
            }
        }
    }

    /// Whether a copy that is there is to go.
    pub fn ousts(&self) -> bool {
        !self.lets_stay() || *self == Self::Draining
    }

    pub fn explain(&self) -> (Reason, String) {
        let (reason, words) = match self {
            Self::NoSuchCluster => {
                (Reason::UnknownCluster, "no MemberCluster has this name; mend spec.placement, or invite it")
            }
            Self::Unreadable => (Reason::InvalidSpec, "the hub cannot read its MemberCluster"),
            Self::NotAsked => (Reason::NotSelected, "the placement does not match it"),
            Self::NotJoined => (Reason::NotJoined, "it is invited, but its agent has not enrolled"),
            Self::NotAdmitted => {
                (Reason::NamespaceNotAdmitted, "its spec.namespaces does not admit this namespace")
            }
            Self::NamespaceUnseen => (
                Reason::NamespaceNotAdmitted,
                "it admits namespaces by label, and this one's labels are not known",
            ),
            Self::Weightless => (Reason::NotSelected, "its weight is 0"),
            Self::Tainted(taint) => {
                return (Reason::Tainted, format!("the app does not tolerate its taint {taint}"));
            }
            Self::Draining => (Reason::Draining, "it is draining"),
            Self::Cordoned => (Reason::Cordoned, "it is cordoned, and takes no new app"),
            Self::NotApproved => Loss::Approval.explain(),
        };
        (reason, words.to_owned())
    }
}

/// Those that make a copy go come before those that let it stay.
pub(crate) fn obstacle(input: &Input, spec: &WebAppSpec, cluster: &ClusterName) -> Option<Obstacle> {
    let Some(member) = input.fleet.get(cluster) else { return Some(Obstacle::NoSuchCluster) };
    match member.standing {
        Standing::Unreadable => return Some(Obstacle::Unreadable),
        _ if !asks_for(spec, cluster, &member.labels) => return Some(Obstacle::NotAsked),
        Standing::Invited => return Some(Obstacle::NotJoined),
        Standing::Joined { .. } => {}
    }
    let split = spec.placement.as_ref().and_then(|placement| placement.split.as_ref());
    let taint = worst_taint(spec, member).filter(|taint| taint.effect >= Effect::NoSchedule).cloned();
    Some(match (admits(input, member), taint, member.spec.scheduling) {
        (Some(false), ..) => Obstacle::NotAdmitted,
        _ if split.is_some_and(|split| split.weight_of(cluster, &member.labels) == 0) => Obstacle::Weightless,
        (_, Some(taint), _) if taint.effect == Effect::NoExecute => Obstacle::Tainted(taint),
        (None, ..) => Obstacle::NamespaceUnseen,
        (.., Scheduling::Draining) => Obstacle::Draining,
        (.., Scheduling::Cordoned) => Obstacle::Cordoned,
        (_, Some(taint), _) => Obstacle::Tainted(taint),
        _ if member.link == Link::Lost(Loss::Approval) => Obstacle::NotApproved,
        _ => return None,
    })
}

pub(super) fn worst_taint<'a>(spec: &WebAppSpec, member: &'a Member) -> Option<&'a Taint> {
    let tolerations = || spec.placement.iter().flat_map(|placement| placement.tolerations.iter().flatten());
    let untolerated =
        member.spec.taints.iter().filter(|taint| !tolerations().any(|own| own.tolerates(taint)));
    untolerated.max_by_key(|taint| taint.effect)
}

/// `None` if that depends on labels which are not known. Guessing "no labels" would satisfy a `NotIn`.
pub(crate) fn admits(input: &Input, member: &Member) -> Option<bool> {
    let Some(namespaces) = &member.spec.namespaces else { return Some(true) };
    if namespaces.names.iter().flatten().any(|name| **name == *input.id.namespace) {
        return Some(true);
    }
    match namespaces.selector.as_ref().filter(|selector| !selector.is_empty()) {
        Some(selector) => input.namespace_labels.map(|labels| selector.matches(labels)),
        None => Some(false),
    }
}
