//! Changing, losing or breaking a policy or a dependency disturbs nothing that runs.

use anyhow::Result;
use flotilla_e2e::{api_proxy::ListFault, wait};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::harness::{
    LONG_TIMEOUTS, POLICIES_PATH, TestFleet, assert_contains, condition, heavy_test_lock, items,
    route_through_api_proxy, spec, wait_until_true, web_app,
};

#[test]
fn policies_come_change_and_go_over_many_apps_and_no_rollout_slips_past_a_freeze() -> Result<()> {
    let _lock = heavy_test_lock();
    change_policies_over(100)
}

#[ignore = "it takes minutes; `cargo large-tests` runs it"]
#[test]
fn policies_come_change_and_go_over_a_thousand_apps() -> Result<()> {
    change_policies_over(1000)
}

fn change_policies_over(app_count: u64) -> Result<()> {
    let mut fleet = TestFleet::unstarted()?;
    fleet.set_hub_flags(LONG_TIMEOUTS);
    let proxy = route_through_api_proxy(&mut fleet.hub)?;

    // The hub starts without the CRD, as it does when only its program has been upgraded.
    fleet.cluster.kubectl(&["delete", "crd", "fleetpolicies.flotilla.dev"])?;
    fleet.hub.start()?;
    let mut agents = fleet.join_simulated(1)?;
    fleet.label_member(&agents[0].name, "flotilla.dev/default", "true")?;
    let apps = (0..app_count).map(|number| web_app(&format!("app-{number}"), spec().image("shop:1")));
    fleet.cluster.create_all(&fleet.apps_path(), apps)?;
    let wait_for_all = |fleet: &TestFleet, series: &str| {
        wait::until_none_left(series, || Ok(app_count.abs_diff(fleet.hub.metric(series)?) as usize))
    };
    wait_for_all(&fleet, "flotilla_hub_apps{state=\"ready\"}")?;
    assert!(!fleet.hub.full_log().contains("cannot watch FleetPolicies"));
    let changes = agents.change_count();

    flotilla_e2e::programs::install_crds(&fleet.sandbox, &fleet.cluster)?;
    let defaults =
        json!({"placement": {"all": true}, "rollout": {"stages": [{"name": "canary", "percent": 10}]}});
    fleet.create_policy("base", json!({"defaults": defaults, "quota": {"apps": app_count}}))?;
    wait::until_equal("every app to be counted", app_count, || {
        Ok(fleet.policy_status("base")?["quota"][0]["apps"].clone())
    })?;
    fleet.wait_for_status("app-0", "/fromPolicies/1/path", "rollout.stages")?;

    let typo = json!({"all": null, "selector": {"matchLabels": {"typo": "x"}}});
    fleet.patch_policy("base", json!({"defaults": {"placement": typo}}))?;
    wait_for_all(&fleet, "flotilla_hub_held_removals")?;
    fleet.cluster.delete(&format!("{POLICIES_PATH}/base"))?;
    wait_for_all(&fleet, "flotilla_hub_apps{state=\"ready\"}")?;

    // A hub that cannot list the policies does not take that to mean that there are none.
    fleet.hub.stop()?;
    let freeze = |until: Timestamp| json!({"freezes": [{"name": "now", "from": "2020-01-01T00:00:00Z", "until": until}]});
    fleet.create_policy("freeze", freeze(Timestamp::now() + SignedDuration::from_hours(1)))?;
    fleet.set_image("app-0", "shop:2")?;
    proxy.set_list_fault(Some(("fleetpolicies", ListFault::Fail)));
    fleet.hub.launch()?;
    wait_until_true("several lists to fail", || Ok(proxy.faulted_request_count() > 3))?;
    assert_contains(fleet.hub.get_admin_page("/readyz").unwrap_err(), "503");
    assert_eq!(fleet.hub.metric("flotilla_hub_instructions_total")?, 0);
    proxy.set_list_fault(None);
    agents.reconnect()?;
    fleet.wait_for_reason("app-0", "Frozen")?;
    fleet.wait_for_hub_metric("flotilla_hub_frozen_apps", 1)?;
    wait_until_true("the status to show the freeze", || {
        Ok(fleet.policy_status("freeze")?["frozenUntil"].is_string())
    })?;
    assert_eq!(agents.change_count(), changes);

    // Only the time passes, and both the app and the policy's status move on.
    fleet.patch_policy("freeze", freeze(Timestamp::now() + SignedDuration::from_secs(3)))?;
    fleet.wait_until_ready("app-0")?;
    wait::until_equal("the freeze to end", Value::Null, || {
        Ok(fleet.policy_status("freeze")?["frozenUntil"].clone())
    })?;
    assert_eq!(agents.change_count(), changes + 1);
    Ok(())
}

