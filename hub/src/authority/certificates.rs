//! Issues the hub's server certificate and the agents' client certificates from the fleet's CA.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use aws_lc_rs::hmac;
use flotilla_crds::hub::NAME;
use flotilla_proto::{
    ClusterName, Digest,
    grpc::{PublicKey, hub_name, verify_hub},
};
use jiff::Timestamp;
use rcgen::{DnType, ExtendedKeyUsagePurpose, Issuer, KeyPair, SanType};
use rustls::{
    RootCertStore, ServerConfig,
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, UnixTime},
    server::WebPkiClientVerifier,
};

use super::keys::{CA_LIFETIME, FleetKeys, certificate_params, generate_key};

pub struct CertificateAuthority {
    /// The hash of the CA's public key, by which agents recognise the hub.
    pub pin: Digest,
    pub expires: Timestamp,
    /// For the server that agents connect to.
    pub tls: Arc<ServerConfig>,
    issuer: Issuer<'static, KeyPair>,
    hash_key: hmac::Key,
}

/// What a client certificate says about its holder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CertificateHolder {
    pub cluster: ClusterName,
    /// The fingerprint of the identity that asked for it, so that it is useless once another identity has the name.
    pub identity: Digest,
    pub expires: Timestamp,
}

impl CertificateAuthority {
    pub(super) fn from_keys(keys: &FleetKeys) -> Result<Self> {
        let (issuer, pin) = (keys.ca.issuer()?, keys.ca.pin()?);
        // The server's key lives only in memory, for one term.
        let key = generate_key()?;
        let server_certificate = Self::issue_server_certificate(keys, &key)?;
        let chain = keys.chain()?;
        // A CA that agents would not accept must be rejected before it is stored.
        verify_hub(&server_certificate, &chain, keys.fleet, pin, UnixTime::now())
            .context("agents would refuse its certificates")?;

        let mut roots = RootCertStore::empty();
        roots.add(keys.ca.der()?)?;
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        // An agent has no valid certificate when it enrols or asks for one.
        let client_verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
            .allow_unauthenticated();
        let mut tls = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_client_cert_verifier(client_verifier.build()?)
            .with_single_cert(
                [vec![server_certificate], chain].concat(),
                PrivatePkcs8KeyDer::from(key.serialize_der()).into(),
            )?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        tls.send_tls13_tickets = 0;
        Ok(Self {
            pin,
            expires: keys.ca.expires()?,
            tls: Arc::new(tls),
            issuer,
            hash_key: hmac::Key::new(hmac::HMAC_SHA256, &keys.hash_key.0),
        })
    }

    /// Returns an HMAC of `content`. Without the fleet's keys, nobody can use it to test a guess at the content.
    pub fn keyed_hash(&self, content: &[u8]) -> Digest {
        Digest::of(hmac::sign(&self.hash_key, content))
    }

    fn issue_server_certificate(keys: &FleetKeys, key: &KeyPair) -> Result<CertificateDer<'static>> {
        let mut params = certificate_params(NAME, CA_LIFETIME);
        params.subject_alt_names = vec![SanType::DnsName(hub_name(keys.fleet).try_into()?)];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        Ok(params.signed_by(key, &keys.ca.issuer()?)?.into())
    }

    /// Issues a certificate for `tls_key`, which is the only part of it that the agent chooses.
    pub fn issue_client_certificate(
        &self,
        cluster: &ClusterName,
        identity: Digest,
        tls_key: PublicKey,
        lifetime: Duration,
    ) -> Result<CertificateDer<'static>> {
        let mut params = certificate_params(cluster.as_str(), lifetime);
        params.distinguished_name.push(DnType::OrganizationalUnitName, identity.to_string());
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        Ok(params.signed_by(&Ed25519PublicKey(tls_key), &self.issuer)?.into())
    }
}

impl CertificateHolder {
    /// Reads a certificate that the handshake has verified.
    pub fn parse(certificate: &CertificateDer) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let subject = certificate.subject();
        Some(Self {
            cluster: subject.iter_common_name().next()?.as_str().ok()?.parse().ok()?,
            identity: subject.iter_organizational_unit().next()?.as_str().ok()?.parse().ok()?,
            expires: Timestamp::from_second(certificate.validity().not_after.timestamp()).ok()?,
        })
    }
}

struct Ed25519PublicKey(PublicKey);

impl rcgen::PublicKeyData for Ed25519PublicKey {
    fn der_bytes(&self) -> &[u8] {
        &self.0.0
    }

    fn algorithm(&self) -> &'static rcgen::SignatureAlgorithm {
        &rcgen::PKCS_ED25519
    }
}

