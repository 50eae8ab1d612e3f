//! Parses a resource's spec and status separately. An object that this release cannot parse then fails
//! neither the list nor the watch that delivers it.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::{
    Resource,
    core::{
        ObjectMeta,
        object::{HasSpec, HasStatus},
    },
};
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    FINALIZER, Identity, MemberCluster, WebApp,
    condition::{self, Type},
};

/// A resource whose spec or status may be unreadable. Each error names the field at fault.
#[derive(Clone, Debug)]
pub struct Stored<K: HasSpec + HasStatus> {
    pub metadata: ObjectMeta,
    pub spec: Result<K::Spec, String>,
    pub status: Result<K::Status, UnreadableStatus>,
}

#[derive(Clone, Debug)]
pub struct UnreadableStatus {
    pub error: String,
    /// Every release can read the conditions.
    pub conditions: Vec<Condition>,
}

impl<'de, K> Deserialize<'de> for Stored<K>
where
    K: HasSpec<Spec: DeserializeOwned> + HasStatus<Status: DeserializeOwned>,
{
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct RawResource {
            metadata: ObjectMeta,
            spec: Option<Value>,
            status: Option<Value>,
        }

        let RawResource { mut metadata, spec, status } = RawResource::deserialize(deserializer)?;
        // Both are large, and nothing here reads them.
        metadata.managed_fields = None;
        if let Some(annotations) = &mut metadata.annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        let [spec, status] = [spec, status].map(|part| part.unwrap_or_else(|| serde_json::json!({})));
        let status = parse_field("status", &status).map_err(|error| UnreadableStatus {
            error,
            conditions: parse_field("conditions", &status["conditions"]).unwrap_or_default(),
        });
        Ok(Self { metadata, spec: parse_field("spec", &spec), status })
    }
}

impl Stored<WebApp> {
    pub fn has_finalizer(&self) -> bool {
        self.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == FINALIZER)
    }

    /// Returns whether it is being deleted with `--cascade=orphan`, and the garbage collector has yet to
    /// orphan its dependents.
    pub fn is_orphaning(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
            && self.metadata.finalizers.iter().flatten().any(|finalizer| finalizer == "orphan")
    }

    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or_else(|unreadable| &unreadable.conditions, |status| &status.conditions)
    }
}

impl Stored<MemberCluster> {
    pub fn conditions(&self) -> &[Condition] {
        self.status.as_ref().map_or_else(|unreadable| &unreadable.conditions, |status| &status.conditions)
    }

    /// Returns whether the Ready condition is true, as the leader last wrote it.
    pub fn is_ready(&self) -> bool {
        condition::is_true(self.conditions(), Type::Ready)
    }

    pub fn identity(&self) -> Option<&Identity> {
        self.spec.as_ref().ok()?.identity.as_ref()
    }
}

impl From<MemberCluster> for Stored<MemberCluster> {
    fn from(MemberCluster { metadata, spec, status }: MemberCluster) -> Self {
        Self { metadata, spec: Ok(spec), status: Ok(status.unwrap_or_default()) }
    }
}

fn parse_field<T: DeserializeOwned>(part: &str, value: &Value) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let path = format!("{part}.{}", error.path());
        flotilla_proto::truncate_message(&format!("{}: {}", path.trim_end_matches('.'), error.inner()))
    })
}

impl<K: Resource + HasSpec + HasStatus> Resource for Stored<K> {
    type DynamicType = K::DynamicType;
    type Scope = K::Scope;

    fn kind(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::kind(dynamic)
    }

    fn group(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::group(dynamic)
    }

    fn version(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::version(dynamic)
    }

    fn plural(dynamic: &Self::DynamicType) -> Cow<'_, str> {
        K::plural(dynamic)
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn stored(spec: Value, status: Value) -> Stored<WebApp> {
        serde_json::from_value(json!({"metadata": {"name": "shop"}, "spec": spec, "status": status})).unwrap()
    }

    #[test]
    fn an_unreadable_spec_names_its_field_and_leaves_the_status_readable() {
        let app = stored(json!({"image": "a", "ports": [{"containerPort": "x"}]}), json!({"revision": 4}));
        assert_eq!(
            app.spec.unwrap_err(),
            "spec.ports[0].containerPort: invalid type: string \"x\", expected i32"
        );
        assert_eq!(app.status.unwrap().revision, Some(4));
    }

    #[test]
    fn a_field_from_a_later_release_is_not_ignored() {
        let app = stored(json!({"image": "a", "warpDrive": true}), Value::Null);
        assert!(app.spec.unwrap_err().starts_with("spec.warpDrive: unknown field"));
    }

    #[test]
    fn a_decision_from_a_later_release_is_not_partly_read() {
        let app = stored(json!({"image": "a"}), json!({"decision": {"format": 2}}));
        assert_eq!(
            app.status.unwrap_err().error,
            "status.decision.format: format 2 needs a later release of Flotilla"
        );
    }
}
