//! Reads from a hook's Job and its pods whether the hook has ended, and says in words how, or what holds it up.
//!
//! A container's termination message is passed on, because the hook writes it for that purpose. Its logs never are.

use std::time::Duration;

use flotilla_proto::AgentReason;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use super::{
    pod_causes,
    pods::{PodEvent, PodSummary},
};
use crate::{
    children::HookJob,
    record::{RunState, bounded_duration},
    state::{Holdup, HoldupKind, duration_in_words},
};

/// Returns the outcome of a run that has ended. `job` is `None` if it has been deleted. `last_holdup` is what last
/// kept it from running, if anything.
///
/// A run has not ended while a pod of it may still be at work, so that the next one cannot overlap with it.
pub fn outcome(job: Option<&HookJob>, pods: &[Value], last_holdup: Option<&str>) -> Option<RunState> {
    if job.is_some_and(HookJob::is_complete) {
        return Some(RunState::Passed);
    }
    if live_pod(pods).is_some() {
        return None;
    }
    let Some(job) = job else {
        return Some(RunState::failed(
            None,
            "its Job was deleted before it was seen to end, so its outcome is unknown",
        ));
    };
    let failure = job.failure()?;
    if let Some(cause) = job.stopped_because() {
        return Some(RunState::failed(None, cause));
    }
    let (exit_code, message) = match last_failed_pod(pods) {
        // The Job's own deadline kills the pod, whose exit code then says nothing about the hook.
        _ if failure.reason == "DeadlineExceeded" => (None, "it did not finish within its timeout".into()),
        Some(pod) => pod_failure(pod, job.main_container(), last_holdup),
        None => (None, format!("its pod is gone, and its Job says: {}", failure.message)),
    };
    Some(RunState::failed(exit_code, &message))
}

/// Returns the UID of the object whose Events [`holdup`] needs, if it needs any.
pub fn events_subject<'a>(job: &'a HookJob, pods: &'a [Value]) -> Option<&'a str> {
    match live_pod(pods) {
        Some(pod) if has_started(pod, job.main_container()) => None,
        Some(pod) => pod["metadata"]["uid"].as_str(),
        None => Some(&job.metadata.uid),
    }
}

/// Returns why a run that has not ended is not simply at work.
pub fn holdup(job: Option<&HookJob>, pods: &[Value], events: &[PodEvent]) -> Option<Holdup> {
    let pod = live_pod(pods);
    let pod_name = pod.map_or("", |pod| text(&pod["metadata"]["name"]));
    let (kind, message) = match (job, pod) {
        (None, _) => {
            (HoldupKind::Remark, format!("its Job was deleted; waiting for the pod {pod_name} to end"))
        }
        (Some(job), _) if job.stopped_because().is_some() => {
            (HoldupKind::Remark, job.stopped_because()?.into())
        }
        (Some(job), Some(pod)) => pod_holdup(pod, job.main_container(), events)?,
        (Some(job), None) => missing_pod_holdup(job, pods, events)?,
    };
    Some(Holdup { kind, pod: pod_name.into(), message })
}

fn missing_pod_holdup(job: &HookJob, pods: &[Value], events: &[PodEvent]) -> Option<(HoldupKind, String)> {
    if job.is_suspended() {
        return Some((HoldupKind::Waiting, "someone has suspended its Job".into()));
    }
    let creations =
        events.iter().filter(|event| matches!(&*event.reason, "FailedCreate" | "SuccessfulCreate"));
    let last_creation = creations.max_by_key(|event| (event.time(), event.reason == "SuccessfulCreate"));
    if let Some(refusal) = last_creation.filter(|event| event.reason == "FailedCreate") {
        // What comes before this phrase names a new pod each time.
        let cause = refusal.message.split_once(" is forbidden: ").map_or(&*refusal.message, |(_, rest)| rest);
        return Some((HoldupKind::Waiting, format!("its pod cannot be created: {cause}")));
    }
    // Otherwise the Job is about to finish, or the controller is waiting before the next try.
    let has_had_pod =
        !pods.is_empty() || job.status.active.max(job.status.failed).max(job.status.succeeded) > 0;
    (!has_had_pod).then(|| (HoldupKind::Starting, "its Job has no pod".into()))
}

fn pod_holdup(pod: &Value, main: &str, events: &[PodEvent]) -> Option<(HoldupKind, String)> {
    let sidecar = statuses(pod, "containerStatuses").find(|status| status["state"]["running"].is_object());
    if let Some((exit, sidecar)) = exit_of(pod, main).zip(sidecar) {
        return Some((HoldupKind::Remark, with_sidecar_advice(&exit, text(&sidecar["name"]))));
    }
    let cause = pod_causes::diagnose(&PodSummary::deserialize(pod).ok()?, events);
    let Some(cause) = cause.filter(|cause| cause.reason != AgentReason::ProbeFailing) else {
        let is_scheduled = pod["spec"]["nodeName"].is_string() || has_started(pod, main);
        return (!is_scheduled).then(|| (HoldupKind::Starting, "its pod is not scheduled".into()));
    };
    let kind = match cause.reason {
        // The agent never kills a hook that is at work.
        _ if has_started(pod, main) => return Some((HoldupKind::Remark, cause.message)),
        AgentReason::Unschedulable => {
            return Some((HoldupKind::Waiting, format!("its pod is unschedulable: {}", cause.message)));
        }
        AgentReason::RollingOut => HoldupKind::PullingAgain,
        AgentReason::ImagePullBackOff | AgentReason::MissingSecret => HoldupKind::CannotStart,
        // A cause that shows only in Events, such as a volume that is still attached elsewhere, often passes.
        _ if pod_causes::needs_events(&PodSummary::deserialize(pod).ok()?) => HoldupKind::Waiting,
        AgentReason::CannotStart => HoldupKind::CannotStart,
        _ => HoldupKind::Remark,
    };
    Some((kind, format!("its pod cannot start: {}", cause.message)))
}

