//! The async runtime behind this crate's blocking interface.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// Runs the clients and the background tasks of all fleets in this process.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(new_runtime);

pub(crate) fn new_runtime() -> Runtime {
    // An error means that a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .expect("the system can start two threads")
}
