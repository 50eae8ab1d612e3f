//! A model of what an agent does with its tasks. Hooks end, and readings arrive, only when a test says so.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_proto::{CheckReport, HookPhase, HookReport, HookTask, Number, Sample, Tasks};

use super::hub_model::{HubModel, cluster_name};

#[derive(Clone, Default)]
pub struct TaskModel {
    pub tasks: Tasks,
    /// The name of every Job that was started, without its hash.
    pub started: Vec<String>,
    /// While true, no hook starts, as when its objects are not ready.
    pub is_blocked: bool,
    runs: BTreeMap<String, HookReport>,
    readings: BTreeMap<String, CheckReport>,
}

impl TaskModel {
    /// Starts the next hook if one is due, and returns the reports.
    pub fn step(&mut self, is_ready: bool) -> (Vec<HookReport>, Vec<CheckReport>) {
        let Tasks { before, after, withdrawn, checks, queries, .. } = self.tasks.clone();
        self.start_next(&before);
        if is_ready {
            self.start_next(&after);
        }
        let not_started = |id: &String| HookReport {
            id: id.clone(),
            job: String::new(),
            phase: HookPhase::NotStarted,
            exit_code: None,
            message: String::new(),
        };
        let hook_ids = before.iter().chain(&after).map(|hook| &hook.id).chain(&withdrawn);
        let running = self.runs.values().filter(|run| run.phase == HookPhase::Running).map(|run| &run.id);
        let hook_ids = BTreeSet::from_iter(hook_ids.chain(running)).into_iter();
        let hooks =
            hook_ids.map(|id| self.runs.get(id).cloned().unwrap_or_else(|| not_started(id))).collect();

        let ids = checks.iter().map(|check| &check.id).chain(queries.iter().map(|query| &query.id));
        let kept = |id: &String| {
            self.readings.get(id).cloned().unwrap_or(CheckReport { id: id.clone(), ..CheckReport::default() })
        };
        self.readings = ids.map(|id| (id.clone(), kept(id))).collect();
        (hooks, self.readings.values().cloned().collect())
    }

    fn start_next(&mut self, hooks: &[HookTask]) {
        let has_passed =
            |hook: &&HookTask| self.runs.get(&hook.id).is_some_and(|run| run.phase == HookPhase::Passed);
        let Some(HookTask { id, job, .. }) = hooks.iter().find(|hook| !has_passed(hook)) else { return };
        let job = job["metadata"]["name"].as_str().unwrap().to_owned();
        let is_busy = self.is_blocked || self.runs.values().any(|run| run.phase == HookPhase::Running);
        if !is_busy && self.runs.get(id).is_none_or(|run| run.job != job) {
            self.started.push(job.rsplit_once('-').unwrap().0.into());
            let run = HookReport {
                id: id.clone(),
                job,
                phase: HookPhase::Running,
                exit_code: None,
                message: String::new(),
            };
            self.runs.insert(id.clone(), run);
        }
    }
}

impl HubModel {
    /// Returns `CLUSTER JOB` for every Job that was ever started.
    pub fn jobs(&self) -> Vec<String> {
        let jobs = self
            .tasks
            .iter()
            .flat_map(|(cluster, model)| model.started.iter().map(move |job| format!("{cluster} {job}")));
        jobs.collect()
    }

    /// Ends the hook that runs on a cluster, and settles.
    pub fn end_hook(&mut self, cluster: &str, exit_code: i32) {
        let mut runs = self.tasks.get_mut(cluster).unwrap().runs.values_mut();
        let run = runs.find(|run| run.phase == HookPhase::Running).expect("no hook runs there");
        run.exit_code = Some(exit_code);
        (run.phase, run.message) = match exit_code {
            0 => (HookPhase::Passed, String::new()),
            _ => (HookPhase::Failed, format!("it exited with code {exit_code}: no table")),
        };
        self.report(&cluster_name(cluster));
        self.settle();
    }

    /// Gives every check on a cluster a reading, and settles. NaN stands for no data.
    pub fn measure(&mut self, cluster: &str, value: f64) {
        self.answer(cluster, Number::new(value).map_or(Sample::NoData, Sample::Value), 0);
        self.settle();
    }

    /// Gives every check on a cluster an answer, and has its agent report that.
    pub fn answer(&mut self, cluster: &str, sample: Sample, error_seconds: u64) {
        let model = self.tasks.get_mut(cluster).unwrap();
        assert!(!model.readings.is_empty(), "{cluster} has nothing to measure");
        for report in model.readings.values_mut() {
            let task = model.tasks.checks.iter().find(|check| check.id == report.id);
            report.record(sample.clone(), task.map_or(1, |task| task.keep));
            report.error_seconds = error_seconds;
        }
        self.report(&cluster_name(cluster));
    }
}
