//! What is wrong with a hub and its fleet, and what to do about it. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{
    MemberCluster, MemberClusterStatus, Stored,
    condition::{self, Reason, Type},
    hub::Profile,
};
use flotilla_planner::words::some_of;
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use semver::Version;
use serde::Serialize;

use crate::hub::is_held;

/// Under cert-manager's default, which renews a CA 30 days before its end.
const CA_NOTICE: SignedDuration = SignedDuration::from_hours(14 * 24);
const CLOCK_TOLERANCE: SignedDuration = SignedDuration::from_secs(30);

pub struct Facts {
    pub cli_version: &'static str,
    /// Each CRD's name, and if it is installed, its version.
    pub crds: Vec<(String, Option<String>)>,
    pub lease: Option<Lease>,
    /// `None` if no hub has ever led.
    pub profile: Option<Result<Profile, String>>,
    pub members: Vec<Stored<MemberCluster>>,
    pub now: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    Warn,
    Fail,
}

#[derive(Debug, Serialize)]
pub struct Finding {
    pub check: &'static str,
    pub level: Level,
    pub found: String,
    pub fix: Option<String>,
}

/// A level, what was found, and what to do.
pub type Trouble = (Level, String, &'static str);

/// One finding for each trouble, or else one that says `well`.
pub fn findings(check: &'static str, troubles: Vec<Trouble>, well: String) -> Vec<Finding> {
    if troubles.is_empty() {
        return vec![Finding { check, level: Level::Ok, found: well, fix: None }];
    }
    troubles
        .into_iter()
        .map(|(level, found, fix)| Finding { check, level, found, fix: Some(fix.into()) })
        .collect()
}

pub fn examine(facts: &Facts) -> Vec<Finding> {
    let mut all = Vec::new();
    let mut check = |check, troubles, well| all.extend(findings(check, troubles, well));
    check("CRDs", crds(facts), "both are installed".into());
    let holder = facts.lease.as_ref().and_then(|lease| lease.spec.as_ref()?.holder_identity.as_deref());
    check("leader", leader(facts), format!("{} holds the Lease", holder.unwrap_or_default()));
    match &facts.profile {
        Some(Ok(profile)) => {
            check(
                "certificates",
                certificates(profile, facts.now),
                format!("the CA is valid until {:.0}", profile.ca_expires),
            );
            check(
                "versions",
                versions(facts, &profile.hub_version),
                format!("all parts are at {}", profile.hub_version),
            );
        }
        Some(Err(error)) => check(
            "certificates",
            vec![(Level::Fail, error.clone(), "Read the hub's log: it has not published a CA.")],
            String::new(),
        ),
        None => {}
    }
    check("clocks", clocks(facts), "none is known to be over 30 s off the hub's".into());
    check("clusters", clusters(facts), format!("{0} of {0} are Ready", facts.members.len()));
    all
}

fn crds(facts: &Facts) -> Vec<Trouble> {
    let missing = facts.crds.iter().filter(|(_, version)| version.is_none());
    let fix =
        "Install the hub's chart. For a hub that runs without it, run `flotilla crds | kubectl apply -f -`.";
    missing.map(|(name, _)| (Level::Fail, format!("{name} is missing, or is being deleted"), fix)).collect()
}

fn leader(facts: &Facts) -> Vec<Trouble> {
    let (found, fix) = match &facts.lease {
        Some(lease) if is_held(lease, facts.now) => return Vec::new(),
        Some(_) => (
            "no hub is renewing the Lease, so nothing changes and all status is stale",
            "A hub that has just started may need 20 s. Otherwise read its pods and logs, and check this machine's clock.",
        ),
        None => ("no hub has run here", "Install the hub's chart, or check --context and --hub-namespace."),
    };
    vec![(Level::Fail, found.into(), fix)]
}

fn certificates(profile: &Profile, now: Timestamp) -> Vec<Trouble> {
    let left = profile.ca_expires.duration_since(now);
    let (level, verb) = if left.is_negative() { (Level::Fail, "expired") } else { (Level::Warn, "expires") };
    let fix =
        if profile.ca_secret.is_some() { "Renew the CA in its Secret." } else { "Run `flotilla ca rotate`." };
    (left < CA_NOTICE)
        .then(|| (level, format!("the CA {verb} at {:.0}", profile.ca_expires), fix))
        .into_iter()
        .collect()
}

fn statuses(facts: &Facts) -> impl Iterator<Item = (String, &MemberClusterStatus)> {
    facts.members.iter().filter_map(|member| Some((member.name_any(), member.status.as_ref().ok()?)))
}

fn group<K: Ord>(entries: impl Iterator<Item = (K, String)>) -> BTreeMap<K, BTreeSet<String>> {
    let mut groups = BTreeMap::<K, BTreeSet<String>>::new();
    entries.for_each(|(key, name)| _ = groups.entry(key).or_default().insert(name));
    groups
}

/// Any agent works with any hub, so only CRDs that are behind their hub are a failure.
fn versions(facts: &Facts, hub: &str) -> Vec<Trouble> {
    let is_older = |version: &str| Version::parse(version).ok() < Version::parse(hub).ok();
    let mut troubles = Vec::new();
    for (name, version) in facts.crds.iter().filter_map(|(name, version)| Some((name, version.as_deref()?))) {
        if is_older(version) {
            let fix = "Upgrade the hub's chart with its CRDs, or apply `flotilla crds` of the hub's version.";
            troubles.push((
                Level::Fail,
                format!("the CRD {name} is older than the hub, which is at {hub}"),
                fix,
            ));
        } else if version != hub {
            let fix = "Upgrade the hub. Until then, a WebApp that uses a newer field is stalled.";
            troubles.push((
                Level::Warn,
                format!("the CRD {name} is at {version}, and the hub at {hub}"),
                fix,
            ));
        }
    }
    if facts.cli_version != hub {
        let found = format!("this command is at {}, and the hub at {hub}", facts.cli_version);
        troubles.push((Level::Warn, found, "Install the hub's version of flotilla."));
    }
    let agents = statuses(facts).filter_map(|(name, status)| Some((status.agent_version.as_deref()?, name)));
    for (version, names) in group(agents.filter(|(version, _)| *version != hub)) {
        let fix = if is_older(version) {
            "Upgrade the agent's chart there when it suits you."
        } else {
            "Upgrade the hub's chart."
        };
        troubles.push((
            Level::Warn,
            format!("the agent on {} is at {version}, and the hub at {hub}", some_of(&names)),
            fix,
        ));
    }
    troubles
}

fn clocks(facts: &Facts) -> Vec<Trouble> {
    let mut troubles = Vec::new();
    let renewed = facts.lease.as_ref().and_then(|lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0));
    if let Some(ahead) =
        renewed.map(|at| at.duration_since(facts.now)).filter(|ahead| *ahead > CLOCK_TOLERANCE)
    {
        let found = format!("the hub's clock is {} s ahead of this machine's", ahead.as_secs());
        troubles.push((Level::Warn, found, "Set both by NTP. Tokens made here will expire early."));
    }
    let skews: Vec<_> =
        statuses(facts).filter_map(|(name, status)| Some((name, status.clock_skew_seconds?))).collect();
    if let Some(worst) = skews.iter().map(|(_, skew)| skew.unsigned_abs()).max() {
        let names = some_of(skews.iter().map(|(name, _)| name));
        let fix = "Set the nodes' clocks by NTP. An agent that is an hour behind cannot connect.";
        troubles.push((Level::Warn, format!("the clock on {names} is up to {worst} s off the hub's"), fix));
    }
    troubles
}

