//! The builder for one cluster's children, and the metadata that they all share.

use flotilla_crds::{WebAppSpec, blocks::StringMap};
use flotilla_proto::{AppId, label};
use serde_json::{Value, json};

use crate::{model::Share, revision::RendererVersion};

pub(super) struct ChildBuilder<'a> {
    pub app: &'a AppId,
    /// The revision's spec, with this cluster's overrides and variables applied.
    pub spec: WebAppSpec,
    /// The registry mirror that this cluster's overrides ask for.
    pub registry: Option<String>,
    pub share: Share,
    pub version: RendererVersion,
}

impl ChildBuilder<'_> {
    /// Returns an object's labels. The user's may replace `app.kubernetes.io/name`, but not Flotilla's own.
    pub fn labels(&self, extra: &Option<StringMap>) -> StringMap {
        let mut labels = StringMap::from([(label::NAME.into(), self.app.name.to_string())]);
        labels.extend([&self.spec.common_labels, extra].into_iter().flatten().flat_map(StringMap::clone));
        labels.extend([
            (label::APP.into(), self.app.name.to_string()),
            (label::MANAGED_BY.into(), "flotilla".into()),
        ]);
        labels
    }

    /// Returns the labels that select the app's pods.
    pub fn selector(&self) -> Value {
        json!({label::APP: self.app.name})
    }

    /// Returns an object that has only its type and metadata.
    pub fn object(
        &self,
        api_version: &str,
        kind: &str,
        name: &str,
        labels: &Option<StringMap>,
        annotations: &Option<StringMap>,
    ) -> Value {
        let metadata = json!({
            "name": name,
            "namespace": self.app.namespace,
            "labels": self.labels(labels),
            "annotations": annotations,
        });
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata})
    }

    /// Returns an object that has the app's name and the given spec.
    pub fn object_with_spec(&self, api_version: &str, kind: &str, spec: Value) -> Value {
        let mut object = self.object(api_version, kind, &self.app.name, &None, &None);
        object["spec"] = spec;
        object
    }
}
