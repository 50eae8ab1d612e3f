//! Revisions: all that shapes an app's children but its replica count, stored under the hash of that content.

use std::collections::BTreeMap;

use flotilla_crds::{Decision, Port, Protocol, RevisionRef, Stored, WebApp, WebAppSpec, WebAppStatus};
use flotilla_proto::{AppId, Digest, Format, label};
use k8s_openapi::{
    api::{apps::v1::ControllerRevision, core::v1::EnvVar},
    apimachinery::pkg::{
        apis::meta::v1::{ObjectMeta, OwnerReference},
        runtime::RawExtension,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::Input;

/// How many revisions are kept besides those in use.
const KEPT: usize = 10;

/// Default values are left out, so that neither spelling one out nor adding a field changes the hash.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Revision {
    format: Format<1>,
    /// A renderer's output never changes, so an upgrade of the hub restarts no pod.
    renderer: Format<1>,
    pub(crate) image: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ports: Option<Vec<Port>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) env: Vec<EnvVar>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) config: BTreeMap<String, String>,
}

fn default_ports() -> Vec<Port> {
    vec![Port {
        name: Some("http".into()),
        container_port: 8080,
        protocol: Protocol::Tcp,
        app_protocol: None,
    }]
}

impl Revision {
    pub fn of(spec: &WebAppSpec) -> Self {
        let variable =
            |var: &EnvVar| EnvVar { value: var.value.clone().filter(|v| !v.is_empty()), ..var.clone() };
        Self {
            format: Format,
            renderer: Format,
            image: spec.image.clone(),
            ports: spec.ports.clone().filter(|ports| *ports != default_ports()),
            env: spec.env.iter().map(variable).collect(),
            config: spec.config.clone(),
        }
    }

    pub(crate) fn ports(&self) -> Vec<Port> {
        self.ports.clone().unwrap_or_else(default_ports)
    }

    pub fn hash(&self) -> Digest {
        let mut content = json!(self);
        content.sort_all_objects();
        Digest::of(content.to_string())
    }

    /// The stored form, which the garbage collector deletes along with `owner`.
    pub fn to_object(&self, app: &AppId, number: i64, owner: Option<OwnerReference>) -> ControllerRevision {
        let labels = [(label::APP, &*app.name), (label::MANAGED_BY, "flotilla")];
        ControllerRevision {
            metadata: ObjectMeta {
                name: Some(format!("{}-{}", app.name, self.hash().short(16))),
                namespace: Some(app.namespace.to_string()),
                labels: Some(labels.map(|(key, value)| (key.to_owned(), value.to_owned())).into()),
                owner_references: owner.map(|owner| vec![owner]),
                ..ObjectMeta::default()
            },
            data: Some(RawExtension(json!(self))),
            revision: number,
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StoredRevision {
    pub name: String,
    owner_uid: Option<String>,
    number: i64,
    /// `None` if this release cannot read it.
    content: Option<(Digest, Revision)>,
}

impl StoredRevision {
    /// `None` for a ControllerRevision that is not labelled with an app.
    pub fn read(object: ControllerRevision) -> Option<(AppId, Self)> {
        let ObjectMeta { name, namespace, labels, owner_references, .. } = object.metadata;
        let app = AppId::new(&namespace?, labels?.get(label::APP)?);
        let content = object.data.and_then(|data| serde_json::from_value::<Revision>(data.0).ok());
        let stored = Self {
            name: name?,
            owner_uid: owner_references.into_iter().flatten().next().map(|owner| owner.uid),
            number: object.revision,
            content: content.map(|revision| (revision.hash(), revision)),
        };
        Some((app, stored))
    }

    fn hash(&self) -> Option<Digest> {
        self.content.as_ref().map(|(hash, _)| *hash)
    }
}

/// Those of an earlier WebApp of the same name are about to be collected, and must not be relied on.
fn owned<'a>(input: &Input<'a>, app: &Stored<WebApp>) -> Vec<&'a StoredRevision> {
    input.revisions.iter().filter(|stored| stored.owner_uid == app.metadata.uid).collect()
}

pub(crate) fn find<'a>(input: &Input<'a>, hash: Digest) -> Option<&'a Revision> {
    let contents = input.revisions.iter().filter_map(|stored| stored.content.as_ref());
    contents.into_iter().find(|(found, _)| *found == hash).map(|(_, revision)| revision)
}

/// Numbers a revision, and says whether it is stored under that number already.
pub(crate) fn number(
    input: &Input,
    app: &Stored<WebApp>,
    before: Option<&Decision>,
    hash: Digest,
) -> (RevisionRef, bool) {
    let owned = owned(input, app);
    let in_use = before.map_or(&[][..], |decision| &decision.revisions);
    let stored = owned.iter().find(|stored| stored.hash() == Some(hash)).map(|stored| stored.number);
    let highest = owned.iter().map(|stored| stored.number).chain(before.map(|d| d.last_revision)).max();

    let number = (in_use.iter().find(|used| used.hash == hash).map(|used| used.number))
        .or(stored.filter(|&number| in_use.iter().all(|used| used.number != number)))
        .unwrap_or(highest.unwrap_or(0).saturating_add(1));
    (RevisionRef { number, hash }, stored == Some(number))
}

/// The names of the revisions that are neither in use nor among the latest.
pub(crate) fn unused(input: &Input, app: &Stored<WebApp>, status: &WebAppStatus) -> Vec<String> {
    let in_use = status.decision.iter().flat_map(|decision| &decision.revisions);
    let mut owned = owned(input, app);
    owned.sort_by_key(|stored| std::cmp::Reverse(stored.number));
    // One that cannot be read may be a later release's, and is kept.
    let spare =
        |stored: &&StoredRevision| stored.hash().is_some_and(|hash| in_use.clone().all(|u| u.hash != hash));
    owned.into_iter().skip(KEPT).filter(spare).map(|stored| stored.name.clone()).collect()
}
