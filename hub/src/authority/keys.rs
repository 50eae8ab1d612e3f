//! The fleet's id and CA as they are stored, and the rotation from one CA to the next.
//!
//! At each rotation the old CA cross-signs the new one's key, and is then discarded. The hub presents these bridge
//! certificates in every handshake, so an agent that was disconnected still finds a chain to the key that it pinned.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_crds::hub::NAME;
use flotilla_proto::{Digest, FleetId, FormatVersion, grpc::pin_of};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, DnValue, IsCa, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData,
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use x509_parser::{asn1_rs::Tag, parse_x509_certificate};

const SECRET_DATA_KEY: &str = "fleet";
pub(super) const CA_LIFETIME: Duration = Duration::from_secs(20 * 365 * 24 * 3600);
/// Certificates start this long ago, for the sake of clocks that run behind.
const CLOCK_SKEW_ALLOWANCE: Duration = Duration::from_secs(3600);
/// An agent can miss this many rotations. The TLS verifier accepts no longer chain.
const MAX_BRIDGED_ROTATIONS: usize = 5;

/// A CA's certificate and private key, both in PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct CaKeyPair {
    certificate: String,
    key: String,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct FleetKeys {
    format: FormatVersion<1>,
    pub fleet: FleetId,
    /// The HMAC key for the hashes of delivered Secrets. It never rotates, or every pod that reads one would restart.
    #[serde(rename = "hashKey")]
    pub hash_key: Digest,
    pub ca: CaKeyPair,
    /// A certificate for the current key and for each earlier one, newest first. Each is signed by the next in the list.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    bridges: Vec<String>,
}

fn secret_value<'a>(secret: &'a Secret, key: &str) -> Result<&'a [u8]> {
    let value = secret.data.as_ref().and_then(|data| data.get(key));
    Ok(&value.with_context(|| format!("it has no key named {key}"))?.0)
}

fn pem_to_der(pem: &str) -> Result<CertificateDer<'static>> {
    CertificateDer::from_pem_slice(pem.as_bytes()).context("its certificate is not PEM")
}

impl CaKeyPair {
    pub fn generate() -> Result<Self> {
        let key = generate_key()?;
        let params =
            as_ca(certificate_params(&format!("Flotilla CA {:016x}", rand::random::<u64>()), CA_LIFETIME));
        Ok(Self { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Reads a `kubernetes.io/tls` Secret, such as cert-manager makes.
    pub fn from_tls_secret(secret: &Secret) -> Result<Self> {
        let text = |key| Ok::<_, anyhow::Error>(String::from_utf8(secret_value(secret, key)?.into())?);
        let ca = Self { certificate: text("tls.crt")?, key: text("tls.key")? };
        let der = ca.der()?;
        let (_, certificate) = parse_x509_certificate(&der)?;
        ensure!(certificate.is_ca(), "its certificate is not a CA; with cert-manager, set isCA: true");
        ensure!(
            ca.key_pair()?.der_bytes() == &*certificate.public_key().subject_public_key.data,
            "its key does not belong to its certificate"
        );
        Ok(ca)
    }

    pub fn der(&self) -> Result<CertificateDer<'static>> {
        pem_to_der(&self.certificate)
    }

    fn key_pair(&self) -> Result<KeyPair> {
        KeyPair::from_pem(&self.key).context("its key is not an RSA, ECDSA or Ed25519 key in PEM")
    }

    pub fn issuer(&self) -> Result<Issuer<'static, KeyPair>> {
        Ok(Issuer::from_ca_cert_der(&self.der()?, self.key_pair()?)?)
    }

    pub fn pin(&self) -> Result<Digest> {
        Ok(pin_of(&self.der()?)?)
    }

    pub fn expires(&self) -> Result<Timestamp> {
        let der = self.der()?;
        let (_, certificate) = parse_x509_certificate(&der)?;
        Ok(Timestamp::from_second(certificate.validity().not_after.timestamp())?)
    }

    /// Returns the certificate's subject. Names are matched byte for byte, so each part keeps its string type.
    fn subject(&self) -> Result<DistinguishedName> {
        let der = self.der()?;
        let (_, certificate) = parse_x509_certificate(&der)?;
        let mut name = DistinguishedName::new();
        for part in certificate.subject().iter_attributes() {
            let oid: Vec<_> = part.attr_type().iter().context("its subject is malformed")?.collect();
            let text = part.as_str()?;
            let value = match part.attr_value().tag() {
                Tag::Utf8String => DnValue::Utf8String(text.into()),
                Tag::PrintableString => DnValue::PrintableString(text.try_into()?),
                Tag::Ia5String => DnValue::Ia5String(text.try_into()?),
                other => bail!("its subject has a part of the type {other}, which the hub cannot write"),
            };
            name.push(DnType::from_oid(&oid), value);
        }
        Ok(name)
    }
}

impl FleetKeys {
    pub fn new(ca: CaKeyPair) -> Self {
        Self {
            format: FormatVersion,
            fleet: FleetId(rand::random()),
            hash_key: Digest(rand::random()),
            ca,
            bridges: Vec::new(),
        }
    }

