//! The kinds that the agent writes, and the children that an instruction asks for.

use std::fmt;

use flotilla_proto::{AgentReason, AppId, Cause, ChildSet, Digest, FleetId, annotation, label};
use kube::api::{ApiResource, GroupVersionKind};
use serde_json::{Value, json};

/// The hash of what was last applied. It lets a restarted agent see that a child needs no write.
pub const CONTENT_ANNOTATION: &str = "flotilla.dev/content";

/// Declared dependencies first, which is the order of applying.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    ServiceAccount,
    ConfigMap,
    Secret,
    Service,
    Deployment,
    Autoscaler,
    DisruptionBudget,
    Ingress,
    HttpRoute,
}

impl Kind {
    pub const ALL: [Self; 9] = [
        Self::ServiceAccount,
        Self::ConfigMap,
        Self::Secret,
        Self::Service,
        Self::Deployment,
        Self::Autoscaler,
        Self::DisruptionBudget,
        Self::Ingress,
        Self::HttpRoute,
    ];

    pub fn resource(self) -> ApiResource {
        let (group, version, kind) = match self {
            Self::ServiceAccount => ("", "v1", "ServiceAccount"),
            Self::ConfigMap => ("", "v1", "ConfigMap"),
            Self::Secret => ("", "v1", "Secret"),
            Self::Service => ("", "v1", "Service"),
            Self::Deployment => ("apps", "v1", "Deployment"),
            Self::Autoscaler => ("autoscaling", "v2", "HorizontalPodAutoscaler"),
            Self::DisruptionBudget => ("policy", "v1", "PodDisruptionBudget"),
            Self::Ingress => ("networking.k8s.io", "v1", "Ingress"),
            Self::HttpRoute => ("gateway.networking.k8s.io", "v1", "HTTPRoute"),
        };
        ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
    }

    /// Whether pods would fail to start without it.
    pub fn is_needed_by_pods(self) -> bool {
        self < Self::Service
    }

    /// Whether it comes from a CRD.
    pub fn may_be_missing(self) -> bool {
        self == Self::HttpRoute
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChildId {
    pub kind: Kind,
    pub name: String,
}

impl fmt::Display for ChildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind.resource().kind, self.name)
    }
}

pub struct Child {
    pub id: ChildId,
    pub digest: Digest,
    /// An object of this name that is not ours is to be taken over.
    pub adopt: bool,
    /// The one on the member is to be left as it is.
    pub spared: bool,
    /// Ready to apply.
    pub object: Value,
}

/// Reads a child set, and confines each child to the app: its namespace, its labels, and no owner.
pub fn decode(children: &ChildSet, app: &AppId, fleet: FleetId) -> Result<Vec<Child>, Cause> {
    let unsupported =
        |what: String| Cause::new(AgentReason::Unsupported, format!("{what}; upgrade the agent"));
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
    let [labels, mut annotations] =
        ["labels", "annotations"].map(|key| given[key].as_object().cloned().unwrap_or_default());

    let [adopt, spared] = [annotation::ADOPT, annotation::KEEP].map(|key| annotations.remove(key).is_some());
    let digest = Digest::of(object.to_string());
    let mut metadata =
        json!({"name": name, "namespace": app.namespace, "labels": labels, "annotations": annotations});
    metadata["labels"][label::APP] = json!(app.name);
    metadata["labels"][label::FLEET] = json!(fleet);
    metadata["annotations"][CONTENT_ANNOTATION] = json!(digest.short(16));
    object["metadata"] = metadata;
    Ok(Child { id: ChildId { kind, name }, digest, adopt, spared, object })
}
