//! Drives one agent's hooks and checks with tasks that are written by hand, while its member is cut off from the hub.

use std::{rc::Rc, sync::Arc, time::Duration};

use flotilla_agent::{apply::AgentContext as _, children::ChildId, kinds::ChildKind, report::AgentUpdate};
use flotilla_crds::DeletionPolicy;
use flotilla_proto::{
    Action, AppId, CopyDetails, Digest, HookPhase, Instruction, Number, Phase, Report, Sample, TaskSet,
};
use kube::api::Preconditions;
use serde_json::{Value, json};

use super::{
    agent::AgentProcess,
    constants::NAMESPACE,
    fleet::SimulatedFleet,
    job::JobBehavior,
    member_cluster::SimulatedCluster,
    repeat::{self, RecordedRun},
    user::{SimulatedUser, from_json},
};

/// The member `a`, on which the app is ready.
struct TaskDriver {
    fleet: SimulatedFleet,
    cluster: Rc<SimulatedCluster>,
}

fn shop() -> AppId {
    AppId::new(NAMESPACE, "shop")
}

fn hook(id: &str, attempt: u32) -> Value {
    let template = json!({"spec": {"containers": [{"name": "app", "image": "shop:1"}]}});
    let metadata = json!({"name": format!("{id}-{attempt}")});
    let job = json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": template}});
    json!({"id": id, "job": job, "timeoutSeconds": 600})
}

fn config_map(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}})
}

fn drive(seeds: u64, script: impl Fn(&mut TaskDriver)) {
    for seed in 0..seeds {
        let run = |is_traced| {
            RecordedRun::record(seed, is_traced, |env| {
                env.has_faults.set(false);
                let mut fleet = SimulatedFleet::new(env.clone(), SimulatedUser::new(1, json!({})));
                fleet.create_app("shop", json!({"clusters": ["a"]}), DeletionPolicy::Delete);
                fleet.settle();
                fleet.members[0].is_partitioned = true;
                fleet.disconnect(0);
                script(&mut TaskDriver { cluster: fleet.members[0].cluster.clone(), fleet });
            })
        };
        if let Some(failure) = repeat::find_failure(run, false, 60) {
            panic!("seed {seed}: {failure}");
        }
    }
}

impl TaskDriver {
    /// Hands the agent new tasks under the stamp that it has, which the invariant checker knows.
    fn send(&self, tasks: &Value) {
        let slot = self.cluster.stored_record(&shop()).unwrap().slot;
        let tasks = TaskSet::new(Digest::of(tasks.to_string()).into(), &from_json(tasks.clone()));
        let instruction = Instruction {
            app: shop(),
            stamp: slot.stamp,
            replaces: Some(slot.stamp),
            born: slot.born,
            action: Action::Restamp,
            held_until: None,
            tasks: Some(Arc::new(tasks)),
        };
        self.fleet.members[0].process.agent.with_state(|state| state.receive(instruction));
    }

    fn run_for(&mut self, seconds: u64) {
        let end = self.fleet.env.elapsed.get() + Duration::from_secs(seconds);
        while self.fleet.env.elapsed.get() < end {
            if !self.fleet.step() {
                self.fleet.env.elapsed.update(|elapsed| elapsed + Duration::from_millis(250));
            }
        }
    }

    fn run_tasks(&mut self, tasks: Value, seconds: u64) {
        self.send(&tasks);
        self.run_for(seconds);
    }

    fn crash_agent(&mut self) {
        self.fleet.members[0].process = AgentProcess::start(&self.cluster);
    }

    fn set_jobs(&self, seconds: u64, code: i32) {
        let behavior = JobBehavior::Exits { after: Duration::from_secs(seconds), code };
        *self.cluster.job_behavior.borrow_mut() = Box::new(move |_| behavior);
    }

    fn delete_job_by_hand(&self, name: &str) {
        self.cluster.delete_job(&shop(), name, &Preconditions::default()).ok();
    }

    fn report(&self) -> Report {
        self.fleet.members[0].process.agent.with_state(|state| {
            state.start_stream();
            let Some(AgentUpdate::Reports(mut reports)) = state.next_update() else { panic!("no report") };
            reports.remove(0)
        })
    }

    fn details(&self) -> CopyDetails {
        *self.report().health.details.unwrap_or_default()
    }

