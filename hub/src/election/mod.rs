//! Elects a leader among the hub's replicas, through a Lease.
//!
//! No clock is compared with another. A standby measures for itself how long the Lease has gone unchanged, and the
//! leader stops at a deadline on its monotonic clock, a third of the duration before anyone may take over.
//!
//! Renewals have a thread, a Kubernetes client and a connection to themselves, and take no lock that the leader's work
//! uses. However busy the hub is, that work cannot delay them.

mod lease;
mod renewal;

use std::time::Duration;

use flotilla_crds::hub::NAME;
use flotilla_daemon::{admin::Readiness, api};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, Client};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use self::{
    lease::{LeaseClient, holder_of},
    renewal::Leadership,
};
use crate::{dedicated_threads::DedicatedThreads, options::HubOptions};

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RESIGN_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Election {
    /// Shares its connections with the rest of the hub.
    client: LeaseClient,
    /// Must be used only on `lease_thread`: a connection is served by the runtime that opened it.
    renewal_client: LeaseClient,
    lease_thread: DedicatedThreads,
}

/// Another replica's Lease, as a standby last saw it.
struct ObservedLease {
    lease: Lease,
    unchanged_since: Instant,
}

impl Election {
    pub async fn new(shared_client: Client, options: &HubOptions) -> anyhow::Result<Self> {
        let lease_thread = DedicatedThreads::start("lease", 1)?;
        let namespace = options.namespace.clone();
        let dedicated_client = lease_thread.run(async move { api::connect(&namespace).await }).await?;

        let pod_name = options.pod_name.as_deref().unwrap_or(NAME);
        let identity = format!("{pod_name}_{:08x}", rand::random::<u32>());
        let lease_client = |client| LeaseClient {
            leases: Api::namespaced(client, &options.namespace),
            identity: identity.clone(),
            lease_duration: options.lease_duration,
        };
        Ok(Self {
            client: lease_client(shared_client),
            renewal_client: lease_client(dedicated_client),
            lease_thread,
        })
    }

    /// Waits until this process holds the Lease. Meanwhile it counts as ready if it can see the leader's Lease.
    pub async fn win(&self, readiness: &Readiness) -> Leadership {
        let mut observed = None;
        let mut last_error = None;
        loop {
            let attempt = match self.client.read().await {
                Ok(lease) if !self.may_acquire(lease.as_ref(), &mut observed) => {
                    readiness.set(Ok(()));
                    last_error = None;
                    sleep(POLL_INTERVAL).await;
                    continue;
                }
                Ok(lease) => self.client.acquire_or_renew(lease).await,
                Err(error) => Err(error),
            };
            match attempt {
                Ok(held) => return Leadership::start(&self.lease_thread, self.renewal_client.clone(), held),
                // Another replica was quicker.
                Err(error) if api::status_code(&error) == Some(409) => {}
                Err(error) => {
                    readiness.set(Err("cannot reach the Lease"));
                    let error = api::error_message(&error);
                    if last_error.as_ref() != Some(&error) {
                        warn!(error, "cannot take part in the election; trying again");
                        last_error = Some(error);
                    }
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns whether the Lease is free, or has gone unchanged for its duration. Records any change in `observed`.
    fn may_acquire(&self, current: Option<&Lease>, observed: &mut Option<ObservedLease>) -> bool {
        // A leader whose Lease was deleted does not know that yet, so a missing Lease is treated as an unchanged one.
        let previous = observed.as_ref().map(|observed| observed.lease.clone());
        let Some(lease) = current.or(previous.as_ref()) else { return true };
        let Some(leader) = holder_of(lease).filter(|holder| *holder != self.client.identity) else {
            return true;
        };
        if let Some(observed) = observed.as_ref().filter(|observed| observed.lease.spec == lease.spec) {
            let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
            let duration = seconds.map_or(self.client.lease_duration, Duration::from_secs);
            return observed.unchanged_since.elapsed() >= duration;
        }
        if previous.as_ref().and_then(holder_of) != Some(leader) {
            info!(leader, "standing by");
        }
        *observed = Some(ObservedLease { lease: lease.clone(), unchanged_since: Instant::now() });
        false
    }

    /// Asks the API server, and not a cache, whether this process holds the Lease.
    pub async fn holds_lease(&self) -> kube::Result<bool> {
        Ok(self.client.read().await?.is_some_and(|lease| self.client.is_holder_of(&lease)))
    }

    /// Releases the Lease, so that another replica need not wait for it to expire.
    pub async fn resign(&self) {
        if let Err(error) = api::call_with_timeout(RESIGN_TIMEOUT, self.client.release()).await {
            warn!(error = api::error_message(&error), "cannot release the Lease; it will expire by itself");
        }
    }
}
