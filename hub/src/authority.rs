//! The fleet's id and certificate authority, and the certificates that come from it.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use flotilla_crds::hub::{NAME, Profile};
use flotilla_daemon::{api, retry::Retry};
use flotilla_proto::{
    ClusterName, Digest, FleetId, Format,
    grpc::{PublicKey, hub_name, pin_of},
};
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::core::v1::{ConfigMap, Secret},
};
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
    core::ObjectMeta,
};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, pem::PemObject},
    server::WebPkiClientVerifier,
};
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use crate::run::Hub;

const KEY: &str = "fleet";
const CA_LIFETIME: Duration = Duration::from_secs(20 * 365 * 24 * 3600);
/// Certificates start this long ago, for the sake of clocks that run behind.
const BACKDATE: Duration = Duration::from_secs(3600);

/// The stored form, in the Secret `flotilla-hub`.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Keys {
    format: Format<1>,
    fleet: FleetId,
    ca_certificate: String,
    ca_key: String,
}

pub struct Authority {
    fleet: FleetId,
    pin: Digest,
    issuer: Issuer<'static, KeyPair>,
    pub tls: Arc<ServerConfig>,
}

/// What a client certificate says about its holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Bearer {
    pub cluster: ClusterName,
    /// The identity key that asked for it, so that it is worth nothing once the name has passed to another.
    pub identity_key: Digest,
    pub expires: Timestamp,
}

impl Authority {
    /// Loads the fleet's keys, making them on the first start, and publishes the profile for join tokens.
    pub async fn establish(hub: &Hub) -> anyhow::Result<Self> {
        let namespace = &hub.options.namespace;
        let secrets = Api::<Secret>::namespaced(hub.client.clone(), namespace);
        let fresh = Keys::generate()?.to_secret();
        let stored = persist("read or make the fleet's keys", || async {
            if let Some(stored) = secrets.get_opt(NAME).await? {
                return Ok(stored);
            }
            info!("making a new fleet");
            secrets.create(&PostParams::default(), &fresh).await
        });
        let authority = Self::open(&stored.await)
            .with_context(|| format!("cannot use the Secret {namespace}/{NAME}; restore it from a backup"))?;

        let profile = Profile {
            format: Format,
            fleet: authority.fleet,
            pin: authority.pin,
            advertise: hub.advertise.clone(),
        };
        let (params, patch) = (PatchParams::apply(NAME).force(), Patch::Apply(profile.to_config_map()));
        let config_maps = Api::<ConfigMap>::namespaced(hub.client.clone(), namespace);
        persist("publish the hub's profile", || config_maps.patch(NAME, &params, &patch)).await;
        Ok(authority)
    }

    fn open(stored: &Secret) -> anyhow::Result<Self> {
        let json =
            stored.data.as_ref().and_then(|data| data.get(KEY)).context("it has no key named fleet")?;
        let keys: Keys = serde_json::from_slice(&json.0)?;
        let ca = CertificateDer::from_pem_slice(keys.ca_certificate.as_bytes())?;
        let issuer = Issuer::from_ca_cert_der(&ca, KeyPair::from_pem(&keys.ca_key)?)?;

        // The key of this certificate lives only in memory, for one term.
        let key = KeyPair::generate()?;
        let mut params = valid_for(NAME, CA_LIFETIME);
        params.subject_alt_names = vec![rcgen::SanType::DnsName(hub_name(keys.fleet).try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        let chain = vec![params.signed_by(&key, &issuer)?.into(), ca.clone()];

        let mut roots = RootCertStore::empty();
        roots.add(ca.clone())?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        // Enrolment and renewal come without a certificate.
        let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .allow_unauthenticated();
        let mut tls = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(clients.build()?)
            .with_single_cert(chain, PrivatePkcs8KeyDer::from(key.serialize_der()).into())?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        tls.send_tls13_tickets = 0;
        Ok(Self { fleet: keys.fleet, pin: pin_of(&ca)?, issuer, tls: Arc::new(tls) })
    }

    /// A client certificate for `tls_key`. Everything else in it is the hub's choice.
    pub fn certify(
        &self,
        cluster: &ClusterName,
        identity_key: Digest,
        tls_key: PublicKey,
        lifetime: Duration,
    ) -> Result<CertificateDer<'static>, rcgen::Error> {
        let mut params = valid_for(cluster.as_str(), lifetime);
        params.distinguished_name.push(DnType::OrganizationalUnitName, identity_key.to_string());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(&Ed25519(tls_key), &self.issuer)?.into())
    }
}

impl Bearer {
    /// Reads a certificate that the handshake has verified.
    pub fn of(certificate: &CertificateDer) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let subject = certificate.subject();
        Some(Self {
            cluster: subject.iter_common_name().next()?.as_str().ok()?.parse().ok()?,
            identity_key: subject.iter_organizational_unit().next()?.as_str().ok()?.parse().ok()?,
            expires: Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?,
        })
    }
}

impl Keys {
    fn generate() -> Result<Self, rcgen::Error> {
        let (fleet, key) = (FleetId(rand::random()), KeyPair::generate()?);
        let mut params = valid_for(&format!("Flotilla fleet {fleet}"), CA_LIFETIME);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        Ok(Self {
            format: Format,
            fleet,
            ca_certificate: params.self_signed(&key)?.pem(),
            ca_key: key.serialize_pem(),
        })
    }

    fn to_secret(&self) -> Secret {
        Secret {
            metadata: ObjectMeta { name: Some(NAME.into()), ..ObjectMeta::default() },
            data: Some([(KEY.into(), ByteString(serde_json::json!(self).to_string().into()))].into()),
            ..Secret::default()
        }
    }
}

fn valid_for(common_name: &str, lifetime: Duration) -> CertificateParams {
    let now = rcgen::date_time_ymd(1970, 1, 1) + Timestamp::now().as_duration().unsigned_abs();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    // The end is stored in whole seconds, and must not come early.
    (params.not_before, params.not_after) = (now - BACKDATE, now + lifetime + Duration::from_secs(1));
    params
}

struct Ed25519(PublicKey);

impl rcgen::PublicKeyData for Ed25519 {
    fn der_bytes(&self) -> &[u8] {
        &self.0.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

async fn persist<T, Call: Future<Output = kube::Result<T>>>(action: &str, call: impl Fn() -> Call) -> T {
    let mut retry = Retry::new(Duration::from_millis(500), Duration::from_secs(10));
    loop {
        match api::call(call()).await {
            Ok(value) => return value,
            Err(error) => warn!(error = api::cause(&error), "cannot {action}; trying again"),
        }
        retry.pause().await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_of_format_1_still_opens_and_certifies() {
        let json = ByteString(include_bytes!("../fixtures/fleet-1.json").to_vec());
        let authority =
            Authority::open(&Secret { data: Some([(KEY.into(), json)].into()), ..Secret::default() })
                .unwrap();
        assert_eq!(authority.fleet, FleetId(0x5f0c_2a9b_e1d4_7733));

        let (cluster, identity) = (ClusterName::new("fra-1"), Digest::of("identity"));
        let issued =
            authority.certify(&cluster, identity, PublicKey([7; 32]), Duration::from_secs(600)).unwrap();
        let bearer = Bearer::of(&issued).unwrap();
        assert_eq!((bearer.cluster, bearer.identity_key), (cluster, identity));
        assert!((540..=601).contains(&bearer.expires.duration_since(Timestamp::now()).as_secs()));
    }
}
