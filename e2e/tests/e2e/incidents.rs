//! The walk through `docs/guides/incidents.md`, and the other tools that an operator uses when something is wrong.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use flotilla_e2e::{chart, sandbox::run, shell::Shell, terminal::Terminal, wait};
use serde_json::json;

use crate::harness::{
    Guide, LONG_TIMEOUTS, TestFleet, assert_contains, assert_contains_all, deliverable_secret, items,
    name_of, shared_cluster, spec, stage, wait_until_true, web_app,
};

#[test]
fn the_guide_finds_a_bad_image_holds_one_cluster_hurries_the_fix_and_ends_with_a_true_inventory() -> Result<()>
{
    const BAD: &str = "example/shop:1.8.2";
    let fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let names = ["fra-1", "ams-1", "iad-1"];
    let join = |(name, shared)| fleet.join_cluster(name, shared_cluster(shared));
    let members = names.into_iter().zip(["a", "b", "c"]).map(join).collect::<Result<Vec<_>>>()?;
    let pin = json!([{"name": "us-pin", "clusters": ["iad-1"], "image": BAD}]);
    fleet.create_app(
        "admin",
        spec().image("example/shop:1.8.1").on_clusters(&names[1..]).set("overrides", pin),
    )?;
    fleet.create_app("promo", spec().image(BAD).on_clusters(&["ams-1"]))?;
    fleet.create_app("shop", spec().image(BAD))?;
    fleet.wait_until_all_ready()?;
    fleet.roll_out(
        "shop",
        spec().stage(stage("canary").clusters(&["fra-1"]).soak("1h")).stage(stage("main").needs_approval()),
    )?;
    fleet.cli(&["hold", "promo", "--cluster=ams-1", "--for=1h"])?;
    fleet.delete_app("promo")?;
    fleet.wait_for_orphans("ams-1", &["promo"])?;
    assert_contains(fleet.doctor()?.text, "promo: deleted, but may still run on ams-1");

    let clusters: Vec<_> =
        [&fleet.cluster].into_iter().chain(members.iter().map(|member| &member.cluster)).collect();
    let shell = Shell::new(&fleet.sandbox, &Vec::from_iter(clusters.iter().map(|cluster| &***cluster)))?;
    let mut page = include_str!("../../../docs/guides/incidents.md").replace("team", &fleet.namespace);
    for (name, member) in names.iter().zip(&members) {
        page = page.replace(&format!("--context {name}"), &format!("--context {}", member.cluster.name));
    }
    Guide::new(&page, &shell).follow_to_end()?;

    let copies = fleet.cli_json(&["inventory", "-A"])?["copies"].take();
    let listed =
        items(&copies).iter().map(|copy| format!("{} {} {}", copy["app"], copy["cluster"], copy["image"]));
    let mut on_members = BTreeSet::new();
    for (name, member) in names.iter().zip(&members) {
        for app in items(&member.get("deployments")?["items"]).iter().map(name_of) {
            on_members.insert(format!("\"{}/{app}\" \"{name}\" {}", fleet.namespace, member.image(app)?));
        }
    }
    assert_eq!((listed.collect::<BTreeSet<_>>(), on_members.len()), (on_members.clone(), 5));
    Ok(())
}

