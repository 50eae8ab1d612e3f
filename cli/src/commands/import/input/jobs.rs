//! Prepares a namespace's Jobs to become hooks: their names, their order, and the fields that Flotilla sets itself.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::HookTime;
use flotilla_planner::format::short_list;
use serde_json::{Value, json};

use super::hook_timing::{self, ARGO_WAVE, Timing};
use crate::commands::import::{
    fields::{
        DEPLOYMENT, JOB, is_app_name, is_from_cluster, is_kind, kind_and_name, main_container, name,
        retain_entries, take, template, text,
    },
    notes::ImportNotes,
    references::References,
};

const DEFAULT_BACKOFF_LIMIT: i64 = 6;
const MAX_RETRIES: i64 = 100;
/// This leaves room in a name for the number that tells two Jobs apart.
const MAX_BASE_NAME: usize = 58;

#[derive(Default)]
pub struct PreparedJobs {
    /// Each Job's new name and its time, in the order in which they run.
    pub order: Vec<(String, HookTime)>,
    /// Each Job's kind and new name, with the notes on it.
    pub notes: Vec<(String, ImportNotes)>,
    /// The kind and name of each Job that cannot be a hook, with the reason.
    pub left_out: Vec<(String, String)>,
}

/// Replaces the Jobs among `objects` with those that the hooks will stand for.
pub fn prepare_jobs(objects: &mut Vec<Value>) -> PreparedJobs {
    let mut prepared = PreparedJobs::default();
    let mut jobs: Vec<_> = objects.extract_if(.., |object| is_kind(object, JOB)).collect();
    let has_app = objects.iter().any(|object| is_kind(object, DEPLOYMENT) && is_app_name(name(object)));
    jobs.retain(|job| {
        let no_app = || (!has_app).then(|| "its namespace has no app that it could be a hook of".into());
        let Some(reason) = hook_timing::why_no_hook(job).or_else(no_app) else { return true };
        prepared.left_out.push((kind_and_name(job), reason));
        false
    });

    let (mut runs, mut taken) = (Vec::new(), BTreeSet::new());
    for NamedJob { mut job, base_name, earlier_runs } in name_jobs(jobs) {
        let (old_title, old_name) = (kind_and_name(&job), name(&job).to_owned());
        // A Job with generateName has no name to be judged or sorted by.
        if old_name.is_empty() {
            job["metadata"]["name"] = json!(base_name);
        }
        let Timing { runs: own_runs, notes: mut lines } = hook_timing::of(&job, objects);
        if !earlier_runs.is_empty() {
            lines.push(format!("it is the latest run, and stands for {} too", short_list(earlier_runs)));
        }
        lines.extend(normalize(&mut job));

        for (index, run) in own_runs.into_iter().enumerate() {
            let numbered = (2..).map(|number| format!("{base_name}-{number}"));
            let mut names = std::iter::once(base_name.clone()).chain(numbered);
            job["metadata"]["name"] = json!(names.find(|name| taken.insert(name.clone())));
            if index == 0 {
                let mut notes = ImportNotes::default();
                if name(&job) != old_name {
                    notes.add(format!("{old_title} is now {}; Flotilla adds its own suffix", name(&job)));
                }
                notes.add_about(&job, std::mem::take(&mut lines));
                note_waiting_pods(&old_name, objects, &mut notes);
                prepared.notes.push((kind_and_name(&job), notes));
            }
            runs.push((run, job.clone()));
        }
    }
    runs.sort_by(|(one, _), (other, _)| one.cmp(other));
    for (run, job) in runs {
        prepared.order.push((name(&job).into(), run.when));
        objects.push(job);
    }
    prepared
}

struct NamedJob {
    job: Value,
    base_name: String,
    /// The Jobs that earlier releases have left on the cluster, and that this one replaces.
    earlier_runs: Vec<String>,
}

