//! Finds the label selectors in an object, and what they select.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::fields::{entries, is_kind, items, kind_and_name, pod_labels, template};

pub struct PodSelector {
    terms: Value,
    /// Whether it selects Services. Otherwise it selects pods.
    is_for_services: bool,
    /// Whether it says what its object is for, unlike a NetworkPolicy's peers or a pod's affinity.
    pub is_subject: bool,
}

impl PodSelector {
    /// Returns the labels by which this selector would choose an object or its pods, if it can choose them at all.
    pub fn labels_of<'a>(&self, target: &'a Value) -> Option<&'a Value> {
        match self.is_for_services {
            true => is_kind(target, "Service").then(|| &target["metadata"]["labels"]),
            false => template(target).map(|_| pod_labels(target)),
        }
    }

    pub fn selects(&self, target: &Value) -> bool {
        self.labels_of(target).is_some_and(|labels| self.matches(labels))
    }

    pub fn matches(&self, labels: &Value) -> bool {
        let satisfies = |expression: &Value| {
            let value = expression["key"].as_str().and_then(|key| labels.get(key));
            let is_listed = items(&expression["values"]).any(|listed| Some(listed) == value);
            match expression["operator"].as_str() {
                Some("In") => is_listed,
                Some("NotIn") => !is_listed,
                Some("Exists") => value.is_some(),
                _ => value.is_none(),
            }
        };
        self.required_labels().all(|(key, value)| labels[key] == *value)
            && items(&self.terms["matchExpressions"]).all(satisfies)
    }

    pub fn selects_everything(&self) -> bool {
        self.required_labels().next().is_none() && items(&self.terms["matchExpressions"]).next().is_none()
    }

    pub fn uses_key(&self, key: &str) -> bool {
        self.required_labels().any(|(required, _)| required == key)
            || items(&self.terms["matchExpressions"]).any(|expression| expression["key"] == key)
    }

    /// A Service has its labels directly in its selector, and other kinds have them under `matchLabels`.
    fn required_labels(&self) -> impl Iterator<Item = (&String, &Value)> {
        entries(&self.terms).chain(entries(&self.terms["matchLabels"])).filter(|(_, value)| value.is_string())
    }
}

/// Visits each selector of pods or Services, with whether it is the object's subject. The selector by which a workload
/// finds its own pods is left out.
pub fn for_each_mut(object: &mut Value, visit: &mut impl FnMut(&mut Value, bool)) {
    fn visit_nested(value: &mut Value, visit: &mut impl FnMut(&mut Value, bool)) {
        match value {
            Value::Array(items) => items.iter_mut().for_each(|item| visit_nested(item, visit)),
            Value::Object(fields) => {
                for (key, field) in fields {
                    match key.as_str() {
                        "podSelector" | "labelSelector" if field.is_object() => visit(field, false),
                        _ => visit_nested(field, visit),
                    }
                }
            }
            _ => {}
        }
    }
    let has_subject = template(object).is_none() && !is_kind(object, "PersistentVolumeClaim");
    for (key, field) in object.get_mut("spec").and_then(Value::as_object_mut).into_iter().flatten() {
        match key.as_str() {
            "selector" | "podSelector" | "endpointSelector" if has_subject && field.is_object() => {
                visit(field, true)
            }
            _ => visit_nested(field, visit),
        }
    }
}

pub fn of(object: &Value) -> Vec<PodSelector> {
    let is_for_services = object["kind"] == "ServiceMonitor";
    let mut found = Vec::new();
    for_each_mut(&mut object.clone(), &mut |terms, is_subject| {
        found.push(PodSelector { terms: terms.clone(), is_for_services, is_subject })
    });
    found
}

/// Returns the selector that says which pods or Services an object is for.
pub fn subject_of(object: &Value) -> Option<PodSelector> {
    of(object).into_iter().find(|selector| selector.is_subject)
}

/// Returns the objects that select other pods or Services in `after` than in `before`. Only the objects that are in
/// both count.
pub fn changed_selections(before: &[Value], after: &[Value]) -> Vec<String> {
    let titles = |objects: &[Value]| objects.iter().map(kind_and_name).collect::<BTreeSet<_>>();
    let in_both = &titles(before) & &titles(after);
    let selections = |objects: &[Value]| {
        let objects: Vec<_> =
            objects.iter().filter(|object| in_both.contains(&kind_and_name(object))).collect();
        let selected_by = |selector: &PodSelector| {
            let targets = objects.iter().filter(|target| selector.selects(target));
            targets.map(|target| kind_and_name(target)).collect::<BTreeSet<_>>()
        };
        let of_object = |object: &Value| of(object).iter().map(selected_by).collect::<BTreeSet<_>>();
        objects.iter().map(|object| (kind_and_name(object), of_object(object))).collect::<BTreeMap<_, _>>()
    };
    let (before, after) = (selections(before), selections(after));
    in_both.iter().filter(|title| before.get(*title) != after.get(*title)).cloned().collect()
}
