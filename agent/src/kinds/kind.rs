//! `ChildKind`, the handle by which the rest of the agent refers to a kind and its row.

use std::{cmp::Ordering, fmt, sync::Mutex};

use flotilla_daemon::lock;
use flotilla_proto::{GroupKind, annotation};
use kube::{
    api::{ApiResource, DynamicObject},
    core::ObjectMeta,
};
use serde_json::Value;

use super::{
    condition::ChildProblem,
    readiness,
    row::{BaseApi, DEFAULT, HealthSource, KindRow},
    table::TABLE,
    workload::{PhaseWithCause, WorkloadStatus},
};

/// A copy of the default row for each kind outside the table that this process has met. They are never freed.
static OTHER_ROWS: Mutex<Vec<&'static KindRow>> = Mutex::new(Vec::new());
/// The allowed kinds are met at startup, so only kinds that the agent would not write can be past this limit.
const MAX_OTHER_ROWS: usize = 4096;

/// A group and a kind, in any version. Kinds sort in the order in which they are applied.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ChildKind {
    /// An index into the table, which [`OTHER_ROWS`] continues.
    row_index: u16,
}

impl ChildKind {
    // A new kind needs a constant only if code or tests name it.
    pub const CONFIG_MAP: Self = Self::named("ConfigMap");
    pub const SECRET: Self = Self::named("Secret");
    pub const SERVICE: Self = Self::named("Service");
    pub const DEPLOYMENT: Self = Self::named("Deployment");
    pub const INGRESS: Self = Self::named("Ingress");
    pub const HTTP_ROUTE: Self = Self::named("HTTPRoute");
    pub const CRON_JOB: Self = Self::named("CronJob");
    pub const CLAIM: Self = Self::named("PersistentVolumeClaim");
    pub const AUTOSCALER: Self = Self::named("HorizontalPodAutoscaler");
    pub(crate) const DISRUPTION_BUDGET: Self = Self::named("PodDisruptionBudget");

    /// Finds a row by name. Use it only in constants, where a name that is not in the table fails the build.
    pub(crate) const fn named(name: &str) -> Self {
        let mut row_index = 0;
        while !TABLE[row_index as usize].name.eq_ignore_ascii_case(name) {
            row_index += 1;
        }
        Self { row_index }
    }

    /// Returns the kinds that every agent watches, in the order of applying. The rest are found by discovery.
    pub fn base() -> impl DoubleEndedIterator<Item = Self> {
        (0..TABLE.len() as u16).map(|row_index| Self { row_index }).filter(|kind| kind.is_base())
    }

    /// Returns `None` only if the process has met too many kinds.
    pub fn new(kind: &GroupKind) -> Option<Self> {
        let is_match = |row: &KindRow| row.name == kind.kind && row.group == kind.group;
        if let Some(index) = TABLE.iter().position(is_match) {
            return Some(Self { row_index: index as u16 });
        }
        let mut rows = lock(&OTHER_ROWS);
        let index = rows.iter().position(|row| is_match(row)).unwrap_or(rows.len());
        if index == MAX_OTHER_ROWS {
            return None;
        }
        if index == rows.len() {
            let GroupKind { kind, group } = kind.clone();
            rows.push(Box::leak(Box::new(KindRow { name: kind.leak(), group: group.leak(), ..DEFAULT })));
        }
        Some(Self { row_index: (TABLE.len() + index) as u16 })
    }

    /// Returns the kind of an object, or `None` if it has no valid `apiVersion` and `kind`.
    pub fn of(object: &Value) -> Option<Self> {
        Self::new(&GroupKind::of(object)?)
    }

