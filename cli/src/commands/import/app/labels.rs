//! Splits labels into those that the whole app has in common and those of a single object.

use flotilla_proto::label;
use serde_json::{Map, Value};

use super::compare::is_flotillas;
use crate::commands::import::fields::{entries, name, or_null, pod_labels, template};

pub struct CommonLabels {
    app: String,
    labels: Map<String, Value>,
}

impl CommonLabels {
    /// Returns the labels that all objects and pods have. `workloads` starts with the app's Deployment.
    ///
    /// Pods often lack some labels of the objects. The second choice has those too, for a patch to take off the pods.
    pub fn candidates(workloads: &[Value], objects: &[Value]) -> (Self, Option<Self>) {
        let on_objects = || workloads.iter().chain(objects).map(|object| &object["metadata"]["labels"]);
        let on_pods = workloads.iter().filter(|object| template(object).is_some()).map(pod_labels);
        let everywhere = Self::shared_by(&workloads[0], on_objects().chain(on_pods).collect());
        let apart_from_pods = Self::shared_by(&workloads[0], on_objects().collect());
        let differs = apart_from_pods.labels != everywhere.labels;
        (everywhere, differs.then_some(apart_from_pods))
    }

    /// An object's own label wins over a common one, so the values may differ as long as every map has the key.
    fn shared_by(main: &Value, maps: Vec<&Value>) -> Self {
        let is_common = |(key, value): &(&String, &Value)| {
            let is_default = *key == label::NAME && *value == name(main);
            !is_default
                && maps.iter().all(|map| map.get(key).is_some())
                && maps.iter().filter(|map| map[key] == **value).count() > 1
        };
        let labels = entries(&main["metadata"]["labels"]).filter(is_common);
        Self {
            app: name(main).into(),
            labels: labels.map(|(key, value)| (key.clone(), value.clone())).collect(),
        }
    }

    pub fn to_field(&self) -> Value {
        or_null(self.labels.clone())
    }

    /// Returns those of an object's labels that it would not get anyway, or null.
    pub fn own(&self, labels: &Value) -> Value {
        let is_implied = |key: &str, value: &Value| match self.labels.get(key) {
            Some(common) => common == value,
            None => is_flotillas(key) || (key == label::NAME && *value == self.app),
        };
        let own = entries(labels).filter(|(key, value)| !is_implied(key, value));
        or_null(own.map(|(key, value)| (key.clone(), value.clone())).collect::<Value>())
    }
}
