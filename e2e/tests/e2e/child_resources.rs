//! Every kind of child that a WebApp can have, on a real API server.

use std::time::Duration;

use anyhow::Result;
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{SpecBuilder, TestFleet, TestMember, assert_contains, items, name_of, spec};

/// Returns the kind of each of an app's children but its ConfigMaps, in lower case.
fn child_kinds(member: &TestMember, app: &str) -> Result<Vec<String>> {
    let selector = format!("flotilla.dev/app={app}");
    let names = member.kubectl(&["get", "sa,svc,deploy,hpa,pdb,ing", "-l", &selector, "-o", "name"])?;
    Ok(names.lines().map(|name| name.split(['.', '/']).next().unwrap().to_owned()).collect())
}

/// Gives a Service or an Ingress an address, as a load balancer's controller would.
fn assign_address(member: &TestMember, object: &str, address: Value) -> Result<()> {
    let patch = json!({"status": {"loadBalancer": {"ingress": [address]}}});
    member.kubectl(&["patch", object, "--subresource=status", "-p", &patch.to_string()]).map(drop)
}

#[test]
fn every_kind_of_child_is_created_and_is_pruned_only_after_the_rollout_ends() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let b = fleet.join("b")?;
    let full_spec = json!({
        "command": ["run"],
        "resources": {"requests": {"cpu": 0.5}, "limits": {"cpu": 1}},
        "files": {"/etc/shop.toml": "at = '$(cluster.name)'"},
        "livenessProbe": {"httpGet": {"port": "http"}},
        "serviceAccount": {"create": true},
        "commonLabels": {"team": "a"},
        "service": {"type": "LoadBalancer"},
        "extraServices": [{"name": "peers", "headless": true}],
        "ingress": {"enabled": true, "hosts": ["$(cluster.labels.name).example.com"]},
        "autoscaling": {"enabled": true, "minReplicas": 2, "maxReplicas": 5},
        "disruptionBudget": {"maxUnavailable": 1},
        "overrides": [{"clusters": ["b"], "registry": "mirror.example.com", "ingress": {"enabled": false}}],
    });
    let all_kinds = [
        "serviceaccount",
        "service",
        "service",
        "deployment",
        "horizontalpodautoscaler",
        "poddisruptionbudget",
        "ingress",
    ];
    fleet.deploy("shop", full_spec.clone())?;
    assert_eq!(child_kinds(&a, "shop")?, all_kinds);
    assert_eq!(child_kinds(&b, "shop")?, all_kinds[..6], "b should have all but the Ingress");
    assert_eq!(a.container("shop")?["resources"]["requests"], json!({"cpu": "500m"}));
    assert_eq!(b.image("shop")?, "mirror.example.com/library/shop:1");

    let rendered = fleet.cli_json(&["render", "shop", "--cluster", "a"])?;
    let files =
        items(&rendered["items"]).iter().find(|child| name_of(child).starts_with("shop-files")).unwrap();
    assert_eq!(a.get(&format!("configmaps/{}", name_of(files)))?["data"], files["data"]);
    assert_contains(&files["data"], "at = 'a'");

    assign_address(&a, "service/shop", json!({"ip": "192.0.2.7"}))?;
    assign_address(&a, "ingress/shop", json!({"hostname": "lb.example.com"}))?;
    fleet.wait_for_status("shop", "/clusters/0/addresses", ["192.0.2.7", "lb.example.com"])?;

    // Every optional field is removed, but the children stay while the old pods still run.
    let without_options = full_spec.as_object().unwrap().keys().fold(spec(), |patch, key| patch.unset(key));
    fleet
        .patch_app("shop", without_options.image("shop:never-ready").set("deployment.minReadySeconds", 1))?;
    a.wait_for_image("shop", "shop:never-ready")?;
    fleet.wait_for_cluster_states("shop", &["a Progressing RollingOut", "b Progressing RollingOut"])?;
    assert_eq!(child_kinds(&a, "shop")?, all_kinds);

    fleet.patch_app("shop", spec().image("shop:2").set("deployment.strategy.type", "Recreate"))?;
    wait::until_equal("the other children to be pruned", ["service", "deployment"], || {
        child_kinds(&a, "shop")
    })?;
    assert_eq!(a.get("deployments/shop")?["spec"]["template"]["spec"]["serviceAccountName"], Value::Null);
    a.wait_for_field("deployments/shop", "/spec/replicas", 1)?;

    fleet.patch_app("shop", spec().set("podSpec.fromALaterRelease", true))?;
    assert_contains(&fleet.wait_for_reason("shop", "RolledBack")?["rollout"]["message"], "fromALaterRelease");
    Ok(())
}