/// Takes the suffix off each Job's name, unless that is all that tells two steps apart.
fn name_jobs(jobs: Vec<Value>) -> Vec<NamedJob> {
    let (mut named, mut position_by_step) = (Vec::<NamedJob>::new(), BTreeMap::new());
    for mut job in jobs {
        // On a cluster, Jobs that differ in their suffix but run the same command are runs of one step.
        let container = main_container(&job);
        let step = (stem(&job), json!([container["command"], container["args"]]).to_string());
        let position = is_from_cluster(&job).then(|| *position_by_step.entry(step).or_insert(named.len()));
        let Some(latest) = position.and_then(|position| named.get_mut(position)) else {
            named.push(NamedJob { base_name: stem(&job), job, earlier_runs: Vec::new() });
            continue;
        };
        if text(&job["metadata"]["creationTimestamp"]) > text(&latest.job["metadata"]["creationTimestamp"]) {
            std::mem::swap(&mut job, &mut latest.job);
        }
        latest.earlier_runs.push(name(&job).into());
    }
    let mut count_by_stem = BTreeMap::<_, usize>::new();
    for NamedJob { base_name, .. } in &named {
        *count_by_stem.entry(base_name.clone()).or_default() += 1;
    }
    for entry in named.iter_mut().filter(|entry| count_by_stem[&entry.base_name] > 1) {
        entry.base_name = as_label(&words_of(&entry.job));
    }
    named
}

fn words_of(job: &Value) -> Vec<&str> {
    let given =
        job["metadata"]["generateName"].as_str().filter(|prefix| !prefix.is_empty()).unwrap_or(name(job));
    given.split(['-', '.']).filter(|word| !word.is_empty()).collect()
}

fn as_label(words: &[&str]) -> String {
    let joined = words.join("-");
    joined[..joined.floor_char_boundary(MAX_BASE_NAME)].trim_end_matches('-').into()
}

/// Returns a Job's name without the revision, version, time or hash with which its author made it new in each release.
fn stem(job: &Value) -> String {
    let is_suffix = |word: &str| {
        let number = ["rev", "r", "v"].iter().find_map(|prefix| word.strip_prefix(prefix)).unwrap_or(word);
        let is_number = !number.is_empty() && number.bytes().all(|byte| byte.is_ascii_digit());
        let is_no_word =
            word.bytes().all(|byte| byte.is_ascii_hexdigit()) || !word.contains(['a', 'e', 'i', 'o', 'u']);
        is_number || (word.len() >= 5 && word.contains(|c: char| c.is_ascii_digit()) && is_no_word)
    };
    let words = words_of(job);
    let last_kept = words.iter().rposition(|word| !is_suffix(word));
    as_label(&words[..last_kept.map_or(words.len(), |index| index + 1)])
}

/// Removes what Flotilla or the Job controller decides, and spells out the defaults that differ from a hook's.
fn normalize(job: &mut Value) -> Vec<String> {
    let mut notes = Vec::new();
    retain_entries(job, "/metadata/annotations", |key, _| {
        key != ARGO_WAVE && !key.starts_with("batch.kubernetes.io/")
    });
    for path in ["/metadata/labels", "/spec/template/metadata/labels"] {
        retain_entries(job, path, |key, _| {
            !["controller-uid", "job-name"].contains(&key.trim_start_matches("batch.kubernetes.io/"))
        });
    }
    for field in ["selector", "manualSelector", "podReplacementPolicy"] {
        take(job, &format!("/spec/{field}"));
    }
    if !take(job, "/spec/ttlSecondsAfterFinished").is_null() {
        notes.push(
            "ttlSecondsAfterFinished is dropped, because Flotilla keeps a hook's Job for its logs".into(),
        );
    }
    let backoff_limit = job["spec"]["backoffLimit"].as_i64().unwrap_or(DEFAULT_BACKOFF_LIMIT);
    if backoff_limit > MAX_RETRIES {
        notes
            .push(format!("its backoffLimit is cut to {MAX_RETRIES}, the most retries that a hook may have"));
    }
    job["spec"]["backoffLimit"] = json!(backoff_limit.min(MAX_RETRIES));
    if job["spec"]["template"]["spec"]["restartPolicy"] != "OnFailure" {
        job["spec"]["template"]["spec"]["restartPolicy"] = json!("Never");
    }
    notes
}

/// Many charts have an init container wait for the migration, as with `kubectl wait job/NAME`. It would wait for ever.
fn note_waiting_pods(job_name: &str, objects: &[Value], notes: &mut ImportNotes) {
    for workload in objects.iter().filter(|object| template(object).is_some()) {
        let words = References::of(&workload["spec"]).words;
        let has_kind = ["job", "jobs", "job-we", "job-wr"].iter().any(|kind| words.contains(*kind));
        if has_kind && !job_name.is_empty() && words.contains(job_name) {
            let predicate = format!(
                "seems to wait for the Job {job_name}, whose name now changes with each revision; remove the wait, \
                 since pods start only once the before hooks have passed"
            );
            notes.add_loss(kind_and_name(workload), &predicate);
        }
    }
}
