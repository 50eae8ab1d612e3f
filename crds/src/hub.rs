//! The objects in the hub's namespace that the command line reads or writes.

use std::collections::BTreeMap;

use flotilla_proto::{ClusterName, Digest, FleetId, FormatVersion, HubAddress, label};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Resource, core::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::json;

#[doc(hidden)]
pub use crate::compat::hub::*;
use crate::{MemberCluster, Stored};

pub const DEFAULT_NAMESPACE: &str = "flotilla-system";
/// The name of the hub's Lease, of its profile's ConfigMap, and of the Secret with its CA.
pub const NAME: &str = "flotilla-hub";

/// On the hub's Secret: requests a new CA. It has an effect only while its value is the pin of the current
/// CA.
pub const ROTATE_ANNOTATION: &str = "flotilla.dev/rotate";

const PROFILE_KEY: &str = "profile";
const TOKEN_KEY: &str = "token";

/// How often the hub repeats a `CommitFailing` Event while the failure lasts.
pub const COMMIT_FAILING_EVERY: std::time::Duration = std::time::Duration::from_secs(300);

/// The public facts about a hub. They are published in a ConfigMap, so that no command needs access to the
/// CA's key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Profile {
    pub format: FormatVersion<1>,
    pub fleet: FleetId,
    /// The hash of the public key of the fleet's CA.
    pub pin: Digest,
    pub advertise: Vec<HubAddress>,
    pub hub_version: String,
    pub ca_expires: Timestamp,
    /// The Secret that the CA comes from, unless the hub made it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_secret: Option<String>,
    /// Whether the hub delivers Secrets. Older hubs do not publish this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivers_secrets: Option<bool>,
    /// The hub's `--dns-domains`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dns_domains: Vec<String>,
    /// How the command line reaches the hub for logs and exec. Older hubs do not publish this, and offer neither.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub access: Option<AccessRoute>,
}

/// Either way, the command line then speaks TLS with the hub, and trusts it by the profile's pin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessRoute {
    /// Over a WebSocket, through the API server's proxy to [`TUNNEL_SERVICE`] in the hub's namespace.
    ApiServer,
    /// At the addresses in `advertise`. This is for a hub that is not in a pod, which the API server cannot proxy to.
    Direct,
}

/// The Service and port that lead to the leader's tunnel, as an API path and a Role name them.
pub const TUNNEL_SERVICE: &str = "flotilla-hub-tunnel:tunnel";

impl Profile {
    pub fn to_config_map(&self) -> ConfigMap {
        ConfigMap {
            metadata: ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() },
            data: Some([(PROFILE_KEY.into(), json!(self).to_string())].into()),
            ..ConfigMap::default()
        }
    }

    pub fn from_config_map(stored: &ConfigMap) -> serde_json::Result<Self> {
        serde_json::from_str(
            stored.data.as_ref().and_then(|data| data.get(PROFILE_KEY)).map_or("", |text| text),
        )
    }
}

/// The hub's record of one join token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invitation {
    pub format: FormatVersion<1>,
    /// The hash of the token's secret.
    pub hash: Digest,
    pub admits: InvitationScope,
    pub expires: Timestamp,
    /// The fingerprints of the identities that have used the token. Each may present it again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub used_by: Vec<Digest>,
}

/// Which clusters a token lets join.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum InvitationScope {
    /// One named cluster.
    One {
        cluster: ClusterName,
        /// The UID of the MemberCluster, so that deleting it invalidates the token.
        member_uid: String,
        /// The fingerprint of the enrolled identity that the token's holder may replace.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        replaces: Option<Digest>,
    },
    /// Up to `uses` clusters, which choose their names and then wait for approval.
    Open { uses: usize, labels: BTreeMap<String, String> },
}

impl Invitation {
    /// The value of `flotilla.dev/holds` on an invitation's Secret.
    pub const HOLDS: &str = "token";

    pub fn secret_name(hash: Digest) -> String {
        format!("flotilla-token-{}", hash.short(16))
    }

    /// Returns whether this identity has used the token already, or the token has uses left.
    pub fn is_usable_by(&self, identity: Digest) -> bool {
        let uses = if let InvitationScope::Open { uses, .. } = self.admits { uses } else { 1 };
        self.used_by.len() < uses || self.used_by.contains(&identity)
    }

    /// Returns the Secret that stores this invitation. `member` owns it, so it is garbage-collected with the
    /// member.
    pub fn to_secret(&self, member: Option<&Stored<MemberCluster>>) -> Secret {
        let mut secret = Secret {
            metadata: ObjectMeta {
                name: Some(Self::secret_name(self.hash)),
                labels: Some(BTreeMap::from([(label::HOLDS.into(), Self::HOLDS.into())])),
                owner_references: member.and_then(|member| member.owner_ref(&())).map(|owner| vec![owner]),
                ..ObjectMeta::default()
            },
            ..Secret::default()
        };
        self.write_to(&mut secret);
        secret
    }

    pub fn write_to(&self, secret: &mut Secret) {
        secret.data = Some([(TOKEN_KEY.into(), ByteString(json!(self).to_string().into()))].into());
    }

    pub fn from_secret(stored: &Secret) -> serde_json::Result<Self> {
        serde_json::from_slice(
            stored.data.as_ref().and_then(|data| data.get(TOKEN_KEY)).map_or(&[], |json| &json.0),
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_forms_of_format_1_round_trip_without_loss() {
        let stored: serde_json::Value = serde_json::from_str(include_str!("../fixtures/hub-1.json")).unwrap();
        let profile: Profile = serde_json::from_value(stored["profile"].clone()).unwrap();
        let invitations: Vec<Invitation> = serde_json::from_value(stored["tokens"].clone()).unwrap();
        assert_eq!(json!({"profile": profile, "tokens": invitations}), stored);
    }
}
