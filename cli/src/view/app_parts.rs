//! What an app has besides its web process: workers, cron jobs and where they run, objects, listed Secrets, and the
//! agents' notes about them.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{
    CronJob, CronJobRow, CronJobState, Override, Per, Stored, WebApp, WebAppSpec, WebAppStatus,
    blocks::RawObject,
};
use flotilla_planner::format::{plural, short_list};
use flotilla_proto::ClusterName;
use serde::Serialize;
use serde_json::Value;

use super::text;

const MAX_OBJECTS_SHOWN: usize = 10;
const MAX_NOTES_SHOWN: usize = 10;

/// The lists include the entries that only an override has.
#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppParts {
    /// The main container's name. `None` if the spec is unreadable.
    container_name: Option<String>,
    workers: Vec<WorkerView>,
    cron_jobs: Vec<CronJobView>,
    /// Each as `KIND/NAME`.
    objects: BTreeSet<String>,
    /// The names in `spec.secrets`.
    listed_secrets: Vec<String>,
    notes: Vec<SharedNote>,
}

#[derive(Clone, Serialize)]
struct WorkerView {
    name: String,
    /// On each cluster. `None` if only overrides have this worker.
    replicas: Option<i32>,
    /// An override adds, changes or removes it.
    overridden: bool,
}

#[derive(Clone, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct CronJobView {
    name: String,
    schedule: Option<String>,
    time_zone: Option<String>,
    per: Option<Per>,
    per_label: Option<String>,
    suspended: bool,
    /// An override adds, changes or removes it.
    overridden: bool,
    /// Its rows in the status. A job that runs on every cluster has none.
    runners: Vec<CronJobRow>,
}

/// A note, with all the clusters whose agents have made it.
#[derive(Clone, Serialize)]
struct SharedNote {
    reason: String,
    message: String,
    clusters: BTreeSet<ClusterName>,
}

impl AppParts {
    pub fn of(app: &Stored<WebApp>) -> Self {
        let (spec, status) = (app.spec.as_ref().ok(), app.status.as_ref().ok());
        Self {
            container_name: spec.map(|spec| spec.container_name().into()),
            workers: spec.map(workers).unwrap_or_default(),
            cron_jobs: cron_jobs(spec, status.map_or(&[], |status| &status.cron_jobs)),
            objects: spec.map(objects).unwrap_or_default(),
            listed_secrets: spec.and_then(|spec| spec.secrets.clone()).unwrap_or_default(),
            notes: status.map(shared_notes).unwrap_or_default(),
        }
    }

    /// Returns the value of `--process` for the pods of one of the app's children, unless those are the web process.
    pub fn process_of<'a>(&self, app_name: &str, kind: &str, name: &'a str) -> Option<&'a str> {
        if self.objects.contains(&format!("{kind}/{name}")) {
            return Some(name);
        }
        let process = name.strip_prefix(app_name)?.strip_prefix('-')?;
        self.workers.iter().any(|worker| worker.name == process).then_some(process)
    }

    /// Returns a label and a text for each line to show. An app that has none of these parts gets no line.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let mut lines = Vec::new();
        let container_name = self.container_name.clone();
        lines.extend(
            container_name
                .filter(|name| name != WebAppSpec::DEFAULT_CONTAINER_NAME)
                .map(|name| ("Container", name)),
        );
        lines.extend(self.workers.iter().map(|worker| ("Worker", worker.to_text())));
        lines.extend(self.cron_jobs.iter().map(|job| ("Cron job", job.to_text())));
        if !self.objects.is_empty() {
            let mut shown = text::list_all(self.objects.iter().take(MAX_OBJECTS_SHOWN));
            if self.objects.len() > MAX_OBJECTS_SHOWN {
                shown += &format!(" and {} more", self.objects.len() - MAX_OBJECTS_SHOWN);
            }
            lines.push(("Objects", shown));
        }
        if !self.listed_secrets.is_empty() {
            lines.push(("Secrets", text::list_all(&self.listed_secrets)));
        }
        for SharedNote { message, clusters, .. } in self.notes.iter().take(MAX_NOTES_SHOWN) {
            lines.push(("Note", format!("{}: {message}", short_list(clusters))));
        }
        if self.notes.len() > MAX_NOTES_SHOWN {
            let hidden = self.notes.len() - MAX_NOTES_SHOWN;
            lines.push(("Note", format!("and {hidden} more, which `flotilla status -o yaml` lists")));
        }
        lines
    }
}

