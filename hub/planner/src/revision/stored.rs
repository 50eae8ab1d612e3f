//! A revision as it is read back from its ControllerRevision.

use flotilla_crds::{Stored, WebApp};
use flotilla_proto::{AppId, Digest, label};
use jiff::Timestamp;
use k8s_openapi::{api::apps::v1::ControllerRevision, apimachinery::pkg::apis::meta::v1::ObjectMeta};

use super::content::Revision;

#[derive(Clone, Debug, PartialEq)]
pub struct StoredRevision {
    pub name: String,
    pub(super) owner_uid: Option<String>,
    pub number: i64,
    pub created: Option<Timestamp>,
    revision: Option<Revision>,
}

impl StoredRevision {
    /// Returns the label selector for the revisions of the app with this name, or of all apps.
    pub fn selector(app: Option<&str>) -> String {
        let name = app.map(|name| format!("={name}")).unwrap_or_default();
        format!("{}{name},{}=flotilla", label::APP, label::MANAGED_BY)
    }

    /// Returns `None` for a ControllerRevision that is not labelled with an app.
    pub fn read(object: ControllerRevision) -> Option<(AppId, Self)> {
        let ObjectMeta { name, namespace, labels, owner_references, creation_timestamp, .. } =
            object.metadata;
        let app = AppId::new(&namespace?, labels?.get(label::APP)?);
        let stored = Self {
            name: name?,
            owner_uid: owner_references.into_iter().flatten().next().map(|owner| owner.uid),
            number: object.revision,
            created: creation_timestamp.map(|time| time.0),
            revision: object.data.and_then(|data| serde_json::from_value(data.0).ok()),
        };
        Some((app, stored))
    }

    /// Returns `None` if this release cannot read the content.
    pub fn revision(&self) -> Option<&Revision> {
        self.revision.as_ref()
    }

    /// Returns false for a revision of a deleted WebApp of the same name, which the garbage collector will soon delete.
    pub fn belongs_to(&self, app: &Stored<WebApp>) -> bool {
        self.owner_uid == app.metadata.uid
    }

    pub(super) fn hash(&self) -> Option<Digest> {
        self.revision.as_ref().map(Revision::hash)
    }
}
