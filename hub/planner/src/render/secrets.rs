//! Adds to a child set the Secrets that the app refers to and that are labelled for delivery. Any other Secret is
//! expected to exist on the member.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::blocks::StringMap;
use flotilla_proto::{AppId, Digest, MAX_CHILD_SET_BYTES, annotation};
use serde_json::{Value, json};

use super::{
    builder::ChildBuilder,
    registry::pod_spec_of,
    secret_values::{SecretValue, SecretValues},
};
use crate::{
    model::DeliverableSecret,
    revision::{for_each_pod_secret_ref, pin},
};

/// How a delivered Secret is named on the member.
enum CopyName {
    WithHash,
    WithoutHash,
    SameAsSource,
}

pub(super) struct SecretDelivery<'a> {
    secrets: &'a SecretValues<'a>,
    revision: Digest,
    /// The short hash of each Secret in the child set that is being rendered.
    pub used: StringMap,
    /// The name of each copy, with that of its source.
    names: BTreeSet<(String, String)>,
}

impl<'a> SecretDelivery<'a> {
    pub fn new(secrets: &'a SecretValues<'a>, revision: Digest) -> Self {
        Self { secrets, revision, used: StringMap::new(), names: BTreeSet::new() }
    }

    /// Points each reference in the generated children at the app's copy of that Secret, if it is delivered. Returns
    /// those copies, and the Secrets that `spec.secrets` asks for under their own names.
    pub fn deliver(&mut self, builder: &ChildBuilder, generated: &mut [Value]) -> Result<Vec<Value>, String> {
        let mut copies = BTreeMap::new();
        for child in generated {
            let (list, key) = if let Some(pod_spec) = pod_spec_of(child) {
                // Pods read these only at start, so the hash goes into the name and a new value restarts them.
                for_each_pod_secret_ref(pod_spec, &mut |reference| {
                    copies.extend(self.redirect(builder, reference, CopyName::WithHash))
                });
                (pod_spec.get_mut("imagePullSecrets"), "name")
            } else {
                (child.pointer_mut("/spec/tls"), "secretName")
            };
            let items = list.and_then(Value::as_array_mut).into_iter().flatten();
            for reference in items.filter_map(|item| item.get_mut(key)) {
                copies.extend(self.redirect(builder, reference, CopyName::WithoutHash));
            }
        }
        for name in builder.spec.secrets.iter().flatten() {
            copies.extend(self.redirect(builder, &mut json!(name), CopyName::SameAsSource));
        }
        self.check_names()?;
        Ok(copies.into_values().collect())
    }

    fn check_names(&self) -> Result<(), String> {
        let mut pairs = self.names.iter().zip(self.names.iter().skip(1));
        pairs.find(|((name, _), (next_name, _))| name == next_name).map_or(
            Ok(()),
            |((name, first), (_, second))| {
                Err(format!(
                    "the Secrets {first} and {second} would both be delivered as {name}; rename one of them"
                ))
            },
        )
    }

    /// Rewrites one reference, and returns the name and content of the copy. Does nothing if the Secret is not delivered.
    fn redirect(
        &mut self,
        builder: &ChildBuilder,
        reference: &mut Value,
        copy_name: CopyName,
    ) -> Option<(String, Value)> {
        let source = reference.as_str()?.to_owned();
        let secret = self.secrets.get(self.revision, &source)?;
        let hash = secret.short_hash();
        let base_name = copy_base_name(builder.app, &source);
        let name = match copy_name {
            CopyName::WithHash => format!("{base_name}-{hash}"),
            CopyName::WithoutHash => base_name,
            CopyName::SameAsSource => source.clone(),
        };
        let copy = match secret {
            SecretValue::Known(secret) => builder.secret(&name, secret),
            SecretValue::OnMember(_) => builder.kept_secret(&name),
        };
        *reference = json!(name);
        self.names.insert((name.clone(), source.clone()));
        self.used.insert(source, hash);
        Some((name, copy))
    }

    /// Returns the error for a child set that is too large, if delivered Secrets make up most of it.
    pub fn explain_size(&self, child_set_bytes: usize) -> Option<String> {
        let encoded_size = |secret: &DeliverableSecret| {
            secret.data.values().map(|value| value.0.len().div_ceil(3) * 4).sum::<usize>()
        };
        let sizes = || {
            self.used.keys().filter_map(|name| match self.secrets.get(self.revision, name)? {
                SecretValue::Known(secret) => Some((encoded_size(secret), name)),
                SecretValue::OnMember(_) => None,
            })
        };
        let total: usize = sizes().map(|(size, _)| size).sum();
        let (size, name) = sizes().max().filter(|_| total * 2 > child_set_bytes)?;
        Some(format!(
            "the Secret {name} takes {} KiB in base64, and all of a cluster's children together may take {} KiB; \
             make it smaller, or take its label off and put it on the members yourself under another name",
            size.div_ceil(1024),
            MAX_CHILD_SET_BYTES / 1024
        ))
    }
}

impl ChildBuilder<'_> {
    fn secret(&self, name: &str, source: &DeliverableSecret) -> Value {
        let mut secret = self.object("v1", "Secret", name, &None, &None);
        (secret["type"], secret["data"]) = (json!(source.kind), json!(source.data));
        // The status shows the child set's digest. Including the keyed hash stops anyone guessing values from that.
        secret["metadata"]["annotations"]["flotilla.dev/secret-hash"] = json!(source.hash);
        secret
    }

    /// Returns a Secret with no data, which tells the agent to keep the one of this name that it has.
    pub(super) fn kept_secret(&self, name: &str) -> Value {
        self.object("v1", "Secret", name, &None, &Some([(annotation::KEEP.into(), "true".into())].into()))
    }
}

/// Returns the name of an app's copy of a Secret, without the hash.
fn copy_base_name(app: &AppId, source: &str) -> String {
    format!("{}-{}", app.name, source[..source.floor_char_boundary(160)].trim_end_matches(['.', '-']))
}

/// Returns whether `copy` is a name under which the Secret `source` is delivered for an app.
pub fn is_copy_of_secret(copy: &str, app: &AppId, source: &str) -> bool {
    let is_hash =
        |text: &str| text.len() == pin::SHORT_DIGITS && text.bytes().all(|digit| digit.is_ascii_hexdigit());
    copy == source
        || copy
            .strip_prefix(&copy_base_name(app, source))
            .is_some_and(|rest| rest.is_empty() || rest.strip_prefix('-').is_some_and(is_hash))
}