#[test]
fn a_service_keeps_its_addresses_through_every_change_of_type() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let external_options =
        json!({"externalTrafficPolicy": "Local", "loadBalancerSourceRanges": ["192.0.2.0/24"]});
    fleet.deploy("shop", spec().set("service", external_options))?;
    let service_spec_after = |patch: SpecBuilder| {
        fleet.roll_out("shop", patch)?;
        anyhow::Ok(a.get("services/shop")?["spec"].take())
    };
    let cluster_ip = a.get("services/shop")?["spec"]["clusterIP"].take();
    let service_types = ["NodePort", "LoadBalancer", "ClusterIP", "LoadBalancer", "NodePort", "ClusterIP"];
    for (step, service_type) in service_types.into_iter().enumerate() {
        let service = service_spec_after(spec().set("service.type", service_type))?;
        assert_eq!(service["type"], service_type);
        assert_eq!(service["clusterIP"], cluster_ip);
        assert_eq!(service["ports"][0]["nodePort"].is_null(), service_type == "ClusterIP");
        assert_eq!(service_spec_after(spec().set("service.annotations.step", step.to_string()))?, service);
    }

    // This port is below the range from which the API server picks.
    let fixed_port = json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30001}]});
    fleet.deploy("fixed", spec().set("service", fixed_port))?;
    fleet.roll_out("fixed", spec().set("service.name", "renamed"))?;
    assert_eq!(a.get("services/renamed")?["spec"]["ports"][0]["nodePort"], 30001);

    // `clusterIP` is immutable, so a change to or from headless is rolled back.
    fleet.deploy("peers", spec().set("service.headless", true))?;
    for (app, headless) in [("shop", true), ("peers", false)] {
        fleet.patch_app(app, spec().set("service.headless", headless))?;
        assert_contains(&fleet.wait_for_reason(app, "RolledBack")?["rollout"]["message"], "spec.clusterIP");
    }
    Ok(())
}

#[test]
fn an_http_route_is_created_once_its_crd_is_installed_without_an_agent_restart() -> Result<()> {
    let fleet = TestFleet::start()?;
    // No other test installs the CRD on this cluster.
    let c = fleet.join("c")?;
    fleet.create_app(
        "shop",
        spec().set("httpRoute", json!({"enabled": true, "parentRefs": [{"name": "edge"}]})),
    )?;
    fleet.wait_for_cluster_states("shop", &["c Failed KindMissing"])?;
    fleet.deploy("other", spec())?;

    c.install_gateway_api_crd("HTTPRoute")?;
    fleet.wait_until_ready("shop")?;
    let route_path = c.http_route_path("shop");
    c.cluster.delete(&route_path)?;
    let rules = json!([{"backendRefs": [{"name": "shop", "port": 8080}]}]);
    wait::until_equal("the route to be recreated", rules, || {
        Ok(c.cluster.get(&route_path)?["spec"]["rules"].clone())
    })
}

#[test]
fn an_admission_rejection_and_an_exceeded_quota_are_reported_on_the_hub() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let expect_within_limit = |app, state| {
        wait::within(Duration::from_secs(15), state, || fleet.wait_for_cluster_states(app, &[state]))
    };
    fleet.create_app("risky", spec().set("securityContext.capabilities.add", ["SYS_ADMIN"]))?;
    expect_within_limit("risky", "a Failed AdmissionRefused")?;
    assert_contains(fleet.cli(&["status", "risky"])?, "violates PodSecurity");

    a.kubectl(&["create", "quota", "none", "--hard=pods=0"])?;
    let quota_status = r#"{"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}"#;
    a.kubectl(&["patch", "quota/none", "--subresource=status", "-p", quota_status])?;
    fleet.create_app("shop", spec())?;
    expect_within_limit("shop", "a Failed QuotaExceeded")
}
