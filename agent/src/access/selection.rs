//! Which of an app's pods a query means, in which order, and what to say if there is none.

use std::{cmp::Reverse, collections::BTreeSet};

use flotilla_proto::{grpc::wire, truncate_message};
use tonic::Status;

use super::{ownership::WEB_PROCESS, pod::Pod};

/// How many pods a query holds in memory.
const MAX_PODS: usize = 400;
/// How many names of processes or containers a message offers.
const MAX_NAMES: usize = 20;
/// This leaves room below the protocol's limit on a message.
const MAX_LIST_BYTES: usize = 200 * 1024;

/// The app's pods that match a filter.
#[derive(Default)]
pub struct PodSelection {
    pub filter: wire::PodFilter,
    /// Those in trouble come first.
    pub pods: Vec<Pod>,
    /// How many more match.
    pub omitted: usize,
    /// The processes of all the app's pods.
    processes: BTreeSet<String>,
    /// The containers of the pods that match in all else.
    containers: BTreeSet<String>,
}

impl PodSelection {
    pub fn new(filter: wire::PodFilter) -> Self {
        Self { filter, ..Self::default() }
    }

    /// Takes in pods of the app.
    pub fn extend(&mut self, pods: impl IntoIterator<Item = Pod>) {
        let wire::PodFilter { pod: name, process, container } = &self.filter;
        for pod in pods.into_iter().filter(|pod| name.is_empty() || pod.name() == name) {
            if self.processes.len() < MAX_NAMES {
                self.processes.insert(pod.process.clone());
            }
            if !process.is_empty() && pod.process != *process {
                continue;
            }
            if pod.container(container).is_some() {
                self.pods.push(pod);
            } else if self.containers.len() < MAX_NAMES {
                self.containers.extend(pod.container_names().take(MAX_NAMES).map(String::from));
            }
        }
        self.pods.sort_by(|a, b| urgency(a).cmp(&urgency(b)));
        self.omitted += self.pods.len().saturating_sub(MAX_PODS);
        self.pods.truncate(MAX_PODS);
    }

    /// Refuses a filter that names a pod which the app does not have. It makes no difference whether another app has it.
    pub fn check_named_pod(&self) -> Result<(), Status> {
        if self.filter.pod.is_empty() || !self.processes.is_empty() {
            return Ok(());
        }
        let pod = &self.filter.pod;
        Err(Status::not_found(format!(
            "the app has no pod {pod} on this cluster; `flotilla pods` lists its pods"
        )))
    }

    /// Says why no pod matches.
    pub fn describe_mismatch(&self) -> String {
        let list = |names: &BTreeSet<String>| names.iter().map(String::as_str).collect::<Vec<_>>().join(", ");
        let wire::PodFilter { process, container, .. } = &self.filter;
        if self.processes.is_empty() {
            "the app has no pods on this cluster; `flotilla events` may say why".into()
        } else if self.containers.is_empty() {
            format!("no pod belongs to the process {process}; there are pods of {}", list(&self.processes))
        } else {
            format!("no pod has a container {container}; the containers are {}", list(&self.containers))
        }
    }

    /// Picks the pod and the container for a command or a port. The filter must come from [`for_one_pod`].
    pub fn pick_running(&self) -> Result<wire::Attached, Status> {
        self.check_named_pod()?;
        let first = self.pods.first().ok_or_else(|| Status::not_found(self.describe_mismatch()))?;
        let running = self.pods.iter().filter_map(|pod| {
            let container = pod.container(&self.filter.container)?;
            pod.instance(container).ok()?.is_running.then_some((pod, container))
        });
        let best = running.min_by_key(|(pod, _)| (pod.is_terminating(), !pod.is_ready(), pod.name()));
        let (pod, container) = best.ok_or_else(|| {
            let (name, status) = (first.name(), first.status_column());
            Status::failed_precondition(format!(
                "no matching container is running, and the pod {name} is {status}; `flotilla logs` may say why"
            ))
        })?;
        Ok(wire::Attached { pod: pod.name().into(), container: container.into() })
    }
}

