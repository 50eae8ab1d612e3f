//! Rows P and Q: the largest fleet that one hub is meant for.

use std::{
    ops::Range,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde_json::json;

use super::{
    large_fleet::{check_placement, deploy, elected_at, restart, start},
    measured_hub::{MeasuredHub, app_name, image},
    planner_alone,
    progress::log_step,
    sizes::WorkloadSizes,
    table::Measurement,
    usage::ResourceUsage,
};
use crate::simulated_agents::SimulatedAgents;

const TIME_BETWEEN_FAILURES: Duration = Duration::from_secs(1);
const GIVE_UP_AFTER: Duration = Duration::from_secs(120);

pub(super) fn measure(sizes: &WorkloadSizes) -> Result<Vec<Measurement>> {
    let &WorkloadSizes { max_clusters: clusters, most_fleet_wide_apps: apps, rounds, .. } = sizes;
    let (mut hub, agents) = start(clusters)?;
    let first_term = elected_at(&hub)?;
    log_step(&format!("P: making {apps} apps"));
    let peak_mib = deploy(&hub, 0..apps, clusters, |_| json!({"all": true}))?.peak_mib;
    check_placement(&agents, apps, |_, _| true)?;
    let mut lost_leases = usize::from(elected_at(&hub)? != first_term);

    let planner_inputs = planner_alone::read_inputs(&hub, &agents)?;

    log_step("P: restarting the hub");
    let resync_seconds = restart(&mut hub, clusters, apps, clusters)?;
    let second_term = elected_at(&hub)?;

    let rolling = apps / 10;
    log_step(&format!("Q: failing canaries while {rolling} apps roll"));
    let slowest = slowest_rollback(&hub, &agents, 0..rolling, rolling..rolling + rounds, sizes.grace_period)?;
    let peak_mib = peak_mib.max(ResourceUsage::of(&hub.daemon)?.peak_mib);
    lost_leases += usize::from(elected_at(&hub)? != second_term);

    drop((agents, hub));
    log_step("T: planning on one core and on two");
    let planner = planner_alone::measure(planner_inputs)?;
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
    mut failing: Range<usize>,
    grace_period: Duration,
) -> Result<Duration> {
    let (canary, count) = (agents.first().context("the fleet is empty")?, failing.len());
    // A canary fails once its fault has lasted for half of a deadline that is this short.
    let deadline = format!("{}s", 2 * grace_period.as_secs());
    let rollout = json!({"deadline": deadline, "stages": [{"name": "canary", "clusters": [canary.name]}]});
    let (mut tag, mut last_rollback) = (0, (0, Instant::now()));
    while last_rollback.0 < count {
        ensure!(
            last_rollback.1.elapsed() < GIVE_UP_AFTER,
            "only {} canaries were rolled back",
            last_rollback.0
        );
        tag += 1;
        let apps = hub.apps.objects();
        let is_finished = |&number: &usize| apps.get(&app_name(number)).is_some_and(|app| app.is_ready);
        for number in rolling.clone().filter(is_finished) {
            hub.edit(number, json!({"image": image(number, tag)}))?;
        }
        if let Some(number) = failing.next() {
            hub.edit(number, json!({"image": "shop:bad", "rollout": rollout}))?;
        }
        sleep(TIME_BETWEEN_FAILURES);
        let rollbacks = canary.bad_image_times().len();
        if rollbacks > last_rollback.0 {
            last_rollback = (rollbacks, Instant::now());
        }
    }
    let delays = canary.bad_image_times().into_iter().map(|time| time.checked_sub(grace_period));
    let delays: Option<Vec<_>> = delays.collect();
    delays
        .and_then(|delays| delays.into_iter().max())
        .context("a canary was rolled back before it had failed")
}
