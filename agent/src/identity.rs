//! Who this agent is: its identity key, and the fleet that it has joined. Both live in one Secret.

use anyhow::Context;
use flotilla_daemon::api;
use flotilla_proto::{
    ClusterName, Digest, FleetId, FormatVersion, HubAddress,
    grpc::{Binding, PrivateKey, wire},
};
use k8s_openapi::{
    ByteString,
    api::core::v1::{Namespace, Secret},
};
use kube::{Api, Client, api::PostParams, core::ObjectMeta};
use serde::{Deserialize, Serialize};

const SECRET: &str = "flotilla-agent";
const KEY: &str = "identity";

#[derive(Serialize, Deserialize)]
struct Stored {
    format: FormatVersion<1>,
    /// PKCS #8, in base64.
    key: ByteString,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    membership: Option<Membership>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Membership {
    pub fleet: FleetId,
    pub cluster: ClusterName,
    pub hubs: Vec<HubAddress>,
    /// The address that last worked, if the hub has stopped naming it. A typo there cannot strand the fleet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<HubAddress>,
    pub pin: Digest,
    pub hub_namespace: String,
    /// The hash of the token that it joined with, to tell a new token from that one.
    pub token: Digest,
    /// From the hub, to show that this agent did join.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub voucher: Option<Digest>,
}

pub struct Identity {
    pub membership: Option<Membership>,
    key: PrivateKey,
    /// Always read from the cluster, so that a copy of the Secret does not pass for the original.
    cluster_uid: String,
    secrets: Option<Api<Secret>>,
}

impl Identity {
    /// A new key is not stored until [`Self::save`].
    pub async fn load(client: &Client, namespace: &str) -> anyhow::Result<Self> {
        let system = api::call(Api::<Namespace>::all(client.clone()).get("kube-system")).await;
        let cluster_uid =
            system.context("cannot read the namespace kube-system")?.metadata.uid.unwrap_or_default();
        let secrets = Api::namespaced(client.clone(), namespace);
        let stored =
            read(&secrets).await.with_context(|| format!("cannot use the Secret {namespace}/{SECRET}"))?;
        let (key, membership) = match stored {
            Some((_, key, membership)) => (key, membership),
            None => (PrivateKey::generate()?, None),
        };
        Ok(Self { membership, key, cluster_uid, secrets: Some(secrets) })
    }

    /// For a simulated agent, which has no cluster to store it in.
    pub fn unstored(key: PrivateKey, cluster_uid: String) -> Self {
        Self { membership: None, key, cluster_uid, secrets: None }
    }

    pub async fn save(&self) -> anyhow::Result<()> {
        let Some(secrets) = &self.secrets else { return Ok(()) };
        let write = async {
            let stored = read(secrets).await?;
            let same_key = stored.as_ref().is_none_or(|(_, key, _)| key.pkcs8() == self.key.pkcs8());
            anyhow::ensure!(same_key, "another agent has stored its key there; run one agent in a namespace");

            let form = Stored {
                format: FormatVersion,
                key: ByteString(self.key.pkcs8().into()),
                membership: self.membership.clone(),
            };
            let data = Some([(KEY.into(), ByteString(serde_json::to_vec(&form)?))].into());
            let params = PostParams::default();
            match stored {
                Some((secret, ..)) => {
                    api::call(secrets.replace(SECRET, &params, &Secret { data, ..secret })).await?
                }
                None => {
                    let metadata = ObjectMeta { name: Some(SECRET.into()), ..ObjectMeta::default() };
                    api::call(secrets.create(&params, &Secret { metadata, data, ..Secret::default() }))
                        .await?
                }
            };
            Ok(())
        };
        write.await.with_context(|| format!("cannot write the Secret {SECRET}"))
    }

    /// As the MemberCluster's `spec.identity.key` shows it.
    pub fn key_fingerprint(&self) -> Digest {
        Digest::of(self.key.public_bytes())
    }

    pub fn prove(&self, binding: &Binding) -> wire::Proof {
        self.key.prove(binding, &self.cluster_uid)
    }
}

async fn read(secrets: &Api<Secret>) -> anyhow::Result<Option<(Secret, PrivateKey, Option<Membership>)>> {
    let Some(secret) = api::call(secrets.get_opt(SECRET)).await? else { return Ok(None) };
    let json = secret.data.as_ref().and_then(|data| data.get(KEY)).context("it has no key named identity")?;
    let stored: Stored = serde_json::from_slice(&json.0)?;
    Ok(Some((secret, PrivateKey::from_pkcs8(&stored.key.0)?, stored.membership)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_of_format_1_opens_whole() {
        let json: serde_json::Value =
            serde_json::from_str(include_str!("../fixtures/identity-1.json")).unwrap();
        let stored: Stored = serde_json::from_value(json.clone()).unwrap();
        PrivateKey::from_pkcs8(&stored.key.0).unwrap();
        assert_eq!(serde_json::json!(stored), json);
    }
}
