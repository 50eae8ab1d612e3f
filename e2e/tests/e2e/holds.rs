//! Holds, set from the hub or on the member, and update windows.

use anyhow::Result;
use flotilla_e2e::wait;
use jiff::{Timestamp, ToSpan, tz::TimeZone};
use serde_json::json;

use crate::harness::{TestFleet, assert_contains, spec};

#[test]
fn a_hold_defers_updates_repairs_and_removal_and_works_without_the_hub() -> Result<()> {
    let fleet = TestFleet::start()?;
    let a = fleet.join("a")?;
    let mut b = fleet.join("b")?;
    fleet.deploy("shop", spec())?;
    fleet.cli(&["hold", "shop", "--cluster=b", "--for=2h", "--reason=INC-12"])?;
    fleet.wait_for_cluster_states("shop", &["b Held Held", "a Ready"])?;

    b.kubectl(&["set", "image", "deployment/shop", "app=hotfix:1"])?;
    fleet.wait_for_cluster_states("shop", &["b Held ChangeHeld", "a Ready"])?;
    b.agent.restart()?;
    fleet.set_image("shop", "shop:2")?;
    assert_eq!(fleet.wait_for_reason("shop", "ChangeHeld")?["rollout"]["waitingFor"], "Hold");
    assert_contains(fleet.cli(&["status", "shop"])?, "(INC-12)");
    assert_eq!(a.image("shop")?, "shop:2");
    assert_eq!(b.image("shop")?, "hotfix:1");
    fleet.cli(&["hold", "shop", "--cluster=b", "--release"])?;
    fleet.wait_until_ready("shop")?;
    assert_eq!(b.image("shop")?, "shop:2");

    // An annotation on the member sets a hold with no hub.
    let hold_until = |time: Timestamp| {
        let annotation = format!("flotilla.dev/hold-until={time:.0}");
        b.kubectl(&["annotate", "--overwrite", "deployment/shop", &annotation])
    };
    b.cut_network();
    hold_until(Timestamp::now() + 1.hour())?;
    b.kubectl(&["scale", "deployment/shop", "--replicas=3"])?;
    b.restore_network();
    fleet.wait_for_cluster_states("shop", &["b Held ChangeHeld", "a Ready"])?;
    fleet.patch_app("shop", spec().unset("placement.all").on_clusters(&["a"]))?;
    fleet.wait_for_cluster_states("shop", &["b Leaving ChangeHeld", "a Ready"])?;
    assert_eq!(b.get("deployments/shop")?["spec"]["replicas"], 3);
    b.assert_no_deletions()?;
    hold_until(Timestamp::now() + 3.seconds())?;
    b.wait_until_removed("shop")
}

#[test]
fn a_closed_update_window_reports_when_it_opens_and_an_unknown_time_zone_is_rejected() -> Result<()> {
    let fleet = TestFleet::start()?;
    let agents = fleet.join_simulated(2)?;
    let set_window = |opens_at: Timestamp, time_zone: &str| {
        let in_tokyo = TimeZone::fixed(jiff::tz::offset(9)).to_datetime(opens_at);
        let start = in_tokyo.strftime("%H:%M").to_string();
        let window = json!({"start": start, "duration": "1h", "timeZone": time_zone});
        fleet.patch_member("c01", json!({"updateWindows": [window]}))
    };
    let current_minute = Timestamp::now().as_second() / 60;
    let in_three_hours = Timestamp::from_second((current_minute + 180) * 60)?;
    assert_contains(set_window(in_three_hours, "Asia/Tokio").unwrap_err(), "IANA time zone");
    set_window(in_three_hours, "Asia/Tokyo")?;
    fleet.deploy("shop", spec())?;

    fleet.set_image("shop", "shop:2")?;
    assert_eq!(
        fleet.wait_for_reason("shop", "WindowClosed")?["rollout"]["until"],
        in_three_hours.to_string()
    );
    assert_eq!(agents[1].running_apps()["shop"].0, "shop:1");
    set_window(Timestamp::now(), "Asia/Tokyo")?;
    wait::until_equal("the update", "shop:2", || Ok(agents[1].running_apps()["shop"].0.clone()))
}
