//! The fields of a pod that queries need, and what they say about it.

use serde::Deserialize;

use super::ownership::{Metadata, Owners};
use crate::{kinds::ObjectCondition, report::pods::ContainerStateSummary};

/// The name of the main container, unless the WebApp gives another.
const DEFAULT_MAIN_CONTAINER: &str = "app";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    status: PodStatus,
    /// It is set by [`Self::claim`].
    #[serde(skip)]
    pub process: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    pub node_name: String,
    /// After [`Pod::claim`], the main container comes first.
    pub containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: String,
    restart_policy: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    reason: String,
    conditions: Vec<ObjectCondition>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    name: String,
    ready: bool,
    started: Option<bool>,
    restart_count: u32,
    state: ContainerStateSummary,
    last_state: ContainerStateSummary,
}

impl ContainerStatus {
    /// Returns why the container is not running, if its state says so.
    fn reason(&self) -> Option<String> {
        match (&self.state.waiting, &self.state.terminated) {
            (Some(waiting), _) if !waiting.reason.is_empty() => Some(waiting.reason.clone()),
            (_, Some(ended)) if ended.reason.is_empty() => Some(format!("ExitCode:{}", ended.exit_code)),
            (_, ended) => ended.as_ref().map(|ended| ended.reason.clone()),
        }
    }
}

/// The latest run of a container, which is the one whose log the kubelet serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Instance {
    pub restarts: u32,
    pub is_running: bool,
}

/// The two runs of a container whose logs a kubelet serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Run {
    Latest,
    BeforeLatest,
}

impl Pod {
    /// Returns the pod if it is the app's, with its process named and its main container first.
    pub fn claim(mut self, owners: &Owners) -> Option<Self> {
        self.process = owners.process_of(&self.metadata)?;
        let candidates = [
            self.metadata.annotations.default_container.as_deref(),
            owners.main_container_of(&self.metadata),
            Some(DEFAULT_MAIN_CONTAINER),
        ];
        let containers = &mut self.spec.containers;
        let position_of = |name| containers.iter().position(|container| container.name == name);
        if let Some(index) = candidates.into_iter().flatten().find_map(position_of) {
            containers[..=index].rotate_right(1);
        }
        Some(self)
    }

    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    pub fn container_names(&self) -> impl Iterator<Item = &str> {
        let PodSpec { containers, init_containers, ephemeral_containers, .. } = &self.spec;
        containers.iter().chain(init_containers).chain(ephemeral_containers).map(|container| &*container.name)
    }

    /// Returns the container of this name, or the main one if the name is empty.
    pub fn container(&self, name: &str) -> Option<&str> {
        self.container_names().find(|candidate| name.is_empty() || *candidate == name)
    }

    pub fn is_ready(&self) -> bool {
        self.has_condition("Ready")
    }

