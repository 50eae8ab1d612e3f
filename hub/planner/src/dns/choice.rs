//! Chooses the clusters to publish. A published cluster goes only on evidence, and only if another takes its traffic.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{Dns, PublishedCluster, Routing, condition::Reason};
use flotilla_proto::{ClusterName, Phase, capability};

use super::{address::Target, context::DnsContext};
use crate::{
    format::short_list,
    model::{AppCopy, ConnectionState, Explanation, MemberState, RemovalState, affinity},
    placement::is_failover_due,
};

/// The most clusters, and the most addresses. That many IPv6 addresses under the longest name fit in 1,232 bytes, which
/// is the largest answer that resolvers take over UDP.
const MAX_PUBLISHED: usize = 32;

#[derive(Default)]
pub(super) struct Choice {
    /// Sorted by name.
    pub published: Vec<PublishedCluster>,
    /// Each cause, with how many clusters it leaves out.
    pub left_out: Vec<(Explanation, usize)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ServingState {
    /// It is Ready, or it is published and has a ready pod.
    Serving,
    /// It has a ready pod, and has yet to be Ready.
    Starting,
    /// It is Ready with no replicas.
    Idle,
    /// It cannot be reached.
    Unknown,
    /// It has no ready pod, failover has given it up, or it is no longer one of the app's clusters.
    Down,
}

struct Candidate<'a> {
    cluster: &'a ClusterName,
    health: ServingState,
    target: Target,
    ready_replicas: i32,
    /// What the records have for it now.
    before: Option<&'a PublishedCluster>,
    /// Only DNS keeps its copy from being removed.
    is_leaving: bool,
}

pub(super) fn choose(context: &DnsContext, settings: &Dns, before: &[PublishedCluster]) -> Choice {
    let DnsContext { input, assignments, .. } = *context;
    let before: BTreeMap<_, _> = before.iter().map(|entry| (&entry.cluster, entry)).collect();
    let mut left_out = BTreeMap::<_, Vec<_>>::new();
    let mut candidates = Vec::new();
    for cluster in BTreeSet::from_iter(assignments.shares.keys().chain(before.keys().copied())) {
        let (member, copy, before) =
            (input.member(cluster), input.live_copy(cluster), before.get(cluster).copied());
        let health = health_of(context, cluster, before.is_some());
        // A load balancer that has lost its status may well still work, so the last address stays.
        let current = member.and_then(|member| Target::of(member, copy, &settings.hosts));
        let is_leaving = assignments.removal_state(cluster) == RemovalState::AwaitingDns;
        let Some(target) = current.or_else(|| Target::parse(&before?.addresses, &settings.hosts)) else {
            let cause = member
                .filter(|_| health == ServingState::Serving && !is_leaving)
                .map(LeftOutCause::of_missing_address);
            cause.inspect(|&cause| left_out.entry(cause).or_default().push(cluster));
            continue;
        };
        // The surge of a rolling update changes no weight.
        let wanted = copy
            .and_then(|copy| copy.scaled_to())
            .or(assignments.shares.get(cluster).map(|share| share.replicas));
        let ready =
            copy.map(|copy| copy.ready_replicas().min(wanted.unwrap_or(i32::MAX))).filter(|&ready| ready > 0);
        let ready_replicas = ready.or(before.and_then(|entry| entry.weight)).unwrap_or(1);
        candidates.push(Candidate { cluster, health, target, ready_replicas, before, is_leaving });
    }

    keep_wanted(context, &mut candidates);
    // What is published goes first, so that no report can push it out.
    candidates.sort_by_cached_key(|candidate| {
        let is_as_before = candidate.before.map(|entry| entry.addresses == candidate.target.to_strings());
        (
            is_as_before != Some(true),
            is_as_before.is_none(),
            candidate.target.is_alias(),
            affinity(input.id, candidate.cluster),
        )
    });
    let is_weighted = settings.routing == Some(Routing::Weighted);
    let (mut chosen, mut addresses) = (Vec::<Candidate>::new(), BTreeSet::new());
    for candidate in candidates {
        let added: Vec<_> = candidate
            .target
            .to_strings()
            .into_iter()
            .filter(|address| !addresses.contains(address))
            .collect();
        let cause = match chosen.first().map(|first| first.target.is_alias()) {
            Some(is_alias) if is_alias != candidate.target.is_alias() => LeftOutCause::OtherKind,
            Some(true) if !is_weighted && !added.is_empty() => LeftOutCause::SecondAlias,
            _ if chosen.len() == MAX_PUBLISHED || addresses.len() + added.len() > MAX_PUBLISHED => {
                LeftOutCause::Full
            }
            _ => {
                addresses.extend(added);
                chosen.push(candidate);
                continue;
            }
        };
        left_out.entry(cause).or_default().push(candidate.cluster);
    }

    chosen.sort_by_key(|candidate| candidate.cluster);
    let to_entry = |candidate: Candidate| PublishedCluster {
        cluster: candidate.cluster.clone(),
        addresses: candidate.target.to_strings(),
        weight: is_weighted.then_some(candidate.ready_replicas),
    };
    Choice {
        published: chosen.into_iter().map(to_entry).collect(),
        left_out: left_out
            .into_iter()
            .map(|(cause, clusters)| (cause.explain(&clusters), clusters.len()))
            .collect(),
    }
}

