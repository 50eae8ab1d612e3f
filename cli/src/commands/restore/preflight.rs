//! Reads what the target cluster holds already, and decides whether a restore is safe and how much it must write.

use anyhow::{Result, bail, ensure};
use flotilla_crds::{
    Backup, FleetPolicy, MemberCluster, WebApp,
    hub::{NAME as HUB_NAME, Profile},
};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use serde::Deserialize;
use serde_json::Value;

use crate::client::{ApiClient, raw_objects::NamespacedName};

/// An annotation on the hub's Secret, with the checksum of the backup that was last restored in full.
pub const RESTORED_FROM: &str = "flotilla.dev/restored-from";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RestoreScope {
    Everything,
    KeysOnly,
    /// This backup has been restored here already.
    Nothing,
}

/// What the cluster holds before the restore.
pub struct RestoreTarget {
    pub hub_namespace: String,
    pub clusters: Vec<Value>,
    pub apps: Vec<Value>,
    pub policies: Vec<Value>,
    hub_secret: Option<Secret>,
    profile: Option<Profile>,
}

impl RestoreTarget {
    pub async fn read(client: &ApiClient, backup: &Backup) -> Result<Self> {
        let lease_namespace = client.hub_lease().await?.and_then(|lease| lease.namespace());
        let hub_namespace =
            client.hub_namespace.clone().or(lease_namespace).unwrap_or(backup.hub_namespace.clone());
        let secrets = Api::<Secret>::namespaced(client.kube(), &hub_namespace);
        let hub_secret = client.call("read the hub's Secret", secrets.get_opt(HUB_NAME)).await?;
        let profile_config_map = client.hub_profile_config_map(&hub_namespace).await?;
        Ok(Self {
            hub_namespace,
            clusters: client.list_portable_if_installed::<MemberCluster>().await?,
            apps: client.list_portable_if_installed::<WebApp>().await?,
            policies: client.list_portable_if_installed::<FleetPolicy>().await?,
            hub_secret,
            profile: profile_config_map.and_then(|config_map| Profile::from_config_map(&config_map).ok()),
        })
    }

    /// Returns how much of the backup to write, or an error if restoring it would harm the fleet that is here.
    pub fn choose_scope(&self, backup: &Backup, keys_only: bool) -> Result<RestoreScope> {
        let restored_from =
            self.hub_secret.as_ref().and_then(|secret| secret.annotations().get(RESTORED_FROM));
        let scope = if restored_from == Some(&backup.checksum().to_string()) {
            RestoreScope::Nothing
        } else if keys_only {
            RestoreScope::KeysOnly
        } else {
            RestoreScope::Everything
        };

        let fleet = backup.profile.fleet;
        let keys = self.hub_secret.as_ref().map(KeysSummary::of).unwrap_or_default();
        let is_same_fleet = keys.fleet == fleet.to_string()
            || self.profile.as_ref().is_some_and(|profile| profile.fleet == fleet);
        let has_objects = !self.clusters.is_empty() || !self.apps.is_empty();
        if scope == RestoreScope::Everything && is_same_fleet && has_objects {
            bail!(
                "this cluster has the fleet {fleet} already, and a restore would set it back; to take only the keys \
                 from the backup, give --keys-only"
            );
        }

        if scope != RestoreScope::Nothing {
            let backup_keys = KeysSummary::of(&Secret::deserialize(&backup.keys).unwrap_or_default());
            ensure!(
                !keys.is_rotated_from(&backup_keys),
                "the CA here is newer than the backup's, which agents would refuse; keep it, or use a later backup"
            );
        }
        if !is_same_fleet {
            self.ensure_no_member_is_locked_out(backup)?;
        }
        Ok(scope)
    }

    /// Fails if a cluster has joined the hub here and is not in the backup. A newly installed hub has generated keys,
    /// and it is safe to overwrite them only as long as no cluster depends on them.
    fn ensure_no_member_is_locked_out(&self, backup: &Backup) -> Result<()> {
        for cluster in &self.clusters {
            let identity = &cluster["spec"]["identity"];
            let has_joined = identity.is_object();
            if has_joined
                && !backup.clusters.iter().any(|backed_up| backed_up["spec"]["identity"] == *identity)
            {
                bail!(
                    "the cluster {} has joined a hub here, and is not in the backup, so the backup's keys could lock it \
                     out; restore to an empty cluster, or remove it first",
                    NamespacedName::of(cluster).name
                );
            }
        }
        Ok(())
    }
}

/// The public parts of the JSON in the hub's Secret. They are empty if the Secret is unreadable.
#[derive(Default, Deserialize)]
#[serde(default)]
struct KeysSummary {
    fleet: String,
    ca: CaSummary,
    /// A certificate for the current CA key and then one for each previous key, each signed by the next in the list.
    /// It is empty until the first rotation.
    bridges: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct CaSummary {
    certificate: String,
}

impl KeysSummary {
    fn of(secret: &Secret) -> Self {
        let json = secret.data.as_ref().and_then(|data| data.get("fleet"));
        json.and_then(|json| serde_json::from_slice(&json.0).ok()).unwrap_or_default()
    }

    /// Returns whether these keys came from `other` by one or more rotations of the CA.
    fn is_rotated_from(&self, other: &Self) -> bool {
        let other_newest = other.bridges.first().unwrap_or(&other.ca.certificate);
        self.bridges.iter().skip(1).any(|certificate| certificate == other_newest)
    }
}