    fn has_condition(&self, type_: &str) -> bool {
        self.status.conditions.iter().any(|condition| condition.is_true(type_))
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Returns whether none of its containers will run again.
    pub fn has_ended(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_in_trouble(&self) -> bool {
        !self.is_ready() && !self.is_terminating() && self.status.phase != "Succeeded"
    }

    pub fn ready_containers(&self) -> usize {
        self.status.container_statuses.iter().filter(|container| container.ready).count()
    }

    /// Counts as kubectl does: an init container's restarts count until it has finished, and a sidecar's always.
    pub fn restarts(&self) -> u32 {
        let is_initializing = self.unfinished_init_container().is_some();
        let init = self
            .status
            .init_container_statuses
            .iter()
            .filter(|init| is_initializing || self.is_sidecar(init));
        init.chain(&self.status.container_statuses)
            .fold(0, |sum, status| sum.saturating_add(status.restart_count))
    }

    fn is_sidecar(&self, status: &ContainerStatus) -> bool {
        let mut containers = self.spec.init_containers.iter();
        containers.any(|init| init.name == status.name && init.restart_policy.as_deref() == Some("Always"))
    }

    /// Returns the init container that the pod waits for, with its position.
    fn unfinished_init_container(&self) -> Option<(usize, &ContainerStatus)> {
        let is_done = |init: &ContainerStatus| {
            init.state.terminated.as_ref().is_some_and(|ended| ended.exit_code == 0)
                || (self.is_sidecar(init) && init.started == Some(true))
        };
        self.status.init_container_statuses.iter().enumerate().find(|(_, init)| !is_done(init))
    }

    /// Returns what kubectl prints under STATUS.
    pub fn status_column(&self) -> String {
        let PodStatus { phase, reason, conditions, container_statuses, .. } = &self.status;
        if self.is_terminating() && reason == "NodeLost" {
            return "Unknown".into();
        } else if self.is_terminating() && !self.has_ended() {
            return "Terminating".into();
        }
        let of_init = self.unfinished_init_container().map(|(index, init)| {
            match init.reason().filter(|reason| reason != "PodInitializing") {
                Some(reason) => format!("Init:{reason}"),
                None => format!("Init:{index}/{}", self.spec.init_containers.len()),
            }
        });
        let have_started = of_init.is_none() || self.has_condition("Initialized");
        let of_containers =
            container_statuses.iter().filter(|_| have_started).find_map(ContainerStatus::reason);
        let is_any_running =
            container_statuses.iter().any(|status| status.ready && status.state.running.is_some());
        let is_gated = conditions.iter().any(|condition| condition.reason == "SchedulingGated");
        match of_containers.or(of_init) {
            Some(text) if text == "Completed" && is_any_running => {
                if self.is_ready() { "Running" } else { "NotReady" }.into()
            }
            Some(text) => text,
            None if is_gated => "SchedulingGated".into(),
            None => if reason.is_empty() { phase } else { reason }.clone(),
        }
    }

    fn status_of(&self, container: &str) -> Option<&ContainerStatus> {
        let PodStatus { container_statuses, init_container_statuses, ephemeral_container_statuses, .. } =
            &self.status;
        let mut statuses =
            container_statuses.iter().chain(init_container_statuses).chain(ephemeral_container_statuses);
        statuses.find(|status| status.name == container)
    }

    /// Returns the run that `--previous` reads. For some seconds after a crash, the status still has that run as the
    /// latest, and the kubelet has already removed the one before.
    pub fn previous_run(&self, container: &str) -> Option<Run> {
        let ContainerStatus { state, last_state, .. } = self.status_of(container)?;
        match &state.terminated {
            Some(ended) if ended.exit_code != 0 || !self.has_ended() => Some(Run::Latest),
            _ => last_state.terminated.as_ref().map(|_| Run::BeforeLatest),
        }
    }

    /// Returns a container's latest run, or a sentence on why it has had none.
    pub fn instance(&self, container: &str) -> Result<Instance, String> {
        match self.status_of(container) {
            Some(ContainerStatus { state, last_state, restart_count, .. })
                if state.running.is_some()
                    || state.terminated.is_some()
                    || last_state.terminated.is_some() =>
            {
                return Ok(Instance { restarts: *restart_count, is_running: state.running.is_some() });
            }
            // A virtual kubelet may report the phase alone.
            None if self.status.phase == "Running" => return Ok(Instance { restarts: 0, is_running: true }),
            _ => {}
        }
        let mut sentence = format!("{}/{container} has not started ({})", self.name(), self.status_column());
        if let Some((_, init)) = self.unfinished_init_container().filter(|(_, init)| init.name != container) {
            sentence += &format!("; read its init container with -c {}", init.name);
        }
        Err(sentence)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn pod(status: Value) -> Pod {
        let spec = json!({
            "containers": [{"name": "app"}, {"name": "log"}],
            "initContainers": [{"name": "mesh", "restartPolicy": "Always"}, {"name": "setup"}],
        });
        serde_json::from_value(json!({"metadata": {"name": "p"}, "spec": spec, "status": status})).unwrap()
    }

    fn waiting(name: &str, reason: &str) -> Value {
        json!({"name": name, "restartCount": 2, "state": {"waiting": {"reason": reason}}})
    }

    fn ended(name: &str, code: i32, reason: &str) -> Value {
        json!({"name": name, "restartCount": 1, "state": {"terminated": {"exitCode": code, "reason": reason}}})
    }

    fn running(name: &str) -> Value {
        json!({"name": name, "ready": true, "started": true, "state": {"running": {}}})
    }

    fn with_containers(init: &[Value], containers: &[Value]) -> Pod {
        pod(json!({"phase": "Running", "initContainerStatuses": init, "containerStatuses": containers}))
    }

    #[test]
    fn the_status_and_the_restarts_are_those_that_kubectl_prints() {
        let initialized = [running("mesh"), ended("setup", 0, "Completed")];
        let not_yet = [waiting("app", "PodInitializing")];
        let mut terminating = with_containers(&initialized, &[running("app")]);
        terminating.metadata.deletion_timestamp = Some(jiff::Timestamp::UNIX_EPOCH);
        for (pod, expected) in [
            (pod(json!({"phase": "Pending"})), ("Pending", 0)),
            (pod(json!({"phase": "Failed", "reason": "Evicted"})), ("Evicted", 0)),
            (with_containers(&initialized, &[running("app")]), ("Running", 0)),
            (
                with_containers(&initialized, &[running("app"), waiting("log", "CrashLoopBackOff")]),
                ("CrashLoopBackOff", 2),
            ),
            (with_containers(&initialized, &[ended("app", 3, "")]), ("ExitCode:3", 1)),
            (with_containers(&initialized, &[ended("app", 0, "Completed"), running("log")]), ("NotReady", 1)),
            (with_containers(&[running("mesh"), running("setup")], &not_yet), ("Init:1/2", 2)),
            (with_containers(&[running("mesh"), ended("setup", 1, "Error")], &not_yet), ("Init:Error", 3)),
            (terminating, ("Terminating", 0)),
        ] {
            assert_eq!((pod.status_column().as_str(), pod.restarts()), expected);
        }
    }

    #[test]
    fn the_previous_run_is_the_last_that_crashed_or_was_replaced() {
        let restarted = |mut status: Value| {
            status["lastState"] = json!({"terminated": {"exitCode": 1}});
            status
        };
        for (phase, status, expected) in [
            ("Running", running("app"), None),
            ("Running", restarted(running("app")), Some(Run::BeforeLatest)),
            ("Running", restarted(waiting("app", "CrashLoopBackOff")), Some(Run::BeforeLatest)),
            ("Running", restarted(ended("app", 1, "Error")), Some(Run::Latest)),
            ("Running", ended("app", 0, "Completed"), Some(Run::Latest)),
            ("Failed", ended("app", 1, "Error"), Some(Run::Latest)),
            ("Succeeded", ended("app", 0, "Completed"), None),
        ] {
            let pod = pod(json!({"phase": phase, "containerStatuses": [status]}));
            assert_eq!(pod.previous_run("app"), expected, "{pod:?}");
        }
    }

    #[test]
    fn a_container_has_a_log_once_it_has_run() {
        let mut crashing = waiting("app", "CrashLoopBackOff");
        crashing["lastState"] = json!({"terminated": {"exitCode": 1}});
        assert_eq!(
            with_containers(&[], &[crashing]).instance("app"),
            Ok(Instance { restarts: 2, is_running: false })
        );
        let blocked = with_containers(&[ended("setup", 1, "Error")], &[waiting("app", "PodInitializing")]);
        assert_eq!(
            blocked.instance("app").unwrap_err(),
            "p/app has not started (Init:Error); read its init container with -c setup"
        );
        assert_eq!(blocked.instance("setup"), Ok(Instance { restarts: 1, is_running: false }));
    }
}
