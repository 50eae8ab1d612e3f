//! The checks on what the hub does for its apps: its commits, and the Secrets that it delivers.

use std::collections::BTreeMap;

use anyhow::Result;
use flotilla_crds::{
    condition::{self, Reason, Type},
    hub::{COMMIT_FAILING_EVERY, Profile},
};
use flotilla_planner::words::some_of;
use flotilla_proto::label;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Secret};
use kube::{Api, ResourceExt, api::ListParams};

use super::checks::{Finding, Level, Trouble, findings};
use crate::{
    app::{self, App},
    connect::Session,
};

pub async fn examine(session: &Session, profile: &Profile, now: Timestamp) -> Vec<Finding> {
    // Someone who may not read every namespace still gets the other checks.
    let or_unchecked = |outcome: Result<Vec<Trouble>>| {
        outcome.unwrap_or_else(|error| {
            vec![(
                Level::Warn,
                format!("not checked: {error:#}"),
                "Run this as someone who may list them in all namespaces.",
            )]
        })
    };
    let apps = Api::<App>::all(session.client.clone());
    let apps = match session.call("list the WebApps", apps.list(&ListParams::default())).await {
        Ok(apps) => apps.items,
        Err(error) => return findings("apps", or_unchecked(Err(error)), String::new()),
    };
    let commits = or_unchecked(commits(session, &apps, now).await);
    let secrets = [undelivered(&apps), or_unchecked(labelled_in_vain(session, profile).await)].concat();
    let mut all = findings("commits", commits, "none keeps failing".into());
    all.extend(findings("Secrets", secrets, "none is known to be undelivered".into()));
    all
}

async fn commits(session: &Session, apps: &[App], now: Timestamp) -> Result<Vec<Trouble>> {
    let (api, mut events) = (Api::<Event>::all(session.client.clone()), Vec::new());
    for reason in [Reason::CommitFailing, Reason::CommitRecovered] {
        let params = ListParams::default().fields(&format!("reason={reason},involvedObject.kind=WebApp"));
        events.extend(session.call("list the Events", api.list(&params)).await?);
    }
    // An Event's name ends in its time in nanoseconds, which tells apart those of one second.
    events.sort_by_key(|event| event.name_any());
    let latest: BTreeMap<_, _> = events.iter().map(|event| (&event.involved_object.uid, event)).collect();
    let is_current = |event: &&&Event| {
        event.reason.as_deref() == Some(Reason::CommitFailing.as_ref())
            && event
                .last_timestamp
                .as_ref()
                .is_some_and(|at| now.duration_since(at.0).unsigned_abs() < COMMIT_FAILING_EVERY * 3 / 2)
    };
    let failing: Vec<_> = apps
        .iter()
        .filter_map(|app| Some((app::id_of(app), latest.get(&app.metadata.uid).filter(is_current)?)))
        .collect();
    let trouble = failing.first().map(|(_, event)| {
        let (names, note) =
            (some_of(failing.iter().map(|(id, _)| id)), event.message.as_deref().unwrap_or_default());
        (
            Level::Fail,
            format!("{names}: {note}"),
            "Mend what refuses the hub's writes: a quota, a policy or its RBAC.",
        )
    });
    Ok(trouble.into_iter().collect())
}

fn undelivered(apps: &[App]) -> Vec<Trouble> {
    let affected: Vec<_> = apps
        .iter()
        .filter_map(|app| Some((app::id_of(app), condition::find(app.conditions(), Type::SecretsDelivered)?)))
        .collect();
    let trouble = affected.first().map(|(_, first)| {
        let names = some_of(affected.iter().map(|(id, _)| id));
        (Level::Warn, format!("{names}: {}", first.message), "`flotilla status APP` names each app's Secret.")
    });
    trouble.into_iter().collect()
}

/// A hub that delivers no Secrets may not read any, so it cannot see this for itself.
async fn labelled_in_vain(session: &Session, profile: &Profile) -> Result<Vec<Trouble>> {
    if profile.delivers_secrets != Some(false) {
        return Ok(Vec::new());
    }
    let (api, params) = (
        Api::<Secret>::all(session.client.clone()),
        ListParams::default().labels(&format!("{}=true", label::DELIVER)),
    );
    let labelled = session.call("list the Secrets", api.list_metadata(&params)).await?.items;
    let names = labelled
        .iter()
        .map(|secret| format!("{}/{}", secret.namespace().unwrap_or_default(), secret.name_any()));
    let found = format!("{}: labelled for delivery, but the hub delivers no Secrets", some_of(names));
    let fix = "Set deliverSecrets in the hub's chart, and acceptSecrets in the agents'.";
    Ok((!labelled.is_empty()).then_some((Level::Warn, found, fix)).into_iter().collect())
}
