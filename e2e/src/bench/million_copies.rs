//! Rows P and Q: the largest fleet that one hub is meant for.

use std::{ops::Range, time::Duration};

use anyhow::{Context, Result};
use serde_json::json;

use super::{
    large_fleet::{check_placement, deploy, elected_at, restart, start},
    measured_hub::{APPS_PATH, MeasuredHub, app_name, image},
    planner_alone,
    progress::log_step,
    sizes::WorkloadSizes,
    table::Measurement,
    usage::ResourceUsage,
};
use crate::{simulated_agents::SimulatedAgents, wait};

/// A canary fails once its fault has lasted for half of a deadline that is this short.
const DEADLINE: Duration = Duration::from_secs(4);

pub(super) fn measure(sizes: &WorkloadSizes) -> Result<Vec<Measurement>> {
    let &WorkloadSizes { max_clusters: clusters, most_fleet_wide_apps: apps, rounds, .. } = sizes;
    let (mut hub, agents) = start(clusters)?;
    let first_term = elected_at(&hub)?;
    log_step(&format!("P: making {apps} apps"));
    deploy(&hub, 0..apps, clusters, |_| json!({"all": true}))?;
    check_placement(&agents, apps, |_, _| true)?;
    let peak_mib = ResourceUsage::of(&hub.daemon)?.peak_mib;
    let mut lost_leases = usize::from(elected_at(&hub)? != first_term);

    log_step("T: planning on one core and on two");
    let planner = planner_alone::measure(&hub, &agents)?;

    log_step("P: restarting the hub");
    let resync_seconds = restart(&mut hub, clusters, apps, clusters)?;
    let second_term = elected_at(&hub)?;

    let rolling = apps / 10;
    log_step(&format!("Q: failing canaries while {rolling} apps roll"));
    let slowest = slowest_rollback(&hub, &agents, 0..rolling, rolling..rolling + rounds)?;
    let peak_mib = peak_mib.max(ResourceUsage::of(&hub.daemon)?.peak_mib);
    lost_leases += usize::from(elected_at(&hub)? != second_term);

    Ok(vec![
        Measurement::new(
            "P",
            format!("The hub's peak memory with {apps} apps on {clusters} clusters"),
            peak_mib,
            "MiB",
            1024.0,
        ),
        Measurement::new("P", "A restarted hub is in sync", resync_seconds, "s", 60.0),
        Measurement::count("P", "Times that it lost its Lease", lost_leases, 0),
        Measurement::new(
            "Q",
            format!("A failed canary is told to roll back while {rolling} apps roll, worst of {rounds}"),
            slowest.as_secs_f64(),
            "s",
            1.0,
        ),
        planner,
    ])
}

/// Gives each of the `failing` apps a bad image in turn, while every `rolling` app has a rollout under way.
fn slowest_rollback(
    hub: &MeasuredHub,
    agents: &SimulatedAgents,
    rolling: Range<usize>,
    failing: Range<usize>,
) -> Result<Duration> {
    let canary = agents.first().context("the fleet is empty")?;
    let edit = |number, spec| {
        hub.cluster.patch(&format!("{APPS_PATH}/{}", app_name(number)), &json!({"spec": spec}))
    };
    let rollout = json!({"deadline": format!("{}s", DEADLINE.as_secs()), "stages": [{"name": "canary", "clusters": [canary.name]}]});
    for (round, number) in (1..).zip(failing) {
        let apps = hub.apps.objects();
        for finished in
            rolling.clone().filter(|&number| apps.get(&app_name(number)).is_some_and(|app| app.is_ready))
        {
            edit(finished, json!({"image": image(finished, round)}))?;
        }
        edit(number, json!({"image": "shop:bad", "rollout": rollout}))?;
        wait::until_equal("the canary's rollbacks", round, || Ok(canary.bad_image_times().len()))?;
    }
    let slowest = canary.bad_image_times().into_iter().max().context("no canary has failed")?;
    Ok(slowest.saturating_sub(DEADLINE / 2))
}