fn clusters(facts: &Facts) -> Vec<Trouble> {
    if facts.members.is_empty() {
        return vec![(Level::Warn, "there are none".into(), "Add one with `flotilla cluster invite NAME`.")];
    }
    let unready = statuses(facts).filter(|(_, status)| !condition::is_true(&status.conditions, Type::Ready));
    let reason = |status: &MemberClusterStatus| {
        condition::find(&status.conditions, Type::Ready).map(|c| c.reason.clone())
    };
    let trouble = |(reason, names): (Option<String>, _)| {
        let (level, what, fix) = match reason.and_then(|reason| reason.parse().ok()) {
            Some(Reason::NotJoined) => (
                Level::Warn,
                "invited, but not joined",
                "Install the agent there, or read its log. A token lasts an hour.",
            ),
            Some(Reason::NotApproved) => (
                Level::Warn,
                "waiting for approval",
                "Run `flotilla cluster approve NAME`, or `remove` for a stranger.",
            ),
            Some(Reason::AgentUnreachable) => (
                Level::Fail,
                "the agent is not connected",
                "Read the agent's log there, and check that it can reach the hub's address.",
            ),
            Some(Reason::ApiServerUnreachable) => (
                Level::Fail,
                "the agent cannot watch its API server",
                "Check that API server, and the agent's RBAC.",
            ),
            Some(Reason::InvalidSpec) => (
                Level::Fail,
                "the hub cannot read the MemberCluster",
                "`kubectl get fmc -o wide` names the field.",
            ),
            _ => (Level::Warn, "its state is not known yet", "Run this again in a minute."),
        };
        (level, format!("{}: {what}", some_of(&names)), fix)
    };
    let unreadable =
        facts.members.iter().filter(|member| member.status.is_err()).map(|member| (None, member.name_any()));
    let mut troubles: Vec<_> = group(unready.map(|(name, status)| (reason(status), name)).chain(unreadable))
        .into_iter()
        .map(trouble)
        .collect();

    let astray: BTreeSet<_> =
        statuses(facts).filter(|(_, status)| status.by_former_address).map(|(name, _)| name).collect();
    if !astray.is_empty() {
        let found = format!(
            "{}: no advertised address answered, so the agent came by a former one",
            some_of(&astray)
        );
        troubles.push((
            Level::Warn,
            found,
            "Mend `advertise` or the way to it, and keep the former address until this clears.",
        ));
    }
    for (name, status) in statuses(facts).filter(|(_, status)| !status.other_agents.is_empty()) {
        troubles.push((
            Level::Warn,
            format!("{name}: a second agent is running, on {}", status.other_agents.join(" and on ")),
            "It stands by and changes no app. Stop it; if its pod was force-deleted, stop the container on its node.",
        ));
    }
    troubles
}

