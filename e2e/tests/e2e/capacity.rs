//! The fleet scales as one: autoscalers share their headroom, and a split follows sizes and preferred tiers.

use std::time::Duration;

use anyhow::{Result, ensure};
use flotilla_e2e::{simulated_agents::SimulatedAgents, wait};
use serde_json::{Value, json};

use crate::harness::{
    AutoscalingMember, CountWatch, TestFleet, TestMember, assert_contains, items, load_metrics, member_path,
    route_through_api_proxy, spec, wait_until_true,
};

/// A third of it is 6. A cluster that runs one replica keeps a bound of 2, so another can have 14.
const MAX_REPLICAS: u64 = 18;

#[test]
fn headroom_follows_the_load_within_the_total_through_a_partition_and_a_hub_crash() -> Result<()> {
    let mut fleet = TestFleet::start()?;
    let join = |name| AutoscalingMember::join(&fleet, name);
    let (mut a, b, c) = (join("a")?, join("b")?, join("c")?);
    let api_of_a = route_through_api_proxy(&mut a.agent)?;
    a.agent.restart()?;
    fleet.wait_until_connected("a")?;
    let bounds = CountWatch::bounds(&fleet, &[&a, &b, &c], "shop", MAX_REPLICAS);
    let replicas = CountWatch::replicas(&fleet, &[&a, &b, &c], "shop", MAX_REPLICAS);
    let autoscaling = json!({
        "enabled": true, "minReplicas": 3, "maxReplicas": MAX_REPLICAS, "share": "Demand", "metrics": load_metrics("shop"),
    });
    fleet.deploy("shop", spec().set("autoscaling", autoscaling).on_all_clusters().split(3))?;
    bounds.wait_for(&[6, 6, 6])?;
    let revision = fleet.app_status("shop")?["rollout"].take();

    wait::within(Duration::from_secs(60), "scaling to twice a fair share", || {
        a.set_load("shop", 14);
        wait_until_true("12 replicas", || Ok(replicas.latest()?[0] >= 12))
    })?;
    a.wait_for_replicas("shop", 14)?;
    bounds.wait_for(&[14, 2, 2])?;
    assert_at_rest(&fleet, &[&a, &b, &c], "16/16")?;
    let first_loans = bounds.history()?;
    assert!(first_loans[0].is_sorted(), "{first_loans:?}");
    assert!(first_loans[1..].iter().all(|lender| lender.iter().rev().is_sorted()), "{first_loans:?}");

    // A borrower that is cut off may be using all that it has, so nobody else gets any of it.
    a.cut_network();
    fleet.wait_for_member_reason("a", "AgentUnreachable")?;
    b.set_load("shop", 14);
    wait_until_true("b to be at its bound", || Ok(row_of(&fleet, "b")?["scalingLimited"] == true))?;
    fleet.wait_for_lease_renewals(1)?;
    assert_eq!((bounds.history()?, assigned_bound(&fleet, "b")?), (first_loans, json!(2)));

    // Back again, `a` must give up what `b` needs of its fair share. Its agent does not see the Deployment shrink and
    // cannot confirm, which keeps the hub between the two writes of the loan.
    api_of_a.delay_watch(Some("deployments"));
    a.restore_network();
    bounds.wait_for(&[10, 2, 2])?;
    fleet.hub.kill();
    assert_eq!([assigned_bound(&fleet, "a")?, assigned_bound(&fleet, "b")?], [10, 2]);
    api_of_a.delay_watch(None);

    // With no hub, each cluster scales within its last share.
    c.set_load("shop", 5);
    replicas.wait_for(&[10, 2, 2])?;
    c.wait_for_autoscaler("shop", "ScalingLimited", "TooManyReplicas")?;
    a.set_load("shop", 1);
    c.set_load("shop", 1);
    replicas.wait_for(&[1, 2, 1])?;
    c.wait_for_autoscaler("shop", "ScalingLimited", "DesiredWithinRange")?;

    fleet.hub.start()?;
    b.wait_for_replicas("shop", 14)?;
    bounds.wait_for(&[2, 14, 2])?;
    assert_at_rest(&fleet, &[&a, &b, &c], "16/16")?;
    replicas.wait_for(&[1, 14, 1])?;
    let history = bounds.history()?;
    let turns = history.iter().map(|values| turn_count(values)).collect::<Vec<_>>();
    assert_eq!(turns, [1, 1, 0], "the bounds swing: {history:?}");

    assert_eq!(fleet.app_status("shop")?["rollout"], revision);
    assert!(fleet.hub.metric("flotilla_hub_headroom_moves_total")? > 0);
    assert_contains(
        fleet.kubectl(&["get", "events", "--field-selector=reason=HeadroomMoved"])?,
        "b from 6 to",
    );
    Ok(())
}

