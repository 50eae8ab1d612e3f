//! Apps are placed by count or split, clusters are drained, and `plan` and `explain` describe the outcome.

use anyhow::Result;
use flotilla_e2e::wait;
use serde_json::{Value, json};

use crate::harness::{
    LONG_TIMEOUTS, TestFleet, assert_contains, assert_contains_all, condition, heavy_test_lock, member_path,
    spec, wait_until_true, web_app,
};

#[test]
#[ignore = "it keeps both cores busy for a minute; `cargo large-tests` runs it"]
fn three_hundred_apps_spread_evenly_and_neither_a_restart_nor_a_new_cluster_moves_one() -> Result<()> {
    let _lock = heavy_test_lock();
    let mut fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let mut agents = fleet.join_simulated(3)?;
    (0..300).try_for_each(|number| {
        fleet.create_app(&format!("app-{number}"), spec().on_all_clusters().count(1))
    })?;
    fleet.wait_until_all_ready()?;
    let counts: Vec<_> = agents.iter().map(|member| member.running_apps().len()).collect();
    assert!(counts.iter().all(|count| (70..=130).contains(count)), "{counts:?}");

    fleet.hub.restart()?;
    agents.reconnect()?;
    agents.add(&fleet, 1)?;
    // This app is reconciled after all those that the new cluster put in the queue.
    fleet.deploy("last", spec().on_clusters(&["c03"]))?;
    assert_eq!(agents.change_count(), 301);

    // An app moves only when the user rebalances it.
    let mut apps = (0..300).map(|number| format!("app-{number}"));
    let moved = apps.find(|app| fleet.cli(&["rebalance", app]).unwrap().contains("onto c03")).unwrap();
    wait::until_equal("the move", [3], || Ok(agents.indices_running(&moved)))
}

#[test]
fn a_drain_keeps_every_replica_ready_and_names_what_cannot_move() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let spare = fleet.join_dedicated("spare")?;

    // Every app starts on a. The pods of `shop` on the other cluster become ready only when the test says so.
    fleet.cli(&["cluster", "cordon", "spare"])?;
    let never_ready = spec().image("shop:never-ready");
    fleet.deploy("shop", spec().replicas(3).override_on("spare", never_ready).on_all_clusters().count(1))?;
    fleet.deploy("split", spec().on_all_clusters().split(4))?;
    fleet.deploy("pinned", spec().on_clusters(&["a"]))?;
    fleet.cli(&["cluster", "uncordon", "spare"])?;
    let uids = a.uids("shop")?;

    let drain = fleet.cli_output(&["cluster", "drain", "a", "--wait", "--timeout=5s"])?;
    assert_eq!(drain.exit_code, 1);
    assert_contains_all(
        drain.text,
        &["/shop has not moved: spare is Progressing", "/pinned cannot move: without count or split"],
    );
    fleet.wait_for_cluster_states(
        "shop",
        &["spare Progressing RollingOut", "a Leaving AwaitingReplacement"],
    )?;
    assert_eq!((a.uids("shop")?, &fleet.app_status("shop")?["readyReplicas"]), (uids, &json!(3)));
    assert_eq!(condition(&fleet.wait_until_ready("pinned")?, "Placed")["reason"], "CannotMove");

    // The replacement's pods start one by one, and the old copy stays until the last one is ready.
    for pod in spare.list("pods", "shop")? {
        assert_eq!(a.get("deployments/shop")?["status"]["readyReplicas"], 3);
        let ready = fleet.app_status("shop")?["readyReplicas"].clone();
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        spare.patch_pod_status(&pod, &status)?;
        wait_until_true("the hub to count the pod", || {
            Ok(fleet.app_status("shop")?["readyReplicas"] != ready)
        })?;
    }
    fleet.delete_app("pinned")?;
    assert_contains(fleet.cli(&["cluster", "drain", "a", "--wait"])?, "a is drained");
    ["shop", "split"].into_iter().try_for_each(|app| a.wait_until_removed(app))?;
    assert_eq!(spare.get("deployments/split")?["status"]["readyReplicas"], 4);
    Ok(())
}

