//! Starts the agent and runs its tasks. Repair starts from the stored records, and never waits for the hub.

use std::sync::{Arc, OnceLock};

use flotilla_daemon::{
    admin::{self, Readiness},
    api, shutdown,
    trace::{Span, Tracer},
    work_queue::Requeue,
};
use flotilla_proto::AppId;
use jiff::Timestamp;
use tracing::info;

use crate::{
    agent::Agent,
    apply::{self, AgentContext},
    cluster,
    link::{self, AgentIdentity},
    metrics::AgentMetrics,
    options::AgentCommand,
    prometheus::PrometheusClient,
};

const DEFAULT_ADMIN_PORT: u16 = 7481;
const CONCURRENT_RECONCILES: usize = 16;
const CONCURRENT_QUERIES: usize = 8;

/// Runs the agent until it is told to stop. It may stop in the middle of any step, because each instruction is
/// recorded before it is carried out, and each step can be repeated.
pub async fn run(command: impl Into<AgentCommand>) -> anyhow::Result<()> {
    let shutdown_requested = shutdown::requested()?;
    tokio::select! {
        outcome = serve(command.into()) => outcome,
        () = shutdown_requested => Ok(()),
    }
}

async fn serve(mut command: AgentCommand) -> anyhow::Result<()> {
    let options = &mut command.options;
    let prometheus = PrometheusClient::new(&command.prometheus)?;
    let client = api::connect(&options.namespace).await?;

    // The admin endpoints are served while the agent joins, which is before there is an `Agent`.
    let admin_listener = admin::bind(options.admin_listen, DEFAULT_ADMIN_PORT).await?;
    let admin_address = admin_listener.local_addr()?;
    let (metrics, readiness) = (AgentMetrics::default(), Readiness::default());
    let started_agent = Arc::new(OnceLock::<Arc<Agent>>::new());
    let sample_queue_depth = {
        let started_agent = started_agent.clone();
        move || {
            if let Some(agent) = started_agent.get() {
                agent.metrics.queue_depth.set(agent.reconcile_queue.depth(&[]) as i64);
            }
        }
    };
    admin::serve(admin_listener, readiness.clone(), metrics.registry(), sample_queue_depth);

    let mut identity = AgentIdentity::load(&client, &options.namespace).await?;
    if identity.membership.is_none() {
        readiness.set(Err("the agent has not joined a fleet"));
    }
    if let Some(annotation) = &command.cluster_name_annotation {
        options.cluster_name = Some(match &identity.membership {
            Some(membership) => membership.cluster.clone(),
            None => cluster::wait_for_name(&client, annotation).await?,
        });
    }
    let membership = match identity.membership.clone() {
        Some(membership) => membership,
        None => link::join(options, &mut identity).await?,
    };
    info!(
        version = env!("CARGO_PKG_VERSION"),
        cluster = %membership.cluster,
        fleet = %membership.fleet,
        key = %identity.key_fingerprint(),
        admin = %admin_address,
        "the agent is starting"
    );

    let tracer = options
        .trace
        .start(&[("service.name", "flotilla-agent"), ("k8s.cluster.name", membership.cluster.as_str())]);
    let agent = started_agent
        .get_or_init(|| Arc::new(Agent::new(command, client, prometheus, &membership, readiness, metrics)));
    cluster::load_records(agent).await?;
    tokio::join!(
        cluster::run_watches(agent),
        cluster::probe_api_server(agent),
        cluster::poll_member_facts(agent),
        cluster::coordinate_with_peers(agent),
        agent.reconcile_queue.run(CONCURRENT_RECONCILES, |app_id| traced_reconcile(agent, &tracer, app_id)),
        agent
            .check_queue
            .run(CONCURRENT_QUERIES, |check_id| async move { apply::measure(&**agent, &check_id).await }),
        link::stay_connected(agent.clone(), identity, membership),
    );
    Ok(())
}

/// Reconciles an app, and records a trace span if the reconcile handles an instruction.
async fn traced_reconcile(agent: &Agent, tracer: &Tracer, app_id: AppId) -> Requeue {
    let began = Timestamp::now();
    let pending_stamp = agent.with_app(&app_id, |app| Some(app.pending_instruction.as_ref()?.stamp));
    let requeue = apply::reconcile(agent, &app_id).await;
    if let Some(stamp) = pending_stamp {
        let error = agent.with_app(&app_id, |app| Some(app.last_error()?.message.clone()));
        tracer.record(Span { name: "apply", app: &app_id, stamp, began, error });
    }
    if requeue == Requeue::WithBackoff {
        agent.metrics.failed_reconciles.inc();
    }
    requeue
}
