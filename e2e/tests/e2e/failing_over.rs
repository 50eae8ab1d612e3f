//! Failover: only when asked for, only to a spare cluster, never in an outage, and never back and forth.

use anyhow::Result;
use flotilla_e2e::{crowd::StandIn, relay::Wire, wait};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::rig::{Crowd, Fleet, HUB_NAMESPACE, condition, items, take_turn_as_heavy_test};

fn one_copy(failover: Value) -> Value {
    json!({"placement": {"all": true, "count": 1, "failover": failover}})
}

/// A cluster counts as lost after four seconds.
fn hasty_fleet() -> Result<Fleet> {
    let mut fleet = Fleet::unstarted()?;
    fleet.hub.set("--lost-after", "4s");
    fleet.hub.set("--failovers-per-minute", 6000);
    fleet.hub.start()?;
    Ok(fleet)
}

#[test]
fn only_an_app_that_asks_and_has_a_spare_cluster_leaves_one_that_is_away() -> Result<()> {
    let fleet = Fleet::start()?;
    let (a, b) = (fleet.join("a")?, fleet.join("b")?);
    fleet.cli(&["cluster", "cordon", "b"])?;
    fleet.wait_for_member_field("b", "observedGeneration", json!(3))?;
    fleet.create_ready("off", one_copy(Value::Null))?;
    fleet.create_ready("on", one_copy(json!({"after": "1s", "failback": "Automatic"})))?;
    fleet.cli(&["cluster", "uncordon", "b"])?;
    fleet
        .create_ready("both", json!({"placement": {"all": true, "count": 2, "failover": {"after": "1s"}}}))?;
    let running = [a.uids("off")?, a.uids("both")?];

    a.relay.set(Wire::Cut);
    fleet.wait_for_rows("on", &["a Leaving AgentUnreachable", "b Ready"])?;
    wait::until_equal("the app with no spare", "CannotMove", || {
        Ok(condition(&fleet.app("both")?["status"], "Placed")["reason"].clone())
    })?;
    fleet.wait_for_rows("off", &["a Unreachable AgentUnreachable"])?;

    a.relay.set(Wire::Open);
    a.wait_until_gone("on")?;
    fleet.wait_for_rows("on", &["a Ready"])?;
    b.wait_until_gone("on")?;
    assert_eq!([a.uids("off")?, a.uids("both")?], running);
    Ok(())
}

#[test]
fn nothing_fails_over_while_most_of_the_fleet_is_away_or_after_the_hub_was_paused() -> Result<()> {
    let fleet = hasty_fleet()?;
    let mut crowd = Crowd::join(&fleet, 5)?;
    fleet.create_ready("shop", one_copy(json!({"after": "6s"})))?;
    let home = crowd.holders("shop")[0];
    let others: Vec<_> = (0..5).filter(|&index| index != home).collect();
    let remark = || Ok(condition(&fleet.app("shop")?["status"], "Placed")["reason"].clone());

    crowd.0.iter_mut().for_each(|member| member.disconnect());
    wait::until_equal("the outage", "FailoverPaused", remark)?;
    others[..2].iter().try_for_each(|&index| crowd.0[index].connect())?;
    fleet.let_renewals_pass(7)?;
    assert_eq!((crowd.changes(), fleet.hub.metric("flotilla_hub_failover_paused")?), (1, 1));

    // The cluster has been away for far longer than `after`, and still gets that time again.
    let calm = std::time::Instant::now();
    others[2..].iter().try_for_each(|&index| crowd.0[index].connect())?;
    wait::until_equal("the failover", "FailedOver", remark)?;
    assert!(calm.elapsed().as_secs() >= 6);
    let events = fleet.cluster.get(&format!("/api/v1/namespaces/{HUB_NAMESPACE}/events"))?;
    assert_eq!(
        items(&events["items"]).iter().map(|event| &event["reason"]).collect::<Vec<_>>(),
        ["FailoverPaused", "FailoverResumed"]
    );

    crowd.0[home].connect()?;
    fleet.wait_for_rows(
        "shop",
        &[&format!(
            "c{:02} Ready",
            wait::until("the old copy to go", || match crowd.holders("shop")[..] {
                [only] => Ok(only),
                _ => anyhow::bail!("it has not"),
            })?
        )],
    )?;
    let paused = std::time::Instant::now();
    fleet.hub.process()?.signal(Signal::STOP)?;
    wait::until_equal("every timeout to pass", true, || Ok(paused.elapsed().as_secs() > 11))?;
    fleet.hub.process()?.signal(Signal::CONT)?;
    fleet.let_renewals_pass(1)?;
    crowd.reconnect()?;
    fleet.create_ready("last", json!({}))?;
    assert_eq!(crowd.changes(), 3 + 5);
    Ok(())
}