    fn hooks(&self) -> Vec<String> {
        let hooks = self.details().hooks.into_iter();
        hooks.map(|hook| format!("{} {:?} {}", hook.id, hook.phase, hook.message).trim().to_owned()).collect()
    }

    fn started_jobs(&self) -> Vec<String> {
        let jobs = self.cluster.jobs.borrow();
        jobs.iter().filter(|job| job.started_at.is_some()).map(|job| job.name.clone()).collect()
    }

    fn has_config_map(&self, name: &str) -> bool {
        self.cluster.get(&(shop(), ChildId { kind: ChildKind::CONFIG_MAP, name: name.into() })).is_some()
    }
}

#[test]
fn hooks_run_once_and_in_order_whatever_crashes_or_is_lost() {
    drive(60, |driver| {
        let tasks = json!({"prepare": [config_map("new")], "before": [hook("first", 1), hook("second", 1)]});
        let env = driver.fleet.env.clone();
        env.has_faults.set(true);
        for _ in 0..40 {
            driver.send(&tasks);
            for _ in 0..env.random_below(8) {
                driver.fleet.members[0].process.work();
                driver.cluster.step_job_controller();
            }
            env.elapsed.update(|elapsed| elapsed + Duration::from_millis(100));
            for hook in driver.details().hooks.iter().filter(|hook| hook.phase == HookPhase::Passed) {
                driver.delete_job_by_hand(&hook.job);
            }
            driver.crash_agent();
        }
        env.has_faults.set(false);
        driver.run_tasks(tasks, 10);
        assert_eq!(driver.hooks(), ["first Passed", "second Passed"]);
        assert_eq!(driver.started_jobs(), ["first-1", "second-1"]);
        assert_eq!(driver.fleet.members[0].process.queue.next_due_time(), None, "nothing is polled at rest");
    });
}

#[test]
fn a_hook_that_is_withdrawn_at_any_step_either_never_starts_or_is_reported() {
    drive(60, |driver| {
        let env = driver.fleet.env.clone();
        env.has_faults.set(true);
        driver.send(&json!({"before": [hook("migrate", 1)]}));
        (0..env.random_below(8)).for_each(|_| _ = driver.fleet.members[0].process.work());
        driver.crash_agent();
        env.has_faults.set(false);
        let started = driver.started_jobs();
        driver.run_tasks(json!({"withdrawn": ["migrate"]}), 5);
        assert_eq!(
            driver.hooks(),
            [if started.is_empty() { "migrate NotStarted" } else { "migrate Passed" }]
        );
        assert_eq!(
            (driver.cluster.live_jobs(&shop()).len(), driver.started_jobs()),
            (started.len(), started)
        );
    });
}

#[test]
fn a_failed_hook_holds_up_only_its_list_and_runs_again_only_under_another_name() {
    drive(1, |driver| {
        driver.set_jobs(1, 3);
        let tasks = |attempt| json!({"before": [hook("migrate", attempt), hook("seed", 1)], "after": [hook("smoke", 1)]});
        driver.run_tasks(tasks(1), 10);
        driver.delete_job_by_hand("migrate-1");
        driver.crash_agent();
        driver.run_for(5);
        let failed = |id| format!("{id} Failed it exited with code 3: the simulated hook has ended");
        assert_eq!(driver.hooks(), [failed("migrate"), "seed NotStarted".into(), failed("smoke")]);

        driver.set_jobs(1, 0);
        driver.run_tasks(tasks(2), 10);
        driver.run_tasks(tasks(3), 10);
        assert_eq!(driver.started_jobs(), ["migrate-1", "smoke-1", "migrate-2", "seed-1"]);
        assert_eq!(driver.details().hooks[0].exit_code, Some(0));
    });
}

#[test]
fn a_running_job_that_no_task_names_keeps_its_config_and_is_waited_for() {
    drive(1, |driver| {
        driver.set_jobs(60, 0);
        driver.run_tasks(json!({"prepare": [config_map("old")], "before": [hook("old", 1)]}), 5);
        driver.run_tasks(json!({"before": [hook("new", 1)]}), 20);
        assert_eq!(driver.hooks(), ["old Running", "new NotStarted waiting for the Job old-1 to end"]);
        assert!(driver.has_config_map("old"));

        driver.run_for(50);
        assert!(!driver.has_config_map("old"));
        driver.delete_job_by_hand("new-1");
        driver.run_tasks(json!({"before": [hook("new", 1)], "withdrawn": ["old"]}), 5);
        let unknown = "new Failed its Job was deleted before it was seen to end, so its outcome is unknown";
        assert_eq!(driver.hooks(), [unknown, "old Passed"]);
    });
}