#[test]
fn promote_and_undo_say_what_they_do_and_a_tenant_can_explain_with_the_narrow_role() -> Result<()> {
    let fleet = TestFleet::start_with_webhook()?;
    chart::install_user_rules(&fleet.sandbox, &fleet.cluster, &[])?;
    let agents = fleet.join_simulated(3)?;
    fleet.deploy("shop", spec())?;
    fleet.patch_app("shop", spec().image("shop:2").stage(stage("all").needs_approval()))?;
    fleet.wait_for_reason("shop", "AwaitingPromotion")?;
    fleet.set_image("shop", "shop:3")?;
    for flag in ["--revision=2", "--image=shop:2"] {
        let refusal = fleet.cli(&["rollout", "promote", "shop", flag]).unwrap_err();
        assert_contains(refusal, "what waits is revision 3 of shop (shop:3) to the stage all");
    }
    let forged = format!(
        "flotilla.dev/approved-by={}/bob",
        fleet.app_status("shop")?["awaiting"]["promote"].as_str().unwrap()
    );
    let refusal = wait::until("the policy to take effect", || {
        fleet
            .kubectl(&["annotate", "--dry-run=server", "wa/shop", &forged])
            .err()
            .context("it is not refused")
    })?;
    assert_contains(refusal, "must end in your own name");
    for (answer, outcome) in
        [("n\n", "nothing was promoted"), ("y\n", "Promoted revision 3 of shop (shop:3)")]
    {
        let mut terminal =
            Terminal::start(&fleet.sandbox, "promote", &fleet.cli_command(&["rollout", "promote", "shop"])?)?;
        terminal.wait_for_text("Promote revision 3 of shop (shop:3) to the stage all?")?;
        terminal.type_keys(answer)?;
        terminal.wait_for_text(outcome)?;
    }
    fleet.wait_until_ready("shop")?;
    assert_contains(
        fleet.cli(&["rollout", "history", "shop"])?,
        "admin promoted revision 3 to the stage all",
    );

    let forecast = |flags: &[&str]| fleet.cli(&[&["rollout", "undo", "shop", "--dry-run"], flags].concat());
    assert_eq!(forecast(&[])?.lines().count(), 1);
    fleet.cli(&["rollout", "undo", "shop"])?;
    fleet.wait_until_ready("shop")?;
    assert_contains(forecast(&[])?, "revision 3 is the newer release that the app has just left");
    fleet.set_image("shop", "shop:4")?;
    fleet.cli(&["rollout", "abort", "shop"])?;
    assert_contains(fleet.doctor()?.text, "stalled (RolledBack)");
    assert_contains(fleet.kubectl(&["get", "webapps"])?, "shop:1");
    fleet.cli(&["rollout", "undo", "shop"])?;
    fleet.roll_out("shop", spec().unset("placement.all").on_clusters(&["c00", "c01", "c02"]))?;
    assert_contains_all(
        forecast(&["--to=4"])?,
        &["was aborted, so no cluster gets it", "the placement was edited"],
    );
    assert_eq!(agents[0].running_apps()["shop"].0, "shop:1");

    // Several clusters at once.
    assert_eq!(
        fleet.cli_json(&["hold", "shop", "-l", "env=prod", "--for=1h"])?["clusters"],
        json!(["c00", "c01", "c02"])
    );
    fleet.cli(&["hold", "shop", "--cluster=c00", "--cluster=c01", "--cluster=c02", "--release"])?;
    let autoscaling = json!({"enabled": true, "maxReplicas": 4});
    fleet.deploy("cart", spec().on_all_clusters().count(2).set("autoscaling", autoscaling))?;
    assert_eq!(items(&fleet.cli_json(&["rebalance", "--all"])?["apps"]).len(), 1);
    let scaled = fleet.kubectl(&["scale", "wa/cart", "--replicas=3", "--warnings-as-errors"]);
    assert_contains(scaled.unwrap_err(), "has no effect while autoscaling is enabled");

    fleet.cli(&["cluster", "drain", "c00"])?;
    wait_until_true("the blocked drain to show", || {
        Ok(fleet.cli(&["status", "-A"])?.contains("Ready,CannotMove"))
    })?;
    assert_contains(fleet.cli(&["cluster", "drain", "c00", "--all-apps", "--wait"])?, "c00 is drained");
    fleet.cli(&["cluster", "uncordon", "c00"])?;
    fleet.wait_for_status("shop", "/summary/ready", 3)?;

    // A tenant.
    fleet.kubectl(&["create", "rolebinding", "view", "--clusterrole=flotilla-view", "--user=tenant"])?;
    fleet.kubectl(&["create", "rolebinding", "edit", "--clusterrole=flotilla-edit", "--user=tenant"])?;
    fleet.kubectl(&[
        "create",
        "rolebinding",
        "built-in",
        "--clusterrole=system:aggregate-to-view",
        "--user=tenant",
    ])?;
    let kubeconfig = fleet.write_file("tenant", fleet.cluster.kubeconfig_as("tenant"))?;
    let as_tenant = |args: &[&str]| run(fleet.cli_command(args)?.env("KUBECONFIG", &kubeconfig));
    wait_until_true("the tenant's roles", || Ok(as_tenant(&["rollout", "history", "shop"]).is_ok()))?;
    assert_contains(as_tenant(&["explain", "shop"]).unwrap_err(), "flotilla-fleet-reader");
    assert_contains(as_tenant(&["inventory"])?, "shop:1");
    fleet.kubectl(&[
        "create",
        "clusterrolebinding",
        "tenant",
        "--clusterrole=flotilla-fleet-reader",
        "--user=tenant",
    ])?;
    assert_contains(
        wait::until("the narrow role", || as_tenant(&["explain", "shop"]))?,
        "the placement matches it",
    );
    assert_contains(as_tenant(&["render", "shop", "--cluster=c00"])?, "kind: Deployment");
    let unchanged = fleet.write_file("shop.json", web_app("shop", fleet.app("shop")?["spec"].take()))?;
    assert_eq!(as_tenant(&["plan", "-f", &unchanged])?, "No changes.\n");
    assert_contains(as_tenant(&["status", "-A"]).unwrap_err(), "forbidden");
    Ok(())
}