fn overrides(spec: &WebAppSpec) -> impl Iterator<Item = &Override> {
    spec.overrides.iter().flatten()
}

fn workers(spec: &WebAppSpec) -> Vec<WorkerView> {
    let mut views = BTreeMap::new();
    for worker in spec.workers.iter().flatten() {
        let replicas = Some(worker.replicas.unwrap_or(1));
        views.insert(&worker.name, WorkerView { name: worker.name.clone(), replicas, overridden: false });
    }
    for entry in overrides(spec) {
        for name in entry.workers.iter().flatten().map(|worker| &worker.name) {
            let added = WorkerView { name: name.clone(), replicas: None, overridden: true };
            views.entry(name).or_insert(added).overridden = true;
        }
        for name in entry.unset.iter().flat_map(|unset| unset.workers.iter().flatten()) {
            views.entry(name).and_modify(|view| view.overridden = true);
        }
    }
    views.into_values().collect()
}

fn cron_jobs(spec: Option<&WebAppSpec>, rows: &[CronJobRow]) -> Vec<CronJobView> {
    let mut views = BTreeMap::new();
    for job in spec.iter().flat_map(|spec| spec.cron_jobs.iter().flatten()) {
        views.insert(&job.name, CronJobView::of(job));
    }
    for entry in spec.into_iter().flat_map(overrides) {
        for job in entry.cron_jobs.iter().flatten() {
            views.entry(&job.name).or_insert_with(|| CronJobView::of(job)).overridden = true;
        }
        for name in entry.unset.iter().flat_map(|unset| unset.cron_jobs.iter().flatten()) {
            views.entry(name).and_modify(|view| view.overridden = true);
        }
    }
    // During a rollout, a job that has left the spec may still run.
    for row in rows {
        let unlisted = || CronJobView { name: row.name.clone(), ..CronJobView::default() };
        views.entry(&row.name).or_insert_with(unlisted).runners.push(row.clone());
    }
    views.into_values().collect()
}

fn objects(spec: &WebAppSpec) -> BTreeSet<String> {
    let kind_and_name = |RawObject(fields): &RawObject| {
        let kind = fields.get("kind").and_then(Value::as_str)?;
        Some(format!("{kind}/{}", fields.get("metadata")?["name"].as_str()?))
    };
    let lists = overrides(spec).map(|entry| &entry.objects).chain([&spec.objects]);
    lists.flatten().flatten().filter_map(kind_and_name).collect()
}

fn shared_notes(status: &WebAppStatus) -> Vec<SharedNote> {
    let mut clusters_by_note = BTreeMap::<_, BTreeSet<_>>::new();
    for row in &status.clusters {
        for note in &row.notes {
            clusters_by_note.entry(note).or_default().insert(row.name.clone());
        }
    }
    clusters_by_note
        .into_iter()
        .map(|(note, clusters)| SharedNote {
            reason: note.reason.clone(),
            message: note.message.clone(),
            clusters,
        })
        .collect()
}

impl WorkerView {
    fn to_text(&self) -> String {
        let Some(replicas) = self.replicas else {
            return format!("{}, where an override adds it", self.name);
        };
        let exception = if self.overridden { " unless overridden" } else { "" };
        format!("{}, {} on each cluster{exception}", self.name, plural(replicas, "replica"))
    }
}

impl CronJobView {
    fn of(job: &CronJob) -> Self {
        Self {
            name: job.name.clone(),
            schedule: job.schedule.clone(),
            time_zone: job.time_zone.clone(),
            per: job.per,
            per_label: job.per_label.clone(),
            suspended: job.suspend == Some(true),
            overridden: false,
            runners: Vec::new(),
        }
    }

