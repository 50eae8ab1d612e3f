//! The fleet's certificate authority: its stored keys, their rotation, and the certificates that it issues.

mod certificates;
mod key_manager;
mod keys;

pub use certificates::{CertificateAuthority, CertificateHolder};
pub use key_manager::KeyManager;
