//! Every kind of child, on a real API server.

use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_e2e::{wait, workspace};
use serde_json::{Value, json};

use crate::rig::{Fleet, Member, assert_says, items};

fn names(member: &Member, app: &str) -> Result<Vec<String>> {
    let listed = member.kubectl(&[
        "get",
        "sa,svc,deploy,hpa,pdb,ing",
        "-l",
        &format!("flotilla.dev/app={app}"),
        "-o",
        "name",
    ])?;
    Ok(listed.lines().map(|line| line.split(['.', '/']).next().unwrap().to_owned()).collect())
}

#[test]
fn every_kind_is_made_shows_its_addresses_and_goes_once_the_pods_have_rolled() -> Result<()> {
    let fleet = Fleet::start()?;
    let (a, b) = (fleet.join("a")?, fleet.join("b")?);
    let spec = json!({
        "command": ["run"], "resources": {"requests": {"cpu": 0.5}, "limits": {"cpu": 1}}, "files": {"/etc/shop.toml": "at = '$(cluster.name)'"},
        "livenessProbe": {"httpGet": {"port": "http"}}, "serviceAccount": {"create": true}, "commonLabels": {"team": "a"},
        "service": {"type": "LoadBalancer"}, "extraServices": [{"name": "peers", "headless": true}],
        "ingress": {"enabled": true, "hosts": ["$(cluster.labels.name).example.com"]},
        "autoscaling": {"enabled": true, "minReplicas": 2, "maxReplicas": 5}, "disruptionBudget": {"maxUnavailable": 1},
        "overrides": [{"clusters": ["b"], "registry": "mirror.example.com", "ingress": {"enabled": false}}],
    });
    fleet.create_ready("shop", spec.clone())?;
    let all = [
        "serviceaccount",
        "service",
        "service",
        "deployment",
        "horizontalpodautoscaler",
        "poddisruptionbudget",
        "ingress",
    ];
    assert_eq!(
        (names(&a, "shop")?, names(&b, "shop")?),
        (all.map(String::from).into(), all[..6].iter().map(|&kind| kind.into()).collect())
    );
    assert_eq!(
        json!([a.container("shop")?["resources"]["requests"], b.container("shop")?["image"]]),
        json!([{"cpu": "500m"}, "mirror.example.com/library/shop:1"])
    );

    let rendered: Value =
        serde_json::from_str(&fleet.cli(&["render", "shop", "--cluster", "a", "-o", "json"])?)?;
    let files = items(&rendered["items"])
        .iter()
        .find(|child| child["metadata"]["name"].as_str().unwrap().starts_with("shop-files"))
        .unwrap();
    assert_eq!(
        a.get(&format!("configmaps/{}", files["metadata"]["name"].as_str().unwrap()))?["data"],
        files["data"]
    );
    assert_says(&files["data"], "at = 'a'");

    let address = |point: Value| json!({"status": {"loadBalancer": {"ingress": [point]}}}).to_string();
    a.kubectl(&[
        "patch",
        "service/shop",
        "--subresource=status",
        "-p",
        &address(json!({"ip": "192.0.2.7"})),
    ])?;
    a.kubectl(&[
        "patch",
        "ingress/shop",
        "--subresource=status",
        "-p",
        &address(json!({"hostname": "lb.example.com"})),
    ])?;
    wait::until_equal("the addresses", json!(["192.0.2.7", "lb.example.com"]), || {
        Ok(fleet.app("shop")?["status"]["clusters"][0]["addresses"].take())
    })?;

    let mut bare: Value = spec.as_object().unwrap().keys().map(|key| (key.clone(), Value::Null)).collect();
    (bare["image"], bare["deployment"]) = (json!("shop:never-ready"), json!({"minReadySeconds": 1}));
    fleet.edit("shop", bare)?;
    a.wait_for_image("shop", "shop:never-ready")?;
    fleet.wait_for_rows("shop", &["a Progressing RollingOut", "b Progressing RollingOut"])?;
    assert_eq!(names(&a, "shop")?, all);
    fleet.edit("shop", json!({"image": "shop:2", "deployment": {"strategy": {"type": "Recreate"}}}))?;
    wait::until_equal("the rest to go", ["service", "deployment"], || names(&a, "shop"))?;
    assert_eq!(a.get("deployments/shop")?["spec"]["template"]["spec"]["serviceAccountName"], Value::Null);
    wait::until_equal("the count to return to the spec", 1, || {
        Ok(a.get("deployments/shop")?["spec"]["replicas"].take())
    })?;

    fleet.edit("shop", json!({"podSpec": {"fromALaterRelease": true}}))?;
    assert_says(&fleet.wait_for("shop", "RolledBack")?["rollout"]["message"], "fromALaterRelease");
    Ok(())
}

