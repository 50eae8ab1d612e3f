//! Tokens, certificates, and what a member can and cannot claim.

use std::time::Duration;

use anyhow::Result;
use flotilla_e2e::wait;
use flotilla_proto::{
    AppId, Born, ChildSet, Digest, Health, Intent, JoinToken, Phase, Report, Slot,
    grpc::{PrivateKey, wire},
};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;

use crate::rig::{Fleet, Impostor, Member, assert_one_line, assert_says};

#[test]
fn a_bad_token_gets_one_line_that_names_the_cause_and_a_padded_one_works() -> Result<()> {
    let fleet = Fleet::start()?;
    let expired = fleet.cli(&["cluster", "invite", "b", "--ttl=1s", "-o", "token"])?;
    let (spent, good, withdrawn) = (fleet.invite("a")?, fleet.invite("b")?, fleet.invite("gone")?);
    let mut a = Member::new(&fleet, "a", Fleet::shared("a"), &spent)?;
    a.agent.start()?;
    fleet.cli(&["cluster", "remove", "gone"])?;
    let other_fleet = Fleet::start()?;
    fleet.let_renewals_pass(2)?;

    let mut unknown: JoinToken = good.parse()?;
    unknown.secret.0.push('x');
    let mut b = Member::new(&fleet, "b", Fleet::shared("b"), "")?;
    for (token, cause) in [
        (spent, "is spent"),
        (expired, "expired at"),
        (withdrawn, "was withdrawn"),
        (unknown.reveal(), "does not know this join token"),
        (good[..good.len() - 30].to_owned(), "is cut off"),
        (good.replacen("eyJ", "eyj", 1), "is mistyped"),
        ("hunter2".into(), "does not start with"),
        (other_fleet.invite("b")?, "has another CA"),
    ] {
        b.agent.env = vec![("FLOTILLA_TOKEN", token.clone())];
        let log = b.agent.fail_to_start()?;
        assert_one_line(&log, cause);
        assert!(!log.contains(token.trim()));
    }
    b.agent.env.clear();
    assert_one_line(&b.agent.fail_to_start()?, "give it a token");

    let file = fleet.sandbox.write("token", format!("  \n{}\r\n{} \n", &good[..70], &good[70..]))?;
    b.agent.set("--token-file", file.display());
    b.agent.start()?;
    fleet.wait_for_cluster("b", "Connected")?;

    let secret = good.parse::<JoinToken>()?.secret.0;
    let stored = fleet.cluster.kubectl(&[
        "get",
        "secrets",
        "-A",
        "-o",
        "go-template={{range .items}}{{range .data}}{{base64decode .}}{{end}}{{end}}",
    ])?;
    assert_says(&stored, &Digest::of(&secret).to_string());
    assert!([stored, fleet.hub.whole_log(), b.agent.whole_log()].iter().all(|text| !text.contains(&secret)));
    Ok(())
}

#[test]
fn a_removed_cluster_loses_its_stream_and_cannot_renew() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    // No timer of the hub can end the stream within the test, so only the removal can.
    fleet.hub.set("--lost-after", "1h");
    fleet.hub.start()?;
    let agent = Impostor::enrol(&fleet.invite("a")?, "uid-a")?;
    let credential = agent.certify("a")?;
    let mut stream = agent.link(Some(&credential), vec![])?;
    fleet.wait_for_cluster("a", "Connected")?;

    let ended = wait::within(Duration::from_secs(2), "ending the stream", || {
        fleet.cli(&["cluster", "remove", "a"])?;
        stream.next()
    })?;
    assert_says(ended.unwrap_err(), "the cluster was removed");
    let refusal = "the hub does not know this agent as a";
    assert_says(agent.certify("a").unwrap_err(), refusal);
    assert_says(agent.link(Some(&credential), vec![]).err().unwrap(), refusal);

    // Nor is the old certificate worth anything once the name has passed to another cluster.
    Impostor::enrol(&fleet.invite("a")?, "uid-new")?;
    assert_says(agent.link(Some(&credential), vec![]).err().unwrap(), refusal);
    Ok(())
}

