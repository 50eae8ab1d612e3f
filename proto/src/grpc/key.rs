//! An agent's Ed25519 keys, and the proof that it holds one.

use std::{fmt, sync::Arc};

use aws_lc_rs::signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey};
use bytes::Bytes;
use rustls::ConnectionCommon;

use super::wire;
use crate::{Digest, Malformed};

/// Keying material that only the two ends of one TLS connection know.
#[derive(Clone, Copy)]
pub struct ChannelBinding([u8; 32]);

impl ChannelBinding {
    pub fn of<Side>(connection: &ConnectionCommon<Side>) -> Result<Self, rustls::Error> {
        connection.export_keying_material([0; 32], b"EXPORTER-flotilla-proof-1", None).map(Self)
    }
}

#[derive(Clone)]
pub struct PrivateKey {
    pair: Arc<Ed25519KeyPair>,
    pkcs8: Arc<[u8]>,
}

impl PrivateKey {
    pub fn generate() -> Result<Self, Malformed> {
        let document = Ed25519KeyPair::generate().and_then(|pair| pair.to_pkcs8v1());
        Self::from_pkcs8(
            document.map_err(|_| Malformed("the system gave no random numbers".into()))?.as_ref(),
        )
    }

    pub fn from_pkcs8(pkcs8: &[u8]) -> Result<Self, Malformed> {
        let pair = Ed25519KeyPair::from_pkcs8(pkcs8).map_err(|_| Malformed("not an Ed25519 key".into()))?;
        Ok(Self { pair: Arc::new(pair), pkcs8: pkcs8.into() })
    }

    pub fn pkcs8(&self) -> &[u8] {
        &self.pkcs8
    }

    pub fn public_bytes(&self) -> Bytes {
        Bytes::copy_from_slice(self.pair.public_key().as_ref())
    }

    /// Returns a proof of holding this key that is valid only on the connection with this binding.
    pub fn prove(&self, binding: &ChannelBinding, cluster_uid: &str) -> wire::Proof {
        wire::Proof {
            identity_key: self.public_bytes(),
            cluster_uid: cluster_uid.to_owned(),
            signature: Bytes::copy_from_slice(self.pair.sign(&binding.0).as_ref()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PublicKey(pub [u8; 32]);

impl PublicKey {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Malformed> {
        bytes.try_into().map(Self).map_err(|_| Malformed("a key must be a raw Ed25519 public key".into()))
    }

    /// Returns the key in a proof, if the proof was signed for the connection with this binding.
    pub fn proven_by(proof: &wire::Proof, binding: &ChannelBinding) -> Result<Self, Malformed> {
        let key = Self::from_bytes(&proof.identity_key)?;
        let verified = UnparsedPublicKey::new(&ED25519, key.0).verify(&binding.0, &proof.signature);
        verified.map(|()| key).map_err(|_| Malformed("the proof was not signed for this connection".into()))
    }

    /// Returns the hash by which a MemberCluster and a certificate identify this key.
    pub fn fingerprint(&self) -> Digest {
        Digest::of(self.0)
    }
}

impl fmt::Debug for PrivateKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<private key>")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proof_is_valid_only_for_its_connection_and_key() {
        let (key, other) = (PrivateKey::generate().unwrap(), PrivateKey::generate().unwrap());
        let (here, elsewhere) = (ChannelBinding([1; 32]), ChannelBinding([2; 32]));
        let proof = key.prove(&here, "uid");
        assert_eq!(PublicKey::proven_by(&proof, &here), PublicKey::from_bytes(&key.public_bytes()));

        let refused = Err(Malformed("the proof was not signed for this connection".into()));
        assert_eq!(PublicKey::proven_by(&proof, &elsewhere), refused);
        let borrowed = wire::Proof { identity_key: other.public_bytes(), ..proof };
        assert_eq!(PublicKey::proven_by(&borrowed, &here), refused);
    }
}
