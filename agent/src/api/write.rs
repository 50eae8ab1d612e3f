//! Writes one child by server-side apply, and never over an object that is someone else's.
//!
//! Each apply is conditional on a version that was known before the record was last checked, so an agent with an
//! out-of-date record cannot undo what another has written since.

use flotilla_daemon::api;
use flotilla_proto::{AgentReason, AppId, Cause};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Event, apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry};
use kube::{
    Api, Resource, ResourceExt,
    api::{DeleteParams, DynamicObject, ListParams, Patch, PatchParams, PostParams, Preconditions},
    core::Request,
};
use serde_json::{Value, json};
use tracing::{debug, info};

use super::children_api;
use crate::{
    agent::Agent,
    app::Write,
    child::{CONTENT_ANNOTATION, Child, ChildId, Kind},
    member::failed,
    ownership::{self, MANAGER},
    record,
    seen::Sighting,
    terms::{self, KEPT_ANNOTATION, Terms},
};

/// No stored object has this version. An apply that names it makes a missing object and refuses an existing
/// one, which saves a read and leaves no gap for someone else's object to appear in.
const ONLY_IF_MISSING: Over = Over { uid: None, version: Some("1") };

/// The object that an apply is conditional on. Without the UID, the apply would make one that has been deleted.
#[derive(Clone, Copy)]
struct Over<'a> {
    uid: Option<&'a str>,
    version: Option<&'a str>,
}

impl<'a> Over<'a> {
    fn object(live: &'a DynamicObject) -> Self {
        Self { uid: live.metadata.uid.as_deref(), version: live.metadata.resource_version.as_deref() }
    }
}

type Written = kube::Result<(DynamicObject, Terms)>;

/// Why a child was not written.
enum Skipped {
    NotOurs,
    RecordChanged,
}

pub(super) async fn write(agent: &Agent, app: &AppId, child: Child, write: &Write) -> Result<(), Cause> {
    let id = &child.id;
    if !agent.kinds().any(|kind| kind == id.kind) {
        return Err(Cause::new(
            AgentReason::Unsupported,
            "this agent takes no Secrets; start it with --accept-secrets",
        ));
    }
    let target = Target { agent, app, api: children_api(agent, app, id.kind), child: &child };
    let mut outcome = target.write(write).await;
    // A Deployment that has just changed has its status written several times, which spoils a conditional write.
    for _ in 0..3 {
        if outcome.as_ref().is_err_and(|error| api::code(error) == Some(409)) {
            outcome = target.write(write).await;
        }
    }
    if outcome.as_ref().is_err_and(|error| api::code(error) == Some(404)) {
        agent.namespaces.forget(&app.namespace);
    }
    let (written, terms) =
        outcome.map_err(|error| explain(id, &error))?.map_err(|skipped| match skipped {
            Skipped::NotOurs => {
                let fix = if child.adopt {
                    "another app or controller owns it"
                } else {
                    "set spec.adopt to take it over"
                };
                Cause::new(
                    AgentReason::Conflict,
                    format!("{id} exists and is not this app's, so it is left alone; {fix}"),
                )
            }
            Skipped::RecordChanged => {
                Cause::new(AgentReason::Applying, format!("{id} has a later instruction"))
            }
        })?;
    // The API server keeps a cluster IP that an apply leaves out, even the one that means "none".
    if written.data["spec"]["clusterIP"] == "None" && child.object["spec"]["clusterIP"].is_null() {
        let message = format!(
            "cannot apply {id}: spec.clusterIP: a headless Service cannot get one; rename it, or delete it on the member"
        );
        return Err(Cause::new(AgentReason::Refused, message));
    }

    let sighting = Sighting::of(id.kind, &written);
    // When another controller has only added its own fields, the apply changes nothing.
    let changed = write.over.as_ref().is_none_or(|before| !before.has_content_of(&sighting.seen));
    agent.metrics.applies.inc();
    agent.ledger(|ledger| {
        ledger.note_conditions(&sighting, &written);
        ledger.wrote(sighting, child.digest, terms);
    });
    if write.is_repair && changed {
        agent.metrics.repairs.inc();
        let what = write.over.as_ref().map_or("it was deleted, or its labels were", |seen| {
            seen.last_edit.as_deref().unwrap_or("a field was removed")
        });
        info!(%app, child = %id, what, "repaired a child");
        announce(agent, id, &written, &format!("Put {id} back as the hub declares it, because {what}")).await;
    }
    Ok(())
}