#[cfg(test)]
mod tests {
    use flotilla_proto::{Digest, FleetId, Format};
    use serde_json::{Value, json};

    use super::*;

    const NOW: &str = "2027-01-05T12:00:00.000000Z";

    fn member(name: &str, reason: &str, mut status: Value) -> Stored<MemberCluster> {
        let truth = if reason == "Connected" { "True" } else { "False" };
        status["conditions"] = json!([{"type": "Ready", "status": truth, "reason": reason, "message": "", "lastTransitionTime": NOW}]);
        serde_json::from_value(json!({"metadata": {"name": name}, "status": status})).unwrap()
    }

    fn troubles(change: impl FnOnce(&mut Facts, &mut Profile)) -> Vec<String> {
        let lease =
            json!({"spec": {"holderIdentity": "hub-0", "leaseDurationSeconds": 15, "renewTime": NOW}});
        let mut facts = Facts {
            cli_version: "0.10.0",
            crds: vec![("webapps".into(), Some("0.10.0".into()))],
            lease: Some(serde_json::from_value(lease).unwrap()),
            profile: None,
            members: vec![member("a", "Connected", json!({"agentVersion": "0.10.0"}))],
            now: NOW.parse().unwrap(),
        };
        let (hub_version, ca_expires) = ("0.10.0".into(), "2040-01-01T00:00:00Z".parse().unwrap());
        let mut profile = Profile {
            format: Format,
            fleet: FleetId(1),
            pin: Digest::of(""),
            advertise: vec![],
            hub_version,
            ca_expires,
            ca_secret: None,
            delivers_secrets: None,
        };
        change(&mut facts, &mut profile);
        facts.profile = Some(Ok(profile));
        let findings = examine(&facts).into_iter().filter(|finding| finding.level != Level::Ok);
        findings.map(|finding| format!("{:?}: {}", finding.level, finding.found)).collect()
    }

    #[test]
    fn a_well_fleet_has_no_trouble() {
        assert_eq!(troubles(|_, _| {}), [""; 0]);
    }

    #[test]
    fn versions_are_compared_as_numbers() {
        let found = troubles(|facts, _| {
            facts.crds[0].1 = Some("0.9.0".into());
            facts.members =
                ["a", "b"].map(|name| member(name, "Connected", json!({"agentVersion": "0.9.0"}))).into();
        });
        let expected = [
            "Fail: the CRD webapps is older than the hub, which is at 0.10.0",
            "Warn: the agent on a, b is at 0.9.0, and the hub at 0.10.0",
        ];
        assert_eq!(found, expected);
    }

    #[test]
    fn a_ca_warns_before_it_expires_and_fails_after() {
        let with_end = |end: &str| troubles(|_, profile| profile.ca_expires = end.parse().unwrap());
        assert_eq!(with_end("2027-01-10T00:00:00Z"), ["Warn: the CA expires at 2027-01-10T00:00:00Z"]);
        assert_eq!(with_end("2027-01-01T00:00:00Z"), ["Fail: the CA expired at 2027-01-01T00:00:00Z"]);
    }

    #[test]
    fn clocks_and_clusters_are_named() {
        let found = troubles(|facts, _| {
            facts.now -= SignedDuration::from_secs(120);
            facts.members = vec![
                member("a", "Connected", json!({"clockSkewSeconds": -600})),
                member("b", "AgentUnreachable", json!({})),
            ];
        });
        let expected = [
            "Warn: the hub's clock is 120 s ahead of this machine's",
            "Warn: the clock on a is up to 600 s off the hub's",
            "Fail: b: the agent is not connected",
        ];
        assert_eq!(found, expected);
    }
}
