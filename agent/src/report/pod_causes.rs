//! Says in words why pods are not ready. Nothing that a container prints is passed on, because it may be secret.

use flotilla_proto::{AgentReason, Cause, Phase, truncate_message};

use super::pods::{ContainerSummary, PodEvent, PodSummary};

/// Returns the phase of an app whose pods are not ready for this reason. Probes fail while an app starts, and nodes
/// may be on their way, so those are not yet failures.
pub fn phase_for(reason: AgentReason) -> Phase {
    match reason {
        AgentReason::ProbeFailing | AgentReason::Unschedulable | AgentReason::RollingOut => Phase::Working,
        _ => Phase::Failed,
    }
}

/// Picks the unready pod of the ReplicaSet that explains the most: one whose status gives a cause, or else one that
/// has regressed.
pub fn pod_to_diagnose<'a>(pods: &'a [PodSummary], replica_set: Option<&str>) -> Option<&'a PodSummary> {
    pods.iter()
        .filter(|pod| pod.is_unready() && replica_set.is_none_or(|name| pod.is_owned_by(name)))
        .min_by_key(|pod| (cause_from_status(pod).is_none(), !pod.has_regressed()))
}

/// Returns whether [`diagnose`] needs the pod's Events, because its status is not enough.
pub fn needs_events(pod: &PodSummary) -> bool {
    cause_from_status(pod).is_none_or(|cause| cause.reason == AgentReason::ImagePullBackOff)
}

/// Returns why a pod is not ready, and whether it is still starting. A pod that has regressed always has a cause.
pub fn diagnose(pod: &PodSummary, events: &[PodEvent]) -> Option<Cause> {
    let cause = match cause_from_status(pod) {
        Some(cause) if cause.reason == AgentReason::ImagePullBackOff => {
            Some(check_for_new_pull(cause, events))
        }
        Some(cause) => Some(cause),
        None => cause_from_events(pod, events),
    };
    if !pod.has_regressed() {
        return cause.map(|cause| Cause { pod_is_starting: true, ..cause });
    }
    cause.or_else(|| {
        Some(Cause::new(AgentReason::ProbeFailing, "a pod has restarted or has stopped being ready"))
    })
}

/// Says what to do about a StatefulSet's pod of an earlier revision. The controller waits for such a pod to be ready
/// before it replaces any, so a fix or a rollback does not reach it.
pub fn with_revision_advice(cause: Cause, pod: &PodSummary, revision: Option<&str>) -> Cause {
    if pod.metadata.labels.revision.as_deref().zip(revision).is_none_or(|(found, wanted)| found == wanted) {
        return cause;
    }
    let advice =
        format!("pod {} has an earlier template and holds up the update; delete it", pod.metadata.name);
    Cause { message: truncate_message(&format!("{advice}; {}", cause.message)), ..cause }
}

fn cause_from_status(pod: &PodSummary) -> Option<Cause> {
    let status = &pod.status;
    if let Some(condition) = status.conditions.iter().find(|condition| condition.reason == "Unschedulable") {
        return Some(Cause::new(AgentReason::Unschedulable, &condition.message));
    }
    status.init_container_statuses.iter().chain(&status.container_statuses).find_map(cause_from_container)
}

fn cause_from_container(container: &ContainerSummary) -> Option<Cause> {
    let cause =
        |reason, message: &str| Cause::new(reason, format!("container {}: {message}", container.name));
    if let Some(waiting) = &container.state.waiting {
        match waiting.reason.as_str() {
            "ErrImagePull" | "ImagePullBackOff" | "InvalidImageName" | "ErrImageNeverPull" => {
                return Some(cause(AgentReason::ImagePullBackOff, &waiting.message));
            }
            "CreateContainerConfigError" | "CreateContainerError" => {
                return Some(cause(reason_for_start_failure(&waiting.message), &waiting.message));
            }
            _ => {}
        }
    }
    let last_exit = container.state.terminated.as_ref().or(container.last_state.terminated.as_ref())?;
    let keeps_exiting = !container.ready && container.state.running.is_none() && container.restart_count > 0;
    keeps_exiting.then(|| {
        let message =
            format!("it keeps ending with exit code {} ({})", last_exit.exit_code, last_exit.reason);
        cause(AgentReason::CrashLoopBackOff, &message)
    })
}

fn reason_for_start_failure(message: &str) -> AgentReason {
    let names_a_secret =
        ["secret \"", "in Secret ", "secret key"].iter().any(|phrase| message.contains(phrase));
    if names_a_secret { AgentReason::MissingSecret } else { AgentReason::CannotStart }
}

/// Returns the time of the latest Event with one of these reasons.
fn latest_time<'a>(events: &'a [PodEvent], reasons: &[&str]) -> Option<&'a str> {
    events.iter().filter(|event| reasons.contains(&event.reason.as_str())).map(PodEvent::time).max()
}

/// Turns a failed pull into progress if the kubelet is trying again. It leaves the failure in the pod's status for as
/// long as the next try takes.
fn check_for_new_pull(failed_pull: Cause, events: &[PodEvent]) -> Cause {
    match (latest_time(events, &["Pulling"]), latest_time(events, &["Failed"])) {
        (Some(pulling_at), Some(failed_at)) if pulling_at > failed_at => Cause::new(
            AgentReason::RollingOut,
            format!("pulling again after a failure; {}", failed_pull.message),
        ),
        _ => failed_pull,
    }
}

