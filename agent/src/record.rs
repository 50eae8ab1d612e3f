//! Records: the last instruction for each app, in a Secret. They are why repair needs no hub.
//!
//! They also fence off a second agent on the member. Every write of a record is conditional, and a child is written
//! or deleted only after the record has been found to be the stored one.

use std::time::Duration;

use anyhow::Context;
use flotilla_daemon::api;
use flotilla_proto::{AppId, Cause, ChildSet, Digest, FleetId, FormatVersion, Intent, Slot, label};
use jiff::Timestamp;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{ResourceExt, core::ObjectMeta};
use serde::{Deserialize, Serialize};
use tracing::warn;

use crate::{
    child::{self, ChildId},
    member::Member,
    retained::{self, Retained},
};

/// The value of `flotilla.dev/holds` on a record's Secret.
pub const HOLDS: &str = "record";
/// A finished removal stays listed this long, so that a restored hub cannot bring the app back unnoticed.
const REMOVAL_KEPT: Duration = Duration::from_secs(30 * 24 * 3600);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    pub slot: Slot,
    /// For a slot that runs.
    pub children: Option<ChildSet>,
    /// Each child's id and digest, in the order of applying.
    pub wanted: Vec<(ChildId, Digest)>,
    /// The children that are neither written nor pruned.
    pub spared: Vec<ChildId>,
    /// When a removal or a release was found complete.
    pub finished: Option<Timestamp>,
}

/// Under the key `slot`. The child set is under `children`, as it came.
#[derive(Serialize, Deserialize)]
struct Header {
    format: FormatVersion<1>,
    app: AppId,
    slot: Slot,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    finished: Option<Timestamp>,
}

impl Record {
    pub fn new(app: &AppId, fleet: FleetId, slot: Slot, children: Option<ChildSet>) -> Result<Self, Cause> {
        let decoded = children.as_ref().map(|children| child::decode(children, app, fleet)).transpose()?;
        let (spared, wanted): (Vec<_>, Vec<_>) =
            decoded.into_iter().flatten().partition(|child| child.spared);
        let spared = spared.into_iter().map(|child| child.id).collect();
        let mut wanted: Vec<_> = wanted.into_iter().map(|child| (child.id, child.digest)).collect();
        wanted.sort();
        Ok(Self { slot, children, wanted, spared, finished: None })
    }

    /// How much longer a finished removal is to be kept.
    pub fn time_left(&self, now: Timestamp) -> Option<Duration> {
        let age = now.duration_since(self.finished?).try_into().unwrap_or_default();
        Some(REMOVAL_KEPT.saturating_sub(age))
    }

    pub fn to_secret(&self, app: &AppId, fleet: FleetId) -> Secret {
        let header =
            Header { format: FormatVersion, app: app.clone(), slot: self.slot, finished: self.finished };
        let header = ("slot".into(), ByteString(serde_json::json!(header).to_string().into()));
        let children =
            self.children.iter().map(|children| ("children".into(), ByteString(children.json().to_vec())));
        Secret {
            metadata: ObjectMeta {
                name: Some(secret_name(app, fleet)),
                labels: Some(
                    [(label::HOLDS.into(), HOLDS.into()), (label::FLEET.into(), fleet.to_string())].into(),
                ),
                ..ObjectMeta::default()
            },
            data: Some(children.chain([header]).collect()),
            ..Secret::default()
        }
    }

    pub fn from_secret(secret: Secret, fleet: FleetId) -> anyhow::Result<(AppId, Self)> {
        let mut data = secret.data.unwrap_or_default();
        let header = data.remove("slot").context("it has no key named slot")?;
        let Header { app, slot, finished, .. } = serde_json::from_slice(&header.0)?;
        let children = data.remove("children").map(|json| ChildSet::from_json(json.0.into()));
        let held = children.as_ref().map(|children| Intent::Run(children.digest()));
        anyhow::ensure!(
            held == Some(slot.intent).filter(|intent| intent.runs()),
            "its children do not match their hash"
        );
        let app = AppId::checked(&app.namespace, &app.name)?;
        let record =
            Self::new(&app, fleet, slot, children).map_err(|cause| anyhow::anyhow!(cause.message))?;
        Ok((app, Self { finished, ..record }))
    }
}

fn secret_name(app: &AppId, fleet: FleetId) -> String {
    format!("flotilla-record-{}-{}", app.name, Digest::of(format!("{fleet}/{app}")).short(16))
}

/// A record, with the Secrets that are retained beside it.
type Stored = (Record, Option<ChildSet>);

/// An unreadable record reads as an empty slot: its children stay, and the hub sends the app again.
fn open(mut secret: Secret, fleet: FleetId) -> Option<(AppId, Stored)> {
    let name = secret.name_any();
    let retained = secret.data.as_mut().and_then(|data| data.remove(retained::KEY));
    let (app, record) = Record::from_secret(secret, fleet)
        .inspect_err(|error| warn!(name, %error, "cannot read a record"))
        .ok()?;
    Some((app, (record, retained.map(|json| ChildSet::from_json(json.0.into())))))
}