#[test]
fn a_service_goes_through_every_type_and_keeps_its_addresses() -> Result<()> {
    let fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    fleet.create_ready(
        "shop",
        json!({"service": {"externalTrafficPolicy": "Local", "loadBalancerSourceRanges": ["192.0.2.0/24"]}}),
    )?;
    let change = |spec: Value| {
        fleet.edit("shop", spec)?;
        fleet.wait_for("shop", "Ready")?;
        Ok::<_, anyhow::Error>(a.get("services/shop")?["spec"].take())
    };
    let address = a.get("services/shop")?["spec"]["clusterIP"].take();
    for (step, kind) in ["NodePort", "LoadBalancer", "ClusterIP", "LoadBalancer", "NodePort", "ClusterIP"]
        .into_iter()
        .enumerate()
    {
        let typed = change(json!({"service": {"type": kind}}))?;
        assert_eq!(
            (&typed["type"], &typed["clusterIP"], typed["ports"][0]["nodePort"].is_null()),
            (&json!(kind), &address, kind == "ClusterIP")
        );
        assert_eq!(change(json!({"service": {"annotations": {"step": step.to_string()}}}))?, typed);
    }

    // Below the range from which the API server picks.
    fleet.create_ready(
        "fixed",
        json!({"service": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30001}]}}),
    )?;
    fleet.edit("fixed", json!({"service": {"name": "renamed"}}))?;
    fleet.wait_for("fixed", "Ready")?;
    assert_eq!(a.get("services/renamed")?["spec"]["ports"][0]["nodePort"], 30001);

    fleet.create_ready("peers", json!({"service": {"headless": true}}))?;
    for (app, headless) in [("shop", true), ("peers", false)] {
        fleet.edit(app, json!({"service": {"headless": headless}}))?;
        assert_says(&fleet.wait_for(app, "RolledBack")?["rollout"]["message"], "spec.clusterIP");
    }
    Ok(())
}

#[test]
fn a_route_waits_for_its_crd_and_needs_no_restart() -> Result<()> {
    let fleet = Fleet::start()?;
    let c = fleet.join("c")?;
    fleet.create("shop", json!({"httpRoute": {"enabled": true, "parentRefs": [{"name": "edge"}]}}))?;
    fleet.wait_for_rows("shop", &["c Failed KindMissing"])?;
    fleet.create_ready("other", json!({}))?;

    c.install_route_crd()?;
    fleet.wait_for("shop", "Ready")?;
    let route = format!("/apis/gateway.networking.k8s.io/v1/namespaces/{}/httproutes/shop", fleet.namespace);
    c.cluster.delete(&route)?;
    wait::until_equal(
        "the route to come back",
        json!([{"backendRefs": [{"name": "shop", "port": 8080}]}]),
        || Ok(c.cluster.get(&route)?["spec"]["rules"].clone()),
    )
}