    fn to_text(&self) -> String {
        let details = [
            self.schedule.as_deref(),
            self.time_zone.as_deref(),
            self.suspended.then_some("suspended"),
            self.overridden.then_some("with overrides"),
        ];
        let details: Vec<_> = details.into_iter().flatten().collect();
        let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) };
        let place = match (&self.runners[..], self.per) {
            ([], Some(Per::Cluster)) => "on every cluster".into(),
            ([], _) => "the status names no cluster for it".into(),
            (runners, _) => short_list(runners.iter().map(describe_runner)),
        };
        format!("{}{details}: {place}", self.name)
    }
}

/// Says where a job runs, as in `on fra-1 for region=eu`, and what it waits for.
pub fn describe_runner(row: &CronJobRow) -> String {
    let mut text = format!("on {}", row.cluster.as_ref().map_or("no cluster", ClusterName::as_str));
    if let Some(group) = &row.group {
        text += &format!(" for {group}");
    }
    text + &match (row.state, row.message.as_str()) {
        (CronJobState::Scheduled, "") => String::new(),
        (CronJobState::Scheduled, message) => format!(" ({message})"),
        (state, "") => format!(" ({state})"),
        (state, message) => format!(" ({state}: {message})"),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn lines(spec: Value, status: Value) -> Vec<String> {
        let app = serde_json::from_value(json!({"metadata": {}, "spec": spec, "status": status})).unwrap();
        AppParts::of(&app).lines().into_iter().map(|(label, text)| format!("{label}: {text}")).collect()
    }

    #[test]
    fn an_app_with_only_a_web_process_gets_no_line() {
        assert_eq!(lines(json!({"image": "a", "containerName": "app"}), json!({})), [""; 0]);
    }

    #[test]
    fn each_part_is_shown_with_what_overrides_add_and_what_the_status_says() {
        let spec = json!({
            "image": "a", "containerName": "web", "secrets": ["db"],
            "workers": [{"name": "mail"}, {"name": "queue", "replicas": 2}],
            "cronJobs": [
                {"name": "clean", "schedule": "@hourly", "per": "Cluster", "suspend": true},
                {"name": "digest", "schedule": "0 6 * * *", "timeZone": "UTC", "perLabel": "region"},
            ],
            "objects": [{"kind": "StatefulSet", "metadata": {"name": "cache"}}, {"metadata": 1}],
            "overrides": [{
                "clusters": ["a"], "unset": {"workers": ["queue"]}, "workers": [{"name": "scan"}],
                "objects": [{"kind": "ConfigMap", "metadata": {"name": "extra"}}],
            }],
        });
        let row = |name| {
            let notes = json!([{"reason": "Kept", "message": "a claim is kept"}]);
            json!({"name": name, "state": "Ready", "replicas": 1, "readyReplicas": 1, "notes": notes})
        };
        let runners = json!([
            {"name": "digest", "group": "region=us", "state": "Waiting", "message": "b has yet to stop"},
            {"name": "digest", "group": "region=eu", "cluster": "a", "state": "Scheduled"},
            {"name": "former", "cluster": "a", "state": "Scheduled"},
        ]);
        let expected = [
            "Container: web",
            "Worker: mail, 1 replica on each cluster",
            "Worker: queue, 2 replicas on each cluster unless overridden",
            "Worker: scan, where an override adds it",
            "Cron job: clean (@hourly, suspended): on every cluster",
            "Cron job: digest (0 6 * * *, UTC): on no cluster for region=us (Waiting: b has yet to stop), on a for region=eu",
            "Cron job: former: on a",
            "Objects: ConfigMap/extra, StatefulSet/cache",
            "Secrets: db",
            "Note: a, b: a claim is kept",
        ];
        assert_eq!(lines(spec, json!({"clusters": [row("a"), row("b")], "cronJobs": runners})), expected);
    }
}
