//! The charts and the CRDs work on the oldest Kubernetes version that they claim to support.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use flotilla_e2e::{
    chart::helm,
    cluster::Cluster,
    port::ReservedPort,
    programs::{self, Daemon},
    sandbox::{Sandbox, run},
    tools::Tool,
    wait, workspace,
};
use serde_json::{Value, json};

use crate::harness::{HUB_NAMESPACE, TestFleet, assert_contains, items, spec, web_app};

#[test]
fn the_charts_install_the_programs_run_and_counts_and_percentages_validate_as_released() -> Result<()> {
    let sandbox = Arc::new(Sandbox::new()?);
    let oldest = Cluster::start_oldest(&sandbox, "oldest")?;
    install_the_charts(&sandbox, &oldest)?;
    place_an_app(&sandbox, &oldest)?;
    an_exec_request_must_name_its_creator(&oldest)?;
    check_counts_and_percentages(&oldest, "flotilla.dev");

    let newest = TestFleet::unstarted()?;
    check_counts_and_percentages(&newest.cluster, "flotilla.dev");
    install_released_crd(&newest.cluster)?;
    check_counts_and_percentages(&newest.cluster, "released.test");
    Ok(())
}

fn install_the_charts(sandbox: &Sandbox, cluster: &Cluster) -> Result<()> {
    let minor = cluster.get("/version")?["minor"].take();
    for (chart, values) in [
        ("flotilla-hub", "--set=advertise={hub:1},deliverSecrets=true,monitoring.grafana=true"),
        ("flotilla-agent", "--set=token.value=a,acceptSecrets=true"),
    ] {
        let folder = workspace().join("charts").join(chart);
        let claim = format!("kubeVersion: \">=1.{}.0-0\"", minor.as_str().unwrap());
        assert_contains(std::fs::read_to_string(folder.join("Chart.yaml"))?, &claim);
        let mut helm = helm(sandbox, Tool::Helm)?;
        helm.env("KUBECONFIG", &cluster.kubeconfig).args(["install", chart]).arg(folder);
        run(helm.args(["-n", HUB_NAMESPACE, "--create-namespace", values]))?;
    }
    // No pod runs here, so the webhook's Service has no endpoints.
    cluster.kubectl(&["delete", "validatingwebhookconfigurations", "--all"])?;
    cluster.kubectl(&["wait", "--for=condition=Established", "crd", "--all"]).map(drop)
}

/// With no controllers, no Deployment gets ready, so this stops once the agent has applied the children.
fn place_an_app(sandbox: &Arc<Sandbox>, cluster: &Cluster) -> Result<()> {
    let port = ReservedPort::reserve()?;
    let mut hub = Daemon::hub(sandbox, "hub", cluster, &port)?;
    hub.start()?;
    let token = run(programs::cli(sandbox, cluster)?.args(["cluster", "invite", "own", "-o=token"]))?;
    let mut agent = Daemon::agent(sandbox, "agent", cluster, HUB_NAMESPACE)?.with_token(token.trim());
    agent.start()?;

    cluster.kubectl(&["label", "namespace", "default", "flotilla.dev/allow=true"])?;
    let app = web_app("shop", spec().image("shop:1").on_all_clusters());
    cluster.kubectl_with(&["apply"], &app.to_string())?;
    wait::until_equal("the agent's report", "RollingOut", || {
        let app = cluster.get("/apis/flotilla.dev/v1alpha1/namespaces/default/webapps/shop")?;
        Ok(app["status"]["clusters"][0]["reason"].clone())
    })?;

    // This version enforces the rules for checks, and keeps the newest field that a hook's Job has.
    let gated = spec().image("cart:1").on_all_clusters().set("hooks.before", json!([{"name": "migrate"}]));
    let apply = |spec| cluster.kubectl_with(&["apply"], &web_app("cart", spec).to_string());
    assert_contains(apply(gated.clone().check("up", "up", json!({}))).unwrap_err(), "a check needs a bound");
    apply(gated)?;
    wait::until_equal("the hook's Job", "Failed", || {
        Ok(cluster.get("/apis/batch/v1/namespaces/default/jobs")?["items"][0]["spec"]["podReplacementPolicy"]
            .clone())
    })
}

fn an_exec_request_must_name_its_creator(cluster: &Cluster) -> Result<()> {
    let create_for = |user: &str| {
        let spec = json!({"app": "shop", "cluster": "own", "user": user, "command": ["sh"], "secretHash": "0".repeat(64)});
        let request = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "ExecRequest", "metadata": {"name": "shop"}, "spec": spec});
        cluster.create("/apis/flotilla.dev/v1alpha1/namespaces/default/execrequests?dryRun=All", &request)
    };
    let refusal = wait::until("the chart's policy", || create_for("alice").err().context("it is accepted"))?;
    assert_contains(refusal, "spec.user");
    create_for("admin").map(drop)
}

/// Installs the released WebApp CRD under another API group, so that it can coexist with the current one.
fn install_released_crd(cluster: &Cluster) -> Result<()> {
    let released: Value = serde_json::from_str(include_str!("../../../crds/fixtures/crds-1.json"))?;
    let mut crd =
        items(&released).iter().find(|crd| crd["spec"]["names"]["kind"] == "WebApp").unwrap().clone();
    (crd["metadata"]["name"], crd["spec"]["group"]) =
        (json!("webapps.released.test"), json!("released.test"));
    cluster.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &crd)?;
    wait::until("the released CRD", || {
        ensure!(cluster.get("/apis/released.test/v1alpha1/webapps")?.is_object(), "it is not served");
        Ok(())
    })
}

/// Tries a table of values in each field that takes a number of clusters or a percentage.
fn check_counts_and_percentages(cluster: &Cluster, group: &str) {
    let valid = json!([0, 1, 100, 101, 5000, "0%", "1%", "9%", "10%", "99%", "100%", null]);
    let invalid = json!([
        -1,
        5001,
        65_536,
        1u64 << 32,
        u64::MAX,
        1.5,
        2.0,
        true,
        [],
        {},
        "",
        "2",
        "%",
        "101%",
        "1000%",
        "00%",
        "05%",
        "-1%",
        "+1%",
        "1.5%",
        "1e1%",
        " 5%",
        "5% ",
        "5 %",
        "5%%",
        "5%\n",
        "\n5%",
        "x5%",
        "٥%",
        "123456789%"
    ]);
    let specs: [fn(&Value) -> Value; 5] = [
        |value| json!({"rollout": {"maxConcurrent": value}}),
        |value| json!({"rollout": {"maxFailures": value}}),
        |value| json!({"rollout": {"stages": [{"name": "a", "maxConcurrent": value}]}}),
        |value| json!({"placement": {"all": true, "maxRemovals": value}}),
        |value| json!({"placement": {"all": true, "maxUnreachable": value}}),
    ];
    let path = format!("/apis/{group}/v1alpha1/namespaces/default/webapps?dryRun=All");
    for spec_with in specs {
        let is_accepted = |value: &&Value| {
            let mut app = web_app("amounts", spec_with(value));
            (app["apiVersion"], app["spec"]["image"]) = (json!(format!("{group}/v1alpha1")), json!("a"));
            cluster.create(&path, &app).inspect_err(|error| assert_contains(error, "is invalid")).is_ok()
        };
        let accepted: Value =
            items(&valid).iter().chain(items(&invalid)).filter(is_accepted).cloned().collect();
        assert_eq!(accepted, valid, "{group} on {}: {}", cluster.name, spec_with(&json!("X")));
    }
}
