//! Revisions. A revision holds all that shapes an app's children except their replica counts, and is stored as a
//! ControllerRevision under the hash of that content.

mod content;
pub(crate) mod cron_jobs;
mod history;
pub(crate) mod hooks;
pub(crate) mod pin;
mod renderer_version;
mod secret_refs;
mod stored;
pub(crate) mod variables;

pub use content::Revision;
pub(crate) use history::{NumberedRevision, are_orphaned, expired, find, for_spec, number};
pub(crate) use renderer_version::RendererVersion;
pub(crate) use secret_refs::for_each_pod_secret_ref;
pub use secret_refs::secrets_named_in;
pub use stored::StoredRevision;
pub use variables::escape_variables;
