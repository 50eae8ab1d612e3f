//! The life of the process. Repair starts from the records, and never waits for the hub.

use std::sync::{Arc, OnceLock};

use flotilla_daemon::{
    admin::{self, Readiness},
    api,
    queue::Next,
    shutdown,
    trace::{Span, Tracer},
};
use flotilla_proto::AppId;
use jiff::Timestamp;
use tracing::info;

use crate::{
    agent::Agent,
    api::{load_records, presence, probe},
    apply,
    identity::Identity,
    link,
    metrics::Metrics,
    observe,
    options::Options,
};

const ADMIN_PORT: u16 = 7481;
/// How many apps are worked on at a time.
const WIDTH: usize = 16;

/// Any step may be cut off, because each is recorded before it is taken and can be taken again.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let stop = shutdown::requested()?;
    tokio::select! {
        outcome = serve(options) => outcome,
        () = stop => Ok(()),
    }
}

async fn serve(options: Options) -> anyhow::Result<()> {
    let client = api::connect(&options.namespace).await?;
    let admin = admin::bind(options.admin_listen, ADMIN_PORT).await?;
    let admin_address = admin.local_addr()?;
    let (metrics, registry) = Metrics::new();
    let readiness = Readiness::default();
    let running = Arc::new(OnceLock::<Arc<Agent>>::new());
    let sampled = running.clone();
    admin::serve(admin, readiness.clone(), registry, move || {
        sampled.get().iter().for_each(|agent| _ = agent.metrics.queue_depth.set(agent.apps.depth(&[]) as i64))
    });

    let mut identity = Identity::load(&client, &options.namespace).await?;
    let membership = match identity.membership.clone() {
        Some(membership) => membership,
        None => {
            readiness.set(Err("the agent has not joined a fleet"));
            link::join(&options, &mut identity).await?
        }
    };
    let (cluster, version) = (&membership.cluster, env!("CARGO_PKG_VERSION"));
    info!(version, %cluster, fleet = %membership.fleet, key = %identity.key_fingerprint(), admin = %admin_address, "the agent is starting");

    let tracer =
        options.trace.start(&[("service.name", "flotilla-agent"), ("k8s.cluster.name", cluster.as_str())]);
    let agent = running.get_or_init(|| Agent::new(options, client, &membership, readiness, metrics)).clone();
    load_records(&agent).await?;
    tokio::join!(
        observe::observe(&agent),
        probe::probe(&agent),
        probe::survey(&agent),
        presence::keep(&agent),
        agent.apps.work(WIDTH, |app| pass(&agent, &tracer, app)),
        link::stay_linked(agent.clone(), identity, membership),
    );
    Ok(())
}

async fn pass(agent: &Agent, tracer: &Tracer, app: AppId) -> Next {
    let (began, taken) =
        (Timestamp::now(), agent.ledger(|ledger| Some(ledger.app(&app).inbox.as_ref()?.stamp)));
    let next = apply::pass(agent, &app).await;
    if let Some(stamp) = taken {
        let error = agent.ledger(|ledger| Some(ledger.app(&app).trouble()?.message.clone()));
        tracer.record(Span { name: "apply", app: &app, stamp, began, error });
    }
    agent.metrics.failed_passes.inc_by((next == Next::Retry).into());
    next
}