/// Counts how often a series changes between rising and falling.
fn turn_count(values: &[u64]) -> usize {
    values.array_windows().filter(|[first, second, third]| (first < second) != (second < third)).count()
}

fn row_of(fleet: &TestFleet, cluster: &str) -> Result<Value> {
    let status = fleet.app_status("shop")?;
    Ok(items(&status["clusters"]).iter().find(|row| row["name"] == cluster).cloned().unwrap_or_default())
}

fn assigned_bound(fleet: &TestFleet, cluster: &str) -> Result<Value> {
    let status = fleet.app_status("shop")?;
    let group = items(&status["assignments"])
        .iter()
        .find(|group| items(&group["clusters"]).contains(&json!(cluster)));
    Ok(group.map(|group| group["maxReplicas"].clone()).unwrap_or_default())
}

/// Waits until the hub has heard all there is, and asserts that neither it nor an agent then writes anything.
fn assert_at_rest(fleet: &TestFleet, members: &[&TestMember], ready_replicas: &str) -> Result<()> {
    fleet.wait_for_status("shop", "/columns/replicas", ready_replicas)?;
    wait::until("the app to settle", || {
        let status = fleet.wait_until_ready("shop")?;
        ensure!(items(&status["clusters"]).iter().all(|row| row["scalingLimited"].is_null()), "{status}");
        Ok(())
    })?;
    fleet.wait_for_lease_renewals(1)?;
    let writes = || {
        let on_members: Result<Vec<_>> = members.iter().map(|member| member.writes()).collect();
        anyhow::Ok((fleet.app("shop")?["metadata"]["resourceVersion"].take(), on_members?))
    };
    let before = writes()?;
    fleet.wait_for_lease_renewals(2)?;
    assert_eq!(writes()?, before);
    Ok(())
}

#[test]
fn any_autoscaler_takes_over_the_count_without_a_dip_and_only_another_scalers_zero_stays() -> Result<()> {
    let fleet = TestFleet::start()?;
    let mut a = AutoscalingMember::join(&fleet, "a")?;
    let apps = ["ours", "theirs"];
    let counts = apps.map(|app| CountWatch::replicas(&fleet, &[&a], app, 15));
    apps.iter().for_each(|app| a.set_load(app, 10));
    fleet.deploy("ours", spec().replicas(10))?;
    fleet.deploy("theirs", spec().replicas(10).set("workers", json!([{"name": "mail"}])))?;

    // One app gets its autoscaler from its spec. The other gets them as from KEDA.
    let autoscaling = json!({"enabled": true, "maxReplicas": 20, "metrics": load_metrics("ours")});
    fleet.patch_app("ours", spec().set("autoscaling", autoscaling))?;
    let scaled_by_keda = ["theirs", "theirs-mail"];
    for name in scaled_by_keda {
        let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
        let spec = json!({"scaleTargetRef": target, "minReplicas": 1, "maxReplicas": 20, "metrics": load_metrics(name)});
        let autoscaler = json!({"metadata": {"name": format!("keda-hpa-{name}")}, "spec": spec});
        a.cluster.create(&a.path("autoscaling/v2:horizontalpodautoscalers"), &autoscaler)?;
    }
    for name in ["ours", "theirs", "theirs-mail"] {
        wait_until_true("the agent to give up spec.replicas", || {
            let fields = a.get(&format!("deployments/{name}"))?["metadata"]["managedFields"].take();
            Ok(items(&fields).iter().all(|entry| entry["fieldsV1"]["f:spec"]["f:replicas"].is_null()))
        })?;
    }
    for app in apps {
        a.set_load(app, 15);
        fleet.wait_for_status(app, "/columns/replicas", "15/15")?;
    }
    let release = |a: &mut AutoscalingMember, apps: &[&str], image| {
        apps.iter().try_for_each(|app| fleet.set_image(app, image))?;
        a.agent.restart()?;
        apps.iter()
            .try_for_each(|app| a.wait_for_image(app, image).and(fleet.wait_until_ready(app)).map(drop))
    };
    release(&mut a, &apps, "next:2")?;
    for count in &counts {
        assert_eq!(count.history()?, [[10, 15]]);
    }

    let scale_to_zero = |name: &str| {
        let path = a.path(&format!("deployments/{name}/scale?fieldManager=keda"));
        a.cluster.patch(&path, &json!({"spec": {"replicas": 0}}))
    };
    // The app's own autoscaler would never start the Deployment again, so the agent does.
    a.set_load("ours", 1);
    scale_to_zero("ours")?;
    a.wait_for_replicas("ours", 1)?;
    for name in scaled_by_keda {
        scale_to_zero(name)?;
        a.wait_for_autoscaler(&format!("keda-hpa-{name}"), "ScalingActive", "ScalingDisabled")?;
    }
    release(&mut a, &["theirs"], "next:3")?;
    fleet.wait_for_status("theirs", "/columns/replicas", "0/0")?;
    fleet.wait_for_cluster_states("theirs", &["a Ready"])?;
    assert_eq!(counts[1].history()?, [[10, 15, 0]]);
    assert_eq!(a.get("deployments/theirs-mail")?["spec"]["replicas"], 0);
    Ok(())
}

