//! Decodes a child set into the children that the hub wants, ready to apply.

use std::fmt;

use flotilla_proto::{AgentReason, AppId, Cause, ChildSet, Digest, FleetId, annotation, label, tenancy};
use serde_json::{Value, json};

use crate::kinds::ChildKind;

/// Holds the digest of the child that was last applied. It lets a restarted agent see that a child needs no write.
pub const CONTENT_ANNOTATION: &str = "flotilla.dev/content";
/// On an object that was kept when it left an app: `FLEET/APP`. Only that app can take it back.
pub const RELEASED_ANNOTATION: &str = "flotilla.dev/released-by";

/// Identifies a child within its app's namespace. Ids sort in the order of applying.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ChildId {
    pub kind: ChildKind,
    pub name: String,
}

impl fmt::Display for ChildId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

pub struct DesiredChild {
    pub id: ChildId,
    /// The digest of the object as the hub sent it.
    pub digest: Digest,
    /// The app may take over an existing object of this name that is not its child.
    pub may_adopt: bool,
    /// The hub no longer has the content and has sent only the name. The object on the member is not pruned.
    pub is_stub: bool,
    /// The object to apply.
    pub object: Value,
}

impl DesiredChild {
    /// Returns the version in which the object is written, without the group.
    pub fn version(&self) -> &str {
        self.object["apiVersion"].as_str().unwrap_or_default().rsplit('/').next().unwrap_or_default()
    }
}

/// Decodes a child set. Whatever the hub sent, each child gets the app's namespace and labels, and no owner.
pub fn decode(child_set: &ChildSet, app_id: &AppId, fleet: FleetId) -> Result<Vec<DesiredChild>, Cause> {
    let unsupported =
        |problem: &str| Cause::new(AgentReason::Unsupported, format!("{problem}; upgrade the agent"));
    let objects = child_set.decode().map_err(|_| unsupported("the child set is not a JSON array"))?;
    objects
        .into_iter()
        .map(|object| decode_child(object, app_id, fleet).map_err(|problem| unsupported(&problem)))
        .collect()
}

fn decode_child(mut object: Value, app_id: &AppId, fleet: FleetId) -> Result<DesiredChild, String> {
    let kind = ChildKind::of(&object).ok_or_else(|| format!("the kind {} is unknown", object["kind"]))?;
    let sent_metadata = &object["metadata"];
    let name = sent_metadata["name"].as_str().filter(|name| tenancy::is_valid_name(name));
    let name = name.ok_or_else(|| format!("a {kind} has no valid name"))?.to_owned();
    let labels = sent_metadata["labels"].as_object().cloned().unwrap_or_default();
    let mut annotations = sent_metadata["annotations"].as_object().cloned().unwrap_or_default();
    // These two marks are addressed to the agent, and are not written to the member. On any kind but a Secret,
    // `flotilla.dev/keep` is written, because it must be known once the object has left the child set.
    let may_adopt = annotations.remove(annotation::ADOPT).is_some();
    let is_stub = kind.row().holds_secrets && annotations.remove(annotation::KEEP).is_some();
    let digest = Digest::of(object.to_string());

    let mut metadata =
        json!({"name": name, "namespace": app_id.namespace, "labels": labels, "annotations": annotations});
    metadata["labels"][label::APP] = json!(app_id.name);
    metadata["labels"][label::FLEET] = json!(fleet);
    metadata["annotations"][CONTENT_ANNOTATION] = json!(digest.short(16));
    object["metadata"] = metadata;
    Ok(DesiredChild { id: ChildId { kind, name }, digest, may_adopt, is_stub, object })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decode_one(object: Value) -> Result<Value, Cause> {
        let children = decode(&ChildSet::new(vec![object]), &AppId::new("team", "shop"), FleetId(1))?;
        Ok(children[0].object.clone())
    }

    #[test]
    fn a_child_is_confined_to_its_app() {
        let metadata = json!({
            "name": "x", "namespace": "kube-system", "labels": {"flotilla.dev/app": "other"}, "ownerReferences": [{}],
        });
        let decoded =
            decode_one(json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata})).unwrap();
        assert_eq!(decoded["metadata"]["namespace"], "team");
        assert_eq!(decoded["metadata"]["labels"]["flotilla.dev/app"], "shop");
        assert_eq!(decoded["metadata"]["ownerReferences"], Value::Null);
    }

    #[test]
    fn an_invalid_kind_or_name_is_refused() {
        for invalid in [
            json!({"apiVersion": "../v1", "kind": "RoleBinding", "metadata": {"name": "x"}}),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "../../secrets/x"}}),
            json!({"apiVersion": "v1", "kind": "Service", "metadata": 5}),
            json!("text"),
        ] {
            assert_eq!(decode_one(invalid).unwrap_err().reason, AgentReason::Unsupported);
        }
    }
}
