//! Prepares Secrets for delivery, and lists in `spec.secrets` those that are needed under their own names.
//!
//! Pods and Ingresses that Flotilla renders get a copy under another name, and need no entry.

use std::collections::BTreeSet;

use flotilla_planner::{format::short_list, secrets_named_in};
use flotilla_proto::label;
use serde_json::{Value, json};

use super::{
    app::FittedApp,
    fields::{entries, is_same_object, items, kind_and_name, name, pod_spec},
    notes::ImportNotes,
    references::References,
};

const MAX_LISTED_SECRETS: usize = 64;

/// The Secrets that one app uses.
struct SecretUses {
    /// The hub points these references at its copies.
    redirected: BTreeSet<String>,
    /// What is named where the hub changes nothing.
    fixed: References,
}

impl SecretUses {
    fn of(app: &FittedApp) -> Self {
        let spec = serde_json::from_value(app.spec.clone());
        let mut fixed = References::default();
        for child in &app.children {
            let References { named, words } = References::of(child);
            fixed.words.extend(words);
            let is_generated = app.generated.iter().any(|object| is_same_object(object, child));
            if !is_generated || (pod_spec(child).is_null() && child["kind"] != "Ingress") {
                fixed.named.extend(named);
            }
        }
        Self { redirected: spec.as_ref().map(secrets_named_in).unwrap_or_default(), fixed }
    }
}

/// Labels each Secret for delivery, and lists it in one app if it needs that. Two apps cannot both own it.
pub fn deliver(secrets: &mut [Value], apps: &mut [FittedApp], notes: &mut ImportNotes) {
    let uses: Vec<_> = apps.iter().map(SecretUses::of).collect();
    for secret in secrets {
        let secret_name = name(secret).to_owned();
        let is_redirected = uses.iter().any(|uses| uses.redirected.contains(&secret_name));
        let namesake = || {
            (0..apps.len()).rev().max_by_key(|&app| secret_name.starts_with(name(&apps[app].generated[0])))
        };
        let owner = (uses.iter().position(|uses| uses.fixed.names("Secret", &secret_name)))
            .or_else(|| uses.iter().position(|uses| uses.fixed.words.contains(&secret_name)))
            .or_else(|| namesake().filter(|_| !is_redirected));
        let other_users = (0..apps.len())
            .filter(|&app| Some(app) != owner && uses[app].fixed.names("Secret", &secret_name));
        let other_users: Vec<_> = other_users.map(|app| name(&apps[app].generated[0])).collect();
        if let Some(owner) = owner.filter(|_| !other_users.is_empty()) {
            notes.add(format!(
                "Secret {secret_name} goes with the app {}, and also serves {}; place that app wherever they run",
                name(&apps[owner].generated[0]),
                short_list(other_users)
            ));
        }
        match owner.map(|app| &mut apps[app].spec["secrets"]) {
            Some(listed) if items(listed).count() < MAX_LISTED_SECRETS => {
                *listed = items(listed).cloned().chain([json!(secret_name)]).collect()
            }
            Some(_) => notes.add_loss(
                kind_and_name(secret),
                &format!("is not delivered under its own name, because an app may list {MAX_LISTED_SECRETS} Secrets"),
            ),
            None => {}
        }
        note_undelivered_metadata(secret, apps, notes);
        secret["metadata"]["labels"][label::DELIVER] = json!("true");
    }
}

/// Notes the labels and annotations that something on a member may look for.
fn note_undelivered_metadata(secret: &Value, apps: &[FittedApp], notes: &mut ImportNotes) {
    let is_on_app =
        |key: &str| apps.iter().any(|app| app.generated[0]["metadata"]["labels"].get(key).is_some());
    let labels = entries(&secret["metadata"]["labels"]).filter(|(key, _)| {
        !is_on_app(key) && !key.starts_with("app.kubernetes.io/") && *key != label::DELIVER
    });
    let keys: Vec<_> =
        labels.chain(entries(&secret["metadata"]["annotations"])).map(|(key, _)| key).collect();
    if !keys.is_empty() {
        let note = format!("members get its type and data, but not its metadata ({})", short_list(keys));
        notes.add_about(secret, [note]);
    }
}