#[test]
fn a_member_speaks_only_for_itself_and_gets_only_its_own_certificate() -> Result<()> {
    let fleet = Fleet::start()?;
    let a = Impostor::enrol(&fleet.invite("a")?, "uid-a")?;
    let b = Impostor::enrol(&fleet.invite("b")?, "uid-b")?;
    assert_says(a.certify("b").unwrap_err(), "does not know this agent as b");
    assert_says(a.link(None, vec![]).err().unwrap(), "needs a client certificate");

    let mut greedy = CertificateParams::new(["b".to_owned()])?;
    greedy.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let csr = greedy.serialize_request(&KeyPair::generate()?)?.der().to_vec();
    assert_says(
        a.ask_to_certify("a", |request| request.tls_key = csr.into()).unwrap_err(),
        "must be a raw Ed25519 public key",
    );
    let (overheard, key) = (b.prove(&b.dial(None)?), PrivateKey::generate()?.public_bytes());
    let replayed = a.ask_to_certify("b", |request| (request.proof, request.tls_key) = (Some(overheard), key));
    assert_says(replayed.unwrap_err(), "not signed for this connection");

    let credential = a.certify("a")?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&credential.chain[0])?;
    assert!(certificate.subject().to_string().starts_with("CN=a,"));
    assert!(!certificate.is_ca() && certificate.subject_alternative_name()?.is_none());
    let usage = certificate.extended_key_usage()?.unwrap().value;
    assert_eq!((usage.client_auth, usage.server_auth), (true, false));

    // A claims, with the very stamp and content that b was sent, that b's app is Ready.
    fleet.create("theirs", json!({"placement": {"clusters": ["b"]}}))?;
    let mut stream_of_b = b.link(Some(&b.certify("b")?), vec![])?;
    let sent = stream_of_b.next()??;
    let intent = Intent::Run(ChildSet::from_json(sent.children).digest());
    let claim = Report {
        app: AppId::new(&fleet.namespace, "theirs"),
        slot: Some(Slot {
            stamp: sent.stamp.unwrap().into(),
            born: Born(sent.born),
            intent,
            held_until: None,
        }),
        health: Health { phase: Phase::Done, ready_replicas: 1, ..Health::default() },
        refusal: None,
    };
    let nonsense = wire::Report {
        app: Some(wire::AppId { namespace: "../..".into(), name: "x".into() }),
        ..Default::default()
    };
    let mut stream_of_a = a.link(Some(&credential), vec![nonsense, claim.into()])?;
    fleet.wait_for_orphans("a", &["theirs"])?;
    fleet.wait_for_rows("theirs", &["b Progressing Sending"])?;

    fleet.create("mine", json!({"placement": {"clusters": ["a"]}}))?;
    assert_eq!(stream_of_a.next()??.app.unwrap().name, "mine");
    Ok(())
}

#[test]
fn an_agent_is_sent_nothing_that_it_has_not_named_as_a_capability() -> Result<()> {
    let fleet = Fleet::start()?;
    let mut old = Impostor::enrol(&fleet.invite("old")?, "uid")?;
    old.capabilities =
        ["v1/ConfigMap", "apps/v1/Deployment", "from-a-later-release"].map(String::from).into();
    let mut stream = old.link(Some(&old.certify("old")?), vec![])?;

    fleet.create("shop", json!({}))?;
    fleet.wait_for_rows("shop", &["old Pending AgentTooOld"])?;
    assert_says(fleet.cli(&["status", "shop"])?, "lacks v1/Service; upgrade the agent");
    fleet.create("worker", json!({"ports": []}))?;
    assert_eq!(stream.next()??.app.unwrap().name, "worker");
    assert_says(fleet.doctor()?.0, "the agent on old is at impostor");
    Ok(())
}
