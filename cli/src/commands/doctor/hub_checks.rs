//! The checks on the hub's installation: its CRDs, its leader, its CA and the versions of all parts.

use flotilla_crds::hub::AccessRoute;
use flotilla_planner::format::short_list;
use flotilla_proto::capability;
use jiff::SignedDuration;
use semver::Version;

use super::{
    facts::{CrdFacts, FleetFacts},
    finding::{CheckFindings, Finding},
};
use crate::client::hub::is_lease_held;

/// How long before the CA expires to start warning. By default cert-manager renews a CA 30 days before it expires, so
/// a CA that it manages never causes the warning.
const CA_EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(14 * 24);

pub fn check_crds(facts: &FleetFacts) -> Vec<Finding> {
    let mut findings = CheckFindings::new("CRDs");
    for crd in facts.crds.iter().filter(|crd| crd.version.is_none()) {
        if let Some(feature) = crd.optional_for() {
            findings.warn(
                format!("{} is missing, so {feature} cannot work", crd.name),
                "Upgrade the hub's chart with its CRDs, or run `flotilla crds | kubectl apply -f -`.",
            );
            continue;
        }
        findings.fail(
            format!("{} is missing, or is being deleted", crd.name),
            "Install the hub's chart. For a hub that runs without it, run `flotilla crds | kubectl apply -f -`.",
        );
    }
    findings.or_ok("all are installed")
}

pub fn check_leader(facts: &FleetFacts) -> Vec<Finding> {
    let mut findings = CheckFindings::new("leader");
    match &facts.lease {
        Some(lease) if is_lease_held(lease, facts.now) => {}
        Some(_) => findings.fail(
            "no hub is renewing the Lease, so nothing changes and all status is stale",
            "A hub that has just started may need 20 s. Otherwise read its pods and logs, and check this machine's clock.",
        ),
        None => findings.fail("no hub has run here", "Install the hub's chart, or check --context and --hub-namespace."),
    }
    let holder = facts.lease_spec().and_then(|spec| spec.holder_identity.as_deref());
    findings.or_ok(format!("{} holds the Lease", holder.unwrap_or_default()))
}

pub fn check_certificates(facts: &FleetFacts) -> Vec<Finding> {
    let mut findings = CheckFindings::new("certificates");
    let profile = match &facts.profile {
        None => return Vec::new(),
        Some(Ok(profile)) => profile,
        Some(Err(error)) => {
            findings.fail(error, "Read the hub's log: it has not published a CA.");
            return findings.into_findings();
        }
    };
    let expires = profile.ca_expires;
    let time_left = expires.duration_since(facts.now);
    let fix =
        if profile.ca_secret.is_some() { "Renew the CA in its Secret." } else { "Run `flotilla ca rotate`." };
    if time_left.is_negative() {
        findings.fail(format!("the CA expired at {expires:.0}"), fix);
    } else if time_left < CA_EXPIRY_WARNING {
        findings.warn(format!("the CA expires at {expires:.0}"), fix);
    }
    findings.or_ok(format!("the CA is valid until {expires:.0}"))
}

/// Checks that the hub and the agents are new enough for `logs`, `exec` and their like. What a member allows is its
/// owner's choice, and so is not reported.
pub fn check_access(facts: &FleetFacts) -> Vec<Finding> {
    let Some(Ok(profile)) = &facts.profile else { return Vec::new() };
    let mut findings = CheckFindings::new("access");
    let Some(route) = profile.access else {
        findings.warn("the hub is too old for logs and exec", "Upgrade the hub's chart.");
        return findings.into_findings();
    };
    // A cluster has no agent version until its agent has connected.
    let too_old: Vec<_> = (facts.member_statuses())
        .filter(|(_, status)| status.agent_version.is_some())
        .filter(|(_, status)| !status.capabilities.iter().any(|name| name == capability::ACCESS))
        .map(|(name, _)| name)
        .collect();
    if !too_old.is_empty() {
        findings.warn(
            format!("the agent on {} is too old for logs and exec", short_list(too_old)),
            "Upgrade the agent's chart there.",
        );
    }
    findings.or_ok(match route {
        AccessRoute::ApiServer => "the hub offers logs and exec through the API server",
        AccessRoute::Direct => "the hub offers logs and exec at its advertised addresses",
    })
}

/// Compares the versions of the CRDs, this program and the agents with the hub's. Any agent works with any hub, so
/// the only failure is a CRD that is older than the hub.
pub fn check_versions(facts: &FleetFacts) -> Vec<Finding> {
    let Some(Ok(profile)) = &facts.profile else { return Vec::new() };
    let hub_version = profile.hub_version.as_str();
    let is_older_than_hub = |version: &str| Version::parse(version).ok() < Version::parse(hub_version).ok();
    let mut findings = CheckFindings::new("versions");

    for CrdFacts { name, version } in &facts.crds {
        match version {
            Some(version) if is_older_than_hub(version) => findings.fail(
                format!("the CRD {name} is older than the hub, which is at {hub_version}"),
                "Upgrade the hub's chart with its CRDs, or apply `flotilla crds` of the hub's version.",
            ),
            Some(version) if version != hub_version => findings.warn(
                format!("the CRD {name} is at {version}, and the hub at {hub_version}"),
                "Upgrade the hub. Until then, a WebApp that uses a newer field is stalled.",
            ),
            _ => {}
        }
    }

    if facts.cli_version != hub_version {
        findings.warn(
            format!("this command is at {}, and the hub at {hub_version}", facts.cli_version),
            "Install the hub's version of flotilla.",
        );
    }

    let mut clusters_by_version =
        facts.group_members(|member| member.status.as_ref().ok()?.agent_version.clone());
    clusters_by_version.remove(hub_version);
    for (version, clusters) in clusters_by_version {
        let fix = if is_older_than_hub(&version) {
            "Upgrade the agent's chart there when it suits you."
        } else {
            "Upgrade the hub's chart."
        };
        findings.warn(
            format!("the agent on {} is at {version}, and the hub at {hub_version}", short_list(clusters)),
            fix,
        );
    }
    findings.or_ok(format!("all parts are at {hub_version}"))
}
