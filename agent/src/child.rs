//! The kinds that the agent writes, and the children that an instruction asks for.

use std::fmt;

use flotilla_proto::{AppId, Cause, ChildSet, Digest, FleetId, Reason, label};
use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Service},
};
use kube::api::ApiResource;
use serde_json::{Value, json};

/// The hash of what was last applied. It lets a restarted agent see that a child needs no write.
pub const CONTENT_ANNOTATION: &str = "flotilla.dev/content";

/// Declared dependencies first, which is the order of applying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ConfigMap,
    Service,
    Deployment,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::ConfigMap, Self::Service, Self::Deployment];

    pub fn resource(self) -> ApiResource {
        match self {
            Self::ConfigMap => ApiResource::erase::<ConfigMap>(&()),
            Self::Service => ApiResource::erase::<Service>(&()),
            Self::Deployment => ApiResource::erase::<Deployment>(&()),
        }
    }

    /// Whether pods would fail to start without it.
    pub fn is_needed_by_pods(self) -> bool {
        self == Self::ConfigMap
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChildId {
    pub kind: Kind,
    pub name: String,
}

impl fmt::Display for ChildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

pub struct Child {
    pub id: ChildId,
    pub digest: Digest,
    /// Ready to apply.
    pub object: Value,
}

/// Reads a child set, and confines each child to the app: its namespace, its labels, and no owner.
pub fn decode(children: &ChildSet, app: &AppId, fleet: FleetId) -> Result<Vec<Child>, Cause> {
    let unsupported = |what: String| Cause::new(Reason::Unsupported, format!("{what}; upgrade the agent"));
    let objects = children.decode().map_err(|_| unsupported("the child set is not a JSON array".into()))?;
    objects.into_iter().map(|object| confine(object, app, fleet).map_err(unsupported)).collect()
}

fn confine(mut object: Value, app: &AppId, fleet: FleetId) -> Result<Child, String> {
    let is_kind = |kind: &Kind| {
        let resource = kind.resource();
        object["apiVersion"] == resource.api_version && object["kind"] == resource.kind
    };
    let kind = Kind::ALL
        .into_iter()
        .find(is_kind)
        .ok_or_else(|| format!("the kind {} is unknown", object["kind"]))?;

    let given = &object["metadata"];
    let is_name = |name: &&str| {
        name.starts_with(|c: char| c.is_ascii_alphanumeric())
            && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-.".contains(&b))
    };
    let name = given["name"]
        .as_str()
        .filter(is_name)
        .ok_or_else(|| format!("a {kind:?} has no valid name"))?
        .to_owned();
    let [labels, annotations] =
        ["labels", "annotations"].map(|key| given[key].as_object().cloned().unwrap_or_default());

    let digest = Digest::of(object.to_string());
    let mut metadata =
        json!({"name": name, "namespace": app.namespace, "labels": labels, "annotations": annotations});
    metadata["labels"][label::APP] = json!(app.name);
    metadata["labels"][label::FLEET] = json!(fleet);
    metadata["annotations"][CONTENT_ANNOTATION] = json!(digest.short(16));
    object["metadata"] = metadata;
    Ok(Child { id: ChildId { kind, name }, digest, object })
}