    pub(crate) fn row(self) -> &'static KindRow {
        let index = usize::from(self.row_index);
        TABLE.get(index).unwrap_or_else(|| lock(&OTHER_ROWS)[index - TABLE.len()])
    }

    pub fn name(self) -> &'static str {
        self.row().name
    }

    pub fn group_kind(self) -> GroupKind {
        GroupKind { kind: self.name().into(), group: self.row().group.into() }
    }

    pub fn is_base(self) -> bool {
        TABLE.get(usize::from(self.row_index)).is_some_and(|row| row.base.is_some())
    }

    /// Returns the API at which a base kind is watched.
    pub fn base_resource(self) -> Option<ApiResource> {
        self.row().base.as_ref().map(|BaseApi { version, plural }| self.resource(version, plural))
    }

    pub(crate) fn resource(self, version: &str, plural: &str) -> ApiResource {
        let &KindRow { group, name, .. } = self.row();
        ApiResource {
            group: group.into(),
            version: version.into(),
            api_version: self.api_version(version),
            kind: name.into(),
            plural: plural.into(),
        }
    }

    pub(crate) fn api_version(self, version: &str) -> String {
        match self.row().group {
            "" => version.into(),
            group => format!("{group}/{version}"),
        }
    }

    /// Returns the capability by which an agent tells the hub that it writes a base kind.
    pub fn base_capability(self) -> Option<String> {
        Some(flotilla_proto::capability::for_kind(&self.base_resource()?.api_version, self.name()))
    }

    /// Returns whether this is a base kind that comes from a CRD, which a member may not have.
    pub(crate) fn may_be_missing(self) -> bool {
        self.row().installed_by.is_some()
    }

    pub(crate) fn is_workload(self) -> bool {
        matches!(self.row().health, HealthSource::Workload(_))
    }

    /// Returns whether an object is released where others are deleted.
    pub(crate) fn is_kept(self, metadata: &ObjectMeta) -> bool {
        match metadata.annotations.as_ref().and_then(|annotations| annotations.get(annotation::KEEP)) {
            _ if self.row().holds_secrets => false,
            Some(value) if value == "true" => true,
            Some(value) if value == "false" => false,
            _ => self.row().holds_data,
        }
    }

    /// Reads the state of an object's pods, if this kind runs any.
    pub(crate) fn workload_status(self, object: &DynamicObject) -> Option<WorkloadStatus> {
        match self.row().health {
            HealthSource::Workload(read) => Some(read(object)),
            _ => None,
        }
    }

    /// Reads what another controller finds wrong with an object, if anything.
    pub(crate) fn problem(self, object: &DynamicObject) -> Option<ChildProblem> {
        match self.row().health {
            HealthSource::Conditions(read) => read(object),
            _ => None,
        }
    }

    /// Reads why an object is not ready, apart from the state of its pods.
    pub(crate) fn unreadiness(self, object: &DynamicObject) -> Option<PhaseWithCause> {
        let annotations = object.metadata.annotations.as_ref();
        match (annotations.and_then(|found| found.get(annotation::READY_WHEN)), &self.row().health) {
            (Some(condition_type), _) => readiness::by_condition(object, condition_type),
            (None, HealthSource::Status(read)) => read(object),
            (None, _) => None,
        }
    }
}

impl Ord for ChildKind {
    fn cmp(&self, other: &Self) -> Ordering {
        if self == other || usize::from(self.row_index.min(other.row_index)) < TABLE.len() {
            return self.row_index.cmp(&other.row_index);
        }
        // The order in which the process has met the other kinds is a matter of chance.
        let [this, other] = [self, other].map(|kind| (kind.name(), kind.row().group));
        this.cmp(&other)
    }
}

impl PartialOrd for ChildKind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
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
    use flotilla_proto::capability::{BASE_KINDS, for_kind};
    use kube::api::GroupVersionKind;
    use serde_json::json;

    use super::*;

    fn kind_of(api_version: &str, kind: &str) -> ChildKind {
        ChildKind::of(&json!({"apiVersion": api_version, "kind": kind})).unwrap()
    }

    #[test]
    fn the_base_kinds_are_those_of_the_protocol_and_have_the_usual_api_paths() {
        let capabilities: Vec<_> = ChildKind::base().filter_map(ChildKind::base_capability).collect();
        assert_eq!(capabilities, BASE_KINDS.map(|(api_version, kind)| for_kind(api_version, kind)));
        for resource in ChildKind::base().filter_map(ChildKind::base_resource) {
            let gvk = GroupVersionKind::gvk(&resource.group, &resource.version, &resource.kind);
            assert_eq!(resource, ApiResource::from_gvk(&gvk));
        }
    }

    #[test]
    fn a_kind_is_the_same_in_every_version_and_differs_by_group() {
        assert_eq!(kind_of("batch/v1beta1", "CronJob"), ChildKind::CRON_JOB);
        assert_eq!(kind_of("example.com/v1", "Widget"), kind_of("example.com/v2", "Widget"));
        assert_ne!(kind_of("serving.knative.dev/v1", "Service"), ChildKind::SERVICE);
    }

    #[test]
    fn other_kinds_come_after_the_table_in_the_order_of_their_names() {
        let (late, early) = (kind_of("example.com/v1", "Zebra"), kind_of("example.com/v1", "Ant"));
        assert!([ChildKind::CLAIM, ChildKind::DEPLOYMENT, ChildKind::CRON_JOB, early, late].is_sorted());
    }
}
