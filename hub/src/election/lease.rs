//! Reads and writes the hub's Lease on behalf of this process.

use std::time::Duration;

use flotilla_crds::hub::NAME;
use flotilla_daemon::api;
use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use kube::{Api, api::PostParams, core::ObjectMeta};
use tokio::time::Instant;

#[derive(Clone)]
pub(super) struct LeaseClient {
    pub leases: Api<Lease>,
    /// The `holderIdentity` of this process.
    pub identity: String,
    pub lease_duration: Duration,
}

/// The Lease as this process last wrote it.
pub(super) struct HeldLease {
    pub lease: Lease,
    /// Read before the write was sent, so no other replica can have seen the write any earlier.
    pub written_at: Instant,
}

pub(super) fn holder_of(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

impl LeaseClient {
    pub fn is_holder_of(&self, lease: &Lease) -> bool {
        holder_of(lease) == Some(&self.identity)
    }

    /// Returns when the leader must stop unless it has renewed: a third of the duration before others may take over.
    pub fn deadline_of(&self, held: &HeldLease) -> Instant {
        held.written_at + self.lease_duration * 2 / 3
    }

    pub async fn read(&self) -> kube::Result<Option<Lease>> {
        api::call_with_timeout(self.lease_duration / 3, self.leases.get_opt(NAME)).await
    }

    /// Acquires or renews the Lease, on the condition that it is still as `current` has it.
    pub async fn acquire_or_renew(&self, current: Option<Lease>) -> kube::Result<HeldLease> {
        let written_at = Instant::now();
        let now = Some(MicroTime(Timestamp::now()));
        let exists = current.is_some();
        let metadata = ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() };
        let mut lease = current.unwrap_or(Lease { metadata, spec: None });
        let is_takeover = !self.is_holder_of(&lease);
        let previous = lease.spec.take().unwrap_or_default();
        let transitions =
            previous.lease_transitions.map_or(0, |count| count.saturating_add(is_takeover.into()));
        lease.spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(self.lease_duration.as_secs_f64().ceil() as i32),
            acquire_time: if is_takeover { now.clone() } else { previous.acquire_time },
            renew_time: now,
            lease_transitions: Some(transitions),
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
        Ok(HeldLease { lease: api::call_with_timeout(self.lease_duration / 3, write).await?, written_at })
    }

    /// Clears the Lease's holder, if that is this process.
    pub async fn release(&self) -> kube::Result<()> {
        if let Some(mut lease) = self.read().await?.filter(|lease| self.is_holder_of(lease)) {
            lease.spec.get_or_insert_default().holder_identity = None;
            self.leases.replace(NAME, &PostParams::default(), &lease).await?;
        }
        Ok(())
    }
}
