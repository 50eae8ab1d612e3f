//! Leader election through a Lease.
//!
//! No clock is compared with another. A candidate times the Lease's silence itself, and the leader stands
//! down on its own monotonic deadline, a third of the duration before anyone may take over.

use std::time::Duration;

use flotilla_crds::hub::NAME;
use flotilla_daemon::{admin::Readiness, api};
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, Client, api::PostParams, core::ObjectMeta};
use tokio::time::{Instant, sleep, sleep_until};
use tracing::{info, warn};

use crate::options::Options;

const POLL: Duration = Duration::from_secs(1);

pub struct Election {
    leases: Api<Lease>,
    identity: String,
    duration: Duration,
}

/// The Lease as this process last wrote it.
pub struct Claim {
    lease: Lease,
    /// From before the write was sent.
    since: Instant,
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl Election {
    pub fn new(client: Client, options: &Options) -> Self {
        let identity =
            format!("{}_{:08x}", options.pod_name.as_deref().unwrap_or(NAME), rand::random::<u32>());
        Self {
            leases: Api::namespaced(client, &options.namespace),
            identity,
            duration: options.lease_duration,
        }
    }

    /// Waits until this process holds the Lease. A standby that can see the leader counts as ready.
    pub async fn win(&self, readiness: &Readiness) -> Claim {
        let mut watched: Option<(Lease, Instant)> = None;
        let mut last_error = None;
        loop {
            let attempt = match self.read().await {
                Ok(lease) if !self.may_take(lease.as_ref(), &mut watched) => {
                    readiness.set(Ok(()));
                    last_error = None;
                    sleep(POLL).await;
                    continue;
                }
                Ok(lease) => self.write(lease).await,
                Err(error) => Err(error),
            };
            match attempt {
                Ok(claim) => {
                    readiness.set(Err("the hub's caches are not whole"));
                    return claim;
                }
                Err(error) if api::code(&error) == Some(409) => {}
                Err(error) => {
                    readiness.set(Err("cannot reach the Lease"));
                    let error = api::cause(&error);
                    if last_error.replace(error.clone()).as_ref() != Some(&error) {
                        warn!(error, "cannot take part in the election; trying again");
                    }
                }
            }
            sleep(POLL).await;
        }
    }

    fn may_take(&self, lease: Option<&Lease>, watched: &mut Option<(Lease, Instant)>) -> bool {
        // A leader whose Lease was deleted does not know it yet, so a missing Lease is waited out like a silent one.
        let last_seen = watched.as_ref().map(|(seen, _)| seen.clone());
        let Some(lease) = lease.or(last_seen.as_ref()) else { return true };
        let Some(leader) = holder(lease).filter(|holder| *holder != self.identity) else { return true };
        let promised = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds?.try_into().ok());
        match watched {
            Some((seen, since)) if seen.spec == lease.spec => {
                since.elapsed() >= promised.map_or(self.duration, Duration::from_secs)
            }
            _ => {
                if watched.as_ref().and_then(|(seen, _)| holder(seen)) != Some(leader) {
                    info!(leader, "standing by");
                }
                *watched = Some((lease.clone(), Instant::now()));
                false
            }
        }
    }

    /// Renews the Lease until that fails, and says why it did.
    pub async fn hold(&self, mut claim: Claim) -> String {
        loop {
            let deadline = claim.since + self.duration * 2 / 3;
            claim = tokio::select! {
                biased;
                () = sleep_until(deadline) => return "the Lease could not be renewed in time".into(),
                renewed = self.renew(claim) => match renewed {
                    Some(claim) => claim,
                    None => return "another replica holds the Lease".into(),
                },
            };
        }
    }

    async fn renew(&self, Claim { mut lease, since }: Claim) -> Option<Claim> {
        sleep_until(since + self.duration / 3).await;
        loop {
            if let Ok(claim) = self.write(Some(lease.clone())).await {
                return Some(claim);
            }
            // The write may have landed unanswered, or someone may have touched the Lease.
            match self.read().await {
                Ok(Some(current)) if holder(&current) == Some(&self.identity) => lease = current,
                Ok(_) => return None,
                Err(_) => {}
            }
            sleep(self.duration / 30).await;
        }
    }

    /// Asks the API server, not a cache.
    pub async fn still_leads(&self) -> kube::Result<bool> {
        Ok(self.read().await?.is_some_and(|lease| holder(&lease) == Some(&self.identity)))
    }

    /// Frees the Lease, so that another replica need not wait for it to run out.
    pub async fn resign(&self) {
        let release = async {
            if let Some(mut lease) = self.read().await?.filter(|lease| holder(lease) == Some(&self.identity))
            {
                lease.spec.get_or_insert_default().holder_identity = None;
                self.leases.replace(NAME, &PostParams::default(), &lease).await?;
            }
            Ok(())
        };
        if let Err(error) = api::call_within(Duration::from_secs(2), release).await {
            warn!(error = api::cause(&error), "cannot free the Lease; it will run out by itself");
        }
    }

    async fn read(&self) -> kube::Result<Option<Lease>> {
        api::call_within(self.duration / 3, self.leases.get_opt(NAME)).await
    }

    /// Claims or renews, on the condition that the Lease is still as `current` has it.
    async fn write(&self, current: Option<Lease>) -> kube::Result<Claim> {
        let (since, now) = (Instant::now(), Some(MicroTime(Timestamp::now())));
        let exists = current.is_some();
        let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
        let mut lease = current.unwrap_or(Lease { metadata, spec: None });
        let takes_over = holder(&lease) != Some(&self.identity);
        let before = lease.spec.take().unwrap_or_default();
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.duration.as_secs_f64().ceil() as i32),
            acquire_time: if takes_over { now.clone() } else { before.acquire_time },
            renew_time: now,
            lease_transitions: Some(
                before.lease_transitions.map_or(0, |n| n.saturating_add(takes_over.into())),
            ),
            ..LeaseSpec::default()
        });
        let params = PostParams::default();
        let write = async {
            if exists {
                self.leases.replace(NAME, &params, &lease).await
            } else {
                self.leases.create(&params, &lease).await
            }
        };
        Ok(Claim { lease: api::call_within(self.duration / 3, write).await?, since })
    }
}
