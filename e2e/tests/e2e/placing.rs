//! Picking, splitting and draining, and the commands that preview and explain them.

use std::sync::Arc;

use anyhow::{Result, ensure};
use flotilla_e2e::{cluster::Cluster, wait};
use serde_json::{Value, json};

use crate::rig::{Crowd, Fleet, assert_says, condition, member_path, take_turn_as_heavy_test, web_app};

#[test]
fn three_hundred_apps_fall_about_evenly_and_neither_a_restart_nor_a_new_cluster_moves_one() -> Result<()> {
    let _turn = take_turn_as_heavy_test();
    let mut fleet = Fleet::patient()?;
    let mut crowd = Crowd::join(&fleet, 3)?;
    (0..300).try_for_each(|number| {
        fleet.create(&format!("app-{number}"), json!({"placement": {"all": true, "count": 1}}))
    })?;
    fleet.wait_for_all("Ready")?;
    let counts: Vec<_> = crowd.0.iter().map(|member| member.running().len()).collect();
    assert!(counts.iter().all(|count| (70..=130).contains(count)), "{counts:?}");

    fleet.hub.restart()?;
    crowd.reconnect()?;
    crowd.grow(&fleet, 1)?;
    // This app's pass comes after those that the new cluster caused.
    fleet.create_ready("last", json!({"placement": {"clusters": ["c03"]}}))?;
    assert_eq!(crowd.changes(), 301);

    let mut apps = (0..300).map(|number| format!("app-{number}"));
    let moved = apps.find(|app| fleet.cli(&["rebalance", app]).unwrap().contains("onto c03")).unwrap();
    wait::until_equal("the move", [3], || Ok(crowd.holders(&moved)))
}

#[test]
fn a_drain_keeps_every_replica_ready_and_names_what_cannot_move() -> Result<()> {
    let fleet = Fleet::start()?;
    let (a, own) = (
        fleet.join("a")?,
        fleet.join_cluster("own", Arc::new(Cluster::start_member(&fleet.sandbox, "own")?))?,
    );
    fleet.cli(&["cluster", "cordon", "own"])?;
    let slow = json!([{"clusters": ["own"], "image": "shop:never-ready"}]);
    fleet.create_ready(
        "shop",
        json!({"replicas": 3, "overrides": slow, "placement": {"all": true, "count": 1}}),
    )?;
    fleet.create_ready("split", json!({"placement": {"all": true, "split": {"totalReplicas": 4}}}))?;
    fleet.create_ready("pinned", json!({"placement": {"clusters": ["a"]}}))?;
    fleet.cli(&["cluster", "uncordon", "own"])?;
    let running = a.uids("shop")?;

    let (printed, code) = fleet.cli_outcome(&["cluster", "drain", "a", "--wait", "--timeout=5s"])?;
    assert_eq!(code, 1);
    assert_says(&printed, "/shop has not moved: own is Progressing");
    assert_says(&printed, "/pinned cannot move: without count or split");
    fleet.wait_for_rows("shop", &["own Progressing RollingOut", "a Leaving AwaitingReplacement"])?;
    assert_eq!((a.uids("shop")?, &fleet.app("shop")?["status"]["readyReplicas"]), (running, &json!(3)));
    assert_eq!(condition(&fleet.wait_for("pinned", "Ready")?, "Placed")["reason"], "CannotMove");

    // The replacement's pods start one by one, and the old copy outlasts all but the last.
    for pod in own.list("pods", "shop")? {
        assert_eq!(a.get("deployments/shop")?["status"]["readyReplicas"], 3);
        let ready = fleet.app("shop")?["status"]["readyReplicas"].clone();
        let status =
            json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}});
        own.cluster.patch(
            &own.path(&format!("pods/{}/status", pod["metadata"]["name"].as_str().unwrap())),
            &status,
        )?;
        wait::until("the hub to hear", || {
            ensure!(fleet.app("shop")?["status"]["readyReplicas"] != ready, "it has not");
            Ok(())
        })?;
    }
    fleet.delete("pinned")?;
    assert_says(fleet.cli(&["cluster", "drain", "a", "--wait"])?, "a is drained");
    ["shop", "split"].into_iter().try_for_each(|app| a.wait_until_gone(app))?;
    assert_eq!(own.get("deployments/split")?["status"]["readyReplicas"], 4);
    Ok(())
}

