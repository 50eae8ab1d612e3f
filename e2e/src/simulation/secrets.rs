//! The Secret that the simulated apps may stage, and what the user does to it.

use flotilla_crds::WebAppSpec;
use flotilla_hub::ObservedSecret;
use flotilla_planner::DeliverableSecret;
use flotilla_proto::Digest;
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::ResourceExt;
use serde_json::{Value, json};

use super::constants::{NAMESPACE, SECRET};

const KEY: &str = "password";

/// How an app refers to the Secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SecretUse {
    /// By `envFrom`, so each value has its own copy and its own pods. These apps always have `stageSecrets`.
    Environment,
    /// By `secrets`, so a new value replaces the old one in place. The user turns `stageSecrets` on and off.
    InPlace,
}

impl SecretUse {
    pub fn add_to(self, spec: &mut Value) {
        spec["rollout"]["stageSecrets"] = json!(true);
        match self {
            Self::Environment => spec["envFrom"] = json!([{"secretRef": {"name": SECRET}}]),
            Self::InPlace => spec["secrets"] = json!([SECRET]),
        }
    }
}

pub fn stages_secrets(spec: &WebAppSpec) -> bool {
    spec.rollout.as_ref().is_some_and(|rollout| rollout.stage_secrets == Some(true))
}

pub fn source_secret(value: &str) -> Secret {
    let mut secret =
        Secret { data: Some([(KEY.into(), ByteString(value.into()))].into()), ..Secret::default() };
    secret.metadata.name = Some(SECRET.into());
    secret
}

/// Returns the value in a source, a kept Secret or a member's copy, or `None` if that has no data.
pub fn value_in(secret: &Secret) -> Option<String> {
    Some(String::from_utf8_lossy(&secret.data.as_ref()?.get(KEY)?.0).into())
}

/// Stands in for the keyed hash.
pub fn hash_of(value: &str) -> Digest {
    Digest::of(value)
}

/// Returns a source as the hub's watch reads it.
pub fn observe_source(source: Secret) -> ObservedSecret {
    let hash = hash_of(&value_in(&source).expect("a source has a value"));
    ObservedSecret {
        namespace: NAMESPACE.into(),
        name: source.name_any(),
        secret: DeliverableSecret { kind: None, data: source.data.unwrap_or_default(), hash },
    }
}
