//! Join tokens and client certificates, and what a member can and cannot claim with them.

use std::time::Duration;

use anyhow::Result;
use flotilla_e2e::wait;
use flotilla_proto::{
    AppId, Born, ChildSet, Digest, Health, Intent, JoinToken, Phase, Report, Slot,
    grpc::{Credential, PrivateKey, wire},
};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;

use crate::harness::{FakeAgent, TestFleet, assert_contains, assert_one_line, spec};

#[test]
fn a_bad_token_fails_with_one_line_that_names_the_cause_and_white_space_is_ignored() -> Result<()> {
    let fleet = TestFleet::start()?;
    let expired = fleet.cli(&["cluster", "invite", "b", "--ttl=1s", "-o", "token"])?;
    let spent = fleet.invite("a")?;
    let valid = fleet.invite("b")?;
    let withdrawn = fleet.invite("gone")?;
    let mut a = fleet.unstarted_member_with_token("a", &spent)?;
    a.agent.start()?;
    fleet.cli(&["cluster", "remove", "gone"])?;
    let other_fleet = TestFleet::start()?;
    fleet.wait_for_lease_renewals(2)?;

    let mut unknown: JoinToken = valid.parse()?;
    unknown.secret.0.push('x');
    let mut b = fleet.unstarted_member_with_token("b", "")?;
    for (token, cause) in [
        (spent, "is spent"),
        (expired, "expired at"),
        (withdrawn, "was withdrawn"),
        (unknown.reveal(), "does not know this join token"),
        (valid[..valid.len() - 30].to_owned(), "is cut off"),
        (valid.replacen("eyJ", "eyj", 1), "is mistyped"),
        ("hunter2".into(), "does not start with"),
        (other_fleet.invite("b")?, "has another CA"),
    ] {
        b.set_token(&token);
        let log = b.agent.fail_to_start()?;
        assert_one_line(&log, cause);
        assert!(!log.contains(token.trim()));
    }
    b.agent.env.clear();
    assert_one_line(&b.agent.fail_to_start()?, "give it a token");

    let wrapped_token = format!("  \n{}\r\n{} \n", &valid[..70], &valid[70..]);
    b.agent.set_flag("--token-file", fleet.write_file("token", wrapped_token)?);
    b.agent.start()?;
    fleet.wait_until_connected("b")?;

    // The hub stores only the hash of the token's secret, and neither program logs the secret.
    let secret = valid.parse::<JoinToken>()?.secret.0;
    let decode_all = "go-template={{range .items}}{{range .data}}{{base64decode .}}{{end}}{{end}}";
    let stored = fleet.cluster.kubectl(&["get", "secrets", "-A", "-o", decode_all])?;
    assert_contains(&stored, &Digest::of(&secret).to_string());
    assert!([stored, fleet.hub.full_log(), b.agent.full_log()].iter().all(|text| !text.contains(&secret)));
    Ok(())
}

#[test]
fn a_removed_cluster_loses_its_stream_and_cannot_renew_its_certificate() -> Result<()> {
    // No timeout of the hub can end the stream within the test, so only the removal can.
    let fleet = TestFleet::start_with(&[("--lost-after", "1h")])?;
    let agent = FakeAgent::enrol(&fleet.invite("a")?, "uid-a")?;
    let credential = agent.request_certificate("a")?;
    let mut stream = agent.open_stream(Some(&credential), vec![])?;
    fleet.wait_until_connected("a")?;

    let stream_end = wait::within(Duration::from_secs(2), "ending the stream", || {
        fleet.cli(&["cluster", "remove", "a"])?;
        stream.next_instruction()
    })?;
    assert_contains(stream_end.unwrap_err(), "the cluster was removed");
    let refusal = "the hub does not know this agent as a";
    assert_contains(agent.request_certificate("a").unwrap_err(), refusal);
    assert_contains(agent.open_stream(Some(&credential), vec![]).err().unwrap(), refusal);

    // The old certificate is still refused once another cluster has joined under the name.
    FakeAgent::enrol(&fleet.invite("a")?, "uid-new")?;
    assert_contains(agent.open_stream(Some(&credential), vec![]).err().unwrap(), refusal);
    Ok(())
}

