//! Says in words why pods are not ready. Nothing that a container prints is passed on, since it may be secret.

use std::time::{Duration, Instant};

use flotilla_proto::{AgentReason, Cause, Phase};
use serde_json::Value;

/// A rollout that ends sooner than this costs no look at its pods.
const SHORTEST_GAP: Duration = Duration::from_secs(2);
const LONGEST_GAP: Duration = Duration::from_secs(12);

/// The last finding about one generation of a Deployment, and when to look again.
pub struct Diagnosis {
    pub generation: Option<i64>,
    pub cause: Option<Cause>,
    since: Instant,
    due: Instant,
}

impl Diagnosis {
    pub fn new(generation: Option<i64>, now: Instant) -> Self {
        Self { generation, cause: None, since: now, due: now + SHORTEST_GAP }
    }

    pub fn time_to_next(&self, now: Instant) -> Duration {
        self.due.saturating_duration_since(now)
    }

    pub fn found(&mut self, cause: Option<Cause>, now: Instant) {
        // The kubelet words one failing pull in two ways by turns, and the first says more.
        let is_same_pull = [&self.cause, &cause]
            .iter()
            .all(|cause| cause.as_ref().is_some_and(|c| c.reason == AgentReason::ImagePullBackOff));
        if !is_same_pull {
            self.cause = cause;
        }
        self.due = now + ((now - self.since) / 4).clamp(SHORTEST_GAP, LONGEST_GAP);
    }
}

/// Probes fail while an app starts, and nodes may be on their way, so these are not yet failures.
pub fn phase_of(reason: AgentReason) -> Phase {
    if matches!(reason, AgentReason::ProbeFailing | AgentReason::Unschedulable | AgentReason::RollingOut) {
        Phase::Working
    } else {
        Phase::Failed
    }
}

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The pods of the current ReplicaSet that are not ready.
pub fn unready<'a>(pods: &'a Value, replica_set: Option<&str>) -> Vec<&'a Value> {
    let is_current = |pod: &&Value| {
        replica_set
            .is_none_or(|name| items(&pod["metadata"]["ownerReferences"]).any(|owner| owner["name"] == name))
    };
    // An evicted pod lingers, but has been replaced.
    let has_ended = |pod: &Value| pod["status"]["phase"] == "Failed" || pod["status"]["phase"] == "Succeeded";
    let is_ready = |pod: &Value| {
        items(&pod["status"]["conditions"]).any(|c| c["type"] == "Ready" && c["status"] == "True")
    };
    items(&pods["items"])
        .filter(is_current)
        .filter(|pod| !has_ended(pod))
        .filter(|pod| !is_ready(pod) && pod["metadata"]["deletionTimestamp"].is_null())
        .collect()
}

/// Whether a pod that is not ready has been, or has had a container restart. One that replaces an evicted pod has not.
fn has_regressed(pod: &Value) -> bool {
    let status = &pod["status"];
    let containers = || items(&status["containerStatuses"]);
    // These times are all in UTC and in whole seconds, so they compare as text.
    let started = containers().map(|container| text(&container["state"]["running"]["startedAt"])).max();
    let unready_since = items(&status["conditions"])
        .find(|condition| condition["type"] == "Ready")
        .map(|ready| text(&ready["lastTransitionTime"]));
    let was_ready = status["phase"] == "Running"
        && unready_since > started.max(Some(text(&pod["metadata"]["creationTimestamp"])));
    was_ready || containers().any(|container| container["restartCount"].as_u64() > Some(0))
}

/// The pod that says the most: one whose status gives a cause, or else one that has regressed.
pub fn most_telling<'a>(unready: &[&'a Value]) -> Option<&'a Value> {
    unready.iter().min_by_key(|pod| (from_status(pod).is_none(), !has_regressed(pod))).copied()
}

/// Says whether the pod is still starting, and gives a pod that has regressed a cause even if nothing else has.
pub fn with_history(pod: &Value, cause: Option<Cause>) -> Option<Cause> {
    if !has_regressed(pod) {
        return cause.map(|cause| Cause { pod_is_starting: true, ..cause });
    }
    cause.or_else(|| {
        Some(Cause::new(AgentReason::ProbeFailing, "a pod has restarted or has stopped being ready"))
    })
}

pub fn from_status(pod: &Value) -> Option<Cause> {
    let status = &pod["status"];
    if let Some(condition) =
        items(&status["conditions"]).find(|condition| condition["reason"] == "Unschedulable")
    {
        return Some(Cause::new(AgentReason::Unschedulable, text(&condition["message"])));
    }
    items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"])).find_map(of_container)
}

fn of_container(container: &Value) -> Option<Cause> {
    let (name, state) = (text(&container["name"]), &container["state"]);
    let (waiting, message) = (text(&state["waiting"]["reason"]), text(&state["waiting"]["message"]));
    let cause = |reason, message: &str| Some(Cause::new(reason, format!("container {name}: {message}")));
    match waiting {
        "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
            return cause(AgentReason::ImagePullBackOff, message);
        }
        "CreateContainerConfigError" | "CreateContainerError" => {
            return cause(missing_secret_or(message), message);
        }
        _ => {}
    }
    let last = [&state["terminated"], &container["lastState"]["terminated"]]
        .into_iter()
        .find(|ended| ended.is_object())?;
    let keeps_exiting = container["ready"] != true
        && state["running"].is_null()
        && container["restartCount"].as_u64() > Some(0);
    cause(
        AgentReason::CrashLoopBackOff,
        &format!("it keeps ending with exit code {} ({})", last["exitCode"], text(&last["reason"])),
    )
    .filter(|_| keeps_exiting)
}

