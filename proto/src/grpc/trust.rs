//! How an agent authenticates its hub: by a pinned CA key and a name derived from the fleet id, never by
//! address.
//!
//! The hub can therefore move, or sit behind any load balancer that passes TLS through.

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, aws_lc_rs::default_provider, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use crate::{Digest, FleetId};

/// Returns the DNS name in the hub's certificate.
pub fn hub_name(fleet: FleetId) -> String {
    format!("hub.fleet-{fleet}.flotilla.internal")
}

/// Returns the hash of a certificate's public key.
pub fn pin_of(certificate: &CertificateDer<'_>) -> Result<Digest, Error> {
    Ok(Digest::of(ParsedCertificate::try_from(certificate)?.subject_public_key_info()))
}

/// Checks that `leaf` has the hub's name, and that `chain` links it to a certificate with the pinned key.
pub fn verify_hub(
    leaf: &CertificateDer<'_>,
    chain: &[CertificateDer<'_>],
    fleet: FleetId,
    pin: Digest,
    now: UnixTime,
) -> Result<(), Error> {
    let pinned = chain.iter().position(|certificate| pin_of(certificate) == Ok(pin));
    let (intermediates, from_pinned) = chain.split_at(pinned.ok_or(CertificateError::UnknownIssuer)?);
    let mut roots = RootCertStore::empty();
    roots.add(from_pinned[0].clone())?;

    let leaf = ParsedCertificate::try_from(leaf)?;
    let algorithms = default_provider().signature_verification_algorithms;
    verify_server_cert_signed_by_trust_anchor(&leaf, &roots, intermediates, now, algorithms.all)?;
    verify_server_name(
        &leaf,
        &ServerName::try_from(hub_name(fleet)).map_err(|_| CertificateError::NotValidForName)?,
    )
}

#[derive(Debug)]
pub(super) struct PinnedHubVerifier {
    pub fleet: FleetId,
    pub pin: Digest,
    pub algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for PinnedHubVerifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        _dialled: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        verify_hub(leaf, chain, self.fleet, self.pin, now).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        _message: &[u8],
        _certificate: &CertificateDer<'_>,
        _signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        Err(rustls::PeerIncompatible::Tls12NotOffered.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
