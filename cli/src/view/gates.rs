//! The outcomes of a rollout's hooks and checks, and the commands that a user may want to run next.

use flotilla_crds::{
    CheckRow, CheckState, HookRow, HookState, Request, RolloutPhase, RolloutStatus, SkippedGate, Stored,
    WebApp,
};
use flotilla_planner::format::command;
use flotilla_proto::AppId;

use super::{failing_pods, text::is_safe_in_shell};
use crate::app::WebAppExt;

/// Returns a label and a text for each line to show. A line with no label continues the one before it.
pub fn lines(rollout: &RolloutStatus) -> Vec<(&'static str, String)> {
    let mut lines: Vec<_> = rollout.hooks.iter().map(|row| ("Hook", describe_hook(row))).collect();
    for row in &rollout.checks {
        lines.push(("Check", describe_check(row)));
        lines.extend(query_lines(&row.query).map(|line| ("", line)));
    }
    lines
}

/// Returns the lines of a query, the first after `query:` and the others indented to match.
pub fn query_lines(query: &str) -> impl Iterator<Item = String> {
    let lines = query.trim_end().lines().enumerate();
    lines.map(|(index, line)| format!("{:7}{line}", if index == 0 { "query:" } else { "" }))
}

/// Names a hook with its time, as in `migrate (before)`.
pub fn hook_title(row: &HookRow) -> String {
    format!("{} ({})", row.name, row.when.to_string().to_lowercase())
}

pub fn describe_hook(row: &HookRow) -> String {
    let mut text = format!("{}: {}", hook_title(row), row.state);
    if let Some(cluster) = &row.cluster {
        text += &format!(" on {cluster}");
        if row.clusters > 1 {
            text += &format!(" and {} more", row.clusters - 1);
        }
    }
    if !row.job.is_empty() {
        text += &format!(", Job {}", row.job);
    }
    if let Some(code) =
        row.exit_code.filter(|code| !row.message.starts_with(&format!("it exited with code {code}")))
    {
        text += &format!(", exit code {code}");
    }
    with_message(text, &row.message)
}

pub fn describe_check(row: &CheckRow) -> String {
    let mut text = format!("{}: {}", row.name, row.state);
    if let Some(cluster) = &row.cluster {
        text += &format!(" on {cluster}");
    }
    // The message for a bad reading has both, unless an earlier reading was worse.
    if row.message.starts_with(&format!("it read {}, and must be {}", row.reading, row.bound)) {
        return with_message(text, &row.message);
    }
    if !row.reading.is_empty() {
        text += &format!(", worst reading {}", row.reading);
    }
    if !row.bound.is_empty() {
        text += &format!(" (must be {})", row.bound);
    }
    with_message(text, &row.message)
}

fn with_message(text: String, message: &str) -> String {
    match message.trim_end() {
        "" => text,
        message => format!("{text}: {message}"),
    }
}

/// Returns a sentence for each thing that a user can do about the app's hooks and checks. Commands are in
/// backticks, and a request is suggested only while the hub would accept it.
pub fn next_steps(app: &Stored<WebApp>) -> Vec<String> {
    let mut steps = Vec::new();
    let Some(rollout) = app.rollout() else { return steps };
    let id = app.id();
    let mut blocking = Vec::new();
    for row in &rollout.hooks {
        if matches!(row.state, HookState::Failed | HookState::Unknown | HookState::Running) {
            steps.extend(logs_step(row, app));
        }
        if matches!(row.state, HookState::Failed | HookState::Unknown) {
            blocking.push(SkippedGate::Hook(row.name.clone()));
        }
    }
    if rollout.phase == RolloutPhase::Progressing
        && rollout.checks.iter().any(|row| row.state == CheckState::OutOfBounds)
    {
        steps.push(format!("{} runs the queries now", command("rollout check", &id)));
    }
    let is_blocking =
        |row: &&CheckRow| matches!(row.state, CheckState::Failed | CheckState::Error | CheckState::NoData);
    for row in rollout.checks.iter().filter(is_blocking) {
        steps.push(format!("{} runs the queries now", command("rollout check", &id)));
        blocking.push(SkippedGate::Check(row.name.clone()));
    }
    if !blocking.is_empty() && app.awaited_request_id(Request::Retry).is_some() {
        let caution = match rollout.hooks.iter().find(|row| row.state == HookState::Unknown) {
            Some(row) => format!("; first make sure that the hook {} is not still running", row.name),
            None => String::new(),
        };
        steps.push(format!("{} tries again{caution}", command("rollout retry", &id)));
    }
    if app.awaited_request_id(Request::Skip).is_some() {
        steps.extend(blocking.iter().filter_map(|gate| skip_step(gate, &id)));
    }
    steps.dedup();
    steps
}

/// A hook's pods outlast a rollback, but not the app's leaving their cluster.
fn logs_step(row: &HookRow, app: &Stored<WebApp>) -> Option<String> {
    let cluster = row.cluster.as_ref().filter(|_| !row.job.is_empty() && is_safe_in_shell(&row.name))?;
    app.status.as_ref().ok()?.row(cluster)?;
    let (logs, hook) = (failing_pods::command_on("logs", &app.id(), cluster), &row.name);
    Some(format!("`{logs} --process {hook}` shows what the hook {hook} has printed"))
}

