//! The checks on what the hub does for its apps: storing its decisions, delivering Secrets and objects, and
//! finding a cluster for each cron job.

use std::collections::BTreeMap;

use anyhow::Result;
use flotilla_crds::{
    Stored, WebApp,
    condition::{self, Reason, Type},
    hub::{COMMIT_FAILING_EVERY, Profile},
};
use flotilla_planner::format::short_list;
use flotilla_proto::{AgentReason, label};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Secret};
use kube::{Api, ResourceExt, api::ListParams};

use super::{
    capacity_checks, dns_checks,
    facts::FleetFacts,
    finding::{CheckFindings, Finding},
    gate_checks, policy_checks, state_checks,
};
use crate::{app::WebAppExt, client::ApiClient, view::causes};

pub async fn check_apps(client: &ApiClient, profile: &Profile, facts: &FleetFacts) -> Vec<Finding> {
    // These come first, so that the DNSEndpoint of an app that is created meanwhile does not look left over.
    let endpoints = client.list_dns_endpoints().await;
    let apps = match client.list_all_apps().await {
        Ok(apps) => apps,
        Err(error) => return not_checked("apps", &error),
    };
    let mut findings = state_checks::check_states(&apps);
    match client.list_tombstones().await {
        Ok(tombstones) => findings.extend(state_checks::check_deletions(&apps, &tombstones, facts)),
        Err(error) => findings.extend(not_checked("deletions", &error)),
    }
    findings.extend(check_commits(client, &apps, facts.now).await);
    findings.extend(check_secrets(client, &apps, profile).await);
    findings.extend(check_kinds(&apps));
    findings.extend(check_cron_jobs(&apps));
    findings.extend(gate_checks::check_hooks(&apps));
    findings.extend(gate_checks::check_checks(&apps, &facts.members));
    findings.extend(capacity_checks::check_capacity(&apps, &facts.members));
    match client.list_policies().await {
        Ok(policies) => findings.extend(policy_checks::check_policies(policies.as_deref(), &apps)),
        Err(error) => findings.extend(not_checked("policies", &error)),
    }
    findings.extend(policy_checks::check_dependencies(&apps));
    findings.extend(dns_checks::check_dns(&profile.dns_domains, &endpoints, &apps, facts.now));
    findings
}

/// Looks for clusters that cannot take an app because of its kinds of object.
pub(super) fn check_kinds(apps: &[Stored<WebApp>]) -> Vec<Finding> {
    let fixes = [
        (
            Reason::AgentTooOld.as_ref(),
            "Upgrade the agent's chart there, with the values that the app needs.",
        ),
        (
            Reason::KindNotAllowed.as_ref(),
            "Add the kind to allowKinds in the agent's chart there, or mark the object optional.",
        ),
        (AgentReason::KindMissing.as_ref(), "Install the kind's CRD there, or mark the object optional."),
        (AgentReason::KindUnavailable.as_ref(), "Check the kind's conversion webhook or API service there."),
    ];
    let mut findings = CheckFindings::new("kinds");
    for cause in causes::group_by_cause(apps, None) {
        if let Some((_, fix)) = fixes.iter().find(|(reason, _)| *reason == cause.reason) {
            let names = short_list(cause.apps.iter().map(|app| app.id()));
            findings.warn(format!("{names} on {}: {}", short_list(&cause.clusters), cause.message), fix);
        }
    }
    findings.or_ok("no cluster is known to lack one that an app needs")
}

pub(super) fn check_cron_jobs(apps: &[Stored<WebApp>]) -> Vec<Finding> {
    let mut findings = CheckFindings::new("cron jobs");
    let affected: Vec<_> =
        apps.iter().filter_map(|app| Some((app.id(), app.unscheduled_cron_jobs().next()?))).collect();
    if let Some((_, job)) = affected.first() {
        let names = short_list(affected.iter().map(|(id, _)| id));
        findings.warn(
            format!("{names}: the cron job {} is {}: {}", job.name, job.state, job.message),
            "`flotilla status APP` says what each job waits for.",
        );
    }
    findings.or_ok("none is known to lack a cluster")
}

fn not_checked(check: &'static str, error: &anyhow::Error) -> Vec<Finding> {
    let mut findings = CheckFindings::new(check);
    add_not_checked(&mut findings, error);
    findings.into_findings()
}

/// Records a failed read as a warning, because the user may simply lack the right to read every namespace.
fn add_not_checked(findings: &mut CheckFindings, error: &anyhow::Error) {
    findings
        .warn(format!("not checked: {error:#}"), "Run this as someone who may list them in all namespaces.");
}

