//! The dashboard, in a real browser.

use anyhow::{Context, Result};
use flotilla_e2e::{port::Port, programs, sandbox::Process, wait};
use serde_json::{Value, json};

use crate::rig::{Browser, Crowd, Fleet, assert_says};

const TAB: &str = "\u{e004}";
const ENTER: &str = "\u{e007}";
const RIGHT: &str = "\u{e014}";
const DOWN: &str = "\u{e015}";

fn serve(fleet: &Fleet, port: &Port, kubeconfig: Value) -> Result<Process> {
    let mut command = programs::cli(&fleet.sandbox, &fleet.cluster)?;
    command.args(["dashboard", "--no-browser", &format!("--listen={port}")]);
    command.env("KUBECONFIG", fleet.sandbox.write("dashboard.kubeconfig", kubeconfig.to_string())?);
    let dashboard = fleet.sandbox.spawn("dashboard", &mut command)?;
    dashboard.wait_for_log(&format!("http://{port}/")).with_context(|| dashboard.log())?;
    Ok(dashboard)
}

#[test]
#[ignore = "it needs Chromium; run `cargo browser-tests`"]
fn the_first_screen_follows_the_fleet_says_where_and_why_and_works_by_keyboard() -> Result<()> {
    let mut fleet = Fleet::start()?;
    fleet.namespace = "retail".into();
    fleet.cluster.create_namespace(&fleet.namespace)?;
    let (mut crowd, port) = (Crowd(Vec::new()), Port::reserve()?);
    let cities = ["ams", "fra", "gru", "iad", "lhr", "nrt", "sfo", "sin", "syd", "yyz"];
    crowd.grow_named(&fleet.cluster, 30, |number| format!("{}-{}", cities[number % 10], number / 10 + 1))?;
    let staged = json!({"stages": [{"name": "canary", "clusters": ["fra-1", "iad-1"]}, {"name": "early", "percent": 25, "approval": true}]});
    let some = |count: u32| json!({"all": true, "count": count, "maxUnreachable": 1});
    for (app, count) in [
        ("accounts", 30),
        ("basket", 12),
        ("catalogue", 30),
        ("images", 20),
        ("ratings", 6),
        ("search", 9),
        ("storefront", 30),
    ] {
        fleet.create(app, json!({"replicas": 3, "placement": some(count)}))?;
    }
    fleet.create("checkout", json!({"replicas": 4}))?;
    fleet.wait_for_all("Ready")?;
    let (_dashboard, browser) =
        (serve(&fleet, &port, fleet.cluster.admin_kubeconfig())?, Browser::start(&fleet.sandbox)?);
    browser.open(&format!("http://{port}/"))?;
    assert_says(browser.wait_for("Every app is Ready")?, "8 of 8 apps Ready");

    fleet.edit("checkout", json!({"image": "checkout:2", "rollout": staged}))?;
    fleet.edit(
        "search",
        json!({"image": "search:bad", "rollout": {"onFailure": "Halt", "maxConcurrent": 2}}),
    )?;
    crowd.0[8].disconnect();
    ["RolloutHalted", "ImagePullBackOff", "AgentUnreachable", "AwaitingStage"]
        .into_iter()
        .try_for_each(|reason| browser.wait_for(reason).map(drop))?;
    wait::until_equal("the map", 1, || {
        browser.eval(
            "document.querySelectorAll('[aria-label^=\"retail/checkout on syd-1: Unreachable\"]').length",
        )
    })?;
    browser.save_screenshot("fleet")?;
    let background = || browser.eval("getComputedStyle(document.documentElement).backgroundColor");
    let light = background()?;
    browser.press(&format!("/{TAB}{ENTER}"))?;
    assert_ne!(background()?, light);
    browser.save_screenshot("fleet-dark")?;

    browser.press("/checkout fra-")?;
    assert_says(browser.wait_for("of 3 clusters")?, "of 1 app Ready");
    let link = browser.eval("location.href")?;
    assert_eq!(link, format!("http://{port}/?q=checkout+fra-"));
    browser.open(link.as_str().unwrap())?;
    assert_ne!(background()?, light);
    browser.eval("document.querySelector('.map .cluster a').focus()")?;
    browser.press(&format!("{DOWN}{RIGHT}{RIGHT}"))?;
    // The focus outlasts a change of the page.
    fleet.cli(&["hold", "checkout", "--cluster=fra-3", "--for=1h"])?;
    browser.wait_for("held until")?;
    browser.press(ENTER)?;
    browser.wait_for("Stages")?;
    assert_eq!(browser.eval("location.pathname + location.search")?, "/apps/retail/checkout?q=fra-1");
    let page = browser.wait_for("passed · 2/2 Ready")?;
    ["waits for approval", "checkout:1 stable", "checkout:2 current"]
        .into_iter()
        .for_each(|words| assert_says(&page, words));
    browser.save_screenshot("app")?;
    browser.open(&format!("http://{port}/clusters/syd-1"))?;
    assert_says(browser.wait_for("AgentUnreachable: the agent is not connected")?, "retail/storefront");
    browser.save_screenshot("cluster")?;
    assert_eq!(browser.errors()?, json!([]));
    Ok(())
}

