//! What going from one child set to another does on a member: which children come and go, and whose pods restart.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_proto::{GroupKind, annotation};
use serde::Serialize;
use serde_json::Value;

use crate::view::text;

/// The length of the hash that ends the name of a rendered ConfigMap or Secret.
const NAME_HASH_LENGTH: usize = 8;

/// One child before and after a change. A side is null where the child does not exist.
pub struct ChildVersions<'a> {
    /// Its kind and name, as in `Deployment shop`.
    pub title: String,
    pub current: &'a Value,
    pub next: &'a Value,
}

/// Pairs the children of two sets, sorted by title. A ConfigMap or a Secret that is named for its content is paired
/// with its next version.
pub fn pair_children<'a>(current: &'a [Value], next: &'a [Value]) -> Vec<ChildVersions<'a>> {
    let mut groups = BTreeMap::<_, [Vec<&Value>; 2]>::new();
    for (side, children) in [current, next].into_iter().enumerate() {
        for child in children {
            groups.entry((title_without_hash(child), GroupKind::of(child))).or_default()[side].push(child);
        }
    }
    let mut pairs = Vec::new();
    for ((title, _), [current, next]) in groups {
        if let ([current], [next]) = (&current[..], &next[..]) {
            pairs.push(ChildVersions { title, current, next });
            continue;
        }
        // The names of the user's own objects may differ only in what looks like a hash, such as a date.
        for full_title in current.iter().chain(&next).map(|child| title_of(child)).collect::<BTreeSet<_>>() {
            let find = |children: &[&'a Value]| {
                children.iter().copied().find(|child| title_of(child) == full_title).unwrap_or(&Value::Null)
            };
            pairs.push(ChildVersions { current: find(&current), next: find(&next), title: full_title });
        }
    }
    pairs
}

fn title_of(child: &Value) -> String {
    let [kind, name] =
        [&child["kind"], &child["metadata"]["name"]].map(|text| text.as_str().unwrap_or_default());
    format!("{kind} {name}")
}

fn title_without_hash(child: &Value) -> String {
    let title = title_of(child);
    let is_hash = |suffix: &str| {
        suffix.len() == NAME_HASH_LENGTH && suffix.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    let may_have_hash = matches!(kind_of(child).as_str(), "ConfigMap" | "Secret") && !is_kept(child);
    match title.rsplit_once('-') {
        Some((base, suffix)) if may_have_hash && is_hash(suffix) => base.into(),
        _ => title,
    }
}

/// Returns `Kind.group`, or `Kind` alone in the core group.
fn kind_of(child: &Value) -> String {
    GroupKind::of(child).map(|kind| kind.to_string()).unwrap_or_default()
}

/// Returns whether the agent releases this child where it would delete another.
fn is_kept(child: &Value) -> bool {
    let keep = &child["metadata"]["annotations"][annotation::KEEP];
    match kind_of(child).as_str() {
        // On a Secret the annotation marks a stub, as which a preview shows each of them.
        "Secret" => false,
        "PersistentVolumeClaim" => keep != "false",
        _ => keep == "true",
    }
}

fn restarts_pods(current: &Value, next: &Value) -> bool {
    let rolls = matches!(kind_of(next).as_str(), "Deployment.apps" | "StatefulSet.apps" | "DaemonSet.apps");
    rolls
        && next["spec"]["updateStrategy"]["type"] != "OnDelete"
        && current["spec"]["template"] != next["spec"]["template"]
}

/// Each set holds titles, such as `Deployment shop`.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct ChildEffects {
    pub added: BTreeSet<String>,
    pub deleted: BTreeSet<String>,
    /// The children that leave the app, and stay on the member without Flotilla's labels.
    pub released: BTreeSet<String>,
    /// The workloads whose pods are replaced. A CronJob is never one, as a change reaches only its next run.
    pub restarted: BTreeSet<String>,
}

impl ChildEffects {
    pub fn of(pairs: &[ChildVersions]) -> Self {
        let mut effects = Self::default();
        for ChildVersions { title, current, next } in pairs {
            let titles = match (current, next) {
                (Value::Null, _) => &mut effects.added,
                (_, Value::Null) if is_kept(current) => &mut effects.released,
                (_, Value::Null) => &mut effects.deleted,
                _ if restarts_pods(current, next) => &mut effects.restarted,
                _ => continue,
            };
            titles.insert(title.clone());
        }
        effects
    }

    pub fn to_text(&self) -> String {
        let effects = [
            ("adds", &self.added),
            ("deletes", &self.deleted),
            ("releases, and does not delete,", &self.released),
            ("restarts the pods of", &self.restarted),
        ];
        let with_titles = effects.into_iter().filter(|(_, titles)| !titles.is_empty());
        text::lines(with_titles.map(|(verb, titles)| format!("{verb} {}", text::list_all(titles))))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn child(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec})
    }

    fn core(kind: &str, name: &str) -> Value {
        child("v1", kind, name, Value::Null)
    }

    fn with_keep(mut child: Value, keep: &str) -> Value {
        child["metadata"]["annotations"][annotation::KEEP] = json!(keep);
        child
    }

    fn effects(current: &[Value], next: &[Value]) -> String {
        ChildEffects::of(&pair_children(current, next)).to_text()
    }

    #[test]
    fn a_claim_and_a_kept_object_are_released_but_a_secret_is_not() {
        let current = [
            core("PersistentVolumeClaim", "data"),
            with_keep(core("PersistentVolumeClaim", "scratch"), "false"),
            with_keep(core("ConfigMap", "seed-20270101"), "true"),
            with_keep(core("Secret", "db"), "true"),
        ];
        assert_eq!(
            effects(&current, &[core("ConfigMap", "seed-20270102")]),
            "adds ConfigMap seed-20270102\ndeletes PersistentVolumeClaim scratch, Secret db\n\
             releases, and does not delete, ConfigMap seed-20270101, PersistentVolumeClaim data\n"
        );
    }

    #[test]
    fn only_a_workload_that_rolls_restarts_its_pods() {
        let children = |template: &str| {
            let on_delete = json!({"template": template, "updateStrategy": {"type": "OnDelete"}});
            [
                child(
                    "apps/v1",
                    "Deployment",
                    "shop",
                    json!({"template": "same", "minReadySeconds": template}),
                ),
                child("apps/v1", "Deployment", "shop-queue", json!({"template": template})),
                child("apps/v1", "StatefulSet", "cache", json!({"template": template})),
                child("apps/v1", "DaemonSet", "logs", on_delete),
                child("batch/v1", "CronJob", "shop-digest", json!({"jobTemplate": template})),
            ]
        };
        assert_eq!(
            effects(&children("old"), &children("new")),
            "restarts the pods of Deployment shop-queue, StatefulSet cache\n"
        );
    }

    #[test]
    fn children_with_similar_names_or_kinds_are_told_apart() {
        let [first, second] = ["day-20270101", "day-20270102"].map(|name| core("ConfigMap", name));
        let current = [core("ConfigMap", "shop-env-aaaaaaaa"), first.clone(), core("Service", "shop")];
        let other_service = child("serving.knative.dev/v1", "Service", "shop", Value::Null);
        let next =
            [core("ConfigMap", "shop-env-bbbbbbbb"), first, second, core("Service", "shop"), other_service];
        assert_eq!(effects(&current, &next), "adds ConfigMap day-20270102, Service shop\n");
    }
}