#[test]
fn a_member_cannot_get_a_certificate_or_report_status_for_another_member() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = FakeAgent::enrol(&fleet.invite("a")?, "uid-a")?;
    let b = FakeAgent::enrol(&fleet.invite("b")?, "uid-b")?;
    assert_contains(a.request_certificate("b").unwrap_err(), "does not know this agent as b");
    assert_contains(a.open_stream(None, vec![]).err().unwrap(), "needs a client certificate");

    // The hub accepts only a public key, so a CSR cannot ask for another name or for a CA.
    let mut ca_params = CertificateParams::new(["b".to_owned()])?;
    ca_params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let csr = ca_params.serialize_request(&KeyPair::generate()?)?.der().to_vec();
    let error = a.send_certify_request("a", |request| request.tls_key = csr.into()).unwrap_err();
    assert_contains(error, "must be a raw Ed25519 public key");

    let proof_from_b = b.identity_proof(&b.dial(None)?);
    let tls_key = PrivateKey::generate()?.public_bytes();
    let replayed = a.send_certify_request("b", |request| {
        request.proof = Some(proof_from_b);
        request.tls_key = tls_key;
    });
    assert_contains(replayed.unwrap_err(), "not signed for this connection");

    let credential = a.request_certificate("a")?;
    check_is_client_certificate_of_a(&credential)?;

    // Member a reports that b's app is Ready, with the stamp and content that b was sent.
    fleet.create_app("theirs", spec().on_clusters(&["b"]))?;
    let mut stream_of_b = b.connect_as("b", vec![])?;
    let forged_report =
        ready_report(AppId::new(&fleet.namespace, "theirs"), stream_of_b.next_instruction()??);
    let malformed_report = wire::Report {
        app: Some(wire::AppId { namespace: "../..".into(), name: "x".into() }),
        ..Default::default()
    };
    let mut stream_of_a = a.open_stream(Some(&credential), vec![malformed_report, forged_report.into()])?;
    fleet.wait_for_orphans("a", &["theirs"])?;
    fleet.wait_for_cluster_states("theirs", &["b Progressing Sending"])?;

    fleet.create_app("mine", spec().on_clusters(&["a"]))?;
    assert_eq!(stream_of_a.next_instruction()??.app.unwrap().name, "mine");
    Ok(())
}

fn check_is_client_certificate_of_a(credential: &Credential) -> Result<()> {
    let (_, certificate) = x509_parser::parse_x509_certificate(&credential.chain[0])?;
    assert!(certificate.subject().to_string().starts_with("CN=a,"));
    assert!(!certificate.is_ca() && certificate.subject_alternative_name()?.is_none());
    let usage = certificate.extended_key_usage()?.unwrap().value;
    assert!(usage.client_auth && !usage.server_auth, "{usage:?}");
    Ok(())
}

/// Returns the report of an agent that has applied `instruction` and whose pod is ready.
fn ready_report(app: AppId, instruction: wire::Instruction) -> Report {
    let slot = Slot {
        stamp: instruction.stamp.unwrap().into(),
        born: Born(instruction.born),
        intent: Intent::Run(ChildSet::from_json(instruction.children).digest()),
        held_until: None,
        tasks: None,
    };
    let health = Health { phase: Phase::Done, ready_replicas: 1, ..Health::default() };
    Report { app, slot: Some(slot), health, refusal: None }
}

#[test]
fn an_agent_is_not_sent_an_app_that_needs_a_capability_it_lacks() -> Result<()> {
    let fleet = TestFleet::start()?;
    let mut old_agent = FakeAgent::enrol(&fleet.invite("old")?, "uid")?;
    old_agent.capabilities =
        ["v1/ConfigMap", "apps/v1/Deployment", "from-a-later-release"].map(String::from).into();
    let mut stream = old_agent.connect_as("old", vec![])?;

    fleet.create_app("shop", spec())?;
    fleet.wait_for_cluster_states("shop", &["old Pending AgentTooOld"])?;
    assert_contains(fleet.cli(&["status", "shop"])?, "lacks v1/Service; upgrade the agent");
    fleet.create_app("worker", spec().set("ports", json!([])))?;
    assert_eq!(stream.next_instruction()??.app.unwrap().name, "worker");
    assert_contains(fleet.doctor()?.text, "the agent on old is at fake");
    Ok(())
}