#[test]
fn replicas_that_a_cluster_cannot_schedule_spill_to_the_others() -> Result<()> {
    let fleet = TestFleet::start()?;
    let agents = fleet.join_simulated(3)?;
    agents[0].set_capacity(Some(1));
    let weights = json!([{"clusters": ["c02"], "weight": 2}]);
    let split = spec().on_all_clusters().split(16).set("placement.split.weights", weights);
    fleet.deploy("shop", split.set("placement.split.spillAfter", "1s"))?;
    assert_eq!(agents.iter().map(|member| member.running_apps()["shop"].1).collect::<Vec<_>>(), [1, 5, 10]);
    assert_contains(fleet.cli(&["explain", "shop", "--cluster=c00"])?, "it has room for 1 replica");

    // The CRD rejects fields that contradict the placement, and malformed values.
    let error = fleet.kubectl(&["scale", "wa/shop", "--replicas=2"]).unwrap_err();
    assert_contains(error, "replicas is refused together with placement.split");
    for (patch, expected) in [
        (spec().override_on("a", spec().replicas(1)), "use weights"),
        (spec().set("placement.split.spillAfter", "2"), "such as 90s"),
        (spec().set("placement.maxRemovals", "2"), "percentage such as"),
        (spec().set("placement.spreadBy", ["a"]), "spreadBy needs count"),
        (spec().unset("placement.split").failover_after("1m"), "failover needs count or split"),
    ] {
        let patch = json!({"spec": Value::from(patch)}).to_string();
        assert_contains(
            fleet.kubectl(&["patch", "wa/shop", "--type=merge", "-p", &patch]).unwrap_err(),
            expected,
        );
    }
    Ok(())
}

#[test]
fn a_plan_predicts_the_outcome_and_its_exit_code_says_whether_anything_would_change() -> Result<()> {
    let fleet = TestFleet::start()?;
    let agents = fleet.join_simulated(4)?;
    let plan = |object: &Value, args: &[&str]| {
        let file = fleet.write_file("plan.json", object)?;
        fleet.cli_output(&[&["plan", "-f", &file], args].concat())
    };
    let placed = spec().on_clusters_labelled("env", "prod").count(2);
    let mut shop = web_app("shop", placed.image("shop:1").config("AT", "$(cluster.name)"));

    // The plan for a new app names the clusters that the hub then picks.
    let creation = plan(&shop, &["-o", "json"])?;
    let printed: Value = serde_json::from_str(&creation.text)?;
    let predicted = printed["apps"][0]["gained"].clone();
    assert_eq!(
        json!([printed["hasChanges"], printed["apps"][0]["replicas"]]),
        json!([true, [{"clusters": predicted, "from": null, "to": {"replicas": 1, "maxReplicas": null}}]])
    );
    assert_eq!((creation.exit_code, fleet.app("shop")?), (1, Value::Null));
    fleet.kubectl_with(&["apply"], &shop)?;
    assert_eq!(fleet.wait_until_ready("shop")?["assignments"][0]["clusters"], predicted);
    fleet.kubectl(&["scale", "wa/shop", "--replicas=3"])?;
    fleet.wait_until_ready("shop")?;
    let unchanged = plan(&shop, &[])?;
    assert_eq!((unchanged.text.as_str(), unchanged.exit_code), ("No changes.\n", 0));

    shop["spec"]["image"] = json!("shop:2");
    let printed = plan(&shop, &[])?.text;
    assert_eq!(
        printed.matches("(pods restart)").count(),
        1,
        "clusters with the same change share one diff:\n{printed}"
    );
    assert_contains_all(printed, &["-        image: shop:1", "+        image: shop:2"]);
    for (field, value, expected) in [
        ("image", json!("not an image"), "must be an image reference"),
        ("imag", json!("a"), "unknown field"),
    ] {
        let mut bad = shop.clone();
        bad["spec"][field] = value;
        let rejected = plan(&bad, &[])?;
        assert_eq!(rejected.exit_code, 2, "{rejected:?}");
        assert_contains(rejected.text, expected);
    }

    // The plan for a relabelled cluster names the cluster that the app then moves to.
    let first = predicted[0].as_str().unwrap();
    let relabelled = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "MemberCluster", "metadata": {"name": first, "labels": {"env": "dev"}}});
    let change = serde_json::from_str::<Value>(&plan(&relabelled, &["-o", "json"])?.text)?["apps"][0].take();
    assert_eq!((&change["lost"], &change["restartsPods"]), (&json!([first]), &json!(false)));
    fleet.cluster.patch(&member_path(first), &relabelled)?;
    let gained = agents.iter().find(|member| change["gained"][0] == member.name).unwrap();
    wait::until_equal("the predicted move", ["shop"], || {
        Ok(gained.running_apps().into_keys().collect::<Vec<_>>())
    })?;

    let explained = fleet.cli(&["explain", "shop"])?;
    assert_contains_all(
        explained,
        &["it is among the 2 picked", "the placement does not match it", "it qualifies, but count is met"],
    );
    Ok(())
}
