//! Makes one app's writes, one at a time.

use std::sync::Arc;

use flotilla_crds::{DnsEndpoint, FINALIZER, Stored, WebApp};
use flotilla_daemon::{api, watch::WatchEvent};
use flotilla_planner::{DeferrableWrite, Event, RequiredWrite, Revision, StoredRevision, Tombstone};
use flotilla_proto::AppId;
use kube::{Resource, ResourceExt};

use crate::{
    io::{AppEdit, HubIo},
    state::StoredTombstone,
};

/// Each write is conditional on the version that was planned for, or on the one that the previous write returned.
/// Each result goes straight into the cache, so that the next reconcile need not wait for the watch.
pub(super) struct AppWriter<'a, Io> {
    pub io: &'a Io,
    pub id: AppId,
    pub app: Option<Arc<Stored<WebApp>>>,
    pub tombstone_version: Option<String>,
}

impl<Io: HubIo> AppWriter<'_, Io> {
    pub async fn write_required(&mut self, write: RequiredWrite) -> kube::Result<()> {
        match write {
            RequiredWrite::AddFinalizer => {
                let mut finalizers = self.other_finalizers();
                finalizers.push(FINALIZER.to_owned());
                self.edit_app(AppEdit::Finalizers(finalizers)).await
            }
            RequiredWrite::RemoveFinalizer => {
                self.edit_app(AppEdit::Finalizers(self.other_finalizers())).await
            }
            RequiredWrite::KeepSecret(kept) => {
                self.io.save_kept_secret(kept.to_secret()).await?;
                self.io.with_state(|state| state.add_kept_secret(*kept));
                Ok(())
            }
            RequiredWrite::SaveRevision { number, revision } => self.save_revision(number, &revision).await,
            RequiredWrite::CommitDecision { status, new_stamp } => {
                self.edit_app(AppEdit::Status(status)).await?;
                if let Some(stamp) = new_stamp {
                    self.io.with_state(|state| state.set_committed_stamp(&self.id, stamp));
                }
                Ok(())
            }
            RequiredWrite::SaveTombstone(tombstone) => self.save_tombstone(&tombstone).await,
            RequiredWrite::DeleteTombstone => self.delete_tombstone().await,
        }
    }

    pub async fn write_deferrable(&mut self, write: DeferrableWrite) -> kube::Result<()> {
        match write {
            DeferrableWrite::UpdateStatus(update) => {
                self.edit_app(AppEdit::Status(update.status)).await?;
                self.publish_events(update.events);
                Ok(())
            }
            DeferrableWrite::SetConditions(conditions) => {
                self.edit_app(AppEdit::Conditions(conditions)).await
            }
            DeferrableWrite::DeleteRevision(name) => self.delete_revision(&name).await,
            DeferrableWrite::SaveDnsEndpoint(endpoint) => {
                let written = self.io.save_dns_endpoint(&endpoint).await;
                self.record_dns_write(written.map(Some));
                Ok(())
            }
            DeferrableWrite::DeleteDnsEndpoint(version) => {
                // Only the watch says that the object is gone, since another controller's finalizer may keep it.
                let outcome = api::ignore_not_found(self.io.delete_dns_endpoint(&self.id, version).await);
                self.record_dns_write(outcome.map(|_| None));
                Ok(())
            }
            DeferrableWrite::DeleteKeptSecret(name) => {
                api::ignore_not_found(self.io.delete_kept_secret(&name).await)?;
                self.io.with_state(|state| state.forget_kept_secret(&self.id, &name));
                Ok(())
            }
        }
    }

    /// A failure shows in the app's status, and is not the reconcile's: the decision behind the write is stored.
    fn record_dns_write(&self, outcome: kube::Result<Option<DnsEndpoint>>) {
        self.io.with_state(|state| match outcome {
            Ok(Some(written)) => state.refresh_dns_endpoint(written),
            Ok(None) => {}
            Err(kube::Error::Api(status)) if status.is_already_exists() => {
                let error = "one of that name exists that the hub did not write; delete or rename it";
                state.record_dns_write_error(&self.id, Some(error.into()));
            }
            // The watch has yet to show the latest version.
            Err(kube::Error::Api(status)) if status.is_conflict() => {
                state.record_dns_write_error(&self.id, None)
            }
            Err(error) => state.record_dns_write_error(&self.id, Some(api::error_message(&error))),
        });
    }

    pub fn publish_events(&self, events: Vec<Event>) {
        let Some(app) = &self.app else { return };
        events.into_iter().for_each(|event| self.io.publish_event(&app.object_ref(&()), event));
    }

    /// Returns the WebApp's finalizers without the hub's.
    fn other_finalizers(&self) -> Vec<String> {
        let finalizers = self.app.iter().flat_map(|app| app.finalizers());
        finalizers.filter(|&finalizer| finalizer != FINALIZER).cloned().collect()
    }

    async fn edit_app(&mut self, edit: AppEdit) -> kube::Result<()> {
        let Some(app) = &self.app else { return Ok(()) };
        let written = Arc::new(self.io.edit_app(app, edit).await?);
        self.io.with_state(|state| state.refresh_app(written.clone()));
        self.app = Some(written);
        Ok(())
    }

    async fn save_revision(&self, number: i64, revision: &Revision) -> kube::Result<()> {
        let owner = self.app.as_ref().and_then(|app| app.controller_owner_ref(&()));
        let object = revision.to_object(&self.id, number, owner);
        let name = object.name_any();
        let written =
            StoredRevision::read(self.io.save_revision(object).await?).map(|(_, revision)| revision);
        self.io.with_state(|state| state.set_revision(&self.id, &name, written));
        Ok(())
    }

    async fn delete_revision(&self, name: &str) -> kube::Result<()> {
        api::ignore_not_found(self.io.delete_revision(&self.id, name).await)?;
        self.io.with_state(|state| state.set_revision(&self.id, name, None));
        Ok(())
    }

    async fn save_tombstone(&mut self, tombstone: &Tombstone) -> kube::Result<()> {
        let mut config_map = tombstone.to_config_map();
        config_map.metadata.resource_version = self.tombstone_version.clone();
        let written = self.io.save_tombstone(config_map).await?;
        self.tombstone_version = written.resource_version();
        let event = WatchEvent::Applied(StoredTombstone::read(written));
        self.io.with_state(|state| state.observe_tombstones(event));
        Ok(())
    }

    async fn delete_tombstone(&mut self) -> kube::Result<()> {
        let name = Tombstone::object_name(&self.id);
        api::ignore_not_found(self.io.delete_tombstone(&name, self.tombstone_version.take()).await)?;
        self.io.with_state(|state| state.forget_tombstone(&self.id));
        Ok(())
    }
}