    pub fn from_secret(secret: &Secret) -> Result<Self> {
        Ok(serde_json::from_slice(secret_value(secret, SECRET_DATA_KEY)?)?)
    }

    pub fn write_to(&self, secret: &mut Secret) {
        secret.metadata.name = Some(NAME.into());
        secret.data =
            Some([(SECRET_DATA_KEY.into(), ByteString(serde_json::json!(self).to_string().into()))].into());
    }

    /// Returns the certificates that follow the server's certificate in a handshake.
    pub fn chain(&self) -> Result<Vec<CertificateDer<'static>>> {
        self.chain_pem().iter().map(|pem| pem_to_der(pem)).collect()
    }

    fn chain_pem(&self) -> &[String] {
        if self.bridges.is_empty() { std::slice::from_ref(&self.ca.certificate) } else { &self.bridges }
    }

    /// Returns whether the CA of `other` is one that these keys have replaced.
    pub fn is_rotated_from(&self, other: &Self) -> bool {
        let mut retired_pins =
            self.bridges.iter().skip(1).filter_map(|pem| pin_of(&pem_to_der(pem).ok()?).ok());
        other.ca.pin().is_ok_and(|pin| retired_pins.any(|retired| retired == pin))
    }

    /// Returns these keys with `ca` as their CA, and with a bridge to it from the current one.
    pub fn rotated_to(&self, ca: CaKeyPair) -> Result<Self> {
        let subject = ca.subject()?;
        let mut bridges = self.bridges.clone();
        // A certificate that was only renewed needs no bridge.
        if (ca.pin()?, &subject) != (self.ca.pin()?, &self.ca.subject()?) {
            let mut params = as_ca(certificate_params(NAME, CA_LIFETIME));
            params.distinguished_name = subject;
            let bridge = params.signed_by(&ca.key_pair()?, &self.ca.issuer()?)?.pem();
            bridges = [bridge]
                .into_iter()
                .chain(self.chain_pem().iter().take(MAX_BRIDGED_ROTATIONS).cloned())
                .collect();
        }
        Ok(Self { ca, bridges, ..self.clone() })
    }
}

/// Makes a P-256 key, which is as strong as the agents' keys. With rcgen's default, P-384, the signatures took over half
/// of a handshake's time.
pub(super) fn generate_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

pub(super) fn certificate_params(common_name: &str, lifetime: Duration) -> CertificateParams {
    let now = rcgen::date_time_ymd(1970, 1, 1) + Timestamp::now().as_duration().unsigned_abs();
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    params.not_before = now - CLOCK_SKEW_ALLOWANCE;
    // The expiry is rounded down to a whole second, and must not come early.
    params.not_after = now + lifetime + Duration::from_secs(1);
    params
}

fn as_ca(mut params: CertificateParams) -> CertificateParams {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}
