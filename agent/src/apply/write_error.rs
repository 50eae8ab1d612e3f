//! Why a child was not written, and how that is put to the hub.

use flotilla_daemon::api;
use flotilla_proto::{AgentReason, Cause};
use kube::{api::DynamicObject, core::Status};

use super::errors::{api_failure, reason_for};
use crate::children::{DesiredChild, RELEASED_ANNOTATION, secrets_not_accepted};

pub enum WriteError {
    Api(kube::Error),
    /// The agent was started without `--accept-secrets`.
    UnsupportedKind,
    /// An object of this name is not this app's.
    Conflict,
    /// Another app has kept the object of this name. The text is that app's mark.
    KeptByAnother(String),
    /// These fields differ from the live object's, and cannot change.
    Immutable(Vec<String>),
    RecordChanged,
    /// The API server accepted the apply, but the object is not as desired, for this reason.
    NotAsDesired(&'static str),
}

impl From<kube::Error> for WriteError {
    fn from(error: kube::Error) -> Self {
        Self::Api(error)
    }
}

impl WriteError {
    /// Names the fields that cannot change, if those are why the API server has refused an update of `live`.
    pub(super) fn from_update(error: kube::Error, live: &DynamicObject, child: &DesiredChild) -> Self {
        let status = match &error {
            kube::Error::Api(status) if status.code == 422 => status,
            _ => return error.into(),
        };
        let mut fields = (child.id.kind.row().immutable_changes)(&live.data, &child.object);
        if fields.is_empty() {
            // Validation has no reason code for this. Built-in kinds and CRD rules alike use the word.
            let causes = status.details.iter().flat_map(|details| &details.causes);
            let immutable =
                causes.filter(|cause| !cause.field.is_empty() && cause.message.contains("is immutable"));
            fields.extend(immutable.map(|cause| cause.field.clone()));
        }
        if fields.is_empty() { error.into() } else { Self::Immutable(fields) }
    }

    pub fn status_code(&self) -> Option<u16> {
        match self {
            Self::Api(error) => api::status_code(error),
            _ => None,
        }
    }

    /// Describes the error for the hub.
    pub fn to_cause(&self, child: &DesiredChild) -> Cause {
        let (child_id, row) = (&child.id, child.id.kind.row());
        let is_base_version = row.base.as_ref().is_some_and(|base| base.version == child.version());
        match self {
            Self::UnsupportedKind => secrets_not_accepted(),
            Self::Conflict => {
                let advice = if child.may_adopt {
                    "another app or controller owns it"
                } else {
                    "set spec.adopt to take it over"
                };
                let message =
                    format!("{child_id} exists and is not this app's, so it is left alone; {advice}");
                Cause::new(AgentReason::Conflict, message)
            }
            Self::KeptByAnother(mark) => {
                let message = format!(
                    "{child_id} was kept by the app {}, so it is left alone; to take it over, remove its annotation \
                     {RELEASED_ANNOTATION} on the member, and set spec.adopt",
                    mark.rsplit('/').next().unwrap_or_default()
                );
                Cause::new(AgentReason::Conflict, message)
            }
            Self::Immutable(fields) => {
                let message = format!(
                    "{child_id} is left as it is, because {} cannot be changed in this way; undo the change, or give \
                     the object a new name",
                    fields.join(" and ")
                );
                Cause::new(AgentReason::ImmutableField, message)
            }
            Self::RecordChanged => {
                Cause::new(AgentReason::Applying, format!("{child_id} has a later instruction"))
            }
            Self::NotAsDesired(why) => {
                Cause::new(AgentReason::Refused, format!("cannot apply {child_id}: {why}"))
            }
            Self::Api(kube::Error::Api(status))
                if status.code == 404
                    && let Some(crds) = row.installed_by =>
            {
                Cause::new(
                    AgentReason::KindMissing,
                    format!("the member has no {} kind; install {crds} there", row.name),
                )
            }
            Self::Api(kube::Error::Api(status))
                if status.code == 404 && !is_base_version && is_about_kind(status) =>
            {
                let api_version = child_id.kind.api_version(child.version());
                let message = format!(
                    "cannot apply {child_id}: the member does not serve {} in {api_version}; use a version that it does",
                    row.name
                );
                Cause::new(AgentReason::KindMissing, message)
            }
            // A webhook's message may quote the object, so only the names of the fields are passed on.
            Self::Api(kube::Error::Api(status)) if row.holds_secrets => {
                let causes = status.details.iter().flat_map(|details| &details.causes);
                let fields = causes.map(|cause| cause.field.as_str()).collect::<Vec<_>>().join(", ");
                Cause::new(
                    reason_for(status),
                    format!("cannot apply {child_id}: {} {} {fields}", status.code, status.reason),
                )
            }
            Self::Api(error) => api_failure(&format!("apply {child_id}"), error),
        }
    }
}

/// Returns whether a 404 is about the kind or its version, and not about the namespace.
fn is_about_kind(status: &Status) -> bool {
    status.details.as_ref().is_none_or(|details| details.kind != "namespaces")
}
