//! The dashboard, in a real browser.

use anyhow::{Context, Result};
use fantoccini::key::Key;
use flotilla_e2e::{
    browser::Browser,
    chart,
    kubelet::{PREVIOUS_LOG, PodLog},
    port::ReservedPort,
    programs,
    sandbox::Process,
    simulated_agents::SimulatedAgents,
    tools::Tool,
    wait,
};
use serde_json::{Value, json};

use crate::harness::{TestFleet, assert_contains, assert_contains_all, spec, stage, web_app, web_apps_path};

fn start_dashboard(fleet: &TestFleet, port: &ReservedPort, kubeconfig: Value) -> Result<Process> {
    let mut command = programs::cli(&fleet.sandbox, &fleet.cluster)?;
    command.args(["dashboard", "--no-browser", &format!("--listen={port}")]);
    command.env("KUBECONFIG", fleet.write_file("dashboard.kubeconfig", kubeconfig)?);
    let dashboard = fleet.sandbox.spawn("dashboard", &mut command)?;
    dashboard.wait_for_log(&format!("http://{port}/")).with_context(|| dashboard.log())?;
    Ok(dashboard)
}

/// Joins 30 simulated clusters, and deploys eight apps to them in the namespace `retail`.
fn deploy_retail_apps(fleet: &mut TestFleet) -> Result<SimulatedAgents> {
    fleet.namespace = "retail".into();
    fleet.cluster.create_namespace(&fleet.namespace)?;
    let cities = ["ams", "fra", "gru", "iad", "lhr", "nrt", "sfo", "sin", "syd", "yyz"];
    let mut agents = SimulatedAgents::default();
    agents.add_named(&fleet.cluster, 30, |number| format!("{}-{}", cities[number % 10], number / 10 + 1))?;
    for (app, count) in [
        ("accounts", 30),
        ("basket", 12),
        ("catalogue", 30),
        ("images", 20),
        ("ratings", 6),
        ("search", 9),
        ("storefront", 30),
    ] {
        fleet.create_app(
            app,
            spec().replicas(3).on_all_clusters().count(count).set("placement.maxUnreachable", 1),
        )?;
    }
    fleet.create_app("checkout", spec().replicas(4))?;
    fleet.wait_until_all_ready()?;
    Ok(agents)
}

