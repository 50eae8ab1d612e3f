//! How a simulated agent carries out tasks: each hook passes at once, and each check and query steadily reads 0.

use std::collections::BTreeMap;

use flotilla_proto::{CheckReport, CopyDetails, HookPhase, HookReport, Number, Sample, Tasks};

#[derive(Clone, Default)]
pub struct SimulatedTasks {
    pub tasks: Tasks,
    /// The name of the Job of each hook that has passed, by the hook's id.
    passed: BTreeMap<String, String>,
}

impl SimulatedTasks {
    /// Runs the hooks that may run, and returns what there is to report.
    pub fn carry_out(&mut self, is_ready: bool) -> Option<Box<CopyDetails>> {
        let Tasks { before, after, withdrawn, checks, queries, .. } = &self.tasks;
        for hook in before.iter().chain(after.iter().filter(|_| is_ready)) {
            let job = hook.job["metadata"]["name"].as_str().unwrap_or_default();
            self.passed.entry(hook.id.clone()).or_insert_with(|| job.into());
        }
        let hooks = before.iter().chain(after).map(|hook| &hook.id).chain(withdrawn).map(|id| {
            let job = self.passed.get(id);
            HookReport {
                id: id.clone(),
                job: job.cloned().unwrap_or_default(),
                phase: if job.is_some() { HookPhase::Passed } else { HookPhase::NotStarted },
                exit_code: job.map(|_| 0),
                message: String::new(),
            }
        });
        let zero = Number::new(0.0).map_or(Sample::NoData, Sample::Value);
        let report = |id: &String, keep, has_reading: bool, has_baseline: bool| {
            let mut report = CheckReport { id: id.clone(), ..CheckReport::default() };
            if has_reading {
                report.record(zero.clone(), keep);
                report.baseline = has_baseline.then(|| zero.clone());
            }
            report
        };
        let checks =
            (checks.iter().map(|check| report(&check.id, check.keep, is_ready, check.baseline.is_some())))
                .chain(queries.iter().map(|query| report(&query.id, 1, true, false)));
        CopyDetails { hooks: hooks.collect(), checks: checks.collect(), ..CopyDetails::default() }.if_any()
    }
}