#[test]
fn an_adoption_is_told_as_it_is_and_what_is_left_behind_is_named() -> Result<()> {
    let fleet = TestFleet::start_with_secret_delivery()?;
    let a = fleet.join_accepting_secrets("a")?;
    let namespace = json!({"metadata": {"name": fleet.namespace, "labels": {"flotilla.dev/allow": "true"}}});
    a.cluster.create("/api/v1/namespaces", &namespace)?;
    a.kubectl(&["create", "deployment", "shop", "--image=web:1"])?;
    a.kubectl(&["create", "poddisruptionbudget", "old", "--selector=app=shop", "--max-unavailable=1"])?;
    fleet.kubectl_with(&["apply"], deliverable_secret("db", "one"))?;
    let app = spec()
        .image("shop:1")
        .on_all_clusters()
        .env_from_secret("db")
        .set("disruptionBudget.maxUnavailable", 1);
    let app = app.set("rollout.deadline", "4s");
    fleet.kubectl_with(&["apply"], web_app("shop", app.clone()))?;
    fleet.wait_for_reason("shop", "RolloutHalted")?;

    let adopting = fleet
        .write_file("shop.json", web_app("shop", app.set("adopt", true).set("rollout.deadline", "10m")))?;
    let plan = fleet.cli_output(&["plan", "-f", &adopting])?.text;
    assert!(plan.contains("their pods restart unless") && !plan.contains("no pod restarts"), "{plan}");
    fleet.kubectl(&["apply", "-f", &adopting])?;
    let failure = fleet.cli(&["rollout", "status", "shop"]).unwrap_err();
    assert_contains(failure, "the PodDisruptionBudgets shop and old both select its pods");
    a.kubectl(&["delete", "poddisruptionbudget", "old"])?;
    fleet.wait_until_ready("shop")?;

    fleet.kubectl_with(&["apply"], deliverable_secret("db", "two"))?;
    wait_until_true("an Event", || {
        Ok(fleet.kubectl(&["get", "events"])?.contains("The Secret db has a new value"))
    })?;
    fleet.wait_until_ready("shop")?;
    fleet.cli(&["hold", "shop", "--cluster=a", "--for=1h"])?;
    wait_until_true("the hold to arrive", || Ok(a.agent.full_log().matches("Restamp").count() > 0))?;
    a.kubectl(&["set", "image", "deployment/shop", "app=hotfix:1"])?;
    fleet.wait_for_status("shop", "/clusters/0/image", "hotfix:1")?;
    let failure = fleet.cli(&["rollout", "status", "shop", "--image=shop:1", "--timeout=5s"]);
    assert_contains(failure.unwrap_err(), "hotfix:1");

    // Another finalizer keeps the WebApp, which then shows only the copies that are left.
    fleet.deploy("cart", spec())?;
    fleet.cluster.patch(
        &fleet.app_path("cart"),
        &json!({"metadata": {"finalizers": [flotilla_crds::FINALIZER, "example.com/x"]}}),
    )?;
    fleet.cluster.delete(&fleet.app_path("cart"))?;
    a.wait_until_removed("cart")?;
    fleet.wait_for_cluster_states("cart", &[])?;
    assert_contains(fleet.cli(&["status", "cart"])?, "waits for the finalizer example.com/x");

    let left = fleet.cli_json(&["cluster", "remove", "a"])?;
    let in_namespace = |name| json!([format!("{}/{name}", fleet.namespace)]);
    assert_eq!([&left["apps"], &left["secrets"]], [&in_namespace("shop"), &in_namespace("db")]);
    Ok(())
}
