//! The checks for apps that make no progress by themselves, and for what is left of deleted ones.

use std::collections::BTreeSet;

use flotilla_crds::{Stored, WebApp, condition::Reason};
use flotilla_planner::{Tombstone, format::short_list};
use flotilla_proto::AgentReason;
use kube::ResourceExt;

use super::{
    facts::FleetFacts,
    finding::{CheckFindings, Finding},
    gate_checks::warn_of_apps,
};
use crate::app::WebAppExt;

pub fn check_states(apps: &[Stored<WebApp>]) -> Vec<Finding> {
    let mut findings = CheckFindings::new("apps");
    let stall_reasons = apps.iter().map(WebAppExt::readiness).filter(|readiness| readiness.is_stalled);
    for reason in BTreeSet::from_iter(stall_reasons.map(|readiness| readiness.reason)) {
        let fix = match reason.parse() {
            Ok(Reason::HubBehindFleet) => {
                "`flotilla accept --all --plan` shows what taking over would change."
            }
            _ => "`flotilla status APP` says what it waits for.",
        };
        warn_of_apps(&mut findings, apps, fix, |app| {
            let readiness = app.readiness();
            (readiness.is_stalled && readiness.reason == reason)
                .then(|| format!("stalled ({reason}): {}", readiness.message))
        });
    }
    warn_of_apps(&mut findings, apps, "If this lasts, read the hub's log, and the app's Events.", |app| {
        let is_unobserved =
            app.status.is_ok() && !app.is_observed() && app.metadata.deletion_timestamp.is_none();
        is_unobserved.then(|| "the hub has not seen its spec".into())
    });
    warn_of_apps(
        &mut findings,
        apps,
        "Make room elsewhere, or run `flotilla cluster drain --all-apps`.",
        |app| {
            app.caveats()
                .find(|caveat| caveat.reason == Reason::CannotMove.as_ref())
                .map(|caveat| caveat.message.clone())
        },
    );
    warn_of_reason(&mut findings, apps, AgentReason::BudgetsOverlap.as_ref(), "Keep one of the two budgets.");
    findings.or_ok("none is stalled, unobserved or behind its fleet")
}

/// Adds one warning for the apps that have a cluster with this reason.
pub fn warn_of_reason(
    findings: &mut CheckFindings,
    apps: &[Stored<WebApp>],
    reason: &str,
    fix: &'static str,
) {
    warn_of_apps(findings, apps, fix, |app| {
        let problem = app.status.as_ref().ok()?.problems.iter().find(|problem| problem.reason == reason)?;
        Some(format!("on {}, {}", short_list(&problem.clusters), problem.message))
    });
}

pub fn check_deletions(
    apps: &[Stored<WebApp>],
    tombstones: &[Tombstone],
    facts: &FleetFacts,
) -> Vec<Finding> {
    let mut findings = CheckFindings::new("deletions");
    warn_of_apps(&mut findings, apps, "`flotilla status APP` says what the deletion waits for.", |app| {
        let since = app.metadata.deletion_timestamp.as_ref()?.0;
        Some(format!("being deleted since {since:.0}, with the finalizer {}", short_list(app.finalizers())))
    });
    if !tombstones.is_empty() {
        let clusters: BTreeSet<_> = tombstones.iter().flat_map(Tombstone::clusters).collect();
        let names = short_list(tombstones.iter().map(|tombstone| &tombstone.app));
        findings.warn(
            format!("{names}: deleted, but may still run on {}", short_list(clusters)),
            "Reconnect the cluster, or end the hold with `flotilla hold APP --cluster C --release`.",
        );
    }
    let orphans = facts.member_statuses().flat_map(|(cluster, status)| {
        let unheld = status.orphans.iter().filter(|orphan| orphan.held_until.is_none());
        unheld.map(move |orphan| format!("{} on {cluster}", orphan.app))
    });
    let orphans: Vec<_> = orphans.collect();
    if !orphans.is_empty() {
        findings.warn(
            format!("{}: running, though no WebApp asks for that", short_list(orphans)),
            "Apply the WebApp again, or run `flotilla cluster orphans --delete`.",
        );
    }
    findings.or_ok("none is unfinished, and there are no orphans")
}