#[test]
#[ignore = "it needs Chromium; run `cargo browser-tests`"]
fn the_overview_updates_live_explains_problems_and_works_by_keyboard() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let mut agents = deploy_retail_apps(&mut fleet)?;
    let port = ReservedPort::reserve()?;
    let _dashboard = start_dashboard(&fleet, &port, fleet.cluster.admin_kubeconfig())?;
    let browser = Browser::start(&fleet.sandbox)?;
    browser.open(&format!("http://{port}/"))?;
    assert_contains(browser.wait_for_text("Every app is Ready")?, "8 of 8 apps Ready");

    // One rollout waits for approval, another fails, and syd-1 disconnects.
    let staged = spec()
        .stage(stage("canary").clusters(&["fra-1", "iad-1"]))
        .stage(stage("early").percent(25).needs_approval());
    fleet.patch_app("checkout", staged.image("checkout:2"))?;
    let halt_on_failure = json!({"onFailure": "Halt", "maxConcurrent": 2});
    fleet.patch_app("search", spec().image("search:bad").set("rollout", halt_on_failure))?;
    agents[8].disconnect();
    for reason in
        ["RolloutHalted", "ImagePullBackOff", "AgentUnreachable", "needs approval for the stage early"]
    {
        browser.wait_for_text(reason)?;
    }
    let count_unreachable_cells =
        "document.querySelectorAll('[aria-label^=\"retail/checkout on syd-1: Unreachable\"]').length";
    wait::until_equal("the map", 1, || browser.eval(count_unreachable_cells))?;
    browser.save_screenshot("fleet")?;

    // `/` focuses the search box, and the theme button is next.
    let background = || browser.eval("getComputedStyle(document.documentElement).backgroundColor");
    let light_background = background()?;
    browser.press(&format!("/{}{}", Key::Tab, Key::Enter))?;
    assert_ne!(background()?, light_background);
    browser.save_screenshot("fleet-dark")?;

    browser.press("/checkout fra-")?;
    assert_contains(browser.wait_for_text("of 3 clusters")?, "of 1 app Ready");
    let search_url = browser.eval("location.href")?;
    assert_eq!(search_url, format!("http://{port}/?q=checkout+fra-"));
    browser.open(search_url.as_str().unwrap())?;
    assert_ne!(background()?, light_background);

    // `/` selects the old text, and Back brings the box and the page back together.
    browser.eval("location.hash = 'content'")?;
    browser.press("/storefront")?;
    assert_contains(browser.wait_for_text("of 30 clusters")?, "of 1 app Ready");
    browser.eval("history.back()")?;
    browser.wait_for_text("of 3 clusters")?;
    assert_eq!(browser.eval("searchBox().value")?, "checkout fra-");

    // The focus stays in place while the page updates.
    browser.eval("document.querySelector('.map .cluster a').focus()")?;
    browser.press(&format!("{}{}{}", Key::Down, Key::Right, Key::Right))?;
    fleet.cli(&["hold", "checkout", "--cluster=fra-3", "--for=1h"])?;
    browser.wait_for_text("held until")?;
    browser.press(&Key::Enter)?;
    browser.wait_for_text("Stages of revision 2")?;
    assert_eq!(browser.eval("location.pathname + location.search")?, "/apps/retail/checkout?q=fra-1");
    let app_page = browser.wait_for_text("passed · 2/2 Ready")?;
    assert_contains_all(app_page, &["waits for approval", "checkout:1 stable", "checkout:2 current"]);
    browser.save_screenshot("app")?;

    browser.open(&format!("http://{port}/clusters/syd-1"))?;
    assert_contains(
        browser.wait_for_text("AgentUnreachable: the agent is not connected")?,
        "retail/storefront",
    );
    browser.save_screenshot("cluster")?;
    assert_eq!(browser.errors()?, json!([]));
    Ok(())
}

#[test]
#[ignore = "it needs Chromium; run `cargo browser-tests`"]
fn the_longest_names_fit_a_phone_and_a_laptop_beside_their_state_and_reason() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let longest = |start: &str| format!("{start:w<63}");
    let (app, cluster) = (longest("app"), longest("cluster0"));
    fleet.namespace = longest(&fleet.namespace);
    fleet.cluster.create_namespace(&fleet.namespace)?;
    let mut agents = SimulatedAgents::default();
    agents.add_named(&fleet.cluster, 31, |number| {
        if number < 2 { longest(&format!("cluster{number}")) } else { format!("edge-{number}") }
    })?;
    fleet.create_app(&app, spec().image(format!("example.com/{}:bad", longest("image"))))?;
    let port = ReservedPort::reserve()?;
    let _dashboard = start_dashboard(&fleet, &port, fleet.cluster.admin_kubeconfig())?;
    let browser = Browser::start(&fleet.sandbox)?;

    let app_path = format!("/apps/{}/{app}/", fleet.namespace);
    for width in [390, 1280] {
        browser.set_width(width)?;
        for (name, path, parts) in [
            ("fleet", "/", ".causes li *, .map tbody th *"),
            ("app", &app_path, "h1 *, .list tbody *"),
            ("cluster", &format!("/clusters/{cluster}/"), "h1 *, .list tbody *"),
        ] {
            browser.open(&format!("http://{port}{path}"))?;
            browser.wait_for_text("ImagePullBackOff")?;
            browser.save_screenshot(&format!("{name}-{width}"))?;
            let cut_off = format!(
                "[...document.querySelectorAll('{parts}')].filter((part) => part.getBoundingClientRect().right > {width}).length"
            );
            assert_eq!(
                browser.eval(&format!("[document.documentElement.scrollWidth, {cut_off}]"))?,
                json!([width, 0]),
                "{name}"
            );
        }
    }

    browser.set_width(390)?;
    browser.open(&format!("http://{port}/"))?;
    browser.eval("document.querySelector('.pagination a').focus()")?;
    browser.press(&Key::Enter)?;
    browser.wait_for_text("31–31 of 31 clusters")?;
    wait::until_equal("the map to be in view", true, || browser.eval("scrollY > 0"))
}