/// Returns the exit code that made a pod fail, and the words for that.
fn pod_failure(pod: &Value, main: &str, last_holdup: Option<&str>) -> (Option<i32>, String) {
    let status = &pod["status"];
    if status["reason"] == "DeadlineExceeded" {
        return timeout_failure(pod, main, last_holdup);
    }
    let names = statuses(pod, "initContainerStatuses").chain(statuses(pod, "containerStatuses"));
    let mut exits = [main].into_iter().chain(names.map(|status| text(&status["name"])));
    let exit = exits.find_map(|name| exit_of(pod, name).filter(|exit| exit.code != 0));
    let mut conditions = status["conditions"].as_array().into_iter().flatten();
    let disruption =
        conditions.find(|found| found["type"] == "DisruptionTarget" && found["status"] == "True");
    // An eviction, or a node that refuses the pod, gives the pod itself a reason.
    match (disruption.or(status["reason"].is_string().then_some(status)), exit) {
        (Some(cause), exit) => {
            let (reason, message) = (text(&cause["reason"]), text(&cause["message"]));
            (exit.map(|exit| exit.code), format!("its pod was stopped ({reason}): {message}"))
        }
        (None, Some(exit)) if exit.container == main => (Some(exit.code), format!("it {}", exit.words)),
        (None, Some(exit)) => (Some(exit.code), format!("its container {} {}", exit.container, exit.words)),
        (None, None) => (None, "its pod failed, and gives no cause".into()),
    }
}

fn timeout_failure(pod: &Value, main: &str, last_holdup: Option<&str>) -> (Option<i32>, String) {
    let timeout = pod["spec"]["activeDeadlineSeconds"].as_u64().map_or(Duration::ZERO, bounded_duration);
    let deadline = time(&pod["status"]["startTime"]).and_then(|start| start.checked_add(timeout).ok());
    let is_early = |exit: &Exit| exit.at.zip(deadline).is_some_and(|(at, deadline)| at < deadline);
    let sidecar = statuses(pod, "containerStatuses").find(|status| status["name"] != main);
    if let Some((exit, sidecar)) = exit_of(pod, main).filter(is_early).zip(sidecar) {
        let code = Some(exit.code).filter(|code| *code != 0);
        return (code, with_sidecar_advice(&exit, text(&sidecar["name"])));
    }
    let mut message = "it did not finish within its timeout".to_owned();
    if !timeout.is_zero() {
        message += &format!(" of {}", duration_in_words(timeout));
    }
    (None, last_holdup.map_or(message.clone(), |holdup| format!("{message}: {holdup}")))
}

/// The advice comes before the termination message, which may be long enough to be cut.
fn with_sidecar_advice(exit: &Exit, sidecar: &str) -> String {
    format!(
        "the container {sidecar} keeps the pod running after the hook has ended (make it a native sidecar, or turn \
         off its injection); the hook {}",
        exit.words
    )
}

/// How a container has ended.
struct Exit<'a> {
    container: &'a str,
    code: i32,
    at: Option<Timestamp>,
    /// As in `exited with code 3: no such table`.
    words: String,
}

fn exit_of<'a>(pod: &Value, container: &'a str) -> Option<Exit<'a>> {
    let is_it = |item: &&Value| item["name"] == container;
    let status =
        statuses(pod, "initContainerStatuses").chain(statuses(pod, "containerStatuses")).find(is_it)?;
    let ended = &status["state"]["terminated"];
    let code = i32::try_from(ended["exitCode"].as_i64()?).ok()?;
    let mut words = format!("exited with code {code}");
    if !matches!(text(&ended["reason"]), "" | "Error" | "Completed") {
        words += &format!(" ({})", text(&ended["reason"]));
    }
    // Under this policy the kubelet may have put the end of the container's log in the message.
    let specs = ["initContainers", "containers"].into_iter().filter_map(|key| pod["spec"][key].as_array());
    let may_be_log =
        specs.flatten().filter(is_it).any(|spec| spec["terminationMessagePolicy"] == "FallbackToLogsOnError");
    let message = text(&ended["message"]).trim();
    if !may_be_log && !message.is_empty() {
        words += &format!(": {message}");
    }
    Some(Exit { container, code, at: time(&ended["finishedAt"]), words })
}

fn has_started(pod: &Value, container: &str) -> bool {
    statuses(pod, "containerStatuses").filter(|status| status["name"] == container).any(|status| {
        [&status["state"]["running"], &status["state"]["terminated"], &status["lastState"]["terminated"]]
            .iter()
            .any(|state| state.is_object())
    })
}

fn live_pod(pods: &[Value]) -> Option<&Value> {
    pods.iter().find(|pod| !matches!(text(&pod["status"]["phase"]), "Succeeded" | "Failed"))
}

fn last_failed_pod(pods: &[Value]) -> Option<&Value> {
    let failed = pods.iter().filter(|pod| pod["status"]["phase"] == "Failed");
    failed.max_by_key(|pod| text(&pod["metadata"]["creationTimestamp"]))
}

fn statuses<'a>(pod: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    pod["status"][key].as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}