#[test]
fn a_quota_holds_with_no_webhook_and_a_lower_one_a_cycle_or_a_lost_dependency_removes_nothing() -> Result<()>
{
    let mut fleet = TestFleet::start_with(LONG_TIMEOUTS)?;
    let mut agents = fleet.join_simulated(1)?;
    fleet.create_policy("limits", json!({"quota": {"replicas": 7}}))?;
    fleet.wait_for_policy_condition("limits", "Ready")?;

    // Eight apps race for the room of three.
    let app = spec().image("shop:1").replicas(2).on_all_clusters();
    fleet.cluster.create_all(
        &fleet.apps_path(),
        (0..8).map(|number| web_app(&format!("app-{number}"), app.clone())),
    )?;
    fleet.wait_for_hub_metric("flotilla_hub_over_quota_apps", 5)?;
    fleet.wait_for_hub_metric("flotilla_hub_apps{state=\"ready\"}", 3)?;
    let running = agents[0].running_apps();
    let [first, second, third] = running.keys().collect::<Vec<_>>()[..] else { panic!("{running:?}") };

    // A new leader knows what is used before it plans an app that sorts ahead of the others.
    fleet.hub.stop()?;
    fleet.create_app("ahead", app)?;
    fleet.hub.start()?;
    agents.reconnect()?;
    fleet.wait_for_reason("ahead", "OverQuota")?;

    fleet.patch_policy("limits", json!({"quota": {"replicas": 1}}))?;
    assert_contains(
        fleet.wait_for_policy_condition("limits", "OverQuota")?,
        "replicas at 6, over the quota of 1",
    );
    for (app, dependency) in [(first, second), (second, first), (third, &"ahead".to_owned())] {
        fleet.patch_app(app, json!({"dependsOn": [{"name": dependency}]}))?;
    }
    fleet.delete_app("ahead")?;
    for (app, reason) in
        [(first, "DependencyCycle"), (second, "DependencyCycle"), (third, "DependencyMissing")]
    {
        fleet.wait_for_condition(app, "DependenciesFound", reason)?;
        fleet.wait_until_ready(app)?;
    }
    assert_eq!(agents[0].running_apps(), running);

    // Room goes to the apps that wait, with no edit of theirs.
    fleet.patch_policy("limits", json!({"quota": {"replicas": 8}}))?;
    wait::until_equal("one more app", 8, || {
        Ok(fleet.policy_status("limits")?["quota"][0]["replicas"].clone())
    })?;
    let status = fleet.policy_status("limits")?;
    assert_eq!(items(&status["conditions"]), [condition(&status, "Ready").clone()]);
    assert_eq!(status["apps"], 8);

    // The pass that writes a second policy's status has nothing to write for the first.
    fleet.create_policy("more", json!({}))?;
    fleet.wait_for_policy_condition("more", "Ready")?;
    assert_eq!(fleet.policy_status("limits")?, status);
    fleet.cluster.clear_audit_log()?;
    fleet.patch_policy("more", json!({"namespaces": {"names": ["other"]}}))?;
    wait::until_equal("one write", vec![json!(["fleetpolicies", "more"])], || {
        Ok(fleet.hub_writes()?.into_iter().filter(|write| write[0] == "fleetpolicies").collect::<Vec<_>>())
    })
}
