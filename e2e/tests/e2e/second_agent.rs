//! Two agents on one member, as a force-deleted pod or a partitioned node leaves them.

use anyhow::{Result, ensure};
use flotilla_e2e::{
    programs::Daemon,
    relay::{Relay, Wire},
    wait,
};
use serde_json::json;

use crate::rig::{Fleet, Member, items};

/// The agents give each other half of `--lost-after` to answer, which a busy machine must not trip.
fn fleet() -> Result<Fleet> {
    let mut fleet = Fleet::unstarted()?;
    fleet.hub.set("--lost-after", "18s");
    fleet.hub.start()?;
    Ok(fleet)
}

/// Starts another agent with the same namespace, and so with the same key and records.
fn start_second(fleet: &Fleet, member: &Member) -> Result<(Daemon, Relay)> {
    let relay = Relay::to(fleet.listen.address())?;
    let mut agent = Daemon::agent(&fleet.sandbox, "second", &member.cluster, &member.agent_namespace)?;
    agent.set("--hub", relay.address);
    agent.start()?;
    Ok((agent, relay))
}

fn wait_until_doctor_names(fleet: &Fleet, agent: &Daemon) -> Result<()> {
    let process = format!("(process {})", agent.process()?.id());
    wait::until("the doctor to name the second agent", || {
        let report = fleet.doctor()?.0;
        ensure!(report.contains("a: a second agent is running") && report.contains(&process), "{report}");
        Ok(())
    })
}

fn delete_and_wait_for_repair(member: &Member, app: &str, image: &str) -> Result<()> {
    member.cluster.delete(&member.path(&format!("deployments/{app}")))?;
    member.wait_for_image(app, image)
}

#[test]
fn an_old_agent_that_is_cut_off_undoes_no_release_and_takes_over_when_the_new_one_dies() -> Result<()> {
    let fleet = fleet()?;
    let a = fleet.join("a")?;
    fleet.create_ready("shop", json!({"config": {"VERSION": "1"}}))?;
    a.relay.set(Wire::Cut);
    a.wait_for_stream(false)?;
    let (mut second, _relay) = start_second(&fleet, &a)?;
    let applies = || a.agent.metric("flotilla_agent_applies_total");
    let applied_before = applies()?;

    fleet.edit("shop", json!({"image": "shop:2", "config": {"VERSION": "2"}}))?;
    assert_eq!(fleet.wait_for("shop", "Ready")?["stableRevision"], 2);
    // The generation would be higher if the image had gone back even for a moment.
    assert_eq!(a.get("deployments/shop")?["metadata"]["generation"], 2);
    wait_until_doctor_names(&fleet, &a.agent)?;
    fleet.create_ready("cart", json!({}))?;
    delete_and_wait_for_repair(&a, "shop", "shop:2")?;
    assert_eq!(applies()?, applied_before);
    assert!(!a.agent.whole_log().contains("deleted a child"));

    // The old agent still has no hub, and has never been told of these two versions.
    second.kill();
    delete_and_wait_for_repair(&a, "shop", "shop:2")?;
    delete_and_wait_for_repair(&a, "cart", "cart:1")?;

    a.relay.set(Wire::Open);
    a.wait_for_stream(true)?;
    fleet.wait_for_all("Ready")?;
    wait::until_equal("the warning to clear", false, || Ok(fleet.doctor()?.0.contains("second agent")))?;
    wait::until_equal("the presence ConfigMaps to go", 0, || {
        let path = format!("/api/v1/namespaces/{}/configmaps", a.agent_namespace);
        Ok(items(&a.cluster.get(&path)?["items"]).len())
    })?;
    let writes = a.writes()?;
    fleet.let_renewals_pass(2)?;
    assert_eq!(a.writes()?, writes);
    Ok(())
}

#[test]
fn two_agents_that_both_reach_the_hub_do_not_take_turns_on_its_stream() -> Result<()> {
    let fleet = fleet()?;
    let a = fleet.join("a")?;
    fleet.create_ready("shop", json!({}))?;
    let (second, relay) = start_second(&fleet, &a)?;
    wait_until_doctor_names(&fleet, &a.agent)?;

    fleet.edit("shop", json!({"image": "shop:2"}))?;
    fleet.wait_for("shop", "Ready")?;
    fleet.let_renewals_pass(2)?;
    let streams_of_second = second.whole_log().matches("connected to the hub").count();
    assert_eq!((a.streams()?, streams_of_second), (1, 1));

    // The work follows the stream.
    relay.set(Wire::Cut);
    fleet.edit("shop", json!({"image": "shop:3"}))?;
    fleet.wait_for("shop", "Ready")?;
    wait_until_doctor_names(&fleet, &second)?;
    assert_eq!(a.get("deployments/shop")?["metadata"]["generation"], 3);
    Ok(())
}
