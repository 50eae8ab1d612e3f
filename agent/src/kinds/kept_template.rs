//! Lets an adopted Deployment keep its pods. Flotilla's labels would change the pod template, and so restart them.
//!
//! While the template is otherwise the same, it keeps the labels that it had. Whatever selects the pods by Flotilla's
//! labels is meanwhile given labels that they do have.

use flotilla_proto::{Digest, label};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

type Labels = Map<String, Value>;

const LABELS_POINTER: &str = "/spec/template/metadata/labels";
const SELECTOR_LABELS: [&str; 3] = [label::APP, label::PROCESS_OF, label::PROCESS];

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct KeptTemplate {
    /// The digest of the desired template at the time of adoption. Any other template gets Flotilla's labels.
    digest: String,
    labels: Labels,
    /// The labels by which Flotilla would select the pods.
    selected_by: Labels,
}

impl KeptTemplate {
    /// Returns `None` unless the live template has all the desired labels, apart from some that Flotilla adds.
    pub fn new(live: &Value, desired: &Value) -> Option<Self> {
        let (labels, desired_labels) = (labels_of(live)?, labels_of(desired)?);
        let is_selector_label = |key: &str| SELECTOR_LABELS.contains(&key);
        let is_added = |key: &str| is_selector_label(key) || [label::NAME, label::MANAGED_BY].contains(&key);
        let mut lacking =
            desired_labels.iter().filter(|&(key, value)| labels.get(key) != Some(value)).peekable();
        if lacking.peek().is_none() || !lacking.all(|(key, _)| is_added(key)) {
            return None;
        }
        let mut selected_by = desired_labels.clone();
        selected_by.retain(|key, _| is_selector_label(key));
        Some(Self { digest: digest_of(desired), labels: labels.clone(), selected_by })
    }

    /// Puts the kept labels into a template that has not changed since the adoption. Returns whether it did.
    pub fn restore(&self, desired: &mut Value) -> bool {
        let is_unchanged = digest_of(desired) == self.digest;
        let labels = desired.pointer_mut(LABELS_POINTER).filter(|_| is_unchanged);
        labels.map(|labels| *labels = self.labels.clone().into()).is_some()
    }

    pub fn is_in_effect(&self, live: &Value) -> bool {
        labels_of(live) == Some(&self.labels)
    }

    /// `pod_labels` are those that the pods of this template and of the next both have.
    pub fn substitution(self, pod_labels: Labels) -> Option<Substitution> {
        let is_usable = !self.selected_by.is_empty() && !pod_labels.is_empty();
        is_usable.then_some(Substitution { from: self.selected_by, to: pod_labels })
    }
}

fn labels_of(workload: &Value) -> Option<&Labels> {
    workload.pointer(LABELS_POINTER)?.as_object()
}

fn digest_of(workload: &Value) -> String {
    Digest::of(workload["spec"]["template"].to_string()).short(16).to_string()
}

/// Replaces some labels in a selector with others.
#[derive(Serialize, Deserialize)]
pub struct Substitution {
    from: Labels,
    to: Labels,
}

impl Substitution {
    /// Changes each `selector` or `matchLabels` within `value` that has all the labels to replace.
    pub fn apply(&self, value: &mut Value) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply(item)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    if let ("selector" | "matchLabels", Some(labels)) = (key.as_str(), field.as_object_mut())
                        && self.from.iter().all(|(key, value)| labels.get(key) == Some(value))
                    {
                        labels.retain(|key, _| !self.from.contains_key(key));
                        labels.extend(self.to.clone());
                    } else {
                        self.apply(field);
                    }
                }
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn deployment(labels: Value, image: &str) -> Value {
        json!({"spec": {"template": {"metadata": {"labels": labels}, "spec": {"image": image}}}})
    }

    #[test]
    fn the_labels_are_kept_until_the_template_changes() {
        let live = deployment(json!({"app": "old"}), "a");
        let desired = |image| deployment(json!({"app": "old", label::APP: "shop"}), image);
        let kept = KeptTemplate::new(&live, &desired("a")).unwrap();
        let (mut same, mut changed) = (desired("a"), desired("b"));
        assert!(kept.restore(&mut same) && !kept.restore(&mut changed));
        assert_eq!((same, changed), (live.clone(), desired("b")));
        assert!(
            KeptTemplate::new(&live, &deployment(json!({"tier": "new", label::APP: "shop"}), "a")).is_none()
        );
    }

    #[test]
    fn only_selectors_of_these_pods_are_changed() {
        let labels = |value: Value| value.as_object().cloned().unwrap();
        let substitution =
            Substitution { from: labels(json!({label::APP: "shop"})), to: labels(json!({"app": "old"})) };
        let selectors = |first: Value| json!([{"selector": first}, {"selector": {"matchLabels": first}}, {"selector": {label::APP: "cart"}}]);
        let mut spec = selectors(json!({label::APP: "shop"}));
        substitution.apply(&mut spec);
        assert_eq!(spec, selectors(json!({"app": "old"})));
    }
}