/// Returns the filter of a query that needs one pod. That is of the web process, unless the filter says otherwise.
pub fn for_one_pod(filter: Option<wire::PodFilter>) -> wire::PodFilter {
    let mut filter = filter.unwrap_or_default();
    if filter.pod.is_empty() && filter.process.is_empty() {
        filter.process = WEB_PROCESS.into();
    }
    filter
}

/// Sorts pods in trouble first and those that are done last. Within each group, restarts and then youth come first.
fn urgency(pod: &Pod) -> impl Ord {
    let is_done = pod.has_ended() || pod.is_terminating();
    (!pod.is_in_trouble(), is_done, Reverse((pod.restarts(), pod.metadata.creation_timestamp)), pod.name())
}

/// Describes as many of the pods as fit in one message.
pub fn to_wire(selection: PodSelection) -> wire::Pods {
    let total = selection.pods.len() + selection.omitted;
    let mut bytes = 0;
    let fits = |pod: &wire::Pod| {
        let texts =
            [&pod.name, &pod.process, &pod.status, &pod.node, &pod.image].into_iter().chain(&pod.containers);
        bytes += 32 + texts.map(|text| text.len() + 3).sum::<usize>();
        bytes <= MAX_LIST_BYTES
    };
    let pods: Vec<_> = selection.pods.into_iter().map(describe).take_while(fits).collect();
    wire::Pods { omitted: (total - pods.len()) as u32, pods }
}

fn describe(pod: Pod) -> wire::Pod {
    wire::Pod {
        status: truncate_message(&pod.status_column()),
        ready_containers: pod.ready_containers() as u32,
        restarts: pod.restarts(),
        created: pod.metadata.creation_timestamp.map_or(0, |time| time.as_second()),
        image: pod.spec.containers.first().map(|main| truncate_message(&main.image)).unwrap_or_default(),
        containers: pod.spec.containers.into_iter().map(|container| container.name).collect(),
        node: pod.spec.node_name,
        name: pod.metadata.name,
        process: pod.process,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, process: &str, state: &str) -> Pod {
        let ready = if state == "running" { "True" } else { "False" };
        let status = json!({
            "phase": "Running",
            "conditions": [{"type": "Ready", "status": ready}],
            "containerStatuses": [{"name": "app", "state": {state: {"reason": "ErrImagePull"}}}],
        });
        let spec = json!({"containers": [{"name": "app", "image": "i".repeat(600)}]});
        let pod = serde_json::from_value(json!({"metadata": {"name": name}, "spec": spec, "status": status}));
        let mut pod: Pod = pod.unwrap();
        pod.process = process.into();
        pod
    }

    fn pick(pod_name: &str, process: &str, container: &str) -> String {
        let filter =
            wire::PodFilter { pod: pod_name.into(), process: process.into(), container: container.into() };
        let mut selection = PodSelection::new(for_one_pod(Some(filter)));
        selection.extend([
            pod("a", "mail", "running"),
            pod("b", "web", "waiting"),
            pod("c", "web", "running"),
        ]);
        selection.pick_running().map_or_else(|status| status.message().into(), |attached| attached.pod)
    }

    #[test]
    fn a_running_web_pod_is_picked_unless_the_filter_says_otherwise() {
        assert_eq!([pick("", "", ""), pick("", "mail", ""), pick("a", "", "app")], ["c", "a", "a"]);
    }

    #[test]
    fn a_filter_that_matches_nothing_is_told_what_exists() {
        assert_eq!(pick("", "cron", ""), "no pod belongs to the process cron; there are pods of mail, web");
        assert_eq!(pick("", "", "db"), "no pod has a container db; the containers are app");
        assert!(pick("x", "", "").starts_with("the app has no pod x "));
        assert!(pick("b", "", "").contains("the pod b is ErrImagePull"));
    }

    #[test]
    fn a_long_list_is_cut_to_fit_and_keeps_the_pod_in_trouble() {
        let mut selection = PodSelection::default();
        selection.extend((0..1000).map(|index| pod(&format!("p{index}"), "web", "running")));
        selection.extend([pod("z", "web", "waiting")]);
        assert_eq!(selection.pods.len(), MAX_PODS);
        let listed = to_wire(selection);
        assert!(listed.pods.len() < MAX_PODS);
        assert_eq!((listed.pods[0].name.as_str(), listed.pods.len() + listed.omitted as usize), ("z", 1001));
    }
}