fn explain(id: &ChildId, error: &kube::Error) -> Cause {
    match error {
        kube::Error::Api(status) if status.code == 404 && id.kind.may_be_missing() => Cause::new(
            AgentReason::KindMissing,
            format!(
                "the member has no {} kind; install the Gateway API's CRDs there",
                id.kind.resource().kind
            ),
        ),
        // A webhook's refusal may quote the object.
        kube::Error::Api(status) if id.kind == Kind::Secret => {
            let fields: Vec<_> = status
                .details
                .iter()
                .flat_map(|details| &details.causes)
                .map(|cause| cause.field.as_str())
                .collect();
            Cause::new(
                failed("", error).reason,
                format!("cannot apply {id}: {} {} {}", status.code, status.reason, fields.join(", ")),
            )
        }
        _ => failed(&format!("apply {id}"), error),
    }
}

/// An Event on the member, for whoever made the change.
async fn announce(agent: &Agent, id: &ChildId, object: &DynamicObject, message: &str) {
    let now = Timestamp::now();
    let event = json!({
        "metadata": {"name": format!("{}.{:x}", &id.name[..id.name.len().min(63)].trim_end_matches(['.', '-']), now.as_nanosecond())},
        "involvedObject": object.object_ref(&id.kind.resource()),
        "type": "Warning", "reason": "Repaired", "message": flotilla_proto::truncate_message(message), "source": {"component": MANAGER},
        "count": 1, "firstTimestamp": format!("{now:.0}"), "lastTimestamp": format!("{now:.0}"),
    });
    let request = Request::new(Event::url_path(&(), object.namespace().as_deref()))
        .create(&Default::default(), event.to_string().into());
    let publish = async { agent.client.request_text(request.map_err(kube::Error::BuildRequest)?).await };
    if let Err(error) = api::call(publish).await {
        debug!(error = api::cause(&error), "cannot publish an Event");
    }
}

struct Target<'a> {
    agent: &'a Agent,
    app: &'a AppId,
    api: Api<DynamicObject>,
    child: &'a Child,
}

