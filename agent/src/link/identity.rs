//! Who this agent is: its identity key, and the fleet that it has joined. Both are stored in one Secret.

use anyhow::Context;
use flotilla_daemon::api;
use flotilla_proto::{
    ClusterName, Digest, FleetId, FormatVersion, HubAddress,
    grpc::{ChannelBinding, PrivateKey, wire},
};
use k8s_openapi::{
    ByteString,
    api::core::v1::{Namespace, Secret},
};
use kube::{Api, Client, api::PostParams, core::ObjectMeta};
use serde::{Deserialize, Serialize};

const SECRET_NAME: &str = "flotilla-agent";
/// The key in the Secret that holds the [`StoredIdentity`], as JSON.
const DATA_KEY: &str = "identity";

#[derive(Serialize, Deserialize)]
struct StoredIdentity {
    format: FormatVersion<1>,
    /// PKCS #8, in base64.
    key: ByteString,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    membership: Option<Membership>,
}

/// The fleet that the agent has joined, and how to reach its hub.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    pub fleet: FleetId,
    pub cluster: ClusterName,
    pub hubs: Vec<HubAddress>,
    /// The address that last worked, if the hub no longer names it. It keeps a typo in the hub's new address from
    /// cutting off the fleet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<HubAddress>,
    /// The hash by which the agent recognises the hub's CA.
    pub pin: Digest,
    pub hub_namespace: String,
    /// The hash of the token that the agent joined with, to tell a new token from that one.
    pub token: Digest,
    /// A proof from the hub that this agent has joined.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub voucher: Option<Digest>,
}

pub struct AgentIdentity {
    pub membership: Option<Membership>,
    key: PrivateKey,
    /// The UID of `kube-system`. It is never stored, so the Secret is of no use in another cluster.
    cluster_uid: String,
    /// `None` for a simulated agent.
    secrets: Option<Api<Secret>>,
}

impl AgentIdentity {
    /// Reads the stored identity, or generates a key. A new key is not stored until [`Self::save`].
    pub async fn load(client: &Client, namespace: &str) -> anyhow::Result<Self> {
        let kube_system = api::call(Api::<Namespace>::all(client.clone()).get("kube-system"))
            .await
            .context("cannot read the namespace kube-system")?;
        let secrets = Api::namespaced(client.clone(), namespace);
        let stored = IdentitySecret::read(&secrets)
            .await
            .with_context(|| format!("cannot use the Secret {namespace}/{SECRET_NAME}"))?;
        let (key, membership) = match stored {
            Some(stored) => (stored.key, stored.membership),
            None => (PrivateKey::generate()?, None),
        };
        let cluster_uid = kube_system.metadata.uid.unwrap_or_default();
        Ok(Self { membership, key, cluster_uid, secrets: Some(secrets) })
    }

    /// Makes an identity for a simulated agent, which has no cluster to store it in.
    pub fn unstored(key: PrivateKey, cluster_uid: String) -> Self {
        Self { membership: None, key, cluster_uid, secrets: None }
    }

    /// Stores the key and the membership. Fails if the Secret holds another key.
    pub async fn save(&self) -> anyhow::Result<()> {
        let Some(secrets) = &self.secrets else { return Ok(()) };
        self.write_secret(secrets).await.with_context(|| format!("cannot write the Secret {SECRET_NAME}"))
    }

    async fn write_secret(&self, secrets: &Api<Secret>) -> anyhow::Result<()> {
        let existing = IdentitySecret::read(secrets).await?;
        let has_same_key = existing.as_ref().is_none_or(|existing| existing.key.pkcs8() == self.key.pkcs8());
        anyhow::ensure!(has_same_key, "another agent has stored its key there; run one agent in a namespace");

        let stored = StoredIdentity {
            format: FormatVersion,
            key: ByteString(self.key.pkcs8().into()),
            membership: self.membership.clone(),
        };
        let data = Some([(DATA_KEY.into(), ByteString(serde_json::to_vec(&stored)?))].into());
        let params = PostParams::default();
        match existing {
            Some(existing) => {
                api::call(secrets.replace(SECRET_NAME, &params, &Secret { data, ..existing.secret })).await?
            }
            None => {
                let metadata = ObjectMeta { name: Some(SECRET_NAME.into()), ..ObjectMeta::default() };
                api::call(secrets.create(&params, &Secret { metadata, data, ..Secret::default() })).await?
            }
        };
        Ok(())
    }

    /// Returns the hash of the public key, as the MemberCluster's `spec.identity.key` shows it.
    pub fn key_fingerprint(&self) -> Digest {
        Digest::of(self.key.public_bytes())
    }

    /// Signs a proof of this identity that is valid only on one TLS connection.
    pub fn prove(&self, binding: &ChannelBinding) -> wire::Proof {
        self.key.prove(binding, &self.cluster_uid)
    }
}

/// The Secret as it was read, with its parsed content.
struct IdentitySecret {
    secret: Secret,
    key: PrivateKey,
    membership: Option<Membership>,
}

impl IdentitySecret {
    async fn read(secrets: &Api<Secret>) -> anyhow::Result<Option<Self>> {
        let Some(secret) = api::call(secrets.get_opt(SECRET_NAME)).await? else { return Ok(None) };
        let json = secret
            .data
            .as_ref()
            .and_then(|data| data.get(DATA_KEY))
            .context("it has no key named identity")?;
        let stored: StoredIdentity = serde_json::from_slice(&json.0)?;
        Ok(Some(Self { secret, key: PrivateKey::from_pkcs8(&stored.key.0)?, membership: stored.membership }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_identity_of_format_1_is_written_back_unchanged() {
        let json: serde_json::Value =
            serde_json::from_str(include_str!("../../fixtures/identity-1.json")).unwrap();
        let stored: StoredIdentity = serde_json::from_value(json.clone()).unwrap();
        PrivateKey::from_pkcs8(&stored.key.0).unwrap();
        assert_eq!(serde_json::json!(stored), json);
    }
}
