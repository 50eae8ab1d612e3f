//! Certificates are renewed and CAs are rotated with no restart, and with no manual step on a member.

use anyhow::Result;
use flotilla_e2e::{sandbox, wait};
use flotilla_proto::{Digest, grpc::pin_of};
use rcgen::{BasicConstraints, CertificateParams, IsCa, KeyPair};
use serde_json::{Value, json};

use crate::harness::{
    HUB_NAMESPACE, HUB_SECRET_PATH, TestFleet, TestMember, assert_contains, spec, wait_until_true,
};

fn wait_for_pin(member: &TestMember, pin: Digest) -> Result<()> {
    wait::until_equal("the agent to pin the CA", json!(pin), || Ok(member.membership()?["pin"].take()))
}

fn certificate_count(member: &TestMember) -> Result<u64> {
    member.agent.metric("flotilla_agent_certificates_total")
}

#[test]
fn certificates_are_renewed_without_api_writes_and_after_they_expire() -> Result<()> {
    let fleet = TestFleet::start_with(&[("--cert-lifetime", "2s")])?;
    let a = fleet.join("a")?;
    fleet.deploy("shop", spec())?;
    fleet.wait_for_member_status("a", "apps", 1)?;
    let stored_state = || anyhow::Ok((fleet.app("shop")?, fleet.member_cluster("a")?, a.writes()?));
    let initial_state = stored_state()?;
    let initial_count = certificate_count(&a)?;

    // Each certificate is used for at least half of its lifetime.
    wait_until_true("five lifetimes to pass", || Ok(certificate_count(&a)? >= initial_count + 11))?;
    assert_eq!(stored_state()?, initial_state);

    a.cut_network();
    fleet.wait_for_reason("shop", "ClustersUnreachable")?;
    a.restore_network();
    fleet.wait_until_ready("shop").map(drop)
}

#[test]
fn a_disconnected_agent_and_an_unused_token_survive_two_ca_rotations() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let connected = fleet.join("a")?;
    let disconnected = fleet.join("b")?;
    let unused_token = fleet.invite("c")?;
    fleet.deploy("shop", spec())?;
    let first_pin = fleet.profile()?.pin;

    disconnected.cut_network();
    for _ in 0..2 {
        assert_contains(fleet.cli(&["ca", "rotate"])?, "The CA is rotated");
        wait_for_pin(&connected, fleet.profile()?.pin)?;
    }
    let last_pin = fleet.profile()?.pin;
    assert_ne!(last_pin, first_pin);
    assert_eq!(disconnected.membership()?["pin"], json!(first_pin));

    fleet.hub.restart()?;
    disconnected.restore_network();
    let mut late_joiner = fleet.unstarted_member_with_token("c", &unused_token)?;
    late_joiner.agent.start()?;
    fleet.set_image("shop", "shop:2")?;
    for member in [&connected, &disconnected, &late_joiner] {
        member.wait_for_image("shop", "shop:2")?;
        wait_for_pin(member, last_pin)?;
    }
    Ok(())
}

/// Returns a Secret that holds a new CA, and that CA's pin. Like a renewal by cert-manager, it has a new key and the
/// same subject.
fn new_ca_secret() -> Result<(Value, Digest)> {
    let key = KeyPair::generate()?;
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    let certificate = params.self_signed(&key)?;
    let data = json!({"tls.crt": certificate.pem(), "tls.key": key.serialize_pem()});
    Ok((json!({"metadata": {"name": "fleet-ca"}, "stringData": data}), pin_of(certificate.der())?))
}

