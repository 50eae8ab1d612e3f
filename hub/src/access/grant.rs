//! What a redeemed request allows, and which clusters it reaches.

use std::collections::BTreeSet;

use flotilla_crds::{ExecRequestSpec, LogRequestSpec, WebAppStatus, blocks::StringMap};
use flotilla_planner::{ConnectionState, MemberState};
use flotilla_proto::{
    ClusterName, Digest, capability,
    grpc::wire::{PodFilter, query::Query},
};

#[derive(Clone, Debug)]
pub enum Grant {
    Logs(LogRequestSpec),
    Exec(ExecRequestSpec),
}

impl Grant {
    pub fn app_name(&self) -> &str {
        match self {
            Self::Logs(spec) => &spec.app,
            Self::Exec(spec) => &spec.app,
        }
    }

    pub fn secret_hash(&self) -> Digest {
        match self {
            Self::Logs(spec) => spec.secret_hash,
            Self::Exec(spec) => spec.secret_hash,
        }
    }

    /// Returns why the request does not cover a query.
    pub fn check(&self, query: &Query) -> Result<(), &'static str> {
        let spec = match (self, query) {
            (Self::Logs(_), Query::Pods(_) | Query::Events(_) | Query::Logs(_)) => return Ok(()),
            (Self::Logs(_), _) => {
                return Err("a LogRequest allows only pods, Events and logs; create an ExecRequest");
            }
            (Self::Exec(spec), _) => spec,
        };
        let filter = match query {
            Query::Exec(exec) if !exec.command.is_empty() && exec.command == spec.command => &exec.filter,
            Query::Port(forward) if spec.ports.iter().any(|&port| u32::from(port) == forward.port) => {
                &forward.filter
            }
            _ => return Err("an ExecRequest allows only the command or the ports in its spec"),
        };
        let pod = filter.as_ref().map(|PodFilter { pod, .. }| pod);
        if spec.pod.is_some() && spec.pod.as_ref() != pod {
            return Err("the ExecRequest is for another pod");
        }
        Ok(())
    }

    /// Returns the clusters that the request names. If there are none, it is for all of the app's.
    pub fn named_clusters(&self) -> &[ClusterName] {
        match self {
            Self::Logs(spec) => &spec.clusters,
            Self::Exec(spec) => std::slice::from_ref(&spec.cluster),
        }
    }

    pub fn selects(&self, cluster: &ClusterName, member: &MemberState) -> bool {
        let selector = if let Self::Logs(spec) = self { spec.selector.as_ref() } else { None };
        (self.named_clusters().is_empty() || self.named_clusters().contains(cluster))
            && selector.is_none_or(|selector| selector.matches(&member.labels))
    }

    /// Returns the capability that the agent needs, and the word for it in `--allow-access`.
    fn needs(&self) -> (&'static str, &'static str) {
        match self {
            Self::Logs(_) => (capability::ACCESS_LOGS, "logs"),
            Self::Exec(spec) if spec.command.is_empty() => (capability::ACCESS_PORT_FORWARD, "port-forward"),
            Self::Exec(_) => (capability::ACCESS_EXEC, "exec"),
        }
    }

    /// Returns why one of the app's clusters cannot be asked now.
    pub fn obstacle(
        &self,
        member: &MemberState,
        namespace: &str,
        namespace_labels: Option<&StringMap>,
    ) -> Option<AccessObstacle> {
        let (needed, word) = self.needs();
        if member.spec.admits(namespace, namespace_labels) != Some(true) {
            Some(AccessObstacle::Refused(format!("it no longer admits the namespace {namespace}")))
        } else if member.connection != ConnectionState::Connected {
            Some(AccessObstacle::Away)
        } else if !member.capabilities.contains(capability::ACCESS) {
            Some(AccessObstacle::Refused(format!("its agent is too old for {word}; upgrade the agent")))
        } else if !member.capabilities.contains(needed) {
            Some(AccessObstacle::Refused(format!(
                "its member does not allow {word}; add {word} to allowAccess in its agent's chart"
            )))
        } else {
            None
        }
    }

    /// Describes an exec or a port-forward for the WebApp's Event, as a reason and a note. A command's arguments may be
    /// secret, and are left out.
    pub fn describe(&self, request_name: &str) -> Option<(&'static str, String)> {
        let Self::Exec(ExecRequestSpec { user, cluster, pod, command, ports, .. }) = self else {
            return None;
        };
        let place = pod.as_ref().map_or(cluster.to_string(), |pod| format!("{cluster}, pod {pod}"));
        let (reason, action) = match command.first() {
            Some(program) => {
                let program: String =
                    program.split_whitespace().take(1).flat_map(str::chars).take(100).collect();
                ("Exec", format!("run {program:?}"))
            }
            None => ("PortForward", format!("forward the ports {ports:?}")),
        };
        Some((
            reason,
            format!("{} asked to {action} on {place} (ExecRequest {request_name})", user.escape_debug()),
        ))
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum AccessObstacle {
    Away,
    /// Trying again will not help.
    Refused(String),
}

impl AccessObstacle {
    pub fn into_message(self) -> String {
        match self {
            Self::Away => "its agent is not connected".into(),
            Self::Refused(message) => message,
        }
    }
}

/// Returns whether the cluster is assigned the app. The hub keeps each group's names sorted.
pub fn is_assigned(status: &WebAppStatus, cluster: &ClusterName) -> bool {
    status.assignments.iter().any(|group| group.clusters.binary_search(cluster).is_ok())
}

/// Returns the clusters that are assigned the app, worst first.
pub fn assigned_clusters(status: &WebAppStatus) -> Vec<ClusterName> {
    let assigned: BTreeSet<_> = status.assignments.iter().flat_map(|group| &group.clusters).collect();
    status.all_rows().into_iter().map(|row| row.name).filter(|cluster| assigned.contains(cluster)).collect()
}

#[cfg(test)]
mod tests {
    use flotilla_proto::grpc::wire::{ExecQuery, LogsQuery, PodsQuery, PortQuery};
    use serde_json::{Value, json};

    use super::*;

    fn exec_grant(mut fields: Value) -> Grant {
        for (key, value) in
            [("app", "shop"), ("secretHash", &"0".repeat(64)), ("user", "ann\n"), ("cluster", "a")]
        {
            fields[key] = json!(value);
        }
        Grant::Exec(serde_json::from_value(fields).unwrap())
    }

    #[test]
    fn a_request_allows_exactly_what_its_spec_says() {
        let filter = |pod: &str| Some(PodFilter { pod: pod.into(), ..PodFilter::default() });
        let exec = |command: &[&str], pod| {
            let command = command.iter().map(ToString::to_string).collect();
            Query::Exec(ExecQuery { command, filter: filter(pod), ..ExecQuery::default() })
        };
        let port = |port, pod| Query::Port(PortQuery { port, filter: filter(pod), dry_run: false });
        let queries = [
            Query::Pods(PodsQuery {}),
            Query::Logs(LogsQuery::default()),
            exec(&["sh"], "web-1"),
            exec(&["sh"], ""),
            exec(&["sh", "-c"], "web-1"),
            exec(&[], "web-1"),
            port(80, "web-2"),
            port(65536 + 80, "web-2"),
        ];
        let allowed = |grant: Grant| {
            Vec::from_iter((0..queries.len()).filter(|&index| grant.check(&queries[index]).is_ok()))
        };

        let logs = serde_json::from_value(json!({"app": "shop", "secretHash": "0".repeat(64)})).unwrap();
        assert_eq!(allowed(Grant::Logs(logs)), [0, 1]);
        assert_eq!(allowed(exec_grant(json!({"command": ["sh"]}))), [2, 3]);
        assert_eq!(allowed(exec_grant(json!({"command": ["sh"], "pod": "web-1"}))), [2]);
        assert_eq!(allowed(exec_grant(json!({"ports": [80]}))), [6]);
    }

    #[test]
    fn an_event_names_the_user_and_the_program_but_no_argument() {
        let grant = exec_grant(json!({"command": ["psql --password=x", "hunter2"]}));
        let note = r#"ann\n asked to run "psql" on a (ExecRequest shop-x)"#;
        assert_eq!(grant.describe("shop-x"), Some(("Exec", note.into())));
    }
}
