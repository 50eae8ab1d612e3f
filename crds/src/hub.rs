//! What the hub keeps in its own namespace for the command line to read or write.

use std::collections::BTreeMap;

use flotilla_proto::{ClusterName, Digest, FleetId, Format, HubAddress, label};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{Resource, core::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::{MemberCluster, Stored};

pub const DEFAULT_NAMESPACE: &str = "flotilla-system";
/// The name of the hub's Lease, of its profile's ConfigMap, and of the Secret with its CA.
pub const NAME: &str = "flotilla-hub";

const PROFILE_KEY: &str = "profile";
const TOKEN_KEY: &str = "token";

/// The public part of a join token. The hub publishes it so that inviting needs no access to the CA's key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    pub format: Format<1>,
    pub fleet: FleetId,
    pub pin: Digest,
    pub advertise: Vec<HubAddress>,
}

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

/// What the hub knows of one join token.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Invitation {
    pub format: Format<1>,
    /// The hash of the token's secret.
    pub hash: Digest,
    pub cluster: ClusterName,
    /// The UID of the MemberCluster, so that the token dies with it.
    pub member_uid: String,
    pub expires: Timestamp,
    /// The identity key that spent the token. Only that key may present it again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub used_by: Option<Digest>,
}

impl Invitation {
    /// The value of `flotilla.dev/holds` on an invitation's Secret.
    pub const HOLDS: &str = "token";

    pub fn secret_name(hash: Digest) -> String {
        format!("flotilla-token-{}", hash.short(16))
    }

    /// A Secret that the garbage collector deletes along with the MemberCluster.
    pub fn to_secret(&self, member: &Stored<MemberCluster>) -> Secret {
        let mut secret = Secret {
            metadata: ObjectMeta {
                name: Some(Self::secret_name(self.hash)),
                labels: Some(BTreeMap::from([(label::HOLDS.into(), Self::HOLDS.into())])),
                owner_references: member.owner_ref(&()).map(|owner| vec![owner]),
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
    fn stored_forms_of_format_1_open_whole() {
        let stored: serde_json::Value = serde_json::from_str(include_str!("../fixtures/hub-1.json")).unwrap();
        let profile: Profile = serde_json::from_value(stored["profile"].clone()).unwrap();
        let invitation: Invitation = serde_json::from_value(stored["token"].clone()).unwrap();
        assert_eq!(json!({"profile": profile, "token": invitation}), stored);
    }
}