/// Returns the latest failure of a probe, a mount or the sandbox. Those show only in a pod's Events.
fn cause_from_events(pod: &PodSummary, events: &[PodEvent]) -> Option<Cause> {
    // The kubelet turns to the images only once the volumes and the sandbox are there.
    let setup_done_at = latest_time(events, &["Pulling", "Pulled", "Created", "Started"]);
    let is_resolved = |event: &PodEvent| pod.status.phase == "Running" || setup_done_at >= Some(event.time());
    let cause_of = |event: &PodEvent| match event.reason.as_str() {
        "FailedMount" | "FailedAttachVolume" | "FailedCreatePodSandBox" if !is_resolved(event) => {
            Some(Cause::new(reason_for_start_failure(&event.message), &event.message))
        }
        "Unhealthy" => Some(Cause::new(AgentReason::ProbeFailing, without_probe_output(&event.message))),
        _ => None,
    };
    let causes = events.iter().filter_map(|event| Some((event.time(), cause_of(event)?)));
    causes.max_by_key(|(time, _)| *time).map(|(_, cause)| cause)
}

/// Cuts a probe's failure message down to the part that the kubelet wrote.
fn without_probe_output(message: &str) -> &str {
    let (summary, detail) = message.split_once(": ").unwrap_or((message, ""));
    let is_from_kubelet = ["dial tcp", "Get \"", "HTTP probe failed with statuscode"]
        .iter()
        .any(|prefix| detail.starts_with(prefix));
    if is_from_kubelet { message.lines().next().unwrap_or_default() } else { summary }
}

#[cfg(test)]
mod tests {
    use serde::de::DeserializeOwned;
    use serde_json::{Value, json};

    use super::*;

    fn parse<T: DeserializeOwned>(value: Value) -> T {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_crash_is_named_with_its_exit_code_and_a_finished_init_container_is_ignored() {
        let exited =
            |code| json!({"terminated": {"exitCode": code, "reason": "Error", "message": "hunter2"}});
        let init = json!({"name": "init", "ready": true, "restartCount": 1, "state": exited(0)});
        let app = json!({
            "name": "app", "restartCount": 2, "state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": exited(3),
        });
        let pod = parse(json!({"status": {"initContainerStatuses": [init], "containerStatuses": [app]}}));
        let message = "container app: it keeps ending with exit code 3 (Error)";
        assert_eq!(cause_from_status(&pod), Some(Cause::new(AgentReason::CrashLoopBackOff, message)));
    }

    #[test]
    fn a_pod_that_was_ready_or_has_restarted_does_not_count_as_starting() {
        let is_starting = |unready_since: &str, restarts: u32| {
            let container = json!({"restartCount": restarts, "state": {"running": {"startedAt": "2027-01-05T12:00:05Z"}}});
            let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": format!("2027-01-05T{unready_since}Z")});
            let pod = json!({"status": {"phase": "Running", "conditions": [ready], "containerStatuses": [container]}});
            diagnose(&parse(pod), &[parse(json!({"reason": "Unhealthy"}))]).unwrap().pod_is_starting
        };
        assert!(is_starting("12:00:00", 0));
        assert!(!is_starting("12:09:00", 0));
        assert!(!is_starting("12:00:00", 1));
    }

    #[test]
    fn a_failure_followed_by_a_new_pull_does_not_fail_the_app() {
        let events = |failure: &str, pulling_at: &str| -> Vec<PodEvent> {
            parse(json!([
                {"reason": failure, "lastTimestamp": "12:00:05"},
                {"reason": "Pulling", "lastTimestamp": pulling_at},
            ]))
        };
        let phase_after_failed_pull = |pulling_at| {
            let failed_pull = Cause::new(AgentReason::ImagePullBackOff, "");
            phase_for(check_for_new_pull(failed_pull, &events("Failed", pulling_at)).reason)
        };
        assert_eq!(["12:00:05", "12:00:15"].map(phase_after_failed_pull), [Phase::Failed, Phase::Working]);
        let reason_after_failed_mount = |pulling_at| {
            cause_from_events(&PodSummary::default(), &events("FailedMount", pulling_at))
                .map(|cause| cause.reason)
        };
        assert_eq!(
            ["12:00:00", "12:00:06"].map(reason_after_failed_mount),
            [Some(AgentReason::CannotStart), None]
        );
    }

    #[test]
    fn the_output_of_a_probe_command_is_left_out() {
        let message = "Readiness probe failed: password is hunter2";
        let event = parse(json!({"reason": "Unhealthy", "message": message, "lastTimestamp": null}));
        assert_eq!(
            cause_from_events(&PodSummary::default(), &[event]),
            Some(Cause::new(AgentReason::ProbeFailing, "Readiness probe failed"))
        );
    }

    #[test]
    fn the_pods_of_a_previous_template_are_ignored() {
        let pod = |owner| parse::<PodSummary>(json!({"metadata": {"ownerReferences": [{"name": owner}]}}));
        assert_eq!(pod_to_diagnose(&[pod("old"), pod("new")], Some("new")), Some(&pod("new")));
        assert_eq!(pod_to_diagnose(&[pod("old")], Some("new")), None);
    }
}
