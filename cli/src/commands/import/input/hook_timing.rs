//! Decides when a Job runs as a hook, from the annotations of Argo CD or Helm, or else from what the Job does.

use flotilla_crds::HookTime::{self, After, Before};
use serde_json::Value;

use crate::commands::import::{
    fields::{DEPLOYMENT, is_kind, name, pod_spec, text},
    selectors,
};

pub const HELM_HOOK: &str = "helm.sh/hook";
const HELM_WEIGHT: &str = "helm.sh/hook-weight";
pub const ARGO_HOOK: &str = "argocd.argoproj.io/hook";
pub const ARGO_WAVE: &str = "argocd.argoproj.io/sync-wave";

/// The events that come with each new version of an app.
const UPGRADE_EVENTS: [(&str, SyncPhase); 5] = [
    ("pre-upgrade", SyncPhase::Pre),
    ("PreSync", SyncPhase::Pre),
    ("Sync", SyncPhase::Sync),
    ("post-upgrade", SyncPhase::Post),
    ("PostSync", SyncPhase::Post),
];
const INSTALL_EVENTS: [(&str, SyncPhase); 3] =
    [("crd-install", SyncPhase::Pre), ("pre-install", SyncPhase::Pre), ("post-install", SyncPhase::Post)];
/// A Job that has one of these words in its name needs the new pods.
const TEST_WORDS: [&str; 5] = ["e2e", "smoke", "smoketest", "test", "tests"];

/// Whether a tool creates a Job before, with or after the ordinary manifests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SyncPhase {
    Pre,
    Sync,
    Post,
}

/// One run of a Job. Runs sort in the order in which they happen.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct JobRun {
    pub when: HookTime,
    phase: SyncPhase,
    weight: i64,
    /// Both tools break a tie by name. It is empty for a plain Job, which keeps its place in the input.
    name: String,
}

pub struct Timing {
    /// There are two for a Job that runs both before and after an upgrade.
    pub runs: Vec<JobRun>,
    pub notes: Vec<String>,
}

/// Returns the events that a hook annotation lists.
pub fn events_in<'a>(object: &'a Value, annotation: &str) -> Vec<&'a str> {
    let events = text(&object["metadata"]["annotations"][annotation]).split(',');
    events.map(str::trim).filter(|event| !event.is_empty()).collect()
}

/// Returns a Job's events, and the annotation that orders it. Argo CD's annotations win, as they do in Argo CD.
fn events_of(job: &Value) -> (Vec<&str>, &'static str) {
    match (events_in(job, ARGO_HOOK), events_in(job, HELM_HOOK)) {
        (argo, helm) if argo.is_empty() && !helm.is_empty() => (helm, HELM_WEIGHT),
        (argo, _) => (argo, ARGO_WAVE),
    }
}

fn phases(events: &[&str], table: &[(&str, SyncPhase)]) -> Vec<SyncPhase> {
    let listed =
        table.iter().filter(|(known, _)| events.iter().any(|event| event.eq_ignore_ascii_case(known)));
    listed.map(|&(_, phase)| phase).collect()
}

fn has_equivalent(event: &str) -> bool {
    UPGRADE_EVENTS.iter().chain(&INSTALL_EVENTS).any(|(known, _)| event.eq_ignore_ascii_case(known))
}

pub fn why_no_hook(job: &Value) -> Option<String> {
    let (events, _) = events_of(job);
    if !events.is_empty() && !events.iter().any(|event| has_equivalent(event)) {
        Some(format!(
            "it is a hook for {}, and a WebApp has hooks only for a new revision",
            events.join(", ")
        ))
    } else {
        (job["spec"]["suspend"] == true).then(|| "it is suspended, so as a hook it would never end".into())
    }
}

/// `objects` are the others of the Job's namespace.
pub fn of(job: &Value, objects: &[Value]) -> Timing {
    let (events, weight_annotation) = events_of(job);
    let weight = weight_of(job, weight_annotation);
    let waves = deployments(objects).map(|deployment| weight_of(deployment, ARGO_WAVE));
    let follows_deployments = waves.max().is_some_and(|wave| weight > wave);
    if events.is_empty() {
        let reason = why_after(job, objects, follows_deployments);
        let run = JobRun {
            when: if reason.is_some() { After } else { Before },
            phase: SyncPhase::Sync,
            weight,
            name: String::new(),
        };
        let note = match reason {
            Some(reason) => format!("it has no hook annotation, and is in hooks.after because {reason}"),
            None => {
                "it has no hook annotation, so it is in hooks.before and runs for each revision; move it to \
                     hooks.after if it needs the new pods, or remove it if it must run only once"
                    .into()
            }
        };
        return Timing { runs: vec![run], notes: vec![note] };
    }

    let (on_upgrade, on_install) = (phases(&events, &UPGRADE_EVENTS), phases(&events, &INSTALL_EVENTS));
    let to_run = |&phase: &SyncPhase| {
        let is_after = phase == SyncPhase::Post || (phase == SyncPhase::Sync && follows_deployments);
        JobRun { when: if is_after { After } else { Before }, phase, weight, name: name(job).into() }
    };
    // All revisions but the first are upgrades, so the time of an upgrade counts.
    let mut runs: Vec<_> =
        if on_upgrade.is_empty() { &on_install } else { &on_upgrade }.iter().map(to_run).collect();
    runs.dedup_by_key(|run| run.when);

    let mut notes = Vec::new();
    if on_upgrade.is_empty() {
        notes.push("Helm ran it only on install, but as a hook it runs for each revision".into());
    } else if weight_annotation == HELM_WEIGHT && on_install != on_upgrade {
        notes.push("as a hook it runs on the first install too, at the same point as in an upgrade".into());
    }
    if runs.len() > 1 {
        notes.push("it runs both before and after, so it becomes two hooks".into());
    }
    let others: Vec<_> = events.into_iter().filter(|event| !has_equivalent(event)).collect();
    if !others.is_empty() {
        notes.push(format!("it no longer runs for {}, which a WebApp has no hook for", others.join(", ")));
    }
    Timing { runs, notes }
}

/// Like Helm and Argo CD, this takes a weight that is not a number as 0.
fn weight_of(object: &Value, annotation: &str) -> i64 {
    text(&object["metadata"]["annotations"][annotation]).trim().parse().unwrap_or(0)
}

fn deployments(objects: &[Value]) -> impl Iterator<Item = &Value> {
    objects.iter().filter(|object| is_kind(object, DEPLOYMENT))
}

/// Looks for a sign that a plain Job needs the app's pods, and so could never pass before a first install.
fn why_after(job: &Value, objects: &[Value], follows_deployments: bool) -> Option<String> {
    let pod = pod_spec(job).to_string();
    let urls = ["http://", "https://"].into_iter().flat_map(|scheme| pod.split(scheme).skip(1));
    let hosts: Vec<_> =
        urls.filter_map(|url| url.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next()).collect();
    let is_called = |service: &&Value| {
        is_kind(service, "Service")
            && hosts.contains(&name(service))
            && selectors::subject_of(service)
                .is_some_and(|selector| deployments(objects).any(|deployment| selector.selects(deployment)))
    };
    if follows_deployments {
        Some("its sync wave follows that of the Deployments".into())
    } else if let Some(service) = objects.iter().find(is_called) {
        Some(format!("it calls the Service {}", name(service)))
    } else {
        name(job).split('-').any(|word| TEST_WORDS.contains(&word)).then(|| "it is named like a test".into())
    }
}
