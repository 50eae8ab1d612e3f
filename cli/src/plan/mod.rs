//! `flotilla plan`: what applying a file would do, by the hub's own planner. It changes nothing.

mod change;
mod overlay;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::{Context, Result, anyhow, ensure};
use change::Change;
use flotilla_crds::{MemberCluster, Stored, WebApp, without_nulls};
use flotilla_planner::preview::Outlook;
use flotilla_proto::{AppId, ClusterName};
use kube::{
    Api, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PostParams},
};
use serde_json::{Value, json};

use crate::{
    app::{self, App},
    connect::{self, Session, post_params},
    diff, manifest,
    output::{self, Format},
    survey::{self, Survey},
};

/// As `kubectl diff` has them.
const CHANGES: u8 = 1;
const ERROR: u8 = 2;

#[derive(clap::Args)]
pub struct Options {
    /// A file or folder of WebApps and MemberClusters, or - for standard input; other kinds are passed over
    #[arg(short, long, value_name = "FILE", required = true)]
    filename: Vec<PathBuf>,

    /// Print data rather than text
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

pub async fn run(connection: connect::Options, options: Options) -> ExitCode {
    match plan(connection, options).await {
        Ok(false) => ExitCode::SUCCESS,
        Ok(true) => CHANGES.into(),
        Err(error) => {
            output::note(&format!("error: {error:#}"));
            ERROR.into()
        }
    }
}

async fn plan(connection: connect::Options, options: Options) -> Result<bool> {
    let objects =
        options.filename.iter().map(|path| manifest::read(path)).collect::<Result<Vec<_>>>()?.concat();
    let of_kind = |kind: &'static str| {
        objects
            .iter()
            .filter(move |object| object["kind"] == kind && object["apiVersion"] == *WebApp::api_version(&()))
    };
    ensure!(
        of_kind("WebApp").chain(of_kind("MemberCluster")).next().is_some(),
        "the input holds no WebApp or MemberCluster of flotilla.dev/v1alpha1"
    );
    let session = &connection.connect().await?;

    let mut before = Survey::take(session).await?;
    let (mut after, mut clusters) = (before.clone(), BTreeMap::new());
    for object in of_kind("MemberCluster") {
        let name: ClusterName = object["metadata"]["name"].as_str().unwrap_or_default().parse()?;
        let api = Api::all_with(session.client.clone(), &ApiResource::erase::<MemberCluster>(&()));
        let (live, applied) = rehearse(session, api, name.as_str(), object).await?;
        let shown = |object: &Value| {
            without_nulls(json!({"labels": object["metadata"]["labels"], "spec": object["spec"]}))
        };
        let text =
            diff::unified(name.as_str(), &live.as_ref().map(shown).unwrap_or_default(), &shown(&applied))?;
        let member: Stored<MemberCluster> = serde_json::from_value(applied)?;
        member.spec.as_ref().map_err(|error| anyhow!("the MemberCluster {name} is invalid: {error}"))?;
        after.put(&member);
        clusters.extend((!text.is_empty()).then_some((name, text)));
    }

    let mut apps = BTreeMap::<AppId, (Option<App>, App)>::new();
    if !clusters.is_empty() {
        let all = session
            .call("list the WebApps", Api::<App>::all(session.client.clone()).list(&ListParams::default()))
            .await?;
        let valid = all.into_iter().filter(|app| app.spec.is_ok() && app.status.is_ok());
        apps.extend(valid.map(|app| (app::id_of(&app), (Some(app.clone()), app))));
    }
    for object in of_kind("WebApp") {
        let [namespace, name] = ["namespace", "name"].map(|key| object["metadata"][key].as_str());
        let id = AppId::checked(
            namespace.unwrap_or(session.client.default_namespace()),
            name.unwrap_or_default(),
        )?;
        let api =
            Api::namespaced_with(session.client.clone(), &id.namespace, &ApiResource::erase::<WebApp>(&()));
        let (live, applied) = rehearse(session, api, &id.name, object).await?;
        apps.insert(id, (live.map(serde_json::from_value).transpose()?, serde_json::from_value(applied)?));
    }

    let mut changes = Vec::new();
    for (id, (live, applied)) in &apps {
        before.visit(session, &id.namespace).await?;
        after.visit(session, &id.namespace).await?;
        changes.extend(change(session, id, [&before, &after], live.as_ref(), applied).await?);
    }

