//! Turns a revision into one cluster's child set.
//!
//! Running apps depend on this output byte for byte. To change what an existing spec renders to, add a
//! `RendererVersion`. To add a kind of child, write its method on `ChildBuilder` and list it in `children.rs`. A
//! child that only a new field switches on needs no new version.

mod builder;
mod cache;
mod capabilities;
mod children;
mod hooks;
mod images;
mod merge;
mod network;
mod objects;
mod overrides;
mod patches;
mod pod;
mod process;
mod registry;
mod rendered;
mod renderer;
mod revision_set;
mod secret_values;
mod secrets;
mod usage;
mod workload;

pub(crate) use cache::RenderCache;
pub(crate) use capabilities::{
    explain_missing as explain_missing_capability, for_whole_app as whole_app_capabilities, is_whole_app,
};
pub use images::{ImagePin, is_same_image};
pub(crate) use objects::{check_object, describe};
pub(crate) use overrides::{VARIABLE_FIELDS, for_each_string, overrides_for};
pub(crate) use rendered::Rendered;
pub(crate) use renderer::{RenderTarget, Renderer};
pub(crate) use revision_set::RevisionSet;
pub(crate) use secret_values::SecretValues;
pub use secrets::is_copy_of_secret;
