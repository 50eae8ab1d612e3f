//! Finds the hub's namespace and profile, and tells from its Lease whether a leader is running.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use flotilla_crds::hub::{DEFAULT_NAMESPACE, NAME as HUB_NAME, Profile};
use flotilla_planner::{Tombstone, format::short_list};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kube::{Api, ResourceExt, api::ListParams};
use tokio::time::{Instant, sleep};

use super::api_client::ApiClient;
use crate::view::terminal;

/// How long to wait for the profile, which a hub that has only just started has yet to publish.
const PROFILE_TIMEOUT: Duration = Duration::from_secs(5);
const PROFILE_POLL_INTERVAL: Duration = Duration::from_millis(250);

pub struct InstalledHub {
    pub namespace: String,
    /// The hub's public facts: the fleet's id, the CA's pin, the addresses that agents dial, and so on.
    pub profile: Profile,
}

/// What the hub's Lease says about whether statuses are current.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum HubLiveness {
    #[default]
    Leading,
    /// No hub leads. `last_sign` is when one last renewed the Lease, if any ever did.
    Stopped { last_sign: Option<Timestamp> },
    /// The Lease cannot be read.
    Unknown,
}

impl HubLiveness {
    pub fn is_stopped(self) -> bool {
        matches!(self, Self::Stopped { .. })
    }

    /// Returns the caveat to show beside a status.
    pub fn warning(self) -> Option<String> {
        Some(match self {
            Self::Leading => return None,
            Self::Stopped { last_sign: None } => "no hub holds the Lease, so this status may be stale".into(),
            Self::Stopped { last_sign: Some(time) } => format!(
                "no hub holds the Lease, so this status may be stale; the hub's last sign was at {}",
                time.strftime("%F %T UTC")
            ),
            Self::Unknown => format!(
                "the hub's Lease cannot be read, so this status may be stale; if the hub is not in {DEFAULT_NAMESPACE}, set \
                 --hub-namespace"
            ),
        })
    }
}

impl ApiClient {
    /// Returns the hub's Lease. Without `--hub-namespace`, it looks in the default namespace and then in all others.
    pub async fn hub_lease(&self) -> Result<Option<Lease>> {
        let namespace = self.hub_namespace.as_deref().unwrap_or(DEFAULT_NAMESPACE);
        let api = Api::<Lease>::namespaced(self.kube(), namespace);
        let lease = self.call("read the hub's Lease", api.get_opt(HUB_NAME)).await?;
        if lease.is_some() || self.hub_namespace.is_some() {
            return Ok(lease);
        }

        let by_name = ListParams::default().fields(&format!("metadata.name={HUB_NAME}"));
        let api = Api::<Lease>::all(self.kube());
        let mut leases = self.call("look for the hub's Lease", api.list(&by_name)).await?.items;
        // Any tenant can create a Lease of this name in its namespace, and must not be mistaken for the hub.
        ensure!(
            leases.len() <= 1,
            "several namespaces have a hub's Lease ({}); set --hub-namespace",
            short_list(leases.iter().filter_map(Lease::namespace))
        );
        Ok(leases.pop())
    }

    pub async fn hub_liveness(&self) -> HubLiveness {
        match self.hub_lease().await {
            Ok(Some(lease)) if is_lease_held(&lease, Timestamp::now()) => HubLiveness::Leading,
            Ok(lease) => {
                HubLiveness::Stopped { last_sign: lease.and_then(|lease| Some(lease.spec?.renew_time?.0)) }
            }
            Err(_) => HubLiveness::Unknown,
        }
    }

    /// Returns whether it is known that no hub is leading. The answer is `false` for a user who may not read the Lease.
    pub async fn has_no_leader(&self) -> bool {
        self.hub_liveness().await.is_stopped()
    }

    /// Prints a warning unless a hub is known to be leading, and returns whether it is known that none is.
    pub async fn warn_if_no_leader(&self) -> bool {
        let liveness = self.hub_liveness().await;
        if let Some(warning) = liveness.warning() {
            terminal::warn(&warning);
        }
        liveness.is_stopped()
    }

    pub async fn find_hub(&self) -> Result<InstalledHub> {
        self.find_hub_by(Instant::now() + PROFILE_TIMEOUT).await
    }

    /// Does not wait for a hub that has only just started.
    pub async fn find_hub_now(&self) -> Result<InstalledHub> {
        self.find_hub_by(Instant::now()).await
    }

    async fn find_hub_by(&self, deadline: Instant) -> Result<InstalledHub> {
        loop {
            let namespace = self.find_hub_namespace().await?;
            if let Some(config_map) = self.hub_profile_config_map(&namespace).await? {
                let profile = Profile::from_config_map(&config_map)
                    .with_context(|| format!("cannot read the ConfigMap {namespace}/{HUB_NAME}"))?;
                return Ok(InstalledHub { namespace, profile });
            }
            ensure!(
                Instant::now() < deadline,
                "no hub has run in the namespace {namespace}; start flotilla-hub first, or set --hub-namespace"
            );
            sleep(PROFILE_POLL_INTERVAL).await;
        }
    }

    pub async fn hub_profile_config_map(&self, namespace: &str) -> Result<Option<ConfigMap>> {
        let api = Api::<ConfigMap>::namespaced(self.kube(), namespace);
        self.call("read the hub's profile", api.get_opt(HUB_NAME)).await
    }

    /// Lists the deleted apps that some cluster has yet to remove. It leaves out a tombstone that cannot be read.
    pub async fn list_tombstones(&self) -> Result<Vec<Tombstone>> {
        let api = Api::<ConfigMap>::namespaced(self.kube(), &self.find_hub_namespace().await?);
        let params = ListParams::default().labels(&Tombstone::selector());
        let stored = self.call("list the deletions that are under way", api.list(&params)).await?;
        Ok(stored.iter().filter_map(|config_map| Tombstone::from_config_map(config_map).ok()).collect())
    }

    async fn find_hub_namespace(&self) -> Result<String> {
        if let Some(namespace) = &self.hub_namespace {
            return Ok(namespace.clone());
        }
        let lease = self.hub_lease().await?;
        Ok(lease.and_then(|lease| lease.namespace()).unwrap_or(DEFAULT_NAMESPACE.into()))
    }
}

/// Returns whether the Lease has a holder that renewed it recently.
pub fn is_lease_held(lease: &Lease, now: Timestamp) -> bool {
    let Some(spec) = &lease.spec else { return false };
    // Twice the Lease's duration allows for a difference between this machine's clock and the hub's.
    let max_age = SignedDuration::from_secs(2 * i64::from(spec.lease_duration_seconds.unwrap_or_default()));
    let has_holder = spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
    let is_recent = spec.renew_time.as_ref().is_some_and(|renewed| now.duration_since(renewed.0) < max_age);
    has_holder && is_recent
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_lease_is_held_only_while_someone_renews_it() {
        let is_held = |holder: Option<&str>, now: &str| {
            let spec = json!({
                "holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": "2027-01-05T12:00:00.000000Z",
            });
            let lease = serde_json::from_value(json!({"spec": spec})).unwrap();
            is_lease_held(&lease, now.parse().unwrap())
        };
        assert!(is_held(Some("hub"), "2027-01-05T12:00:20Z"));
        assert!(!is_held(Some("hub"), "2027-01-05T12:00:31Z"));
        assert!(!is_held(None, "2027-01-05T12:00:01Z"));
    }
}