/// Tells the ledger what is stored.
fn hold(member: &impl Member, app: &AppId, stored: Option<Stored>, version: Option<String>) {
    let attach = |(mut record, secrets): Stored| {
        let retained = Retained::attach(secrets, &mut record, app, member.fleet());
        (record, retained)
    };
    let (record, retained) = stored.map(attach).unzip();
    member.ledger(|ledger| {
        let app = ledger.app(app);
        app.recorded(record, version);
        app.retained = retained.unwrap_or_default();
    });
}

/// The same for a record that was read back, which only another agent can have changed.
fn hold_read_back(member: &impl Member, app: &AppId, stored: Option<Stored>, version: Option<String>) {
    let is_anothers = stored.as_ref().is_some_and(|(record, _)| {
        member.ledger(|ledger| {
            let app = ledger.app(app);
            app.is_behind(version.as_deref()) && !app.has_recorded(record.slot)
        })
    });
    hold(member, app, stored, version);
    if is_anothers {
        warn!(%app, "another agent has recorded an instruction");
        member.met_another_agent();
    }
}

/// Takes in a record that was listed, at the start or on taking over from another agent.
pub fn load(member: &impl Member, secret: Secret) {
    let version = secret.resource_version();
    if let Some((app, stored)) = open(secret, member.fleet())
        && member.ledger(|ledger| ledger.app(&app).is_behind(version.as_deref()))
    {
        hold(member, &app, Some(stored), version);
    }
}

/// Finds out what is stored, after a write whose outcome is unknown.
pub async fn reload(member: &impl Member, app: &AppId) -> kube::Result<()> {
    let stored = member.read_record(&secret_name(app, member.fleet())).await?;
    let version = stored.as_ref().and_then(ResourceExt::resource_version);
    let stored = stored.and_then(|secret| open(secret, member.fleet())).map(|(_, stored)| stored);
    hold_read_back(member, app, stored, version);
    Ok(())
}

/// Whether the record that is held may be acted on. If a later one is stored, that is held from now on.
///
/// The answer covers only what the watches had delivered before the call.
pub(crate) async fn is_current(member: &impl Member, app: &AppId) -> kube::Result<bool> {
    let is_confirmed = member.ledger(|ledger| {
        let app = ledger.app(app);
        std::mem::replace(&mut app.record_is_confirmed, true) && !app.record_in_doubt
    });
    if is_confirmed { Ok(true) } else { is_current_now(member, app).await }
}

/// The same, for what has been read from the API server directly.
pub(crate) async fn is_current_now(member: &impl Member, app: &AppId) -> kube::Result<bool> {
    let stored = member.read_record(&secret_name(app, member.fleet())).await;
    let stored =
        stored.inspect_err(|_| member.ledger(|ledger| ledger.app(app).record_is_confirmed = false))?;
    let version = stored.as_ref().and_then(ResourceExt::resource_version);
    // A record that someone has deleted or damaged is no reason to stop repairing the app.
    let later = stored.filter(|_| member.ledger(|ledger| ledger.app(app).is_behind(version.as_deref())));
    let Some((_, stored)) = later.and_then(|secret| open(secret, member.fleet())) else { return Ok(true) };
    let is_same = member.ledger(|ledger| ledger.app(app).slot()) == Some(stored.0.slot);
    hold_read_back(member, app, Some(stored), version);
    Ok(is_same)
}

/// Stores a record, or with `None` drops it. Either is conditional, because two agents may run at once.
pub async fn save(member: &impl Member, app: &AppId, record: Option<Record>) -> kube::Result<()> {
    let (retained, version) = member.ledger(|ledger| {
        let app = ledger.app(app);
        (
            record.as_ref().and_then(|record| app.secrets_to_retain(record)),
            app.start_recording(record.as_ref()),
        )
    });
    let version = match record.as_ref().map(|record| record.to_secret(app, member.fleet())) {
        None => member.drop_record(&secret_name(app, member.fleet()), version).await.map(|()| None)?,
        Some(mut secret) => {
            secret.metadata.resource_version = version;
            let values =
                retained.iter().map(|secrets| (retained::KEY.into(), ByteString(secrets.json().to_vec())));
            secret.data.get_or_insert_default().extend(values);
            match member.save_record(&secret).await {
                // Someone has deleted it.
                Err(error)
                    if api::code(&error) == Some(404)
                        && secret.metadata.resource_version.take().is_some() =>
                {
                    member.save_record(&secret).await?
                }
                outcome => outcome?,
            }
        }
    };
    hold(member, app, record.map(|record| (record, retained)), version);
    Ok(())
}
