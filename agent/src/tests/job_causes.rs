//! Tests what the agent reads from a hook's Job and pods, and when it gives up on one that is stuck.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{
    children::HookJob,
    record::RunState,
    report::{PodEvent, job_causes},
    state::{AppState, Holdup, HoldupKind},
};

fn job(condition: &str) -> HookJob {
    let template = json!({"spec": {"containers": [{"name": "app"}]}});
    let status =
        json!({"conditions": [{"type": condition, "status": "True", "reason": "BackoffLimitExceeded"}]});
    serde_json::from_value(json!({"spec": {"template": template}, "status": status})).unwrap()
}

/// Returns a pod that started at 12:00 with a deadline of a minute. The states are those of `app` and `proxy`.
fn pod(phase: &str, states: &[Value]) -> Value {
    let statuses =
        ["app", "proxy"].iter().zip(states).map(|(name, state)| json!({"name": name, "state": state}));
    json!({
        "metadata": {"name": "pod"},
        "spec": {"nodeName": "node", "activeDeadlineSeconds": 60, "containers": [{"name": "app"}]},
        "status": {"phase": phase, "startTime": "2027-01-05T12:00:00Z", "containerStatuses": Vec::from_iter(statuses)},
    })
}

fn exited(code: i32, at: &str) -> Value {
    let message = "relation users\n\x1b is missing\n";
    json!({"terminated": {"exitCode": code, "reason": "Error", "message": message, "finishedAt": format!("2027-01-05T{at}Z")}})
}

fn failure(pod: Value) -> (Option<i32>, String) {
    match job_causes::outcome(Some(&job("Failed")), &[pod], None) {
        Some(RunState::Failed { exit_code, message }) => (exit_code, message),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_failure_has_the_exit_code_and_the_termination_message_but_never_logs() {
    let mut pod = pod("Failed", &[exited(3, "12:00:10")]);
    assert_eq!(failure(pod.clone()), (Some(3), "it exited with code 3: relation users is missing".into()));
    pod["spec"]["containers"][0]["terminationMessagePolicy"] = json!("FallbackToLogsOnError");
    assert_eq!(failure(pod.clone()), (Some(3), "it exited with code 3".into()));
    (pod["status"]["reason"], pod["status"]["message"]) = (json!("Evicted"), json!("low on memory"));
    assert_eq!(failure(pod).1, "its pod was stopped (Evicted): low on memory");
}

#[test]
fn a_timeout_is_put_in_words_and_a_sidecar_that_caused_it_is_named() {
    let timed_out = |states: &[Value]| {
        let mut pod = pod("Failed", states);
        pod["status"]["reason"] = json!("DeadlineExceeded");
        failure(pod)
    };
    let killed = exited(137, "12:01:30");
    assert_eq!(
        timed_out(&[killed.clone(), killed.clone()]),
        (None, "it did not finish within its timeout of 1m".into())
    );
    let (exit_code, message) = timed_out(&[exited(3, "12:00:10"), killed]);
    assert!(
        exit_code == Some(3) && message.starts_with("the container proxy keeps the pod running"),
        "{message}"
    );
}

#[test]
fn a_run_has_not_ended_while_its_pod_may_be_at_work() {
    let pods = [pod("Running", &[json!({"running": {}})])];
    assert_eq!(job_causes::outcome(Some(&job("Failed")), &pods, None), None);
    assert_eq!(job_causes::outcome(None, &pods, None), None);
}

#[test]
fn a_stuck_job_is_explained_and_one_that_is_at_work_is_never_ended() {
    use HoldupKind::{CannotStart, Remark, Starting, Waiting};
    let waiting = |reason: &str| json!({"waiting": {"reason": reason, "message": "why"}});
    let running = || json!({"running": {}});
    let event =
        |reason: &str, message: &str| json!([{"reason": reason, "message": message, "lastTimestamp": "1"}]);
    let unschedulable =
        json!({"status": {"conditions": [{"reason": "Unschedulable", "message": "no node"}]}});
    let creating = || vec![pod("Pending", &[waiting("ContainerCreating")])];
    let none = || json!([]);
    for (pods, events, expected) in [
        (vec![], none(), Some((Starting, "its Job has no pod"))),
        (
            vec![],
            event("FailedCreate", "pods \"x-1\" is forbidden: quota"),
            Some((Waiting, "its pod cannot be created: quota")),
        ),
        (vec![unschedulable], none(), Some((Waiting, "its pod is unschedulable: no node"))),
        (
            vec![pod("Pending", &[waiting("ErrImagePull"), running()])],
            none(),
            Some((CannotStart, "its pod cannot start")),
        ),
        (
            vec![pod("Pending", &[waiting("CreateContainerConfigError")])],
            none(),
            Some((CannotStart, "its pod cannot start")),
        ),
        (
            creating(),
            event("FailedMount", "secret \"db\" not found"),
            Some((CannotStart, "its pod cannot start: secret")),
        ),
        (creating(), event("FailedAttachVolume", "in use"), Some((Waiting, "its pod cannot start: in use"))),
        (creating(), none(), None),
        (
            vec![pod("Pending", &[running(), waiting("ErrImagePull")])],
            none(),
            Some((Remark, "container proxy")),
        ),
        (
            vec![pod("Running", &[exited(3, "12:00:10"), running()])],
            none(),
            Some((Remark, "the container proxy keeps")),
        ),
        (vec![pod("Failed", &[exited(3, "12:00:10")])], none(), None),
    ] {
        let events: Vec<PodEvent> = serde_json::from_value(events).unwrap();
        let found = job_causes::holdup(Some(&job("")), &pods, &events);
        assert_eq!(found.as_ref().map(|holdup| holdup.kind), expected.map(|(kind, _)| kind), "{found:?}");
        assert!(
            found.iter().zip(expected).all(|(holdup, (_, start))| holdup.message.starts_with(start)),
            "{found:?}"
        );
    }
}

#[test]
fn a_holdup_ends_the_hook_after_the_grace_or_the_timeout_with_its_first_message() {
    use HoldupKind::{CannotStart, PullingAgain, Remark, Starting, Waiting};
    let ending = |polls: &[(u64, HoldupKind)]| {
        let (mut app, start) = (AppState::default(), Instant::now());
        app.progress().schedule_poll("uid", start);
        polls.iter().find_map(|&(second, kind)| {
            let holdup = Holdup { kind, pod: "pod".into(), message: format!("cause at {second}") };
            let now = start + Duration::from_secs(second);
            Some((second, app.progress().note_holdup(Some(holdup), Duration::from_secs(90), now)?))
        })
    };
    let pulls = [(0, Starting), (10, CannotStart), (39, CannotStart), (41, PullingAgain), (43, CannotStart)];
    assert_eq!(ending(&pulls), Some((43, "cause at 10".into())));
    let timed_out = "it did not start within its timeout of 1m 30s: cause at 90";
    assert_eq!(ending(&[(0, Starting), (89, Waiting), (90, Waiting)]), Some((90, timed_out.into())));
    assert_eq!(ending(&[(0, Remark), (1000, Remark)]), None);
}
