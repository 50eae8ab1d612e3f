//! Converts Deployments into `workers`, CronJobs into `cronJobs`, and Jobs into `hooks`.

use std::time::Duration;

use flotilla_crds::{HookTime, duration::HumanDuration};
use serde_json::{Value, json};

use super::{context::NamespaceContext, workload::MAX_VARIABLES};
use crate::commands::import::fields::{
    CRON_JOB, JOB, copy_fields, entries, hook_timeout, is_dns_label, is_kind, items, main_container,
    main_container_index, name, or_null, take, take_fields, take_list, template_path, text, unless,
};

/// A CronJob's Jobs add 11 characters to its name, and that must fit in a label.
const MAX_CRON_JOB_NAME: usize = 52;
const CRON_JOB_FIELDS: [&str; 7] = [
    "schedule",
    "timeZone",
    "suspend",
    "concurrencyPolicy",
    "startingDeadlineSeconds",
    "successfulJobsHistoryLimit",
    "failedJobsHistoryLimit",
];
const JOB_FIELDS: [&str; 3] = ["backoffLimit", "activeDeadlineSeconds", "ttlSecondsAfterFinished"];
/// The fields of its container that a process has under the same name, besides `env`.
const CONTAINER_FIELDS: [&str; 7] =
    ["image", "command", "args", "resources", "readinessProbe", "livenessProbe", "startupProbe"];

pub fn can_be_cron_job(object: &Value) -> bool {
    is_kind(object, CRON_JOB) && is_dns_label(name(object)) && name(object).len() <= MAX_CRON_JOB_NAME
}

/// Returns the list in the spec that a process belongs in.
pub fn list_for<'a>(spec: &'a mut Value, process: &Value, context: &NamespaceContext) -> &'a mut Value {
    if is_kind(process, JOB) {
        let is_after = context.hooks.contains(&(name(process).into(), HookTime::After));
        &mut spec["hooks"][if is_after { "after" } else { "before" }]
    } else {
        &mut spec[if is_kind(process, CRON_JOB) { "cronJobs" } else { "workers" }]
    }
}

/// Returns the name that a process's entry gives its object.
pub fn object_name(entry: &Value, app: &str) -> String {
    entry["fullName"].as_str().map_or_else(|| format!("{app}-{}", text(&entry["name"])), str::to_owned)
}

/// Returns an entry for each process, with all but the settings of its pods. `add_pod_settings` adds those.
pub fn start_entries(processes: &[Value], main: &Value) -> Vec<Value> {
    let mut entries: Vec<Value> = Vec::new();
    for process in processes {
        let short_name = short_name(name(process), name(main));
        let numbered = (2..).map(|number| format!("{}-{number}", &short_name[..short_name.len().min(59)]));
        let mut names = std::iter::once(short_name.to_owned()).chain(numbered);
        let entry_name =
            names.find(|name| entries.iter().all(|entry| entry["name"] != *name)).unwrap_or_default();

        let mut entry = copy_fields(&process["spec"], &CRON_JOB_FIELDS);
        if is_kind(process, CRON_JOB) {
            for field in JOB_FIELDS {
                entry[field] = process["spec"]["jobTemplate"]["spec"][field].clone();
            }
            entry["per"] = json!("Fleet");
        } else if is_kind(process, JOB) {
            entry["retries"] = unless(&process["spec"]["backoffLimit"], 0);
            entry["timeout"] =
                json!(hook_timeout(process).map(|seconds| HumanDuration(Duration::from_secs(seconds))));
        } else {
            entry["replicas"] = unless(&process["spec"]["replicas"], 1);
        }
        entry["fullName"] = unless(&process["metadata"]["name"], format!("{}-{entry_name}", name(main)));
        entry["containerName"] =
            unless(&main_container(process)["name"], main_container(main)["name"].clone());
        entry["name"] = json!(entry_name);
        entries.push(entry);
    }
    entries
}

/// Removes the words that a process's name shares with the app's: `shop-queue` beside `shop-web` is `queue`.
fn short_name<'a>(full_name: &'a str, app: &str) -> &'a str {
    let mut rest = full_name;
    for word in app.split('-') {
        match rest.split_once('-') {
            Some((first, remainder)) if first == word && is_dns_label(remainder) => rest = remainder,
            _ => break,
        }
    }
    rest
}

/// Adds to a process's entry what its pods have beyond the app's. `additions` is a patch of its object that deletes
/// nothing.
pub fn add_pod_settings(entry: &mut Value, process: &Value, mut additions: Value) {
    let mut template = take(&mut additions, template_path(process));
    entry["podLabels"] = take(&mut template, "/metadata/labels");
    entry["podAnnotations"] = take(&mut template, "/metadata/annotations");

    let mut pod = take(&mut template, "/spec");
    let mut containers = take_list(&mut pod, "/containers");
    let main_name = &main_container(process)["name"];
    let position = containers.iter().position(|container| container["name"] == *main_name);
    let mut main =
        position.map_or_else(|| json!({"name": main_name}), |position| containers.remove(position));
    for (field, value) in entries(&take_fields(&mut main, "", &CONTAINER_FIELDS)) {
        entry[field] = value.clone();
    }
    if items(&main["env"]).count() <= MAX_VARIABLES {
        entry["env"] = take(&mut main, "/env");
    }
    let main_index = main_container_index(process);
    if main_index > 0 || main != json!({"name": main_name}) {
        containers.insert(main_index.min(containers.len()), main);
    }
    pod["containers"] = or_null(containers);
    entry["podSpec"] = or_null(pod);
}