fn health_of(context: &DnsContext, cluster: &ClusterName, is_published: bool) -> ServingState {
    let DnsContext { input, assignments, failover, requeue, .. } = *context;
    let Some(member) = input.member(cluster).filter(|_| assignments.shares.contains_key(cluster)) else {
        return ServingState::Down;
    };
    let Some(copy) = input.live_copy(cluster).filter(|_| is_published || member.is_available()) else {
        let is_due = |failover| {
            member.connection.is_unreachable() && is_failover_due(input, failover, member, requeue)
        };
        return if is_published && failover.is_some_and(is_due) {
            ServingState::Down
        } else {
            ServingState::Unknown
        };
    };
    if !is_published && may_get_removal(context, cluster, copy) {
        return ServingState::Down;
    }
    // A Gateway's address is known before the Gateway has taken the route.
    let is_routed = !copy.health().awaits_gateway || !member.spec.addresses.is_empty();
    match (copy.runs(), copy.ready_replicas() > 0, copy.health().phase == Phase::Done && is_routed) {
        (true, true, is_ready) if is_ready || is_published => ServingState::Serving,
        (true, true, _) => ServingState::Starting,
        (true, false, true) => ServingState::Idle,
        _ => ServingState::Down,
    }
}

/// Returns whether a removal that was sent earlier could still reach a copy, however healthy it is now.
fn may_get_removal(context: &DnsContext, cluster: &ClusterName, copy: &AppCopy) -> bool {
    let DnsContext { input, assignments, .. } = *context;
    let Some(stamp) = copy.stamp() else { return false };
    // A cluster whose removal is called off arrives again, and has arrived once it has answered the new decision.
    (assignments.arriving.contains(cluster) && copy.health().phase == Phase::Done)
        || copy.in_flight().is_some_and(|sent| !sent.intent.is_run())
        || input.tombstone.is_some_and(|tombstone| tombstone.awaits(cluster, stamp))
}