fn missing_secret_or(message: &str) -> AgentReason {
    let is_secret = ["secret \"", "in Secret ", "secret key"].iter().any(|sign| message.contains(sign));
    if is_secret { AgentReason::MissingSecret } else { AgentReason::CannotStart }
}

/// The time of the latest Event with one of these reasons, as text that sorts by time.
fn latest<'a>(events: &'a Value, reasons: &[&str]) -> Option<&'a str> {
    let matching = items(&events["items"]).filter(|event| reasons.contains(&text(&event["reason"])));
    matching.map(|event| text(&event["lastTimestamp"])).max()
}

/// The kubelet leaves a failed pull in the pod's status for as long as its next try takes.
pub fn unless_pulling_again(failed_pull: Cause, events: &Value) -> Cause {
    match (latest(events, &["Pulling"]), latest(events, &["Failed"])) {
        (Some(tried), Some(failed)) if tried > failed => Cause::new(
            AgentReason::RollingOut,
            format!("pulling again after a failure; {}", failed_pull.message),
        ),
        _ => failed_pull,
    }
}

/// Failing probes and mounts show only in a pod's Events.
pub fn from_events(pod: &Value, events: &Value) -> Option<Cause> {
    // The kubelet turns to the images only once the volumes and the sandbox are there.
    let moved_on = latest(events, &["Pulling", "Pulled", "Created", "Started"]);
    let is_over = |event: &Value| {
        pod["status"]["phase"] == "Running" || moved_on >= Some(text(&event["lastTimestamp"]))
    };
    let of = |event: &Value| match (text(&event["reason"]), text(&event["message"])) {
        ("FailedMount" | "FailedAttachVolume" | "FailedCreatePodSandBox", message) if !is_over(event) => {
            Some(Cause::new(missing_secret_or(message), message))
        }
        ("Unhealthy", message) => {
            let (what, why) = message.split_once(": ").unwrap_or((message, ""));
            let is_kubelets = ["dial tcp", "Get \"", "HTTP probe failed with statuscode"]
                .iter()
                .any(|start| why.starts_with(start));
            Some(Cause::new(
                AgentReason::ProbeFailing,
                if is_kubelets { message.lines().next()? } else { what },
            ))
        }
        _ => None,
    };
    items(&events["items"])
        .filter_map(|event| Some((text(&event["lastTimestamp"]), of(event)?)))
        .max_by_key(|(at, _)| *at)
        .map(|(_, cause)| cause)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_crash_is_named_with_its_exit_code_and_a_finished_init_container_is_none() {
        let ended = |code| json!({"terminated": {"exitCode": code, "reason": "Error", "message": "hunter2"}});
        let pod = json!({"status": {
            "initContainerStatuses": [{"name": "init", "ready": true, "restartCount": 1, "state": ended(0)}],
            "containerStatuses": [{"name": "app", "restartCount": 2, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": ended(3)}],
        }});
        assert_eq!(
            from_status(&pod),
            Some(Cause::new(
                AgentReason::CrashLoopBackOff,
                "container app: it keeps ending with exit code 3 (Error)"
            ))
        );
    }

    #[test]
    fn a_pod_that_was_ready_or_has_restarted_is_told_from_one_that_is_starting() {
        let is_starting = |(unready_since, restarts): (&str, u32)| {
            let container = json!({"restartCount": restarts, "state": {"running": {"startedAt": "2027-01-05T12:00:05Z"}}});
            let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": format!("2027-01-05T{unready_since}Z")});
            let pod = json!({"status": {"phase": "Running", "conditions": [ready], "containerStatuses": [container]}});
            with_history(&pod, Some(Cause::new(AgentReason::ProbeFailing, ""))).unwrap().pod_is_starting
        };
        assert_eq!(
            [("12:00:00", 0), ("12:09:00", 0), ("12:00:00", 1)].map(is_starting),
            [true, false, false]
        );
    }

    #[test]
    fn a_failure_that_the_kubelet_has_moved_on_from_stops_nothing() {
        let events = |failure: &str, pulled_at: &str| json!({"items": [{"reason": failure, "lastTimestamp": "12:00:05"}, {"reason": "Pulling", "lastTimestamp": pulled_at}]});
        let pull = |at| {
            phase_of(
                unless_pulling_again(Cause::new(AgentReason::ImagePullBackOff, ""), &events("Failed", at))
                    .reason,
            )
        };
        assert_eq!(["12:00:05", "12:00:15"].map(pull), [Phase::Failed, Phase::Working]);
        let mount = |at| from_events(&json!({}), &events("FailedMount", at)).map(|cause| cause.reason);
        assert_eq!(["12:00:00", "12:00:06"].map(mount), [Some(AgentReason::CannotStart), None]);
    }

    #[test]
    fn what_a_probe_command_printed_is_left_out() {
        let events = json!({"items": [{"reason": "Unhealthy", "message": "Readiness probe failed: password is hunter2"}]});
        assert_eq!(
            from_events(&json!({}), &events),
            Some(Cause::new(AgentReason::ProbeFailing, "Readiness probe failed"))
        );
    }

    #[test]
    fn the_pods_of_an_earlier_template_say_nothing_about_this_one() {
        let pod = |owner| json!({"metadata": {"ownerReferences": [{"name": owner}]}});
        assert_eq!(unready(&json!({"items": [pod("old"), pod("new")]}), Some("new")), [&pod("new")]);
    }
}
