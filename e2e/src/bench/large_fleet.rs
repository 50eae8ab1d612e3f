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
    apps: Range<usize>,
    /// How many clusters each app runs on.
    clusters: usize,
    time_to_ready: Duration,
    hub_cpu: Duration,
    pub peak_mib: f64,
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
    let time_to_ready = hub.until_ready(numbers.clone(), clusters)? - started;
    hub.until_idle()?;
    let ResourceUsage { cpu, peak_mib, .. } = ResourceUsage::of(&hub.daemon)?;
    Ok(DeployCost { apps: numbers, clusters, time_to_ready, hub_cpu: cpu - initial_usage.cpu, peak_mib })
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
    log_step(&format!(
        "the agents are back {:.1} s after the election",
        Timestamp::now().duration_since(elected).as_secs_f64()
    ));
    // A new app becomes Ready on a cluster only after the hub has read every earlier report on that cluster's stream.
    deploy(hub, apps..apps + 1, clusters, |_| json!({"all": true}))?;
    hub.until_ready(0..apps, clusters_per_app)?;
    let seconds = Timestamp::now().duration_since(elected).as_secs_f64();
    ensure!(elected_at(hub)? == elected, "the hub lost its Lease while it caught up");
    Ok(seconds)
}

/// Measures the points of one curve of row N, smallest first. Each is a deployment and then some releases of every app.
struct GrowthMeter {
    least_cpu_time: Duration,
    /// As many as the first point needed to take `least_cpu_time`.
    releases: Option<usize>,
    points: Vec<GrowthPoint>,
}

impl GrowthMeter {
    fn new(sizes: &WorkloadSizes) -> Self {
        Self { least_cpu_time: sizes.least_cpu_time, releases: None, points: Vec::new() }
    }

    fn add_point(&mut self, hub: &MeasuredHub, size: usize, deployed: &DeployCost) -> Result<()> {
        log_step("N: releasing new images");
        let initial_cpu = ResourceUsage::of(&hub.daemon)?.cpu;
        let (mut cpu, mut count) = (deployed.hub_cpu, 0);
        while self.releases.map_or(count == 0 || cpu < self.least_cpu_time, |releases| count < releases) {
            count += 1;
            hub.release(deployed.apps.clone(), deployed.clusters, count)?;
            cpu = deployed.hub_cpu + ResourceUsage::of(&hub.daemon)?.cpu - initial_cpu;
        }
        self.releases = Some(count);
        self.points.push(GrowthPoint::new(size, cpu, deployed.peak_mib));
        Ok(())
    }

    fn into_curve(self, of: &'static str, with: String) -> GrowthCurve {
        GrowthCurve { of, with, releases: self.releases.unwrap_or_default(), points: self.points }
    }
}

pub(super) fn many_apps(sizes: &WorkloadSizes, rows: &mut Vec<Measurement>) -> Result<GrowthCurve> {
    let (size, mut meter) = (sizes.large_fleet_size, GrowthMeter::new(sizes));
    for apps in [size / 10, size * 3 / 10, size] {
        let (mut hub, agents) = start(size)?;
        log_step(&format!("J: making {apps} apps"));
        let cost = deploy(&hub, 0..apps, size / 10, one_tenth_of_the_fleet)?;
        if apps == size {
            rows.extend(add_apps_and_restart(&mut hub, &agents, sizes)?);
        }
        meter.add_point(&hub, apps, &cost)?;
    }
    Ok(meter.into_curve("apps", format!("each on {} of {size} clusters", size / 10)))
}

/// Rows J to L, on a hub that has all of J's apps.
fn add_apps_and_restart(
    hub: &mut MeasuredHub,
    agents: &SimulatedAgents,
    &WorkloadSizes { large_fleet_size: size, rounds, .. }: &WorkloadSizes,
) -> Result<[Measurement; 5]> {
    let clusters_per_app = size / 10;
    let etcd_mb = hub.cluster.compacted_etcd_bytes()? as f64 / 1e6;

    log_step("K: adding apps one by one");
    let apps = size + rounds;
    let times = (size..apps).map(|number| {
        Ok(deploy(hub, number..number + 1, clusters_per_app, one_tenth_of_the_fleet)?.time_to_ready)
    });
    let one_more = median(times.collect::<Result<_>>()?);
    let peak_mib = ResourceUsage::of(&hub.daemon)?.peak_mib;

    log_step("L: restarting the hub");
    let sent_before_restart = agents.instruction_count();
    let resync_seconds = restart(hub, size, apps, clusters_per_app)?;
    let peak_mib = peak_mib.max(ResourceUsage::of(&hub.daemon)?.peak_mib);
    check_placement(agents, apps + 1, |app, cluster| app == apps || app % 10 == cluster % 10)?;
    let fleet = format!("{size} apps on {clusters_per_app} of {size} clusters each");
    Ok([
        Measurement::new("J", format!("The hub's peak memory with {fleet}"), peak_mib, "MiB", 150.0),
        Measurement::new("J", "Live data in etcd", etcd_mb, "MB", 100.0),
        Measurement::new("K", "One more app is Ready", one_more.as_secs_f64(), "s", 1.0),
        Measurement::new("L", "A restarted hub is in sync", resync_seconds, "s", 10.0),
        Measurement::count(
            "L",
            "Instructions sent again",
            agents.instruction_count() - sent_before_restart - size,
            0,
        ),
    ])
}

pub(super) fn many_clusters(sizes: &WorkloadSizes, rows: &mut Vec<Measurement>) -> Result<GrowthCurve> {
    let &WorkloadSizes { max_clusters, fleet_wide_apps: apps, large_fleet_size: size, rounds, .. } = sizes;
    let mut meter = GrowthMeter::new(sizes);
    for clusters in [max_clusters / 10, max_clusters * 3 / 10, max_clusters] {
        let (hub, agents) = start(clusters)?;
        log_step(&format!("M: making {apps} apps"));
        let cost = deploy(&hub, 0..apps, clusters, |_| json!({"all": true}))?;
        check_placement(&agents, apps, |_, _| true)?;
        meter.add_point(&hub, clusters, &cost)?;
        if clusters == max_clusters {
            let what = format!("{apps} new apps are Ready on {max_clusters} clusters");
            rows.extend([
                Measurement::new("M", what, cost.time_to_ready.as_secs_f64(), "s", 20.0),
                Measurement::new("M", "The hub's peak memory", cost.peak_mib, "MiB", 450.0),
            ]);
            log_step(&format!("O: going to {size} apps"));
            let clusters_per_app = size / 10;
            deploy(&hub, apps..size, clusters_per_app, |_| json!({"all": true, "count": clusters_per_app}))?;
            rows.extend(dashboard::measure(&hub, size, max_clusters, rounds)?);
        }
    }
    Ok(meter.into_curve("clusters", format!("with {apps} apps on all")))
}
