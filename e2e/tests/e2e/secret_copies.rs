//! The member's copy of a delivered Secret, when its source changes type or vanishes.

use anyhow::{Result, ensure};
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::rig::{Fleet, Member, assert_says};

/// A fleet with one member, on which Secrets are delivered.
pub fn delivering_fleet() -> Result<(Fleet, Member)> {
    let mut fleet = Fleet::unstarted()?;
    fleet.hub.enable(&fleet.cluster, "deliverSecrets", "--deliver-secrets")?;
    fleet.hub.start()?;
    let mut a = Member::new(&fleet, "a", Fleet::shared("a"), &fleet.invite("a")?)?;
    a.agent.enable(&a.cluster, "acceptSecrets", "--accept-secrets")?;
    a.agent.start()?;
    Ok((fleet, a))
}

pub fn source_path(fleet: &Fleet, name: &str) -> String {
    format!("/api/v1/namespaces/{}/secrets/{name}", fleet.namespace)
}

/// Makes a Secret on the hub that is labelled for delivery.
pub fn offer(fleet: &Fleet, name: &str, kind: &str, data: Value) -> Result<()> {
    let metadata = json!({"name": name, "labels": {"flotilla.dev/deliver": "true"}});
    let secret = json!({"metadata": metadata, "type": kind, "data": data});
    fleet.cluster.create(&format!("/api/v1/namespaces/{}/secrets", fleet.namespace), &secret).map(drop)
}

fn wait_for_copy(member: &Member, name: &str, kind: &str, data: &Value) -> Result<()> {
    wait::until_equal(&format!("the Secret {name}"), json!([kind, data]), || {
        let copy = member.get(&format!("secrets/{name}"))?;
        Ok(json!([copy["type"], copy["data"]]))
    })
}

/// Has the member refuse every Secret of this type in the test's namespace.
fn forbid_type(fleet: &Fleet, member: &Member, kind: &str) -> Result<()> {
    let (root, name) = ("/apis/admissionregistration.k8s.io/v1", &fleet.namespace);
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["secrets"], "operations": ["CREATE"]});
    let policy = json!({
        "matchConstraints": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}}, "resourceRules": [rule]},
        "validations": [{"expression": format!("object.type != '{kind}'")}],
    });
    let binding = json!({"policyName": name, "validationActions": ["Deny"]});
    for (plural, spec) in
        [("validatingadmissionpolicies", policy), ("validatingadmissionpolicybindings", binding)]
    {
        member
            .cluster
            .create(&format!("{root}/{plural}"), &json!({"metadata": {"name": name}, "spec": spec}))?;
    }
    let probe = json!({"metadata": {"name": "probe"}, "type": kind});
    wait::until("the policy", || {
        ensure!(member.cluster.create(&member.path("secrets?dryRun=All"), &probe).is_err(), "not in force");
        Ok(())
    })
}

#[test]
fn a_copy_is_replaced_when_it_cannot_be_updated_unless_its_replacement_would_be_refused() -> Result<()> {
    let (fleet, a) = delivering_fleet()?;
    // Each source's name, its right type, and two sets of values that are valid for that type.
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
    sources.iter().try_for_each(|(name, _, [first, _])| offer(&fleet, name, "Opaque", first.clone()))?;
    let ingress = json!({"enabled": true, "hosts": ["shop.example.com"], "tls": [{"secretName": "cert"}]});
    fleet.create_ready("shop", json!({"ingress": ingress, "imagePullSecrets": [{"name": "pull"}]}))?;

    for (name, kind, [first, second]) in &sources {
        let copy = format!("shop-{name}");
        wait_for_copy(&a, &copy, "Opaque", first)?;
        fleet.cluster.delete(&source_path(&fleet, name))?;
        offer(&fleet, name, kind, first.clone())?;
        wait_for_copy(&a, &copy, kind, first)?;
        fleet.cluster.patch(&source_path(&fleet, name), &json!({"data": second}))?;
        wait_for_copy(&a, &copy, kind, second)?;
    }

    let (_, kind, [first, second]) = &sources[0];
    a.kubectl(&["patch", "secret/shop-cert", "-p", r#"{"immutable": true}"#])?;
    fleet.cluster.patch(&source_path(&fleet, "cert"), &json!({"data": first}))?;
    wait_for_copy(&a, "shop-cert", kind, first)?;
    fleet.wait_for("shop", "Ready")?;

    forbid_type(&fleet, &a, "example.com/forbidden")?;
    let uid = a.get("secrets/shop-cert")?["metadata"]["uid"].take();
    fleet.cluster.delete(&source_path(&fleet, "cert"))?;
    offer(&fleet, "cert", "example.com/forbidden", second.clone())?;
    fleet.wait_for_rows("shop", &["a Failed AdmissionRefused"])?;
    assert_eq!(a.get("secrets/shop-cert")?["metadata"]["uid"], uid);
    Ok(())
}

#[test]
fn a_copy_whose_source_has_vanished_is_repaired_from_the_record_or_named_in_the_status() -> Result<()> {
    let (fleet, mut a) = delivering_fleet()?;
    let data = json!({"key": "aHVudGVyLTIy"});
    offer(&fleet, "api", "Opaque", data.clone())?;
    fleet.create_ready("shop", json!({"envFrom": [{"secretRef": {"name": "api"}}]}))?;
    let copy = wait::until("the copy", || {
        let copies = a.list("secrets", "shop")?;
        ensure!(copies.len() == 1, "there are {}", copies.len());
        Ok(copies[0]["metadata"]["name"].as_str().unwrap().to_owned())
    })?;
    let copy_path = a.path(&format!("secrets/{copy}"));

    let records = format!("/api/v1/namespaces/{}/secrets", a.agent_namespace);
    let record = |a: &Member| {
        a.cluster
            .get(&format!("{records}?labelSelector=flotilla.dev/holds=record"))
            .map(|mut list| list["items"][0].take())
    };
    let with_source = record(&a)?["data"]["children"].take();
    fleet.cluster.delete(&source_path(&fleet, "api"))?;
    wait::until("the hub to stop sending the values", || {
        ensure!(record(&a)?["data"]["children"] != with_source, "the record is unchanged");
        Ok(())
    })?;
    a.cluster.delete(&copy_path)?;
    wait_for_copy(&a, &copy, "Opaque", &data)?;

    // The values outlast both a later instruction and the agent's process.
    fleet.edit("shop", json!({"image": "shop:2"}))?;
    fleet.wait_for("shop", "Ready")?;
    a.agent.kill();
    a.cluster.delete(&copy_path)?;
    a.agent.start()?;
    wait_for_copy(&a, &copy, "Opaque", &data)?;

    // An earlier release wrote its records without the values.
    a.agent.kill();
    let record_path = format!("{records}/{}", record(&a)?["metadata"]["name"].as_str().unwrap());
    a.cluster.patch(&record_path, &json!({"data": {"retained": null}}))?;
    a.agent.start()?;
    a.cluster.delete(&copy_path)?;
    fleet.wait_for_rows("shop", &["a Failed MissingSecret"])?;
    assert_says(
        &fleet.app("shop")?["status"]["clusters"][0]["message"],
        &format!("{copy} cannot be repaired"),
    );

    offer(&fleet, "api", "Opaque", data.clone())?;
    fleet.wait_for("shop", "Ready")?;
    wait_for_copy(&a, &copy, "Opaque", &data)?;
    assert!(!a.agent.whole_log().contains("aHVudGVyLTIy"));
    Ok(())
}