#[test]
fn the_hub_reloads_an_external_ca_secret_and_keeps_the_last_valid_ca() -> Result<()> {
    let mut fleet = TestFleet::unstarted()?;
    let secrets_path = format!("/api/v1/namespaces/{HUB_NAMESPACE}/secrets");
    let ca_secret_path = format!("{secrets_path}/fleet-ca");

    fleet.hub.set_flag("--ca-secret", "fleet-ca");
    fleet.hub.launch()?.wait_for_log("cannot use the CA in the Secret fleet-ca: it does not exist")?;
    let (secret, pin) = new_ca_secret()?;
    fleet.cluster.create(&secrets_path, &secret)?;
    wait::until_equal("the CA", pin, || Ok(fleet.profile()?.pin))?;
    let a = fleet.join("a")?;
    assert_contains(fleet.cli(&["ca", "rotate"]).unwrap_err(), "renew it there");

    a.cut_network();
    for _ in 0..2 {
        let (secret, pin) = new_ca_secret()?;
        fleet.cluster.patch(&ca_secret_path, &secret)?;
        wait::until_equal("the renewed CA", pin, || Ok(fleet.profile()?.pin))?;
    }
    let last_valid_pin = fleet.profile()?.pin;
    fleet.cluster.patch(&ca_secret_path, &json!({"stringData": {"tls.key": "garbage"}}))?;
    fleet.hub.process()?.wait_for_log("keeping the CA that is in use")?;
    a.restore_network();
    wait_for_pin(&a, last_valid_pin)?;
    fleet.deploy("shop", spec())
}

#[test]
fn a_running_hub_restores_its_key_secret_and_a_starting_hub_does_not_generate_a_new_one() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let stored_keys = || anyhow::Ok(fleet.cluster.get(HUB_SECRET_PATH)?["data"].clone());
    let previous_keys = stored_keys()?;
    fleet.cli(&["ca", "rotate"])?;
    let current_keys = stored_keys()?;

    fleet.cluster.patch(HUB_SECRET_PATH, &json!({"data": previous_keys}))?;
    wait::until_equal("the reverted keys to be restored", current_keys.clone(), stored_keys)?;
    fleet.cluster.delete(HUB_SECRET_PATH)?;
    wait::until_equal("the deleted keys to be restored", current_keys, stored_keys)?;

    fleet.hub.stop()?;
    fleet.cluster.delete(HUB_SECRET_PATH)?;
    let log = fleet.hub.fail_to_start()?;
    assert_contains(log, "with the fleet's keys is missing; run `flotilla restore --keys-only`");
    Ok(())
}

/// Compiles `clock_skew.c`, and returns the path of the shared library.
fn build_clock_skew_library(fleet: &TestFleet) -> Result<String> {
    let source = fleet.write_file("clock_skew.c", include_str!("clock_skew.c"))?;
    let library = fleet.file_path("clock_skew.so")?;
    let args = ["-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o", &library, &source];
    sandbox::run(fleet.sandbox.command_with_environment("cc").args(args))?;
    Ok(library)
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "it shifts the clock with LD_PRELOAD")]
fn an_agent_with_ten_minutes_of_clock_skew_enrols_and_stays_connected() -> Result<()> {
    let fleet = TestFleet::start_with(&[("--cert-lifetime", "16s")])?;
    let library = build_clock_skew_library(&fleet)?;

    let mut members = Vec::new();
    for (name, skew) in [("a", 600), ("b", -600)] {
        let token = fleet.cli(&["cluster", "invite", name, "--ttl=5m", "-o", "token"])?;
        let mut member = fleet.unstarted_member_with_token(name, &token)?;
        member.agent.env.extend([("LD_PRELOAD", library.clone()), ("SKEW_SECONDS", skew.to_string())]);
        member.agent.start()?;
        let reported_skew = fleet.wait_until_connected(name)?["clockSkewSeconds"].as_i64().unwrap();
        assert!(reported_skew.abs_diff(skew) < 30, "{reported_skew}");
        members.push(member);
    }
    fleet.deploy("shop", spec())?;
    let ready_app = fleet.app("shop")?;
    fleet.wait_for_lease_renewals(6)?;

    assert_eq!(fleet.app("shop")?, ready_app);
    for member in &members {
        assert!(certificate_count(member)? >= 2);
        assert!(!member.agent.full_log().contains("no stream to the hub"));
    }
    let doctor = fleet.doctor()?;
    assert!(doctor.passed && doctor.text.contains("the clock on a, b is up to"), "{doctor:?}");
    Ok(())
}