#[test]
fn replicas_that_a_cluster_cannot_schedule_spill_to_the_others() -> Result<()> {
    let fleet = Fleet::start()?;
    let crowd = Crowd::join(&fleet, 3)?;
    crowd.0[0].set_room(Some(1));
    let weights = json!([{"clusters": ["c02"], "weight": 2}]);
    fleet.create_ready("shop", json!({"placement": {"all": true, "split": {"totalReplicas": 16, "weights": weights, "spillAfter": "1s"}}}))?;
    assert_eq!(crowd.0.iter().map(|member| member.running()["shop"].1).collect::<Vec<_>>(), [1, 5, 10]);
    assert_says(fleet.cli(&["explain", "shop", "--cluster=c00"])?, "it has room for 1 replica");

    for (command, words) in [
        (&["scale", "wa/shop", "--replicas=2"][..], "replicas is refused together with placement.split"),
        (
            &[
                "patch",
                "wa/shop",
                "--type=merge",
                r#"-p={"spec": {"overrides": [{"clusters": ["a"], "replicas": 1}]}}"#,
            ],
            "use weights",
        ),
        (
            &[
                "patch",
                "wa/shop",
                "--type=merge",
                r#"-p={"spec": {"placement": {"split": {"spillAfter": "2"}}}}"#,
            ],
            "such as 90s",
        ),
        (
            &["patch", "wa/shop", "--type=merge", r#"-p={"spec": {"placement": {"maxRemovals": "2"}}}"#],
            "percentage such as",
        ),
        (
            &["patch", "wa/shop", "--type=merge", r#"-p={"spec": {"placement": {"spreadBy": ["a"]}}}"#],
            "spreadBy needs count",
        ),
        (
            &[
                "patch",
                "wa/shop",
                "--type=merge",
                r#"-p={"spec": {"placement": {"split": null, "failover": {"after": "1m"}}}}"#,
            ],
            "failover needs count or split",
        ),
    ] {
        assert_says(fleet.kubectl(command).unwrap_err(), words);
    }
    Ok(())
}

#[test]
fn a_plan_says_what_then_happens_and_its_exit_code_says_whether_anything_would() -> Result<()> {
    let fleet = Fleet::start()?;
    let crowd = Crowd::join(&fleet, 4)?;
    let plan = |object: &Value, args: &[&str]| {
        let file = fleet.sandbox.write("plan.json", object.to_string())?;
        fleet.cli_outcome(&[&["plan", "-f", file.to_str().unwrap()], args].concat())
    };
    let apply = |object: &Value| {
        fleet.cluster.kubectl_with(&["-n", &fleet.namespace, "apply", "-f-"], &object.to_string())
    };
    let placement = json!({"selector": {"matchLabels": {"env": "prod"}}, "count": 2});
    let mut shop = web_app(
        "shop",
        json!({"image": "shop:1", "config": {"AT": "$(cluster.name)"}, "placement": placement}),
    );

    let (printed, code) = plan(&shop, &["-o", "json"])?;
    let printed: Value = serde_json::from_str(&printed)?;
    let foreseen = printed["apps"][0]["gained"].clone();
    assert_eq!(
        json!([printed["hasChanges"], printed["apps"][0]["replicas"]]),
        json!([true, [{"clusters": foreseen, "from": null, "to": {"replicas": 1, "maxReplicas": null}}]])
    );
    assert_eq!((code, fleet.app("shop")?), (1, Value::Null));
    apply(&shop)?;
    assert_eq!(fleet.wait_for("shop", "Ready")?["assignments"][0]["clusters"], foreseen);
    fleet.kubectl(&["scale", "wa/shop", "--replicas=3"])?;
    fleet.wait_for("shop", "Ready")?;
    assert_eq!(plan(&shop, &[])?, ("No changes.\n".into(), 0));

    shop["spec"]["image"] = json!("shop:2");
    let (printed, _) = plan(&shop, &[])?;
    assert_eq!(
        printed.matches("(pods restart)").count(),
        1,
        "the clusters agree in what changes:\n{printed}"
    );
    ["-        image: shop:1", "+        image: shop:2"]
        .into_iter()
        .for_each(|line| assert_says(&printed, line));
    for (field, value, words) in [
        ("image", json!("not an image"), "must be an image reference"),
        ("imag", json!("a"), "unknown field"),
    ] {
        let mut bad = shop.clone();
        bad["spec"][field] = value;
        let (printed, code) = plan(&bad, &[])?;
        assert!(code == 2 && printed.contains(words), "{printed}");
    }

    let first = foreseen[0].as_str().unwrap();
    let relabelled = json!({"apiVersion": "flotilla.dev/v1alpha1", "kind": "MemberCluster", "metadata": {"name": first, "labels": {"env": "dev"}}});
    let change = serde_json::from_str::<Value>(&plan(&relabelled, &["-o", "json"])?.0)?["apps"][0].take();
    assert_eq!((&change["lost"], &change["restartsPods"]), (&json!([first]), &json!(false)));
    fleet.cluster.patch(&member_path(first), &relabelled)?;
    let gained = crowd.0.iter().find(|member| change["gained"][0] == member.name).unwrap();
    wait::until_equal("the foreseen move", ["shop"], || {
        Ok(gained.running().into_keys().collect::<Vec<_>>())
    })?;

    let explained = fleet.cli(&["explain", "shop"])?;
    ["it is among the 2 picked", "the placement does not match it", "it qualifies, but count is met"]
        .into_iter()
        .for_each(|why| assert_says(&explained, why));
    Ok(())
}