#[test]
#[ignore = "it needs Chromium; run `cargo browser-tests`"]
fn a_tenant_sees_its_namespace_with_its_text_as_text_and_is_told_when_that_is_stale() -> Result<()> {
    let mut fleet = Fleet::start()?;
    let (_crowd, port) = (Crowd::join(&fleet, 2)?, Port::reserve()?);
    let hostile = "<img src=x onerror=alert(1)></main>\"'$HOME \u{1b}[2J\u{202e}東京";
    fleet.create_ready("shop", json!({}))?;
    fleet.edit("shop", json!({"config": {"TEXT": hostile}}))?;
    fleet.cli(&["hold", "shop", "--cluster=c00", "--for=1h", "--reason", hostile])?;
    fleet.cluster.create(
        "/apis/flotilla.dev/v1alpha1/namespaces/default/webapps",
        &crate::rig::web_app("private", json!({"image": "a"})),
    )?;
    fleet.kubectl(&[
        "create",
        "role",
        "reader",
        "--verb=get,list,watch",
        "--resource=webapps,controllerrevisions",
    ])?;
    fleet.kubectl(&["create", "rolebinding", "reader", "--role=reader", "--user=tenant"])?;
    fleet.cluster.kubectl_with(&["apply", "-n=flotilla-system"], &lease_reader(&fleet)?)?;
    let mut kubeconfig = fleet.cluster.kubeconfig_as("tenant");
    kubeconfig["contexts"][0]["context"]["namespace"] = json!(fleet.namespace);
    let (dashboard, browser) = (serve(&fleet, &port, kubeconfig)?, Browser::start(&fleet.sandbox)?);

    let shown = "<img src=x onerror=alert(1)></main>\"'$HOME \\u{1b}[2J\\u{202e}東京";
    for path in ["/".into(), "/clusters/c00".into(), format!("/apps/{}/shop", fleet.namespace)] {
        browser.open(&format!("http://{port}{path}"))?;
        assert!(!browser.wait_for(shown)?.contains("private"));
        assert_eq!(browser.eval("document.querySelectorAll('main img').length")?, 0);
    }
    assert_says(browser.eval("document.querySelector('pre').textContent")?, "<img src=x");
    browser.open(&format!("http://{port}/?q=%22%3E%3Cimg+src%3Dx%3E"))?;
    assert_says(browser.wait_for("Nothing matches")?, "\"><img src=x>");
    assert_eq!(browser.errors()?, json!([]));

    let agent = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let url = format!("http://{port}/");
    let answers = [
        agent.get(&url).header("Host", "example.com").call()?,
        agent.post(&url).send("")?,
        agent.get(format!("{url}apps/default/private")).call()?,
    ];
    assert_eq!(answers.map(|answer| answer.status().as_u16()), [403, 405, 404]);
    assert_says(fleet.cli(&["dashboard", "--listen=0.0.0.0:0"]).unwrap_err(), "only on loopback");

    browser.open(&url)?;
    fleet.hub.stop()?;
    browser.wait_for("Stale. No hub holds the Lease")?;
    fleet.cluster.kill_api_server();
    assert_says(browser.wait_for("Stale. The API server does not answer")?, "shop");
    drop(dashboard);
    browser.wait_for("has stopped").map(drop)
}

/// The chart's roles for users, which let anyone see whether a hub runs.
fn lease_reader(fleet: &Fleet) -> Result<String> {
    let args = ["--namespace=flotilla-system", "--show-only=templates/user-roles.yaml"];
    let roles =
        flotilla_e2e::chart::render(&fleet.sandbox, flotilla_e2e::tools::Tool::Helm, "flotilla-hub", &args)?;
    Ok(json!({"apiVersion": "v1", "kind": "List", "items": roles}).to_string())
}
