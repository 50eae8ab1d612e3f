//! Suggests the command that shows why an app's pods are failing on a cluster.

use flotilla_crds::{Problem, RolloutPhase, State, Stored, WebApp};
use flotilla_proto::{AppId, ClusterName};

use super::{app_parts::AppParts, text::is_safe_in_shell};
use crate::app::WebAppExt;

/// Returns a sentence for each kind of failure, about the first cluster that has it. Commands are in backticks.
pub fn next_steps(app: &Stored<WebApp>) -> Vec<String> {
    let problems = app.status.iter().flat_map(|status| &status.problems);
    let mut steps: Vec<_> = problems.filter_map(|problem| step(app, problem)).collect();
    steps.dedup();
    steps
}

fn step(app: &Stored<WebApp>, problem: &Problem) -> Option<String> {
    let cluster = problem.clusters.first()?;
    if !matches!(problem.state, State::Failed | State::Progressing) {
        return None;
    }
    // A rollback deletes the failed pods, perhaps before the user has read this. Their Events stay for a while.
    let is_rolled_back = app.rollout().is_some_and(|rollout| rollout.phase == RolloutPhase::RolledBack);
    let logs = || command_on("logs", &app.id(), cluster) + &narrowing_flags(app, &problem.message);
    match problem.reason.as_str() {
        "CrashLoopBackOff" if !is_rolled_back => {
            Some(format!("`{} --previous` shows what it printed before it crashed", logs()))
        }
        "ProbeFailing" if !is_rolled_back => Some(format!("`{}` shows what it prints", logs())),
        // In the other cases no container has started, so there is no log.
        "CrashLoopBackOff"
        | "ProbeFailing"
        | "ImagePullBackOff"
        | "CannotStart"
        | "MissingSecret"
        | "Unschedulable"
        | "ProgressDeadlineExceeded" => {
            Some(format!("`{}` shows what happened to its pods", command_on("events", &app.id(), cluster)))
        }
        _ => None,
    }
}

pub fn command_on(subcommand: &str, app: &AppId, cluster: &ClusterName) -> String {
    format!("flotilla {subcommand} {} -n {} --cluster {cluster}", app.name, app.namespace)
}

/// Returns the flags for the process and the container that an agent's message names, as in
/// `Deployment shop-mailer: container proxy: it keeps ending`. It names no object for the web process.
fn narrowing_flags(app: &Stored<WebApp>, message: &str) -> String {
    let parts = AppParts::of(app);
    let mut subjects = message.split(": ").filter_map(|subject| subject.split_once(' ')).peekable();
    let mut flags = String::new();
    let process = subjects.peek().and_then(|(kind, name)| parts.process_of(&app.id().name, kind, name));
    if let Some(process) = process.filter(|process| is_safe_in_shell(process)) {
        flags += &format!(" --process {process}");
        subjects.next();
    }
    if let Some(("container", name)) = subjects.next()
        && is_safe_in_shell(name)
        && app.spec.as_ref().is_ok_and(|spec| spec.container_name() != name)
    {
        flags += &format!(" -c {name}");
    }
    flags
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn commands(phase: &str, state: &str, reason: &str, message: &str) -> Vec<String> {
        let app = json!({
            "metadata": {"namespace": "team", "name": "shop"},
            "spec": {"image": "shop:1", "workers": [{"name": "mailer"}]},
            "status": {
                "rollout": {"revision": 2, "phase": phase, "since": "2027-01-05T12:00:00Z", "message": ""},
                "problems": [{"state": state, "reason": reason, "message": message, "clusters": ["a", "b"]}],
            },
        });
        let steps = next_steps(&serde_json::from_value(app).unwrap());
        steps.iter().map(|step| step.split('`').nth(1).unwrap().to_owned()).collect()
    }

    #[test]
    fn a_crash_leads_to_the_previous_log_of_the_very_container() {
        for (message, flags) in [
            ("container app: it keeps ending", ""),
            ("container proxy: it keeps ending", " -c proxy"),
            ("Deployment shop-mailer: container app: it keeps ending", " --process mailer"),
            ("container $(reboot): it keeps ending", ""),
            ("container --follow: it keeps ending", ""),
        ] {
            let expected = format!("flotilla logs shop -n team --cluster a{flags} --previous");
            assert_eq!(commands("Halted", "Failed", "CrashLoopBackOff", message), [expected]);
        }
    }

    #[test]
    fn logs_are_not_suggested_where_there_can_be_none() {
        let events = ["flotilla events shop -n team --cluster a"];
        assert_eq!(commands("RolledBack", "Failed", "CrashLoopBackOff", ""), events);
        assert_eq!(commands("Halted", "Failed", "ImagePullBackOff", ""), events);
        assert_eq!(commands("Halted", "Unreachable", "AgentUnreachable", ""), [""; 0]);
    }
}
