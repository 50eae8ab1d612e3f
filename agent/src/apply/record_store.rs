//! Reads and writes records, and keeps the copy in memory in sync with what is stored.
//!
//! Records also fence off a second agent on the member. Every write of a record is conditional, and a child is written
//! or deleted only after the record in memory has been verified to be the stored one.

use flotilla_daemon::api;
use flotilla_proto::{AppId, ChildSet, FleetId};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use tracing::warn;

use super::{
    context::AgentContext,
    errors::{Interruption, api_failure},
};
use crate::record::{AppRecord, RETAINED_KEY, RetainedSecrets, secret_name};

/// All that a record's Secret holds.
struct StoredRecord {
    app_id: AppId,
    record: AppRecord,
    retained_secrets: Option<ChildSet>,
}

impl StoredRecord {
    /// Returns `None` for a Secret that cannot be parsed. The slot then counts as empty: the children stay, and the
    /// hub sends the app again.
    fn parse(mut secret: Secret, fleet: FleetId) -> Option<Self> {
        let name = secret.name_any();
        let retained_json = secret.data.as_mut().and_then(|data| data.remove(RETAINED_KEY));
        let (app_id, record) = AppRecord::from_secret(secret, fleet)
            .inspect_err(|error| warn!(name, %error, "cannot read a record"))
            .ok()?;
        let retained_secrets = retained_json.map(|json| ChildSet::from_json(json.0.into()));
        Some(Self { app_id, record, retained_secrets })
    }
}

#[derive(PartialEq, Eq)]
pub(super) enum RecordStatus {
    /// The record in memory may be acted on.
    Current,
    /// The stored record has another slot, and has now replaced the one in memory.
    Superseded,
}

/// Loads a listed record into memory, when the agent starts or takes over from another agent.
pub fn load_record(context: &impl AgentContext, secret: Secret) {
    let version = secret.resource_version();
    if let Some(stored) = StoredRecord::parse(secret, context.fleet())
        && context.with_app(&stored.app_id, |app| app.is_record_older_than(version.as_deref()))
    {
        cache_record(context, &stored.app_id.clone(), Some(stored), version);
    }
}

/// Finds out what is stored, after a write whose outcome is unknown.
pub(crate) async fn reload_record(context: &impl AgentContext, app_id: &AppId) -> kube::Result<()> {
    let secret = context.read_record(&secret_name(app_id, context.fleet())).await?;
    let version = secret.as_ref().and_then(ResourceExt::resource_version);
    let stored = secret.and_then(|secret| StoredRecord::parse(secret, context.fleet()));
    cache_reread_record(context, app_id, stored, version);
    Ok(())
}

/// Checks that the record in memory is the stored one, before acting on children that the watches have delivered.
///
/// The record is read only if a watch event has arrived since it was last read or written.
pub(super) async fn verify_record(context: &impl AgentContext, app_id: &AppId) -> Result<(), Interruption> {
    let is_verified = context.with_app(app_id, |app| {
        // The flag is set before the read, so that an event that arrives during the read clears it again.
        let was_verified = std::mem::replace(&mut app.is_record_verified, true);
        was_verified && app.unconfirmed_write.is_none()
    });
    if is_verified {
        return Ok(());
    }
    match read_record_status(context, app_id).await {
        Ok(RecordStatus::Current) => Ok(()),
        Ok(RecordStatus::Superseded) => Err(Interruption::RecordChanged),
        Err(error) => Err(api_failure("read the record", &error).into()),
    }
}

