//! The hub's process: it starts up, waits to be elected, leads until it loses the Lease, and waits again.

use std::{net::SocketAddr, pin::pin, sync::Arc};

use anyhow::{Context, bail};
use flotilla_crds::{MemberCluster, WebApp, hub::AccessRoute};
use flotilla_daemon::{
    admin::{self, Readiness},
    api, shutdown,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Api, Client, CustomResourceExt};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::TcpListener;
use tracing::{debug, info, warn};

use crate::{
    context::{HubContext, NOT_SYNCED},
    dedicated_threads::DedicatedThreads,
    election::Election,
    listener::Listeners,
    metrics::HubMetrics,
    options::{HubCommand, HubOptions},
    term::{self, CONCURRENT_RECONCILES, CurrentLeader},
    webhook,
};

const DEFAULT_ADMIN_PORT: u16 = 7480;

/// Works like [`run_command`], with the default for each flag that [`HubOptions`] lacks.
pub async fn run(options: HubOptions) -> anyhow::Result<()> {
    run_command(options.into()).await
}

/// Runs the hub until it is asked to stop, or meets an error that retrying cannot fix.
pub async fn run_command(command: HubCommand) -> anyhow::Result<()> {
    let mut stop_requested = pin!(shutdown::requested()?);
    let current_leader = CurrentLeader::default();
    let (hub, listeners) = tokio::select! {
        started = start(command, current_leader.clone()) => started?,
        () = &mut stop_requested => return Ok(()),
    };
    let outcome = tokio::select! {
        outcome = lead_whenever_elected(&hub, &listeners, &current_leader) => outcome,
        () = stop_requested => Ok(()),
    };
    // Dropping the term has closed the agents' streams, so the next leader never overlaps with this one.
    hub.election.resign().await;
    outcome
}

/// Checks the cluster and starts what every replica serves. Returns the leader's listeners too.
async fn start(
    HubCommand { options, tunnel_listen, dns_domains, cluster_profile_namespace }: HubCommand,
    current_leader: CurrentLeader,
) -> anyhow::Result<(Arc<HubContext>, Listeners)> {
    raise_open_file_limit();
    let client = api::connect(&options.namespace).await?;
    require_crds(&client).await?;

    let listener = bind(options.listen, "--listen").await?;
    let tunnel = match tunnel_listen {
        Some(address) => Some(bind(address, "--tunnel-listen").await?),
        None => None,
    };
    let address = listener.local_addr()?;
    let advertise = match &options.advertise[..] {
        [] if address.ip().is_unspecified() => {
            bail!("agents cannot dial {address}; set --advertise HOST:PORT")
        }
        [] => vec![address.to_string().parse()?],
        addresses => addresses.to_vec(),
    };

    let dns_domains = Arc::<[String]>::from(dns_domains);
    if let Some(address) = options.webhook_listen {
        let listener = bind(address, "--webhook-listen").await?;
        let review_thread = DedicatedThreads::start("webhook", 1)?;
        tokio::spawn(webhook::serve(
            client.clone(),
            options.namespace.clone(),
            dns_domains.clone(),
            listener,
            review_thread,
        ));
    }
    let admin_listener = admin::bind(options.admin_listen, DEFAULT_ADMIN_PORT).await?;
    let admin_address = admin_listener.local_addr()?;
    info!(version = env!("CARGO_PKG_VERSION"), listen = %address, admin = %admin_address, "the hub is starting");

    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let (metrics, registry) = HubMetrics::new();
    let hub = Arc::new(HubContext {
        election: Election::new(client.clone(), &options).await?,
        planner_threads: DedicatedThreads::start("planner", cores.min(CONCURRENT_RECONCILES))?,
        tracer: options.trace.start(&[("service.name", "flotilla-hub")]),
        readiness: Readiness::default(),
        options,
        advertise,
        dns_domains,
        cluster_profile_namespace,
        access_route: if tunnel.is_some() { AccessRoute::ApiServer } else { AccessRoute::Direct },
        client,
        metrics,
    });
    let update_gauges = {
        let hub = hub.clone();
        move || current_leader.update_gauges(&hub.metrics)
    };
    admin::serve(admin_listener, hub.readiness.clone(), registry, update_gauges);
    Ok((hub, Listeners { agents: listener, tunnel }))
}

async fn bind(address: SocketAddr, flag: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address} ({flag})"))
}

/// Raises the soft limit on open files, which is usually 1,024. Each agent takes one.
fn raise_open_file_limit() {
    let limit = getrlimit(Resource::Nofile);
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit }) {
        debug!(%error, "cannot raise the limit on open files");
    }
}

async fn require_crds(client: &Client) -> anyhow::Result<()> {
    let crds = Api::<CustomResourceDefinition>::all(client.clone());
    for name in [WebApp::crd_name(), MemberCluster::crd_name()] {
        let found = api::call(crds.get_metadata_opt(name)).await;
        if found.with_context(|| format!("cannot read the CRD {name}"))?.is_none() {
            bail!("the CRD {name} is not installed; run `flotilla crds | kubectl apply -f -`");
        }
    }
    Ok(())
}

async fn lead_whenever_elected(
    hub: &Arc<HubContext>,
    listeners: &Listeners,
    current_leader: &CurrentLeader,
) -> anyhow::Result<()> {
    loop {
        let mut leadership = tokio::select! {
            leadership = hub.election.win(&hub.readiness) => leadership,
            never = listeners.reject_all() => match never {},
        };
        info!("leading");
        hub.readiness.set(Err(NOT_SYNCED));
        hub.metrics.leader.set(1);
        tokio::select! {
            // The Lease is polled first, so that a process that was paused past its deadline does nothing more.
            biased;
            loss = leadership.lost() => warn!(why = %loss, "no longer leading"),
            outcome = term::lead(hub.clone(), listeners, current_leader) => return outcome,
        }
        hub.metrics.leader.set(0);
    }
}
