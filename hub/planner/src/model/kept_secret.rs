//! A value of a delivered Secret that the hub keeps for one app, so that it outlasts a change of its source.

use flotilla_proto::{AppId, Digest, FormatVersion, label};
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Secret, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use serde::{Deserialize, Serialize};

use super::secrets::DeliverableSecret;

/// The value of the Secret's `flotilla.dev/holds` label.
const LABEL_VALUE: &str = "kept-secret";
/// The annotation that holds the [`Header`]. It is not in the data, which may be as large as a Secret can be.
const HEADER_ANNOTATION: &str = "flotilla.dev/kept-secret";

/// It is stored in the hub's namespace, where tenants can neither read nor write.
#[derive(Clone, Debug, PartialEq)]
pub struct KeptSecret {
    pub app: AppId,
    /// The name of the Secret in the app's namespace that had this value.
    pub source: String,
    pub value: DeliverableSecret,
    /// When `flotilla restore` created it, if it did.
    pub restored: Option<Timestamp>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: FormatVersion<1>,
    app: AppId,
    source: String,
    /// The stored Secret itself is Opaque, because Kubernetes acts on some other types.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    kind: Option<String>,
    hash: Digest,
}

impl KeptSecret {
    /// The annotation that `flotilla restore` puts on those that it creates.
    pub const RESTORED_ANNOTATION: &str = "flotilla.dev/restored";

    /// Returns the label selector for all kept Secrets.
    pub fn selector() -> String {
        format!("{}={LABEL_VALUE}", label::HOLDS)
    }

    pub fn object_name(&self) -> String {
        let identity = format!("{}/{}/{}", self.app, self.source, self.value.hash);
        format!("flotilla-kept-{}-{}", self.app.name, Digest::of(identity).short(32))
    }

    /// Returns the Secret to store. It has no owner, because an owner cannot be in another namespace.
    pub fn to_secret(&self) -> Secret {
        let DeliverableSecret { kind, data, hash } = self.value.clone();
        let header =
            Header { format: FormatVersion, app: self.app.clone(), source: self.source.clone(), kind, hash };
        Secret {
            metadata: ObjectMeta {
                name: Some(self.object_name()),
                labels: Some([(label::HOLDS.into(), LABEL_VALUE.into())].into()),
                annotations: Some([(HEADER_ANNOTATION.into(), serde_json::json!(header).to_string())].into()),
                ..ObjectMeta::default()
            },
            // The hash in the header must stay that of the data.
            immutable: Some(true),
            data: Some(data),
            ..Secret::default()
        }
    }

    /// An error never quotes the data.
    pub fn from_secret(stored: Secret) -> Result<Self, String> {
        let ObjectMeta { name, annotations, creation_timestamp, .. } = stored.metadata;
        let annotations = annotations.unwrap_or_default();
        let header = annotations.get(HEADER_ANNOTATION).map_or("", String::as_str);
        let Header { app, source, kind, hash, .. } = serde_json::from_str(header)
            .map_err(|error| format!("its annotation {HEADER_ANNOTATION} cannot be read: {error}"))?;
        let restored = creation_timestamp.filter(|_| annotations.contains_key(Self::RESTORED_ANNOTATION));
        let value = DeliverableSecret { kind, data: stored.data.unwrap_or_default(), hash };
        let kept = Self { app, source, value, restored: restored.map(|time| time.0) };
        if name != Some(kept.object_name()) {
            return Err(format!("its name does not fit its annotation {HEADER_ANNOTATION}"));
        }
        Ok(kept)
    }
}
