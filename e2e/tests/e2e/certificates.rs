//! Certificates and CAs come and go, with no restart and no visit to a member.

use anyhow::{Result, ensure};
use flotilla_e2e::{relay::Wire, sandbox, wait};
use flotilla_proto::{Digest, grpc::pin_of};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::json;

use crate::rig::{Fleet, HUB_NAMESPACE, Member, assert_says, member_path};

fn wait_for_pin(member: &Member, pin: Digest) -> Result<()> {
    wait::until_equal("the agent's pin", json!(pin), || Ok(member.membership()?["pin"].take()))
}

#[test]
fn certificates_are_renewed_with_no_write_and_after_expiry() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    fleet.hub.set("--cert-lifetime", "2s");
    fleet.hub.start()?;
    let a = fleet.join("a")?;
    fleet.create_ready("shop", json!({}))?;
    fleet.wait_for_member_field("a", "apps", json!(1))?;
    let state =
        || Ok::<_, anyhow::Error>((fleet.app("shop")?, fleet.cluster.get(&member_path("a"))?, a.writes()?));
    let (before, issued) = (state()?, a.agent.metric("flotilla_agent_certificates_total")?);

    // Each is used for at least half its lifetime.
    wait::until("five lifetimes", || {
        ensure!(a.agent.metric("flotilla_agent_certificates_total")? >= issued + 11, "fewer so far");
        Ok(())
    })?;
    assert_eq!(state()?, before);

    a.relay.set(Wire::Cut);
    fleet.wait_for("shop", "ClustersUnreachable")?;
    a.relay.set(Wire::Open);
    fleet.wait_for("shop", "Ready").map(drop)
}

#[test]
fn an_agent_and_a_token_outlast_two_rotations_that_they_miss() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let (here, away, token) = (fleet.join("a")?, fleet.join("b")?, fleet.invite("c")?);
    fleet.create_ready("shop", json!({}))?;
    let first = fleet.profile()?.pin;

    away.relay.set(Wire::Cut);
    for _ in 0..2 {
        assert_says(fleet.cli(&["ca", "rotate"])?, "The CA is rotated");
        wait_for_pin(&here, fleet.profile()?.pin)?;
    }
    let last = fleet.profile()?.pin;
    assert_ne!(last, first);
    assert_eq!(away.membership()?["pin"], json!(first));

    fleet.hub.restart()?;
    away.relay.set(Wire::Open);
    let mut late = Member::new(&fleet, "c", Fleet::shared("c"), &token)?;
    late.agent.start()?;
    fleet.edit("shop", json!({"image": "shop:2"}))?;
    for member in [&here, &away, &late] {
        member.wait_for_image("shop", "shop:2")?;
        wait_for_pin(member, last)?;
    }
    Ok(())
}

#[test]
fn the_hub_follows_a_ca_in_a_secret_and_keeps_the_last_good_one() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    let secrets = format!("/api/v1/namespaces/{HUB_NAMESPACE}/secrets");
    // Like cert-manager's renewals: a new key under the same subject.
    let issue = || {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate()?);
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        let certificate = params.self_signed(&key)?;
        let secret = json!({"metadata": {"name": "fleet-ca"}, "stringData": {"tls.crt": certificate.pem(), "tls.key": key.serialize_pem()}});
        Ok::<_, anyhow::Error>((secret, pin_of(certificate.der())?))
    };

    fleet.hub.set("--ca-secret", "fleet-ca");
    fleet.hub.launch()?.wait_for_log("cannot use the CA in the Secret fleet-ca: it does not exist")?;
    let (secret, pin) = issue()?;
    fleet.cluster.create(&secrets, &secret)?;
    wait::until_equal("the CA", pin, || Ok(fleet.profile()?.pin))?;
    let a = fleet.join("a")?;
    assert_says(fleet.cli(&["ca", "rotate"]).unwrap_err(), "renew it there");

    a.relay.set(Wire::Cut);
    for _ in 0..2 {
        let (secret, pin) = issue()?;
        fleet.cluster.patch(&format!("{secrets}/fleet-ca"), &secret)?;
        wait::until_equal("the renewed CA", pin, || Ok(fleet.profile()?.pin))?;
    }
    let good = fleet.profile()?.pin;
    fleet.cluster.patch(&format!("{secrets}/fleet-ca"), &json!({"stringData": {"tls.key": "garbage"}}))?;
    fleet.hub.process()?.wait_for_log("keeping the CA that is in use")?;
    a.relay.set(Wire::Open);
    wait_for_pin(&a, good)?;
    fleet.create_ready("shop", json!({}))
}

#[test]
fn lost_keys_are_put_back_by_a_running_hub_and_never_replaced_in_silence() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let path = format!("/api/v1/namespaces/{HUB_NAMESPACE}/secrets/flotilla-hub");
    let earlier = fleet.cluster.get(&path)?["data"].take();
    fleet.cli(&["ca", "rotate"])?;
    let keys = fleet.cluster.get(&path)?["data"].take();
    fleet.cluster.patch(&path, &json!({"data": earlier}))?;
    wait::until_equal("the later keys", keys.clone(), || Ok(fleet.cluster.get(&path)?["data"].clone()))?;
    fleet.cluster.delete(&path)?;
    wait::until_equal("the keys", keys, || Ok(fleet.cluster.get(&path)?["data"].clone()))?;

    fleet.hub.stop()?;
    fleet.cluster.delete(&path)?;
    assert_says(
        fleet.hub.fail_to_start()?,
        "with the fleet's keys is missing; run `flotilla restore --keys-only`",
    );
    Ok(())
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it shifts the clock with LD_PRELOAD")]
fn an_agent_whose_clock_is_ten_minutes_off_enrols_and_stays_connected() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    fleet.hub.set("--cert-lifetime", "16s");
    fleet.hub.start()?;
    let (source, library) =
        (fleet.sandbox.write("skew.c", include_str!("skew.c"))?, fleet.sandbox.path("skew.so"));
    let flags = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"];
    sandbox::run(fleet.sandbox.command_with_environment("cc").args(flags).arg(&library).arg(source))?;

    let mut members = Vec::new();
    for (name, skew) in [("a", 600), ("b", -600)] {
        let token = fleet.cli(&["cluster", "invite", name, "--ttl=5m", "-o", "token"])?;
        let mut member = Member::new(&fleet, name, Fleet::shared(name), &token)?;
        member
            .agent
            .env
            .extend([("LD_PRELOAD", library.display().to_string()), ("SKEW_SECONDS", skew.to_string())]);
        member.agent.start()?;
        let shown = fleet.wait_for_cluster(name, "Connected")?["clockSkewSeconds"].as_i64().unwrap();
        assert!(shown.abs_diff(skew) < 30, "{shown}");
        members.push(member);
    }
    fleet.create_ready("shop", json!({}))?;
    let ready = fleet.app("shop")?;
    fleet.let_renewals_pass(6)?;

    assert_eq!(fleet.app("shop")?, ready);
    for member in &members {
        assert!(member.agent.metric("flotilla_agent_certificates_total")? >= 2);
        assert!(!member.agent.whole_log().contains("no stream to the hub"));
    }
    let (findings, passed) = fleet.doctor()?;
    assert!(passed && findings.contains("the clock on a, b is up to"), "{findings}");
    Ok(())
}