#[test]
fn a_flapping_cluster_moves_each_of_a_thousand_apps_once_and_a_bad_image_moves_none() -> Result<()> {
    let _turn = take_turn_as_heavy_test();
    let mut fleet = hasty_fleet()?;
    fleet.hub.set("--lease-duration", "60s");
    fleet.hub.restart()?;
    let mut crowd = Crowd::join(&fleet, 1)?;
    let failover = json!({"after": "1s", "failback": "Manual"});
    for number in 0..1000 {
        fleet.create(
            &format!("app-{number}"),
            one_copy(if number < 100 { failover.clone() } else { Value::Null }),
        )?;
    }
    fleet.wait_for_all("Ready")?;
    crowd.grow(&fleet, 2)?;
    fleet.create("sick", json!({"image": "sick:bad", "placement": {"clusters": ["c01", "c02"], "count": 1, "failover": failover}}))?;

    let status_writes = || {
        Ok::<_, anyhow::Error>(
            fleet
                .cluster
                .audited_writes()?
                .iter()
                .filter(|write| write["objectRef"]["resource"] == "webapps")
                .count(),
        )
    };
    for _ in 0..2 {
        crowd.0[0].disconnect();
        fleet.wait_for_cluster("c00", "AgentUnreachable")?;
        wait::until_equal("the failovers", 101, || {
            Ok(crowd.0[1].running().len() + crowd.0[2].running().len())
        })?;
        crowd.0[0].connect()?;
        fleet.wait_for_cluster("c00", "Connected")?;
        wait::until_equal("the old copies to go", (900, String::new()), || {
            Ok((
                crowd.0[0].running().len(),
                fleet.kubectl(&["get", "webapps", "-o=jsonpath={.items[*].status.leaving}"])?,
            ))
        })?;
    }
    let toggle = |member: &mut StandIn, is_up: bool| {
        let passes = || fleet.hub.metric("flotilla_hub_passes_total");
        let enough = passes()? + 900;
        if is_up {
            member.connect()?
        } else {
            member.disconnect()
        }
        wait::until_equal("a pass over each app", true, || Ok(passes()? >= enough))
    };
    // Each loss doubles how long it must stay to count as steady, which leaves a slow machine time for the rest.
    for _ in 3..=5 {
        crowd.0[0].disconnect();
        for silent in [1, 0] {
            wait::until_equal("the loss", silent, || {
                fleet.hub.metric("flotilla_hub_clusters{state=\"pending\"}")
            })?;
        }
        toggle(&mut crowd.0[0], true)?;
    }
    crowd.0[0].disconnect();
    fleet.wait_for_cluster("c00", "Flapping")?;
    wait::until_none_left("every app to have been told", || {
        let reasons = fleet.kubectl(&["get", "webapps", "-o=jsonpath={..problems[*].reason}"])?;
        Ok(reasons.matches("Flapping").count().abs_diff(900))
    })?;
    wait::until_equal("the hub to rest", 0, || fleet.hub.metric("flotilla_hub_queue_depth{queue=\"apps\"}"))?;
    let before = status_writes()?;
    [true, false].repeat(4).into_iter().try_for_each(|is_up| toggle(&mut crowd.0[0], is_up))?;
    assert_eq!((status_writes()? - before, crowd.changes()), (0, 1000 + 1 + 2 * 100));
    Ok(())
}
