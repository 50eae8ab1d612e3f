//! `ChildKind`, the handle by which the rest of the agent refers to a row of the table.

use std::fmt;

use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use super::{
    condition::ChildProblem,
    row::{HealthSource, KindRow},
    table::TABLE,
    workload::WorkloadStatus,
};

/// A kind that the agent can write. Kinds sort in the order in which they are applied.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChildKind {
    row_index: u8,
}

impl ChildKind {
    // A new kind needs a constant only if tests name it.
    pub const CONFIG_MAP: Self = Self::named("ConfigMap");
    pub const SECRET: Self = Self::named("Secret");
    pub const SERVICE: Self = Self::named("Service");
    pub const DEPLOYMENT: Self = Self::named("Deployment");

    /// Finds a row by name. Use it only in constants, where a name that is not in the table fails the build.
    pub(crate) const fn named(name: &str) -> Self {
        let mut row_index = 0;
        while !TABLE[row_index as usize].name.eq_ignore_ascii_case(name) {
            row_index += 1;
        }
        Self { row_index }
    }

    /// Returns every kind, in the order of applying.
    pub fn all() -> impl DoubleEndedIterator<Item = Self> + ExactSizeIterator {
        (0..TABLE.len() as u8).map(|row_index| Self { row_index })
    }

    /// Returns the kind of an object, or `None` if the table has no row for it.
    pub fn of(object: &Value) -> Option<Self> {
        Self::all()
            .find(|kind| object["apiVersion"] == kind.row().api_version && object["kind"] == kind.name())
    }

    pub(crate) fn row(self) -> &'static KindRow {
        &TABLE[usize::from(self.row_index)]
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub fn resource(self) -> ApiResource {
        let &KindRow { api_version, name, plural, .. } = self.row();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: api_version.into(),
            kind: name.into(),
            plural: plural.into(),
        }
    }

    /// Returns the capability by which an agent tells the hub that it writes this kind.
    pub fn capability(self) -> String {
        flotilla_proto::capability::for_kind(self.row().api_version, self.name())
    }

    /// Returns whether the kind comes from a CRD, which a member may not have.
    pub(crate) fn may_be_missing(self) -> bool {
        self.row().installed_by.is_some()
    }

    pub(crate) fn is_workload(self) -> bool {
        matches!(self.row().health, HealthSource::Workload(_))
    }

    /// Reads the state of an object's pods, if this kind runs any.
    pub(crate) fn workload_status(self, object: &DynamicObject) -> Option<WorkloadStatus> {
        match self.row().health {
            HealthSource::Workload(read) => Some(read(object)),
            HealthSource::Existence | HealthSource::Conditions(_) => None,
        }
    }

    /// Reads what another controller finds wrong with an object, if anything.
    pub(crate) fn problem(self, object: &DynamicObject) -> Option<ChildProblem> {
        match self.row().health {
            HealthSource::Conditions(read) => read(object),
            HealthSource::Existence | HealthSource::Workload(_) => None,
        }
    }
}

impl fmt::Display for ChildKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl fmt::Debug for ChildKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[cfg(test)]
mod tests {
    use kube::api::GroupVersionKind;
    use serde_json::json;

    use super::*;

    #[test]
    fn each_row_has_the_usual_api_path_and_is_found_from_its_objects() {
        for kind in ChildKind::all() {
            let resource = kind.resource();
            let gvk = GroupVersionKind::gvk(&resource.group, &resource.version, &resource.kind);
            assert_eq!(resource, ApiResource::from_gvk(&gvk));
            let object = json!({"apiVersion": resource.api_version, "kind": resource.kind});
            assert_eq!(ChildKind::of(&object), Some(kind));
        }
    }
}
