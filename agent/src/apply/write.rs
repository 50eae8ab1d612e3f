//! Writes one child by server-side apply, and never over an object that is someone else's.

use flotilla_daemon::api;
use flotilla_proto::{AppId, Cause, Reason};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use kube::{
    Api, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
};
use serde_json::{Value, json};
use tracing::info;

use super::{children_api, failed};
use crate::{
    agent::Agent,
    app::Write,
    child::Child,
    ownership::{MANAGER, claim_hand_edits, claim_ports, is_ours},
    seen::Sighting,
};

/// No stored object has this version. An apply that names it makes a missing object and refuses an existing
/// one, which saves a read and leaves no gap for someone else's object to appear in.
const ONLY_IF_MISSING: (&str, &str) = ("resourceVersion", "1");

pub(super) async fn write(agent: &Agent, app: &AppId, child: Child, write: &Write) -> Result<(), Cause> {
    let Child { id, digest, object } = child;
    let target = Target { api: children_api(agent, app, id.kind), name: &id.name, object };
    let attempt = async {
        let direct = match &write.over {
            None => Some(ONLY_IF_MISSING),
            Some(seen) if seen.hand_edited => None,
            Some(seen) => Some(("uid", seen.uid.as_deref().unwrap_or_default())),
        };
        if let Some(condition) = direct {
            match target.apply(condition).await {
                // An object with another UID reads as an attempt to change that field.
                Err(error) if matches!(api::code(&error), Some(409 | 422)) => {}
                outcome => return outcome.map(Some),
            }
        }
        target.apply_after_reading(agent, app).await
    };
    let written =
        attempt.await.map_err(|error| failed(&format!("apply {id}"), &error))?.ok_or_else(|| {
            let message = format!(
                "{id} exists and is not this app's, so it is left alone; delete it, or rename the app"
            );
            Cause::new(Reason::Conflict, message)
        })?;

    let sighting = Sighting::of(id.kind, &written);
    agent.metrics.applies.inc();
    // When another controller has only added its own fields, the apply changes nothing.
    if write.is_repair
        && write.over.as_ref().is_none_or(|before| before.fingerprint != sighting.seen.fingerprint)
    {
        agent.metrics.repairs.inc();
        info!(%app, child = %id, "repaired a child");
    }
    agent.ledger(|ledger| ledger.wrote(sighting, digest));
    Ok(())
}

struct Target<'a> {
    api: Api<DynamicObject>,
    name: &'a str,
    object: Value,
}

impl Target<'_> {
    async fn apply(&self, (field, value): (&str, &str)) -> kube::Result<DynamicObject> {
        let mut object = self.object.clone();
        object["metadata"][field] = json!(value);
        api::call(self.api.patch(self.name, &PatchParams::apply(MANAGER).force(), &Patch::Apply(object)))
            .await
    }

    /// `None` if the object is not ours.
    async fn apply_after_reading(&self, agent: &Agent, app: &AppId) -> kube::Result<Option<DynamicObject>> {
        let Some(live) = api::call(self.api.get_opt(self.name)).await? else {
            return self.apply(ONLY_IF_MISSING).await.map(Some);
        };
        if !is_ours(&live.metadata, app, agent.fleet) {
            return Ok(None);
        }
        // This comes first: an apply that met a hand-edited list item would add its own beside it.
        let live = self.take_over(claim_hand_edits(live.managed_fields()), live).await?;
        let uid = live.uid().unwrap_or_default();
        match self.apply(("uid", &uid)).await {
            Err(kube::Error::Api(status)) if names_a_duplicate(&status) => {
                self.take_over(claim_ports(live.managed_fields()), live).await?;
                self.apply(("uid", &uid)).await.map(Some)
            }
            outcome => outcome.map(Some),
        }
    }

    async fn take_over(
        &self,
        entries: Option<Vec<ManagedFieldsEntry>>,
        live: DynamicObject,
    ) -> kube::Result<DynamicObject> {
        let Some(entries) = entries else { return Ok(live) };
        let patch =
            json!({"metadata": {"resourceVersion": live.resource_version(), "managedFields": entries}});
        api::call(self.api.patch(self.name, &PatchParams::default(), &Patch::Merge(patch))).await
    }
}

fn names_a_duplicate(status: &kube::core::Status) -> bool {
    status
        .details
        .iter()
        .flat_map(|details| &details.causes)
        .any(|cause| cause.reason == "FieldValueDuplicate")
}