#[test]
fn a_split_spills_from_a_full_tier_comes_back_without_a_dip_and_follows_settled_sizes() -> Result<()> {
    let fleet = TestFleet::start()?;
    let agents = fleet.join_simulated(2)?;
    spill_and_come_back(&fleet, &agents)?;
    follow_sizes(&fleet, &agents)
}

/// Reads the later cluster first. If that has given up replicas, the earlier one is then seen to have taken them.
fn shares(agents: &SimulatedAgents, app: &str) -> [u32; 2] {
    let [later, earlier] =
        [1, 0].map(|index| agents[index].running_apps().get(app).map_or(0, |(_, count)| *count));
    [earlier, later]
}

fn spill_and_come_back(fleet: &TestFleet, agents: &SimulatedAgents) -> Result<()> {
    let preferring = spec().on_all_clusters().set("placement.prefer", json!([{"clusters": ["c00"]}]));
    agents[0].set_capacity(Some(6));
    fleet.deploy("shop", preferring.split(6).set("placement.split.spillAfter", "2s"))?;
    assert_eq!(shares(agents, "shop"), [6, 0]);
    fleet.patch_app("shop", spec().split(10))?;
    wait::until_equal("the spill", [6, 4], || Ok(shares(agents, "shop")))?;

    // Only asking for the replicas shows whether there is room for them. The first try finds none.
    let wait_keeping_the_total = |what, capacity: u32, expected: [u32; 2]| {
        wait::until_equal(what, expected, || {
            let [preferred, later] = shares(agents, "shop");
            assert!(preferred.min(capacity) + later >= 10, "{preferred} and {later} replicas are assigned");
            Ok([preferred, later])
        })
    };
    wait_keeping_the_total("a try", 6, [10, 4])?;
    wait_keeping_the_total("the try to fail", 6, [6, 4])?;
    fleet.wait_for_condition("shop", "Placed", "Spilled")?;
    agents[0].set_capacity(None);
    wait_keeping_the_total("the replicas to come back", 10, [10, 0])?;
    fleet.wait_for_cluster_states("shop", &["c00 Ready"])
}

fn follow_sizes(fleet: &TestFleet, agents: &SimulatedAgents) -> Result<()> {
    let resize = |index: usize, cores: u64| {
        agents[index].set_allocatable_cores(cores);
        wait::until_equal("the size", format!("{cores}000m"), || {
            Ok(fleet.member_cluster(&agents[index].name)?["status"]["allocatable"]["cpu"].take())
        })
    };
    resize(0, 30)?;
    resize(1, 10)?;
    fleet
        .deploy("api", spec().on_all_clusters().split(24).set("placement.split.weighBy", "AllocatableCPU"))?;
    assert_eq!(shares(agents, "api"), [18, 6]);

    // Neither a change of under a fifth nor one that has yet to last moves anything.
    let changes = agents.change_count();
    resize(0, 25)?;
    resize(1, 30)?;
    fleet.wait_for_lease_renewals(1)?;
    assert_eq!(agents.change_count(), changes);

    agents[1].set_capacity(Some(8));
    let in_the_past = json!({"status": {"settledAllocatable": {"changesAt": "2020-01-01T00:00:00Z"}}});
    fleet.cluster.patch(&format!("{}/status", member_path("c01")), &in_the_past)?;
    wait::until_equal("a share to fall only by what is ready elsewhere", [16, 12], || {
        Ok(shares(agents, "api"))
    })?;
    agents[1].set_capacity(None);
    agents[1].report_again();
    wait::until_equal("equal shares", [12, 12], || Ok(shares(agents, "api")))
}
