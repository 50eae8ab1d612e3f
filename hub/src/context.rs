//! The parts of the hub that live as long as the process, whether or not it leads.

use std::sync::Arc;

use flotilla_crds::hub::AccessRoute;
use flotilla_daemon::{admin::Readiness, trace::Tracer};
use flotilla_proto::HubAddress;
use kube::Client;

use crate::{
    dedicated_threads::DedicatedThreads, election::Election, metrics::HubMetrics, options::HubOptions,
};

/// What `/readyz` answers while the leader's caches are not synced.
pub const NOT_SYNCED: &str = "the hub's caches are not synced";

pub struct HubContext {
    pub options: HubOptions,
    /// The addresses at which agents reach the hub: `--advertise`, or else the address that it listens on.
    pub advertise: Vec<HubAddress>,
    pub access_route: AccessRoute,
    pub dns_domains: Arc<[String]>,
    pub cluster_profile_namespace: Option<String>,
    pub client: Client,
    pub election: Election,
    pub planner_threads: DedicatedThreads,
    pub readiness: Readiness,
    pub metrics: HubMetrics,
    pub tracer: Tracer,
}