#[cfg(test)]
mod tests {
    use flotilla_proto::FleetId;
    use k8s_openapi::{ByteString, api::core::v1::Secret};

    use super::*;
    use crate::authority::keys::CaKeyPair;

    fn secret(fields: &[(&str, &str)]) -> Secret {
        let data = fields.iter().map(|(key, text)| (key.to_string(), ByteString(text.as_bytes().into())));
        Secret { data: Some(data.collect()), ..Secret::default() }
    }

    fn stored_keys() -> FleetKeys {
        FleetKeys::from_secret(&secret(&[("fleet", include_str!("../../fixtures/fleet-1.json"))])).unwrap()
    }

    /// A certificate with a key in PKCS #1, which is what cert-manager makes by default.
    const RSA: &str = include_str!("../../fixtures/rsa-ca.pem");

    fn external_ca(certificate: &str, key: &str) -> Result<CaKeyPair> {
        CaKeyPair::from_tls_secret(&secret(&[("tls.crt", certificate), ("tls.key", key)]))
    }

    fn is_trusted_by(keys: &FleetKeys, pin: Digest) -> bool {
        let server_certificate =
            CertificateAuthority::issue_server_certificate(keys, &KeyPair::generate().unwrap()).unwrap();
        verify_hub(&server_certificate, &keys.chain().unwrap(), keys.fleet, pin, UnixTime::now()).is_ok()
    }

    #[test]
    fn the_stored_form_of_format_1_still_opens_and_certifies() {
        assert_eq!(stored_keys().fleet, FleetId(0x5f0c_2a9b_e1d4_7733));
        let (cluster, identity) = (ClusterName::new("fra-1"), Digest::of("identity"));
        let issued = CertificateAuthority::from_keys(&stored_keys()).unwrap().issue_client_certificate(
            &cluster,
            identity,
            PublicKey([7; 32]),
            Duration::from_secs(600),
        );
        let certificate = CertificateHolder::parse(&issued.unwrap()).unwrap();
        assert_eq!((certificate.cluster, certificate.identity), (cluster, identity));
        assert!((540..=601).contains(&certificate.expires.duration_since(Timestamp::now()).as_secs()));
    }

    #[test]
    fn an_agent_can_miss_five_rotations_and_no_more() {
        let (mut keys, mut pins) = (stored_keys(), Vec::new());
        for _ in 0..6 {
            pins.push(keys.ca.pin().unwrap());
            keys = keys.rotated_to(CaKeyPair::generate().unwrap()).unwrap();
        }
        pins.push(keys.ca.pin().unwrap());
        let trusted: Vec<_> = pins.into_iter().map(|pin| is_trusted_by(&keys, pin)).collect();
        assert_eq!(trusted, [false, true, true, true, true, true, true]);
    }

    #[test]
    fn a_retired_ca_is_not_trusted_by_an_agent_that_has_pinned_the_new_one() {
        let rotated = stored_keys().rotated_to(CaKeyPair::generate().unwrap()).unwrap();
        let forged =
            CertificateAuthority::issue_server_certificate(&stored_keys(), &KeyPair::generate().unwrap())
                .unwrap();
        let outcome = verify_hub(
            &forged,
            &rotated.chain().unwrap(),
            rotated.fleet,
            rotated.ca.pin().unwrap(),
            UnixTime::now(),
        );
        assert_eq!(outcome, Err(rustls::CertificateError::UnknownIssuer.into()));
    }

    #[test]
    fn a_fleet_can_move_to_an_existing_rsa_ca_and_away_again() {
        let (certificate, key) = RSA.split_at(RSA.find("-----BEGIN RSA").unwrap());
        let moved = stored_keys().rotated_to(external_ca(certificate, key).unwrap()).unwrap();
        CertificateAuthority::from_keys(&moved).unwrap();
        let moved_again = moved.rotated_to(CaKeyPair::generate().unwrap()).unwrap();
        assert!(
            [stored_keys(), moved].iter().all(|keys| is_trusted_by(&moved_again, keys.ca.pin().unwrap()))
        );
    }

    #[test]
    fn a_secret_that_is_no_usable_ca_is_refused_with_the_cause() {
        let leaf = rcgen::generate_simple_self_signed(["x".into()]).unwrap();
        let (certificate, key) = (leaf.cert.pem(), leaf.signing_key.serialize_pem());
        for (outcome, cause) in [
            (external_ca(&certificate, &key), "is not a CA"),
            (external_ca(RSA, &key), "does not belong"),
            (external_ca("text", &key), "is not PEM"),
            (CaKeyPair::from_tls_secret(&secret(&[])), "no key named tls.crt"),
        ] {
            assert!(outcome.err().unwrap().to_string().contains(cause), "{cause}");
        }
    }
}
