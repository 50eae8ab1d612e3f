//! Tests when checks are measured, and how their answers add up.

use std::time::{Duration, Instant};

use flotilla_proto::{AgentReason, Cause, CheckReport, Number, Sample};

use super::{tasks::with_tasks, *};
use crate::state::{CheckStep, ReadinessInput, ReadyStreak};

/// An app that became ready at second 0, with a check that has a delay of 60 s and an interval of 30 s.
struct CheckedApp {
    state: AgentState,
    start: Instant,
}

fn check_tasks(baseline: Option<&str>) -> serde_json::Value {
    let check = json!({"id": "errors", "query": "q", "delaySeconds": 60, "intervalSeconds": 30, "keep": 2, "baseline": baseline});
    json!({"checks": [check]})
}

fn value(value: f64) -> Sample {
    Sample::Value(Number::new(value).unwrap())
}

fn wait(seconds: u64) -> CheckStep {
    CheckStep::Wait(Duration::from_secs(seconds))
}

impl CheckedApp {
    fn new(baseline: Option<&str>) -> Self {
        let (mut state, start) = (running_app(), Instant::now());
        state.app(&shop()).track_readiness(|| start);
        record(&mut state, &with_tasks(2, Action::Restamp, check_tasks(baseline)));
        Self { state, start }
    }

    fn at(&self, second: u64) -> Instant {
        self.start + Duration::from_secs(second)
    }

    fn step(&mut self, second: u64) -> CheckStep {
        let now = self.at(second);
        self.state.app(&shop()).next_check_step("errors", now)
    }

    /// Answers the query that is due, and returns whether that was for the baseline.
    fn answer(&mut self, second: u64, sample: Sample) -> bool {
        let CheckStep::Send(due) = self.step(second) else { panic!("no query is due") };
        let (is_baseline, now) = (due.time.is_some(), self.at(second));
        self.state.app(&shop()).record_answer("errors", due, sample, now);
        is_baseline
    }

    fn report(&mut self) -> CheckReport {
        self.state.app(&shop()).check_reports().remove(0)
    }
}

#[test]
fn a_check_starts_after_its_delay_and_starts_again_with_new_children() {
    let mut app = CheckedApp::new(None);
    assert_eq!(app.report(), CheckReport { id: "errors".into(), ..CheckReport::default() });
    assert_eq!(app.step(10), wait(50));
    app.answer(60, value(1.0));
    assert_eq!(app.step(61), wait(29));

    let CheckStep::Send(in_flight) = app.step(90) else { panic!("no query is due") };
    record(&mut app.state, &with_tasks(3, Action::Run(child_set("two")), check_tasks(None)));
    assert_eq!((app.step(91), app.report().latest), (CheckStep::Rest, None));
    write_children(&mut app.state, "two", 20, PodsRunning::OnlyNew);
    let now = app.at(95);
    app.state.app(&shop()).track_readiness(|| now);
    app.state.app(&shop()).record_answer("errors", in_flight, value(9.0), now);
    assert_eq!((app.step(95), app.report().latest, app.report().highest.len()), (wait(60), None, 1));
}

#[test]
fn a_baseline_that_cannot_be_read_counts_as_an_error_until_it_can() {
    let mut app = CheckedApp::new(Some("r2"));
    assert!(app.answer(60, Sample::Error("down".into())) && app.answer(90, Sample::Error("down".into())));
    let report = app.report();
    assert_eq!(
        (report.latest, report.error_seconds),
        (Some(Sample::Error("cannot read the baseline: down".into())), 30)
    );

    assert!(app.answer(120, value(1.0)) && !app.answer(120, value(2.0)) && !app.answer(150, Sample::NoData));
    let CheckReport { latest, baseline, error_seconds, no_data, .. } = app.report();
    assert_eq!((latest, baseline, error_seconds, no_data), (Some(Sample::NoData), Some(value(1.0)), 0, 1));
}

#[test]
fn readiness_outlasts_scaling_but_not_a_lost_pod_or_a_crashing_worker() {
    let input = |is_done, ready_replicas, scaled_to| ReadinessInput {
        is_done,
        cause: None,
        ready_replicas,
        scaled_to,
    };
    let ready = ReadyStreak::next(None, &input(true, 3, Some(3)), Instant::now);
    let stays = |input| ReadyStreak::next(ready, &input, || panic!("it restarts")).is_some();
    assert!(stays(input(false, 3, Some(5))) && stays(input(false, 2, Some(2))));
    assert!(!stays(input(false, 2, Some(3))) && !stays(input(false, 2, None)));
    let cause = Cause { is_outside_main_deployment: true, ..Cause::new(AgentReason::CrashLoopBackOff, "") };
    assert!(!stays(ReadinessInput { cause: Some(cause), ..input(false, 3, None) }));
    assert_eq!(ReadyStreak::next(None, &input(false, 3, None), Instant::now), None);
}
