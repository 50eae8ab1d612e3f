//! The checks on the member clusters: their clocks, their readiness and their agents.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{
    MemberCluster, Stored,
    condition::{self, Reason, Type},
};
use flotilla_planner::format::short_list;
use jiff::SignedDuration;

use super::{
    facts::FleetFacts,
    finding::{CheckFindings, Finding},
};

const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_secs(30);

pub fn check_clocks(facts: &FleetFacts) -> Vec<Finding> {
    let mut findings = CheckFindings::new("clocks");

    if let Some(renewed) = facts.lease_spec().and_then(|spec| spec.renew_time.as_ref()) {
        let hub_ahead_by = renewed.0.duration_since(facts.now);
        if hub_ahead_by > MAX_CLOCK_SKEW {
            findings.warn(
                format!("the hub's clock is {} s ahead of this machine's", hub_ahead_by.as_secs()),
                "Set both by NTP. Tokens made here will expire early.",
            );
        }
    }

    // The hub records a member's clock skew only when it is too large.
    let skews: BTreeMap<_, _> = facts
        .member_statuses()
        .filter_map(|(name, status)| Some((name, status.clock_skew_seconds?)))
        .collect();
    if let Some(worst_skew) = skews.values().map(|skew| skew.unsigned_abs()).max() {
        findings.warn(
            format!("the clock on {} is up to {worst_skew} s off the hub's", short_list(skews.keys())),
            "Set the nodes' clocks by NTP. An agent that is an hour behind cannot connect.",
        );
    }
    findings.or_ok("none is known to be over 30 s off the hub's")
}

pub fn check_clusters(facts: &FleetFacts) -> Vec<Finding> {
    let mut findings = CheckFindings::new("clusters");
    if facts.members.is_empty() {
        findings.warn("there are none", "Add one with `flotilla cluster invite NAME`.");
    }

    for (reason, names) in facts.group_members(unready_reason) {
        add_unready_clusters(&mut findings, reason.parse().ok(), &short_list(names));
    }

    let using_former_address: BTreeSet<_> = facts
        .member_statuses()
        .filter(|(_, status)| status.by_former_address)
        .map(|(name, _)| name)
        .collect();
    if !using_former_address.is_empty() {
        let names = short_list(using_former_address);
        findings.warn(
            format!("{names}: no advertised address answered, so the agent came by a former one"),
            "Fix `advertise` or the route to it, and keep the former address until this clears.",
        );
    }

    for (name, status) in facts.member_statuses().filter(|(_, status)| !status.other_agents.is_empty()) {
        findings.warn(
            format!("{name}: a second agent is running, on {}", status.other_agents.join(" and on ")),
            "It stands by and changes no app. Stop it; if its pod was force-deleted, stop the container on its node.",
        );
    }
    findings.or_ok(format!("{0} of {0} are Ready", facts.members.len()))
}

/// Returns the reason in a member's Ready condition, or `None` if the member is Ready. The reason is empty if there
/// is no such condition or the status is unreadable.
fn unready_reason(member: &Stored<MemberCluster>) -> Option<String> {
    let Ok(status) = &member.status else { return Some(String::new()) };
    if member.is_ready() {
        return None;
    }
    let ready = condition::find(&status.conditions, Type::Ready);
    Some(ready.map(|ready| ready.reason.clone()).unwrap_or_default())
}

fn add_unready_clusters(findings: &mut CheckFindings, reason: Option<Reason>, names: &str) {
    match reason {
        Some(Reason::NotJoined) => findings.warn(
            format!("{names}: invited, but not joined"),
            "Install the agent there, or read its log. A token lasts an hour.",
        ),
        Some(Reason::NotApproved) => findings.warn(
            format!("{names}: waiting for approval"),
            "Run `flotilla cluster approve NAME`, or `remove` for a stranger.",
        ),
        Some(Reason::AgentUnreachable) => findings.fail(
            format!("{names}: the agent is not connected"),
            "Read the agent's log there, and check that it can reach the hub's address.",
        ),
        Some(Reason::ApiServerUnreachable) => findings.fail(
            format!("{names}: the agent cannot watch its API server"),
            "Check that API server, and the agent's RBAC.",
        ),
        Some(Reason::InvalidSpec) => findings.fail(
            format!("{names}: the hub cannot read the MemberCluster"),
            "`kubectl get fmc -o wide` names the field.",
        ),
        _ => findings.warn(format!("{names}: its state is not known yet"), "Run this again in a minute."),
    }
}
