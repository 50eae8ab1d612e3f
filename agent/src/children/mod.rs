//! One child: as the hub wants it, as it is on the member, and who owns its fields. Nothing here does I/O.

mod apply_options;
mod compare;
mod desired;
pub(crate) mod managed_fields;
mod observed;
pub(crate) mod references;

pub use apply_options::{ApplyOptions, KEPT_ANNOTATION};
pub use compare::contains;
pub use desired::{CONTENT_ANNOTATION, ChildId, DesiredChild, decode};
pub use observed::{HoldAnnotation, ObservedChild, ObservedObject};