impl Target<'_> {
    async fn write(&self, write: &Write) -> kube::Result<Result<(DynamicObject, Terms), Skipped>> {
        let is_shared = self.agent.ledger(|ledger| ledger.app(self.app).shared.contains(&self.child.id));
        let direct = match &write.over {
            // Even with an autoscaler, a new Deployment needs a count to start from.
            None => Some(self.apply(ONLY_IF_MISSING, Terms::default()).await),
            Some(seen)
                if seen.hand_edited
                    || is_shared
                    || !seen.applied_by_us
                    || (write.terms.autoscaled && seen.owns_replicas) =>
            {
                None
            }
            Some(seen) => {
                let over = Over { uid: seen.uid.as_deref(), version: seen.version.as_deref() };
                Some(self.apply(over, write.terms.clone()).await)
            }
        };
        match direct {
            // An object with another UID reads as an attempt to change that field.
            Some(Err(error)) if matches!(api::code(&error), Some(409 | 422)) => {}
            Some(outcome) => return outcome.map(Ok),
            None => {}
        }

        let live = api::call(self.api.get_opt(&self.child.id.name)).await?;
        let foreign =
            live.as_ref().filter(|live| !ownership::is_ours(&live.metadata, self.app, self.agent.fleet));
        if foreign.is_some_and(|live| !self.child.adopt || !ownership::is_free(&live.metadata)) {
            return Ok(Err(Skipped::NotOurs));
        }
        let is_adopting = foreign.is_some();
        let seen_version = write.over.as_ref().and_then(|seen| seen.version.clone());
        if live.as_ref().and_then(ResourceExt::resource_version) != seen_version
            && !record::is_current_now(self.agent, self.app).await?
        {
            return Ok(Err(Skipped::RecordChanged));
        }
        let Some(mut live) = live else {
            return self.apply(ONLY_IF_MISSING, Terms::default()).await.map(Ok);
        };
        if needs_replacing(self.child, &live) {
            return self.replace(&live).await.map(Ok);
        }
        if is_adopting {
            live = self.mark_as_adopted(&live).await?;
        }
        let kept = if write.over.is_some() {
            write.terms.kept.clone()
        } else {
            live.annotations().get(KEPT_ANNOTATION).cloned()
        };
        self.apply_over(live, Terms { kept, ..write.terms.clone() }).await.map(Ok)
    }

    /// Deletes the object and makes it again, unless the API server would refuse the new one.
    async fn replace(&self, live: &DynamicObject) -> Written {
        let (name, rehearsal) = (&self.child.id.name, PostParams { dry_run: true, ..PostParams::default() });
        let object = serde_json::from_value(self.child.object.clone()).map_err(kube::Error::SerdeError)?;
        // The name is found to be taken only after validation and admission have passed.
        match api::call(self.api.create(&rehearsal, &object)).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            outcome => drop(outcome?),
        }
        let same = Preconditions { uid: live.uid(), resource_version: live.resource_version() };
        api::found(api::call(self.api.delete(name, &DeleteParams::default().preconditions(same))).await)?;
        info!(app = %self.app, child = %self.child.id, "replacing a child that cannot be updated");
        self.apply(ONLY_IF_MISSING, Terms::default()).await
    }

    /// Stores what the object is to keep before anything else changes, so that a crash loses none of it.
    async fn mark_as_adopted(&self, live: &DynamicObject) -> kube::Result<DynamicObject> {
        let services = match self.child.id.kind {
            Kind::Deployment => {
                api::call(children_api(self.agent, self.app, Kind::Service).list(&ListParams::default()))
                    .await?
                    .items
            }
            _ => Vec::new(),
        };
        let kept = terms::to_keep(
            self.child.id.kind,
            &live.data["spec"],
            &services.into_iter().map(|service| service.data).collect::<Vec<_>>(),
        );
        let (object, name) = (&self.child.object, &self.child.id.name);
        let metadata = json!({"name": name, "resourceVersion": live.resource_version(), "annotations": {KEPT_ANNOTATION: kept}});
        info!(app = %self.app, child = %self.child.id, "adopting an object");
        self.patch(json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata}))
            .await
    }

    /// Settles who owns which field, and then applies. An apply alone would add its list items beside others'.
    async fn apply_over(&self, mut live: DynamicObject, terms: Terms) -> Written {
        let is_half_adopted = live.annotations().contains_key(KEPT_ANNOTATION)
            && !live.annotations().contains_key(CONTENT_ANNOTATION);
        if is_half_adopted {
            live = self
                .set_owners(ownership::claim_content(live.managed_fields(), &self.child.object), live)
                .await?;
        }
        live = self.set_owners(ownership::claim_hand_edits(live.managed_fields()), live).await?;
        live = self.set_owners(ownership::claim_shared(live.managed_fields()), live).await?;
        if terms.autoscaled {
            live = self.set_owners(ownership::give_up_replicas(live.managed_fields()), live).await?;
        }
        match self.apply(Over::object(&live), terms.clone()).await {
            Err(kube::Error::Api(status)) if names_a_duplicate(&status) => {
                live = self.set_owners(ownership::claim_ports(live.managed_fields()), live).await?;
                self.apply(Over::object(&live), terms).await
            }
            outcome => outcome,
        }
    }

    async fn apply(&self, over: Over<'_>, terms: Terms) -> Written {
        let mut object = self.child.object.clone();
        object["metadata"]["resourceVersion"] = json!(over.version);
        if let Some(uid) = over.uid {
            object["metadata"]["uid"] = json!(uid);
        }
        terms.adjust(&mut object);
        Ok((self.patch(object).await?, terms))
    }

    async fn patch(&self, object: Value) -> kube::Result<DynamicObject> {
        api::call(self.api.patch(
            &self.child.id.name,
            &PatchParams::apply(MANAGER).force(),
            &Patch::Apply(object),
        ))
        .await
    }

    async fn set_owners(
        &self,
        entries: Option<Vec<ManagedFieldsEntry>>,
        live: DynamicObject,
    ) -> kube::Result<DynamicObject> {
        let Some(entries) = entries else { return Ok(live) };
        let patch =
            json!({"metadata": {"resourceVersion": live.resource_version(), "managedFields": entries}});
        api::call(self.api.patch(&self.child.id.name, &PatchParams::default(), &Patch::Merge(patch))).await
    }
}

/// A Secret's type can never change, and nor can a Secret or ConfigMap that someone has marked immutable.
fn needs_replacing(child: &Child, live: &DynamicObject) -> bool {
    let type_of = |secret: &Value| secret["type"].as_str().unwrap_or("Opaque").to_owned();
    matches!(child.id.kind, Kind::ConfigMap | Kind::Secret)
        && (type_of(&live.data) != type_of(&child.object)
            || (live.data["immutable"] == true && child.object["immutable"] != true))
}

fn names_a_duplicate(status: &kube::core::Status) -> bool {
    status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .any(|cause| cause.reason == "FieldValueDuplicate")
}
