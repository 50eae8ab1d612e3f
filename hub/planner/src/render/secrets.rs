//! Delivers the Secrets that an app refers to and the hub has on offer. Any other is expected on the member.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use flotilla_crds::{WebAppSpec, blocks::StringMap};
use flotilla_proto::{AppId, Digest, MAX_CHILD_SET_BYTES, annotation};
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::Parts;

/// The Secrets on offer in one namespace, by name.
pub type Deliverables = BTreeMap<String, Deliverable>;

#[derive(Clone, PartialEq)]
pub struct Deliverable {
    pub kind: Option<String>,
    pub data: BTreeMap<String, ByteString>,
    /// Keyed with a secret of the fleet, so that it says nothing about the values.
    pub hash: Digest,
}

impl fmt::Debug for Deliverable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

pub(crate) struct Delivery<'a> {
    at_hand: &'a Deliverables,
    /// The short hash of each Secret that was delivered before.
    remembered: &'a StringMap,
    /// The same, for the child set that is being rendered.
    pub used: StringMap,
}

impl<'a> Delivery<'a> {
    pub(super) fn new(at_hand: &'a Deliverables, remembered: &'a StringMap) -> Self {
        Self { at_hand, remembered, used: StringMap::new() }
    }

    /// Points each reference at the app's own copy, and gives those copies.
    pub(super) fn deliver(&mut self, parts: &Parts, pod: &mut Value, routes: &mut [Value]) -> Vec<Value> {
        let mut children = BTreeMap::new();
        let mut redirect = |reference: &mut Value, rolls_pods: bool| {
            let Some(source) = reference.as_str().map(str::to_owned) else { return };
            let at_hand = self.at_hand.get(&source);
            let Some(hash) =
                at_hand.map(|secret| secret.hash.short(8)).or(self.remembered.get(&source).cloned())
            else {
                return;
            };
            let suffix = if rolls_pods { format!("-{hash}") } else { String::new() };
            let name = copy_name(parts.app, &source) + &suffix;

            let mut child = parts.child("v1", "Secret", &name, &None, &None);
            match at_hand {
                Some(secret) => {
                    (child["type"], child["data"]) = (json!(secret.kind), json!(secret.data));
                    // The whole hash salts the child set's digest, which the status shows.
                    child["metadata"]["annotations"]["flotilla.dev/secret-hash"] = json!(secret.hash);
                }
                None => child = parts.kept_secret(&name),
            }
            *reference = json!(name);
            children.insert(name, child);
            self.used.insert(source, hash);
        };
        each_read_by_pods(pod, &mut |reference| redirect(reference, true));
        let pulls = pod.get_mut("imagePullSecrets").into_iter().map(|list| (list, "name"));
        let certificates = routes
            .iter_mut()
            .filter_map(|route| route.pointer_mut("/spec/tls"))
            .map(|list| (list, "secretName"));
        for (list, key) in pulls.chain(certificates) {
            list.as_array_mut()
                .into_iter()
                .flatten()
                .filter_map(|item| item.get_mut(key))
                .for_each(|reference| redirect(reference, false));
        }
        children.into_values().collect()
    }

    /// Refuses a child set of so many bytes if it is the delivered Secrets that take it over the limit.
    pub(super) fn check_size(&self, bytes: usize) -> Result<(), String> {
        let encoded = |secret: &Deliverable| {
            secret.data.values().map(|value| value.0.len().div_ceil(3) * 4).sum::<usize>()
        };
        let sizes = || self.used.keys().filter_map(|name| Some((encoded(self.at_hand.get(name)?), name)));
        let of_secrets: usize = sizes().map(|(size, _)| size).sum();
        match sizes().max() {
            Some((size, name)) if bytes > MAX_CHILD_SET_BYTES && of_secrets * 2 > bytes => Err(format!(
                "the Secret {name} takes {} KiB in base64, and all of a cluster's children together may take {} KiB; \
                 make it smaller, or take its label off and put it on the members yourself under another name",
                size.div_ceil(1024),
                MAX_CHILD_SET_BYTES / 1024
            )),
            _ => Ok(()),
        }
    }
}

impl Parts<'_> {
    /// Tells the agent to keep the Secret of this name that it has.
    pub(super) fn kept_secret(&self, name: &str) -> Value {
        self.child("v1", "Secret", name, &None, &Some([(annotation::KEEP.into(), "true".into())].into()))
    }
}

/// The Secrets that a spec may refer to, on any cluster.
pub fn secrets_named_in(spec: &WebAppSpec) -> BTreeSet<String> {
    secret_names(&json!(spec))
}

/// The same, for a spec as JSON.
pub(crate) fn secret_names(spec: &Value) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    let mut note = |name: &Value| names.extend(name.as_str().map(str::to_owned));
    for part in spec["overrides"].as_array().into_iter().flatten().chain([spec]) {
        each_read_by_pods(&mut json!([part["env"], part["envFrom"], part["podSpec"]]), &mut |name| {
            note(name)
        });
        let lists = [
            (&part["imagePullSecrets"], "name"),
            (&part["podSpec"]["imagePullSecrets"], "name"),
            (&part["ingress"]["tls"], "secretName"),
        ];
        for (list, key) in lists {
            list.as_array().into_iter().flatten().for_each(|item| note(&item[key]));
        }
    }
    names
}

/// The name of an app's copy of a Secret, before the hash that is added to one that pods read.
fn copy_name(app: &AppId, source: &str) -> String {
    format!("{}-{}", app.name, source[..source.floor_char_boundary(160)].trim_end_matches(['.', '-']))
}

/// Whether `copy` is a name under which the Secret `source` is delivered for an app.
pub fn is_copy_of_secret(copy: &str, app: &AppId, source: &str) -> bool {
    let is_hash = |text: &str| text.len() == 8 && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    copy.strip_prefix(&copy_name(app, source))
        .is_some_and(|rest| rest.is_empty() || rest.strip_prefix('-').is_some_and(is_hash))
}

fn each_read_by_pods(value: &mut Value, visit: &mut impl FnMut(&mut Value)) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| each_read_by_pods(item, visit)),
        Value::Object(fields) => {
            for (key, field) in fields {
                if !matches!(key.as_str(), "secretKeyRef" | "secretRef" | "secret" | "nodePublishSecretRef") {
                    each_read_by_pods(field, visit);
                    continue;
                }
                let names = field
                    .as_object_mut()
                    .into_iter()
                    .flatten()
                    .filter(|(key, _)| *key == "name" || *key == "secretName");
                names.for_each(|(_, name)| visit(name));
            }
        }
        _ => {}
    }
}
