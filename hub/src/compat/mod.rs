//! Released names of items that have since been renamed or reshaped. Nothing in this workspace uses them.

pub mod commit;
pub mod world;

pub use crate::options::HubOptions as Options;
