//! Tests of the checks on the hub, its clusters and its apps.

use flotilla_crds::{
    MemberCluster, Stored,
    hub::{AccessRoute, Profile},
};
use flotilla_proto::{Digest, FleetId, FormatVersion};
use jiff::SignedDuration;
use serde_json::{Value, json};

use super::{
    app_checks, check_fleet,
    facts::{CrdFacts, FleetFacts},
    finding::CheckLevel,
    gate_checks,
};

const NOW: &str = "2027-01-05T12:00:00.000000Z";

/// Returns a member with this status and a Ready condition, which is true only for the reason Connected.
fn member(name: &str, ready_reason: &str, mut status: Value) -> Stored<MemberCluster> {
    let ready_status = if ready_reason == "Connected" { "True" } else { "False" };
    status["conditions"] = json!([
        {"type": "Ready", "status": ready_status, "reason": ready_reason, "message": "", "lastTransitionTime": NOW}
    ]);
    serde_json::from_value(json!({"metadata": {"name": name}, "status": status})).unwrap()
}

/// Lets `modify` change a healthy fleet, checks it, and returns the warnings and failures.
fn problems_after(modify: impl FnOnce(&mut FleetFacts, &mut Profile)) -> Vec<String> {
    let lease = json!({"spec": {"holderIdentity": "hub-0", "leaseDurationSeconds": 15, "renewTime": NOW}});
    let mut facts = FleetFacts {
        cli_version: "0.10.0",
        crds: vec![CrdFacts { name: "webapps".into(), version: Some("0.10.0".into()) }],
        lease: Some(serde_json::from_value(lease).unwrap()),
        profile: None,
        members: vec![member(
            "a",
            "Connected",
            json!({"agentVersion": "0.10.0", "capabilities": ["access"]}),
        )],
        now: NOW.parse().unwrap(),
    };
    let mut profile = Profile {
        format: FormatVersion,
        fleet: FleetId(1),
        pin: Digest::of(""),
        advertise: vec![],
        hub_version: "0.10.0".into(),
        ca_expires: "2040-01-01T00:00:00Z".parse().unwrap(),
        ca_secret: None,
        dns_domains: Vec::new(),
        delivers_secrets: None,
        access: Some(AccessRoute::Direct),
    };
    modify(&mut facts, &mut profile);
    facts.profile = Some(Ok(profile));
    let problems = check_fleet(&facts).into_iter().filter(|finding| finding.level != CheckLevel::Ok);
    problems.map(|finding| format!("{:?}: {}", finding.level, finding.found)).collect()
}

#[test]
fn a_healthy_fleet_has_no_problem() {
    assert_eq!(problems_after(|_, _| {}), [""; 0]);
}

#[test]
fn versions_are_compared_as_numbers() {
    let problems = problems_after(|facts, _| {
        facts.crds[0].version = Some("0.9.0".into());
        facts.members =
            ["a", "b"].map(|name| member(name, "Connected", json!({"agentVersion": "0.9.0"}))).into();
    });
    let expected = [
        "Fail: the CRD webapps is older than the hub, which is at 0.10.0",
        "Warn: the agent on a, b is at 0.9.0, and the hub at 0.10.0",
        "Warn: the agent on a, b is too old for logs and exec",
    ];
    assert_eq!(problems, expected);
}

#[test]
fn a_hub_without_logs_and_exec_is_only_a_warning() {
    let problems = problems_after(|facts, profile| {
        facts.crds.push(CrdFacts { name: "logrequests.flotilla.dev".into(), version: None });
        profile.access = None;
    });
    let expected = [
        "Warn: logrequests.flotilla.dev is missing, so `flotilla logs` or `flotilla exec` cannot work",
        "Warn: the hub is too old for logs and exec",
    ];
    assert_eq!(problems, expected);
}

#[test]
fn a_ca_is_a_warning_shortly_before_it_expires_and_a_failure_afterwards() {
    let with_expiry = |time: &str| problems_after(|_, profile| profile.ca_expires = time.parse().unwrap());
    assert_eq!(with_expiry("2027-01-10T00:00:00Z"), ["Warn: the CA expires at 2027-01-10T00:00:00Z"]);
    assert_eq!(with_expiry("2027-01-01T00:00:00Z"), ["Fail: the CA expired at 2027-01-01T00:00:00Z"]);
}

#[test]
fn skewed_clocks_and_unreachable_clusters_are_reported_by_name() {
    let problems = problems_after(|facts, _| {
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
    assert_eq!(problems, expected);
}

#[test]
fn a_kind_that_a_cluster_lacks_and_a_cron_job_with_no_cluster_are_warnings() {
    let problem = |reason| json!({"state": "Pending", "reason": reason, "message": "why", "clusters": ["a"]});
    let status = json!({
        "problems": [problem("KindNotAllowed"), problem("AwaitingStage")],
        "cronJobs": [{"name": "digest", "state": "Unassigned", "message": "why"}],
    });
    let app = json!({"metadata": {"namespace": "team", "name": "shop"}, "status": status});
    let apps = [serde_json::from_value(app).unwrap()];
    let findings = app_checks::check_kinds(&apps).into_iter().chain(app_checks::check_cron_jobs(&apps));
    assert_eq!(
        Vec::from_iter(findings.map(|finding| format!("{:?}: {}", finding.level, finding.found))),
        ["Warn: team/shop on a: why", "Warn: team/shop: the cron job digest is Unassigned: why"]
    );
}

#[test]
fn a_hook_that_has_not_passed_and_a_check_that_cannot_be_measured_are_warnings() {
    let hook =
        |state| json!({"name": "migrate", "when": "Before", "state": state, "clusters": 1, "cluster": "a"});
    let app = |name: &str, hook: Value, check_state: &str, checks: Value| {
        let rollout = json!({
            "revision": 2, "phase": "Progressing", "since": NOW, "message": "", "hooks": [hook],
            "checks": [{"name": "errors", "state": check_state, "cluster": "a", "message": "why"}],
        });
        let assignments = json!([{"revision": 1, "replicas": 1, "clusters": ["a", "b", "c", "new"]}]);
        let app = json!({
            "metadata": {"namespace": "team", "name": name}, "spec": {"image": "a", "rollout": {"checks": checks}},
            "status": {"rollout": rollout, "assignments": assignments},
        });
        serde_json::from_value(app).unwrap()
    };
    let apps = [
        app("blog", hook("Unknown"), "Passed", json!([])),
        app("cart", hook("Passed"), "Passed", json!([])),
        app("shop", hook("Failed"), "Error", json!([{"name": "errors", "query": "up", "max": 1}])),
    ];
    let members = [
        ("a", json!(["checks", "prometheus"])),
        ("b", json!(["checks"])),
        ("c", json!(["whole-apps"])),
        ("new", json!([])),
        ("unused", json!(["checks"])),
    ]
    .map(|(name, capabilities)| member(name, "Connected", json!({"capabilities": capabilities})));
    let findings =
        gate_checks::check_hooks(&apps).into_iter().chain(gate_checks::check_checks(&apps, &members));
    let expected = [
        "Warn: team/shop: migrate (before): Failed on a",
        "Warn: team/blog: migrate (before): Unknown on a",
        "Warn: team/shop: errors: Error on a: why",
        "Warn: team/shop on b: the agent has no Prometheus",
        "Warn: team/shop on c: the agent is too old for checks",
    ];
    assert_eq!(
        Vec::from_iter(findings.map(|finding| format!("{:?}: {}", finding.level, finding.found))),
        expected
    );
}
