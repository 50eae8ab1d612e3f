//! A member's copy of a delivered Secret stays correct when its source changes type or is deleted.

use anyhow::{Result, ensure};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{TestFleet, TestMember, assert_contains, name_of, spec};

fn wait_for_copy(member: &TestMember, name: &str, secret_type: &str, data: &Value) -> Result<()> {
    wait::until_equal(&format!("the Secret {name}"), json!([secret_type, data]), || {
        let copy = member.get(&format!("secrets/{name}"))?;
        Ok(json!([copy["type"], copy["data"]]))
    })
}

/// Makes the member reject every Secret of this type in the test's namespace.
fn forbid_type(fleet: &TestFleet, member: &TestMember, secret_type: &str) -> Result<()> {
    let (root, name) = ("/apis/admissionregistration.k8s.io/v1", &fleet.namespace);
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]});
    let policy = json!({
        "matchConstraints": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}, "resourceRules": [rule]},
        "validations": [{"expression": format!("object.type != '{secret_type}'")}],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (plural, spec) in
        [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)]
    {
        member
            .cluster
            .create(&format!("{root}/{plural}"), &json!({"metadata": {"name": name}, "spec": spec}))?;
    }
    let probe = json!({"metadata": {"name": "probe"}, "type": secret_type});
    wait::until("the policy", || {
        ensure!(member.cluster.create(&member.path("secrets?dryRun=All"), &probe).is_err(), "not in force");
        Ok(())
    })
}

#[test]
fn a_copy_is_replaced_when_it_cannot_be_updated_unless_its_replacement_would_be_refused() -> Result<()> {
    let fleet = TestFleet::start_with_secret_delivery()?;
    let a = fleet.start_member_accepting_secrets("a")?;
    // Each entry has a source's name, its final type, and two sets of values that are valid for that type.
    let sources = [
        (
            "cert",
            "kubernetes.io/tls",
            ["MQ==", "Mg=="].map(|value| json!({"tls.crt": value, "tls.key": value})),
        ),
        (
            "pull",
            "kubernetes.io/dockerconfigjson",
            ["e30=", "eyB9"].map(|value| json!({".dockerconfigjson": value})),
        ),
    ];
    sources
        .iter()
        .try_for_each(|(name, _, [first, _])| fleet.create_deliverable_secret(name, "Opaque", first))?;
    let ingress = json!({"enabled": true, "hosts": ["shop.example.com"], "tls": [{"secretName": "cert"}]});
    fleet.deploy("shop", spec().set("ingress", ingress).image_pull_secret("pull"))?;

    // A Secret's type cannot be updated, so the agent replaces the copy.
    for (name, secret_type, [first, second]) in &sources {
        let copy = format!("shop-{name}");
        wait_for_copy(&a, &copy, "Opaque", first)?;
        fleet.cluster.delete(&fleet.secret_path(name))?;
        fleet.create_deliverable_secret(name, secret_type, first)?;
        wait_for_copy(&a, &copy, secret_type, first)?;
        fleet.cluster.patch(&fleet.secret_path(name), &json!({"data": second}))?;
        wait_for_copy(&a, &copy, secret_type, second)?;
    }

    // It also replaces a copy that someone has made immutable.
    let (_, secret_type, [first, second]) = &sources[0];
    a.kubectl(&["patch", "secret/shop-cert", "-p", r#"{"immutable": true}"#])?;
    fleet.cluster.patch(&fleet.secret_path("cert"), &json!({"data": first}))?;
    wait_for_copy(&a, "shop-cert", secret_type, first)?;
    fleet.wait_until_ready("shop")?;

    // It keeps the old copy if the member would reject the new one.
    forbid_type(&fleet, &a, "example.com/forbidden")?;
    let uid = a.get("secrets/shop-cert")?["metadata"]["uid"].take();
    fleet.cluster.delete(&fleet.secret_path("cert"))?;
    fleet.create_deliverable_secret("cert", "example.com/forbidden", second)?;
    fleet.wait_for_cluster_states("shop", &["a Failed AdmissionRefused"])?;
    assert_eq!(a.get("secrets/shop-cert")?["metadata"]["uid"], uid);
    Ok(())
}

#[test]
fn a_copy_whose_source_was_deleted_is_repaired_from_the_record_or_reported() -> Result<()> {
    let fleet = TestFleet::start_with_secret_delivery()?;
    let mut a = fleet.start_member_accepting_secrets("a")?;
    let data = json!({"key": "aHVudGVyLTIy"});
    fleet.create_deliverable_secret("api", "Opaque", &data)?;
    fleet.deploy("shop", spec().env_from_secret("api"))?;
    let copy = wait::until("the copy", || {
        let copies = a.list("secrets", "shop")?;
        ensure!(copies.len() == 1, "there are {}", copies.len());
        Ok(name_of(&copies[0]).to_owned())
    })?;
    let copy_path = a.path(&format!("secrets/{copy}"));

    let records = format!("/api/v1/namespaces/{}/secrets", a.agent_namespace);
    let record = |a: &TestMember| {
        a.cluster
            .get(&format!("{records}?labelSelector=flotilla.dev/holds=record"))
            .map(|mut list| list["items"][0].take())
    };
    let children_before = record(&a)?["data"]["children"].take();
    fleet.cluster.delete(&fleet.secret_path("api"))?;
    wait::until("the hub to stop sending the values", || {
        ensure!(record(&a)?["data"]["children"] != children_before, "the record is unchanged");
        Ok(())
    })?;
    a.cluster.delete(&copy_path)?;
    wait_for_copy(&a, &copy, "Opaque", &data)?;

    // The record keeps the values through a later instruction and a restart of the agent.
    fleet.roll_out("shop", spec().image("shop:2"))?;
    a.agent.kill();
    a.cluster.delete(&copy_path)?;
    a.agent.start()?;
    wait_for_copy(&a, &copy, "Opaque", &data)?;

    // A record from an earlier release holds no values, so the copy cannot be repaired.
    a.agent.kill();
    let record_path = format!("{records}/{}", name_of(&record(&a)?));
    a.cluster.patch(&record_path, &json!({"data": {"retained": null}}))?;
    a.agent.start()?;
    a.cluster.delete(&copy_path)?;
    fleet.wait_for_cluster_states("shop", &["a Failed MissingSecret"])?;
    assert_contains(
        &fleet.app_status("shop")?["clusters"][0]["message"],
        &format!("{copy} cannot be repaired"),
    );

    fleet.create_deliverable_secret("api", "Opaque", &data)?;
    fleet.wait_until_ready("shop")?;
    wait_for_copy(&a, &copy, "Opaque", &data)?;
    assert!(!a.agent.full_log().contains("aHVudGVyLTIy"));
    Ok(())
}