/// Returns the kubeconfig of a user who has the chart's `view` role in the test's namespace alone.
fn create_tenant(fleet: &TestFleet) -> Result<Value> {
    // The rights that the built-in `view` has by itself, and those that the chart adds to it.
    for role in ["system:aggregate-to-view", "flotilla-view"] {
        fleet.kubectl(&["create", "rolebinding", role, "--clusterrole", role, "--user=tenant"])?;
    }
    let args = ["--namespace=flotilla-system", "--show-only=templates/user-roles.yaml"];
    let roles = chart::render(&fleet.sandbox, Tool::Helm, "flotilla-hub", &args)?;
    let roles = json!({"apiVersion": "v1", "kind": "List", "items": roles});
    fleet.cluster.kubectl_with(&["apply", "-n=flotilla-system"], &roles.to_string())?;

    let mut kubeconfig = fleet.cluster.kubeconfig_as("tenant");
    kubeconfig["contexts"][0]["context"]["namespace"] = json!(fleet.namespace);
    Ok(kubeconfig)
}

#[test]
#[ignore = "it needs Chromium; run `cargo browser-tests`"]
fn a_tenant_sees_only_its_namespace_with_markup_escaped_and_stale_data_flagged() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let _agents = fleet.join_simulated(2)?;
    let port = ReservedPort::reserve()?;
    let hostile_text = "<img src=x onerror=alert(1)></main>\"'$HOME \u{1b}[2J\u{202e}東京";
    let displayed_text = "<img src=x onerror=alert(1)></main>\"'$HOME \\u{1b}[2J\\u{202e}東京";
    fleet.deploy("shop", spec())?;
    fleet.patch_app("shop", spec().config("TEXT", hostile_text))?;
    fleet.cli(&["hold", "shop", "--cluster=c00", "--for=1h", "--reason", hostile_text])?;
    fleet.cluster.create(&web_apps_path("default"), &web_app("private", spec().image("a")))?;
    let dashboard = start_dashboard(&fleet, &port, create_tenant(&fleet)?)?;
    let browser = Browser::start(&fleet.sandbox)?;

    for path in ["/".into(), "/clusters/c00".into(), format!("/apps/{}/shop", fleet.namespace)] {
        browser.open(&format!("http://{port}{path}"))?;
        assert!(!browser.wait_for_text(displayed_text)?.contains("private"));
        assert_eq!(browser.eval("document.querySelectorAll('main img').length")?, 0);
    }
    assert_contains(browser.eval("document.querySelector('pre').textContent")?, "<img src=x");
    browser.open(&format!("http://{port}/?q=%22%3E%3Cimg+src%3Dx%3E"))?;
    assert_contains(browser.wait_for_text("Nothing matches")?, "\"><img src=x>");
    assert_eq!(browser.errors()?, json!([]));

    let client = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let url = format!("http://{port}/");
    assert_eq!(client.get(&url).header("Host", "example.com").call()?.status(), 403);
    assert_eq!(client.post(&url).send("")?.status(), 405);
    assert_eq!(client.get(format!("{url}apps/default/private")).call()?.status(), 404);
    assert_contains(fleet.cli(&["dashboard", "--listen=0.0.0.0:0"]).unwrap_err(), "only on loopback");

    browser.set_width(390)?;
    browser.open(&format!("{url}apps/{}/shop", fleet.namespace))?;
    fleet.hub.stop()?;
    let page = browser.wait_for_text("Stale. No hub holds the Lease")?;
    let lease =
        fleet.cluster.get("/apis/coordination.k8s.io/v1/namespaces/flotilla-system/leases/flotilla-hub")?;
    let last_sign = lease["spec"]["renewTime"].as_str().context("the Lease was never renewed")?;
    assert_contains(page, &format!("since {} UTC", last_sign[..19].replace('T', " ")));
    browser.eval("scrollTo(0, document.body.scrollHeight)")?;
    let bar_top = "document.querySelector('main .stale').getBoundingClientRect().top";
    assert_eq!(browser.eval(&format!("[scrollY > 0, {bar_top}]"))?, json!([true, 0]));
    fleet.cluster.kubectl(&["delete", "rolebinding", "flotilla-lease-reader", "-n=flotilla-system"])?;
    browser.wait_for_text("Lease cannot be read")?;
    fleet.cluster.kill_api_server();
    assert_contains(browser.wait_for_text("Stale. The API server does not answer")?, "shop");
    drop(dashboard);
    browser.wait_for_text("has stopped").map(drop)
}

