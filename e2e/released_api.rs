//! Uses every public Rust item of the last release. It is only compiled, by `cargo test` and by clippy.
//!
//! An error here means that a change would break a user of the crates. Never edit the included file: keep the item
//! at its released path, if need be as a `#[doc(hidden)]` re-export or alias.

#![allow(
    warnings,
    let_underscore_lock,
    clippy::all,
    reason = "the included code is generated, and never runs"
)]

include!("fixtures/release-d51bdcf/api.rs");
