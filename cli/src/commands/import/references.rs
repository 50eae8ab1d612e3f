//! Finds the other objects that an object names.

use std::collections::BTreeSet;

use serde_json::Value;

use super::fields::{group_kind, name, text};

/// The fields that hold free text, in which a program may be told the name of an object.
const TEXT_FIELDS: [&str; 6] = ["annotations", "args", "command", "data", "resourceNames", "value"];

const SECRET_FIELD_ENDINGS: [&str; 5] = ["secret", "secrets", "secretname", "secretref", "secretkeyref"];

#[derive(Default)]
pub struct References {
    /// The kind and name in each field that is meant for a reference.
    pub named: BTreeSet<(String, String)>,
    /// The words in free text and in custom resources. Any of them may be a name.
    pub words: BTreeSet<String>,
}

impl References {
    pub fn of(object: &Value) -> Self {
        let kind = group_kind(object);
        let is_custom = kind.matches('.').count() > 1 && !kind.ends_with(".k8s.io");
        let mut references = Self::default();
        for (key, field) in object.as_object().into_iter().flatten() {
            let is_text = TEXT_FIELDS.contains(&key.as_str()) || (is_custom && key == "spec");
            references.collect(field, key, "", is_text);
        }
        references
    }

    pub fn names(&self, kind: &str, name: &str) -> bool {
        self.named.contains(&(kind.into(), name.into()))
    }

    pub fn may_name(&self, kind: &str, name: &str) -> bool {
        self.names(kind, name) || self.words.contains(name)
    }

    pub fn names_of_kind<'a>(&'a self, kind: &'a str) -> impl Iterator<Item = &'a str> {
        self.named.iter().filter(move |(named_kind, _)| named_kind == kind).map(|(_, name)| name.as_str())
    }

    fn collect(&mut self, value: &Value, key: &str, parent_key: &str, is_text: bool) {
        match value {
            _ if ["labels", "matchLabels", "selector", "kubectl.kubernetes.io/default-container"]
                .contains(&key) => {}
            Value::Array(items) => items.iter().for_each(|item| self.collect(item, key, parent_key, is_text)),
            Value::Object(fields) => {
                let typed_name = value["kind"].as_str().zip(value["name"].as_str());
                self.named.extend(typed_name.map(|(kind, name)| (kind.into(), name.into())));
                for (child_key, field) in
                    fields.iter().filter(|(key, _)| typed_name.is_none() || *key != "name")
                {
                    self.collect(field, child_key, key, is_text || TEXT_FIELDS.contains(&child_key.as_str()));
                }
            }
            Value::String(string) if is_text => {
                let words = string.split(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c));
                // A Service is also named by the first label of a host name.
                let words = words.flat_map(|word| word.split('.').take(1).chain([word]));
                self.words.extend(words.map(str::to_owned));
            }
            _ => {}
        }
        if let Some(name) = value.as_str()
            && !["annotations", "data"].contains(&parent_key)
            && let Some(kind) = kind_named_by(if key == "name" { parent_key } else { key })
        {
            self.named.insert((kind.into(), name.into()));
        }
    }
}

/// Returns the kind of object that a field refers to, going by the field's name.
fn kind_named_by(field: &str) -> Option<&'static str> {
    Some(match field.to_lowercase().as_str() {
        "claimname" => "PersistentVolumeClaim",
        "serviceaccount" | "serviceaccountname" => "ServiceAccount",
        "service" | "servicename" | "backendrefs" | "backendref" => "Service",
        "parentrefs" => "Gateway",
        "scaletargetref" => "Deployment",
        "certificaterefs" => "Secret",
        field if SECRET_FIELD_ENDINGS.iter().any(|ending| field.ends_with(ending)) => "Secret",
        field if field.contains("configmap") => "ConfigMap",
        _ => return None,
    })
}

/// Returns the name of the Secret that an operator makes from this object, if it makes one.
pub fn produced_secret(object: &Value) -> Option<&str> {
    match text(&object["kind"]) {
        "Certificate" => object["spec"]["secretName"].as_str(),
        "ExternalSecret" | "SealedSecret" => object["spec"]["target"]["name"].as_str().or(Some(name(object))),
        _ => None,
    }
}
