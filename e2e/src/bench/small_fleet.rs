//! Rows A to I, and then R: the real programs and three real members.

use std::{
    ops::Range,
    thread::sleep,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::{
    measured_hub::{self, MeasuredHub, NAMESPACE, app_name},
    members::{self, ChildWatchers, FLOOR_NAMESPACE, MeasuredMember, write_directly},
    progress::log_step,
    sizes::WorkloadSizes,
    table::{Measurement, median},
    usage::ResourceUsage,
    whole_apps,
};
use crate::{programs, simulated_agents::SimulatedAgents};

/// The pause between two rounds, so that no change is batched with the previous one.
const PAUSE: Duration = Duration::from_millis(150);
const MEMBERS: [&str; 3] = ["fra-1", "ams-1", "iad-1"];

fn everywhere(_: usize) -> Value {
    json!({"all": true})
}

fn rendered(namespace: &str, numbers: Range<usize>, tag: impl Fn(usize) -> usize) -> Result<Vec<Value>> {
    Ok(numbers
        .map(|number| members::children(namespace, number, tag(number)))
        .collect::<Result<Vec<_>>>()?
        .concat())
}

/// Who writes the children that are being timed.
#[derive(Clone, Copy)]
enum ChildWriter {
    /// The benchmark itself, which gives the floor.
    Direct,
    Agent,
}

/// Measures from the start of `action` until `until` has returned for every member.
fn time(
    members: &[MeasuredMember],
    writer: ChildWriter,
    action: impl FnOnce() -> Result<()>,
    until: impl Fn(&ChildWatchers) -> Result<Instant>,
) -> Result<Duration> {
    sleep(PAUSE);
    let started = Instant::now();
    action()?;
    let wait_for_member = |member: &MeasuredMember| match writer {
        ChildWriter::Direct => until(&member.floor_children),
        ChildWriter::Agent => until(&member.app_children),
    };
    let ends = members.iter().map(wait_for_member).collect::<Result<Vec<_>>>()?;
    Ok(ends.into_iter().max().context("no member")? - started)
}

pub(super) fn measure(
    &WorkloadSizes { small_fleet_apps: apps, rounds, idle_time, .. }: &WorkloadSizes,
) -> Result<Vec<Measurement>> {
    log_step("starting a hub and three members");
    let hub = MeasuredHub::start()?;
    let mut joined =
        MEMBERS.iter().map(|name| MeasuredMember::join(&hub, name)).collect::<Result<Vec<_>>>()?;
    let members = &joined;

    log_step("B, C: making the apps");
    // API servers are slow at first. Without a warm-up, only the floor would pay for that.
    let warm_up = rendered(FLOOR_NAMESPACE, apps..apps + rounds, |_| 0)?;
    write_directly(members, &warm_up)?;
    let direct = rendered(FLOOR_NAMESPACE, 0..apps, |_| 0)?;
    let bulk_floor = time(
        members,
        ChildWriter::Direct,
        || write_directly(members, &direct),
        |children| children.until_all_of(apps + rounds),
    )?;
    let initial_writes = hub.settled_writes()?;
    let bulk = time(
        members,
        ChildWriter::Agent,
        || hub.create(0..apps, everywhere),
        |children| children.until_all_of(apps),
    )?;
    let writes = hub.settled_writes()? - initial_writes;

    log_step("A: changing images");
    let (mut floors, mut changes) = (Vec::new(), Vec::new());
    for number in 0..rounds {
        let mut deployment = members::children(FLOOR_NAMESPACE, number, 1)?;
        deployment.retain(|child| child["kind"] == "Deployment");

        floors.push(time(
            members,
            ChildWriter::Direct,
            || write_directly(members, &deployment),
            |children| children.until_image(number, 1),
        )?);
        changes.push(time(
            members,
            ChildWriter::Agent,
            || hub.edit(number, json!({"image": measured_hub::image(number, 1)})),
            |children| children.until_image(number, 1),
        )?);
    }
    let floor = median(floors);

    log_step("D: deleting Deployments");
    let repair = |number| {
        let (member, name) = (&members[..1], app_name(number));
        let (_, uid) = member[0].app_children.deployments.objects().remove(&name).context("no Deployment")?;
        time(
            member,
            ChildWriter::Agent,
            || member[0].cluster.delete(&MeasuredMember::deployment_path(number)),
            |children| {
                children.deployments.until("the repair", |deployments| {
                    deployments.get(&name).is_some_and(|(_, new)| *new != uid)
                })
            },
        )
    };
    let repairs = (0..rounds).map(repair).collect::<Result<_>>()?;

    log_step("E: making Deployments available");
    let report = |number| {
        sleep(PAUSE);
        let (started, name) = (members[0].mark_available(number)?, app_name(number));
        Ok(hub.apps.until("the status", |apps| apps.get(&name).is_some_and(|app| app.ready_clusters == 1))?
            - started)
    };
    let reports = (0..rounds).map(report).collect::<Result<_>>()?;

    let expected = rendered(NAMESPACE, 0..apps, |number| usize::from(number < rounds))?;
    for member in members {
        (0..apps).try_for_each(|number| member.mark_available(number).map(drop))?;
        member.check(&expected)?;
    }
    hub.until_ready(0..apps, members.len())?;

    log_step("F to H: resting");
    let requests = || Ok::<_, anyhow::Error>(members[0].cluster.audited_requests()?.len());
    let (initial_writes, initial_requests) = (hub.settled_writes()?, requests()?);
    sleep(idle_time);
    let (idle_writes, idle_requests) = (hub.writes()? - initial_writes, requests()? - initial_requests);
    let agent_mib = members::largest_agent_mib(members)?;
    let binary_mib =
        std::fs::metadata(programs::folder()?.join("flotilla-agent"))?.len() as f64 / f64::from(1 << 20);

    let seconds = idle_time.as_secs();
    let mut rows = vec![
        Measurement::time("A", "An image change reaches all three members", median(changes), floor, 2.5),
        Measurement::time("B", format!("{apps} new apps have all their children"), bulk, bulk_floor, 1.4),
        Measurement::count("C", "The hub's writes for B", writes, apps * 4),
        Measurement::count(
            "C",
            "The same on 30 simulated clusters",
            writes_with_simulated_agents(apps)?,
            writes,
        ),
        Measurement::time("D", "A deleted Deployment is back", median(repairs), floor, 1.5),
        Measurement::time("E", "A member's status shows on the hub", median(reports), floor, 2.0),
        Measurement::new("F", "The largest agent's memory", agent_mib, "MiB", 14.0),
        Measurement::new("G", "The hub's memory", ResourceUsage::of(&hub.daemon)?.resident_mib, "MiB", 28.0),
        Measurement::count(
            "H",
            format!("The hub's writes in {seconds} s at rest, besides its Lease"),
            idle_writes,
            0,
        ),
        Measurement::count("H", "An agent's requests meanwhile", idle_requests, 9),
        Measurement::new("I", "The agent's binary", binary_mib, "MiB", 11.0),
    ];
    rows.extend(whole_apps::measure(&hub, &mut joined, apps)?);
    Ok(rows)
}

/// Counts the hub's writes for new apps on 30 simulated clusters. Unlike in row B, the apps also become
/// Ready.
fn writes_with_simulated_agents(apps: usize) -> Result<usize> {
    let hub = MeasuredHub::start()?;
    let agents = SimulatedAgents::join(&hub, 30)?;
    let initial_writes = hub.settled_writes()?;
    hub.create(0..apps, everywhere)?;
    hub.until_ready(0..apps, agents.len())?;
    Ok(hub.settled_writes()? - initial_writes)
}
