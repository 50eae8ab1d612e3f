//! Writes one child by server-side apply, in the way that `adoption.rs` has chosen.
//!
//! Each apply is conditional on a resource version that was known before the record was last verified. So an agent
//! with an out-of-date record cannot undo what another agent has written since.

use flotilla_daemon::api;
use flotilla_proto::AppId;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    ResourceExt,
    api::{DynamicObject, Preconditions},
    core::Status,
};
use serde_json::{Value, json};
use tracing::info;

use super::{
    adoption::{self, FirstRequest, WriteAction},
    context::{AgentContext, ObjectApi},
    record_store::{self, RecordStatus},
    write_error::WriteError,
};
use crate::{
    children::{
        ApplyOptions, DesiredChild, KEPT_ANNOTATION, ObservedChild, RELEASED_ANNOTATION, managed_fields,
    },
    kinds::{KeptFields, KeptTemplate},
    state::PendingWrite,
};

/// A Deployment that has just changed has its status written several times, and each can fail a conditional write.
const MAX_ATTEMPTS: usize = 4;
/// No stored object has this resource version. An apply that names it creates a missing object and is refused for an
/// existing one. That saves a read, and leaves no gap in which someone else's object could appear.
const VERSION_OF_NO_OBJECT: &str = "1";

pub struct WrittenChild {
    /// The object as the API server returned it.
    pub object: DynamicObject,
    /// The write has undone someone's change or deletion.
    pub was_repaired: bool,
}

/// Writes a child, and stores the API server's response in the agent's state.
pub async fn write_child(
    context: &impl AgentContext,
    object_api: &impl ObjectApi,
    app_id: &AppId,
    child: &DesiredChild,
    write: &PendingWrite,
) -> Result<WrittenChild, WriteError> {
    let kind = child.id.kind;
    if !context.supports(kind) {
        return Err(WriteError::UnsupportedKind);
    }
    let writer = ChildWriter { context, object_api, app_id, child, write };
    let mut attempts = 0;
    let ApplyResponse { mut object, options } = loop {
        attempts += 1;
        match writer.attempt().await {
            Err(error) if error.status_code() == Some(409) && attempts < MAX_ATTEMPTS => {}
            outcome => break outcome?,
        }
    };
    (kind.row().check_applied)(&object.data, &child.object).map_err(WriteError::NotAsDesired)?;
    if object.annotations().contains_key(RELEASED_ANNOTATION) {
        object = object_api.remove_annotation(RELEASED_ANNOTATION).await?;
    }
    // Drift is measured by comparing this with what the watch delivers.
    let object = object_api.in_watched_version(object).await?;

    let returned = ObservedChild::new(kind, &object);
    // If another controller has only added its fields, the apply changes nothing and is no repair.
    let has_changed =
        write.observed.as_ref().is_none_or(|previous| !previous.has_same_content(&returned.observed));
    context.with_state(|state| {
        state.note_problem(&returned, &object);
        state.observe_applied(returned, child.digest, options);
    });
    Ok(WrittenChild { object, was_repaired: write.is_repair && has_changed })
}

/// The object that an apply returned, and the options that it was made with.
struct ApplyResponse {
    object: DynamicObject,
    options: ApplyOptions,
}

struct ChildWriter<'a, Context, Api> {
    context: &'a Context,
    object_api: &'a Api,
    app_id: &'a AppId,
    child: &'a DesiredChild,
    write: &'a PendingWrite,
}