#[test]
fn a_hook_that_cannot_start_fails_with_its_cause_and_the_app_stays_ready() {
    drive(1, |driver| {
        *driver.cluster.job_behavior.borrow_mut() = Box::new(|_| JobBehavior::CannotPull);
        let cause = "its pod cannot start: container app: no such image";
        driver.run_tasks(json!({"before": [hook("pull", 1)]}), 25);
        assert_eq!(driver.hooks(), [format!("pull Running {cause}")]);
        driver.run_for(15);
        assert_eq!(driver.hooks(), [format!("pull Failed {cause}")]);

        driver.cluster.create_foreign_service(&AppId::new(NAMESPACE, "db"), false);
        let foreign = driver.cluster.foreign_objects.borrow_mut().pop_first().unwrap();
        driver.cluster.foreign_objects.borrow_mut().insert((shop(), foreign.0.1), foreign.1);
        let service = json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "db"}});
        driver.run_tasks(json!({"prepare": [service], "before": [hook("migrate", 1)]}), 590);
        assert!(driver.hooks()[0].starts_with("migrate NotStarted Service db exists and is not this app's"));
        driver.run_for(15);
        assert!(
            driver.hooks()[0]
                .starts_with("migrate Failed it did not start within its timeout of 10m: Service db")
        );
        assert_eq!(
            (driver.report().health.phase, driver.started_jobs()),
            (Phase::Done, vec!["pull-1".into()])
        );
    });
}

#[test]
fn a_removal_waits_for_the_running_hook_and_then_leaves_no_job_and_no_ledger() {
    drive(1, |driver| {
        driver.set_jobs(60, 0);
        driver.run_tasks(json!({"prepare": [config_map("new")], "before": [hook("migrate", 1)]}), 5);
        driver.fleet.members[0].is_partitioned = false;
        driver.fleet.delete_app("shop");
        driver.run_for(30);
        assert!(!driver.cluster.stored_record(&shop()).unwrap().slot.intent.is_run());
        assert!(driver.has_config_map("new"));

        driver.run_for(40);
        let record = driver.cluster.stored_record(&shop()).unwrap();
        assert!(record.finished_at.is_some() && record.ledger.is_none());
        assert!(driver.cluster.live_jobs(&shop()).is_empty() && driver.cluster.children.borrow().is_empty());
        assert_eq!(driver.cluster.jobs.borrow()[0].exit_code, Some(0));
    });
}

#[test]
fn a_steady_check_stops_reporting_and_its_baseline_outlasts_a_crash() {
    drive(1, |driver| {
        let value = |value: i64| Sample::Value(Number::new(value as f64).unwrap());
        let answer = move |_: &SimulatedCluster, _: &str, time: Option<jiff::Timestamp>| {
            value(time.map_or(1, jiff::Timestamp::as_millisecond))
        };
        *driver.cluster.prometheus.borrow_mut() = Some(Box::new(answer));
        let check = json!({"id": "errors", "query": "q", "delaySeconds": 20, "intervalSeconds": 5, "keep": 2, "baseline": "r2"});
        driver.run_tasks(json!({"checks": [check], "queries": [{"id": "now", "query": "q"}]}), 1);
        let latest = |driver: &TaskDriver| {
            Vec::from_iter(driver.details().checks.into_iter().map(|check| check.latest))
        };
        assert_eq!(latest(driver), [None, Some(value(1))]);

        driver.run_for(40);
        let settled = driver.details().checks;
        assert!(settled[0].baseline.is_some() && settled[0].latest == Some(value(1)));
        driver.run_for(40);
        let agent = &driver.fleet.members[0].process.agent;
        assert!(!matches!(agent.with_state(|state| state.next_update()), Some(AgentUpdate::Reports(_))));

        driver.crash_agent();
        driver.run_for(40);
        assert_eq!(driver.details().checks, settled);
    });
}