    let would_change = !changes.is_empty() || !clusters.is_empty();
    let sections =
        clusters.iter().map(|(name, text)| format!("MemberCluster {name}:\n{}", diff::indent(text, 6)));
    let sections: Vec<_> = sections.chain(changes.iter().map(Change::text)).collect();
    let clusters: Vec<_> = clusters.iter().map(|(name, diff)| json!({"name": name, "diff": diff})).collect();
    let data = json!({"hasChanges": would_change, "clusters": clusters, "apps": changes});
    let text = if would_change { sections.join("\n") } else { "No changes.\n".into() };
    output::report(options.output, &data, &text)
        .or_else(|error| if output::reader_left(&error) { Ok(()) } else { Err(error) })?;
    Ok(would_change)
}

/// Gives the live object, and the object as it would be stored.
async fn rehearse(
    session: &Session,
    api: Api<DynamicObject>,
    name: &str,
    file: &Value,
) -> Result<(Option<Value>, Value)> {
    let live = session.call(&format!("read {name}"), api.get_opt(name)).await?.map(|live| json!(live));
    let mut applied = live.as_ref().map_or_else(|| file.clone(), |live| overlay::apply(live, file));
    let mut object: DynamicObject = serde_json::from_value(applied.clone())
        .with_context(|| format!("the metadata of {name} is malformed"))?;

    let params = PostParams { dry_run: true, ..post_params() };
    let rehearsal = async {
        for _ in 0..5 {
            let answer = if live.is_some() {
                api.replace(name, &params, &object).await
            } else {
                api.create(&params, &object).await
            };
            match answer {
                // The hub has written a status in the meantime.
                Err(kube::Error::Api(status)) if status.is_conflict() => {
                    object.metadata = api.get(name).await.map(|now| kube::core::ObjectMeta {
                        labels: object.metadata.labels.take(),
                        annotations: object.metadata.annotations.take(),
                        ..now.metadata
                    })?
                }
                // One who may only read, or whose namespace is in the same file, does without the server's checks.
                Err(kube::Error::Api(status)) if matches!(status.code, 403 | 404) => break,
                answer => return answer.map(Some),
            }
        }
        Ok(None)
    };
    let Some(stored) = session.call(&format!("apply {name}"), rehearsal).await? else {
        // The server would count this as an edit, and the planner goes by that.
        if let Some(live) = live.as_ref().filter(|live| live["spec"] != applied["spec"]) {
            applied["metadata"]["generation"] =
                json!(live["metadata"]["generation"].as_i64().map(|number| number + 1));
        }
        return Ok((live, applied));
    };

    // The server drops a field that it does not know, where `kubectl apply` would refuse it.
    let stored = json!(stored);
    match file["kind"].as_str() {
        Some("WebApp") => serde_json::from_value::<App>(applied)?.spec.map(drop),
        _ => serde_json::from_value::<Stored<MemberCluster>>(applied)?.spec.map(drop),
    }
    .map_err(|error| anyhow!("{name} is invalid: {error}"))?;
    Ok((live, stored))
}

/// `None` if the app would carry on as it would anyway.
async fn change(
    session: &Session,
    id: &AppId,
    [before, after]: [&Survey; 2],
    live: Option<&App>,
    applied: &App,
) -> Result<Option<Change>> {
    let spec = |app: Option<&App>| without_nulls(json!(app.and_then(|app| app.spec.as_ref().ok())));
    let (old, new) = (spec(live), spec(Some(applied)));
    let keys = [&old, &new].into_iter().filter_map(Value::as_object).flat_map(|fields| fields.keys());
    let mut fields: BTreeSet<_> = keys.filter(|key| old[key] != new[key]).cloned().collect();
    let requests = applied.annotations().iter().filter(|(key, id)| {
        key.starts_with("flotilla.dev/") && live.is_some_and(|live| live.annotations().get(*key) != Some(id))
    });
    fields.extend(requests.map(|(key, _)| key.clone()));

    let outlook = |survey: &Survey, app| {
        survey.setting(id, app, &[]).outlook().map(|Outlook { parts, held, .. }| (parts, held))
    };
    if fields.is_empty() && live.is_some_and(|live| outlook(before, live) == outlook(after, applied)) {
        return Ok(None);
    }
    let revisions = if live.is_some() { survey::revisions(session, id).await? } else { Vec::new() };
    let decided = live.map(|live| before.setting(id, live, &revisions).decided()).unwrap_or_default();
    let outlook = after
        .setting(id, applied, &revisions)
        .outlook()
        .map_err(|error| anyhow!("{id} is invalid: {error}"))?;
    Change::between(id, live.is_none(), fields, &decided, outlook).map(Some)
}