#[test]
fn a_secret_is_delivered_rolls_the_pods_outlasts_its_source_and_shows_nowhere() -> Result<()> {
    let mut fleet = Fleet::unstarted()?;
    fleet.hub.enable(&fleet.cluster, "deliverSecrets", "--deliver-secrets")?;
    fleet.hub.set("--log-level", "debug");
    fleet.hub.start()?;
    let mut a = fleet.join("a")?;
    fleet.kubectl(&[
        "apply",
        "--server-side",
        "-f",
        workspace().join("examples/website.yaml").to_str().unwrap(),
    ])?;
    wait::until("the refusal", || {
        ensure!(fleet.cli(&["status", "website"])?.contains("set acceptSecrets"), "not yet");
        Ok(())
    })?;
    a.agent.enable(&a.cluster, "acceptSecrets", "--accept-secrets")?;
    a.agent.set("--log-level", "debug");
    a.agent.restart()?;

    let delivered = || {
        let name = a.container("website")?["env"][0]["valueFrom"]["secretKeyRef"]["name"]
            .as_str()
            .unwrap_or("none")
            .to_owned();
        Ok::<_, anyhow::Error>((a.get(&format!("secrets/{name}"))?["data"]["api-key"].clone(), name))
    };
    let values = [("change-me", "Y2hhbmdlLW1l"), ("hunter-22", "aHVudGVyLTIy")];
    let source = format!("/api/v1/namespaces/{}/secrets/website", fleet.namespace);
    let mut names = Vec::new();
    for (_, encoded) in values {
        fleet.cluster.patch(&source, &json!({"data": {"api-key": encoded}}))?;
        wait::until_equal("the Secret", encoded, || Ok(delivered()?.0))?;
        names.push(delivered()?.1);
    }
    wait::until_equal("the old one to go", Value::Null, || a.get(&format!("secrets/{}", names[0])))?;
    assert_eq!(fleet.wait_for("website", "Ready")?["revision"], 1);
    a.kubectl(&["patch", "secret", &names[1], "-p", r#"{"stringData": {"api-key": "tampered"}}"#])?;
    wait::until_equal("the repair", values[1].1, || Ok(delivered()?.0))?;

    let running = a.uids("website")?;
    fleet.cluster.delete(&source)?;
    fleet.hub.restart()?;
    fleet.edit("website", json!({"disruptionBudget": null}))?;
    fleet.wait_for("website", "Ready")?;
    assert_eq!((delivered()?, a.uids("website")?), ((json!(values[1].1), names[1].clone()), running));

    let preview = fleet.cli(&["render", "website", "--cluster", "a"])?;
    assert_says(&preview, &names[1]);
    let on_hub = fleet.kubectl(&["get", "wa,controllerrevisions,events", "-o", "yaml"])?;
    let everything = [
        preview,
        on_hub,
        a.kubectl(&["get", "events", "-o", "yaml"])?,
        fleet.hub.whole_log(),
        a.agent.whole_log(),
        fleet.hub.admin("/metrics")?,
    ]
    .concat();
    assert!(
        values.iter().all(|(plain, encoded)| !everything.contains(plain) && !everything.contains(encoded))
    );
    Ok(())
}

#[test]
fn a_quota_and_an_admission_refusal_are_named_on_the_hub() -> Result<()> {
    let fleet = Fleet::start()?;
    let a = fleet.join("a")?;
    fleet.create("risky", json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}))?;
    let is_named = |app, row| wait::within(Duration::from_secs(15), row, || fleet.wait_for_rows(app, &[row]));
    is_named("risky", "a Failed AdmissionRefused")?;
    assert_says(fleet.cli(&["status", "risky"])?, "violates PodSecurity");

    a.kubectl(&["create", "quota", "none", "--hard=pods=0"])?;
    a.kubectl(&[
        "patch",
        "quota/none",
        "--subresource=status",
        "-p",
        r#"{"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}"#,
    ])?;
    fleet.create("shop", json!({}))?;
    is_named("shop", "a Failed QuotaExceeded")
}
