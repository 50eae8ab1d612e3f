//! The checks on apps' release gates: hooks that have not passed, and checks that cannot be measured.

use std::collections::{BTreeMap, BTreeSet};

use flotilla_crds::{CheckState, HookState, MemberCluster, Stored, WebApp};
use flotilla_planner::format::short_list;
use flotilla_proto::capability;
use kube::ResourceExt;

use super::finding::{CheckFindings, Finding};
use crate::{app::WebAppExt, view::gates};

pub fn check_hooks(apps: &[Stored<WebApp>]) -> Vec<Finding> {
    let mut findings = CheckFindings::new("hooks");
    for (state, fix) in [
        (
            HookState::Failed,
            "`flotilla status APP` says where its logs are. Then fix the spec, or use `rollout retry` or `rollout skip`.",
        ),
        (
            HookState::Unknown,
            "Reconnect its cluster. Use `flotilla rollout retry` or `skip` only once its Job has surely ended.",
        ),
    ] {
        warn_of_apps(&mut findings, apps, fix, |app| {
            app.rollout()?.hooks.iter().find(|row| row.state == state).map(gates::describe_hook)
        });
    }
    findings.or_ok("none is known to have failed, or to have an unknown outcome")
}

pub fn check_checks(apps: &[Stored<WebApp>], members: &[Stored<MemberCluster>]) -> Vec<Finding> {
    let mut findings = CheckFindings::new("checks");
    let fix = "Check the query and that cluster's Prometheus. `flotilla rollout check APP` asks it again.";
    warn_of_apps(&mut findings, apps, fix, |app| {
        app.rollout()?.checks.iter().find(|row| row.state == CheckState::Error).map(gates::describe_check)
    });

    let fix_by_cluster: BTreeMap<_, _> = members
        .iter()
        .filter_map(|member| Some((member.name_any(), why_unable_to_measure(member)?)))
        .collect();
    let mut affected = BTreeMap::<_, (BTreeSet<_>, BTreeSet<_>)>::new();
    for app in apps.iter().filter(|app| !app.check_names().is_empty()) {
        for cluster in app.staying_clusters().unwrap_or_default() {
            if let Some(cause) = fix_by_cluster.get(cluster.as_str()) {
                let (ids, clusters) = affected.entry(cause).or_default();
                ids.insert(app.id());
                clusters.insert(cluster);
            }
        }
    }
    for ((cause, fix), (ids, clusters)) in affected {
        findings.warn(format!("{} on {}: {cause}", short_list(ids), short_list(clusters)), fix);
    }
    findings.or_ok("none is known to lack a Prometheus, or to get errors from it")
}

/// Adds one warning that names each app for which `describe` finds a problem, and gives the first app's.
pub(super) fn warn_of_apps(
    findings: &mut CheckFindings,
    apps: &[Stored<WebApp>],
    fix: &'static str,
    describe: impl Fn(&Stored<WebApp>) -> Option<String>,
) {
    let affected: Vec<_> = apps.iter().filter_map(|app| Some((app.id(), describe(app)?))).collect();
    match &affected[..] {
        [] => {}
        [(id, problem)] => findings.warn(format!("{id}: {problem}"), fix),
        [(id, problem), ..] => {
            let names = short_list(affected.iter().map(|(id, _)| id));
            findings.warn(format!("{names}; in {id}: {problem}"), fix);
        }
    }
}

/// Returns the cause and the fix. Nothing is known about an agent that has never connected.
fn why_unable_to_measure(member: &Stored<MemberCluster>) -> Option<(&'static str, &'static str)> {
    let capabilities = &member.status.as_ref().ok()?.capabilities;
    let lacks = |wanted: &str| !capabilities.is_empty() && !capabilities.iter().any(|known| known == wanted);
    if lacks(capability::CHECKS) {
        Some(("the agent is too old for checks", "Upgrade the agent's chart there, and set prometheus.url."))
    } else {
        lacks(capability::PROMETHEUS)
            .then_some(("the agent has no Prometheus", "Set prometheus.url in the agent's chart there."))
    }
}