/// Reads the stored record and compares it with the one in memory. Use this in place of [`verify_record`] before
/// acting on an object that was read from the API server directly.
pub(super) async fn read_record_status(
    context: &impl AgentContext,
    app_id: &AppId,
) -> kube::Result<RecordStatus> {
    let secret = context
        .read_record(&secret_name(app_id, context.fleet()))
        .await
        .inspect_err(|_| context.with_app(app_id, |app| app.is_record_verified = false))?;
    let version = secret.as_ref().and_then(ResourceExt::resource_version);
    let newer_secret =
        secret.filter(|_| context.with_app(app_id, |app| app.is_record_older_than(version.as_deref())));
    // A record that someone has deleted or damaged is no reason to stop repairing the app.
    let Some(stored) = newer_secret.and_then(|secret| StoredRecord::parse(secret, context.fleet())) else {
        return Ok(RecordStatus::Current);
    };
    let has_same_slot = context.with_app(app_id, |app| app.slot()) == Some(stored.record.slot);
    cache_reread_record(context, app_id, Some(stored), version);
    Ok(if has_same_slot { RecordStatus::Current } else { RecordStatus::Superseded })
}

/// Writes a record, if the stored one has not changed since it was last read or written.
pub(crate) async fn store_record(
    context: &impl AgentContext,
    app_id: &AppId,
    record: AppRecord,
) -> kube::Result<()> {
    let retained_secrets = context.with_app(app_id, |app| app.secrets_to_retain(&record));
    let mut secret = record.to_secret(app_id, context.fleet());
    if let Some(secrets) = &retained_secrets {
        secret.data.get_or_insert_default().insert(RETAINED_KEY.into(), ByteString(secrets.json().to_vec()));
    }
    secret.metadata.resource_version =
        context.with_app(app_id, |app| app.begin_record_write(Some(record.slot)));
    let version = match context.save_record(&secret).await {
        // Someone has deleted the Secret, so create it again.
        Err(error) if api::status_code(&error) == Some(404) && secret.metadata.resource_version.is_some() => {
            secret.metadata.resource_version = None;
            context.save_record(&secret).await?
        }
        outcome => outcome?,
    };
    cache_record(
        context,
        app_id,
        Some(StoredRecord { app_id: app_id.clone(), record, retained_secrets }),
        version,
    );
    Ok(())
}

/// Deletes a record, if the stored one has not changed since it was last read or written.
pub(crate) async fn delete_record(context: &impl AgentContext, app_id: &AppId) -> kube::Result<()> {
    let version = context.with_app(app_id, |app| app.begin_record_write(None));
    context.delete_record(&secret_name(app_id, context.fleet()), version).await?;
    cache_record(context, app_id, None, None);
    Ok(())
}

/// Replaces the record in memory with what is stored.
fn cache_record(
    context: &impl AgentContext,
    app_id: &AppId,
    stored: Option<StoredRecord>,
    version: Option<String>,
) {
    let (record, retained_secrets) = match stored {
        Some(StoredRecord { mut record, retained_secrets, .. }) => {
            let retained_secrets =
                RetainedSecrets::attach(retained_secrets, &mut record, app_id, context.fleet());
            (Some(record), retained_secrets)
        }
        None => (None, RetainedSecrets::default()),
    };
    context.with_state(|state| {
        let app = state.app(app_id);
        let used_other_kinds = app.used_kinds().next().is_some();
        let used_gateways = !app.gateways().is_empty();
        app.set_record(record, version);
        app.retained_secrets = retained_secrets;
        let uses_other_kinds = app.used_kinds().next().is_some();
        let uses_gateways = !app.gateways().is_empty();
        state.have_used_gateways_changed |= used_gateways != uses_gateways;
        state.have_used_kinds_changed |= used_other_kinds || uses_other_kinds;
    });
}

/// Caches a record that has been read again. If this agent did not write its slot, another agent must have.
fn cache_reread_record(
    context: &impl AgentContext,
    app_id: &AppId,
    stored: Option<StoredRecord>,
    version: Option<String>,
) {
    let is_from_another_agent = stored.as_ref().is_some_and(|stored| {
        context.with_app(app_id, |app| {
            app.is_record_older_than(version.as_deref()) && !app.has_written_slot(stored.record.slot)
        })
    });
    cache_record(context, app_id, stored, version);
    if is_from_another_agent {
        warn!(app = %app_id, "another agent has recorded an instruction");
        context.suspect_another_agent();
    }
}