#[test]
#[ignore = "it needs Chromium; run `cargo browser-tests`"]
fn a_failing_cluster_shows_its_pods_and_logs_only_on_request_and_with_the_viewers_rights() -> Result<()> {
    let fleet = TestFleet::start()?;
    let mut member = fleet.join("ams-1")?;
    let log = PodLog::of("listening on :8080\n<img src=x> \u{1b}[2J\n");
    member.cluster.stand_in_node.set_log(&format!("{}/shop", fleet.namespace), log);
    fleet.deploy("shop", spec())?;
    let container = json!({
        "name": "app", "image": "shop:1", "imageID": "", "ready": false, "restartCount": 3,
        "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 3}},
    });
    let crashing =
        json!({"conditions": [{"type": "Ready", "status": "False"}], "containerStatuses": [container]});
    member.patch_pod_status(member.list("pods", "shop")?.first().context("there is no pod")?, &crashing)?;

    let (port, tenant_port) = (ReservedPort::reserve()?, ReservedPort::reserve()?);
    let dashboard = start_dashboard(&fleet, &port, fleet.cluster.admin_kubeconfig())?;
    let browser = Browser::start(&fleet.sandbox)?;
    let app_path = format!("/apps/{}/shop", fleet.namespace);
    let press_button = || browser.eval("document.querySelector('.inspect button').click()");
    browser.open(&format!("http://{port}{app_path}"))?;
    browser
        .wait_for_text(&format!("flotilla logs shop -n {} --cluster ams-1 --previous", fleet.namespace))?;
    browser.save_screenshot("failing-app")?;
    press_button()?;
    let page = browser.wait_for_text(PREVIOUS_LOG.trim())?;
    assert_contains_all(page, &["CrashLoopBackOff", "SuccessfulCreate", r"<img src=x> \u{1b}[2J"]);
    browser.save_screenshot("pods-and-logs")?;

    // A refresh would fetch the page without the logs.
    browser.eval("refresh()")?;
    assert_contains(browser.eval("document.body.innerText")?, PREVIOUS_LOG.trim());

    let client = ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().new_agent();
    let url = format!("http://{port}{app_path}/clusters/ams-1");
    assert_eq!(client.post(&url).header("Origin", "http://localhost:1").send("")?.status(), 403);
    assert_eq!(client.post(&url).send("")?.status(), 403);
    assert!(!client.get(&url).call()?.body_mut().read_to_string()?.contains("listening"));

    member.agent.stop()?;
    press_button()?;
    browser.wait_for_text("Cannot be shown")?;

    drop(dashboard);
    let kubeconfig = create_tenant(&fleet)?;
    fleet.kubectl(&["create", "role", "reader", "--verb=get,list,watch", "--resource=webapps"])?;
    fleet.kubectl(&["create", "rolebinding", "reader", "--role=reader", "--user=tenant"])?;
    fleet.kubectl(&["delete", "rolebinding", "flotilla-view"])?;
    let _dashboard = start_dashboard(&fleet, &tenant_port, kubeconfig)?;
    browser.open(&format!("http://{tenant_port}{app_path}/clusters/ams-1"))?;
    press_button()?;
    browser.wait_for_text("takes the role `view`").map(drop)
}