/// Looks for apps whose decisions the hub keeps failing to store. Only Events can show that, since the hub cannot
/// write those apps' status.
async fn check_commits(client: &ApiClient, apps: &[Stored<WebApp>], now: Timestamp) -> Vec<Finding> {
    let mut findings = CheckFindings::new("commits");
    let events = list_commit_events(client).await.unwrap_or_else(|error| {
        add_not_checked(&mut findings, &error);
        Vec::new()
    });
    let latest_event_by_uid: BTreeMap<_, _> =
        events.iter().map(|event| (&event.involved_object.uid, event)).collect();
    let failing: Vec<_> = apps
        .iter()
        .filter_map(|app| Some((app.id(), *latest_event_by_uid.get(&app.metadata.uid)?)))
        .filter(|(_, event)| is_recent_commit_failure(event, now))
        .collect();
    if let Some((_, first_event)) = failing.first() {
        let names = short_list(failing.iter().map(|(id, _)| id));
        findings.fail(
            format!("{names}: {}", first_event.message.as_deref().unwrap_or_default()),
            "Fix what refuses the hub's writes: a quota, a policy or its RBAC.",
        );
    }
    findings.or_ok("none keeps failing")
}

/// Lists the CommitFailing and CommitRecovered Events, with each app's Events oldest first.
async fn list_commit_events(client: &ApiClient) -> Result<Vec<Event>> {
    let api = Api::<Event>::all(client.kube());
    let mut events = Vec::new();
    for reason in [Reason::CommitFailing, Reason::CommitRecovered] {
        let params = ListParams::default().fields(&format!("reason={reason},involvedObject.kind=WebApp"));
        events.extend(client.call("list the Events", api.list(&params)).await?);
    }
    // An Event's timestamp has only whole seconds, but its name ends in its time in nanoseconds.
    events.sort_by_key(|event| event.name_any());
    Ok(events)
}

fn is_recent_commit_failure(event: &Event, now: Timestamp) -> bool {
    // The hub repeats the Event for as long as the failure lasts, so one that is overdue describes a past failure.
    let max_age = COMMIT_FAILING_EVERY * 3 / 2;
    let is_recent =
        event.last_timestamp.as_ref().is_some_and(|time| now.duration_since(time.0).unsigned_abs() < max_age);
    is_recent && event.reason.as_deref() == Some(Reason::CommitFailing.as_ref())
}

async fn check_secrets(client: &ApiClient, apps: &[Stored<WebApp>], profile: &Profile) -> Vec<Finding> {
    let mut findings = CheckFindings::new("Secrets");

    // An app has the SecretsDelivered condition only while one of its Secrets is not being delivered.
    let affected: Vec<_> = apps
        .iter()
        .filter_map(|app| Some((app.id(), condition::find(app.conditions(), Type::SecretsDelivered)?)))
        .collect();
    if let Some((_, first_condition)) = affected.first() {
        let names = short_list(affected.iter().map(|(id, _)| id));
        findings.warn(
            format!("{names}: {}", first_condition.message),
            "`flotilla status APP` names each app's Secret.",
        );
    }

    for (reason, fix) in [
        (Reason::SecretsNotAccepted.as_ref(), "Set acceptSecrets in the agent's chart there."),
        (AgentReason::MissingSecret.as_ref(), "Create the Secret there, or have the hub deliver it."),
    ] {
        state_checks::warn_of_reason(&mut findings, apps, reason, fix);
    }
    // A hub that delivers no Secrets has no right to read any, so it cannot notice the labelled ones itself.
    if profile.delivers_secrets == Some(false) {
        match list_secrets_labelled_for_delivery(client).await {
            Ok(names) if names.is_empty() => {}
            Ok(names) => findings.warn(
                format!("{}: labelled for delivery, but the hub delivers no Secrets", short_list(names)),
                "Set deliverSecrets in the hub's chart, and acceptSecrets in the agents'.",
            ),
            Err(error) => add_not_checked(&mut findings, &error),
        }
    }
    findings.or_ok("none is known to be undelivered")
}

/// Returns each Secret as `NAMESPACE/NAME`. It reads only their metadata.
async fn list_secrets_labelled_for_delivery(client: &ApiClient) -> Result<Vec<String>> {
    let api = Api::<Secret>::all(client.kube());
    let params = ListParams::default().labels(&format!("{}=true", label::DELIVER));
    let secrets = client.call("list the Secrets", api.list_metadata(&params)).await?;
    Ok(secrets
        .iter()
        .map(|secret| format!("{}/{}", secret.namespace().unwrap_or_default(), secret.name_any()))
        .collect())
}