/// Leaves the candidates that should be in the records.
fn keep_wanted(context: &DnsContext, candidates: &mut Vec<Candidate>) {
    let any = |test: &dyn Fn(&Candidate) -> bool| candidates.iter().any(test);
    let is_published = |candidate: &Candidate| candidate.before.is_some();
    let staying_serves = any(&|candidate| !candidate.is_leaving && candidate.health == ServingState::Serving);
    let some_serve = any(&|candidate| candidate.health == ServingState::Serving);
    let all_are_down = any(&is_published)
        && !any(&|candidate| is_published(candidate) && candidate.health == ServingState::Unknown)
        && !some_serve;
    let starting_takes_over = all_are_down && any(&|candidate| candidate.health == ServingState::Starting);
    let staying_is_published = any(&|candidate| !candidate.is_leaving && is_published(candidate));
    // An app that is scaled to zero must be able to move too.
    let idle_takes_over = all_are_down
        && !staying_is_published
        && any(&|candidate| !candidate.is_leaving && candidate.health == ServingState::Idle);
    let is_ending = context.assignments.is_ending();
    let is_on_its_way_out = |candidate: &Candidate| context.assignments.is_leaving(candidate.cluster);
    // Agents return to a new leader in any order. That must not undo a withdrawal, and so start its wait again.
    let replacement_is_expected = any(&|candidate| {
        is_published(candidate) && !is_on_its_way_out(candidate) && is_expected(context, candidate)
    });
    let may_withdraw = has_whole_view(context, candidates);

    candidates.retain(|candidate| match (candidate.health, candidate.is_leaving) {
        _ if is_published(candidate) && !may_withdraw => true,
        _ if is_ending => false,
        _ if replacement_is_expected && !is_published(candidate) && is_on_its_way_out(candidate) => false,
        (ServingState::Serving, is_leaving) => !(is_leaving && staying_serves),
        (ServingState::Starting, _) => starting_takes_over,
        (ServingState::Idle, false) if idle_takes_over => true,
        _ if !is_published(candidate) => false,
        (ServingState::Unknown, false) => true,
        (_, true) if staying_is_published => false,
        _ => !(some_serve || starting_takes_over || idle_takes_over),
    });
}

/// Returns false while over half of the fleet is away, and while a new leader has yet to hear from a published cluster.
fn has_whole_view(context: &DnsContext, candidates: &[Candidate]) -> bool {
    let mut published = candidates.iter().filter(|candidate| candidate.before.is_some());
    context.input.availability.mostly_connected_since.is_some()
        && !published.any(|candidate| is_expected(context, candidate))
}

/// Returns whether this is one of the app's clusters, and a new leader is still giving it time to connect.
fn is_expected(context: &DnsContext, candidate: &Candidate) -> bool {
    candidate.health == ServingState::Unknown
        && context.input.member(candidate.cluster).is_some_and(|member| {
            !member.history.has_connected && member.connection == ConnectionState::Reconnecting
        })
}

/// Why a cluster that serves is not published.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LeftOutCause {
    BadPin,
    OldAgent,
    NoAddress,
    OtherKind,
    SecondAlias,
    Full,
}

impl LeftOutCause {
    fn of_missing_address(member: &MemberState) -> Self {
        match (member.spec.addresses.is_empty(), member.capabilities.contains(capability::ENTRY_ADDRESSES)) {
            (false, _) => Self::BadPin,
            (true, false) => Self::OldAgent,
            (true, true) => Self::NoAddress,
        }
    }

    fn explain(self, clusters: &[&ClusterName]) -> Explanation {
        let (reason, why) = match self {
            Self::BadPin => {
                (Reason::NoAddress, "spec.addresses of the MemberCluster has no usable address; correct it")
            }
            Self::OldAgent => (
                Reason::AgentTooOld,
                "the agent is too old to say where users reach the app; upgrade it, or set spec.addresses on the MemberCluster",
            ),
            Self::NoAddress => (
                Reason::NoAddress,
                "no Gateway, Ingress or LoadBalancer Service of the app has an address there; give the app one, or set \
                 spec.addresses on the MemberCluster",
            ),
            Self::OtherKind => (
                Reason::AddressConflict,
                "DNS cannot mix IP addresses and host names; set spec.addresses on the MemberCluster to the others' kind",
            ),
            Self::SecondAlias => (
                Reason::AddressConflict,
                "a CNAME has only one target; use routing: Weighted, or set IP addresses in spec.addresses of each MemberCluster",
            ),
            Self::Full => (
                Reason::RecordFull,
                "one DNS answer holds 32 addresses; such a cluster is added when another goes",
            ),
        };
        let mut clusters = clusters.to_vec();
        clusters.sort();
        Explanation::new(reason, format!("the records leave out {}, because {why}", short_list(clusters)))
    }
}
