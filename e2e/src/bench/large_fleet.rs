//! Rows J to M: the real hub and its API server, with simulated agents.

use std::{
    collections::BTreeMap,
    ops::Range,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use flotilla_crds::hub::{DEFAULT_NAMESPACE, NAME};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{
    dashboard,
    growth::{GrowthCurve, GrowthPoint},
    measured_hub::{self, MeasuredHub, REPLICAS, app_name},
    progress::log_step,
    sizes::WorkloadSizes,
    table::{Measurement, median},
    usage::ResourceUsage,
};
use crate::{simulated_agents::SimulatedAgents, wait};

pub(super) fn start(clusters: usize) -> Result<(MeasuredHub, SimulatedAgents)> {
    log_step(&format!("starting a hub with {clusters} clusters"));
    let (hub, mut agents) = (MeasuredHub::start()?, SimulatedAgents::default());
    agents.add_named(&hub.cluster, clusters, |number| format!("edge-{number:04}"))?;
    hub.settled_writes()?;
    Ok((hub, agents))
}

fn one_tenth_of_the_fleet(number: usize) -> Value {
    json!({"selector": {"matchLabels": {"group": (number % 10).to_string()}}})
}

pub(super) struct DeployCost {
    time_to_ready: Duration,
    hub_cpu: Duration,
}

/// Creates apps all at once, and waits until each is Ready on this many clusters.
pub(super) fn deploy(
    hub: &MeasuredHub,
    numbers: Range<usize>,
    clusters: usize,
    placement: impl Fn(usize) -> Value,
) -> Result<DeployCost> {
    let (started, initial_usage) = (Instant::now(), ResourceUsage::of(&hub.daemon)?);
    hub.create(numbers.clone(), placement)?;
    let time_to_ready = hub.until_ready(numbers, clusters)? - started;
    hub.until_idle()?;
    Ok(DeployCost { time_to_ready, hub_cpu: ResourceUsage::of(&hub.daemon)?.cpu - initial_usage.cpu })
}

/// Checks that each cluster runs exactly the apps for which `should_run(app, cluster)` is true.
pub(super) fn check_placement(
    agents: &SimulatedAgents,
    apps: usize,
    should_run: impl Fn(usize, usize) -> bool,
) -> Result<()> {
    for (index, cluster) in agents.iter().enumerate() {
        let expected_apps = (0..apps).filter(|&app| should_run(app, index));
        let expected: BTreeMap<_, _> =
            expected_apps.map(|app| (app_name(app), (measured_hub::image(app, 0), REPLICAS))).collect();
        ensure!(cluster.running_apps() == expected, "{} runs {:?}", cluster.name, cluster.running_apps());
    }
    Ok(())
}

/// Returns when the hub last acquired its Lease.
pub(super) fn elected_at(hub: &MeasuredHub) -> Result<Timestamp> {
    let lease = hub
        .cluster
        .get(&format!("/apis/coordination.k8s.io/v1/namespaces/{DEFAULT_NAMESPACE}/leases/{NAME}"))?;
    Ok(lease["spec"]["acquireTime"].as_str().context("the Lease has no holder")?.parse()?)
}

/// Restarts the hub, and returns the seconds from its election until it is in sync. This adds the app numbered `apps`.
pub(super) fn restart(
    hub: &mut MeasuredHub,
    clusters: usize,
    apps: usize,
    clusters_per_app: usize,
) -> Result<f64> {
    let previous_term = elected_at(hub)?;
    hub.daemon.restart()?;
    // The hub is ready before it leads.
    let elected = wait::until("the hub to be elected", || {
        Some(elected_at(hub)?).filter(|&time| time != previous_term).context("the Lease has its old holder")
    })?;
    wait::until_none_left("the agents to connect", || {
        Ok(clusters.saturating_sub(hub.daemon.metric("flotilla_hub_agents")? as usize))
    })?;
    // A new app becomes Ready on a cluster only after the hub has read every earlier report on that cluster's stream.
    deploy(hub, apps..apps + 1, clusters, |_| json!({"all": true}))?;
    hub.until_ready(0..apps, clusters_per_app)?;
    let seconds = Timestamp::now().duration_since(elected).as_secs_f64();
    ensure!(elected_at(hub)? == elected, "the hub lost its Lease while it caught up");
    Ok(seconds)
}

pub(super) fn many_apps(
    &WorkloadSizes { large_fleet_size: size, rounds, .. }: &WorkloadSizes,
    rows: &mut Vec<Measurement>,
) -> Result<GrowthCurve> {
    let (mut hub, agents) = start(size)?;
    let clusters_per_app = size / 10;
    let (mut points, mut created, mut cpu) = (Vec::new(), 0, Duration::ZERO);
    for apps in [size / 10, size * 4 / 10, size] {
        log_step(&format!("J: going to {apps} apps"));
        cpu += deploy(&hub, created..apps, clusters_per_app, one_tenth_of_the_fleet)?.hub_cpu;
        points.push(GrowthPoint::new(apps, cpu, ResourceUsage::of(&hub.daemon)?));
        created = apps;
    }
    let (peak_mib, etcd_mb) =
        (ResourceUsage::of(&hub.daemon)?.peak_mib, hub.cluster.compacted_etcd_bytes()? as f64 / 1e6);

    log_step("K: adding apps one by one");
    let apps = size + rounds;
    let times = (size..apps).map(|number| {
        Ok(deploy(&hub, number..number + 1, clusters_per_app, one_tenth_of_the_fleet)?.time_to_ready)
    });
    let one_more = median(times.collect::<Result<_>>()?);

    log_step("L: restarting the hub");
    let sent_before_restart = agents.instruction_count();
    let resync_seconds = restart(&mut hub, size, apps, clusters_per_app)?;
    let peak_mib = peak_mib.max(ResourceUsage::of(&hub.daemon)?.peak_mib);
    check_placement(&agents, apps + 1, |app, cluster| app == apps || app % 10 == cluster % 10)?;

    rows.extend([
        Measurement::new(
            "J",
            format!("The hub's peak memory with {size} apps on {clusters_per_app} of {size} clusters each"),
            peak_mib,
            "MiB",
            150.0,
        ),
        Measurement::new("J", "Live data in etcd", etcd_mb, "MB", 100.0),
        Measurement::new("K", "One more app is Ready", one_more.as_secs_f64(), "s", 1.0),
        Measurement::new("L", "A restarted hub is in sync", resync_seconds, "s", 10.0),
        Measurement::count(
            "L",
            "Instructions sent again",
            agents.instruction_count() - sent_before_restart - size,
            0,
        ),
    ]);
    Ok(GrowthCurve { of: "apps", with: format!("each on {clusters_per_app} of {size} clusters"), points })
}

pub(super) fn many_clusters(sizes: &WorkloadSizes, rows: &mut Vec<Measurement>) -> Result<GrowthCurve> {
    let &WorkloadSizes { max_clusters, fleet_wide_apps: apps, large_fleet_size: size, rounds, .. } = sizes;
    let mut points = Vec::new();
    for clusters in [max_clusters / 10, max_clusters * 4 / 10, max_clusters] {
        let (hub, agents) = start(clusters)?;
        log_step(&format!("M: making {apps} apps"));
        let cost = deploy(&hub, 0..apps, clusters, |_| json!({"all": true}))?;
        let usage = ResourceUsage::of(&hub.daemon)?;
        check_placement(&agents, apps, |_, _| true)?;
        points.push(GrowthPoint::new(clusters, cost.hub_cpu, usage));
        if clusters == max_clusters {
            rows.extend([
                Measurement::new(
                    "M",
                    format!("{apps} new apps are Ready on {max_clusters} clusters"),
                    cost.time_to_ready.as_secs_f64(),
                    "s",
                    20.0,
                ),
                Measurement::new("M", "The hub's peak memory", usage.peak_mib, "MiB", 450.0),
            ]);
            log_step(&format!("O: going to {size} apps"));
            let clusters_per_app = size / 10;
            deploy(&hub, apps..size, clusters_per_app, |_| json!({"all": true, "count": clusters_per_app}))?;
            rows.extend(dashboard::measure(&hub, size, max_clusters, rounds)?);
        }
    }
    Ok(GrowthCurve { of: "clusters", with: format!("with {apps} apps on all"), points })
}
