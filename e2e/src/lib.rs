//! Fleets on one machine, for the end-to-end tests and the demo: real etcd, real API servers, and the real
//! hub and agents. They run on loopback, or on real nodes in network namespaces of their own.
//!
//! The interface blocks, so that a test reads as a list of steps.

pub mod api_proxy;
pub mod bench;
pub mod chart;
pub mod cluster;
mod command_reference;
pub mod crowd;
pub mod demo;
pub mod generated;
pub mod image;
#[cfg(test)]
mod import_cycles;
pub mod kubelet;
pub mod mirror;
pub mod nodes;
pub mod parsers;
pub mod port;
pub mod programs;
mod reference;
pub mod relay;
pub mod sandbox;
pub mod shell;
pub mod simulation;
pub mod tools;
pub mod upgrades;
pub mod wait;

use std::{path::Path, sync::LazyLock};

use tokio::runtime::{Builder, Runtime};

/// Runs the clients and the background tasks of all fleets in this process.
pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(new_runtime);

fn new_runtime() -> Runtime {
    // An error means that a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    Builder::new_multi_thread()
        .worker_threads(2)
        .enable_all()
        .build()
        .expect("the system can start two threads")
}

/// The root of the checkout.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("this crate is a folder of the workspace")
}
