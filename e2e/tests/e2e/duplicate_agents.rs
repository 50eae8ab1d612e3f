//! Two agents run on one member, as they do after a pod is force-deleted or a node is partitioned.

use anyhow::{Result, ensure};
use flotilla_e2e::{
    programs::Daemon,
    relay::{NetworkCondition, Relay},
    wait,
};

use crate::harness::{TestFleet, TestMember, items, spec};

/// Each agent gives the other half of `--lost-after` to answer. This leaves a busy machine enough time.
const HUB_FLAGS: &[(&str, &str)] = &[("--lost-after", "18s")];

/// Starts another agent with the same namespace, and so with the same key and records.
fn start_second_agent(fleet: &TestFleet, member: &TestMember) -> Result<(Daemon, Relay)> {
    let relay = Relay::to(fleet.hub_port.address())?;
    let mut agent = Daemon::agent(&fleet.sandbox, "second", &member.cluster, &member.agent_namespace)?;
    agent.set_flag("--hub", relay.address);
    agent.start()?;
    Ok((agent, relay))
}

fn wait_until_doctor_reports_as_second(fleet: &TestFleet, agent: &Daemon) -> Result<()> {
    let process = format!("(process {})", agent.process()?.id());
    wait::until("the doctor to name the second agent", || {
        let report = fleet.doctor()?.text;
        ensure!(report.contains("a: a second agent is running") && report.contains(&process), "{report}");
        Ok(())
    })
}

fn delete_and_wait_for_repair(member: &TestMember, app: &str, image: &str) -> Result<()> {
    member.delete(&format!("deployments/{app}"))?;
    member.wait_for_image(app, image)
}

#[test]
fn a_disconnected_old_agent_reverts_no_release_and_takes_over_when_the_new_one_dies() -> Result<()> {
    let fleet = TestFleet::start_with(HUB_FLAGS)?;
    let a = fleet.join("a")?;
    fleet.deploy("shop", spec().config("VERSION", "1"))?;
    a.cut_network();
    a.wait_for_stream_closed()?;
    let (mut second, _relay) = start_second_agent(&fleet, &a)?;
    let apply_count = || a.agent.metric("flotilla_agent_applies_total");
    let applies_before = apply_count()?;

    fleet.patch_app("shop", spec().image("shop:2").config("VERSION", "2"))?;
    assert_eq!(fleet.wait_until_ready("shop")?["stableRevision"], 2);
    // The generation would be higher if the image had gone back even for a moment.
    assert_eq!(a.get("deployments/shop")?["metadata"]["generation"], 2);
    wait_until_doctor_reports_as_second(&fleet, &a.agent)?;
    fleet.deploy("cart", spec())?;
    delete_and_wait_for_repair(&a, "shop", "shop:2")?;
    assert_eq!(apply_count()?, applies_before);
    assert!(!a.agent.full_log().contains("deleted a child"));

    // The old agent takes over. It still cannot reach the hub, which never sent it these two versions.
    second.kill();
    delete_and_wait_for_repair(&a, "shop", "shop:2")?;
    delete_and_wait_for_repair(&a, "cart", "cart:1")?;

    // Once the old agent reconnects, the warning clears and the writes stop.
    a.restore_network();
    a.wait_for_stream_open()?;
    fleet.wait_until_all_ready()?;
    wait::until_equal("the warning to clear", false, || Ok(fleet.doctor()?.text.contains("second agent")))?;
    wait::until_equal("the presence ConfigMaps to be deleted", 0, || {
        let path = format!("/api/v1/namespaces/{}/configmaps", a.agent_namespace);
        Ok(items(&a.cluster.get(&path)?["items"]).len())
    })?;
    let writes = a.writes()?;
    fleet.wait_for_lease_renewals(2)?;
    assert_eq!(a.writes()?, writes);
    Ok(())
}

#[test]
fn two_agents_that_both_reach_the_hub_do_not_keep_replacing_each_others_stream() -> Result<()> {
    let fleet = TestFleet::start_with(HUB_FLAGS)?;
    let a = fleet.join("a")?;
    fleet.deploy("shop", spec())?;
    let (second, relay) = start_second_agent(&fleet, &a)?;
    wait_until_doctor_reports_as_second(&fleet, &a.agent)?;

    fleet.roll_out("shop", spec().image("shop:2"))?;
    fleet.wait_for_lease_renewals(2)?;
    let second_stream_count = second.full_log().matches("connected to the hub").count();
    assert_eq!((a.stream_count()?, second_stream_count), (1, 1));

    // When the second agent loses its stream, the first one takes over.
    relay.set(NetworkCondition::Cut);
    fleet.roll_out("shop", spec().image("shop:3"))?;
    wait_until_doctor_reports_as_second(&fleet, &second)?;
    assert_eq!(a.get("deployments/shop")?["metadata"]["generation"], 3);
    Ok(())
}