impl<Context: AgentContext, Api: ObjectApi> ChildWriter<'_, Context, Api> {
    /// Tries a single conditional apply, which is enough in the usual case. Otherwise, reads the object first.
    async fn attempt(&self) -> Result<ApplyResponse, WriteError> {
        let is_co_owned = self.context.with_app(self.app_id, |app| app.co_owned.contains(&self.child.id));
        let outcome = match adoption::first_request(self.write, is_co_owned) {
            FirstRequest::Create => Some(self.create().await),
            FirstRequest::Update(observed) => {
                let preconditions = Preconditions {
                    uid: observed.uid.clone(),
                    resource_version: observed.resource_version.clone(),
                };
                Some(self.apply(preconditions, self.write.options.clone()).await)
            }
            FirstRequest::Read => None,
        };
        // The API server answers 422 if the object has another UID, because it sees an attempt to change that field.
        let is_precondition_failure =
            |error: &kube::Error| matches!(api::status_code(error), Some(409 | 422));
        match outcome {
            Some(Ok(response)) => Ok(response),
            Some(Err(error)) if !is_precondition_failure(&error) => Err(error.into()),
            _ => self.read_and_write().await,
        }
    }

    async fn read_and_write(&self) -> Result<ApplyResponse, WriteError> {
        let Some(mut live) = self.object_api.get().await? else {
            self.verify_record_if_changed(None).await?;
            return Ok(self.create().await?);
        };
        let action = adoption::choose_action(self.child, &live, self.app_id, self.context.fleet());
        if action != WriteAction::Conflict {
            self.verify_record_if_changed(live.resource_version()).await?;
        }
        match action {
            WriteAction::Conflict => {
                let mark = adoption::released_by(&live.metadata).cloned();
                return Err(mark.map_or(WriteError::Conflict, WriteError::KeptByAnother));
            }
            WriteAction::Recreate => return Ok(self.recreate(&live).await?),
            WriteAction::Adopt => live = self.mark_as_adopted(&live).await?,
            WriteAction::Update => {}
        }
        let mut options = self.write.options.clone();
        // The watch does not deliver an object that is still being adopted, because it lacks the app's labels.
        if self.write.observed.is_none() {
            options.kept = live.annotations().get(KEPT_ANNOTATION).cloned();
        }
        self.claim_and_apply(&mut live, options)
            .await
            .map_err(|error| WriteError::from_update(error, &live, self.child))
    }

    /// Reads the record again if the live object is not the observed one, which another agent may have replaced.
    async fn verify_record_if_changed(&self, live_version: Option<String>) -> Result<(), WriteError> {
        let observed_version =
            self.write.observed.as_ref().and_then(|observed| observed.resource_version.clone());
        if live_version != observed_version
            && record_store::read_record_status(self.context, self.app_id).await? == RecordStatus::Superseded
        {
            return Err(WriteError::RecordChanged);
        }
        Ok(())
    }

    /// Creates the object. It uses no options: even with an autoscaler, a new Deployment needs a count to start from.
    async fn create(&self) -> kube::Result<ApplyResponse> {
        let missing = Preconditions { uid: None, resource_version: Some(VERSION_OF_NO_OBJECT.into()) };
        self.apply(missing, ApplyOptions::default()).await
    }

    /// Deletes the object and creates it again, unless the API server would refuse the new one.
    async fn recreate(&self, live: &DynamicObject) -> kube::Result<ApplyResponse> {
        match self.object_api.dry_run_create(&self.child.object).await {
            // The API server finds that the name is taken only after validation and admission have passed.
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            outcome => outcome?,
        }
        api::ignore_not_found(self.object_api.delete(unchanged(live)).await)?;
        info!(app = %self.app_id, child = %self.child.id, "replacing a child that cannot be updated");
        self.create().await
    }

    /// Stores the fields that the object is to keep before anything else changes, so that a crash loses none of them.
    async fn mark_as_adopted(&self, live: &DynamicObject) -> kube::Result<DynamicObject> {
        let row = self.child.id.kind.row();
        let services =
            if row.adoption.needs_services { self.object_api.list_services().await? } else { Vec::new() };
        let kept_fields = (row.adoption.fields_to_keep)(&live.data["spec"], &services);
        let metadata = json!({
            "name": self.child.id.name,
            "resourceVersion": live.resource_version(),
            "annotations": {KEPT_ANNOTATION: kept_fields.to_annotation()},
        });
        info!(app = %self.app_id, child = %self.child.id, "adopting an object");
        self.object_api
            .apply(json!({"apiVersion": self.child.object["apiVersion"], "kind": row.name, "metadata": metadata}))
            .await
    }

    /// Settles who owns which field, and then applies. An apply alone would leave other managers' fields in place,
    /// and add its list items beside theirs.
    async fn claim_and_apply(
        &self,
        live: &mut DynamicObject,
        mut options: ApplyOptions,
    ) -> kube::Result<ApplyResponse> {
        let (rules, is_adoption) =
            (&self.child.id.kind.row().adoption, adoption::is_adoption_unfinished(live));
        if is_adoption && rules.replaces_content {
            let claim = |entries: &[_]| managed_fields::claim_for_adoption(entries, &self.child.object);
            self.change_ownership(live, &claim).await?;
        }
        self.change_ownership(live, &managed_fields::claim_hand_edits).await?;
        self.change_ownership(live, &managed_fields::claim_co_owned).await?;
        if options.autoscaled {
            self.change_ownership(live, &managed_fields::disown_replicas).await?;
        }
        if is_adoption && rules.may_keep_template {
            options = self.options_that_keep_pods(live, &options).await?.unwrap_or(options);
        }
        match self.apply(unchanged(live), options.clone()).await {
            Err(kube::Error::Api(status)) if reports_duplicate_value(&status) => {
                self.change_ownership(live, &managed_fields::claim_ports).await?;
                self.apply(unchanged(live), options).await
            }
            outcome => outcome,
        }
    }

    /// Returns options that keep the pod template's labels, if an apply with them would leave the template as it is.
    /// Only the API server can tell, because it adds defaults, so it is asked in a dry run.
    async fn options_that_keep_pods(
        &self,
        live: &DynamicObject,
        options: &ApplyOptions,
    ) -> kube::Result<Option<ApplyOptions>> {
        let kept = options.kept.as_deref().and_then(KeptFields::from_annotation);
        let Some((kept, template)) = kept.zip(KeptTemplate::new(&live.data, &self.child.object)) else {
            return Ok(None);
        };
        let kept = Some(KeptFields { template: Some(template), ..kept }.to_annotation());
        let options = ApplyOptions { kept, ..options.clone() };
        match self.object_api.dry_run_apply(self.object_to_apply(unchanged(live), &options)).await {
            Ok(result) => {
                Ok((result.data["spec"]["template"] == live.data["spec"]["template"]).then_some(options))
            }
            // The real apply gives the reason, if it is refused too.
            Err(error) if matches!(api::status_code(&error), Some(400 | 403 | 422)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Rewrites the object's `managedFields`, unless `change` returns `None`.
    async fn change_ownership(
        &self,
        live: &mut DynamicObject,
        change: &OwnershipChange<'_>,
    ) -> kube::Result<()> {
        if let Some(entries) = change(live.managed_fields()) {
            *live = self.object_api.set_managed_fields(live.resource_version(), entries).await?;
        }
        Ok(())
    }

    async fn apply(
        &self,
        preconditions: Preconditions,
        options: ApplyOptions,
    ) -> kube::Result<ApplyResponse> {
        let object = self.object_api.apply(self.object_to_apply(preconditions, &options)).await?;
        Ok(ApplyResponse { object, options })
    }

    fn object_to_apply(&self, preconditions: Preconditions, options: &ApplyOptions) -> Value {
        let mut object = self.child.object.clone();
        object["metadata"]["resourceVersion"] = json!(preconditions.resource_version);
        // Without the UID, the apply would create an object that has been deleted in the meantime.
        if let Some(uid) = preconditions.uid {
            object["metadata"]["uid"] = json!(uid);
        }
        options.customize(self.child.id.kind, &mut object);
        object
    }
}

type OwnershipChange<'a> = dyn Fn(&[ManagedFieldsEntry]) -> Option<Vec<ManagedFieldsEntry>> + Sync + 'a;

/// Returns the preconditions under which a request acts only on this version of this object.
fn unchanged(live: &DynamicObject) -> Preconditions {
    Preconditions { uid: live.uid(), resource_version: live.resource_version() }
}

fn reports_duplicate_value(status: &Status) -> bool {
    status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .any(|cause| cause.reason == "FieldValueDuplicate")
}
