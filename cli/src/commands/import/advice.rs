//! The notes on what the printed apps need from the user or from the members.

use std::collections::BTreeSet;

use flotilla_planner::format::short_list;
use flotilla_proto::capability::{BASE_KINDS, DEFAULT_ALLOWED_KINDS};
use serde_json::{Value, json};

use super::{
    fields::{CRON_JOB, STATEFUL_SET, entries, group_kind, is_kind, items, kind_and_name, name, text},
    notes::ImportNotes,
};

/// Client-side apply keeps a copy of the object in an annotation, and annotations may have this much in all.
const MAX_CLIENT_SIDE_APPLY_BYTES: usize = 256 * 1024;

pub fn add(apps: &[Value], notes: &mut ImportNotes) {
    for app in apps {
        notes.add_about(app, advice_for(&app["spec"]));
        notes.add_about(app, advice_for_hooks(&app["spec"]["hooks"], apps.len() > 1));
    }
    let objects = apps.iter().flat_map(|app| items(&app["spec"]["objects"]));
    let base_kinds =
        BASE_KINDS.map(|(version, kind)| group_kind(&json!({"apiVersion": version, "kind": kind})));
    let is_allowed =
        |kind: &String| base_kinds.contains(kind) || DEFAULT_ALLOWED_KINDS.contains(&kind.as_str());
    let kinds: BTreeSet<_> = objects.map(group_kind).filter(|kind| !is_allowed(kind)).collect();
    if !kinds.is_empty() {
        notes.add(format!(
            "each member must add these kinds to its agent's allowKinds: {}",
            Vec::from_iter(kinds).join(",")
        ));
    }
}

fn advice_for_hooks(hooks: &Value, has_other_apps: bool) -> Vec<String> {
    let names = |hooks: &[&Value]| short_list(hooks.iter().map(|hook| text(&hook["name"])));
    let [before, after] = ["before", "after"].map(|when| Vec::from_iter(items(&hooks[when])));
    let mut advice = Vec::new();
    if !before.is_empty() {
        advice.push(format!(
            "its before hooks ({}) run on one cluster of the fleet; write per: Cluster for one that every cluster \
             needs, as when each has its own database",
            names(&before)
        ));
    }
    if !before.is_empty() && has_other_apps {
        advice
            .push("its before hooks hold back only this app, and the other apps do not wait for them".into());
    }
    if !after.is_empty() {
        advice.push(format!(
            "its after hooks ({}) run on every cluster; write per: Fleet for one that must run only once",
            names(&after)
        ));
    }
    let unlimited: Vec<_> =
        before.into_iter().chain(after).filter(|hook| hook["timeout"].is_null()).collect();
    if !unlimited.is_empty() {
        advice.push(format!(
            "each try of {} may take 10m, where the Job had no deadline; set timeout if that is too short",
            names(&unlimited)
        ));
    }
    advice
}

fn advice_for(spec: &Value) -> Vec<String> {
    let mut advice = Vec::new();
    let objects = || items(&spec["objects"]);
    if spec["cronJobs"].is_array() {
        advice.push(format!(
            "its cron jobs ({}) have per: Fleet, so each runs on one cluster and no work is done twice; write per: \
             Cluster for one that every cluster needs",
            short_list(items(&spec["cronJobs"]).map(|job| text(&job["name"])))
        ));
    }
    for cron_job in objects().filter(|object| is_kind(object, CRON_JOB)) {
        advice.push(format!(
            "{} does not fit in cronJobs, so it is in objects and runs on every cluster",
            kind_and_name(cron_job)
        ));
    }
    if objects().any(|object| is_kind(object, STATEFUL_SET) || is_kind(object, "PersistentVolumeClaim")) {
        advice.push(
            "it has data, so failover and drain do not move it unless placement.moveWithoutData is true"
                .into(),
        );
    }
    let config_maps: Vec<_> = objects().filter(|object| is_kind(object, "ConfigMap")).map(name).collect();
    if !config_maps.is_empty()
        && entries(&spec["podAnnotations"]).any(|(key, _)| key.starts_with("checksum/"))
    {
        advice.push(format!(
            "editing the ConfigMap {} in objects restarts no pod; change the checksum in podAnnotations with it",
            short_list(config_maps)
        ));
    }
    let is_image_character = |c: char| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c);
    let image = text(&spec["image"]);
    let repository =
        image.rsplit('/').next().and_then(|last| last.split([':', '@']).next()).unwrap_or_default();
    if !image.chars().all(is_image_character)
        || image.ends_with(':')
        || repository.is_empty()
        || repository.contains(char::is_uppercase)
    {
        advice.push(format!("the hub will refuse the image {image:?}; write a reference such as nginx:1.27"));
    }
    if spec.to_string().len() > MAX_CLIENT_SIDE_APPLY_BYTES - 1024 {
        advice.push("it is too large for a client-side apply; use kubectl apply --server-side".into());
    }
    advice
}
