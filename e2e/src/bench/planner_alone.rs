//! Row T: the planner by itself, on the objects and the reports of a fleet at rest.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, anyhow, ensure};
use flotilla_crds::{MemberCluster, Stored, WebApp};
use flotilla_daemon::lock;
use flotilla_planner::{
    AppCopies, DeliverableSecrets, FleetAvailability, FleetState, FleetView, MemberState, RecentReports,
    ReconcileCache, ReconcileInput, StoredRevision, reconcile,
};
use flotilla_proto::{AppId, ClusterName};
use jiff::Timestamp;
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;

use super::{
    measured_hub::{MeasuredHub, NAMESPACE},
    table::{Measurement, median},
};
use crate::{RUNTIME, simulated_agents::SimulatedAgents};

const RUNS: usize = 5;
const SPEED_UP: f64 = 1.6;

#[derive(Default)]
struct App {
    stored: Option<Stored<WebApp>>,
    revisions: Vec<StoredRevision>,
    copies: AppCopies,
    recent_reports: RecentReports,
    cache: ReconcileCache,
}

struct Fleet {
    members: FleetState,
    availability: FleetAvailability,
}

/// All that the planner reads.
pub(super) struct PlannerInputs {
    fleet: Fleet,
    apps: BTreeMap<AppId, App>,
}

pub(super) fn read_inputs(hub: &MeasuredHub, agents: &SimulatedAgents) -> Result<PlannerInputs> {
    let now = Timestamp::now();
    let mut fleet =
        Fleet { members: FleetState::new(), availability: FleetAvailability::new(Duration::from_secs(30)) };
    for stored in list::<Stored<MemberCluster>>(hub)? {
        let member = MemberState::from_status(&stored, now);
        fleet.availability.record(None, Some(&member), now);
        fleet.members.insert(ClusterName::new(&stored.name_any()), Arc::new(member));
    }
    let mut apps = BTreeMap::<AppId, App>::new();
    for stored in list::<Stored<WebApp>>(hub)? {
        let id = AppId::new(NAMESPACE, &stored.name_any());
        apps.entry(id).or_default().stored = Some(stored);
    }
    for (id, revision) in list(hub)?.into_iter().filter_map(StoredRevision::read) {
        apps.entry(id).or_default().revisions.push(revision);
    }
    for agent in agents.iter() {
        for report in agent.reports() {
            let app = apps.entry(report.app.clone()).or_default();
            let copy = app.copies.entry(ClusterName::new(&agent.name)).or_default();
            copy.record_report(report, now);
            app.recent_reports.share(copy);
        }
    }

    Ok(PlannerInputs { fleet, apps })
}

/// Nothing else may be running, since that would slow only the run that needs both cores.
pub(super) fn measure(PlannerInputs { fleet, mut apps }: PlannerInputs) -> Result<Measurement> {
    // The first run fills the caches.
    plan_all(&fleet, &mut apps, 2)?;
    let (mut on_one, mut on_two) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        on_one.push(plan_all(&fleet, &mut apps, 1)?);
        on_two.push(plan_all(&fleet, &mut apps, 2)?);
    }
    Ok(Measurement::time(
        "T",
        "The planner alone on all of P's apps, on two cores against one",
        median(on_two),
        median(on_one),
        1.0 / SPEED_UP,
    ))
}

fn list<K>(hub: &MeasuredHub) -> Result<Vec<K>>
where
    K: Resource<DynamicType = ()> + Clone + DeserializeOwned + std::fmt::Debug,
{
    Ok(RUNTIME.block_on(Api::<K>::all(hub.cluster.client.clone()).list(&Default::default()))?.items)
}

fn plan_all(fleet: &Fleet, apps: &mut BTreeMap<AppId, App>, threads: usize) -> Result<Duration> {
    let (queue, started) = (Mutex::new(apps.iter_mut()), Instant::now());
    let work = || std::iter::from_fn(|| lock(&queue).next()).try_for_each(|(id, app)| plan(fleet, id, app));
    thread::scope(|scope| {
        let workers: Vec<_> = (0..threads).map(|_| scope.spawn(work)).collect();
        workers
            .into_iter()
            .try_for_each(|worker| worker.join().map_err(|_| anyhow!("the planner panicked"))?)
    })?;
    Ok(started.elapsed())
}

fn plan(fleet: &Fleet, id: &AppId, app: &mut App) -> Result<()> {
    let decision = app.stored.as_ref().and_then(|stored| stored.status.as_ref().ok()?.decision.as_ref());
    let input = ReconcileInput {
        id,
        app: app.stored.as_ref(),
        revisions: &app.revisions,
        tombstone: None,
        secrets: &DeliverableSecrets::new(),
        kept_secrets: &[],
        namespace_labels: None,
        policies: &[],
        usage_of_others: None,
        dependencies: None,
        dns: &Default::default(),
        fleet: &FleetView::new(&fleet.members, &app.copies),
        availability: &fleet.availability,
        has_failover_turn: false,
        last_committed: decision.map(|decision| decision.stamp),
        live_read: None,
        random: 0,
        now: Timestamp::now(),
    };
    let plan = reconcile(&input, &mut app.cache).map_err(|_| anyhow!("{id} is not as the hub left it"))?;
    ensure!(plan.instructions.is_empty() && plan.required_writes.is_empty(), "{id} is not at rest");
    Ok(())
}