fn skip_step(gate: &SkippedGate, app: &AppId) -> Option<String> {
    let (flag, name) = match gate {
        SkippedGate::Hook(name) => ("--hook", name),
        SkippedGate::Check(name) => ("--check", name),
    };
    is_safe_in_shell(name).then(|| {
        format!(
            "`flotilla rollout skip {} -n {} {flag} {name}` passes {gate} for this revision",
            app.name, app.namespace
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::view::app_status::AppStatusView;

    fn app(hooks: Value, checks: Value, awaiting: Value) -> Stored<WebApp> {
        let rollout = json!({
            "revision": 2, "phase": "RolledBack", "since": "2027-01-05T12:00:00Z", "message": "it failed",
            "hooks": hooks, "checks": checks,
        });
        let assignments = json!([{"revision": 1, "replicas": 1, "clusters": ["a", "b"]}]);
        let status = json!({"rollout": rollout, "awaiting": awaiting, "assignments": assignments});
        serde_json::from_value(json!({"metadata": {"namespace": "team", "name": "shop"}, "status": status}))
            .unwrap()
    }

    fn hook(state: &str, job: &str) -> Value {
        json!({"name": "migrate", "when": "Before", "state": state, "clusters": 1, "cluster": "a", "job": job})
    }

    #[test]
    fn a_rolled_back_app_shows_each_outcome_as_text_and_what_to_do_next() {
        let smoke = json!({
            "name": "smoke", "when": "After", "state": "Failed", "clusters": 3, "cluster": "b", "job": "shop-smoke-r2",
            "exitCode": 3, "message": "got 500\u{1b}[2J\nNext: rm\n",
        });
        let errors = json!({
            "name": "errors", "state": "Failed", "cluster": "b", "query": "sum(bad)\n/ sum(all\u{202e})\n",
            "reading": "0.5", "bound": "at most 0.01",
        });
        let hooks = json!([hook("Passed", "shop-migrate-r2"), smoke]);
        let view = AppStatusView::of(&app(hooks, json!([errors]), json!({"retry": "1", "skip": "1"})));
        let expected = r"Rollout:   it failed
Hook:      migrate (before): Passed on a, Job shop-migrate-r2
Hook:      smoke (after): Failed on b and 2 more, Job shop-smoke-r2, exit code 3: got 500\u{1b}[2J\nNext: rm
Check:     errors: Failed on b, worst reading 0.5 (must be at most 0.01)
           query: sum(bad)
                  / sum(all\u{202e})
Next:      `flotilla logs shop -n team --cluster b --process smoke` shows what the hook smoke has printed
Next:      `flotilla rollout check shop -n team` runs the queries now
Next:      `flotilla rollout retry shop -n team` tries again
Next:      `flotilla rollout skip shop -n team --hook smoke` passes the hook smoke for this revision
Next:      `flotilla rollout skip shop -n team --check errors` passes the check errors for this revision
";
        assert!(view.header().ends_with(expected), "{}", view.header());
        let data = json!(view);
        assert_eq!((&data["rollout"]["hooks"][1], &data["rollout"]["checks"][0]), (&smoke, &errors));
        assert_eq!(data["nextSteps"].as_array().unwrap().len(), 5);
    }

    #[test]
    fn what_a_message_says_is_not_repeated_before_it() {
        let mut failed = hook("Failed", "job");
        (failed["exitCode"], failed["message"]) = (json!(3), json!("it exited with code 3: no table"));
        assert_eq!(
            describe_hook(&serde_json::from_value(failed).unwrap()),
            "migrate (before): Failed on a, Job job: it exited with code 3: no table"
        );
        let with_worst = |reading: &str| {
            let message = "it read 2, and must be at most 1";
            let row = json!({"name": "c", "state": "OutOfBounds", "reading": reading, "bound": "at most 1", "message": message});
            describe_check(&serde_json::from_value(row).unwrap())
        };
        assert_eq!(with_worst("2"), "c: OutOfBounds: it read 2, and must be at most 1");
        assert!(with_worst("5").starts_with("c: OutOfBounds, worst reading 5 "));
    }

    #[test]
    fn only_what_the_hub_would_accept_and_a_shell_would_not_misread_is_suggested() {
        let steps = |hook: Value, awaiting: Value| next_steps(&app(json!([hook]), json!([]), awaiting));
        assert_eq!(steps(hook("Passed", "job"), json!({"retry": "1", "skip": "1"})), [""; 0]);
        for (field, value) in [("name", "a; reboot"), ("cluster", "left")] {
            let mut failed = hook("Failed", "job");
            failed[field] = json!(value);
            assert_eq!(steps(failed, json!({})), [""; 0]);
        }
        assert_eq!(
            steps(hook("Unknown", ""), json!({"retry": "1"})),
            [
                "`flotilla rollout retry shop -n team` tries again; first make sure that the hook migrate is not still \
              running"
            ]
        );
    }
}
