//! One child: as the hub wants it, as it is on the member, and who owns its fields. Nothing here does I/O.

mod admission;
mod apply_options;
mod desired;
pub(crate) mod hook_job;
pub(crate) mod managed_fields;
mod observed;
pub(crate) mod references;

pub use admission::not_allowed;
pub(crate) use admission::{admit, admit_tasks, secrets_not_accepted};
pub use apply_options::ApplyOptions;
pub use desired::{CONTENT_ANNOTATION, ChildId, DesiredChild, RELEASED_ANNOTATION, decode};
pub use hook_job::{HOOK_ID_ANNOTATION, HookJob};
pub use observed::{HoldAnnotation, ObservedChild, ObservedObject};

pub use crate::{compare::contains, kinds::KEPT_ANNOTATION};
